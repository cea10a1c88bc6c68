"""Rows of a Gram block, computed from inside SMO when it first needs them.

This is all that SMO knows of how kernel values are made.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from widemargin.compiled.hybrid import HybridMatrix
from widemargin.compiled.jit import inner
from widemargin.compiled.packing import KernelParams, PackedRows, pack_rows
from widemargin.compiled.products import write_against_packed

# A tile makes this many kernel rows in one pass over the packed working set.
ROWS_AT_ONCE = 4


class RowSource(NamedTuple):
    """The data, the kernel, and a buffer for the packed working set."""

    X: HybridMatrix
    params: KernelParams
    packed: PackedRows


@cache
def no_source(dtype: np.dtype) -> RowSource:
    """Return a stand-in of the right types, for a Gram block that has all its rows."""
    matrix = np.empty((0, 0), dtype)
    vector = np.empty(0, dtype)
    indices = np.empty(0, np.uint32)
    return RowSource(
        HybridMatrix(matrix, np.empty(0, np.intp), indices, vector, vector),
        KernelParams(0, False, False, 0, 0, 0, 1.0, 0.0, 1),
        PackedRows(np.empty((0, 0, 0), dtype), indices, indices, vector),
    )


@inner
def pack_working_set(source: RowSource, rows: np.ndarray) -> None:
    """Pack the data rows of a working set, once, before any of its kernel rows is computed."""
    pack_rows(source.X, rows, source.params, source.packed)


@inner
def write_kernel_rows(
    source: RowSource, wanted: np.ndarray, n: int, out: np.ndarray, top: int
) -> None:
    """Set ``out[top + i, :n]`` to K[wanted[i], the n packed rows]."""
    write_against_packed(source.X, wanted, source.params, source.packed, n, out[top:], np.intp(0))
