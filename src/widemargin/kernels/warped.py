"""A kernel on features that are stretched in some parts of their range, and squeezed in others.

A warp g is continuous and piecewise linear, with g(0) = 0 so that sparse rows stay sparse. If its
slope goes from s[b] to s[b + 1] at the knot t[b], then

    2 g(x) = (s[0] + s[-1]) x + Σ_b (s[b + 1] − s[b]) (|x − t[b]| − |t[b]|).
"""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import namespace, take_columns, with_entries
from widemargin.kernels.base import KERNEL, POSITIONS, Kernel, TransformedKernel, checked_positions
from widemargin.rules import Rule


def _is_table(value: Any) -> bool:
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        return False
    is_table = array.dtype.kind in "iuf" and array.ndim == 2 and array.size > 0
    return is_table and bool(np.isfinite(array).all())


_TABLE: Rule = _is_table, "a table of finite numbers, with a row for each warped column"


class Warped(TransformedKernel):
    """A kernel on warped features, k(g(x), g(z)), with g piecewise linear in some columns.

    Parameters
    ----------
    kernel : Kernel
    columns : list of int
        The positions of the warped columns. The kernel sees the others as they are.
    knots : array-like of shape (n_columns, n_knots)
        The values, in ascending order, at which a column's slope changes.
    slopes : array-like of shape (n_columns, n_knots + 1)
        Its slope before the first knot, and after each.
    """

    rules: ClassVar = {"kernel": KERNEL, "columns": POSITIONS, "knots": _TABLE, "slopes": _TABLE}
    keeps_differences = False

    def __init__(self, kernel: Kernel, columns: Any, knots: Any, slopes: Any) -> None:
        self.kernel = kernel
        self.columns = columns
        self.knots = knots
        self.slopes = slopes

    def features(self, X: Any) -> Any:
        columns = checked_positions(self.columns, X.shape[1])
        knots, slopes = self.tables()
        if sp.issparse(X):
            entries = X.data.astype(np.float64)
            hits, at = _entries_in(X, columns)
            entries[hits] = warp(entries[hits], knots[:, at], slopes[:, at])
            return with_entries(X, entries)
        if isinstance(X, np.ndarray):
            return _interpolated(X, columns, knots, slopes)
        xp = namespace(X)
        knots, slopes = (xp.asarray(t, dtype=X.dtype, device=X.device) for t in (knots, slopes))
        both = xp.concat([X, warp(take_columns(X, columns), knots, slopes)], axis=1)
        return take_columns(both, self.order(X.shape[1]))

    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the knots and the slopes, with a column for each warped one."""
        knots, slopes = (np.array(table, np.float64) for table in (self.knots, self.slopes))
        if len(knots) != len(self.columns) or slopes.shape != (len(knots), knots.shape[1] + 1):
            raise ValueError(
                "The kernel's 'knots' and 'slopes' need a row for each of its 'columns', with one "
                "more slope than knots."
            )
        if (np.diff(knots) < 0).any():
            raise ValueError("Each row of the kernel's 'knots' must be in ascending order.")
        return knots.T, slopes.T

    def order(self, n_features: int) -> np.ndarray:
        """Return where each feature lies among the given ones, followed by the warped ones."""
        order = np.arange(n_features)
        columns = checked_positions(self.columns, n_features)
        order[columns] = n_features + np.arange(len(columns))
        return order


def warp(x: Any, knots: Any, slopes: Any) -> Any:
    """Return g(x) by the module's formula, in which b counts the rows of `knots` and `slopes`."""
    twice = x * (slopes[0, ...] + slopes[-1, ...])
    for b in range(knots.shape[0]):
        knot, bend = knots[b, ...], slopes[b + 1, ...] - slopes[b, ...]
        twice = twice + (abs(x - knot) - abs(knot)) * bend
    return twice / 2


def _interpolated(
    X: np.ndarray, columns: np.ndarray, knots: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """Warp NumPy rows between the values at the knots, which saves a pass for each knot."""
    heights = warp(knots, knots, slopes)
    given = X[:, columns].astype(np.float64, copy=False)
    inside = given.clip(knots[0], knots[-1])
    beyond = given - inside
    warped = beyond * np.where(beyond < 0, slopes[0], slopes[-1])
    for at in range(len(columns)):
        warped[:, at] += np.interp(inside[:, at], knots[:, at], heights[:, at])
    features = X.astype(np.float64)
    features[:, columns] = warped
    return features


def _entries_in(X: Any, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the entries of a CSR matrix that lie in `columns`, and the place of each in those."""
    hits = np.flatnonzero(np.isin(X.indices, columns))
    by_position = np.argsort(columns, kind="stable")
    # Of a column that is listed twice the last warp counts, as it does in dense rows.
    return hits, by_position[np.searchsorted(columns[by_position], X.indices[hits], "right") - 1]
