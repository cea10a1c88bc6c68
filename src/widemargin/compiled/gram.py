"""The Gram block K[W, W] of a working set W. Like LIBSVM's cache, it may fill a row at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.compiled.hints import keep_loops_as_written
from widemargin.compiled.jit import Array1D, Array2D, Real, inner, loop
from widemargin.compiled.kernel_rows import (
    RowSource,
    pack_working_set,
    write_kernel_rows,
)
from widemargin.compiled.state import ERROR, NEG_GRAD, ROW_SCALE
from widemargin.compiled.vectors import add_to, fma, lanes_of, load, splat
from widemargin.compiled.workspace import Workspace

# A product reads this many kernel rows side by side, which memory serves faster than one by one.
_ROWS_SUMMED = 8


class GramBlock(NamedTuple):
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


@loop(precisions=[np.float32])
def write_rows(block: GramBlock, rows: Array1D[np.intp], first_slot: int, at_once: int) -> None:
    """Write the kernel rows of some data `rows`, and leave their slots to the caller."""
    for k in range(0, len(rows), at_once):
        some = rows[k : k + at_once]
        write_kernel_rows(block.source, some, len(block.rows), block.values, first_slot + k)


@loop()
def extend_block(
    block: Array2D[np.float32],
    kernel_rows: Array2D[np.float32],
    variables: Array1D[np.intp],
    n_old: int,
) -> None:
    """Extend the Gram block of the first `n_old` variables to all, from their `kernel_rows`."""
    n, lanes = len(variables), lanes_of(block)
    for i in range(n_old, n):
        for j in range(n):
            block[i, j] = kernel_rows[i, np.uintp(variables[j])]
    for i in range(n):
        for j in range(n_old, n if i < n_old else n_old):
            block[i, np.uintp(j)] = block[np.uintp(j), i]
        for j in range(n, -(-n // lanes) * lanes):
            block[i, np.uintp(j)] = 0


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
    block: GramBlock, state: Array2D[np.float64], workspace: Workspace, error_bound: float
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

    for t in range(product.shape[1]):
        product[0, t] = 0
    for first in range(0, n_moved, _ROWS_SUMMED):
        some = moved[first : min(first + _ROWS_SUMMED, n_moved)]
        for t in range(0, n, lanes_of(values)):
            total = splat(values, 0)
            for i in some:
                total = fma(splat(values, changes[i]), load(values, slots[i], t), total)
            add_to(product, 0, t, total)
    for t in range(n):
        state[NEG_GRAD, t] -= product[0, t]
        state[ERROR, t] += error
