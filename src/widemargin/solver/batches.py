"""Families of problems with one group and a sum of 0: class pairs, folds, and the Cs of a search.

A small problem takes less time than a call of `solve` spends in Python, so many are solved in one
compiled call (see `compiled.batches` for the terms). A cell that turns out to be hard is handed to
`solve` as far as it got, and so is every cell of a large problem.
"""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from widemargin.compiled.batches import (
    COARSE,
    SOLVED,
    STEPS,
    Limits,
    Pool,
    Results,
    Stored,
    solve_cells,
)
from widemargin.compiled.smo import Square
from widemargin.compiled.state import COEF, N_FIELDS
from widemargin.engines import Engine
from widemargin.runtime import checkpoint
from widemargin.solver.driver import AIM, POLISHED, solve
from widemargin.solver.problem import Problem, Settings, Solution, Status
from widemargin.solver.smo_rounds import step_cost, workspace
from widemargin.solver.squares import Squares, largest_small

# Variables of a lone cell. A larger one would spare a fifth of its time, but it needs float32 and a
# check, and compiling all that would make a first fit too long.
SMALL_LONE = 300
TINY = 400  # variables: below, starting again in float64 is quicker than a check from Python
PATIENCE = 5e5  # ns of SMO beyond the usual steps: a Newton step from Python would take as long
EASY_STEPS = 4  # per variable: once a factor needs more, the next are better off with Newton steps
SINGLE_AIM = 0.65  # of tol: the rest usually covers the rounding of float32, and spares a check
SINGLE_WORST = 0.1  # of tol: float32 is tried if one coefficient's rounding is less
SINGLE_TOTAL = 0.25  # ... and, with stored values, if that of a typical problem's is less
PAUSE = 2 * 10**7  # steps times variables between looks at the clock and at Ctrl-C


@dataclass
class Solutions:
    """One for each cell. Problem p has the variables from ``starts[p]`` to ``starts[p + 1]``."""

    starts: np.ndarray
    rows: np.ndarray
    coefficients: np.ndarray  # (folds, factors, variables)
    decisions: np.ndarray  # K b plus the level, likewise
    biases: np.ndarray  # (problems, folds, factors), like the next three
    violations: np.ndarray
    steps: np.ndarray
    statuses: np.ndarray  # MAX_TIME also where `max_effort` ran out, at this factor or a lower one
    effort: float


class Batch:
    """Problems on the same pool of variables.

    Parameters
    ----------
    pool : Problem
        All the variables, each with one bound at 0 and its own linear term.
    weights : ndarray of shape (n_folds, n_variables)
        What each fold multiplies the bounds by.
    factors : ndarray of shape (n_factors,)
        Ascending multiples of the bounds. Each starts from the solution at the one before.
    cuts : ndarray of shape (n_segments + 1,), optional
    sides : ndarray of shape (n_problems, 2), optional
        Each problem's segment and mirrored segment. By default the pool is the one problem.

    Attributes
    ----------
    tasks : list of ndarray
        The problems, in runs that are worth solving together.
    at_once : int
        How many tasks may run side by side within the cache.
    """

    def __init__(
        self,
        engine: Engine,
        pool: Problem,
        weights: np.ndarray,
        factors: np.ndarray,
        settings: Settings,
        cuts: np.ndarray | None = None,
        sides: np.ndarray | None = None,
    ) -> None:
        self.engine, self.factors, self.settings = engine, factors, settings
        rows, self.shared_rows = pool.rows, pool.shared_rows
        if cuts is None or sides is None:
            cuts, sides = np.array([0, len(rows), len(rows)]), np.array([[0, 1]])
        self.sides, self.lengths = sides, cuts[1:] - cuts[:-1]
        bounds = weights * (pool.lower + pool.upper)
        sizes = np.ones(len(rows)) if engine.sizes is None else engine.sizes[rows]
        diagonal = engine.diagonal(rows) if len(sides) > 1 else sizes  # a lone square has its own
        self.pool = Pool(rows, np.asarray(pool.linear), bounds, sizes, diagonal, cuts)
        # Along several factors, rounding would add up.
        self.float64 = settings.polish or len(factors) > 1 or not engine.has_float32
        if not self.float64:
            widest = factors[0] * np.abs(bounds).mean()
            noise = engine.rounding(False) * sizes.mean() ** 2 / settings.tol  # per coefficient
            self.float64 = not noise * widest < SINGLE_WORST
        self.squares = Squares(engine, rows, cuts, sides, settings, self.float64)
        self.tasks, self.at_once = self.squares.tasks, self.squares.at_once
        if self.squares.stored:
            # Every task would compute its values twice to learn that float32 is too coarse. In a
            # tiny problem, most coefficients are near 1 or at their bound.
            length = self.lengths[sides].sum(axis=1).mean()
            if not self.float64 and length < TINY:
                self.float64 = bool(length * noise * min(widest, 1) > SINGLE_TOTAL)
            self.squares.own_squares(self.float64)

    def solve(self, task: np.ndarray) -> Solutions:
        """Solve some of the problems, for every fold and factor."""
        return _Walk(self, self.sides[task]).run()

    def problem(self, sides: np.ndarray, fold: np.intp, factor: np.intp) -> Problem:
        """Return one cell as `solve` takes it."""
        pool = self.pool
        own, mirrored = (slice(*pool.cuts[side : side + 2]) for side in sides)
        rows = np.concatenate([pool.rows[own], pool.rows[mirrored]])
        linear = np.concatenate([pool.linear[own], -pool.linear[mirrored]])
        bounds = np.concatenate([pool.bounds[fold, own], -pool.bounds[fold, mirrored]])
        bounds *= self.factors[factor]
        lower, upper = np.minimum(bounds, 0), np.maximum(bounds, 0)
        return Problem(rows, linear, lower, upper, shared_rows=self.shared_rows)


class _Walk:
    """Goes through the cells of one task, in compiled code where it can."""

    def __init__(self, batch: Batch, sides: np.ndarray) -> None:
        self.batch, self.sides = batch, sides
        self.shape = len(sides), len(batch.pool.bounds), len(batch.factors)
        lengths = batch.lengths[sides].sum(axis=1).tolist()
        starts = np.array([0, *accumulate(lengths)])
        coefficients, decisions = np.zeros((2, *self.shape[1:], starts[-1]))
        facts = np.zeros((math.prod(self.shape), 3))
        rows = np.zeros(starts[-1], np.intp)
        self.results = Results(starts, rows, coefficients, decisions, facts)
        self.statuses = np.full(len(facts), Status.CONVERGED, object)
        self.longest = max(lengths)
        self.float64 = batch.float64
        self.memory = np.empty((N_FIELDS + 1) * self.longest)  # the latest cell's state comes first
        self.room: Square | None = None
        self.stored: Stored | None = None
        self.seed: np.ndarray | None = None  # a large problem's fold starts from the one before
        self.effort = 0.0

    def run(self) -> Solutions:
        settings, n_cells, n_factors = self.batch.settings, len(self.statuses), self.shape[2]
        lone = n_cells == len(self.batch.sides) == 1
        small = self.longest <= (SMALL_LONE if lone else largest_small(settings))
        reach = n_factors  # the first factor at which a cell took more than `max_effort`
        cell, hard = 0, False
        while cell < n_cells and not settings.watch.expired():
            checkpoint()
            factor = cell % n_factors
            if factor >= reach:
                self._skip(cell, cell + 1)
                cell += 1
                continue
            if compiled := small and not (hard and factor):
                last = n_cells if reach == n_factors else cell - factor + reach
                cell, ending = self._compiled(cell, last)
                hard = False
                if ending == SOLVED or (ending == COARSE and self._turns_precise(cell)):
                    continue
            solution = self._solve(cell, begun=compiled)
            if solution.effort > settings.max_effort:
                reach = cell % n_factors
                continue
            hard = solution.steps > EASY_STEPS * len(solution.neg_grad)
            cell += 1
        self._skip(cell, n_cells)
        biases, violations, steps = self.results.facts.T.reshape(3, *self.shape)
        statuses = self.statuses.reshape(self.shape)
        return Solutions(*self.results[:4], biases, violations, steps, statuses, self.effort)

    def _turns_precise(self, cell: int) -> bool:
        """Go on in float64 from this cell, unless a check of each by `solve` is quicker."""
        if self.float64 or (self.longest >= TINY and self.shape[1] == 1):
            return False
        self.float64, self.room, self.stored = True, None, None
        self.results.facts[cell] = 0
        return True

    def _compiled(self, first: int, last: int) -> tuple[int, int]:
        batch, float64, n = self.batch, self.float64, self.longest
        engine, settings = batch.engine, batch.settings
        if self.stored is None:
            self.stored = batch.squares.values(self.sides, float64)
        if self.room is None:
            self.room = batch.squares.room(self.sides, n, float64)
        limits = Limits(
            settings.tol,
            settings.tol * (AIM if float64 else SINGLE_AIM),
            POLISHED if settings.polish else np.inf,
            engine.rounding(float64),
            engine.rounding(True),
            int(PATIENCE / step_cost(n, float64)),
            int(min(settings.max_steps, sys.maxsize)),
            PAUSE,
        )
        cells = batch.pool, self.sides, batch.factors, first, last
        memory = self.memory, np.arange(n), *workspace(n, self.room.values.dtype, whole=True)
        cell, ending = solve_cells(*cells, self.room, self.stored, limits, *memory, self.results)
        steps = self.results.facts[first : cell + (ending != SOLVED), STEPS].sum()
        self.effort += steps * step_cost(n, float64)
        return cell, ending

    def _solve(self, cell: int, begun: bool) -> Solution:
        """Hand one cell to `solve`; if it is `begun`, exactly as the compiled code left it."""
        results, settings = self.results, self.batch.settings
        index, fold, factor = np.unravel_index(cell, self.shape)
        problem = self.batch.problem(self.sides[index], fold, factor)
        latest = self.memory[: N_FIELDS * len(problem.rows)].reshape(N_FIELDS, -1)
        state = latest if begun or factor else self.seed if fold else None
        warm = None if state is None else Solution(state)
        taken = results.facts[cell, STEPS]
        if settings.max_steps < np.inf:
            settings = replace(settings, max_steps=settings.max_steps - taken)
        self.room = None  # the solver takes its memory
        guess = latest[COEF] if begun else None
        solution = solve(self.batch.engine, problem, settings, guess, warm)

        latest[:] = solution.state
        self.seed = self.seed if factor else solution.state
        span, level = slice(*results.starts[index : index + 2]), solution.biases[0]
        results.rows[span] = problem.rows
        results.coefficients[fold, factor, span] = solution.coefficients
        results.decisions[fold, factor, span] = level - solution.neg_grad - problem.linear
        results.facts[cell] = level, solution.violation, taken + solution.steps
        self.statuses[cell] = solution.status
        self.effort += solution.effort
        return solution

    def _skip(self, first: int, last: int) -> None:
        """Leave some cells with every coefficient at 0."""
        if first < last:
            self.statuses[first:last] = Status.MAX_TIME
            self.results.facts[first:last] = 0, 2 * np.abs(self.batch.pool.linear).max(), 0
