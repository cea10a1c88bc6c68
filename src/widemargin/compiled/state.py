"""Passes over the solver's variables.

A *state* has one column per variable and the rows below. The pull is the negative gradient. A
state is optimal when, in each group, no variable that can rise is pulled harder than one that can
fall; the *gap* is the largest such difference.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import intrinsic

from widemargin.compiled.hints import keep_loops_as_written
from widemargin.compiled.jit import loop
from widemargin.compiled.vectors import call, lanewise

# A pull's rounding error is at most its drift times its size.
NEG_GRAD, COEF, LOWER, UPPER, GROUP, ERROR, ROW_SCALE = range(7)
N_FIELDS = 7
RESCALED = 0.01  # a start that is off by less is left alone: it may be the optimum already
FAR = 1e300  # stands for infinity where the arithmetic may assume finite numbers
_FAST = "nnan", "nsz"


@intrinsic
def _larger(_: Any, a: Any, b: Any) -> Any:
    """max(a, b), in a form whose running maximum LLVM vectorises."""
    return a(a, a), lanewise(lambda builder, *pair: call(builder, "maxnum", *pair, fastmath=_FAST))


@loop(nogil=False, reorder=True)
def survey(state: np.ndarray, group: int, doubt: float, floor: float) -> tuple[float, ...]:
    """Summarise one group; with a `doubt` of 1, at the worst that a drift of `floor` more allows.

    Returns the top pull that can rise, the bottom pull that can fall, the number and the summed
    pull of the free variables, and the sum of the absolute coefficients, plain and times size.
    """
    top, depth, n_free, free_pull, total, mass = -FAR, -FAR, 0.0, 0.0, 0.0, 0.0
    for i in range(state.shape[1]):
        pull, coef = state[NEG_GRAD, i], state[COEF, i]
        error = doubt * (state[ERROR, i] + floor) * state[ROW_SCALE, i]
        member = state[GROUP, i] == group
        rises, falls = member & (coef < state[UPPER, i]), member & (coef > state[LOWER, i])
        top = _larger(top, pull + error if rises else -FAR)
        depth = _larger(depth, error - pull if falls else -FAR)
        n_free += 1.0 if rises & falls else 0.0
        free_pull += pull if rises & falls else 0.0
        total += abs(coef) if member else 0.0
        mass += abs(coef) * state[ROW_SCALE, i] if member else 0.0
    return top, -depth, n_free, free_pull, total, mass


@loop(nogil=False, reorder=True)
def slack(
    state: np.ndarray, first_level: float, second_level: float, doubt: float, out: np.ndarray
) -> None:
    """Write how far its group's level must be off for each variable to move: at most 0 if free."""
    for i in range(state.shape[1]):
        level = second_level if state[GROUP, i] else first_level
        excess, coef = state[NEG_GRAD, i] - level, state[COEF, i]
        up = -excess if coef < state[UPPER, i] else FAR
        down = excess if coef > state[LOWER, i] else FAR
        out[i] = (up if up < down else down) - doubt * state[ERROR, i] * state[ROW_SCALE, i]


@loop(nogil=False)
def violators(
    state: np.ndarray,
    group: int,
    side: float,
    threshold: float,
    taken: np.ndarray,
    scores: np.ndarray,
    found: np.ndarray,
) -> int:
    """List the variables that are pulled up (side 1) or down (-1) past `threshold`, and how hard.

    Those that are `taken` do not count. Returns how many there are.
    """
    bound, count = UPPER if side > 0 else LOWER, 0
    # Equal neg_grad, as at the start, are ordered at random: the first rows may all be alike.
    jitter = abs(threshold) * 2.0**-60
    for i in range(state.shape[1]):
        score = side * state[NEG_GRAD, i] + jitter * np.int32((i * 2654435761 >> 8) & 0xFFFFFF)
        movable = (state[COEF, i] != state[bound, i]) & (state[GROUP, i] == group)
        scores[i] = score if movable & (not taken[i]) else -FAR
    for i in range(state.shape[1]):  # apart, so that the loop above is vectorised
        score = scores[i]
        scores[np.uintp(count)], found[np.uintp(count)] = score, i
        count += score > side * threshold
    return count


@loop(nogil=False)
def rescale(state: np.ndarray, linear: np.ndarray, first_total: float) -> None:
    """Multiply the coefficients by the best factor that the bounds allow, at no kernel cost.

    That is the factor that gives the first group its total or, if that is 0, the least objective.
    """
    keep_loops_as_written()
    have, want, most = 0.0, first_total, FAR
    for i in range(state.shape[1]):
        coef, bound = state[COEF, i], state[LOWER, i] + state[UPPER, i]
        if not first_total:
            have, want = have - coef * (state[NEG_GRAD, i] + linear[i]), want - coef * linear[i]
        if coef * bound > 0:
            most = min(most, bound / coef)
            have += coef if first_total and state[GROUP, i] == 0 else 0.0
    factor = min(most, max(want / have, 0.0) if have > 0 else 1.0)
    if factor > most * (1 - 1e-9):  # the sums' rounding must not free all that were at a bound
        factor = most
    if abs(factor - 1) <= RESCALED and most >= 1:
        return
    for i in range(state.shape[1]):
        coef, bound = factor * state[COEF, i], state[LOWER, i] + state[UPPER, i]
        state[COEF, i] = bound if abs(coef - bound) <= 1e-15 * abs(bound) else coef
        state[NEG_GRAD, i] = factor * (state[NEG_GRAD, i] + linear[i]) - linear[i]
        state[ERROR, i] *= factor
