"""The memory in which SMO works: its buffers, and the Gram block of a working set."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from widemargin.compiled.hybrid import HybridMatrix
from widemargin.compiled.jit import Array1D, Array2D, Real, inline, inner, loop
from widemargin.compiled.packing import KernelParams, PackedRows, pack_rows
from widemargin.compiled.parallel import N_THREADS, JobDescriptor, loop_body, parallel_for
from widemargin.compiled.products import write_against_packed
from widemargin.compiled.state import COEF, ERROR, GROUP, LOWER, NEG_GRAD, ROW_SCALE, UPPER
from widemargin.compiled.vectors import (
    add_to,
    fma,
    keep_loops_as_written,
    lanes_of,
    load,
    splat,
    store,
)

# The rows of `SmoBuffers.table`.
NEG_GRADS = 0  # relative to about the group's bias, so that float32 spends its digits on m − M
LAST_NEG_GRADS = 1  # as they were at the last momentum step
DIAGONAL = 2
# The remaining rows are masks that are added to a score: 0 for a member, and else EXCLUDED.
UNCACHED = 3  # the variables whose kernel rows are not computed yet
I_UP = 4  # this row is for the first group, and the next is for the second
I_LOW = 6  # likewise
N_TABLE_ROWS = 8
EXCLUDED = -np.inf


class SmoBuffers(NamedTuple):
    """SMO's buffers. Each has a column for each variable, padded to whole vectors."""

    table: Array2D[Real]  # in the precision of the Gram block
    changes: Array1D[np.float64]  # of the coefficients, since the state's gradient was updated
    velocity: Array1D[np.float64]  # of the coefficients, since the last momentum step
    weights: Array1D[np.float64]  # for a list of the changes that are not 0
    product: Array2D[np.float64]  # one row, for K @ changes
    listed: Array1D[np.uint32]  # for a list of variables
    wanted: Array1D[np.intp]  # for the data rows whose kernel rows are computed together


@inner
def set_coefficient(state: np.ndarray, table: np.ndarray, i: int, value: float) -> None:
    """Set a variable's coefficient, and its membership of I_up and I_low."""
    group = int(state[GROUP, i])
    state[COEF, i] = value
    table[I_UP + group, i] = 0 if value < state[UPPER, i] else EXCLUDED
    table[I_LOW + group, i] = 0 if value > state[LOWER, i] else EXCLUDED


# ---- Kernel rows, computed from inside SMO when it first needs them
#
# This is all that SMO knows of how kernel values are made.

# A tile makes this many kernel rows in one pass over the packed working set.
ROWS_AT_ONCE = 4


class RowSource(NamedTuple):
    """The data, the kernel, and a buffer for the packed working set."""

    X: HybridMatrix
    params: KernelParams
    packed: PackedRows


@cache
def no_source(dtype: np.dtype) -> RowSource:
    """Return a placeholder of the right types, for a Gram block that has all its rows."""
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


# ---- The Gram block K[W, W] of a working set W. Like LIBSVM's cache, it may fill a row at a time.

# A product reads this many kernel rows side by side, which memory serves faster than one by one.
_ROWS_SUMMED = 8


class GramBlock(NamedTuple):
    """The kernel values among the variables of a working set."""

    values: Array2D[Real]  # kernel rows, padded to whole vectors with finite numbers
    slots: Array1D[np.intp]  # each variable's row of `values`, or −1; then the number in use
    diagonal: Array1D[np.float64]
    rows: Array1D[np.intp]  # each variable's row of the data
    source: RowSource  # computes the missing kernel rows

    @property
    def n_computed(self) -> int:
        """How many kernel rows it has. Compiled code reads the last slot itself."""
        return int(self.slots[-1])


@loop()
def pack(block: GramBlock) -> None:
    """Prepare to compute missing kernel rows. Any other use of the engine undoes this."""
    n = len(block.rows)
    if block.slots[n] < n:
        pack_working_set(block.source, block.rows)


@inner
def compute_rows(block: GramBlock, variables: np.ndarray) -> None:
    """Compute the kernel rows of some `variables`, and overwrite that list."""
    keep_loops_as_written()
    n = len(block.rows)
    for k in range(len(variables)):
        block.slots[variables[k]] = block.slots[n] + k
        variables[k] = block.rows[variables[k]]
    write_kernel_rows(block.source, variables, n, block.values, block.slots[n])
    block.slots[n] += len(variables)


@loop()
def update_gradient(
    block: GramBlock, state: Array2D[np.float64], workspace: SmoBuffers, error_bound: float
) -> None:
    """Apply the workspace's `changes` to the gradient, and to the bound on its error."""
    keep_loops_as_written()
    values, slots = block.values, block.slots
    changes, product, moved = workspace.changes, workspace.product, workspace.listed
    n = len(block.rows)
    n_moved = 0
    for i in range(n):
        moved[np.uintp(n_moved)] = i
        n_moved += changes[i] != 0
    if n_moved == 0:
        return

    error = 0.0
    n_wanted = 0
    for k in range(n_moved):
        i = moved[k]
        error += error_bound * abs(changes[i]) * state[ROW_SCALE, i]
        if slots[i] < 0:
            workspace.wanted[n_wanted] = i
            n_wanted += 1
        if n_wanted == len(workspace.wanted) or (n_wanted and k == n_moved - 1):
            compute_rows(block, workspace.wanted[:n_wanted])
            n_wanted = 0

    for k in range(n_moved):
        workspace.weights[k] = changes[moved[k]]
        moved[k] = slots[moved[k]]
    sum_stored_rows(values, moved[:n_moved], workspace.weights, np.intp(0), n, product)
    for t in range(n):
        state[NEG_GRAD, t] -= product[0, t]
        state[ERROR, t] += error


@inner
def sum_stored_rows(
    values: np.ndarray,
    slots: np.ndarray,
    weights: np.ndarray,
    start: int,
    stop: int,
    product: np.ndarray,
) -> None:
    """Set some columns of `product` to those of ``weights @ values[slots]``."""
    keep_loops_as_written()
    for t in range(start, stop, lanes_of(product)):
        store(product, 0, t, splat(product, 0))
    for first in range(0, len(slots), _ROWS_SUMMED):
        last = min(first + _ROWS_SUMMED, len(slots))
        for t in range(start, stop, lanes_of(values)):
            total = splat(values, 0)
            for k in range(first, last):
                weight, slot = weights[np.uintp(k)], slots[np.uintp(k)]
                total = fma(splat(values, weight), load(values, slot, t), total)
            add_to(product, 0, t, total)


# ---- The kernel cache's loops, which are bound by memory bandwidth and so gain from threads

# Each thread gets this many strips of the rows' columns. Narrower ones would be read more slowly.
_STRIPS_PER_THREAD = 2
# A thread extends this many rows of a block at once, which read the same cache lines.
_ROWS_MIRRORED = 64


@loop()
def extend_block(
    job: JobDescriptor,
    block: Array2D[np.float32],
    kernel_rows: Array2D[np.float32],
    columns: Array1D[np.intp],
    n_old: int,
) -> None:
    """Extend the Gram block of the first `n_old` variables to all, from their `kernel_rows`.

    `columns` says where each variable is in those.
    """
    arguments = block, kernel_rows, columns, n_old
    parallel_for(job, len(columns) - n_old, _gather_new_row(arguments))
    parallel_for(job, -(-n_old // _ROWS_MIRRORED), _extend_old_rows(arguments))


@loop_body
def _gather_new_row(item: int, thread: int, arguments: Any) -> None:
    keep_loops_as_written()
    block, kernel_rows, columns, n_old = arguments
    i, n = np.uintp(n_old + item), len(columns)
    for j in range(n):
        block[i, j] = kernel_rows[i, np.uintp(columns[j])]
    _pad(block, n_old + item, n)


@loop_body
def _extend_old_rows(item: int, thread: int, arguments: Any) -> None:
    keep_loops_as_written()
    block, _, columns, n_old = arguments
    for i in range(item * _ROWS_MIRRORED, min((item + 1) * _ROWS_MIRRORED, n_old)):
        for j in range(n_old, len(columns)):
            block[np.uintp(i), np.uintp(j)] = block[np.uintp(j), np.uintp(i)]
        _pad(block, i, len(columns))


@inline
def _pad(block: np.ndarray, i: int, n: int) -> None:
    for j in range(n, -(-n // lanes_of(block)) * lanes_of(block)):
        block[np.uintp(i), np.uintp(j)] = 0


@loop()
def multiply_rows(
    job: JobDescriptor,
    values: Array2D[np.float32],
    slots: Array1D[np.uint32],
    weights: Array1D[np.float64],
    product: Array2D[np.float64],
) -> None:
    """Set `product`, of one padded row, to ``weights @ values[slots]``."""
    n_vectors = product.shape[1] // lanes_of(values)
    width = -(-n_vectors // (_STRIPS_PER_THREAD * job[N_THREADS])) * lanes_of(values)
    n_strips = -(-product.shape[1] // width)
    parallel_for(job, n_strips, _multiply_strip((values, slots, weights, width, product)))


@loop_body
def _multiply_strip(item: int, thread: int, arguments: Any) -> None:
    values, slots, weights, width, product = arguments
    stop = min((item + 1) * width, product.shape[1])
    sum_stored_rows(values, slots, weights, item * width, stop, product)
