"""A set of variables with an up-to-date gradient: the whole problem, or what shrinking left."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from widemargin.compiled import kkt as conditions
from widemargin.compiled.kkt import KKT
from widemargin.compiled.state import (
    COEF,
    ERROR,
    GROUP,
    LOWER,
    N_FIELDS,
    NEG_GRAD,
    ROW_SCALE,
    UPPER,
)
from widemargin.solver import cost_model
from widemargin.solver.budget import Budget
from widemargin.solver.kernel_cache import KernelCache
from widemargin.solver.problem import Problem, Solution, Status
from widemargin.solver.twins import distinct_rows

# A long product is cut into pieces of no fewer rows or centres than this, to keep it efficient.
_SHORTEST_PIECE = 2048
# The median row scale is taken from this many variables.
_SAMPLED_SCALES = 200
# Even the shortest row's gradient moves against the bias by this share of a typical row's.
_LEAST_MOBILITY = 0.1


class ActiveSet:
    """Some variables of a problem.

    Attributes
    ----------
    state : ndarray of shape (N_FIELDS, n_variables)
        See `compiled/state.py`.
    rows : ndarray of shape (n_variables,)
        Each variable's row of the data.
    positions : ndarray of shape (n_variables,)
        Where a subset's variables are in the active set that it came from.
    has_moved : bool
        False where shrinking has nothing to go by: at zero, in a new subset, or after an idle one.
    cache : KernelCache or None
        Only the whole problem may have one.
    """

    def __init__(
        self, problem: Problem, budget: Budget, state: np.ndarray, rows: np.ndarray
    ) -> None:
        self.problem = problem
        self.budget = budget
        self.engine = budget.engine
        self.state = state
        self.rows = rows
        self.positions = rows[:0]
        self.has_moved = False
        self.cache: KernelCache | None = None
        self.last_working_set = rows[:0]
        self.kernel_is_narrow = True  # until a neighbourhood turns out to be too small for it

    @classmethod
    def at_zero(cls, problem: Problem, budget: Budget) -> ActiveSet:
        """Return all the variables of `problem`, with every coefficient at 0."""
        row_scales = budget.engine.row_scales
        state = np.zeros((N_FIELDS, len(problem.rows)))
        state[NEG_GRAD] -= problem.linear
        state[LOWER] = problem.lower
        state[UPPER] = problem.upper
        state[GROUP] = problem.lower < 0 if problem.n_groups == 2 else 0
        state[ROW_SCALE] = 1 if row_scales is None else row_scales[problem.rows]
        return cls(problem, budget, state, problem.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def usable_cache(self) -> KernelCache | None:
        """The kernel cache, while the solve is in its precision."""
        return None if self.budget.float64 else self.cache

    def measure(self) -> KKT:
        """Return how near these variables are to their optimum."""
        problem, budget = self.problem, self.budget
        rule = problem.n_groups, problem.unit, budget.settings.tol, budget.float64_error_bound
        return conditions.measure(self.state, *rule)

    def clearances(self, kkt: KKT) -> np.ndarray:
        """Return how far the bias must move before each variable would. It is ≤ 0 if free."""
        out = np.empty(len(self))
        conditions.clearances(self.state, *kkt.middles, out)
        return out

    @cached_property
    def mobilities(self) -> np.ndarray | float:
        """How far each gradient moves beside a typical one. A long row's dot products move more."""
        if self.engine.row_scales is None:
            return 1.0
        scales = self.state[ROW_SCALE]
        typical = np.median(scales[:: len(self) // _SAMPLED_SCALES + 1])
        return _LEAST_MOBILITY + (1 - _LEAST_MOBILITY) * scales / typical if typical else 1.0

    def free(self, among: np.ndarray) -> np.ndarray:
        """Return those of some variables that are strictly between their bounds."""
        coef, lower, upper = self.state[COEF : UPPER + 1].take(among, axis=1)
        return among[(lower < coef) & (coef < upper)]

    def subset(self, positions: np.ndarray) -> ActiveSet:
        """Return a copy of some variables, which `merge` takes back."""
        state = self.state.take(positions, axis=1)
        subset = ActiveSet(self.problem, self.budget, state, self.rows[positions])
        subset.positions = positions
        return subset

    def merge(self, subset: ActiveSet, pending: np.ndarray | None = None) -> None:
        """Take a subset back, and update the other variables' gradient with its net change.

        `pending` is a change of the coefficients from before, which only the subset has seen.
        """
        inside = subset.positions
        changes = np.zeros(len(self)) if pending is None else pending
        changes[inside] += subset.state[COEF] - self.state[COEF][inside]
        is_outside = np.ones(len(self), bool)
        is_outside[inside] = False
        others = self.subset(is_outside.nonzero()[0])
        others.update_gradient(self.rows, changes)
        self.state[COEF][inside] = subset.state[COEF]
        for field in NEG_GRAD, ERROR:
            self.state[field][inside] = subset.state[field]
            self.state[field][others.positions] = others.state[field]
        self.has_moved = bool(changes.any())
        self.budget.effort += cost_model.merge(len(self))

    def kernel_sums(self, centres: np.ndarray, weights: np.ndarray, float64: bool) -> np.ndarray:
        """Return K[these variables, centres] @ weights."""
        product, row_of_variable = self._product
        return product(centres, weights, float64)[row_of_variable]

    @cached_property
    def _product(self) -> tuple[Callable[..., np.ndarray], np.ndarray | slice]:
        """The engine's product over the distinct rows, and which of those each variable has."""
        rows, row_of_variable = distinct_rows(self.rows)
        return self.engine.restrict(rows), row_of_variable

    def update_gradient(self, centres: np.ndarray, changes: np.ndarray) -> None:
        """Bring the gradient up to date with `changes` to the coefficients of some data rows."""
        budget, moved = self.budget, changes.nonzero()[0]
        if len(moved) == 0 or len(self) == 0:
            return
        self.has_moved = True
        cost = budget.cost(len(self), len(moved))
        budget.effort += cost
        for piece in _pieces(moved, cost):
            if len(piece) < len(moved) and budget.settings.watch.expired():
                # There is no time for the update, so all that it could have changed is an error.
                self.add_error(self.engine.magnitude, centres[piece], changes[piece])
                continue
            self.state[NEG_GRAD] -= self.kernel_sums(centres[piece], changes[piece], budget.float64)
            self.add_error(self.engine.error_bound(budget.float64), centres[piece], changes[piece])

    def apply_changes(self, changes: np.ndarray) -> None:
        """`update_gradient` for these variables' own changes, through the cache if they fit it."""
        if cache := self.usable_cache:
            missing = ((changes != 0) & ~cache.has()).nonzero()[0]
            if cache.fits(2 * len(missing)):
                if len(missing):
                    cache.prepare()
                    self.budget.effort += cache.add(missing)
                return cache.update_gradient(self.state, changes[cache.variables])
            self.cache = None
        self.update_gradient(self.rows, changes)

    def add_error(self, error_bound: float, centres: np.ndarray, changes: np.ndarray) -> None:
        """Count the rounding of an update, given its bound for each unit of change."""
        scales = self.engine.row_scales
        scaled = changes if scales is None else changes * scales[centres]
        self.state[ERROR] += error_bound * np.abs(scaled).sum()

    def recompute_gradient(self, positions: np.ndarray, float64: bool) -> None:
        """Compute part of the whole problem's gradient afresh, while time lasts."""
        support = self.state[COEF].nonzero()[0]
        centres, coefficients = self.rows[support], self.state[COEF][support]
        cost = self.engine.cost(len(positions), len(support), float64)
        self.budget.effort += cost
        for piece in _pieces(positions, cost):
            if self.budget.settings.watch.expired():
                return
            rows, row_of_variable = distinct_rows(self.rows[piece])
            if float64:
                sums, errors = self.engine.matvec(rows, centres, coefficients), np.zeros(len(rows))
            else:
                sums, errors = self.engine.bounded_matvec(rows, centres, coefficients)
            self.state[NEG_GRAD][piece] = -sums[row_of_variable] - self.problem.linear[piece]
            self.state[ERROR][piece] = errors[row_of_variable] / self.state[ROW_SCALE][piece]

    def solution(self, kkt: KKT, steps: int, status: Status) -> Solution:
        """Return the whole problem's variables as a solution."""
        return Solution(
            rows=self.rows,
            coefficients=self.state[COEF],
            kernel_sums=-self.state[NEG_GRAD] - self.problem.linear,
            errors=self.state[ERROR],
            bias=kkt.bias,
            highest_bias=kkt.highest_bias,
            margin=kkt.margin,
            violation=kkt.scaled_violation,
            steps=steps,
            status=status,
            effort=self.budget.effort,
            routes=frozenset(self.budget.routes),
        )


def _pieces(items: np.ndarray, cost: float) -> Iterator[np.ndarray]:
    """Cut a product along `items`, so that the deadline can be looked at between the pieces."""
    size = max(int(len(items) * 3 * cost_model.LONGEST_CALL / (cost + 1)), _SHORTEST_PIECE)
    return (items[first : first + size] for first in range(0, len(items), size))
