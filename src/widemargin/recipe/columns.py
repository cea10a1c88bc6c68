"""What each column of a table is, and how its cells become numbers or words.

Nothing here looks at the target, and nothing here is a statistic that enters the features: those
are fitted on the training rows alone, in `encoding`.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl

from widemargin.recipe import cells, dates
from widemargin.recipe.dates import DatePart
from widemargin.recipe.inputs import listed

Kind = Literal["number", "category", "date", "text", "id", "ignore"]

# A column with no more values than this is a fine category, whatever its cells look like.
FEW_VALUES = 10
# With this share of numbers or dates, the column's other cells are typing mistakes.
NEARLY_ALL = 0.9
# So many different words among numbers are a table's own spellings of "missing".
MAX_PLACEHOLDERS = 3

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key)\W*$|^id[\W_])|[a-z](Id|ID)$")
_DATE_NAME = re.compile(r"(?i:(^|[\W_])date($|[\W_]))|[a-z]Date$")
_COUNTER_NAME = re.compile(
    r"(?i:(^|[\W_])(no|nr|num|number|index|row)\W*$|^(unnamed\b.*|#|)$)|[a-z](No|Number)$"
)


@dataclass
class Column:
    """One column of the training table.

    Attributes
    ----------
    name : str
    kind : {"number", "category", "date", "text", "id", "ignore"}
    note : str
        Why it is of that kind, where that is not obvious.
    unit : str
        What is written beside the numbers, such as "kg".
    lenient : bool
        Whether cells that are not numbers or dates count as missing instead of being refused.
    match_case : bool
        Whether categories that differ in letter case are different.
    day_first : bool or None
        How to read 03/04/2024 in a file whose other dates do not settle it.
    parts : list of str
        What a date is turned into: the time itself, and its place in each cycle.
    placeholders : list of str
        The words, such as "refused", that stood among the numbers in training and mean missing.
    """

    name: str
    kind: Kind
    note: str = ""
    unit: str = ""
    lenient: bool = False
    match_case: bool = False
    day_first: bool | None = None
    parts: list[DatePart] = field(default_factory=list)
    placeholders: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        """How many columns of numbers it gives."""
        if self.kind == "date":
            return sum(1 if part == "time" else 2 for part in self.parts)
        return int(self.kind == "number")


def describe(
    series: pl.Series,
    kind: Kind | None,
    *,
    first: bool,
    decimal: str | None,
    day_first: bool | None,
) -> Column:
    """Work out a column from its cells; `kind` overrides the guess. `first` is its position."""
    column = Column(series.name, kind or "ignore", "as asked" if kind else "", lenient=bool(kind))
    if kind in ("id", "ignore"):
        return column
    if not cells.is_supported(series):
        return Column(series.name, "ignore", f"cells of type {series.dtype} are not supported")
    values = cells.plain_numbers(series, decimal or ".")
    named_as_date = kind is None and _DATE_NAME.search(series.name)
    if values is not None and kind in (None, "number") and not named_as_date:
        return column if kind else _describe_numbers(column, values, first)
    tidy = cells.text(series)
    column.unit = cells.common_unit(tidy)
    column.match_case = cells.case_matters(tidy)
    if kind is None:
        column = _describe_text(column, series.dtype, tidy, first, decimal)
    if column.kind == "date":
        column.day_first = dates.day_comes_first(tidy, day_first)
        column.parts = dates.useful_parts(dates.days(tidy, column.day_first))
    # In a declared column stray cells count as missing, which must not lose all of it unseen.
    declared = kind in ("number", "date") and tidy.count()
    if declared and np.isnan(read_values(column, series, decimal, 1)).all():
        raise ValueError(
            f"Column {column.name!r} should hold {kind}s, but it has none. Its first value is "
            f"{tidy.drop_nulls()[0]!r}."
        )
    return column


def read_values(
    column: Column, series: pl.Series, decimal: str | None, first_row: int
) -> np.ndarray:
    """A number or date column as floats, NaN where missing. Errors count from `first_row`."""
    mark = decimal or "."
    if column.kind == "number" and decimal != ".":
        mark = cells.column_decimal_mark(series, decimal)
    values = cells.plain_numbers(series, mark) if column.kind == "number" else None
    if values is not None:
        wrong = np.isinf(values)
    else:
        tidy = cells.text(series)
        if column.kind == "date":
            values = dates.days(tidy, dates.day_comes_first(tidy, column.day_first))
        else:
            values = cells.numbers(tidy, cells.column_decimal_mark(series, decimal), column.unit)
        filled = ~tidy.is_in(column.placeholders).fill_null(True).to_numpy()
        wrong = filled & ~np.isfinite(values)
    if wrong.any() and not column.lenient:
        row = int(wrong.argmax())
        raise ValueError(
            f"Column {column.name!r} holds {column.kind}s, but row {first_row + row} has "
            f"{str(series[row])!r}. Correct or empty the cell, or train with --column "
            f"'{column.name}={column.kind}' to count such cells as missing."
        )
    return np.where(wrong, np.nan, values)


def _describe_numbers(column: Column, values: np.ndarray, first: bool) -> Column:
    present = _present(values)
    distinct = len(np.unique(present))
    if distinct == 0:
        return replace(column, kind="ignore", note="empty")
    if distinct == 1 and len(present) == len(values):
        return replace(column, kind="ignore", note="the same in every row")
    if (present == present.round()).all():
        if _is_named_id(column.name, distinct, len(values)):
            return replace(column, kind="id", note="named like one, and most values differ")
        if _ID_NAME.search(column.name):
            return replace(column, kind="category", note="named like a code")
        low, high = present.min(), present.max()
        if first and low in (0, 1) and FEW_VALUES < distinct == len(values) == high - low + 1:
            return replace(column, kind="id", note="it numbers the rows")
    return replace(column, kind="number")


def _describe_text(
    column: Column, dtype: pl.DataType, tidy: pl.Series, first: bool, decimal: str | None
) -> Column:
    present = tidy.drop_nulls()
    distinct = cells.keys(present, match_case=column.match_case).n_unique()
    if distinct == 0:
        return replace(column, note="empty")
    if distinct == 1 and len(present) == len(tidy):
        return replace(column, note="the same in every row")
    if dtype in (pl.Categorical, pl.Enum):
        return replace(column, kind="category")
    if _holds_dates(column.name, tidy):
        return replace(column, kind="date")
    values = cells.numbers(tidy, cells.decimal_mark([tidy], decimal) or ".", column.unit)
    others = tidy.filter(np.isnan(values)).drop_nulls()
    if others.is_empty():
        return _describe_numbers(column, values, first)
    if _is_named_id(column.name, distinct, len(tidy)):
        return replace(column, kind="id", note="named like one, and most values differ")
    if len(np.unique(_present(values))) > FEW_VALUES:
        is_word = ~others.str.contains(r"(?i)\d|^[-+]?(inf|infinity|∞)$")
        words = others.filter(is_word).unique(maintain_order=True).to_list()
        if len(words) > MAX_PLACEHOLDERS:
            words = []
        # A value beyond a limit of detection ("<0.5") is no number, but it belongs among numbers.
        strays = others.filter(~(others.str.contains(r"^[<>≤≥~]") | others.is_in(words)))
        if len(strays) <= (1 - NEARLY_ALL) * len(present):
            note = f"{listed(words)} taken as missing" if words else ""
            return replace(column, kind="number", note=note, placeholders=words)
    mostly_differ = distinct > max(len(tidy) / 2, 2 * FEW_VALUES)
    several_words = np.mean(present.str.count_matches(" ").to_numpy()) >= 1.5
    if several_words and (mostly_differ or distinct > 10 * FEW_VALUES):
        return replace(column, kind="text")
    if mostly_differ:
        return replace(column, kind="id", note="most values differ, and they are not numbers")
    return replace(column, kind="category")


def _holds_dates(name: str, tidy: pl.Series) -> bool:
    """Bare numbers are dates only where the column's name or most of its other cells say so."""
    readable = ~np.isnan(dates.days(dates.sample(tidy), None))
    if readable.mean() < NEARLY_ALL:
        return False
    return bool(_DATE_NAME.search(name) or dates.spelled_out(tidy).mean() >= 0.5)


def _present(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _is_named_id(name: str, distinct: int, n_rows: int) -> bool:
    if _ID_NAME.search(name) and distinct > n_rows / 2:
        return True
    named = _ID_NAME.search(name) or _COUNTER_NAME.search(name)
    return bool(named) and distinct > max(n_rows / 3, FEW_VALUES)
