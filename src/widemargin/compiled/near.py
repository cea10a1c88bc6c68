"""Recompute the distances that cancellation has spoilt.

Over sparse columns a distance is norm + norm − 2 overlap, whose error grows with the norms.
A smooth kernel hardly notices, but a square root turns an error of 1e-16 into one of 1e-8.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.jit import inner, loop
from widemargin.compiled.metrics import add_terms
from widemargin.compiled.stores import Store
from widemargin.compiled.vectors import lanes_of, largest, load, splat

NEAR = 1 / 32  # of the two norms: larger distances have lost at most five bits, and are most of all


@inner
def _distance(metric: int, left: Store, i: int, right: Store, j: int) -> float:
    """Sum the metric's terms column by column, merging the two rows' sorted entries."""
    total = (0.0,)
    for place in range(left.direct.shape[1]):
        total = add_terms(metric, left.direct[i, place], (right.direct[j, place],), total)
    a, a_end = left.starts[2 * i], left.starts[2 * i + 2]
    b, b_end = right.starts[2 * j], right.starts[2 * j + 2]
    while a < a_end or b < b_end:
        in_left = b == b_end or (a < a_end and left.columns[a] <= right.columns[b])
        in_right = a == a_end or (b < b_end and right.columns[b] <= left.columns[a])
        x, z = left.values[a] if in_left else 0.0, right.values[b] if in_right else 0.0
        total = add_terms(metric, x, (z,), total)
        a, b = a + in_left, b + in_right
    return total[0]


@loop()
def mend(
    metric: int,
    row_data: Store,
    rows: np.ndarray,
    centre_data: Store,
    centres: np.ndarray,
    row_strays: np.ndarray,
    centre_strays: np.ndarray,
    limits: np.ndarray,
    tile: np.ndarray,
) -> None:
    """Recompute in float64 the small distances in `tile`, which has a line for each centre.

    The strays are each row's norm over the columns that have no place. `limits` is a spare line.
    """
    lanes = lanes_of(tile)
    for column in range(limits.shape[1]):
        limits[0, column] = NEAR * row_data.norms[rows[column]] if column < len(rows) else -np.inf
    for line in range(len(centres)):
        centre = centres[line]
        own = NEAR * centre_data.norms[centre]
        for start in range(0, len(rows), lanes):
            if largest(load(limits, 0, start) + splat(tile, own) - load(tile, line, start)) > 0:
                for column in range(start, min(start + lanes, len(rows))):
                    if tile[line, column] < limits[0, column] + own:
                        row = rows[column]
                        placed = _distance(metric, row_data, row, centre_data, centre)
                        tile[line, column] = placed + row_strays[row] + centre_strays[centre]
