"""A line or a plane through the user's columns, and the rows that lie along it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import take_rows, to_dense
from widemargin.explain import importance
from widemargin.explain.feature_groups import column_names
from widemargin.tables import Table, as_cells
from widemargin.unwrap import Unwrapped

RANKED_ROWS = 40  # enough to tell which two features matter most
GRID_VALUES = 1 << 22  # in the rows that are made at one time


class Slice:
    """One or two columns of X that vary, while the others stay at the values of one row."""

    def __init__(self, model: Unwrapped, X: Any, features: Any, at: Any) -> None:
        self.X = X
        self._names = column_names(model, X)
        self.columns = self._choose(model) if features is None else self._find(features)
        self.names = [self._names[column] for column in self.columns]
        self.points = np.column_stack([self._numbers(column) for column in self.columns])
        self.n_fixed = X.shape[1] - len(self.columns)
        self.origin = self._typical_row() if at is None else self._given_row(at)

    def evaluate(self, function: Callable[[Any], np.ndarray], points: np.ndarray) -> np.ndarray:
        """Apply a function of the user's rows to points of shape (n_points, len(columns))."""
        width = self.origin.nnz + 2 if sp.issparse(self.origin) else self.X.shape[1]
        size = GRID_VALUES // width + 1
        parts = np.split(points, range(size, len(points), size))
        return np.concatenate([function(self._rows(part)) for part in parts])

    def _rows(self, points: np.ndarray) -> Any:
        rows = take_rows(self.origin, np.zeros(len(points), np.intp))
        if not sp.issparse(rows):
            return _with_columns(rows, dict(zip(self.columns, points.T, strict=True)))
        chosen = sp.eye_array(rows.shape[1], format="csr")[self.columns]
        return rows - rows @ chosen.T @ chosen + sp.csr_array(points) @ chosen

    def _choose(self, model: Unwrapped) -> list[int]:
        """Return the columns of numbers, or the two of them that matter most."""
        X = self.X
        usable = [at for at in range(X.shape[1]) if sp.issparse(X) or _is_number(_column(X, at))]
        if model.feature_sources is not None:  # A table model ignores ids and its target.
            read = set(model.feature_sources)
            usable = [at for at in usable if self._names[at] in read] or usable
        if not usable:
            raise ValueError("X has no column of numbers to draw along.")
        if len(usable) <= 2:
            return usable
        ranking = importance(model, X, max_rows=RANKED_ROWS)
        weights = dict(zip(ranking.feature_names, ranking.values, strict=True))
        ranked = sorted(usable, key=lambda at: -weights.get(self._names[at], 0))
        # A flag draws as two stripes of points, so quantities come first.
        varied = [at for at in ranked[:20] if len(np.unique(self._numbers(at))) > 2]
        return (varied if len(varied) > 1 else ranked)[:2]

    def _find(self, features: Any) -> list[int]:
        asked: list[Any] = [features] if np.isscalar(features) else list(features)
        columns = [self._names.index(name) if name in self._names else name for name in asked]
        for column in columns:
            if not (isinstance(column, Integral) and 0 <= int(column) < len(self._names)):
                raise ValueError(f"features has {column!r}, which is not a column of X.")
        if len(columns) not in (1, 2) or len(set(columns)) < len(columns):
            raise ValueError(f"features must name one column or two different ones; got {asked}.")
        return columns

    def _numbers(self, column: int) -> np.ndarray:
        values = _column(self.X, column)
        if not _is_number(values):
            raise ValueError(f"Column {self._names[column]!r} does not hold numbers.")
        return values.astype(float)

    def _typical_row(self) -> Any:
        """Return one row of each column's median, or of its commonest value if not a number."""
        X = self.X
        if sp.issparse(X):
            medians = np.zeros((1, X.shape[1]))
            common = np.flatnonzero(_mostly_filled(X))
            medians[0, common] = np.median(to_dense(X[:, common]), axis=0)
            return sp.csr_array(medians)
        row = take_rows(X, np.zeros(1, np.intp))
        columns = {at: _column(X, at) for at in range(X.shape[1])}
        places = {at: np.array([_typical_position(values)]) for at, values in columns.items()}
        if not hasattr(X, "columns"):
            return _with_columns(row, {at: X[place, at] for at, place in places.items()})
        cells = {at: take_rows(X[X.columns[at]], place) for at, place in places.items()}
        return _with_columns(row, {at: getattr(cell, "array", cell) for at, cell in cells.items()})

    def _given_row(self, at: Any) -> Any:
        row = at if hasattr(at, "columns") or sp.issparse(at) else np.atleast_2d(at)
        same_form = hasattr(row, "columns") == hasattr(self.X, "columns")
        if row.shape != (1, self.X.shape[1]) or not same_form:
            raise ValueError("at must be a row's position, or one row in the form of X.")
        return sp.csr_array(row) if sp.issparse(row) else row


def _mostly_filled(X: Any) -> np.ndarray:
    return 2 * np.bincount(X.indices, minlength=X.shape[1]) >= X.shape[0]


def _column(X: Any, at: int) -> np.ndarray:
    if sp.issparse(X):
        return to_dense(X[:, [at]])[:, 0]
    return np.asarray(X[X.columns[at]] if hasattr(X, "columns") else X[:, at])


def _is_number(values: np.ndarray) -> bool:
    if values.dtype.kind == "O":
        return all(isinstance(value, int | float) for value in values)
    return values.dtype.kind in "biuf"


def _typical_position(values: np.ndarray) -> int:
    """A value that occurs is taken, so that a code stays a code and a column keeps its type."""
    if _is_number(values):
        numbers = values.astype(float)
        return int(np.argsort(numbers)[(np.isfinite(numbers).sum() - 1) // 2])
    words = [str(value) for value in values]
    return words.index(Counter(words).most_common(1)[0][0])


def _with_columns(rows: Any, columns: dict[int, Any]) -> Any:
    if isinstance(rows, Table):
        return rows.with_columns(as_cells(new, rows.columns[at]) for at, new in columns.items())
    if hasattr(rows, "with_columns"):
        import polars as pl

        return rows.with_columns(pl.Series(rows.columns[at], new) for at, new in columns.items())
    if hasattr(rows, "iloc"):
        rows = rows.reset_index(drop=True)
        for at, new in columns.items():
            rows.isetitem(at, new)
        return rows
    rows = rows.astype(float if rows.dtype.kind in "biuf" else object)
    for at, new in columns.items():
        rows[:, at] = new
    return rows
