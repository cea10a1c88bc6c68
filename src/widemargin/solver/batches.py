"""Families of problems with one group and a sum of 0: class pairs, folds, and the Cs of a search.

A small problem takes less time than a call of `solve` spends in Python, so many are solved in one
compiled call (see `compiled.batches` for the terms). A cell that turns out to be hard is handed to
`solve` as far as it got, and so is every cell of a large problem.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace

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
from widemargin.compiled.variables import COEF, N_FIELDS
from widemargin.engines import Engine
from widemargin.runtime import checkpoint
from widemargin.solver.blocks import step_cost, workspace
from widemargin.solver.driver import AIM, POLISHED, solve
from widemargin.solver.problem import Problem, Settings, Solution, Status
from widemargin.solver.squares import Squares, largest_small

TINY = 400  # variables: below, starting again in float64 is quicker than a check from Python
PATIENCE = 5e5  # ns of SMO beyond the usual steps: a Newton step from Python would take as long
EASY_STEPS = 4  # per variable: once a factor needs more, the next are better off with Newton steps
SINGLE_AIM = 0.65  # of tol: the rest usually covers the rounding of float32, and spares a check
SINGLE_NOISE = 0.1  # of tol: float32 is tried if one coefficient's rounding is less
PAUSE = 2 * 10**7  # steps times variables between looks at the clock and at Ctrl-C


@dataclass
class Cells:
    """Solutions. The variables of problem p are those from ``starts[p]`` to ``starts[p + 1]``."""

    starts: np.ndarray
    rows: np.ndarray
    coefficients: np.ndarray  # (folds, factors, variables)
    decisions: np.ndarray  # K b plus the level, likewise
    levels: np.ndarray  # (problems, folds, factors), like the next three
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
        factors: np.ndarray,
        settings: Settings,
        cuts: np.ndarray | None = None,
        sides: np.ndarray | None = None,
    ) -> None:
        self.engine, self.pool, self.factors, self.settings = engine, pool, factors, settings
        if cuts is None or sides is None:
            cuts, sides = np.array([0, len(pool.rows), len(pool.rows)]), np.array([[0, 1]])
        self.cuts, self.sides, self.lengths = cuts, sides, cuts[1:] - cuts[:-1]
        self.bounds = np.add(pool.lower, pool.upper)
        self.sizes = np.ones(len(pool.rows)) if engine.sizes is None else engine.sizes[pool.rows]
        self.diagonal = engine.diagonal(pool.rows) if len(sides) > 1 else self.sizes  # else unused
        # Along several factors, rounding would add up.
        self.precise = settings.polish or len(factors) > 1 or not engine.has_float32
        if not self.precise:
            widest = factors[0] * np.abs(self.bounds).mean() * self.sizes.mean() ** 2
            self.precise = not engine.rounding(False) * widest < SINGLE_NOISE * settings.tol
        self.squares = Squares(engine, pool.rows, cuts, sides, settings, self.precise)
        self.tasks, self.at_once = self.squares.tasks, self.squares.at_once

    def solve(self, task: np.ndarray, weights: np.ndarray | None = None) -> Cells:
        """Solve some problems, with the pool's bounds times each line of `weights` as a fold."""
        bounds = np.multiply(1.0 if weights is None else weights, self.bounds[None], order="C")
        pool = Pool(
            self.pool.rows,
            np.asarray(self.pool.linear),
            bounds,
            self.sizes,
            self.diagonal,
            self.cuts,
        )
        return _Walk(self, pool, self.sides[task]).run()


class _Walk:
    """Goes through the cells of one task, in compiled code where it can."""

    def __init__(self, batch: Batch, pool: Pool, sides: np.ndarray) -> None:
        factors = batch.factors
        self.batch, self.pool, self.sides, self.factors = batch, pool, sides, factors
        self.engine, self.settings = batch.engine, batch.settings
        lengths = batch.lengths[sides].sum(axis=1)
        starts, self.longest = np.zeros(len(sides) + 1, np.intp), int(lengths.max())
        lengths.cumsum(out=starts[1:])
        self.shape = len(sides), len(pool.bounds), len(factors)
        self.statuses = np.full(len(sides) * len(pool.bounds) * len(factors), Status.CONVERGED)
        coefficients, decisions = np.zeros((2, *self.shape[1:], starts[-1]))
        rows, facts = np.zeros(starts[-1], np.intp), np.zeros((len(self.statuses), 3))
        self.results = Results(starts, rows, coefficients, decisions, facts)
        self.small = self.longest <= largest_small(self.settings)
        self.precise = batch.precise
        self.memory = np.empty((N_FIELDS + 1) * self.longest)
        self.room: tuple[Square, Stored] | None = None
        self.seed: np.ndarray | None = None  # a large problem's fold starts from the one before
        self.effort = 0.0

    def run(self) -> Cells:
        cell, n_cells, n_factors = 0, len(self.statuses), len(self.factors)
        reach, hard = n_factors, False
        while cell < n_cells and not self.settings.watch.expired():
            checkpoint()
            factor = cell % n_factors
            if factor >= reach:
                self._skip(cell, cell - factor + n_factors)
                cell += n_factors - factor
                continue
            if compiled := self.small and not (hard and factor):
                last = n_cells if reach == n_factors else cell - factor + reach
                (cell, ending), hard = self._compiled(cell, last), False
                if ending == SOLVED:
                    continue
                if ending == COARSE and not self.precise and self._float64_is_quicker():
                    self.precise, self.room, self.results.facts[cell] = True, None, 0
                    continue
            solution = self._solve(cell, begun=compiled)
            if solution.effort > self.settings.max_effort:
                reach = cell % n_factors
                continue
            hard, cell = solution.steps > EASY_STEPS * len(solution.pulls), cell + 1
        self._skip(cell, n_cells)
        levels, violations, steps = self.results.facts.T.reshape(3, *self.shape)
        each = levels, violations, steps, self.statuses.reshape(self.shape)
        return Cells(*self.results[:4], *each, self.effort)

    def _float64_is_quicker(self) -> bool:
        return self.longest < TINY or self.shape[1] > 1  # else each fold would need a check

    def _compiled(self, first: int, last: int) -> tuple[int, int]:
        engine, settings, precise, n = self.engine, self.settings, self.precise, self.longest
        if self.room is None:
            self.room = self.batch.squares.room(self.sides, n, precise)
        limits = Limits(
            settings.tol,
            settings.tol * (AIM if precise else SINGLE_AIM),
            POLISHED if settings.polish else np.inf,
            engine.rounding(precise),
            engine.rounding(True),
            int(PATIENCE / step_cost(n, precise)),
            int(min(settings.max_steps, sys.maxsize)),
            PAUSE,
        )
        cells = self.pool, self.sides, self.factors, first, last
        memory = self.memory, np.arange(n), *workspace(n, self.room[0].values.dtype, whole=True)
        cell, ending = solve_cells(*cells, *self.room, limits, *memory, self.results)
        steps = self.results.facts[first : cell + (ending != SOLVED), STEPS].sum()
        self.effort += steps * step_cost(n, precise)
        return cell, ending

    def _solve(self, cell: int, begun: bool) -> Solution:
        """Hand one cell to `solve`; if it is `begun`, exactly as the compiled code left it."""
        pool, results, settings = self.pool, self.results, self.settings
        index, fold, factor = np.unravel_index(cell, self.shape)
        own, mirrored = (slice(*pool.cuts[side : side + 2]) for side in self.sides[index])
        rows = np.concatenate([pool.rows[own], pool.rows[mirrored]])
        linear, bounds = (
            np.concatenate([v[own], -v[mirrored]]) for v in (pool.linear, pool.bounds[fold])
        )
        bounds *= self.factors[factor]
        lower, upper = np.minimum(bounds, 0), np.maximum(bounds, 0)
        problem = Problem(rows, linear, lower, upper, shared_rows=self.batch.pool.shared_rows)
        latest = self.memory[: N_FIELDS * len(rows)].reshape(N_FIELDS, -1)
        state = latest if begun or factor else self.seed if fold else None
        known, taken = None if state is None else Solution(state), results.facts[cell, STEPS]
        if settings.max_steps < np.inf:
            settings = replace(settings, max_steps=settings.max_steps - taken)
        self.room = None  # the solver takes its memory
        solution = solve(self.engine, problem, settings, latest[COEF] if begun else None, known)
        latest[:], self.seed = solution.state, self.seed if factor else solution.state
        span, level = slice(*results.starts[index : index + 2]), solution.levels[0]
        results.rows[span], results.coefficients[fold, factor, span] = rows, solution.coefficients
        results.decisions[fold, factor, span] = level - solution.pulls - linear
        results.facts[cell] = level, solution.violation, taken + solution.steps
        self.statuses[cell] = solution.status
        self.effort += solution.effort
        return solution

    def _skip(self, first: int, last: int) -> None:
        """Leave some cells with every coefficient at 0."""
        if first < last:
            self.statuses[first:last] = Status.MAX_TIME
            self.results.facts[first:last] = 0, 2 * np.abs(self.pool.linear).max(), 0
