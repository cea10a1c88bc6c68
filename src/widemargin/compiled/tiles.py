"""Kernel values, one cache-sized tile at a time.

Rows are transposed on the fly into *panels*, with one row per vector lane. Centres are read where
they are stored. For a centre and a panel, the base metric is the sum of three parts:

- direct columns, four centres at a time in registers;
- frequent columns, one vector operation for each non-zero of the centre;
- rare columns, through postings: for each column, the rows of the chunk that have it.

The kernel's scalar map follows at once, so a product never writes kernel values beyond the cache.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.compiled.jit import inner, loop
from widemargin.compiled.metrics import DOT, add_overlap, add_terms
from widemargin.compiled.stores import Store
from widemargin.compiled.vectors import (
    add_to,
    exp2,
    fma,
    lanes_of,
    load,
    load_splat,
    maximum,
    splat,
    store,
)

Terms = tuple[np.ndarray, np.ndarray, np.ndarray]  # a CSC matrix: indptr, indices, data

IDENTITY, DECAY, POWER = range(3)  # v;  2 ** (scale v);  (scale v + offset) ** degree
GROUP = 4  # centres that share each load of a panel
BATCH = 48  # centres whose values for one panel fit beside it in the first-level cache


class Recipe(NamedTuple):
    """A kernel as data, so that one compiled loop serves them all."""

    metric: int
    sparse: bool  # whether overlaps and norms are needed
    expanded: bool  # whether the direct columns count among them
    n_panel: int  # direct and frequent columns
    n_rare: int
    opcode: int
    scale: float
    offset: float
    degree: int


class Chunk(NamedTuple):
    """Room for some packed rows."""

    panels: np.ndarray  # GROUP lines to stage results, then per panel a line a column and the norms
    starts: np.ndarray  # where each rare column's postings start
    rows: np.ndarray
    values: np.ndarray


@inner
def pack(
    data: Store, rows: np.ndarray, first: int, count: int, recipe: Recipe, chunk: Chunk
) -> None:
    """Transpose ``rows[first : first + count]`` of the store `data` into `chunk`."""
    direct, starts, columns, values, norms = data
    panels, posting_starts, posting_rows, posting_values = chunk
    lanes, n_direct, n_panel = lanes_of(panels), direct.shape[1], recipe.n_panel
    for i in range(count):
        row, lane = np.uintp(rows[first + i]), np.uintp(i % lanes)
        base = GROUP + i // lanes * (n_panel + 1)
        if lane == 0:
            for place in range(n_direct if i + lanes <= count else 0, n_panel + 1):
                store(panels, base + place, 0, splat(panels, 0))
        for place in range(n_direct):
            panels[np.uintp(base + place), lane] = direct[row, place]
        if recipe.sparse:
            panels[np.uintp(base + n_panel), lane] = norms[row]
            for entry in range(starts[2 * rows[first + i]], starts[2 * rows[first + i] + 1]):
                panels[np.uintp(base + columns[entry]), lane] = values[entry]
    if recipe.n_rare == 0:
        return
    # A counting sort by column: count, accumulate, then place each entry while counting down.
    for place in range(recipe.n_rare + 1):
        posting_starts[place] = 0
    for placing in range(2):
        for i in range(count):
            row = rows[first + i]
            for entry in range(starts[2 * row + 1], starts[2 * row + 2]):
                column = np.uintp(columns[entry] - n_panel)
                posting_starts[column] += 1 - 2 * placing
                if placing:
                    posting_rows[posting_starts[column]] = i
                    posting_values[posting_starts[column]] = values[entry]
        total = 0
        for place in range(0 if placing else recipe.n_rare + 1):
            total += posting_starts[place]
            posting_starts[place] = total


@inner
def fill(
    data: Store,
    centres: np.ndarray,
    first: int,
    count: int,
    recipe: Recipe,
    chunk: Chunk,
    first_panel: int,
    n_panels: int,
    out: np.ndarray,
    top: int,
    left: int,
) -> None:
    """Write k(centre, row) for ``centres[first : first + count]`` from ``out[top, left]`` on.

    With rare columns, the panels must be the whole chunk.
    """
    direct, starts, columns, values, norms = data
    panels, posting_starts, posting_rows, posting_values = chunk
    metric, sparse, expanded, n_panel, n_rare, opcode, scale, offset, degree = recipe
    lanes, zero = lanes_of(panels), splat(panels, 0)
    for c in range(count if n_rare else 0):
        for column in range(left, left + n_panels * lanes, lanes):
            store(out, top + c, column, zero)
        centre, line = centres[first + c], np.uintp(top + c)
        for entry in range(starts[2 * centre + 1], starts[2 * centre + 2]):
            rare, z = columns[entry] - n_panel, values[entry]
            for posting in range(posting_starts[rare], posting_starts[rare + 1]):
                at = np.uintp(left + posting_rows[posting])
                out[line, at] = add_overlap(metric, posting_values[posting], z, out[line, at])
    last, direct_metric = first + count - 1, DOT if expanded else metric
    for panel in range(n_panels):
        base, column = GROUP + (first_panel + panel) * (n_panel + 1), left + panel * lanes
        for group in range(first, first + count, GROUP):
            c0, c1 = centres[group], centres[min(group + 1, last)]
            c2, c3 = centres[min(group + 2, last)], centres[min(group + 3, last)]
            totals = (zero, zero, zero, zero)
            for k in range(direct.shape[1]):
                z0, z1 = load_splat(direct, c0, k), load_splat(direct, c1, k)
                z2, z3 = load_splat(direct, c2, k), load_splat(direct, c3, k)
                totals = add_terms(
                    direct_metric, load(panels, base + k, 0), (z0, z1, z2, z3), totals
                )
            store(panels, 0, 0, totals[0])
            store(panels, 1, 0, totals[1])
            store(panels, 2, 0, totals[2])
            store(panels, 3, 0, totals[3])
            for c in range(group, min(group + GROUP, first + count)):
                value = load(panels, c - group, 0)
                if sparse:
                    centre = np.uintp(centres[c])
                    overlap = load(out, top + c - first, column) if n_rare else zero
                    for entry in range(
                        starts[centre + centre], starts[centre + centre + np.uintp(1)]
                    ):
                        x = load(panels, base + columns[np.uintp(entry)], 0)
                        overlap = add_overlap(
                            metric, x, splat(panels, values[np.uintp(entry)]), overlap
                        )
                    apart = load(panels, base + n_panel, 0) + splat(panels, norms[centre])
                    if metric == DOT:
                        value = value + overlap
                    elif expanded:
                        value = maximum(fma(value + overlap, splat(panels, -2), apart), zero)
                    else:
                        value = value + maximum(fma(overlap, splat(panels, -2), apart), zero)
                if opcode == DECAY:
                    value = exp2(value * splat(panels, scale))
                elif opcode == POWER:
                    factor = fma(value, splat(panels, scale), splat(panels, offset))
                    value = splat(panels, 1)
                    for _ in range(degree):
                        value = value * factor
                store(out, top + c - first, column, value)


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
    tile: np.ndarray,
    terms: Terms,
    cursors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Compute K[centres, rows[first:last]], and keep it or reduce it.

    `terms` is a (centres, outputs) matrix C in CSC form, and C'K is added to `out`. If it has no
    outputs, K is left in `tile` instead.
    """
    term_starts, term_centres, coefficients = terms
    lanes, keep = lanes_of(tile), len(cursors) == 0
    capacity = (len(chunk.panels) - GROUP) // (recipe.n_panel + 1) * lanes
    for start in range(first, last, capacity):
        count = min(capacity, last - start)
        pack(row_data, rows, start, count, recipe, chunk)
        n_panels = (count + lanes - 1) // lanes
        at_once = n_panels if recipe.n_rare else 1
        for output in range(len(cursors)):
            cursors[output] = term_starts[output]
        for batch in range(0, len(centres), BATCH):
            size = min(BATCH, len(centres) - batch)
            for panel in range(0, n_panels, at_once):
                column = start + panel * lanes
                top, left = (batch, column) if keep else (0, 0)
                fill(
                    centre_data,
                    centres,
                    batch,
                    size,
                    recipe,
                    chunk,
                    panel,
                    at_once,
                    tile,
                    top,
                    left,
                )
                for output in range(len(cursors)):
                    term, end = cursors[output], term_starts[output + 1]
                    if term == end or term_centres[term] >= batch + size:
                        continue
                    for lane in range(0, at_once * lanes, lanes):
                        total, term = splat(tile, 0), cursors[output]
                        while term < end and term_centres[np.uintp(term)] < batch + size:
                            value = load(tile, term_centres[np.uintp(term)] - batch, lane)
                            total = fma(value, splat(tile, coefficients[np.uintp(term)]), total)
                            term += 1
                        add_to(out, output, column + lane, total)
                    if panel + at_once >= n_panels:
                        cursors[output] = term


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
