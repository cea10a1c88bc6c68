"""The memory in which the compiled loops keep packed rows and squares of kernel values."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from widemargin.compiled.packing import Chunk, Recipe
from widemargin.compiled.smo import Square
from widemargin.compiled.stores import Store
from widemargin.compiled.vectors import VECTOR_BYTES
from widemargin.engines.cpu.layout import Layout, Rows
from widemargin.kernels.maps import CompiledMap
from widemargin.runtime import scratch

WIDEST = VECTOR_BYTES // 4  # lanes in float32
_NO_POSTINGS = np.empty(0, np.uint32)


def padded(count: int) -> int:
    """Round up to whole vectors."""
    return -(-count // WIDEST) * WIDEST


def staggered(count: int) -> int:
    """The length of a matrix's lines: whole vectors, and a bit more lest they share cache sets."""
    return padded(count) + 16


def square_room(size: int, precise: bool, n_lines: int | None = None) -> np.ndarray:
    """Return this thread's room for a square."""
    return scratch(
        "square", (n_lines or size, staggered(size)), np.float64 if precise else np.float32
    )


def finished_square(values: np.ndarray, rows: np.ndarray) -> Square:
    """Wrap a square that has all its lines."""
    diagonal = values.diagonal().astype(np.float64)
    return Square(values, np.arange(len(rows) + 1), diagonal, rows, *_no_source(values.dtype))


@cache
def _no_source(dtype: np.dtype) -> tuple[Store, Recipe, Chunk]:
    matrix, vector = np.empty((0, 0), dtype), np.empty(0, dtype)
    return (
        Store(matrix, np.empty(0, np.intp), _NO_POSTINGS, vector, vector),
        Recipe(0, False, False, 0, 0, *CompiledMap()),
        Chunk(matrix, _NO_POSTINGS, _NO_POSTINGS, vector),
    )


def chunk_room(
    layout: Layout,
    rows: Rows,
    which: np.ndarray,
    count: int,
    precise: bool,
    room: Callable[..., np.ndarray] = scratch,
) -> Chunk:
    """Return room to pack `count` of the rows `which` at a time: by default, this thread's."""
    dtype, lanes = (np.float64, WIDEST // 2) if precise else (np.float32, WIDEST)
    panels = room("panels", (-(-count // lanes) * (layout.n_panel + 1), lanes), dtype)
    if layout.n_rare == 0:
        return Chunk(panels, _NO_POSTINGS, _NO_POSTINGS, panels[0, :0])
    shape = (rows.most_rare_entries(which, padded(count)),)
    starts = room("posting starts", (layout.n_rare + 1,), np.uint32)
    return Chunk(
        panels, starts, room("posted rows", shape, np.uint32), room("posted", shape, dtype)
    )
