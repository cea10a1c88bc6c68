"""Solve a family of problems: class pairs, the folds of each, and the Cs of a search.

A small problem takes less time than the driver's overhead in Python, so a batch has two phases. One
compiled loop runs SMO on all the small problems. The driver then gets those
that it left unfinished, as far as they got, and all the large ones.
"""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np

from widemargin.compiled.batch import ClassBlocks, Limits, Problems, Results, solve_paths
from widemargin.compiled.gram import GramBlock
from widemargin.compiled.state import N_FIELDS
from widemargin.engines import Engine
from widemargin.runtime import checkpoint, parallel_map
from widemargin.solver import cost_model, gram
from widemargin.solver.budget import is_worth_checking, needs_float64
from widemargin.solver.driver import solve, solve_hard_margin
from widemargin.solver.gram import KernelCache
from widemargin.solver.pair_plan import NO_CLASS_BLOCKS, PairPlan, max_batched_size
from widemargin.solver.problem import BatchSolution, DualProblem, Route, Settings, Solution, Status
from widemargin.solver.start import scattered
from widemargin.solver.stopping import AIM, POLISHED_TOL


@dataclass
class ProblemBatch:
    """Problems to be solved for each fold and each C.

    Attributes
    ----------
    problems : DualProblem
        The variables of all the problems, end to end.
    starts : ndarray of shape (n_problems + 1,)
        Where each problem's variables start, and the last one's end.
    fold_weights : ndarray of shape (n_folds, n_data_rows)
        What each fold multiplies the bounds by. A weight of 0 holds a row out.
    Cs : ndarray
        Ascending multiples of the bounds. Each starts from the solution at the one before. A single
        infinite C asks for a hard margin.
    guess : ndarray, optional
        For a warm start, each variable's coefficient in an earlier fit.
    warm : Solution, optional
        For a single problem, the guess with its kernel sums, which the driver then prefers.
    plan, pairs : optional
        If the problems are pairs of classes: their plan, and the two classes of each.
    calibrating : bool
        Whether the folds after the first serve only for probabilities, and so need no polish.
    folds_at_once : int
        How many folds of one problem the driver may solve side by side.
    """

    problems: DualProblem
    starts: np.ndarray
    fold_weights: np.ndarray
    Cs: np.ndarray
    guess: np.ndarray | None = None
    warm: Solution | None = None
    plan: PairPlan | None = None
    pairs: np.ndarray | None = None
    calibrating: bool = False
    folds_at_once: int = 1

    def __post_init__(self) -> None:
        self.n_problems = len(self.starts) - 1
        self.longest = max((self.starts[1:] - self.starts[:-1]).tolist())
        self.is_hard_margin = self.Cs[0] == math.inf

    @classmethod
    def of(cls, problem: DualProblem, fold_weights: np.ndarray, Cs: np.ndarray) -> ProblemBatch:
        """Return the batch of a single problem."""
        return cls(problem, np.array([0, len(problem.rows)]), fold_weights, Cs)

    def span(self, k: int) -> slice:
        """Return where the variables of problem k are."""
        return slice(self.starts[k], self.starts[k + 1])

    def problem(self, k: int, fold: int, c: int) -> DualProblem:
        """Return problem k for one fold and one position in `Cs`."""
        part = self.problems.part(self.span(k))
        C = 1.0 if self.is_hard_margin else self.Cs[c]  # `solve_hard_margin` finds its own
        return part.scaled(C * self.fold_weights[fold, part.rows])


def solve_batch(engine: Engine, batch: ProblemBatch, settings: Settings) -> BatchSolution:
    """Solve every problem for every fold and C.

    Once one C takes more than the settings' `max_effort`, it and all higher ones are given up.
    """
    n_folds, n_Cs = len(batch.fold_weights), len(batch.Cs)
    solution = BatchSolution.unfinished(batch.problems.rows, batch.starts, n_folds, n_Cs)
    n_begun = 0
    if not batch.is_hard_margin and batch.longest <= max_batched_size(settings):
        n_begun = run_compiled_loop(engine, batch, settings, solution)
    if np.count_nonzero(solution.status) < solution.status.size:  # UNFINISHED is 0
        _DriverPhase(engine, batch, settings, solution, n_begun).finish()
    return solution


@dataclass
class _DriverPhase:
    """The second phase, which gives each unfinished problem to the driver."""

    engine: Engine
    batch: ProblemBatch
    settings: Settings
    solution: BatchSolution
    n_begun: int  # the paths that the compiled loop has been through
    too_costly: float = math.inf  # the position of the first C that ran out of effort

    def finish(self) -> None:
        """Solve problem by problem. The first fold goes first, since the others start from it."""
        batch, solution = self.batch, self.solution
        for k in np.flatnonzero((solution.status == Status.UNFINISHED).any(axis=(0, 1))).tolist():
            problem = batch.problems.part(batch.span(k))
            cache = KernelCache.for_problem(self.engine, problem, self.settings)
            paths = [self._finish_path(k, cache, 0)]
            if len(batch.fold_weights) > 1 and solution.status[0, 0, k] != Status.UNBOUNDED:
                if cache and (cache.is_given_up or len(cache.variables) == 0):
                    cache = None
                # Folds that share a cache run in turn, since its contents change their steps.
                folds = range(1, len(batch.fold_weights))
                at_once = 1 if cache else batch.folds_at_once
                paths += parallel_map(partial(self._finish_path, k, cache), folds, at_once)
            for effort, routes in paths:
                solution.effort += effort
                solution.routes |= routes
        limit = Status.MAX_TIME if self.too_costly == math.inf else Status.MAX_EFFORT
        solution.status[solution.status == Status.UNFINISHED] = limit

    def _finish_path(
        self, k: int, cache: KernelCache | None, fold: int
    ) -> tuple[float, set[Route]]:
        """Solve one fold of one problem for the Cs that are left. Return the effort and routes."""
        batch, settings, solution = self.batch, self.settings, self.solution
        if fold and batch.calibrating:
            settings = settings.silent(polish=False)
        solver = solve_hard_margin if batch.is_hard_margin else solve
        effort, routes = 0.0, set[Route]()
        warm = None
        for c in np.flatnonzero(solution.status[fold, :, k] == Status.UNFINISHED).tolist():
            if warm is None and k * len(batch.fold_weights) + fold < self.n_begun:
                warm = solution.get(fold, c, k)
            elif warm is None and fold:
                warm = solution.get(0, 0, k)
            elif warm is None:
                warm = batch.warm
            if c >= self.too_costly or (settings.deadline.expired() and self._may_skip(k, warm)):
                break
            guess = batch.guess[batch.span(k)] if batch.guess is not None and warm is None else None
            warm = solver(self.engine, batch.problem(k, fold, c), settings, guess, warm, cache)
            solution.put(fold, c, k, warm)
            effort += warm.effort
            routes |= warm.routes
            if warm.status is Status.MAX_EFFORT:
                self.too_costly = c
        return effort, routes

    def _may_skip(self, k: int, warm: Solution | None) -> bool:
        """Return whether a path may be left as it is when time is up. A model must be feasible."""
        if warm is self.batch.warm and (self.batch.problems.fill or self.batch.guess is not None):
            return False
        if warm is None:  # it stays at zero, where the gradient is the linear term
            linear = self.batch.problems.linear[self.batch.span(k)]
            self.solution.violation[..., k] = 2 * np.abs(linear).max(initial=0)
        return True


# ---- The first phase: small problems in the compiled loop


# In float32, SMO aims at this fraction of `tol`. The rest usually covers the rounding.
_FLOAT32_AIM = 0.65
# A guess chooses float32 by the typical problem, so this fraction may be too coarse in it. The
# driver checks those sooner than the kernel values of all the rest could be computed again.
_MAX_COARSE = 0.1


def run_compiled_loop(
    engine: Engine, batch: ProblemBatch, settings: Settings, solution: BatchSolution
) -> int:
    """Write into `solution` what SMO quickly finds, and return how many paths it went through.

    The loop goes on in float64 once float32 has failed a problem that is too small to check.
    """
    problems = _problems(engine, batch)
    results = Results(*(getattr(solution, name) for name in Results._fields))
    state = np.empty(N_FIELDS * batch.longest)
    float64 = _starts_in_float64(engine, batch, settings)
    routes = {Route.BATCH} if float64 else {Route.BATCH, Route.FLOAT32}
    if batch.guess is not None:
        routes.add(Route.WARM_START)
    n_paths = batch.n_problems * len(batch.fold_weights)
    n_begun = n_coarse = 0
    buffers = None
    while n_begun < n_paths and not settings.deadline.expired():
        checkpoint()
        if buffers is None:
            block, stored = _gram_blocks(engine, batch, float64)
            buffers = block, stored, gram.smo_buffers(block), state
            if len(stored.pairs):
                routes.add(Route.CLASS_BLOCKS)
        limits = _limits(engine, batch, settings, float64)
        n_begun, too_coarse = solve_paths(problems, n_begun, limits, *buffers, results)
        n_coarse += too_coarse
        if too_coarse and batch.guess is not None and n_coarse <= _MAX_COARSE * batch.n_problems:
            n_begun += 1
        elif too_coarse:
            float64, buffers = True, None
    solution.effort = solution.steps.sum() * cost_model.smo_step(batch.longest, float64)
    solution.routes = frozenset(routes)
    return n_begun


def _starts_in_float64(engine: Engine, batch: ProblemBatch, settings: Settings) -> bool:
    if settings.polish:  # a tiny fit should not pay for the estimate
        return True
    if batch.plan is not None and batch.n_problems > 1:
        return batch.plan.float64
    return needs_float64(engine, batch.problem(0, 0, 0), settings, len(batch.Cs))


def _problems(engine: Engine, batch: ProblemBatch) -> Problems:
    problems, rows = batch.problems, batch.problems.rows
    return Problems(
        starts=batch.starts,
        rows=rows,
        linear=problems.linear,
        bounds=problems.lower + problems.upper,
        row_scales=np.ones(len(rows)) if engine.row_scales is None else engine.row_scales[rows],
        diagonal=engine.diagonal(rows),
        fold_weights=batch.fold_weights,
        Cs=batch.Cs,
        guess=np.empty(0) if batch.guess is None else batch.guess,
        order=scattered(batch.longest) if problems.fill or batch.guess is not None else rows[:0],
        n_groups=problems.n_groups,
        fill=problems.fill,
        unit=problems.unit,
    )


def _gram_blocks(
    engine: Engine, batch: ProblemBatch, float64: bool
) -> tuple[GramBlock, ClassBlocks]:
    if batch.plan is None or batch.pairs is None or batch.n_problems == 1:
        return gram.lazy_block(engine, batch.problems.rows, float64), NO_CLASS_BLOCKS[float64]
    return batch.plan.gram_blocks(batch.pairs, batch.longest, float64)


def _limits(engine: Engine, batch: ProblemBatch, settings: Settings, float64: bool) -> Limits:
    heuristics = settings.heuristics
    return Limits(
        tol=settings.tol,
        aim=AIM if float64 else _FLOAT32_AIM,
        polished_tol=POLISHED_TOL,
        n_polished_folds=settings.polish * (1 if batch.calibrating else len(batch.fold_weights)),
        error_bound=engine.error_bound(float64),
        float64_error_bound=engine.error_bound(True),
        patience=int(heuristics.batch_patience / cost_model.smo_step(batch.longest, float64)),
        max_steps=int(min(settings.max_steps, sys.maxsize)),
        momentum_interval=heuristics.momentum_interval,
        stops_if_coarse=not (float64 or is_worth_checking(batch.longest, settings)),
    )
