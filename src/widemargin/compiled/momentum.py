"""Momentum for SMO.

At a large C or a low rank, SMO zigzags down a long valley. The net move v of its last few steps
points along the valley, and K v is warm: it is what those steps did to the neg_grad. So every few
steps the coefficients are pushed on by a share of v, with no kernel value, and the push counts
towards the next v. Hard problems then take a third to a tenth of the steps.

The push may carry a variable past its bound. It is brought back as in an SMO step, by handing the
excess to the variable that takes it at the least cost.
"""

from __future__ import annotations

import numpy as np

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
    BARRED,
    DIAGONAL,
    I_LOW,
    I_UP,
    LAST_NEG_GRADS,
    MISSING,
    MOVING,
    NEG_GRADS,
)

KEPT = 0.95  # of the velocity, at most: with more, the coefficients swing
OVERSHOOT = 4.0  # times the best push along v alone: the steps that follow make up for it
MOVING_PER_STEP = 12  # pushes that come sooner feed errors that SMO has not yet reached
FEWEST_STEPS = 16  # between pushes, each of which costs as much as a few steps
LANDING = 0.7  # of the steps: where more end at a bound, SMO is not zigzagging


@inner
def place(state: np.ndarray, variable: int, value: float, work: np.ndarray, column: int) -> None:
    """Set a coefficient, and note in its column of `work` which ways it can move."""
    state[COEF, variable], group = value, int(state[GROUP, variable])
    work[I_UP + group, column] = 0 if value < state[UPPER, variable] else BARRED
    work[I_LOW + group, column] = 0 if value > state[LOWER, variable] else BARRED


@inner
def push(
    values: np.ndarray,
    lines: np.ndarray,
    state: np.ndarray,
    chosen: np.ndarray,
    work: np.ndarray,
    velocity: np.ndarray,
    n_steps: int,
) -> int:
    """Push on after `n_steps` steps of SMO; return how many to take before the next push."""
    n, lanes = len(chosen), lanes_of(work)
    keep_loops_as_written()
    n_moving = 0
    for t in range(n):  # a list, made without branches, spares the loops below their mispredictions
        work[MOVING, np.uintp(n_moving)] = t
        n_moving += velocity[t] != 0
    moving = work[MOVING, :n_moving]
    slope = curvature = 0.0
    n_landed = 0
    for label in moving:
        at = np.uint32(label)
        slope += velocity[at] * work[NEG_GRADS, at]
        curvature += velocity[at] * (work[LAST_NEG_GRADS, at] - work[NEG_GRADS, at])
        v = np.uintp(chosen[at])
        n_landed += (state[COEF, v] == state[LOWER, v]) | (state[COEF, v] == state[UPPER, v])
    share = 0.0
    if slope > 0 and n_landed < LANDING * n_steps:
        share = KEPT if KEPT * curvature <= OVERSHOOT * slope else OVERSHOOT * slope / curvature
    for t in range(0, n, lanes):
        pull = load(work, NEG_GRADS, t)
        store(
            work, NEG_GRADS, t, fma(splat(work, share), pull - load(work, LAST_NEG_GRADS, t), pull)
        )
        store(work, LAST_NEG_GRADS, t, pull)
    n_outside = 0
    for label in moving:
        at = np.uint32(label)
        v = np.uintp(chosen[at])
        velocity[at] *= share
        coef = state[COEF, v] + velocity[at]
        place(state, np.intp(v), coef, work, np.intp(at))
        moving[n_outside] = label
        n_outside += (coef < state[LOWER, v]) | (coef > state[UPPER, v])
    for label in moving[:n_outside]:
        i = int(label)
        v = chosen[i]
        while velocity[i] and not state[LOWER, v] <= state[COEF, v] <= state[UPPER, v]:
            _hand_over(values, lines, state, chosen, work, velocity, i)
    return max(n_moving // MOVING_PER_STEP, FEWEST_STEPS)


@inner
def _hand_over(
    values: np.ndarray,
    lines: np.ndarray,
    state: np.ndarray,
    chosen: np.ndarray,
    work: np.ndarray,
    velocity: np.ndarray,
    i: int,
) -> None:
    """Move what variable i has beyond its bound to another, as far as that one has room."""
    keep_loops_as_written()
    n, lanes, giver = len(chosen), lanes_of(work), chosen[i]
    bound = min(max(state[COEF, giver], state[LOWER, giver]), state[UPPER, giver])
    excess = state[COEF, giver] - bound
    eligible = (I_UP if excess > 0 else I_LOW) + int(state[GROUP, giver])
    sign, size, barred = splat(work, np.sign(excess)), splat(work, abs(excess)), splat(work, BARRED)
    best, start = barred, splat(work, 0)
    for t in range(0, n, lanes):
        nearness = fma(splat(work, -0.5), load(work, DIAGONAL, t), load(values, lines[i], t))
        gain = fma(size, nearness, fma(sign, load(work, NEG_GRADS, t), load(work, eligible, t)))
        gain = where_greater(load(work, MISSING, t), barred, barred, gain)
        start, best = where_greater(gain, best, splat(work, t), start), maximum(gain, best)
    if not largest(best) > BARRED:  # the excess is the sum's rounding
        place(state, giver, bound, work, i)
        return
    j = index_of_largest(best, start)
    taker = chosen[j]
    limit = state[UPPER if excess > 0 else LOWER, taker]
    if abs(excess) < abs(limit - state[COEF, taker]):
        moved, limit = excess, state[COEF, taker] + excess
    else:
        moved = limit - state[COEF, taker]
    place(state, giver, bound + (excess - moved), work, i)
    place(state, taker, limit, work, j)
    velocity[i] -= moved
    velocity[j] += moved
    for t in range(0, n, lanes):
        apart = load(values, lines[i], t) - load(values, lines[j], t)
        store(work, NEG_GRADS, t, fma(splat(work, moved), apart, load(work, NEG_GRADS, t)))
