"""Follow a solution along growing bounds, as a search over C does."""

from __future__ import annotations

import numpy as np

from widemargin.compiled.jit import loop
from widemargin.compiled.smo import Square, smo
from widemargin.compiled.variables import COEF, LOWER, PULL, UPPER, rescale, survey


@loop()
def follow(
    square: Square,
    state: np.ndarray,
    linear: np.ndarray,
    bounds: np.ndarray,
    factors: np.ndarray,
    tol: float,
    max_steps: int,
    everything: np.ndarray,
    work: np.ndarray,
    wanted: np.ndarray,
    moves: np.ndarray,
    coefficients: np.ndarray,
    decisions: np.ndarray,
    levels: np.ndarray,
) -> tuple[int, int]:
    """Solve a one-group problem with its signed `bounds` times each factor, in a float64 square.

    Writes each solution's coefficients, decision values and level. Returns how many it solved,
    and the steps. It stops at the first that takes over `max_steps`, with `state` as far as it got.
    """
    n, group = len(linear), len(linear) - len(linear)
    steps = group
    for index in range(len(factors)):
        for i in range(n):
            state[LOWER, i] = min(factors[index] * bounds[i], 0.0)
            state[UPPER, i] = max(factors[index] * bounds[i], 0.0)
        rescale(state, linear, 0.0)
        top, bottom, n_free, free_pull, _, _ = survey(state, group, 0.0, 0.0)
        if top - bottom > tol:
            for i in range(n):
                moves[1, i] = 0
            steps += smo(
                square, state, everything, group + 1, 0.9 * tol, max_steps, work, wanted, moves
            )
            for i in range(n):
                state[PULL, i] -= moves[1, i]
            top, bottom, n_free, free_pull, _, _ = survey(state, group, 0.0, 0.0)
            if top - bottom > tol:
                return index, steps
        levels[index] = level = free_pull / n_free if n_free else (top + bottom) / 2
        for i in range(n):
            coefficients[index, i] = state[COEF, i]
            decisions[index, i] = level - state[PULL, i] - linear[i]
    return len(factors), steps
