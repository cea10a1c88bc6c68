"""Recompute the distances that cancellation has made inaccurate.

Over sparse columns a distance is norm + norm − 2 overlap, whose error grows with the norms.
A smooth kernel hardly notices, but a square root turns an error of 1e-16 into one of 1e-8.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.hybrid import HybridMatrix
from widemargin.compiled.jit import Array1D, Array2D, Real, inner, loop
from widemargin.compiled.metrics import add_terms
from widemargin.compiled.vectors import lanes_of, largest, load, splat

# A distance is near if it is under this fraction of the two norms. The others, which are most of
# them, have lost at most five bits.
NEAR = 1 / 32

# The fields of a hybrid matrix in float64, whatever the precision of the distances.
Float64Fields = tuple[
    Array2D[np.float64],
    Array1D[np.intp],
    Array1D[np.uint32],
    Array1D[np.float64],
    Array1D[np.float64],
]


@inner
def _distance(metric: int, X: HybridMatrix, i: int, Z: HybridMatrix, j: int) -> float:
    """Sum the metric's terms column by column, merging the two rows' sorted entries."""
    total = (0.0,)
    for position in range(X.dense.shape[1]):
        total = add_terms(metric, X.dense[i, position], (Z.dense[j, position],), total)
    a, a_end = X.indptr[2 * i], X.indptr[2 * i + 2]
    b, b_end = Z.indptr[2 * j], Z.indptr[2 * j + 2]
    while a < a_end or b < b_end:
        in_x = b == b_end or (a < a_end and X.positions[a] <= Z.positions[b])
        in_z = a == a_end or (b < b_end and Z.positions[b] <= X.positions[a])
        x = X.values[a] if in_x else 0.0
        z = Z.values[b] if in_z else 0.0
        total = add_terms(metric, x, (z,), total)
        a += in_x
        b += in_z
    return total[0]


@loop()
def recompute_near(
    metric: int,
    row_fields: Float64Fields,
    row_unseen: Array1D[np.float64],
    rows: Array1D[np.intp],
    centre_fields: Float64Fields,
    centre_unseen: Array1D[np.float64],
    centres: Array1D[np.intp],
    limits: Array2D[Real],
    distances: Array2D[Real],
) -> None:
    """Recompute in float64 the near ones among ``distances[rows, centres]``.

    The unseen norms are over the columns that have no position. `limits` is a buffer of one row.
    """
    X, Z = HybridMatrix(*row_fields), HybridMatrix(*centre_fields)
    lanes = lanes_of(distances)
    for j in range(limits.shape[1]):
        limits[0, j] = NEAR * Z.norms[centres[j]] if j < len(centres) else -np.inf
    for i, row in enumerate(rows):
        row_limit = NEAR * X.norms[row]
        for start in range(0, len(centres), lanes):
            limit = load(limits, 0, start) + splat(distances, row_limit)
            if not largest(limit - load(distances, i, start)) > 0:
                continue
            for j in range(start, min(start + lanes, len(centres))):
                if distances[i, j] < limits[0, j] + row_limit:
                    seen = _distance(metric, X, row, Z, centres[j])
                    distances[i, j] = seen + centre_unseen[centres[j]] + row_unseen[row]
