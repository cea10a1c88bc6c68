"""How many rows are packed at a time, and the buffers that they are packed into."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.compiled.packing import Chunks, PackedRows
from widemargin.engines.cpu.layout import Layout
from widemargin.engines.cpu.prepared import PreparedRows
from widemargin.engines.padding import LANES, padded
from widemargin.runtime import aligned, scratch

# A chunk of packed rows takes at most this many bytes, which lie well inside a second-level cache,
# and has at most this many rows.
CHUNK_BYTES = 1 << 16
CHUNK_ROWS = 512
# A chunk with rare columns has up to this many rows. Far fewer would make most postings too short
# to pay, so it has at least the second number.
INDEXED_ROWS, FEWEST_INDEXED_ROWS = 1024, 128
# Where the rows allow it, each thread gets this many chunks, so that all finish at about one time.
CHUNKS_PER_THREAD = 8
# Centres stay packed between calls if that takes at most this many values. In memory of their own,
# which is freed with the model, they may also take twice the data's.
KEPT_PACKED = 1 << 23

_NO_POSTINGS = np.empty(0, np.uint32)

# Gives the array of a name, a shape and a dtype, as `scratch` does.
Allocate = Callable[[str, tuple[int, ...], Any], np.ndarray]


class KeptCentres:
    """Training rows that stay packed, in one precision, from one submatrix to the next.

    They lie in memory of their own or, if `borrowed`, in this thread's scratch buffers.

    Attributes
    ----------
    fit : bool
        Whether they are few enough to be kept.
    chunks : Chunks or None
        Their buffers, once those are filled.
    """

    def __init__(
        self, layout: Layout, data: PreparedRows, centres: np.ndarray, borrowed: bool = False
    ) -> None:
        self.centres = centres
        self.borrowed = borrowed
        self.chunks: Chunks | None = None
        n_values = len(centres) * (layout.first_rare + layout.n_rare / INDEXED_ROWS)
        own_values = data.float64.dense.size + data.float64.values.size
        self.fit = n_values <= max(KEPT_PACKED, 0 if borrowed else 2 * own_values)

    def allocate(self, name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return scratch(f"kept {name}", shape, dtype) if self.borrowed else aligned(shape, dtype)


def chunk_buffers(
    layout: Layout,
    data: PreparedRows,
    rows: np.ndarray,
    float64: bool,
    n_threads: int = 1,
    largest: int = CHUNK_ROWS,
    kept: KeptCentres | None = None,
) -> Chunks:
    """Return buffers for packing `rows`: one for each thread or, to be `kept`, for each chunk."""
    n_postings = 0
    if layout.n_rare:  # Each chunk has an index of its own, so they are few and equal.
        n_chunks = -(-len(rows) // (n_threads * INDEXED_ROWS)) * n_threads
        size = padded(max(-(-len(rows) // n_chunks), min(FEWEST_INDEXED_ROWS, len(rows))))
        n_postings = data.most_rare_entries_in_a_chunk(rows, size)
    else:
        lanes = LANES // 2 if float64 else LANES
        fitting = CHUNK_BYTES // ((8 if float64 else 4) * (layout.first_rare + 1))
        even = len(rows) // (CHUNKS_PER_THREAD * n_threads) if n_threads > 1 else len(rows)
        size = -(-max(min(fitting, largest, even), 1) // lanes) * lanes
    n_chunks = -(-len(rows) // size)
    count, allocate = (n_chunks, kept.allocate) if kept else (min(n_chunks, n_threads), scratch)
    return Chunks(buffers(layout, size, n_postings, float64, count, allocate), count)


def buffers(
    layout: Layout,
    n_rows: int,
    n_postings: int,
    float64: bool,
    count: int = 1,
    allocate: Allocate = scratch,
) -> PackedRows:
    """Return `count` buffers, end to end, each for so many rows and rare entries."""
    dtype, lanes = (np.float64, LANES // 2) if float64 else (np.float32, LANES)
    n_panels = count * -(-n_rows // lanes)
    panels = allocate("panels", (n_panels, layout.first_rare + 1, lanes), dtype)
    if layout.n_rare == 0:
        return PackedRows(panels, _NO_POSTINGS, _NO_POSTINGS, panels[0, 0, :0])
    return PackedRows(
        panels,
        allocate("posting indptr", (count * (layout.n_rare + 1),), np.uint32),
        allocate("posting rows", (count * n_postings,), np.uint32),
        allocate("posting values", (count * n_postings,), dtype),
    )
