"""From the caller's data to a learning problem: rows, a target, and a way to split them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from widemargin.recipe import cells
from widemargin.recipe.columns import Column, Kind, describe, read_values
from widemargin.recipe.encoding import Encoder
from widemargin.recipe.inputs import as_data, as_series, find_columns, listed
from widemargin.recipe.layout import MatrixLayout, Rows, TableLayout
from widemargin.recipe.options import Options
from widemargin.recipe.scaling import Method
from widemargin.recipe.splits import Splitter
from widemargin.recipe.target import Target


@dataclass
class Problem:
    """The labelled rows, read but not yet encoded.

    Attributes
    ----------
    layout : TableLayout or MatrixLayout
    target : Target
    rows : Rows
    y : ndarray of shape (n_rows,)
        Each row's quantity, or the position of its class.
    positions : ndarray of shape (n_rows,)
        Where each row stands in the caller's data, which may also have unlabelled rows.
    splitter : Splitter
    options : Options
    notes : list of str
        Decisions that the user should know of. Later steps add to it.
    """

    layout: TableLayout | MatrixLayout
    target: Target
    rows: Rows
    y: np.ndarray
    positions: np.ndarray
    splitter: Splitter
    options: Options
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, X: Any, y: Any, groups: Any, order: Any, options: Options) -> "Problem":
        """Read the arguments of `widemargin.train`."""
        data: Any = as_data(X)
        n_rows = data.shape[0] if hasattr(data, "shape") else len(data)
        if hasattr(data, "shape") and data.shape[1] == 0:
            raise ValueError("There is no column to learn from, other than the target.")
        if n_rows == 0:
            raise ValueError("There are no rows to learn from.")
        if isinstance(y, str):
            (name,) = find_columns([y], _names(data))
            data, y = pl.DataFrame([series for series in data if series.name != name]), data[name]
        labels = as_target(y, n_rows)
        if groups is not None and order is not None:
            raise ValueError("Folds can keep groups together or follow time, but not both.")
        layout = _layout(data, options)
        rows_of = _Guide(data, layout, n_rows, options)
        groups = None if groups is None else rows_of.groups(groups)
        times = None if order is None else rows_of.times(order)
        if isinstance(layout, TableLayout):
            _check_some_use(layout)

        target = Target.infer(labels, options.task, getattr(layout, "decimal", None))
        options.check_task(target.task, target.name)
        values, _ = target.read(labels)
        kept = np.flatnonzero(~np.isnan(values))
        if target.task == "regression" and (len(kept) == 0 or np.ptp(values[kept]) == 0):
            raise ValueError(f"The target {target.name!r} has the same value in every row.")
        values = values[kept].astype(int if target.classes else float)
        groups, times = (None if guide is None else guide[kept] for guide in (groups, times))
        splitter = Splitter(values, bool(target.classes), groups, times, options.random_state)
        problem = cls(layout, target, layout.read(data)[kept], values, kept, splitter, options)
        if len(kept) < n_rows:
            problem.notes.append(
                f"{n_rows - len(kept):,} of {n_rows:,} rows have no {target.name!r} "
                "and are left out."
            )
        return problem

    @property
    def text_is_optional(self) -> bool:
        """Whether there is free text, and something else to learn from too."""
        columns = getattr(self.layout, "columns", [])
        others = any(column.width or column.kind == "category" for column in columns)
        return others and any(column.kind == "text" for column in columns)

    def encoder(self, rows: np.ndarray, method: Method, use_text: bool) -> Encoder:
        """An encoder fitted to some of the rows."""
        shift_matters = self.options.kernel in ("poly", "sigmoid")
        encoder = Encoder.fit(
            self.layout, self.rows[rows], method, use_text=use_text, shift_matters=shift_matters
        )
        if not (len(encoder.fill) or any(words.terms for words in encoder.vocabularies)):
            raise ValueError("There is nothing to learn from: no two rows share a word or a level.")
        return encoder


def as_target(y: Any, n_rows: int) -> pl.Series:
    """`y` as a named series with one value for each row."""
    labels = as_series(y, str(getattr(y, "name", None) or "target"))
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but {labels.name} has {len(labels):,}.")
    return labels.cast(pl.Float64) if labels.dtype.is_float() else labels


@dataclass
class _Guide:
    """Reads the column or array that the folds follow."""

    data: Any
    layout: TableLayout | MatrixLayout
    n_rows: int
    options: Options

    def groups(self, groups: Any) -> np.ndarray:
        series, column = self._find(groups, "groups")
        if column:  # Rows of new groups are what the model is for, so the group is no feature.
            column.kind, column.note = "id", "it holds the groups"
        tidy = cells.text(series)
        ranks = cells.keys(tidy, match_case=cells.case_matters(tidy)).rank("dense").to_numpy()
        return np.where(np.isnan(ranks), -1 - np.arange(self.n_rows), ranks).astype(int)

    def times(self, order: Any) -> np.ndarray:
        if order is True:
            return np.arange(self.n_rows, dtype=float)
        series, column = self._find(order, "order")
        decimal, day_first = getattr(self.layout, "decimal", None), self.options.day_first
        dates = cells.days(cells.text(series.head(50)), None)
        kind: Kind = "number" if np.isnan(dates).all() else "date"
        clock = describe(series, kind, first=False, decimal=decimal, day_first=day_first)
        times = read_values(clock, series, decimal, 1)
        for row in np.flatnonzero(np.isnan(times))[:1]:
            raise ValueError(
                f"The folds follow {series.name!r}, but row {row + 1} has no date or number there."
            )
        # The future lies beyond every training row's time, where a kernel knows nothing.
        if column and column.kind == "date":
            column.parts, column.note = column.parts[1:], "it orders the rows"
        elif column:
            column.kind, column.note = "id", "it orders the rows"
        return times

    def _find(self, guide: Any, name: str) -> tuple[pl.Series, Column | None]:
        if not isinstance(guide, str):
            return as_target(as_series(guide, name), self.n_rows), None
        (name,) = find_columns([guide], _names(self.data))
        assert isinstance(self.layout, TableLayout)
        return self.data[name], self.layout.columns[self.data.columns.index(name)]


def _names(data: Any) -> list[str]:
    if not isinstance(data, pl.DataFrame):
        raise ValueError("Only a table has columns that can be named.")
    return data.columns


def _layout(data: Any, options: Options) -> TableLayout | MatrixLayout:
    if isinstance(data, pl.DataFrame) or (options.columns and _names(data)):
        return TableLayout.infer(data, options.columns or {}, options.decimal, options.day_first)
    return MatrixLayout.infer(data)


def _check_some_use(layout: TableLayout) -> None:
    if not any(column.width or column.kind in ("category", "text") for column in layout.columns):
        reasons = [f"{column.name}: {column.note}" for column in layout.columns]
        raise ValueError(
            f"No column can be learned from ({listed(reasons)}). --column NAME=KIND overrides this."
        )
