"""Kernel values, one cache-sized tile at a time.

Rows are packed on the fly, with one row in each vector lane. Centres are read where they are
stored. For a centre and a panel of rows, the base metric is the sum of three parts:

- direct columns, four centres at a time in registers;
- frequent columns, one vector operation for each non-zero of the centre;
- rare columns, through the postings.

The kernel's scalar map follows at once, so a product never writes kernel values beyond the cache.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from widemargin.compiled.elementary import exp2
from widemargin.compiled.hints import keep_loops_as_written, prefetch
from widemargin.compiled.jit import inline, inner, loop
from widemargin.compiled.metrics import DOT, SQEUCLIDEAN, add_overlap, add_terms
from widemargin.compiled.packing import Chunk, Recipe, pack
from widemargin.compiled.stores import Store
from widemargin.compiled.vectors import (
    CACHE_LINE,
    TILE_VECTORS,
    add_to,
    fma,
    lanes_of,
    load,
    load_splat,
    maximum,
    room_on_stack,
    splat,
    store,
    where_greater,
)

Terms = tuple[np.ndarray, np.ndarray, np.ndarray]  # a CSC matrix: indptr, indices, data

IDENTITY, DECAY, POWER = range(3)  # v;  2 ** (scale v);  (scale v + offset) ** degree
GROUP = 4  # centres that share each load of a panel
BATCH = 48  # centres whose values for one panel fit beside it in the first-level cache
LINES_AHEAD = 8  # of a block, whose lines lie too far apart for the CPU to foresee them


@inline
def _write_direct(
    metric: int, direct: np.ndarray, group: Any, panels: np.ndarray, base: int, out: np.ndarray
) -> None:
    """Write a line for each centre of a group: its metric with a panel over the direct columns."""
    keep_loops_as_written()
    zero = splat(panels, 0)
    sums = (zero, zero, zero, zero)
    for k in range(direct.shape[1]):
        z0, z1 = load_splat(direct, group[0], k), load_splat(direct, group[1], k)
        z2, z3 = load_splat(direct, group[2], k), load_splat(direct, group[3], k)
        sums = add_terms(metric, load(panels, base + k, 0), (z0, z1, z2, z3), sums)
    store(out, 0, 0, sums[0])
    store(out, 1, 0, sums[1])
    if TILE_VECTORS == GROUP:  # else the last two sums are never computed
        store(out, 2, 0, sums[2])
        store(out, 3, 0, sums[3])


@inline
def _add_rare(
    metric: int, data: Store, centre: int, n_panel: int, chunk: Chunk, line: np.ndarray
) -> None:
    """Add to `line` a centre's overlaps with the chunk's rows, over the rare columns."""
    keep_loops_as_written()
    _, starts, columns, values, _ = data
    for entry in range(starts[2 * centre + 1], starts[2 * centre + 2]):
        rare, z = columns[np.uintp(entry)] - n_panel, values[np.uintp(entry)]
        for posting in range(chunk.starts[np.uintp(rare)], chunk.starts[np.uintp(rare + 1)]):
            at = chunk.rows[posting]
            line[at] = add_overlap(metric, chunk.values[posting], z, line[at])


@inline
def _mapped(recipe: Recipe, like: np.ndarray, value: Any) -> Any:
    """Apply the scalar map to a metric or, if expanded, to minus half of a distance."""
    keep_loops_as_written()
    if recipe.opcode == DECAY:
        return exp2(value * splat(like, -2 * recipe.scale if recipe.expanded else recipe.scale))
    if recipe.opcode == POWER:
        factor = fma(value, splat(like, recipe.scale), splat(like, recipe.offset))
        value = factor if recipe.degree else splat(like, 1)
        for _ in range(recipe.degree - 1):
            value = value * factor
    return value


@inner
def fill(
    data: Store,
    centres: np.ndarray,
    weights: np.ndarray,
    recipe: Recipe,
    chunk: Chunk,
    first_panel: int,
    n_panels: int,
    out: np.ndarray,
    top: int,
    left: int,
) -> None:
    """Write k(centre, row), a line for each centre, from ``out[top, left]`` on.

    If there are `weights`, the first line receives the weighted sum of them all instead.
    With rare columns, the panels must be the whole chunk.
    """
    keep_loops_as_written()
    (direct, starts, columns, values, norms), panels = data, chunk.panels
    metric, sparse, expanded, n_panel, n_rare = recipe[:5]
    lanes, zero, last = lanes_of(panels), splat(panels, 0), len(centres) - 1
    for c in range(len(centres) if n_rare else 0):
        for column in range(left, left + n_panels * lanes, lanes):
            store(out, top + c, column, zero)
        if metric <= SQEUCLIDEAN:  # a known metric leaves no choice inside the loop
            _add_rare(np.intp(DOT), data, centres[c], n_panel, chunk, out[top + c, left:])
        else:
            _add_rare(metric, data, centres[c], n_panel, chunk, out[top + c, left:])
    staged, minus_half = room_on_stack(panels, GROUP), np.float32(-0.5)
    for panel in range(n_panels):
        base, column = (first_panel + panel) * (n_panel + 1), left + panel * lanes
        total, row_norms = zero, load(panels, base + n_panel, 0) * splat(out, minus_half)
        for start in range(0, len(centres), TILE_VECTORS):
            group = (
                centres[np.uintp(start)],
                centres[np.uintp(min(start + 1, last))],
                centres[np.uintp(min(start + 2, last))],
                centres[np.uintp(min(start + 3, last))],
            )
            _write_direct(DOT if expanded else metric, direct, group, panels, base, staged)
            for c in range(start, min(start + TILE_VECTORS, len(centres))):
                value = load(staged, c - start, 0)
                if sparse:  # overlap − (norm + norm) / 2 is minus half of a distance
                    own = np.uintp(centres[np.uintp(c)])
                    rest = row_norms + splat(out, minus_half * norms[own])
                    if n_rare:
                        rest = rest + load(out, top + c, column)
                    for entry in range(starts[own + own], starts[own + own + np.uintp(1)]):
                        x = load(panels, base + columns[np.uintp(entry)], 0)
                        rest = add_overlap(metric, x, splat(out, values[np.uintp(entry)]), rest)
                    if expanded:
                        value = where_greater(value + rest, zero, zero, value + rest)
                    elif metric == DOT:
                        value = value + rest
                    else:
                        value = maximum(fma(rest, splat(out, -2), value), value)
                value = _mapped(recipe, out, value)
                if len(weights):
                    total = fma(value, splat(out, weights[np.uintp(c)]), total)
                    continue
                store(out, top + c, column, value)
                if last >= LINES_AHEAD and len(out) > BATCH:
                    for lane in range(0, lanes, CACHE_LINE // out.itemsize):
                        prefetch(out, (top + c + LINES_AHEAD) * out.shape[1] + column + lane)
        if len(weights):
            store(out, top, column, total)


@inline
def _add_outputs(
    tile: np.ndarray,
    width: int,
    batch: int,
    terms: Terms,
    cursors: np.ndarray,
    advance: bool,
    out: np.ndarray,
    left: int,
) -> None:
    """Add the terms of the centres from `batch` on, whose values are in `tile`, to each output.

    `cursors` holds each output's first such term, and may `advance` to the next batch.
    """
    keep_loops_as_written()
    starts, centres, coefficients = terms
    for output in range(len(cursors)):
        term, end = cursors[output], starts[output + 1]
        if term == end or centres[np.uintp(term)] >= batch + BATCH:
            continue
        for lane in range(0, width, lanes_of(tile)):
            total, term = splat(tile, 0), cursors[output]
            while term < end and centres[np.uintp(term)] < batch + BATCH:
                value = load(tile, centres[np.uintp(term)] - batch, lane)
                total = fma(value, splat(tile, coefficients[np.uintp(term)]), total)
                term += 1
            add_to(out, output, left + lane, total)
        if advance:
            cursors[output] = term


@loop()
def sweep(
    row_data: Store,
    rows: np.ndarray,
    first: int,
    last: int,
    centre_data: Store,
    centres: np.ndarray,
    recipe: Recipe,
    chunk: Chunk,
    packed: bool,
    tile: np.ndarray,
    terms: Terms,
    cursors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Compute K[centres, rows[first:last]], and keep it or reduce it.

    `terms` is a (centres, outputs) matrix C in CSC form, and C'K is added to `out`. If it has no
    outputs, K is left in `tile` instead. If `packed`, the chunk holds these rows already.
    """
    keep_loops_as_written()
    lanes, keep = lanes_of(tile), len(cursors) == 0
    plain = len(cursors) == 1 and len(terms[2]) == len(centres)  # one sum, over all the centres
    capacity = len(chunk.panels) // (recipe.n_panel + 1) * lanes
    for start in range(first, last, capacity):
        count = min(capacity, last - start)
        if not packed:
            pack(row_data, rows, start, count, recipe, chunk)
        n_panels = (count + lanes - 1) // lanes
        at_once = n_panels if recipe.n_rare else 1
        for output in range(len(cursors)):
            cursors[output] = terms[0][output]
        for batch in range(0, len(centres), BATCH):
            some, weights = centres[batch : batch + BATCH], terms[2][batch : batch + BATCH * plain]
            for panel in range(0, n_panels, at_once):
                column = start + panel * lanes
                top, left = (batch, column) if keep else (0, 0)
                fill(centre_data, some, weights, recipe, chunk, panel, at_once, tile, top, left)
                if plain:
                    for lane in range(0, at_once * lanes, lanes):
                        add_to(out, 0, column + lane, load(tile, 0, lane))
                else:
                    advance = panel + at_once == n_panels
                    _add_outputs(tile, at_once * lanes, batch, terms, cursors, advance, out, column)


@loop(nogil=False, reorder=True)
def reduce_lines(values: np.ndarray, terms: Terms, out: np.ndarray) -> None:
    """out = C' values', for the CSC matrix C in `terms`."""
    starts, centres, coefficients = terms
    for output in range(len(out)):
        for line in range(len(values)):
            total = 0.0
            for term in range(starts[output], starts[output + 1]):
                total += (
                    coefficients[np.uintp(term)] * values[line, np.uintp(centres[np.uintp(term)])]
                )
            out[output, line] = total
