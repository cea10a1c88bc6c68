"""Whatever a caller holds rows in, brought to a table or a matrix.

pandas, Polars and Arrow are known by their protocols, so none is imported for the asking, and none
is made to compute: Polars' threads do not survive a fork.
"""

import os
from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.tables.cells import Cells, Notation
from widemargin.tables.libsvm import IndexedRows
from widemargin.tables.names import check_width, unnamed
from widemargin.tables.table import Table

Matrix = Any  # A NumPy array or a SciPy CSR array, of shape (n_rows, n_features).


def as_data(X: Any) -> Table | IndexedRows | Matrix:
    """Return a table if `X` has named or non-numeric columns, and else a matrix."""
    if isinstance(X, Table | IndexedRows):
        return X
    if isinstance(X, str | os.PathLike):
        raise ValueError("X must be rows, not a file's name. widemargin.io.read_data reads a file.")
    if sparse.issparse(X):
        return sparse.csr_array(X, dtype=np.float64)
    if isinstance(X, Mapping):
        if X and not any(map(_is_sequence, X.values())):
            return as_data([X])  # It is one record.
        return Table(as_cells(_with_vectors(values), str(name)) for name, values in X.items())
    if isinstance(X, list) and X and isinstance(X[0], Mapping):
        names = dict.fromkeys(name for record in X for name in record)
        return as_data({name: [record.get(name) for record in X] for name in names})
    if hasattr(X, "iloc"):
        return _from_pandas(X)
    if hasattr(X, "collect"):  # It is a lazy frame.
        return as_data(X.collect())
    if hasattr(X, "get_columns"):  # Polars would join a whole frame's chunks on its threads.
        if len(X) == 1:
            return _one_row(X.columns, X.row(0))
        return Table(as_cells(series, series.name) for series in X.get_columns())
    if hasattr(X, "__arrow_c_stream__") and hasattr(X, "schema"):
        import pyarrow as pa

        table = pa.table(X)
        return Table(map(as_cells, table.columns, table.column_names))
    return _from_array(X)


def as_cells(values: Any, name: str) -> Cells:
    """Return one column, of any library or a plain sequence."""
    if isinstance(values, Cells):
        return values if values.name == name else replace(values, name=name)
    if hasattr(values, "iloc") and values.ndim == 1:
        return _from_pandas_array(values.array, name)
    if hasattr(values, "categories"):  # It is a pandas Categorical.
        return _from_pandas_array(values, name)
    is_arrow = hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__")
    if is_arrow and not hasattr(values, "columns"):
        return _from_arrow(values, name)
    array = np.asarray(_unmasked(values), dtype=None if hasattr(values, "__array__") else object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name!r} must be one column, but its shape is {array.shape}.")
    return Cells(name, _in_known_type(array))


def as_values(values: Any, name: str, n_rows: int) -> Cells:
    """Return a column that must have one value for each row."""
    cells = as_cells(values, name)
    if len(cells) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but {name} has {len(cells):,}.")
    return cells


def as_labelled(X: Any, y: Any, notation: Notation | None = None) -> tuple[Any, Cells]:
    """Return the rows, as `as_data` does, and the target, which `y` holds or names."""
    data = as_data(X)
    if isinstance(y, str):
        data, y = as_table(data).split_off(y)
    if data.shape[1] == 0:
        raise ValueError("There is no column other than the target.")
    target = as_values(y, str(getattr(y, "name", None) or "target"), data.shape[0])
    if notation is None:
        return data, target
    data = data.written_in(notation) if isinstance(data, Table) else data
    return data, replace(target, notation=notation.over(target.notation))


def as_table(data: Any) -> Table:
    """Return what `as_data` returned, which must be a table."""
    if not isinstance(data, Table):
        raise ValueError("Only a table has columns that can be named.")
    return data


def from_matrix(matrix: np.ndarray) -> Table:
    """Return the columns of an array as a table."""
    check_width(matrix.shape[1])
    return Table(map(as_cells, matrix.T, unnamed(matrix.shape[1])))


def _one_row(names: Iterable[Any], cells: Iterable[Any]) -> Table:
    """A frame gives a row in less time than it takes to give its columns one by one."""
    pairs = zip(names, cells, strict=True)
    return Table(Cells(str(name), np.fromiter([cell], object)) for name, cell in pairs)


def _from_array(X: Any) -> Table | np.ndarray:
    array = np.asarray(_unmasked(X))
    if array.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, but its shape is {array.shape}. Reshape your data."
        )
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "U" and not isinstance(X, np.ndarray):
        array = np.array(X, dtype=object)  # NumPy turned the numbers beside the text into text.
    return from_matrix(array)


def _from_pandas(frame: Any) -> Table:
    if frame.ndim != 2:
        raise ValueError(
            "X must be a table, not a series: use X.to_frame() for a column, and "
            "X.to_frame().T for a row."
        )
    check_width(len(frame.columns))
    if len(frame) == 1:
        return _one_row(frame.columns.tolist(), frame.to_numpy(object)[0])
    return Table(as_cells(series, str(name)) for name, series in frame.items())


def _from_pandas_array(array: Any, name: str) -> Cells:
    if getattr(array.dtype, "tz", None) is not None:
        array = array.tz_convert(None)  # That is UTC.
    values = np.asarray(array)
    if values.dtype.kind == "O":  # pandas has several values of its own for a missing one.
        values = np.where(array.isna(), np.array(None), values)
    return Cells(name, _in_known_type(values), hasattr(array, "categories"))


def _from_arrow(values: Any, name: str) -> Cells:
    import pyarrow as pa

    if str(getattr(values, "dtype", "")) == "Object":  # Polars would export the objects' addresses.
        return as_cells(values.to_list(), name)
    array = values if isinstance(values, pa.Array) else pa.chunked_array(values).combine_chunks()
    categorical = pa.types.is_dictionary(array.type)
    if categorical:
        levels = _from_arrow(array.dictionary, name).to_arrow()
        array = levels.take(array.indices)
    if array.type in (pa.string(), pa.large_string(), pa.string_view()):
        return Cells(name, array.cast(pa.large_string()), categorical)
    if pa.types.is_integer(array.type) and array.null_count:
        return Cells(name, np.array(array.to_pylist(), object), categorical)  # They stay whole.
    return Cells(name, _in_known_type(array.to_numpy(zero_copy_only=False)), categorical)


def _in_known_type(array: np.ndarray) -> np.ndarray:
    """Return numbers, truth values and times as they are, durations in seconds, or else objects."""
    kind = array.dtype.kind
    if kind in "biufO":
        return array
    if kind == "M":
        return array.astype("datetime64[us]")
    if kind == "m":
        return array / np.timedelta64(1, "s")
    if kind == "c":
        raise ValueError("Complex data not supported.")
    return array.astype(str).astype(object)


def _with_vectors(values: Any) -> Any:
    """Return a matrix or a list of lists as one column of vectors, and anything else as it is."""
    is_filled = isinstance(values, np.ndarray | list) and np.iterable(values) and len(values)
    first: Any = values[0] if is_filled else None
    if _is_sequence(first) and getattr(first, "ndim", 1) > 0 and len(first) > 1:
        return np.fromiter(values, object, len(values))
    return values


def _is_sequence(values: Any) -> bool:
    return isinstance(values, Sized) and not isinstance(values, str)


def _unmasked(values: Any) -> Any:
    """NumPy's conversion would drop a mask, and expose the values under it."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    gap = np.array(np.nan if values.dtype.kind in "biuf" else None)
    return np.where(values.mask, gap, values.data)
