"""The buffers in which SMO works. Each has a column for each variable, padded to whole vectors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.compiled.jit import Array1D, Array2D, Real, inner
from widemargin.compiled.state import COEF, GROUP, LOWER, UPPER

# The rows of `Workspace.table`.
NEG_GRADS = 0  # relative to about the group's bias, so that float32 spends its digits on m − M
LAST_NEG_GRADS = 1  # as they were at the last momentum step
DIAGONAL = 2
# The remaining rows are masks that are added to a score: 0 for a member, and else EXCLUDED.
UNCACHED = 3  # the variables whose kernel rows are not computed yet
I_UP = 4  # this row is for the first group, and the next is for the second
I_LOW = 6  # likewise
N_TABLE_ROWS = 8
EXCLUDED = -np.inf


class Workspace(NamedTuple):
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
