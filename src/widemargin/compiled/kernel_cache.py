"""The kernel cache's loops. They wait for memory, which serves several threads faster than one."""

from __future__ import annotations

from typing import Any

import numpy as np

from widemargin.compiled.crew import N_SEATS, Board, for_each, loop_body
from widemargin.compiled.gram import sum_stored_rows
from widemargin.compiled.hints import keep_loops_as_written
from widemargin.compiled.jit import Array1D, Array2D, inline, loop
from widemargin.compiled.vectors import lanes_of

# Each thread gets this many strips of the rows' columns. Narrower ones would be read more slowly.
_STRIPS_PER_THREAD = 2
# A thread extends this many rows of a block at once, which read the same cache lines.
_ROWS_MIRRORED = 64


@loop()
def extend_block(
    board: Board,
    block: Array2D[np.float32],
    kernel_rows: Array2D[np.float32],
    columns: Array1D[np.intp],
    n_old: int,
) -> None:
    """Extend the Gram block of the first `n_old` variables to all, from their `kernel_rows`.

    `columns` says where each variable is in those.
    """
    arguments = block, kernel_rows, columns, n_old
    for_each(board, len(columns) - n_old, _gather_new_row(arguments))
    for_each(board, -(-n_old // _ROWS_MIRRORED), _extend_old_rows(arguments))


@loop_body
def _gather_new_row(item: int, seat: int, arguments: Any) -> None:
    keep_loops_as_written()
    block, kernel_rows, columns, n_old = arguments
    i, n = np.uintp(n_old + item), len(columns)
    for j in range(n):
        block[i, j] = kernel_rows[i, np.uintp(columns[j])]
    _pad(block, n_old + item, n)


@loop_body
def _extend_old_rows(item: int, seat: int, arguments: Any) -> None:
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
    board: Board,
    values: Array2D[np.float32],
    slots: Array1D[np.uint32],
    weights: Array1D[np.float64],
    product: Array2D[np.float64],
) -> None:
    """Set `product`, of one padded row, to ``weights @ values[slots]``."""
    n_vectors = product.shape[1] // lanes_of(values)
    width = -(-n_vectors // (_STRIPS_PER_THREAD * board[N_SEATS])) * lanes_of(values)
    n_strips = -(-product.shape[1] // width)
    for_each(board, n_strips, _multiply_strip((values, slots, weights, width, product)))


@loop_body
def _multiply_strip(item: int, seat: int, arguments: Any) -> None:
    values, slots, weights, width, product = arguments
    stop = min((item + 1) * width, product.shape[1])
    sum_stored_rows(values, slots, weights, item * width, stop, product)
