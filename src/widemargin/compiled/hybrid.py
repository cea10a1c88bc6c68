"""The hybrid of a dense and a sparse matrix in which the compiled loops read data rows.

Columns are of three kinds. *Dense* columns are mostly non-zero, and are kept as a matrix. The
others are kept row by row without their zeros, as in CSR: first a row's entries in *frequent*
columns, then those in *rare* ones. A column's *position* is its index in that order.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from widemargin.compiled.jit import Array1D, Array2D, Real, inner, loop
from widemargin.compiled.metrics import DOT, SQEUCLIDEAN, TANIMOTO
from widemargin.compiled.parallel import JobDescriptor, loop_body, parallel_for
from widemargin.compiled.vectors import CACHE_LINE, keep_loops_as_written, prefetch

# A dense row is read in the order of the positions, which the CPU cannot foresee. So the values at
# least this far ahead are prefetched.
READ_AHEAD = 256


class HybridMatrix(NamedTuple):
    """Row i has its frequent entries from ``indptr[2i]``, and its rare ones from ``[2i + 1]``."""

    dense: Array2D[Real]
    indptr: Array1D[np.intp]
    positions: Array1D[np.uint32]
    values: Array1D[Real]
    norms: Array1D[Real]  # Each row's distance from zero over its entries, or 0 for dot products.


class ColumnPlan(NamedTuple):
    """Where the columns of the user's matrix go in a hybrid matrix."""

    shifts: Array1D[np.float64]  # What is subtracted at each position.
    first_rare: int
    metric: int


@inner
def _norm_term(metric: int, value: float) -> float:
    if metric == DOT:
        return 0.0
    return value * value if metric in (SQEUCLIDEAN, TANIMOTO) else abs(value)


@loop(reorder=True)
def shift_dense(
    X: Array2D[np.float64],
    shifts: Array1D[np.float64],
    out: Array2D[np.float64],
    out_float32: Array2D[np.float32],
    squared_lengths: Array1D[np.float64],
) -> None:
    """Write the shifted rows of X in both precisions, and their lengths, in one pass over X."""
    for row in range(len(X)):
        total = 0.0
        for column in range(X.shape[1]):
            value = X[row, column] - shifts[column]
            out[row, column] = value
            out_float32[row, column] = value
            total += value * value
        squared_lengths[row] = total


@loop(precisions=[np.float64])
def convert_dense(
    X: Array2D[np.float64],
    order: Array1D[np.uint32],
    plan: ColumnPlan,
    count_only: bool,
    out: HybridMatrix,
    top: int,
) -> None:
    """Write the shifted rows of X into `out`, from its row `top` on.

    `order` lists the column at each position, and then the columns that have none. Those count
    only in the norm. With `count_only`, ``out.indptr[1:]`` receives the numbers of entries and
    nothing else is written. Zeros come at random, so no branch depends on them.
    """
    keep_loops_as_written()
    shifts, first_rare, metric = plan
    dense, indptr, positions, values, norms = out
    n_dense, n_positions = dense.shape[1], len(shifts)
    for i in range(len(X)):
        row, x = top + i, X[i]
        for column in range(0, len(x), CACHE_LINE // X.itemsize):
            prefetch(x, column + max(len(x), READ_AHEAD))
        if count_only:
            for kind, span in enumerate(((n_dense, first_rare), (first_rare, n_positions))):
                count = 0
                for position in range(*span):
                    count += x[order[np.uintp(position)]] != shifts[np.uintp(position)]
                indptr[2 * row + 1 + kind] = count
            continue
        for position in range(n_dense):
            dense[np.uintp(row), position] = x[order[position]] - shifts[position]
        entry, end = indptr[2 * row], indptr[2 * row + 2]
        position = n_dense
        while entry < end and position < n_positions:
            value = x[order[np.uintp(position)]] - shifts[np.uintp(position)]
            positions[np.uintp(entry)] = position
            values[np.uintp(entry)] = value
            entry += value != 0
            position += 1
        norm = 0.0
        for entry in range(indptr[2 * row], end):
            norm += _norm_term(metric, values[np.uintp(entry)])
        for column in order[n_positions:]:
            norm += _norm_term(metric, x[column])
        norms[row] = norm


@loop(precisions=[np.float64])
def convert_sparse(
    data: Array1D[np.float64],
    keys: Array1D[np.int32],
    position_of: Array1D[np.int32],
    data_indptr: Array1D[np.intp],
    plan: ColumnPlan,
    count_only: bool,
    out: HybridMatrix,
    start: int,
    stop: int,
) -> None:
    """Do what `convert_dense` does, for the rows of a CSR matrix from `start` to `stop`.

    The position of ``data[i]`` is ``position_of[keys[i]]``, or -1 if its column has none. Only
    dense columns are shifted.
    """
    shifts, first_rare, metric = plan
    dense, indptr, positions, values, norms = out
    n_dense = dense.shape[1]
    for row in range(start, stop):
        if count_only:
            n_entries = n_rare = 0
            for index in range(data_indptr[row], data_indptr[row + 1]):
                position, non_zero = (
                    position_of[np.uint32(keys[np.uintp(index)])],
                    data[np.uintp(index)] != 0,
                )
                n_entries += non_zero & (position >= n_dense)
                n_rare += non_zero & (position >= first_rare)
            indptr[2 * row + 1] = n_entries - n_rare
            indptr[2 * row + 2] = n_rare
            continue
        for position in range(n_dense):
            dense[row, position] = -shifts[position]
        next_frequent, next_rare = indptr[2 * row], indptr[2 * row + 1]
        norm = 0.0
        for index in range(data_indptr[row], data_indptr[row + 1]):
            position, value = position_of[np.uint32(keys[np.uintp(index)])], data[np.uintp(index)]
            if 0 <= position < n_dense:
                dense[row, position] = value - shifts[position]
                continue
            norm += _norm_term(metric, value)
            if (position >= 0) & (value != 0):
                is_rare = position >= first_rare
                entry = np.uintp(next_frequent + (next_rare - next_frequent) * is_rare)
                positions[entry] = position
                values[entry] = value
                next_frequent += 1 - is_rare
                next_rare += is_rare
        norms[row] = norm


# ---- The two halves of the linear kernel's product, X (Z' b)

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
    job: JobDescriptor,
    X: HybridMatrix,
    rows: Array1D[np.intp],
    weights: Array1D[np.float64],
    out: Array1D[np.float64],
) -> None:
    """Set `out` to ``X[rows] @ weights``, where `weights` has an item for each position."""
    parallel_for(job, -(-len(rows) // _ROWS_AT_ONCE), _dot_part((X, rows, weights, out)))


@loop_body
def _dot_part(item: int, thread: int, arguments: Any) -> None:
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
