"""The two halves of the linear kernel's product, X (Z' b)."""

from __future__ import annotations

from typing import Any

import numpy as np

from widemargin.compiled.crew import Board, for_each, loop_body
from widemargin.compiled.hybrid import HybridMatrix
from widemargin.compiled.jit import Array1D, loop

# A thread claims this many rows at a time.
_ROWS_AT_ONCE = 512


@loop(nogil=False, precisions=[np.float64])
def sum_rows(
    X: HybridMatrix, rows: Array1D[np.intp], weights: Array1D[np.float64], out: Array1D[np.float64]
) -> None:
    """Add ``weights @ X[rows]`` to `out`, which has an item for each position."""
    dense, indptr, positions, values, _ = X
    for i in range(len(rows)):
        row, weight = rows[i], weights[i]
        for position in range(dense.shape[1]):
            out[position] += weight * dense[row, position]
        for entry in range(indptr[2 * row], indptr[2 * row + 2]):
            out[positions[entry]] += weight * values[entry]


@loop(precisions=[np.float64])
def dot_rows(
    board: Board,
    X: HybridMatrix,
    rows: Array1D[np.intp],
    weights: Array1D[np.float64],
    out: Array1D[np.float64],
) -> None:
    """Set `out` to ``X[rows] @ weights``, where `weights` has an item for each position."""
    for_each(board, -(-len(rows) // _ROWS_AT_ONCE), _dot_part((X, rows, weights, out)))


@loop_body
def _dot_part(item: int, seat: int, arguments: Any) -> None:
    X, rows, weights, out = arguments
    start, stop = item * _ROWS_AT_ONCE, (item + 1) * _ROWS_AT_ONCE
    _dot_some(X, rows[start:stop], weights, out[start:stop])


@loop(reorder=True, precisions=[np.float64])
def _dot_some(
    X: HybridMatrix, rows: Array1D[np.intp], weights: Array1D[np.float64], out: Array1D[np.float64]
) -> None:
    dense, indptr, positions, values, _ = X
    for i in range(len(rows)):
        row, total = np.uintp(rows[i]), 0.0
        for position in range(dense.shape[1]):
            total += weights[position] * dense[row, position]
        if len(values):
            for entry in range(indptr[2 * rows[i]], indptr[2 * rows[i] + 2]):
                total += weights[positions[entry]] * values[entry]
        out[i] = total
