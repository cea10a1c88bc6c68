"""Starts that keep the bounds and the sums, near coefficients that may not."""

from __future__ import annotations

import numpy as np

from widemargin.compiled.state import (
    COEF,
    ERROR,
    LOWER,
    NEG_GRAD,
    UPPER,
    group_total,
    make_feasible,
    rescale,
)
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.problem import Solution
from widemargin.solver.sampling import golden_keys


def near_zero(variables: ActiveSet) -> None:
    """Fill as few variables as the sums need."""
    if variables.problem.fill:
        variables.apply_changes(restore(variables))


def near_guess(variables: ActiveSet, guess: np.ndarray) -> None:
    """Start near the best multiple of `guess`."""
    state = variables.state
    right_sign = guess * (state[LOWER] + state[UPPER]) > 0
    state[COEF] = np.where(right_sign, guess, 0)
    variables.apply_changes(state[COEF])
    _rescale_and_restore(variables)


def near_solution(variables: ActiveSet, warm: Solution) -> None:
    """Start near the best multiple of a solution, whose gradient costs no kernel value."""
    _copy(variables, warm)
    _rescale_and_restore(variables)


def resume(variables: ActiveSet, unfinished: Solution) -> None:
    """Go on exactly where a batch left this very problem."""
    _copy(variables, unfinished)
    variables.budget.steps = unfinished.steps


def restore(variables: ActiveSet) -> np.ndarray:
    """Make the coefficients feasible, and return their changes. The gradient stays as it was.

    The variables that the gradient favours most move first.
    """
    state, n_groups = variables.state, variables.problem.n_groups
    total, before, changes = _total(variables), state[COEF].copy(), np.empty(len(variables))
    # Along a path of C the sums hold already, and sorting would take longer than all the rest.
    if not make_feasible(state, n_groups, total, variables.rows[:0], changes):
        order = np.argsort(-state[NEG_GRAD]) if state[NEG_GRAD].any() else scattered(len(variables))
        make_feasible(state, n_groups, total, order, changes)
    return state[COEF] - before


def scattered(count: int) -> np.ndarray:
    """Return an order whose first items are spread evenly, however the rows are sorted."""
    return np.argsort(golden_keys(np.arange(count)))


def _total(variables: ActiveSet) -> float:
    return group_total(variables.state, variables.problem.n_groups, variables.problem.fill)


def _copy(variables: ActiveSet, solution: Solution) -> None:
    variables.state[COEF] = solution.coefficients
    variables.state[NEG_GRAD] = -solution.kernel_sums - variables.problem.linear
    variables.state[ERROR] = solution.errors
    variables.has_moved = True


def _rescale_and_restore(variables: ActiveSet) -> None:
    rescale(variables.state, variables.problem.linear, _total(variables))
    variables.apply_changes(restore(variables))
