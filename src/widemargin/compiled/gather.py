"""Copies within and from a stored kernel matrix."""

from __future__ import annotations

import numpy as np

from widemargin.compiled.hints import keep_loops_as_written
from widemargin.compiled.jit import Array1D, Array2D, Real, loop
from widemargin.compiled.transpose import STRIP, transpose
from widemargin.compiled.vectors import CACHE_LINE


@loop()
def gather(
    matrix: Array2D[np.float64],
    rows: Array1D[np.intp],
    columns: Array1D[np.intp],
    out: Array2D[Real],
) -> None:
    """Set ``out[i, j]`` to ``matrix[rows[i], columns[j]]``."""
    for i in range(len(rows)):
        row = np.uintp(rows[i])
        for j in range(len(columns)):
            out[i, j] = matrix[row, np.uintp(columns[j])]


@loop()
def mirror(matrix: Array2D[Real], rows: Array1D[np.intp], start: int, stop: int) -> None:
    """Set ``matrix[start:stop, rows]`` to ``matrix[rows, start:stop].T``, for consecutive `rows`.

    Their number must fill whole cache lines.
    """
    keep_loops_as_written()
    whole_strips = start + (stop - start) // STRIP * STRIP
    for i in range(0, len(rows), CACHE_LINE // matrix.itemsize):
        for j in range(start, whole_strips, STRIP):
            transpose(matrix, rows, i, j, matrix, j, rows[i])
    for j in range(whole_strips, stop):
        for row in rows:
            matrix[j, row] = matrix[row, j]
