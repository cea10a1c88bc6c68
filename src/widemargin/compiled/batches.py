"""Solve many tiny problems in one call."""

from __future__ import annotations

import numpy as np

from widemargin.compiled.jit import loop
from widemargin.compiled.smo import Square, smo
from widemargin.compiled.variables import PULL, survey


@loop()
def solve_each(
    shared: Square,
    state: np.ndarray,
    starts: np.ndarray,
    positions: np.ndarray,
    tol: float,
    steps_per_variable: int,
    work: np.ndarray,
    wanted: np.ndarray,
    moves: np.ndarray,
    results: np.ndarray,
) -> None:
    """Run SMO on each one-group problem, whose variables lie between two `starts`.

    `shared` has the rows and diagonal of them all, and room for the largest. Each line of `results`
    receives a problem's gap, level, summed absolute coefficients times size, and steps.
    """
    values, lines, diagonal, rows, data, recipe, chunk = shared
    for index in range(len(results)):
        first, last = starts[index], starts[index + 1]
        n, group = last - first, last - last  # a typed zero: one signature for the callees
        for i in range(n):
            lines[i], moves[1, i] = -1, 0
        lines[n] = 0
        square = Square(values, lines, diagonal[first:last], rows[first:last], data, recipe, chunk)
        chosen, most = positions[first:last], steps_per_variable * n
        steps = smo(square, state, chosen, group + 1, 0.9 * tol, most, work, wanted, moves)
        for i in range(n):
            state[PULL, first + i] -= moves[1, i]
        top, bottom, n_free, free_pull, _, mass = survey(state[:, first:last], group, 0.0, 0.0)
        results[index, 0], results[index, 2], results[index, 3] = top - bottom, mass, steps
        results[index, 1] = free_pull / n_free if n_free else (top + bottom) / 2
