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

from widemargin.compiled.gram import GramBlock, compute_rows
from widemargin.compiled.hints import keep_loops_as_written
from widemargin.compiled.jit import Array2D, inline, inner, loop
from widemargin.compiled.momentum import momentum_step
from widemargin.compiled.state import COEF, GROUP, LOWER, NEG_GRAD, ROUNDING, UPPER, end_move
from widemargin.compiled.vectors import (
    fma,
    index_of_largest,
    lanes_of,
    largest,
    load,
    maximum,
    splat,
    store,
    where_greater,
)
from widemargin.compiled.workspace import (
    DIAGONAL,
    EXCLUDED,
    I_LOW,
    I_UP,
    LAST_NEG_GRADS,
    N_TABLE_ROWS,
    NEG_GRADS,
    UNCACHED,
    Workspace,
    set_coefficient,
)


@loop()
def smo(
    block: GramBlock,
    state: Array2D[np.float64],
    workspace: Workspace,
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
    block: GramBlock, state: np.ndarray, workspace: Workspace, i: int, j: int, tau: float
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
def _fetch_row(block: GramBlock, workspace: Workspace, i: int, group: int, bias: float) -> None:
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
def _begin(block: GramBlock, state: np.ndarray, workspace: Workspace) -> None:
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
