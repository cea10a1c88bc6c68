"""Solve a family of problems: class pairs, the folds of each, and the Cs of a search.

A small problem takes less time than the driver spends in Python, so a batch has two phases. One
compiled loop (`compiled/batch.py`) runs SMO on all the small problems. The driver then gets those
that it left unfinished, as far as they got, and all the large ones.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from widemargin.compiled.batch import ClassBlocks, Limits, Problems, solve_paths
from widemargin.compiled.gram import GramBlock
from widemargin.compiled.state import N_FIELDS
from widemargin.engines import Engine
from widemargin.runtime import checkpoint, parallel_map
from widemargin.solver import cost_model, gram, precision
from widemargin.solver.driver import solve
from widemargin.solver.pair_plan import NO_CLASS_BLOCKS, PairPlan, largest_small
from widemargin.solver.polish import POLISHED_TOL
from widemargin.solver.problem import Problem, Route, Settings, Solution, Status
from widemargin.solver.start.feasible import scattered
from widemargin.solver.stopping import AIM

# In float32, SMO aims at this share of `tol`. The rest usually covers the rounding, with no check.
_FLOAT32_AIM = 0.65

# What may stand in for the driver. Its last argument is a warm solution, if there is one.
Solver = Callable[[Problem, Settings, Solution | None], Solution]


@dataclass
class Batch:
    """Problems to be solved for each fold and each C.

    Attributes
    ----------
    problems : Problem
        The variables of all the problems, end to end.
    starts : ndarray of shape (n_problems + 1,)
        Where each problem's variables start, and the last one's end.
    fold_weights : ndarray of shape (n_folds, n_data_rows)
        What each fold multiplies the bounds by. A weight of 0 holds a row out.
    Cs : ndarray
        Ascending multiples of the bounds. Each starts from the solution at the one before.
    plan, pairs : optional
        If the problems are pairs of classes: their plan, and the two classes of each.
    calibrating : bool
        Whether the folds after the first serve only for probabilities, and so need no polish.
    folds_at_once : int
        How many folds of one problem the driver may solve side by side.
    """

    problems: Problem
    starts: np.ndarray
    fold_weights: np.ndarray
    Cs: np.ndarray
    plan: PairPlan | None = None
    pairs: np.ndarray | None = None
    calibrating: bool = False
    folds_at_once: int = 1

    @classmethod
    def of(cls, problem: Problem, fold_weights: np.ndarray, Cs: np.ndarray) -> Batch:
        """Return the batch of a single problem."""
        return cls(problem, np.array([0, len(problem.rows)]), fold_weights, Cs)

    def span(self, k: int) -> slice:
        """Return where the variables of problem k are."""
        return slice(self.starts[k], self.starts[k + 1])

    def problem(self, k: int, fold: int, c: int) -> Problem:
        """Return problem k for one fold and one position in `Cs`."""
        part = self.problems.part(self.span(k))
        return part.scaled(self.Cs[c] * self.fold_weights[fold, part.rows])


def solve_batch(
    engine: Engine, batch: Batch, settings: Settings, solver: Solver | None = None
) -> Solution:
    """Solve every problem for every fold and C. A `solver` replaces both phases.

    Once one C takes more than the settings' `max_effort`, it and all higher ones are given up.
    """
    work = _Work(engine, batch, settings, solver)
    if solver is None and work.longest <= largest_small(settings):
        work.run_compiled_loop()
    if not work.statuses.all():
        work.finish_one_by_one()
    return work.solution()


class _Work:
    """The work on one batch. Its two tables hold a `Solution`'s fields, in that order."""

    def __init__(
        self, engine: Engine, batch: Batch, settings: Settings, solver: Solver | None
    ) -> None:
        self.engine = engine
        self.batch = batch
        self.settings = settings
        self.solver = solver
        self.n_problems = len(batch.starts) - 1
        self.n_folds = len(batch.fold_weights)
        self.longest = int((batch.starts[1:] - batch.starts[:-1]).max())
        self.per_variable = np.zeros((3, self.n_folds, len(batch.Cs), batch.starts[-1]))
        self.per_problem = np.zeros((6, self.n_folds, len(batch.Cs), self.n_problems))
        self.margins, self.violations, self.steps, self.statuses = self.per_problem[2:]
        self.margins[:] = 1
        self.n_begun = 0  # paths that the compiled loop has been through
        self.n_affordable = len(batch.Cs)  # values of C that have not run out of effort
        self.effort = 0.0
        self.routes: set[Route] = set()

    def solution(self) -> Solution:
        """Return what has been found so far."""
        *numbers, steps, statuses = self.per_problem
        fields = [*self.per_variable, *numbers, steps.astype(np.intp), statuses.astype(np.intp)]
        solution = Solution(self.batch.problems.rows, *fields)
        solution.effort = self.effort
        solution.routes = frozenset(self.routes)
        solution.starts = self.batch.starts
        return solution

    def run_compiled_loop(self) -> None:
        """The first phase. It goes on in float64 if float32 fails a problem too small to check."""
        settings = self.settings
        problems = self._compiled_problems()
        tables = [t.reshape(len(t), -1, t.shape[-1]) for t in (self.per_variable, self.per_problem)]
        state = np.empty(N_FIELDS * self.longest)
        float64 = self._starts_in_float64()
        buffers = None
        while self.n_begun < self.n_problems * self.n_folds and not settings.watch.expired():
            checkpoint()
            if buffers is None:
                block, stored = self._gram_blocks(float64)
                buffers = self._limits(float64), block, stored, gram.workspace_for(block), state
                self.routes |= {Route.BATCH} if float64 else {Route.BATCH, Route.FLOAT32}
                self.routes |= {Route.CLASS_BLOCKS} if len(stored.pairs) else set()
            self.n_begun, too_coarse = solve_paths(problems, self.n_begun, *buffers, *tables)
            if too_coarse:
                float64, buffers = True, None
        self.effort += self.steps.sum() * cost_model.smo_step(self.longest, float64)

    def _starts_in_float64(self) -> bool:
        batch = self.batch
        if self.settings.polish:  # a tiny fit should not pay for the estimate
            return True
        if batch.plan is not None and self.n_problems > 1:
            return batch.plan.float64
        first = batch.problem(0, 0, 0)
        return precision.needs_float64(self.engine, first, self.settings, len(batch.Cs))

    def _compiled_problems(self) -> Problems:
        engine, batch, problems = self.engine, self.batch, self.batch.problems
        rows, scales = problems.rows, engine.row_scales
        return Problems(
            starts=batch.starts,
            rows=rows,
            linear=problems.linear,
            bounds=problems.lower + problems.upper,
            row_scales=np.ones(len(rows)) if scales is None else scales[rows],
            diagonal=engine.diagonal(rows) if batch.plan is None else batch.plan.diagonal[rows],
            fold_weights=batch.fold_weights,
            Cs=batch.Cs,
            order=scattered(self.longest) if problems.fill else rows[:0],
            n_groups=problems.n_groups,
            fill=problems.fill,
            unit=problems.unit,
        )

    def _gram_blocks(self, float64: bool) -> tuple[GramBlock, ClassBlocks]:
        batch = self.batch
        if self.n_problems == 1:
            block = gram.lazy_block(self.engine, batch.problems.rows, float64, self.longest)
            return block, NO_CLASS_BLOCKS[float64]
        assert batch.plan is not None
        assert batch.pairs is not None
        return batch.plan.gram_blocks(batch.pairs, self.longest, float64)

    def _limits(self, float64: bool) -> Limits:
        settings, heuristics = self.settings, self.settings.heuristics
        return Limits(
            tol=settings.tol,
            aim=AIM if float64 else _FLOAT32_AIM,
            polished_tol=POLISHED_TOL,
            n_polished_folds=settings.polish * (1 if self.batch.calibrating else self.n_folds),
            error_bound=self.engine.error_bound(float64),
            float64_error_bound=self.engine.error_bound(True),
            patience=int(heuristics.batch_patience / cost_model.smo_step(self.longest, float64)),
            max_steps=int(min(settings.max_steps, sys.maxsize)),
            momentum_interval=heuristics.momentum_interval,
            stops_if_coarse=not (float64 or precision.is_worth_checking(self.longest, settings)),
        )

    def finish_one_by_one(self) -> None:
        """The second phase. A problem's first fold goes first, since the others start from it."""
        for k in np.flatnonzero(~self.statuses.all(axis=(0, 1))).tolist():
            efforts = [self._finish_path(k, 0)]
            if self.n_folds > 1:
                finish, folds = partial(self._finish_path, k), range(1, self.n_folds)
                efforts += parallel_map(finish, folds, self.batch.folds_at_once)
            self.effort += sum(efforts)
        limit = Status.MAX_TIME if self.n_affordable == len(self.batch.Cs) else Status.MAX_EFFORT
        self.statuses[self.statuses == Status.UNFINISHED] = limit

    def _finish_path(self, k: int, fold: int) -> float:
        """Solve one fold of one problem for the Cs that are left, and return the effort."""
        effort = 0.0
        first = int(np.count_nonzero(self.statuses[fold, :, k]))
        begun = k * self.n_folds + fold < self.n_begun
        warm = None
        if first < len(self.batch.Cs) and (begun or fold):
            warm = self._read(k, fold, first) if begun else self._read(k, 0, 0)
        for c in range(first, len(self.batch.Cs)):
            if c >= self.n_affordable or (self.settings.watch.expired() and self._skips(k, warm)):
                break
            warm = self._solve(k, fold, c, warm)
            self._write(k, fold, c, warm)
            effort += warm.effort
            if warm.status is Status.MAX_EFFORT:
                self.n_affordable = c
        return effort

    def _skips(self, k: int, warm: Solution | None) -> bool:
        """Tell whether a path may be left as it is when time is up. A model must be feasible."""
        if warm is None and (self.batch.problems.fill or self.solver is not None):
            return False
        if warm is None:  # it stays at zero, where the gradient is the linear term
            linear = self.batch.problems.linear[self.batch.span(k)]
            self.violations[..., k] = 2 * np.abs(linear).max(initial=0)
        return True

    def _solve(self, k: int, fold: int, c: int, warm: Solution | None) -> Solution:
        problem, settings = self.batch.problem(k, fold, c), self.settings
        if fold and self.batch.calibrating:
            settings = replace(settings, polish=False, watch=settings.watch.silent())
        if self.solver is not None:
            return self.solver(problem, settings, warm)
        return solve(self.engine, problem, settings, warm=warm)

    def _read(self, k: int, fold: int, c: int) -> Solution:
        span = self.batch.span(k)
        *numbers, steps, status = self.per_problem[:, fold, c, k].tolist()
        fields = [*self.per_variable[:, fold, c, span], *numbers, int(steps), Status(int(status))]
        return Solution(self.batch.problems.rows[span], *fields)

    def _write(self, k: int, fold: int, c: int, solved: Solution) -> None:
        vectors = self.per_variable[:, fold, c, self.batch.span(k)]
        vectors[0], vectors[1], vectors[2] = solved.coefficients, solved.kernel_sums, solved.errors
        numbers = solved.bias, solved.highest_bias, solved.margin, solved.violation, solved.steps
        self.per_problem[:, fold, c, k] = *numbers, solved.status
        self.routes.update(solved.routes)
