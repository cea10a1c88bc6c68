"""Sequential minimal optimisation (SMO) on one working set.

A step is LIBSVM's (Fan, Chen and Lin, 2005). With g the negative gradient, it takes the i in I_up
with the largest g, pairs it with the j in I_low that promises the largest gain,

    (g_i − g_j)² / (K_ii + K_jj − 2 K_ij),

and moves b_i up and b_j down by the same amount. With two groups, the steps alternate between them.

The passes over the variables work on whole vectors. Each keeps, for every lane, its `best` score
and the `start` of the vector that it came from.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from widemargin.compiled.gram import (
    DIAGONAL,
    EXCLUDED,
    I_LOW,
    I_UP,
    LAST_NEG_GRADS,
    N_TABLE_ROWS,
    NEG_GRADS,
    UNCACHED,
    GramBlock,
    SmoBuffers,
    compute_rows,
    set_coefficient,
)
from widemargin.compiled.jit import Array2D, inline, inner, loop
from widemargin.compiled.state import COEF, GROUP, LOWER, NEG_GRAD, ROUNDING, UPPER, end_move
from widemargin.compiled.vectors import (
    fma,
    index_of_largest,
    keep_loops_as_written,
    lanes_of,
    largest,
    load,
    maximum,
    splat,
    store,
    where_greater,
)


@loop()
def smo(
    block: GramBlock,
    state: Array2D[np.float64],
    workspace: SmoBuffers,
    n_groups: int,
    target: float,
    max_steps: int,
    momentum_interval: int,
) -> int:
    """Lower the violation to `target`, and return the number of steps. `block` must be packed.

    The coefficients change in `state`. Its gradient does not: the workspace's `changes` are left
    for the caller to apply.
    """
    _begin(block, state, workspace)
    table = workspace.table
    zero: Any = np.intp(0)  # a plain 0 would make Numba compile each callee twice
    steps = group = n_optimal_groups = i = j = zero
    length = 0.0  # of the last step, until the gradient reflects it
    interval = momentum_due = momentum_interval
    while n_optimal_groups < n_groups and steps < max_steps:
        found, up_max, low_min = _update_and_select_i(block, table, group, i, j, length)
        length = 0.0
        if not up_max - low_min > target:
            n_optimal_groups += 1
            group = n_groups - 1 - group
            continue
        n_optimal_groups = 0
        i = found  # Where I_up is empty, `found` is no variable, and may lie past the last.
        # A momentum step leaves violations behind, so none is taken just before the end.
        if momentum_due <= steps <= max_steps - interval:
            interval = max(momentum_step(block, state, workspace, interval), momentum_interval)
            momentum_due = steps + interval
            continue

        if block.slots[i] < 0:
            _fetch_row(block, workspace, i, group, (up_max + low_min) / 2)
        # LIBSVM's τ stands in for a curvature that is zero, negative or lost in rounding.
        precision = 1e-7 if table.itemsize == 4 else 2e-16
        tau = precision * abs(table[DIAGONAL, i]) + 1e-30 * (up_max - low_min)
        j = _select_j(block, table, group, i, tau)
        if j < 0:
            break
        if block.slots[j] < 0:
            _fetch_row(block, workspace, j, group, (up_max + low_min) / 2)
        length = _step(block, state, workspace, i, j, tau)
        steps += 1
        group = n_groups - 1 - group
    end_move(state, workspace.changes)
    return steps


@inline
def _update_and_select_i(
    block: GramBlock, table: np.ndarray, group: int, last_i: int, last_j: int, length: float
) -> tuple[int, float, float]:
    """Apply the last step to the gradient. In the same pass, find the next i, and m and M."""
    keep_loops_as_written()
    values = block.values
    row_i, row_j = block.slots[last_i], block.slots[last_j]
    best = lowest = splat(table, EXCLUDED)
    start = splat(table, 0)
    for t in range(0, len(block.rows), lanes_of(table)):
        neg_grad = load(table, NEG_GRADS, t)
        if length:
            difference = load(values, row_j, t) - load(values, row_i, t)
            neg_grad = fma(splat(table, length), difference, neg_grad)
            store(table, NEG_GRADS, t, neg_grad)
        score = neg_grad + load(table, I_UP + group, t)
        start = where_greater(score, best, splat(table, t), start)
        best = maximum(score, best)
        lowest = maximum(load(table, I_LOW + group, t) - neg_grad, lowest)
    return index_of_largest(best, start), largest(best), -largest(lowest)


@inline
def _select_j(block: GramBlock, table: np.ndarray, group: int, i: int, tau: float) -> int:
    """Return the partner of i with the largest gain, or −1 if none gains anything."""
    keep_loops_as_written()
    row_i = block.slots[i]
    neg_grad_i = splat(table, table[NEG_GRADS, i])
    diagonal_i = splat(table, table[DIAGONAL, i])
    best = splat(table, EXCLUDED)
    start = zero = splat(table, 0)
    for t in range(0, len(block.rows), lanes_of(table)):
        slope = neg_grad_i - load(table, NEG_GRADS, t) + load(table, I_LOW + group, t)
        slope = maximum(slope, zero)
        diagonals = diagonal_i + load(table, DIAGONAL, t)
        curvature = fma(splat(table, -2), load(block.values, row_i, t), diagonals)
        gain = slope * slope / maximum(curvature, splat(table, tau))
        start = where_greater(gain, best, splat(table, t), start)
        best = maximum(gain, best)
    return index_of_largest(best, start) if largest(best) > 0 else -1


@inline
def _step(
    block: GramBlock, state: np.ndarray, workspace: SmoBuffers, i: int, j: int, tau: float
) -> float:
    """Move b_i up and b_j down to their joint minimum or to a bound, and return how far."""
    table, values = workspace.table, block.values
    row_i, row_j = block.slots[i], block.slots[j]
    between = np.float64(values[row_i, j])
    curvature = max((values[row_i, i] - between) + (values[row_j, j] - between), tau)
    limit_i = state[UPPER, i] - state[COEF, i]
    limit_j = state[COEF, j] - state[LOWER, j]
    length = min((table[NEG_GRADS, i] - table[NEG_GRADS, j]) / curvature, limit_i, limit_j)
    # Steps are many, so each may round onto a bound from only a tenth of the usual distance.
    reach = length + 0.1 * ROUNDING * (abs(state[COEF, i]) + abs(state[COEF, j]))
    raised = state[UPPER, i] if reach >= limit_i else state[COEF, i] + length
    lowered = state[LOWER, j] if reach >= limit_j else state[COEF, j] - length
    set_coefficient(state, table, i, raised)
    set_coefficient(state, table, j, lowered)
    workspace.velocity[i] += length
    workspace.velocity[j] -= length
    return length


@inner
def _fetch_row(block: GramBlock, workspace: SmoBuffers, i: int, group: int, bias: float) -> None:
    """Compute the kernel row of i and, at little extra cost, those of other bad violators."""
    keep_loops_as_written()
    table, wanted = workspace.table, workspace.wanted
    table[UNCACHED, i] = EXCLUDED
    best = start = excluded = splat(table, EXCLUDED)
    for t in range(0, len(block.rows), lanes_of(table)):
        excess = load(table, NEG_GRADS, t) - splat(table, bias)
        to_rise = load(table, I_UP + group, t) + excess
        to_fall = load(table, I_LOW + group, t) - excess
        score = maximum(to_rise, to_fall) + load(table, UNCACHED, t)
        start = where_greater(score, best, splat(table, t), start)
        best = maximum(score, best)
    wanted[0] = i
    count = 1
    while count < len(wanted) and largest(best) > 0:
        wanted[count] = index_of_largest(best, start)
        table[UNCACHED, wanted[count]] = EXCLUDED
        best = where_greater(splat(table, largest(best)), best, best, excluded)
        count += 1
    compute_rows(block, wanted[:count])


@inner
def _begin(block: GramBlock, state: np.ndarray, workspace: SmoBuffers) -> None:
    """Fill the workspace from the state. Until the end, `changes` holds the first coefficients."""
    keep_loops_as_written()
    table = workspace.table
    n = len(block.rows)
    for row in range(N_TABLE_ROWS):
        for t in range(0, n, lanes_of(table)):
            store(table, row, t, splat(table, 0 if row < UNCACHED else EXCLUDED))
    low_min_0 = low_min_1 = np.inf
    for i in range(n):
        set_coefficient(state, table, i, state[COEF, i])
        table[DIAGONAL, i] = block.diagonal[i]
        table[UNCACHED, i] = 0 if block.slots[i] < 0 else EXCLUDED
        workspace.changes[i] = state[COEF, i]
        workspace.velocity[i] = 0
        candidate = state[NEG_GRAD, i] if state[COEF, i] > state[LOWER, i] else np.inf
        low_min_0 = min(low_min_0, np.inf if state[GROUP, i] else candidate)
        low_min_1 = min(low_min_1, candidate if state[GROUP, i] else np.inf)
    for i in range(n):
        origin = low_min_1 if state[GROUP, i] else low_min_0
        table[NEG_GRADS, i] = state[NEG_GRAD, i] - (origin if origin < np.inf else 0.0)
        table[LAST_NEG_GRADS, i] = table[NEG_GRADS, i]


# ---- Momentum: Polyak's heavy ball, applied once every few steps
#
# At a large C or a low rank, SMO zigzags down a long valley. The net move v of its last few steps
# points along the valley, and K v is known: it is what those steps did to the gradient. So every
# few steps the coefficients move on by a fraction of v, with no kernel value, and that move counts
# towards the next v. Torres-Barrán, Alaíz and Dorronsoro (2021) use a like idea in every step.
#
# The move may carry a variable past its bound. It is brought back as in an SMO step, by passing the
# excess to the variable that takes it at the least cost.

# The move is at most this fraction of v. With more, the coefficients swing to and fro.
_MAX_FRACTION = 0.95
# The move goes this many times as far as the minimum along v, and the next steps make up for it.
_OVERSHOOT = 4.0
# SMO takes a step for this many moving variables before the next move. One that comes sooner
# magnifies errors that SMO has not yet reached.
_VARIABLES_PER_STEP = 12
# If more than this fraction of the steps ended at a bound, SMO is not zigzagging.
_MAX_BOUNDED = 0.7


@inner
def momentum_step(block: GramBlock, state: np.ndarray, workspace: SmoBuffers, n_steps: int) -> int:
    """Move on after `n_steps` steps of SMO, and return how many to take before the next move."""
    keep_loops_as_written()
    table, velocity = workspace.table, workspace.velocity
    n = len(block.rows)
    # The lists here are made without branches, which the CPU would often mispredict.
    n_moving = 0
    for i in range(n):
        workspace.listed[np.uintp(n_moving)] = i
        n_moving += velocity[i] != 0
    moving = workspace.listed[:n_moving]

    slope = curvature = 0.0
    n_bounded = 0
    for v in moving:
        slope += velocity[v] * table[NEG_GRADS, v]
        curvature += velocity[v] * (table[LAST_NEG_GRADS, v] - table[NEG_GRADS, v])
        n_bounded += (state[COEF, v] == state[LOWER, v]) | (state[COEF, v] == state[UPPER, v])
    fraction = 0.0
    if slope > 0 and n_bounded < _MAX_BOUNDED * n_steps:
        fraction = (
            min(_MAX_FRACTION, _OVERSHOOT * slope / curvature) if curvature > 0 else _MAX_FRACTION
        )

    for t in range(0, n, lanes_of(table)):
        neg_grad = load(table, NEG_GRADS, t)
        change = neg_grad - load(table, LAST_NEG_GRADS, t)
        store(table, NEG_GRADS, t, fma(splat(table, fraction), change, neg_grad))
        store(table, LAST_NEG_GRADS, t, neg_grad)
    n_outside = 0
    for v in moving:
        velocity[v] *= fraction
        coef = state[COEF, v] + velocity[v]
        set_coefficient(state, table, np.intp(v), coef)
        moving[np.uintp(n_outside)] = v
        n_outside += (coef < state[LOWER, v]) | (coef > state[UPPER, v])
    for v in moving[:n_outside]:
        while velocity[v] and not state[LOWER, v] <= state[COEF, v] <= state[UPPER, v]:
            _pass_on_excess(block, state, workspace, np.intp(v))
    return n_moving // _VARIABLES_PER_STEP


@inner
def _pass_on_excess(block: GramBlock, state: np.ndarray, workspace: SmoBuffers, i: int) -> None:
    """Move what variable i has beyond its bound to another, as far as that one can take it."""
    keep_loops_as_written()
    table, values, slots = workspace.table, block.values, block.slots
    n = len(block.rows)
    bound = min(max(state[COEF, i], state[LOWER, i]), state[UPPER, i])
    excess = state[COEF, i] - bound
    eligible = (I_UP if excess > 0 else I_LOW) + int(state[GROUP, i])

    sign = splat(table, np.sign(excess))
    best = excluded = splat(table, EXCLUDED)
    start = splat(table, 0)
    for t in range(0, n, lanes_of(table)):
        slope = fma(sign, load(table, NEG_GRADS, t), load(table, eligible, t))
        nearness = fma(splat(table, -0.5), load(table, DIAGONAL, t), load(values, slots[i], t))
        gain = fma(splat(table, abs(excess)), nearness, slope)
        gain = where_greater(load(table, UNCACHED, t), excluded, excluded, gain)
        start = where_greater(gain, best, splat(table, t), start)
        best = maximum(gain, best)
    if not largest(best) > EXCLUDED:  # none can take it, so the excess is only the sum's rounding
        set_coefficient(state, table, i, bound)
        return

    j = index_of_largest(best, start)
    taken = state[UPPER if excess > 0 else LOWER, j]
    moved = taken - state[COEF, j]
    if abs(excess) < abs(moved):
        moved = excess
        taken = state[COEF, j] + excess
    set_coefficient(state, table, i, bound + (excess - moved))
    set_coefficient(state, table, j, taken)
    workspace.velocity[i] -= moved
    workspace.velocity[j] += moved
    for t in range(0, n, lanes_of(table)):
        difference = load(values, slots[i], t) - load(values, slots[j], t)
        store(table, NEG_GRADS, t, fma(splat(table, moved), difference, load(table, NEG_GRADS, t)))
