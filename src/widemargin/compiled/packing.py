"""Pack a chunk of rows for the tiles.

The dense and frequent columns are transposed into *panels*, with one row in each vector lane. The
rare columns become an inverted index, whose *postings* list the packed rows that have each column.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.compiled.hybrid import HybridMatrix
from widemargin.compiled.int16 import FLOAT
from widemargin.compiled.jit import Array1D, Array3D, Real, inline, inner
from widemargin.compiled.metrics import MINMAX, TANIMOTO
from widemargin.compiled.vectors import (
    CACHE_LINE,
    STRIP,
    keep_loops_as_written,
    lanes_of,
    prefetch,
    splat,
    store,
    transpose,
)

# Packing this many rows takes about as long as one row takes to arrive from memory.
PREFETCHED_ROWS = 16


class KernelParams(NamedTuple):
    """A kernel and a layout of columns as plain data, so that one compiled loop serves them all."""

    metric: int
    sparse: bool  # Whether there are frequent or rare columns.
    expanded: bool  # Whether a squared distance is taken as ‖x‖² + ‖z‖² − 2 x·z in every column.
    first_rare: int  # The number of dense and frequent columns, or of their words.
    n_rare: int
    opcode: int  # This and the rest are the scalar map.
    scale: float
    offset: float
    degree: int
    arithmetic: int = FLOAT
    steps: float = 1.0  # The product of the two sides' steps, if their columns are int16.


class PackedRows(NamedTuple):
    """A buffer for a chunk of packed rows."""

    panels: Array3D[Real]  # Each panel has a vector for each column, and last one for the norms.
    posting_indptr: Array1D[np.uint32]
    posting_rows: Array1D[np.uint32]
    posting_values: Array1D[Real]


class Chunks(NamedTuple):
    """Equal buffers for some chunks, end to end."""

    buffers: PackedRows
    n_buffers: int


@inline
def chunk_size(chunks: Chunks) -> int:
    """Return how many rows each buffer holds."""
    panels = chunks.buffers.panels
    return len(panels) // chunks.n_buffers * lanes_of(panels)


@inline
def chunk_buffer(chunks: Chunks, k: int) -> PackedRows:
    """Return buffer k."""
    panels, indptr, posting_rows, posting_values = chunks.buffers
    return PackedRows(
        panels[part(panels, k, chunks)],
        indptr[part(indptr, k, chunks)],
        posting_rows[part(posting_rows, k, chunks)],
        posting_values[part(posting_values, k, chunks)],
    )


@inline
def part(array: np.ndarray, k: int, chunks: Chunks) -> slice:
    """Return where part k is, in an array that has an equal part for each buffer of `chunks`."""
    size = len(array) // chunks.n_buffers
    return slice(k * size, (k + 1) * size)


@inner
def pack_rows(X: HybridMatrix, rows: np.ndarray, params: KernelParams, packed: PackedRows) -> None:
    """Pack ``X[rows]``. The unused lanes of the last panel become rows of zeros."""
    keep_loops_as_written()
    lanes = lanes_of(packed.panels)
    at_once = CACHE_LINE // packed.panels.itemsize
    n_dense = X.dense.shape[1]
    for start in range(0, len(rows), at_once):
        panel, lane = packed.panels[start // lanes], start % lanes
        count = min(at_once, len(rows) - start)
        if lane == 0:
            is_full = start + lanes <= len(rows)
            for position in range(n_dense if is_full else 0, len(panel)):
                store(panel, position, 0, splat(panel, 0))
        n_transposed = n_dense // STRIP * STRIP if count == at_once else 0
        for position in range(0, n_transposed, STRIP):
            transpose(X.dense, rows, start, position, panel, position, lane)
        for i in range(count):
            _prefetch_later_rows(X, rows, start + i, params.sparse, at_once)
            row, own_lane = np.uintp(rows[np.uintp(start + i)]), np.uintp(lane + i)
            for position in range(n_transposed, n_dense):
                panel[np.uintp(position), own_lane] = X.dense[row, np.uintp(position)]
            if params.sparse or params.expanded or params.metric in (TANIMOTO, MINMAX):
                panel[np.uintp(params.first_rare), own_lane] = X.norms[row]
            if params.sparse:
                for entry in range(X.indptr[row + row], X.indptr[row + row + np.uintp(1)]):
                    panel[X.positions[np.uintp(entry)], own_lane] = X.values[np.uintp(entry)]
    if params.n_rare:
        _index_rare_columns(X, rows, params, packed)


@inline
def _prefetch_later_rows(
    X: HybridMatrix, rows: np.ndarray, i: int, sparse: bool, per_line: int
) -> None:
    """Sparse entries are asked for later than the rest, since their place must arrive first."""
    keep_loops_as_written()
    n_dense = X.dense.shape[1]
    far = rows[np.uintp(min(i + 2 * PREFETCHED_ROWS, len(rows) - 1))]
    for position in range(0, n_dense + per_line - 1, per_line):
        prefetch(X.dense, far * n_dense + min(position, n_dense - 1))
    if sparse:
        near = rows[np.uintp(min(i + PREFETCHED_ROWS, len(rows) - 1))]
        prefetch(X.norms, far)
        prefetch(X.indptr, 2 * far)
        prefetch(X.positions, X.indptr[np.uintp(2 * near)])
        prefetch(X.values, X.indptr[np.uintp(2 * near)])


@inline
def _index_rare_columns(
    X: HybridMatrix, rows: np.ndarray, params: KernelParams, packed: PackedRows
) -> None:
    """Sort the rare entries by column: count, accumulate, then place each while counting down."""
    keep_loops_as_written()
    _, indptr, posting_rows, posting_values = packed
    for column in range(params.n_rare + 1):
        indptr[np.uintp(column)] = 0
    for row in rows:
        for entry in range(X.indptr[2 * row + 1], X.indptr[2 * row + 2]):
            indptr[np.uintp(X.positions[np.uintp(entry)] - params.first_rare)] += 1
    total = 0
    for column in range(params.n_rare + 1):
        total += indptr[np.uintp(column)]
        indptr[np.uintp(column)] = total
    for i, row in enumerate(rows):
        for entry in range(X.indptr[2 * row + 1], X.indptr[2 * row + 2]):
            rare = np.uintp(X.positions[np.uintp(entry)] - params.first_rare)
            indptr[rare] -= 1
            posting_rows[indptr[rare]] = i
            posting_values[indptr[rare]] = X.values[np.uintp(entry)]
