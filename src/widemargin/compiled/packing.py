"""Pack rows for the tiles.

The direct and frequent columns are transposed into *panels*, with one row in each vector lane. The
rare columns become *postings*: for each column, the rows of the chunk that have it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.compiled.hints import keep_loops_as_written, prefetch
from widemargin.compiled.jit import inner
from widemargin.compiled.stores import Store
from widemargin.compiled.transpose import STRIP, transpose
from widemargin.compiled.vectors import CACHE_LINE, lanes_of, splat, store

AHEAD = 16  # rows between asking memory for one and packing it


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

    panels: np.ndarray  # for each panel, a line for each column and one for the norms
    starts: np.ndarray  # where each rare column's postings start
    rows: np.ndarray
    values: np.ndarray


@inner
def pack(
    data: Store, rows: np.ndarray, first: int, count: int, recipe: Recipe, chunk: Chunk
) -> None:
    """Pack ``rows[first : first + count]`` of the store `data` into `chunk`."""
    keep_loops_as_written()
    direct, starts, columns, values, norms = data
    panels, n_direct, n_panel = chunk.panels, direct.shape[1], recipe.n_panel
    lanes, height, last = lanes_of(panels), CACHE_LINE // panels.itemsize, len(rows) - 1
    for top in range(0, count, height):
        base, lane, size = top // lanes * (n_panel + 1), top % lanes, min(height, count - top)
        if lane == 0:
            for place in range(n_direct if top + lanes <= count else 0, n_panel + 1):
                store(panels, base + place, 0, splat(panels, 0))
        transposed = n_direct // STRIP * STRIP if size == height else 0
        for place in range(0, transposed, STRIP):
            transpose(direct, rows, first + top, place, panels, base + place, lane)
        for i in range(first + top, first + top + size):
            row, at = np.uintp(rows[np.uintp(i)]), np.uintp(lane + i - first - top)
            soon = rows[np.uintp(min(i + AHEAD, last))]
            later = rows[np.uintp(min(i + 2 * AHEAD, last))]
            for place in range(0, n_direct + height - 1, height):
                prefetch(direct, later * n_direct + min(place, n_direct - 1))
            for place in range(transposed, n_direct):
                panels[np.uintp(base + place), at] = direct[row, np.uintp(place)]
            if recipe.sparse:
                prefetch(norms, later)
                prefetch(starts, 2 * later)
                prefetch(columns, starts[np.uintp(2 * soon)])
                prefetch(values, starts[np.uintp(2 * soon)])
                panels[np.uintp(base + n_panel), at] = norms[row]
                for entry in range(starts[row + row], starts[row + row + np.uintp(1)]):
                    panels[np.uintp(base + columns[np.uintp(entry)]), at] = values[np.uintp(entry)]
    if recipe.n_rare == 0:
        return
    # A counting sort by column: count, accumulate, then place each entry while counting down.
    _, posting_starts, posting_rows, posting_values = chunk
    for place in range(recipe.n_rare + 1):
        posting_starts[np.uintp(place)] = 0
    for placing in range(2):
        for i in range(count):
            row = rows[first + i]
            for entry in range(starts[2 * row + 1], starts[2 * row + 2]):
                column = np.uintp(columns[np.uintp(entry)] - n_panel)
                posting_starts[column] += 1 - 2 * placing
                if placing:
                    posting_rows[posting_starts[column]] = i
                    posting_values[posting_starts[column]] = values[np.uintp(entry)]
        total = 0
        for place in range(0 if placing else recipe.n_rare + 1):
            total += posting_starts[np.uintp(place)]
            posting_starts[np.uintp(place)] = total
