"""Rows of a Gram block, computed from inside SMO when it first needs them.

This is all that SMO knows of how kernel values are made.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from widemargin.compiled.jit import inner
from widemargin.compiled.packing import Chunk, Recipe, pack
from widemargin.compiled.stores import Store
from widemargin.compiled.tiles import GROUP, fill
from widemargin.compiled.vectors import lanes_of

# The micro-kernel makes this many kernel rows in one pass over the packed working set.
ROWS_AT_ONCE = GROUP


class RowSource(NamedTuple):
    """The data, the kernel, and a buffer for the packed working set."""

    data: Store
    kernel: Recipe
    packed: Chunk


@cache
def no_source(dtype: np.dtype) -> RowSource:
    """Return a stand-in of the right types, for a Gram block that has all its rows."""
    matrix = np.empty((0, 0), dtype)
    vector = np.empty(0, dtype)
    indices = np.empty(0, np.uint32)
    return RowSource(
        Store(matrix, np.empty(0, np.intp), indices, vector, vector),
        Recipe(0, False, False, 0, 0, 0, 1.0, 0.0, 1),
        Chunk(matrix, indices, indices, vector),
    )


@inner
def pack_working_set(source: RowSource, rows: np.ndarray) -> None:
    """Pack the data rows of a working set, once, before any of its kernel rows is computed."""
    pack(source.data, rows, np.intp(0), len(rows), source.kernel, source.packed)


@inner
def write_kernel_rows(
    source: RowSource, wanted: np.ndarray, n: int, out: np.ndarray, top: int
) -> None:
    """Set ``out[top + i, :n]`` to K[wanted[i], the n packed rows]."""
    lanes = lanes_of(out)
    zero = np.intp(0)
    no_weights = wanted.view(np.float64)[:0]
    n_panels = (n + lanes - 1) // lanes
    fill(
        source.data,
        wanted,
        no_weights,
        source.kernel,
        source.packed,
        zero,
        n_panels,
        out,
        top,
        zero,
    )
