"""Submatrices of K, and products with K, from loops over tiles.

These are the outer loops of a matrix product in the manner of BLIS. One side is packed a *chunk* at
a time, and stays in the second-level cache while the other side passes a tile at a time. A
kernel is symmetric in its arguments, so either side may be the packed one: a submatrix packs its
centres, and a product its rows. A product never writes a kernel value beyond the first-level cache.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.compiled.hints import keep_loops_as_written
from widemargin.compiled.hybrid import HybridMatrix
from widemargin.compiled.jit import Array1D, Array2D, Real, inner, loop
from widemargin.compiled.packing import KernelParams, PackedRows, pack_rows
from widemargin.compiled.tiles import (
    RUN,
    TILE_HEIGHT,
    add_weighted_sum,
    write_mapped,
    write_metric,
    write_rare_overlaps,
)
from widemargin.compiled.vectors import add_to, fma, lanes_of, load, splat, stack_buffer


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
    X: HybridMatrix,
    rows: Array1D[np.intp],
    Z: HybridMatrix,
    centres: Array1D[np.intp],
    params: KernelParams,
    packed: PackedRows,
    is_packed: bool,
    out: Array2D[Real],
    left: int,
) -> None:
    """Set ``out[i, left + j]`` to k(X[rows[i]], Z[centres[j]]).

    If `is_packed`, an earlier call has left all of these centres in `packed`.
    """
    capacity = len(packed.panels) * lanes_of(out)
    for start in range(0, len(centres), capacity):
        chunk = centres[start : start + capacity]
        if not is_packed:
            pack_rows(Z, chunk, params, packed)
        write_against_packed(X, rows, params, packed, len(chunk), out, left + start)


@inner
def _list_entries(
    coefficients: Coefficients, stop_centre: int, cursors: np.ndarray, listed: np.ndarray
) -> int:
    """List the outputs that have entries from their cursor up to a centre, and move the cursors.

    A row of `listed` is an output, and the start and stop of those entries. Return their number.
    """
    keep_loops_as_written()
    indptr, indices, _ = coefficients
    count = 0
    for output in range(len(cursors)):
        start = stop = cursors[output]
        while stop < indptr[output + 1] and indices[np.uintp(stop)] < stop_centre:
            stop += 1
        listed[count, 0], listed[count, 1], listed[count, 2] = output, start, stop
        cursors[output] = stop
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
    X: HybridMatrix,
    rows: Array1D[np.intp],
    Z: HybridMatrix,
    centres: Array1D[np.intp],
    coefficients: Coefficients,
    params: KernelParams,
    packed: PackedRows,
    rare: Array2D[Real],
    cursors: Array1D[np.intp],
    listed: Array2D[np.intp],
    out: Array2D[np.float64],
    left: int,
) -> None:
    """Add Σⱼ k(X[rows[i]], Z[centres[j]]) coefficients[j, o] to ``out[o, left + i]``.

    `rare` is a buffer for the overlaps of a tile and a chunk. `cursors` and `listed` are buffers
    with an item, and a row of three, for each output.
    """
    keep_loops_as_written()
    tile = stack_buffer(packed.panels, TILE_HEIGHT)
    lanes = lanes_of(tile)
    capacity = len(packed.panels) * lanes
    is_vector = len(cursors) == 1 and len(coefficients.data) == len(centres)
    zero = np.intp(0)  # A literal would compile a second copy of each function that takes it.
    for start in range(0, len(rows), capacity):
        chunk = rows[start : start + capacity]
        pack_rows(X, chunk, params, packed)
        for output in range(len(cursors)):
            cursors[output] = coefficients.indptr[output]
        for first in range(0, len(centres), TILE_HEIGHT):
            stop = first + TILE_HEIGHT
            tile_rows = centres[first:stop]
            if params.n_rare:
                write_rare_overlaps(Z, tile_rows, params, packed, len(chunk), rare, zero)
            count = 0 if is_vector else _list_entries(coefficients, stop, cursors, listed)
            for i in range(0, len(chunk), lanes):
                write_metric(Z, tile_rows, params, packed.panels[i // lanes], rare, i, tile)
                column = left + start + i
                if is_vector:
                    add_weighted_sum(params, tile, coefficients.data[first:stop], out, column)
                else:
                    write_mapped(params, tile, len(tile_rows), tile, zero)
                    _add_to_outputs(tile, first, coefficients, listed[:count], out, column)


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
