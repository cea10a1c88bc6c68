"""The bookkeeping between two rounds of SMO, for which NumPy would take many calls and copies."""

from __future__ import annotations

import numpy as np

from widemargin.compiled.jit import Array1D, Array2D, loop
from widemargin.compiled.state import COEF, ERROR, LOWER, N_FIELDS, NEG_GRAD, ROW_SCALE, UPPER


@loop(nogil=False)
def take(state: Array2D[np.float64], positions: Array1D[np.intp], out: Array2D[np.float64]) -> None:
    """Set `out` to ``state[:, positions]``."""
    for field in range(N_FIELDS):
        for k in range(len(positions)):
            out[field, k] = state[field, np.uintp(positions[k])]


@loop(nogil=False)
def list_free(state: Array2D[np.float64], among: Array1D[np.intp], out: Array1D[np.intp]) -> int:
    """List those of some variables that are strictly between their bounds. Return their number."""
    count = 0
    for position in among:
        i = np.uintp(position)
        out[np.uintp(count)] = position
        count += (state[LOWER, i] < state[COEF, i]) & (state[COEF, i] < state[UPPER, i])
    return count


@loop(nogil=False)
def put_back(
    state: Array2D[np.float64],
    positions: Array1D[np.intp],
    subset: Array2D[np.float64],
    changes: Array1D[np.float64],
    others: Array1D[np.intp],
) -> None:
    """Copy a `subset` to its ascending `positions`, and add its move to `changes`.

    `others` gets the remaining positions, and has room for one more.
    """
    for k in range(len(positions)):
        i = np.uintp(positions[k])
        changes[i] += subset[COEF, k] - state[COEF, i]
        state[COEF, i] = subset[COEF, k]
        state[NEG_GRAD, i] = subset[NEG_GRAD, k]
        state[ERROR, i] = subset[ERROR, k]
    k = 0
    for position in range(state.shape[1]):
        others[np.uintp(position - k)] = position
        if k < len(positions):
            k += positions[np.uintp(k)] == position


@loop(nogil=False)
def list_moves(
    state: Array2D[np.float64],
    rows: Array1D[np.intp],
    changes: Array1D[np.float64],
    centres: Array1D[np.intp],
    weights: Array1D[np.float64],
) -> tuple[int, float]:
    """List the rows and changes of the variables that moved.

    Return their number, and the sum of the absolute changes times the row scales.
    """
    count, total = 0, 0.0
    for i in range(len(rows)):
        centres[np.uintp(count)], weights[np.uintp(count)] = rows[i], changes[i]
        count += changes[i] != 0
        total += abs(changes[i]) * state[ROW_SCALE, i]
    return count, total


@loop(nogil=False)
def subtract_sums(
    state: Array2D[np.float64],
    positions: Array1D[np.intp],
    rows: Array1D[np.intp],
    sums: Array1D[np.float64],
    error: float,
) -> None:
    """Lower some variables' negative gradient by `sums`, which has an item for each distinct row.

    Their bound on its error grows by `error`.
    """
    k, last_row = -1, -1
    for position in positions:
        i = np.uintp(position)
        k += rows[i] != last_row
        last_row = rows[i]
        state[NEG_GRAD, i] -= sums[np.uintp(k)]
        state[ERROR, i] += error
