"""From the caller's data to a learning problem: rows, a target, and a way to split them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from widemargin.recipe import cells, dates
from widemargin.recipe.columns import Column, Kind, describe, read_values
from widemargin.recipe.encoding import Encoder
from widemargin.recipe.inputs import as_labelled, as_values, column_names, find_columns, listed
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
    notes: list[str]

    @classmethod
    def read(cls, X: Any, y: Any, groups: Any, order: Any, options: Options) -> "Problem":
        """Read the arguments of `widemargin.train`."""
        data, labels = as_labelled(X, y)
        n_rows = data.shape[0]
        order = None if order is False else order
        if n_rows == 0:
            raise ValueError("There are no rows to learn from.")
        if groups is not None and order is not None:
            raise ValueError("Folds can keep groups together or follow time, but not both.")
        layout = _layout(data, options)
        notes = []
        guide = _Guide(data, layout, n_rows, options)
        groups = None if groups is None else guide.groups(groups)
        times = None if order is None else guide.times(order)
        if isinstance(layout, TableLayout):
            if not isinstance(y, str):
                notes += _leave_out_target(layout, data, labels, bool(getattr(y, "name", None)))
            _check_some_use(layout)

        target = Target.infer(labels, options.task, layout.decimal)
        options.check_task(target.task, target.name)
        values, _ = target.read(labels)
        kept = np.flatnonzero(~np.isnan(values))
        if target.task == "regression" and (len(kept) == 0 or np.ptp(values[kept]) == 0):
            raise ValueError(f"The target {target.name!r} has the same value in every row.")
        values = values[kept].astype(int if target.classes else float)
        groups, times = (None if part is None else part[kept] for part in (groups, times))
        splitter = Splitter(values, bool(target.classes), groups, times, options.random_state)
        if len(kept) < n_rows:
            notes.append(
                f"{n_rows - len(kept):,} of {n_rows:,} rows have no {target.name!r} "
                "and are left out."
            )
        return cls(layout, target, layout.read(data)[kept], values, kept, splitter, options, notes)

    @property
    def text_is_optional(self) -> bool:
        """Whether there is free text, and something else to learn from too."""
        columns = self.layout.columns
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
        decimal, day_first = self.layout.decimal, self.options.day_first
        kind: Kind = "date" if dates.spelled_out(cells.text(series)).any() else "number"
        clock = describe(series, kind, first=False, decimal=decimal, day_first=day_first)
        times = read_values(clock, series, decimal, 1)
        if np.isnan(times).any():
            row = int(np.isnan(times).argmax())
            raise ValueError(
                f"The folds follow {series.name!r}, but row {row + 1} has no date or number there."
            )
        # The future lies beyond every training row's time, where a kernel knows nothing.
        if column and column.kind == "date":
            column.parts = column.parts[1:]
            column.note = "it orders the rows"
        elif column:
            column.kind, column.note = "id", "it orders the rows"
        return times

    def _find(self, guide: Any, name: str) -> tuple[pl.Series, Column | None]:
        if not isinstance(guide, str):
            return as_values(guide, name, self.n_rows), None
        (name,) = find_columns([guide], column_names(self.data))
        return self.data[name], self.layout.columns[self.data.columns.index(name)]


def _layout(data: Any, options: Options) -> TableLayout | MatrixLayout:
    if isinstance(data, pl.DataFrame):
        return TableLayout.infer(data, options.columns or {}, options.decimal, options.day_first)
    if options.columns:
        raise ValueError("Only a table has columns that can be named.")
    return MatrixLayout.infer(data)


def _leave_out_target(
    layout: TableLayout, table: pl.DataFrame, y: pl.Series, named: bool
) -> list[str]:
    """Ignore a target that is still among the features, where it would score perfectly.

    A column of the target's name but with other values may be a true feature, such as today's
    price where `y` is tomorrow's. For that, return a note.
    """
    for column, series in zip(layout.columns, table, strict=True):
        declared = column.lenient
        if declared or column.kind == "ignore" or (named and column.name != y.name):
            continue
        if _same_cells(series, y) or (named and column.kind == "category" and _recodes(series, y)):
            column.kind, column.note = "ignore", "it is the target"
        elif named:
            return [
                f"X has a column {y.name!r}, the target's name. If the target is made from it, "
                "drop it, or the scores mean nothing."
            ]
    return []


def _recodes(first: pl.Series, second: pl.Series) -> bool:
    n_pairs = pl.DataFrame({"first": first, "second": second}).n_unique()
    return n_pairs == first.n_unique() == second.n_unique()


def _same_cells(first: pl.Series, second: pl.Series) -> bool:
    if first.dtype.is_numeric() and second.dtype.is_numeric():
        return first.cast(pl.Float64).equals(second.cast(pl.Float64))
    return first.cast(pl.String).equals(second.cast(pl.String))


def _check_some_use(layout: TableLayout) -> None:
    if not any(column.width or column.kind in ("category", "text") for column in layout.columns):
        reasons = [f"{column.name}: {column.note}" for column in layout.columns]
        raise ValueError(
            f"No column can be learned from ({listed(reasons)}). --column NAME=KIND overrides this."
        )
