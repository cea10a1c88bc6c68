"""In regression, a row has two variables, its *twins*. They lie side by side in every array.

Kernel values belong to rows, so each is computed once for both twins.
"""

from __future__ import annotations

import numpy as np


def starts_a_row(rows: np.ndarray) -> np.ndarray:
    """Tell which variables are the first of their row, given each variable's row."""
    is_first = np.ones(len(rows), bool)
    is_first[1:] = rows[1:] != rows[:-1]
    return is_first


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """Return each row once, and an index that gives every variable its row's item."""
    is_first = starts_a_row(rows)
    if is_first.all():
        return rows, slice(None)
    return rows[is_first], is_first.cumsum() - 1


def merge_twins(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add up the weights of a row's two variables, and drop the rows of weight 0."""
    starts = np.flatnonzero(starts_a_row(rows))
    if len(starts) < len(rows):
        rows = rows[starts]
        weights = np.add.reduceat(weights, starts)
    kept = np.flatnonzero(weights)
    return rows[kept], weights[kept]
