"""Products with a kernel matrix that is stored, read in place."""

from __future__ import annotations

import numpy as np

from widemargin.compiled.jit import Array1D, Array2D, loop
from widemargin.compiled.products import Coefficients
from widemargin.compiled.vectors import fma, keep_loops_as_written, lanes_of, load, splat, store


@loop()
def dot_stored_rows(
    matrix: Array2D[np.float64],
    rows: Array1D[np.intp],
    columns: Array1D[np.intp],
    coefficients: Coefficients,
    panel: Array2D[np.float64],
    left: int,
    out: Array2D[np.float64],
) -> None:
    """Write ``(matrix[rows][:, columns] @ coefficients).T`` into `out`, from its column `left` on.

    The rows take the vector lanes, so `panel` is a buffer of one vector for each column, and `out`
    is padded to whole vectors.
    """
    keep_loops_as_written()
    indptr, indices, weights = coefficients
    lanes = lanes_of(panel)
    for first in range(0, len(rows), lanes):
        some = rows[first : first + lanes]
        for i in range(len(some)):
            row = matrix[np.uintp(some[i])]
            for j in range(len(columns)):
                panel[j, i] = row[np.uintp(columns[j])]
        for output in range(len(out)):
            total = splat(panel, 0)
            for entry in range(indptr[output], indptr[output + 1]):
                weight, j = weights[np.uintp(entry)], indices[np.uintp(entry)]
                total = fma(splat(panel, weight), load(panel, j, 0), total)
            store(out, output, left + first, total)


@loop()
def add_stored_rows(
    matrix: Array2D[np.float64],
    rows: Array1D[np.intp],
    weights: Array1D[np.float64],
    start: int,
    out: Array1D[np.float64],
) -> None:
    """Add ``weights @ matrix[rows]`` to `out`, which stands for the columns from `start` on."""
    for i in range(len(rows)):
        row, weight = matrix[np.uintp(rows[i]), start:], weights[i]
        for j in range(len(out)):
            out[j] += weight * row[j]
