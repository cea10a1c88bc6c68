"""The kinds of data that the recipe takes, each brought to a Polars frame or a matrix."""

import difflib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from widemargin.tables.libsvm import IndexedRows

Matrix = Any  # A NumPy array or a SciPy CSR array, of shape (n_rows, n_features).


def as_data(X: Any) -> pl.DataFrame | IndexedRows | Matrix:
    """A Polars frame if `X` has named or non-numeric columns, else a matrix."""
    if isinstance(X, str | os.PathLike):
        raise ValueError("X must be rows, not a file's name. widemargin.io.read_data reads a file.")
    if isinstance(X, IndexedRows):
        return X
    if sparse.issparse(X):
        return sparse.csr_array(X, dtype=np.float64)
    if isinstance(X, Mapping) or hasattr(X, "iloc"):
        if getattr(X, "ndim", 2) != 2:
            raise ValueError(
                "X must be a table, not a series: use X.to_frame() for a column, and "
                "X.to_frame().T for a row."
            )
        if isinstance(X, Mapping) and X and not any(map(_is_sequence, X.values())):
            return as_data([X])  # One record.
        return _frame([_column(values, str(name)) for name, values in X.items()])
    if isinstance(X, pl.LazyFrame):
        return as_data(X.collect())
    if hasattr(X, "__arrow_c_stream__") and hasattr(X, "schema"):  # Polars, PyArrow and others.
        return pl.DataFrame([as_series(series, series.name) for series in pl.DataFrame(X)])
    if isinstance(X, list) and X and isinstance(X[0], Mapping):
        names = dict.fromkeys(name for record in X for name in record)
        return as_data({name: [record.get(name) for record in X] for name in names})
    array = np.asarray(_unmasked(X))
    if array.ndim != 2:
        raise ValueError(f"X must have rows and columns, but its shape is {array.shape}.")
    if array.dtype.kind in "biuf":
        return array
    return _frame([as_series(c, n) for c, n in zip(array.T, unnamed(array.shape[1]), strict=True)])


def as_series(values: Any, name: str) -> pl.Series:
    """One column as a Polars series. Columns of mixed types become text."""
    name = plain_name(name)
    if isinstance(values, pl.Series):
        values = values.alias(name)
        return values.dt.total_microseconds() / 1e6 if values.dtype == pl.Duration else values
    # pandas goes by way of NumPy, since Polars' own route needs PyArrow.
    dtype = getattr(values, "dtype", None)
    if hasattr(values, "iloc") and not (isinstance(dtype, np.dtype) and dtype.kind != "O"):
        values = values.astype(object).where(values.notna(), None)
    array = np.asarray(_unmasked(values), dtype=None if hasattr(values, "__array__") else object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name!r} must be one column, but its shape is {array.shape}.")
    if array.dtype.kind in "biuf":
        return pl.Series(name, array, nan_to_null=True)
    if array.dtype.kind == "M":
        return pl.Series(name, array.astype("datetime64[us]"))
    if array.dtype.kind == "m":
        return pl.Series(name, array / np.timedelta64(1, "s"), nan_to_null=True)
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in array]
    cells = [None if isinstance(cell, float) and np.isnan(cell) else cell for cell in cells]
    types = {type(cell) for cell in cells if cell is not None}
    if types in ({bool}, {int}, {float}, {int, float}):
        return pl.Series(name, cells, strict=False)
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)


def as_labelled(X: Any, y: Any) -> tuple[Any, pl.Series]:
    """The rows, as from `as_data`, and the target: one value for each row, or a column's name."""
    data = as_data(X)
    if isinstance(y, str):
        data, y = take_column(data, y)
    if data.shape[1] == 0:
        raise ValueError("There is no column other than the target.")
    return data, as_values(y, str(getattr(y, "name", None) or "target"), data.shape[0])


def as_values(values: Any, name: str, n_rows: int) -> pl.Series:
    """A series that must have one value for each row."""
    series = as_series(values, name)
    if len(series) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but {series.name} has {len(series):,}.")
    return series.cast(pl.Float64) if series.dtype.is_float() else series


def take_column(data: Any, name: str) -> tuple[pl.DataFrame, pl.Series]:
    """A table without the named column, and that column."""
    (name,) = find_columns([name], column_names(data))
    return pl.DataFrame([series for series in data if series.name != name]), data[name]


def column_names(data: Any) -> list[str]:
    """The names of the columns of what `as_data` returned, which must be a table."""
    if not isinstance(data, pl.DataFrame):
        raise ValueError("Only a table has columns that can be named.")
    return data.columns


def plain_name(name: str) -> str:
    """Polars takes "*" and "^…$" for patterns, so these gain a space, which matching overlooks."""
    return f"{name} " if name == "*" or (name[:1], name[-1:]) == ("^", "$") else name


def unnamed(count: int) -> list[str]:
    """The names given to columns that have none."""
    return [f"column{number}" for number in range(1, count + 1)]


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """The name in `names` of each wanted column, overlooking case, spaces and underscores."""
    exact, claimed = set(names), set(wanted)
    if claimed <= exact:
        return list(wanted)
    loose: dict[str, list[str]] = {}
    for name in names:
        if name not in claimed:
            loose.setdefault(_fold(name), []).append(name)
    found = [[name] if name in exact else loose.get(_fold(name), []) for name in wanted]
    missing = [name for name, hits in zip(wanted, found, strict=True) if len(hits) != 1]
    if missing:
        near = difflib.get_close_matches(missing[0], [n for n in names if n not in claimed], n=1)
        raise ValueError(
            f"There is no column {listed(missing)}. "
            + (f"Is it {near[0]!r}? " if near else "")
            + f"The columns are {listed(names, 20)}."
        )
    return [hits[0] for hits in found]


def listed(values: Sequence[Any], limit: int = 5) -> str:
    """The first few values, quoted, for a message."""
    shown = ", ".join(repr(value) for value in values[:limit])
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"


def _is_sequence(values: Any) -> bool:
    return isinstance(values, Sized) and not isinstance(values, str)


def _unmasked(values: Any) -> Any:
    """NumPy's conversion would drop a mask, and expose the values under it."""
    if not np.ma.is_masked(values):
        return values
    return np.where(values.mask, np.nan if values.dtype.kind in "biuf" else None, values.data)


def _fold(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", name).casefold())


def _column(values: Any, name: str) -> pl.Series:
    """A feature column. One that pandas calls a category stays one, even if it holds numbers."""
    series = as_series(values, name)
    if str(getattr(values, "dtype", "")) == "category":
        return series.cast(pl.String).cast(pl.Categorical)
    return series


def _frame(columns: list[pl.Series]) -> pl.DataFrame:
    repeated = [name for name, count in Counter(c.name for c in columns).items() if count > 1]
    if repeated:
        raise ValueError(f"More than one column is called {listed(repeated)}.")
    if len({len(column) for column in columns}) > 1:
        raise ValueError("The columns of X differ in length.")
    return pl.DataFrame(columns)
