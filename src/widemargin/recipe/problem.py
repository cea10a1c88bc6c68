"""A learning problem: typed rows that are not yet encoded, a target, and a way to split them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.model_selection.splitters import duplicate_groups
from widemargin.recipe.options import Options
from widemargin.recipe.splits import Splitter
from widemargin.tables import AnySchema, Column, Encoder, Rows, Target
from widemargin.tables.identifiers import are_times
from widemargin.tables.scaling import Method, outlying

# A quantity with this correlation to a time has a trend, which the model is left to follow.
TREND = 0.5
# Rows that are alike apart from their text are copies if this share have the same target too.
COPIES_AGREE = 0.95
# A number is an outlier if it lies beyond other rows' range by more than this share of that range.
OUTLIER_MARGIN = 0.5


@dataclass
class Problem:
    """The rows that have a target and a weight. `reading.read_problem` makes one.

    Attributes
    ----------
    data : table or matrix
        The caller's, whole.
    schema : Schema or MatrixSchema
    target : Target
    y : ndarray of shape (n_rows,)
        Each row's quantity, or the position of its class. For anomalies, 1.
    weights : ndarray of shape (n_rows,) or None
    positions : ndarray of shape (n_rows,)
        Where each row stands in `data`.
    options : Options
    notes : list of str
        Decisions that the user should know of. Later steps add to it.
    weights_column : str or None
        The column that the weights came from, which test rows may have too.
    rows : Rows
    splitter : Splitter
    is_outlier : ndarray of shape (n_rows,)
        These rows are fitted, but set no feature's scale. See `mark_outliers`.
    """

    data: Any
    schema: AnySchema
    target: Target
    y: np.ndarray
    weights: np.ndarray | None
    positions: np.ndarray
    options: Options
    notes: list[str]
    weights_column: str | None = None
    rows: Rows = field(init=False)
    splitter: Splitter = field(init=False)
    is_outlier: np.ndarray = field(init=False)

    def read_rows(self) -> None:
        """Set `rows`, from the columns that the schema uses now."""
        self.rows = self.schema.read(self.data, strict=True)[self.positions]
        self.is_outlier = np.zeros(len(self.rows), bool)

    def mark_outliers(self, tuned_on: np.ndarray) -> None:
        """Mark the other rows that lie far outside those on which the parameters were tuned.

        One such number would change its column's scale, and the parameters would no longer suit.
        """
        others = np.setdiff1d(np.arange(len(self.y)), tuned_on)
        numbers = self.rows.numbers
        self.is_outlier[others] = outlying(numbers[others], numbers[tuned_on], OUTLIER_MARGIN)

    @property
    def used_columns(self) -> list[Column]:
        """The columns of a table that give features."""
        columns = self.schema.columns
        return [each for each in columns if each.width or each.has_terms or each.kind == "category"]

    @property
    def text_is_optional(self) -> bool:
        """Whether there is free text, and something else to learn from too."""
        return len({column.has_terms for column in self.used_columns}) == 2

    def weights_of(self, rows: np.ndarray) -> np.ndarray:
        """The weights of some rows, which are 1 unless the caller gave any."""
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]

    def class_totals(self, rows: np.ndarray) -> np.ndarray:
        """The weight of each class among some rows."""
        return np.bincount(self.y[rows], self.weights_of(rows), len(self.target.classes))

    def with_duplicates(self, groups: np.ndarray | None) -> np.ndarray:
        """A number for each row, which it shares with its duplicates and with its group."""
        joined = duplicate_groups(self._cells(with_text=not self._copies_differ_in_text()), groups)
        return np.arange(len(self.y)) if joined is None else joined

    def _copies_differ_in_text(self) -> bool:
        """Whether rows repeat, target and all, but for free text, as in a join with comments."""
        if not self.text_is_optional:
            return False
        first = duplicate_groups(self._cells(with_text=False))
        if first is None:
            return False
        repeats = first != np.arange(len(first))
        return bool(np.mean(self.y[repeats] == self.y[first[repeats]]) >= COPIES_AGREE)

    def _cells(self, *, with_text: bool) -> Any:
        """A matrix whose rows are equal where the rows of the table are."""
        if sparse.issparse(self.rows.numbers):
            return self.rows.numbers
        columns = self.rows.words.values()
        codes = [words.codes for words in columns if with_text or words.texts is None]
        cells = np.column_stack([self.rows.numbers, *codes]).astype(float)
        return np.where(np.isnan(cells), np.nanmin(cells, initial=0) - 1, cells)

    def encoder(self, rows: np.ndarray, method: Method, use_text: bool) -> Encoder:
        """An encoder fitted to some of the rows."""
        shift_matters = self.options.kernel in ("poly", "sigmoid")
        encoder = Encoder.fit(
            self.schema,
            self.rows[rows],
            method,
            use_text=use_text,
            shift_matters=shift_matters,
            mark_new=self.target.task == "anomaly",
            times=self._trendless_times(rows),
            is_outlier=self.is_outlier[rows],
        )
        if not (len(encoder.fill) or any(words.terms for words in encoder.vocabularies)):
            raise ValueError("There is nothing to learn from: no two rows share a word or a level.")
        return encoder

    def _trendless_times(self, rows: np.ndarray) -> list[int]:
        """The positions of the dates and years along which a model has nothing to extrapolate."""
        is_anomaly = self.target.task == "anomaly"  # A year that is far out must stay so.
        if is_anomaly or self.options.kernel == "linear" or not self.schema.columns:
            return []
        names = self.schema.number_names
        found = []
        for column in self.used_columns:
            if column.kind == "date" and "time" in column.parts:
                found.append(names.index(column.name))
        found += [at for at, values in enumerate(self.rows.numbers.T) if are_times(values)]
        if self.target.classes:
            return sorted(set(found))
        y = self.y[rows]
        return [at for at in sorted(set(found)) if not _has_trend(self.rows.numbers[rows, at], y)]


def _has_trend(times: np.ndarray, y: np.ndarray) -> bool:
    known = ~np.isnan(times)
    if not known.any() or np.ptp(times[known]) == 0 or np.ptp(y[known]) == 0:
        return False
    return bool(abs(np.corrcoef(times[known], y[known] / np.abs(y).max())[0, 1]) >= TREND)
