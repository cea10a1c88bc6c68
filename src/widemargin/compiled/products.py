"""Submatrices of K, and products with K, from loops over tiles.

These are the outer loops of a matrix product in the manner of BLIS. One side is packed a *chunk* at
a time, and stays in the second-level cache while the other side passes a tile at a time. A
kernel is symmetric in its arguments, so either side may be the packed one: a submatrix packs its
centres, and a product its rows. A product never writes a kernel value beyond the first-level cache.

The chunks are divided among the threads. No sum crosses a chunk, and k(x, z) has exactly the bits
of k(z, x), so the number of threads changes no bit.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from widemargin.compiled.hybrid import HybridMatrix
from widemargin.compiled.jit import Array1D, Array2D, Real, inner, loop
from widemargin.compiled.packing import (
    Chunks,
    KernelParams,
    PackedRows,
    chunk_buffer,
    chunk_size,
    pack_rows,
    part,
)
from widemargin.compiled.parallel import JobDescriptor, loop_body, parallel_for
from widemargin.compiled.tiles import (
    RUN,
    TILE_HEIGHT,
    add_weighted_sum,
    write_mapped,
    write_metric,
    write_rare_overlaps,
)
from widemargin.compiled.vectors import (
    CACHE_LINE,
    STRIP,
    add_to,
    fma,
    keep_loops_as_written,
    lanes_of,
    load,
    splat,
    stack_buffer,
    transpose,
)

# How a submatrix packs its centres: into a buffer for each thread; into one for each chunk, to be
# kept for later calls; or not at all, since an earlier call kept them.
PACK, PACK_AND_KEEP, PACKED = range(3)
# The column of a product's `lists` that says how far each output's entries have been read.
_CURSOR = 3


class Coefficients(NamedTuple):
    """A CSC matrix with sorted indices. Its rows are centres, and its columns are outputs."""

    indptr: Array1D[np.intp]
    indices: Array1D[np.intp]
    data: Array1D[np.float64]


@inner
def write_against_packed(
    X: HybridMatrix,
    rows: np.ndarray,
    params: KernelParams,
    packed: PackedRows,
    n_packed: int,
    out: np.ndarray,
    left: int,
) -> None:
    """Set ``out[i, left + j]`` to k(X[rows[i]], packed row j)."""
    keep_loops_as_written()
    tile, lanes = stack_buffer(out, TILE_HEIGHT), lanes_of(out)
    for top in range(0, len(rows), TILE_HEIGHT):
        tile_rows, target = rows[top : top + TILE_HEIGHT], out[top:]
        if params.n_rare:
            write_rare_overlaps(X, tile_rows, params, packed, n_packed, target, left)
        for j in range(0, n_packed, lanes):
            write_metric(X, tile_rows, params, packed.panels[j // lanes], target, left + j, tile)
            write_mapped(params, tile, len(tile_rows), target, left + j)


@loop()
def write_submatrix(
    job: JobDescriptor,
    X: HybridMatrix,
    rows: Array1D[np.intp],
    Z: HybridMatrix,
    centres: Array1D[np.intp],
    params: KernelParams,
    chunks: Chunks,
    packing: int,
    mirrored: Array1D[np.intp],
    out: Array2D[Real],
    left: int,
) -> None:
    """Set ``out[i, left + j]`` to k(X[rows[i]], Z[centres[j]]).

    If the whole of `out` is symmetric, `mirrored` may list its rows. The columns are then computed
    down to the diagonal, and copied to the other side of it.
    """
    arguments = X, rows, Z, centres, params, chunks, packing, mirrored, out, left
    parallel_for(job, -(-len(centres) // chunk_size(chunks)), _write_chunk(arguments))


@loop_body
def _write_chunk(item: int, thread: int, arguments: Any) -> None:
    X, rows, Z, centres, params, chunks, packing, mirrored, out, left = arguments
    # The chunks go from the last to the first, since a mirrored one is longer the later it is.
    size = chunk_size(chunks)
    k = (len(centres) - 1) // size - item
    chunk, start = centres[k * size : (k + 1) * size], left + k * size
    packed = chunk_buffer(chunks, thread if packing == PACK else k)
    if packing != PACKED:
        pack_rows(Z, chunk, params, packed)
    n_rows = start + len(chunk) if len(mirrored) else len(rows)
    write_against_packed(X, rows[:n_rows], params, packed, len(chunk), out, start)
    if len(mirrored):
        mirror(out, mirrored[:start], start, n_rows)


@inner
def _list_entries(coefficients: Coefficients, stop_centre: int, listed: np.ndarray) -> int:
    """List the outputs that have entries from their cursor up to a centre, and move the cursors.

    A row of `listed` starts with an output, and the start and stop of those entries. Return their
    number. The last column holds each output's cursor.
    """
    keep_loops_as_written()
    indptr, indices, _ = coefficients
    count = 0
    for output in range(len(listed)):
        start = stop = listed[output, _CURSOR]
        while stop < indptr[output + 1] and indices[np.uintp(stop)] < stop_centre:
            stop += 1
        listed[count, 0], listed[count, 1], listed[count, 2] = output, start, stop
        listed[output, _CURSOR] = stop
        count += stop > start
    return count


@inner
def _add_to_outputs(
    tile: np.ndarray,
    first_centre: int,
    coefficients: Coefficients,
    listed: np.ndarray,
    out: np.ndarray,
    left: int,
) -> None:
    """Add the `listed` terms of the centres whose kernel values are in `tile`."""
    keep_loops_as_written()
    _, indices, data = coefficients
    for i in range(len(listed)):
        output, start, stop = listed[i, 0], listed[i, 1], listed[i, 2]
        total = splat(tile, 0)
        for run_start in range(start, stop, RUN):
            run = splat(tile, 0)
            for entry in range(run_start, min(run_start + RUN, stop)):
                values = load(tile, indices[np.uintp(entry)] - first_centre, 0)
                run = fma(values, splat(tile, data[np.uintp(entry)]), run)
            total = total + run
        add_to(out, output, left, total)


@loop()
def add_products(
    job: JobDescriptor,
    X: HybridMatrix,
    rows: Array1D[np.intp],
    Z: HybridMatrix,
    centres: Array1D[np.intp],
    coefficients: Coefficients,
    params: KernelParams,
    chunks: Chunks,
    rare: Array2D[Real],
    lists: Array2D[np.intp],
    out: Array2D[np.float64],
    left: int,
) -> None:
    """Add Σⱼ k(X[rows[i]], Z[centres[j]]) coefficients[j, o] to ``out[o, left + i]``.

    The buffers have a part for each thread. That of `rare` holds the overlaps of a tile and a
    chunk, and that of `lists` has a row of four for each output.
    """
    arguments = X, rows, Z, centres, coefficients, params, chunks, rare, lists, out, left
    parallel_for(job, -(-len(rows) // chunk_size(chunks)), _add_chunk(arguments))


@loop_body
def _add_chunk(item: int, thread: int, arguments: Any) -> None:
    _add_rows(item, thread, arguments)


@inner
def _add_rows(item: int, thread: int, arguments: Any) -> None:
    """Do one chunk of rows of `add_products`, given the tuple of its arguments after `job`."""
    keep_loops_as_written()
    X, rows, Z, centres, coefficients, params, chunks, rare, lists, out, left = arguments
    size = chunk_size(chunks)
    chunk, packed = rows[item * size : (item + 1) * size], chunk_buffer(chunks, thread)
    overlaps, listed = rare[part(rare, thread, chunks)], lists[part(lists, thread, chunks)]
    pack_rows(X, chunk, params, packed)
    for output in range(len(listed)):
        listed[output, _CURSOR] = coefficients.indptr[output]

    tile = stack_buffer(packed.panels, TILE_HEIGHT)
    lanes = lanes_of(tile)
    is_vector = len(out) == 1 and len(coefficients.data) == len(centres)
    zero = np.intp(0)  # A literal would compile a second copy of each function that takes it.
    for first in range(0, len(centres), TILE_HEIGHT):
        stop = first + TILE_HEIGHT
        tile_rows = centres[first:stop]
        if params.n_rare:
            write_rare_overlaps(Z, tile_rows, params, packed, len(chunk), overlaps, zero)
        count = 0 if is_vector else _list_entries(coefficients, stop, listed)
        for i in range(0, len(chunk), lanes):
            write_metric(Z, tile_rows, params, packed.panels[i // lanes], overlaps, i, tile)
            column = left + item * size + i
            if is_vector:
                add_weighted_sum(params, tile, coefficients.data[first:stop], out, column)
            else:
                write_mapped(params, tile, len(tile_rows), tile, zero)
                _add_to_outputs(tile, first, coefficients, listed[:count], out, column)


class Leaves(NamedTuple):
    """Where the two sides of a product lie in a k-d tree. Both are sorted by leaf."""

    is_near: Array2D[np.bool_]  # for each pair of leaves
    of_rows: Array1D[np.int16]
    centre_starts: Array1D[np.intp]  # where each leaf's centres start, and the last one's end


@loop()
def add_near_products(
    job: JobDescriptor,
    X: HybridMatrix,
    rows: Array1D[np.intp],
    centres: Array1D[np.intp],
    weights: Array1D[np.float64],
    leaves: Leaves,
    params: KernelParams,
    chunks: Chunks,
    near_centres: Array2D[np.intp],
    near_weights: Array2D[np.float64],
    out: Array2D[np.float64],
    left: int,
) -> None:
    """`add_products` for one output, in which a chunk meets only the centres in leaves near it.

    `near_centres` and `near_weights` have a row for each thread, with room for all the centres.
    There must be no rare columns.
    """
    near = near_centres, near_weights
    arguments = X, rows, centres, weights, leaves, params, chunks, near, out, left
    parallel_for(job, -(-len(rows) // chunk_size(chunks)), _add_near_chunk(arguments))


@loop_body
def _add_near_chunk(item: int, thread: int, arguments: Any) -> None:
    keep_loops_as_written()
    X, rows, centres, weights, leaves, params, chunks, near, out, left = arguments
    (is_near, of_rows, starts), (near_centres, near_weights) = leaves, near
    own = of_rows[item * chunk_size(chunks) : (item + 1) * chunk_size(chunks)]
    count = 0
    for leaf in range(len(is_near)):
        if starts[leaf] < starts[leaf + 1] and _any(is_near[leaf, own[0] : own[-1] + 1]):
            for j in range(starts[leaf], starts[leaf + 1]):
                near_centres[thread, np.uintp(count)] = centres[np.uintp(j)]
                near_weights[thread, np.uintp(count)] = weights[np.uintp(j)]
                count += 1
    if count:
        # Of a vector only the data is read, and it needs neither of the two buffers.
        vector = Coefficients(starts[:0], starts[:0], near_weights[thread, :count])
        terms = X, rows, X, near_centres[thread, :count], vector, params
        _add_rows(item, thread, (*terms, chunks, X.dense[:0], near_centres[:0], out, left))


@inner
def _any(flags: np.ndarray) -> bool:
    keep_loops_as_written()
    found = False
    for flag in flags:
        found |= flag
    return found


@loop(nogil=False, reorder=True)
def multiply_stored(K: Array2D[Real], coefficients: Coefficients, out: Array2D[np.float64]) -> None:
    """Set `out` to (K @ coefficients)', for a K of a few rows."""
    indptr, indices, data = coefficients
    for output in range(len(out)):
        for i in range(len(K)):
            total = 0.0
            for entry in range(indptr[output], indptr[output + 1]):
                total += data[np.uintp(entry)] * K[i, np.uintp(indices[np.uintp(entry)])]
            out[output, i] = total


# ---- Copies within and from a stored kernel matrix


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
