"""The solver's variables, and the ways to move them without any kernel value.

A *state* is a float64 array with a column for each variable and the rows named below.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.jit import Array1D, Array2D, inner, loop
from widemargin.compiled.vectors import keep_loops_as_written

NEG_GRAD = 0  # −(Kb + p), which LIBSVM writes as −yG
COEF = 1  # b
LOWER = 2
UPPER = 3
GROUP = 4  # 0 or 1: the equality constraint that the variable is in
ERROR = 5  # times ROW_SCALE, this bounds the rounding error that NEG_GRAD has gathered
ROW_SCALE = 6  # the engine's scale of the variable's row, or 1
N_FIELDS = 7

# This stands for infinity in loops whose arithmetic may assume finite numbers.
FAR = 1e300
# A difference under this fraction of the numbers that it came from is taken for rounding. A
# variable that is so close to a bound is put on it, since it would count as free and would pin the
# bias.
ROUNDING = 1e-13
# A start whose best multiple is within this fraction of itself may be the optimum, so it is kept.
_MIN_RESCALING = 0.01
# A best multiple within this fraction of the largest feasible one differs only by a sum's rounding.
_NEARLY_LARGEST = 1e-9


@loop(nogil=False, reorder=True)
def group_total(state: Array2D[np.float64], n_groups: int, fill: float) -> float:
    """Return what the first group must sum to. A second group sums to the opposite.

    Together they use the fraction `fill` of the bounds, or as much of it as both can.
    """
    upper = 0.0
    lower = 0.0
    for i in range(state.shape[1]):
        upper += state[UPPER, i]
        lower += state[LOWER, i]
    if n_groups == 1:
        return fill * upper
    return min(fill * (upper - lower) / 2, upper, -lower)


@inner
def _largest_factor(state: np.ndarray) -> float:
    """Return how far the bounds let the coefficients grow, or make most of their weight shrink."""
    keep_loops_as_written()
    for_all = for_those_inside = FAR
    weight_outside = weight_inside = 0.0
    for i in range(state.shape[1]):
        coef = state[COEF, i]
        bound = state[LOWER, i] + state[UPPER, i]
        if coef * bound > 0:
            for_all = min(for_all, bound / coef)
            if abs(coef) > abs(bound):
                weight_outside += abs(coef)
            else:
                weight_inside += abs(coef)
                for_those_inside = min(for_those_inside, bound / coef)
    return for_all if weight_outside > weight_inside else for_those_inside


@loop(nogil=False)
def rescale(state: Array2D[np.float64], linear: Array1D[np.float64], total: float) -> None:
    """Multiply the coefficients by the best factor that the bounds allow, and update the gradient.

    The best factor gives the first group its `total` or, if that is 0, the least objective. A fold
    lowers the bounds of just a few duplicate rows, and those are left to `make_feasible`.
    """
    keep_loops_as_written()
    numerator = total
    denominator = 0.0
    largest = _largest_factor(state)
    for i in range(state.shape[1]):
        coef = state[COEF, i]
        bound = state[LOWER, i] + state[UPPER, i]
        if total == 0:  # the factor is −p'b / b'Kb
            numerator -= coef * linear[i]
            denominator -= coef * (state[NEG_GRAD, i] + linear[i])
        elif coef * bound > 0 and state[GROUP, i] == 0:
            denominator += coef
    factor = max(numerator / denominator, 0.0) if denominator > 0 else 1.0
    if factor > largest * (1 - _NEARLY_LARGEST):
        factor = largest
    if abs(factor - 1) <= _MIN_RESCALING and largest >= 1:
        return
    for i in range(state.shape[1]):
        coef = factor * state[COEF, i]
        bound = state[LOWER, i] + state[UPPER, i]
        state[COEF, i] = bound if abs(coef - bound) <= ROUNDING * abs(bound) else coef
        state[NEG_GRAD, i] = factor * (state[NEG_GRAD, i] + linear[i]) - linear[i]
        state[ERROR, i] *= factor


@loop(nogil=False)
def make_feasible(
    state: Array2D[np.float64],
    n_groups: int,
    total: float,
    order: Array1D[np.intp],
    changes: Array1D[np.float64],
) -> bool:
    """Move the coefficients inside their bounds and onto their sums, and write the `changes`.

    Each variable that moves costs a kernel row, so a sum is restored by taking a few all the way to
    their bounds. They rise from the front of `order`, and fall from its back. Items of `order` past
    the last variable are skipped. The gradient is left to the caller. Return whether `order` had
    enough variables to restore the sums.
    """
    keep_loops_as_written()
    n = state.shape[1]
    for i in range(n):
        changes[i] = state[COEF, i]
        state[COEF, i] = min(max(state[COEF, i], state[LOWER, i]), state[UPPER, i])
    is_feasible = True
    for group in range(n_groups):
        missing = -total if group else total
        negligible = ROUNDING * total
        for i in range(n):
            coef = state[COEF, i] if state[GROUP, i] == group else 0.0
            missing -= coef
            negligible += ROUNDING * abs(coef)
        sign = 1.0 if missing > 0 else -1.0
        for rank in range(len(order)):
            if sign * missing <= negligible:
                break
            i = order[rank if sign > 0 else -1 - rank]
            if i < n and state[GROUP, i] == group:
                before = state[COEF, i]
                bound = state[UPPER if sign > 0 else LOWER, i]
                fills_up = abs(bound - before) <= abs(missing) + negligible
                state[COEF, i] = bound if fills_up else before + missing
                missing -= state[COEF, i] - before
        is_feasible &= sign * missing <= negligible
    for i in range(n):
        changes[i] = state[COEF, i] - changes[i]
    return is_feasible


@loop(nogil=False)
def end_move(state: Array2D[np.float64], changes: Array1D[np.float64]) -> None:
    """Snap each variable that is within rounding of a bound to it, and write the net `changes`.

    On entry, `changes` holds the coefficients from before the move.
    """
    keep_loops_as_written()
    n = state.shape[1]
    longest = largest = 0.0
    for i in range(n):
        changes[i] = state[COEF, i] - changes[i]
        longest = max(longest, abs(changes[i]))
        largest = max(largest, abs(state[COEF, i]))
    for i in range(n):
        coef, lower, upper = state[COEF, i], state[LOWER, i], state[UPPER, i]
        bound = lower if coef - lower < upper - coef else upper
        distance = abs(bound - coef)
        # A group's last free variable is left with all the rounding of the group's sum. But one
        # that is just leaving its bound may take a step that is tiny beside the coefficients.
        is_arriving = abs(changes[i]) > distance
        rounding = ROUNDING * max(longest, largest if is_arriving else 0.0)
        if (changes[i] != 0) & (0 < distance < rounding):
            state[COEF, i] = bound
            changes[i] += bound - coef


# ---- Bookkeeping between rounds of SMO, which would take NumPy many calls and copies


@loop(nogil=False)
def take(state: Array2D[np.float64], positions: Array1D[np.intp], out: Array2D[np.float64]) -> None:
    """Set `out` to ``state[:, positions]``."""
    for field in range(N_FIELDS):
        for k in range(len(positions)):
            out[field, k] = state[field, np.uintp(positions[k])]


@loop(nogil=False)
def list_free(state: Array2D[np.float64], among: Array1D[np.intp], out: Array1D[np.intp]) -> int:
    """List those of some variables that are strictly between their bounds. Return their number."""
    count = 0
    for position in among:
        i = np.uintp(position)
        out[np.uintp(count)] = position
        count += (state[LOWER, i] < state[COEF, i]) & (state[COEF, i] < state[UPPER, i])
    return count


@loop(nogil=False)
def put_back(
    state: Array2D[np.float64],
    positions: Array1D[np.intp],
    subset: Array2D[np.float64],
    changes: Array1D[np.float64],
    others: Array1D[np.intp],
) -> None:
    """Copy a `subset` to its ascending `positions`, and add its move to `changes`.

    `others` gets the remaining positions, and has room for one more.
    """
    for k in range(len(positions)):
        i = np.uintp(positions[k])
        changes[i] += subset[COEF, k] - state[COEF, i]
        state[COEF, i] = subset[COEF, k]
        state[NEG_GRAD, i] = subset[NEG_GRAD, k]
        state[ERROR, i] = subset[ERROR, k]
    k = 0
    for position in range(state.shape[1]):
        others[np.uintp(position - k)] = position
        if k < len(positions):
            k += positions[np.uintp(k)] == position


@loop(nogil=False)
def list_moves(
    state: Array2D[np.float64],
    rows: Array1D[np.intp],
    changes: Array1D[np.float64],
    centres: Array1D[np.intp],
    weights: Array1D[np.float64],
) -> tuple[int, float]:
    """List the rows and changes of the variables that moved.

    Return their number, and the sum of the absolute changes times the row scales.
    """
    count, total = 0, 0.0
    for i in range(len(rows)):
        centres[np.uintp(count)], weights[np.uintp(count)] = rows[i], changes[i]
        count += changes[i] != 0
        total += abs(changes[i]) * state[ROW_SCALE, i]
    return count, total


@loop(nogil=False)
def subtract_sums(
    state: Array2D[np.float64],
    positions: Array1D[np.intp],
    rows: Array1D[np.intp],
    sums: Array1D[np.float64],
    error: float,
) -> None:
    """Lower some variables' negative gradient by `sums`, which has an item for each distinct row.

    Their bound on its error grows by `error`.
    """
    k, last_row = -1, -1
    for position in positions:
        i = np.uintp(position)
        k += rows[i] != last_row
        last_row = rows[i]
        state[NEG_GRAD, i] -= sums[np.uintp(k)]
        state[ERROR, i] += error
