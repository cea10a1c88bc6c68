"""One-versus-one voting."""

from __future__ import annotations

import numpy as np

from widemargin.compiled.jit import Array1D, Array2D, loop


@loop()
def tally(
    decisions: Array2D[np.float64],
    errors: Array1D[np.float64],
    wins: Array2D[np.int32],
    doubts: Array2D[np.int32],
) -> None:
    """Count each class's pairs that are surely won, and those within `errors` of a tie.

    `decisions` is (pairs, rows), positive for the first class of a pair, and the counts are
    (classes, rows). An exact tie goes to the second class.
    """
    pair = 0
    for first in range(len(wins)):
        for second in range(first + 1, len(wins)):
            error = errors[pair]
            for row in range(decisions.shape[1]):
                value = decisions[pair, row]
                won, lost = value > error, value <= -error
                wins[first, row] += won
                wins[second, row] += lost
                doubts[first, row] += not (won | lost)
                doubts[second, row] += not (won | lost)
            pair += 1
