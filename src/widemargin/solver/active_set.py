"""A set of variables with an up-to-date gradient: the whole problem, or what shrinking left."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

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
    list_free,
    list_moves,
    put_back,
    subtract_sums,
    take,
)
from widemargin.solver import cost_model
from widemargin.solver.budget import Budget
from widemargin.solver.gram import KernelCache
from widemargin.solver.problem import DualProblem, Solution, Status, distinct_rows, starts_a_row

# A long product is cut into pieces of no fewer rows or centres than this, to keep it efficient.
_MIN_PIECE_SIZE = 2048
# The median row scale is taken from this many variables.
_SAMPLED_SCALES = 200
# The minimum of `mobilities`, since the bias moves even if a short row's gradient does not.
_MIN_MOBILITY = 0.1


class Moves(NamedTuple):
    """Changes of some coefficients, as the terms of a product.

    `size` is Σ |change| × row scale. The product's error is at most that times the engine's bound.
    """

    centres: np.ndarray
    weights: np.ndarray
    size: float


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
        Whether the gradient is informative enough for shrinking. It is false at the start, in a new
        subset, and after merging a subset that did not move.
    cache : KernelCache or None
        Only the whole problem may have one.
    """

    def __init__(
        self, problem: DualProblem, budget: Budget, state: np.ndarray, rows: np.ndarray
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

    @classmethod
    def at_zero(cls, problem: DualProblem, budget: Budget) -> ActiveSet:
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
        """The kernel cache, while it is in use and the solve is in its precision."""
        in_use = self.cache is not None and not self.cache.is_given_up
        return self.cache if in_use and not self.budget.float64 else None

    def measure(self) -> KKT:
        """Evaluate the optimality conditions for these variables."""
        problem, budget = self.problem, self.budget
        rule = problem.n_groups, problem.unit, budget.settings.tol, budget.float64_error_bound
        return conditions.measure(self.state, *rule)

    def clearances(self, biases: tuple[float, float]) -> np.ndarray:
        """Return how far its group's bias must move before each variable would: ≤ 0 if free."""
        out = np.empty(len(self))
        conditions.clearances(self.state, *biases, out)
        return out

    @cached_property
    def mobilities(self) -> np.ndarray | float:
        """How much each gradient changes relative to a typical one: more for a longer row."""
        if self.engine.row_scales is None:
            return 1.0
        scales = self.state[ROW_SCALE]
        typical = np.median(scales[:: len(self) // _SAMPLED_SCALES + 1])
        return _MIN_MOBILITY + (1 - _MIN_MOBILITY) * scales / typical if typical else 1.0

    def free(self, among: np.ndarray) -> np.ndarray:
        """Return those of some variables that are strictly between their bounds."""
        found = np.empty_like(among)
        return found[: list_free(self.state, among, found)]

    def subset(self, positions: np.ndarray) -> ActiveSet:
        """Return a copy of some variables."""
        state = np.empty((N_FIELDS, len(positions)))
        take(self.state, positions, state)
        subset = ActiveSet(self.problem, self.budget, state, self.rows[positions])
        subset.positions = positions
        return subset

    def merge(self, subset: ActiveSet, pending: np.ndarray | None = None) -> None:
        """Take a subset back, and update the other variables' gradient with its net change.

        Its positions ascend. `pending` is a change of the coefficients from before, which only the
        subset has seen.
        """
        changes = np.zeros(len(self)) if pending is None else pending
        others = np.empty(len(self) - len(subset) + 1, np.intp)
        put_back(self.state, subset.positions, subset.state, changes, others)
        self.has_moved = False
        self.update_gradient(self, changes, others[:-1])
        self.budget.effort += cost_model.merge(len(self))

    def kernel_sums(self, centres: np.ndarray, weights: np.ndarray, float64: bool) -> np.ndarray:
        """Return K[these variables, centres] @ weights."""
        return self._product(centres, weights, float64)[distinct_rows(self.rows)[1]]

    @cached_property
    def all_positions(self) -> np.ndarray:
        return np.arange(len(self))

    @cached_property
    def _product(self) -> Callable[..., np.ndarray]:
        return self._product_over(self.rows)

    def _product_over(self, rows: np.ndarray) -> Callable[..., np.ndarray]:
        """Return the engine's product over the distinct `rows`."""
        return self.engine.restrict(rows[starts_a_row(rows)])

    def update_gradient(
        self, moved: ActiveSet, changes: np.ndarray, positions: np.ndarray | None = None
    ) -> None:
        """Bring the gradient up to date with `changes` to the coefficients of `moved`.

        With `positions`, only that of some variables is.
        """
        budget = self.budget
        centres, weights, size = moved.moves(changes)
        self.has_moved |= len(centres) > 0
        n_variables = len(self if positions is None else positions)
        if len(centres) == 0 or n_variables == 0:
            return
        product = self._product if positions is None else self._product_over(self.rows[positions])
        positions = self.all_positions if positions is None else positions
        cost = self.engine.product_cost(n_variables, len(centres), budget.float64)
        budget.effort += cost
        error = budget.error_bound * size
        for piece in _pieces(len(centres), cost):
            if len(centres[piece]) < len(centres) and budget.settings.deadline.expired():
                # There is no time for the update, so all that it could have changed is an error.
                self.state[ERROR, positions] += error + self.engine.magnitude * size
                return
            sums = product(centres[piece], weights[piece], budget.float64)
            subtract_sums(self.state, positions, self.rows, sums, error)
            error = 0.0

    def apply_changes(self, changes: np.ndarray) -> None:
        """`update_gradient` for these variables' own changes, through the cache if they fit it."""
        if cache := self.usable_cache:
            missing = np.setdiff1d(changes.nonzero()[0], cache.variables, assume_unique=True)
            if cache.fits_or_gives_up(2 * len(missing)):
                self.budget.effort += cache.add(missing)
                cached = self.subset(cache.variables)
                return self.update_from_cache(cache, cached, changes[cache.variables])
        self.update_gradient(self, changes)

    def update_from_cache(self, cache: KernelCache, cached: ActiveSet, changes: np.ndarray) -> None:
        """`update_gradient` for `changes` to the `cached` variables, from their kernel rows."""
        self.state[NEG_GRAD] -= cache.kernel_sums(changes)
        self.state[ERROR] += self.budget.error_bound * cached.moves(changes).size

    def moves(self, changes: np.ndarray) -> Moves:
        """Return those of these variables' `changes` that are not 0."""
        centres, weights = np.empty(len(self), np.intp), np.empty(len(self))
        count, size = list_moves(self.state, self.rows, changes, centres, weights)
        return Moves(centres[:count], weights[:count], size)

    def recompute_gradient(self, positions: np.ndarray, float64: bool) -> None:
        """Recompute part of the whole problem's gradient, until the deadline expires."""
        support = self.state[COEF].nonzero()[0]
        centres, coefficients = self.rows[support], self.state[COEF][support]
        cost = self.engine.product_cost(len(positions), len(support), float64)
        self.budget.effort += cost
        for piece in (positions[part] for part in _pieces(len(positions), cost)):
            if self.budget.settings.deadline.expired():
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


def _pieces(count: int, cost: float) -> list[slice]:
    """Cut one side of a product, so that the deadline can be checked between the pieces."""
    size = max(int(count * 3 * cost_model.MAX_CALL_COST / (cost + 1)), _MIN_PIECE_SIZE)
    return [slice(first, first + size) for first in range(0, count, size)]
