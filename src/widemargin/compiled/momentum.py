"""Momentum for SMO: Polyak's heavy ball, applied once every few steps.

At a large C or a low rank, SMO zigzags down a long valley. The net move v of its last few steps
points along the valley, and K v is known: it is what those steps did to the gradient. So every few
steps the coefficients move on by a share of v, with no kernel value, and that move counts towards
the next v. Torres-Barrán, Alaíz and Dorronsoro (2021) use a like idea in every step.

The move may carry a variable past its bound. It is brought back as in an SMO step, by passing the
excess to the variable that takes it at the least cost.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.gram import GramBlock
from widemargin.compiled.hints import keep_loops_as_written
from widemargin.compiled.jit import inner
from widemargin.compiled.state import COEF, GROUP, LOWER, UPPER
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
    NEG_GRADS,
    UNCACHED,
    Workspace,
    set_coefficient,
)

# The move is at most this share of v. With more, the coefficients swing to and fro.
_MAX_SHARE = 0.95
# The move goes this many times as far as the minimum along v, and the next steps make up for it.
_OVERSHOOT = 4.0
# SMO takes a step for this many moving variables before the next move. One that comes sooner
# magnifies errors that SMO has not yet reached.
_VARIABLES_PER_STEP = 12
# If more than this share of the steps ended at a bound, SMO is not zigzagging.
_MAX_BOUNDED = 0.7


@inner
def momentum_step(block: GramBlock, state: np.ndarray, workspace: Workspace, n_steps: int) -> int:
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
    share = 0.0
    if slope > 0 and n_bounded < _MAX_BOUNDED * n_steps:
        share = min(_MAX_SHARE, _OVERSHOOT * slope / curvature) if curvature > 0 else _MAX_SHARE

    for t in range(0, n, lanes_of(table)):
        neg_grad = load(table, NEG_GRADS, t)
        change = neg_grad - load(table, LAST_NEG_GRADS, t)
        store(table, NEG_GRADS, t, fma(splat(table, share), change, neg_grad))
        store(table, LAST_NEG_GRADS, t, neg_grad)
    n_outside = 0
    for v in moving:
        velocity[v] *= share
        coef = state[COEF, v] + velocity[v]
        set_coefficient(state, table, np.intp(v), coef)
        moving[np.uintp(n_outside)] = v
        n_outside += (coef < state[LOWER, v]) | (coef > state[UPPER, v])
    for v in moving[:n_outside]:
        while velocity[v] and not state[LOWER, v] <= state[COEF, v] <= state[UPPER, v]:
            _pass_on_excess(block, state, workspace, np.intp(v))
    return n_moving // _VARIABLES_PER_STEP


@inner
def _pass_on_excess(block: GramBlock, state: np.ndarray, workspace: Workspace, i: int) -> None:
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
