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
from widemargin.compiled.vectors import add_to, fma, lanes_of, load, splat, store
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
