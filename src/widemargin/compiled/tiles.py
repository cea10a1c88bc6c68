"""One tile of kernel values: a few rows against one panel of packed rows.

This is the micro-kernel of a matrix product in the manner of BLIS (Van Zee and van de Geijn, 2015).
The panel has one row in each vector lane. Each value of the other rows is broadcast to all lanes.
A tile is made in two tight passes, and stays in the first-level cache between them:

1. `write_metric` sums the base metric over the dense, the frequent and the rare columns. A dot
   product may be taken on words of int16 (`int16.py`) in place of floats.
2. `write_mapped` or `add_weighted_sum` applies the kernel's scalar map.

The sums are inlined into their callers, since passing so many arguments slows a narrow tile.
Indices are cast to unsigned integers wherever that avoids Numba's test for a negative index.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from widemargin.compiled.elementary import scaled_exp2
from widemargin.compiled.hybrid import HybridMatrix
from widemargin.compiled.int16 import FLOAT, INT16, VNNI, add_word_products, sums_as_floats
from widemargin.compiled.jit import inline, inner
from widemargin.compiled.metrics import DOT, MINMAX, SQEUCLIDEAN, TANIMOTO, add_overlap, add_terms
from widemargin.compiled.packing import KernelParams, PackedRows
from widemargin.compiled.vectors import (
    CACHE_LINE,
    TILE_VECTORS,
    add_to,
    fma,
    keep_loops_as_written,
    lanes_of,
    load,
    load_splat,
    maximum,
    prefetch,
    splat,
    store,
    where_greater,
)

# The opcodes of the scalar maps:  v;  2 ** (scale v);  (scale v + offset) ** degree.
IDENTITY, DECAY, POWER = range(3)
# A tile of this many rows fits in the first-level cache beside its panel.
TILE_HEIGHT = 48
# A tile is summed in runs of this many terms, which rounds a third as much as one long sum.
RUN = 8


@inline
def _write_dense_part(
    metric: int,
    arithmetic: int,
    expanded: bool,
    X: HybridMatrix,
    tile_rows: np.ndarray,
    panel: np.ndarray,
    tile: np.ndarray,
) -> None:
    """Sum the metric over the dense columns, for up to four rows with each load of the panel."""
    keep_loops_as_written()
    dense, norms, last = X.dense, X.norms, len(tile_rows) - 1
    zero, minus_half = splat(tile, 0), np.float32(-0.5)
    panel_start = load(panel, len(panel) - 1, 0) * splat(tile, minus_half)
    for i in range(0, len(tile_rows), TILE_VECTORS):
        a, b = tile_rows[np.uintp(i)], tile_rows[np.uintp(min(i + 1, last))]
        c, d = tile_rows[np.uintp(min(i + 2, last))], tile_rows[np.uintp(min(i + 3, last))]
        sums = (zero, zero, zero, zero)
        for k in range(dense.shape[1]):
            za, zb = load_splat(dense, a, k), load_splat(dense, b, k)
            zc, zd = load_splat(dense, c, k), load_splat(dense, d, k)
            if arithmetic == FLOAT:
                sums = add_terms(metric, load(panel, k, 0), (za, zb, zc, zd), sums)
            else:
                sums = add_word_products(arithmetic, load(panel, k, 0), (za, zb, zc, zd), sums)
        if expanded:
            sums = (
                sums[0] + (panel_start + splat(tile, minus_half * norms[np.uintp(a)])),
                sums[1] + (panel_start + splat(tile, minus_half * norms[np.uintp(b)])),
                sums[2] + (panel_start + splat(tile, minus_half * norms[np.uintp(c)])),
                sums[3] + (panel_start + splat(tile, minus_half * norms[np.uintp(d)])),
            )
        store(tile, i, 0, sums[0])
        store(tile, i + 1, 0, sums[1])
        if TILE_VECTORS == 4:  # With fewer registers, the compiler drops the last two sums.
            store(tile, i + 2, 0, sums[2])
            store(tile, i + 3, 0, sums[3])


@inline
def _add_frequent(metric: int, X: HybridMatrix, row: int, panel: np.ndarray, total: Any) -> Any:
    """Add the overlap of a row with the panel: one vector operation for each frequent entry."""
    keep_loops_as_written()
    for entry in range(X.indptr[np.uintp(2 * row)], X.indptr[np.uintp(2 * row + 1)]):
        x = load(panel, X.positions[np.uintp(entry)], 0)
        total = add_overlap(metric, x, splat(panel, X.values[np.uintp(entry)]), total)
    return total


@inner
def _write_int16_products(
    X: HybridMatrix,
    tile_rows: np.ndarray,
    params: KernelParams,
    panel: np.ndarray,
    rare: np.ndarray,
    left: int,
    tile: np.ndarray,
) -> None:
    """Write the dot products over all columns, less half of the norms if `params.expanded`."""
    keep_loops_as_written()
    if params.arithmetic == VNNI:
        _write_dense_part(np.intp(DOT), np.intp(VNNI), np.bool_(False), X, tile_rows, panel, tile)
    else:
        _write_dense_part(np.intp(DOT), np.intp(INT16), np.bool_(False), X, tile_rows, panel, tile)
    for i in range(len(tile_rows)):
        row, sums = tile_rows[np.uintp(i)], (load(tile, i, 0),)
        if params.sparse:
            for entry in range(X.indptr[np.uintp(2 * row)], X.indptr[np.uintp(2 * row + 1)]):
                x = load(panel, X.positions[np.uintp(entry)], 0)
                sums = add_word_products(INT16, x, (splat(panel, X.values[np.uintp(entry)]),), sums)
        rest = load(rare, i, left) if params.n_rare else splat(tile, 0)
        if params.expanded:
            norms = load(panel, len(panel) - 1, 0) + splat(tile, X.norms[np.uintp(row)])
            rest = fma(norms, splat(tile, -0.5), rest)
        store(tile, i, 0, fma(sums_as_floats(sums[0]), splat(tile, params.steps), rest))


@inner
def _finish_jaccard(
    X: HybridMatrix,
    tile_rows: np.ndarray,
    params: KernelParams,
    panel: np.ndarray,
    rare: np.ndarray,
    left: int,
    tile: np.ndarray,
) -> None:
    """Turn overlaps into Jaccard distances. Those of floats lack the sparse columns so far."""
    keep_loops_as_written()
    zero, panel_norms = splat(tile, 0), load(panel, len(panel) - 1, 0)
    for i in range(len(tile_rows)):
        row = tile_rows[np.uintp(i)]
        overlap = load(tile, i, 0)
        if params.arithmetic == FLOAT:
            overlap = overlap + (load(rare, i, left) if params.n_rare else zero)
            if params.metric == TANIMOTO:
                overlap = _add_frequent(np.intp(DOT), X, row, panel, overlap)
            else:
                overlap = _add_frequent(np.intp(MINMAX), X, row, panel, overlap)
        union = panel_norms + splat(tile, X.norms[np.uintp(row)]) - overlap
        distance = maximum(zero, union - overlap) / union
        # Two empty rows are at a distance of 0, and the NaN of an overflow is kept.
        store(tile, i, 0, where_greater(union, zero, distance, union))


@inline
def write_metric(
    X: HybridMatrix,
    tile_rows: np.ndarray,
    params: KernelParams,
    panel: np.ndarray,
    rare: np.ndarray,
    left: int,
    tile: np.ndarray,
) -> None:
    """Set ``tile[i]`` to the metric between ``X[tile_rows[i]]`` and the panel's rows.

    If the distance is expanded, the result is −‖x − z‖²/2. With rare columns, `rare` holds what
    `write_rare_overlaps` wrote, and this panel's part of that starts at its column `left`.
    """
    keep_loops_as_written()
    metric = params.metric
    is_product = params.expanded or metric in (DOT, TANIMOTO)
    # The common metrics are passed as constants, which gives each a loop with no choice inside.
    floats = np.intp(FLOAT)
    if params.arithmetic != FLOAT:
        _write_int16_products(X, tile_rows, params, panel, rare, left, tile)
    elif is_product:
        _write_dense_part(np.intp(DOT), floats, params.expanded, X, tile_rows, panel, tile)
    elif metric == SQEUCLIDEAN:
        _write_dense_part(np.intp(SQEUCLIDEAN), floats, np.bool_(False), X, tile_rows, panel, tile)
    else:
        _write_dense_part(metric, floats, np.bool_(False), X, tile_rows, panel, tile)
    if metric in (TANIMOTO, MINMAX):
        _finish_jaccard(X, tile_rows, params, panel, rare, left, tile)
        return
    if not params.sparse or params.arithmetic != FLOAT:
        return
    for i in range(len(tile_rows)):
        row = tile_rows[np.uintp(i)]
        dense_part = load(tile, i, 0)
        overlap = load(rare, i, left) if params.n_rare else splat(tile, 0)
        if is_product:
            store(tile, i, 0, dense_part + _add_frequent(np.intp(DOT), X, row, panel, overlap))
            continue
        overlap = _add_frequent(metric, X, row, panel, overlap)
        norms = load(panel, len(panel) - 1, 0) + splat(tile, X.norms[np.uintp(row)])
        sparse_part = fma(overlap, splat(tile, -2), norms)
        # Rounding may have taken the sparse part below zero.
        store(tile, i, 0, maximum(dense_part + sparse_part, dense_part))


@inline
def _add_rare(
    metric: int, X: HybridMatrix, row: int, first_rare: int, packed: PackedRows, out: np.ndarray
) -> None:
    keep_loops_as_written()
    _, indptr, lanes, values = packed
    for entry in range(X.indptr[2 * row + 1], X.indptr[2 * row + 2]):
        column = X.positions[np.uintp(entry)] - first_rare
        z = X.values[np.uintp(entry)]
        for posting in range(indptr[np.uintp(column)], indptr[np.uintp(column + 1)]):
            lane = lanes[posting]
            out[lane] = add_overlap(metric, values[posting], z, out[lane])


@inner
def write_rare_overlaps(
    X: HybridMatrix,
    tile_rows: np.ndarray,
    params: KernelParams,
    packed: PackedRows,
    n_packed: int,
    out: np.ndarray,
    left: int,
) -> None:
    """Set ``out[i, left + j]`` to the rare overlap of ``X[tile_rows[i]]`` and packed row j.

    The inverted index lists the packed rows of all panels together, so all are done at once.
    """
    keep_loops_as_written()
    for i in range(len(tile_rows)):
        for j in range(0, n_packed, lanes_of(out)):
            store(out, i, left + j, splat(out, 0))
        if params.metric in (DOT, SQEUCLIDEAN, TANIMOTO):
            _add_rare(np.intp(DOT), X, tile_rows[i], params.first_rare, packed, out[i, left:])
        elif params.metric == MINMAX:
            _add_rare(np.intp(MINMAX), X, tile_rows[i], params.first_rare, packed, out[i, left:])
        else:
            _add_rare(params.metric, X, tile_rows[i], params.first_rare, packed, out[i, left:])


@inline
def _mapped(opcode: int, params: KernelParams, tile: np.ndarray, i: int) -> Any:
    """Return the scalar map of ``tile[i]``."""
    keep_loops_as_written()
    value = load(tile, i, 0)
    if opcode == DECAY:
        scale = -2 * params.scale if params.expanded else params.scale
        return scaled_exp2(value, splat(tile, scale))
    if opcode == POWER:
        base = fma(value, splat(tile, params.scale), splat(tile, params.offset))
        value = base if params.degree else splat(tile, 1)
        for _ in range(params.degree - 1):
            value = value * base
    return value


@inner
def write_mapped(
    params: KernelParams, tile: np.ndarray, count: int, out: np.ndarray, left: int
) -> None:
    """Write the kernel values of the tile's first `count` rows from ``out[0, left]`` on."""
    keep_loops_as_written()
    lanes = lanes_of(tile)
    for i in range(count):
        store(out, i, left, _mapped(params.opcode, params, tile, i))
        # The rows of a large matrix lie too far apart for the CPU to foresee the next tile's.
        for lane in range(lanes, 2 * lanes, CACHE_LINE // out.itemsize):
            prefetch(out, i * out.shape[1] + left + lane)


@inline
def _weighted_sum(opcode: int, params: KernelParams, tile: np.ndarray, weights: np.ndarray) -> Any:
    keep_loops_as_written()
    total = splat(tile, 0)
    for start in range(0, len(weights), RUN):
        run = splat(tile, 0)
        for i in range(start, min(start + RUN, len(weights))):
            run = fma(_mapped(opcode, params, tile, i), splat(tile, weights[np.uintp(i)]), run)
        total = total + run
    return total


@inline
def add_weighted_sum(
    params: KernelParams, tile: np.ndarray, weights: np.ndarray, out: np.ndarray, left: int
) -> None:
    """Add Σᵢ weights[i] × the kernel values of ``tile[i]`` to the float64 ``out[0, left:]``."""
    keep_loops_as_written()
    if params.opcode == DECAY:  # As a constant, for the sake of the commonest loop.
        add_to(out, 0, left, _weighted_sum(np.intp(DECAY), params, tile, weights))
    else:
        add_to(out, 0, left, _weighted_sum(params.opcode, params, tile, weights))
