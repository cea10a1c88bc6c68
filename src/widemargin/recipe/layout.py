"""How the training data was laid out, so that later data is read the same way."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, get_args

import numpy as np
import polars as pl
from scipy import sparse

from widemargin.recipe import cells, dates
from widemargin.recipe.columns import Column, Kind, describe, read_values
from widemargin.recipe.inputs import IndexedRows, Matrix, as_data, find_columns, listed, unnamed

# A LIBSVM file with no more features than this is held dense, which allows centring its columns.
DENSE_FILE_WIDTH = 200


@dataclass
class Rows:
    """Rows that have been read but not yet encoded.

    Attributes
    ----------
    numbers : ndarray or CSR array of shape (n_rows, n_numbers)
        Numbers and dates, NaN where missing.
    words : dict of polars.Series
        The category and text columns, by name.
    """

    numbers: Matrix
    words: dict[str, pl.Series]

    def __len__(self) -> int:
        return self.numbers.shape[0]

    def __getitem__(self, rows: np.ndarray) -> "Rows":
        return Rows(self.numbers[rows], {name: words[rows] for name, words in self.words.items()})


@dataclass
class TableLayout:
    """Named columns, and the training file's decimal mark for files that do not show their own."""

    columns: list[Column]
    decimal: str | None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")

    @classmethod
    def infer(
        cls,
        table: pl.DataFrame,
        kinds: Mapping[str, Any],
        decimal: str | None,
        day_first: bool | None,
    ) -> "TableLayout":
        """Describe each column of `table`; `kinds` overrides the guess for some."""
        for name, kind in kinds.items():
            if kind not in get_args(Kind):
                raise ValueError(
                    f"{name!r} cannot be {kind!r}: choose from {listed(get_args(Kind), 6)}."
                )
        given = dict(zip(find_columns(list(kinds), table.columns), kinds.values(), strict=True))
        layout = cls([], decimal or cells.decimal_mark(table, None))
        for position, series in enumerate(table):
            first = position == 0 and table.width > 1
            kind = given.get(series.name)
            layout.columns.append(
                describe(series, kind, first=first, decimal=layout.decimal, day_first=day_first)
            )
        return layout

    @property
    def number_names(self) -> list[str]:
        """The column that each column of `Rows.numbers` comes from."""
        return [column.name for column in self.columns for _ in range(column.width)]

    @property
    def width(self) -> int:
        """The number of columns of `Rows.numbers`."""
        return sum(column.width for column in self.columns)

    def typed(self, table: pl.DataFrame) -> pl.DataFrame:
        """`table` with the cells of its columns of numbers read, and null where missing."""
        table = self._as_table(table)
        found = self.find(table)
        kinds = {column.name: column.kind for column in self.columns}
        numbers = zip(self.number_names, self.read(table).numbers.T, strict=True)
        return table.with_columns(
            pl.Series(found[name].name, values, nan_to_null=True)
            for name, values in numbers
            if kinds[name] == "number"
        )

    def find(self, data: Any) -> dict[str, pl.Series]:
        """The cells of each column that the model uses, under the name that it had in training."""
        table = self._as_table(data)
        used = [column.name for column in self.columns if column.kind not in ("id", "ignore")]
        found = find_columns(used, table.columns)
        return {name: table[theirs] for name, theirs in zip(used, found, strict=True)}

    def read(self, X: Any, first_row: int = 1) -> Rows:
        """Find the columns by name and read them. Errors count rows from `first_row`."""
        table = self._as_table(as_data(X))
        found = self.find(table)
        used = [column for column in self.columns if column.name in found]
        numeric = [found[column.name] for column in used if column.kind == "number"]
        decimal = cells.decimal_mark(numeric, self.decimal)
        numbers: list[np.ndarray] = []
        words = {}
        for column, series in zip(used, found.values(), strict=True):
            if column.kind == "category":
                levels = cells.text(series, labels=True)
                words[column.name] = cells.keys(levels, match_case=column.match_case)
            elif column.kind == "text":
                words[column.name] = cells.text(series)
            else:
                values = read_values(column, series, decimal, first_row)
                numbers += dates.expand(values, column.parts) if column.kind == "date" else [values]
        return Rows(np.column_stack(numbers) if numbers else np.empty((len(table), 0)), words)

    def _as_table(self, data: Any) -> pl.DataFrame:
        if isinstance(data, IndexedRows) or sparse.issparse(data):
            raise ValueError("This model was trained on a table, so it needs named columns.")
        if isinstance(data, np.ndarray):
            data = pl.DataFrame(data, schema=unnamed(data.shape[1]), orient="row")
        if data.columns == unnamed(len(self.columns)):  # No header, but the training table's width.
            return data.rename(dict(zip(data.columns, (c.name for c in self.columns), strict=True)))
        return data


@dataclass
class MatrixLayout:
    """Columns of numbers, known by position.

    Attributes
    ----------
    n_columns : int
        The width of the caller's matrices.
    dense : bool
        Whether rows are held dense.
    indices : ndarray of int or None
        For a LIBSVM file, the indices that occur in it, which become the columns. One more column,
        zero in training, holds the length of whatever a later row has at other indices. So those
        add to its distance from every training row and leave its dot products alone, as in LIBSVM.
    first_index : int
        The index, 0 or 1, of the first column of a matrix given in place of such a file.
    """

    n_columns: int
    dense: bool
    indices: np.ndarray | None = None
    first_index: int = 1

    # As in a table's layout, so that callers need not ask which of the two they have.
    columns: ClassVar[tuple[Column, ...]] = ()
    decimal: ClassVar[None] = None

    def __post_init__(self) -> None:
        indices = self.indices
        if indices is not None and not (
            indices.ndim == 1
            and indices.dtype.kind == "i"
            and len(indices)
            and (np.diff(indices) > 0).all()
        ):
            raise ValueError("The feature indices must be increasing integers.")

    @classmethod
    def infer(cls, data: IndexedRows | Matrix) -> "MatrixLayout":
        """The layout of a matrix or of a LIBSVM file."""
        if not isinstance(data, IndexedRows):
            return cls(data.shape[1], not sparse.issparse(data))
        indices = np.unique(data.by_index.indices).astype(np.int64)
        if not len(indices):
            raise ValueError("The rows have labels but no features.")
        first_index = min(int(indices[0]), 1)
        n_columns = int(indices[-1]) + 1 - first_index
        return cls(n_columns, len(indices) <= DENSE_FILE_WIDTH, indices, first_index)

    @property
    def width(self) -> int:
        """The number of columns of `Rows.numbers`."""
        return self.n_columns if self.indices is None else len(self.indices) + 1

    @property
    def number_names(self) -> list[str]:
        """The name of each column of `Rows.numbers`."""
        if self.indices is None:
            return unnamed(self.n_columns)
        return [f"feature {index}" for index in self.indices] + ["unseen features"]

    def read(self, X: Any, first_row: int = 1) -> Rows:
        """Check the matrix and bring it to the training data's columns and storage."""
        data = as_data(X)
        if isinstance(data, IndexedRows):
            matrix = self._align(data.by_index, 0)
        else:
            matrix = self._as_matrix(data, first_row)
            if self.indices is not None:
                matrix = self._align(sparse.csr_array(matrix), self.first_index)
        if self.dense:
            matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
            matrix = np.asarray(matrix, dtype=np.float64)
            wrong = np.isinf(matrix).any(axis=1)
        else:
            matrix = sparse.csr_array(matrix, dtype=np.float64, copy=True)
            matrix.sum_duplicates()
            wrong = ~np.isfinite(matrix @ np.zeros(matrix.shape[1]))
        if wrong.any():
            value = "infinity" if self.dense else "NaN or infinity"
            raise ValueError(f"Row {first_row + int(wrong.argmax())} holds {value}.")
        return Rows(matrix, {})

    def _as_matrix(self, data: Any, first_row: int) -> Matrix:
        if data.shape[1] != self.n_columns:
            source = "a matrix" if self.indices is None else "a LIBSVM file"
            raise ValueError(
                f"The model was trained on {source} with {self.n_columns} features, but these "
                f"rows have {data.shape[1]} columns."
            )
        if isinstance(data, pl.DataFrame):
            table = TableLayout([Column(name, "number") for name in data.columns], None)
            return table.read(data, first_row).numbers
        return data

    def _align(self, matrix: sparse.csr_array, offset: int) -> sparse.csr_array:
        if self.indices is None:
            raise ValueError(
                "This model was trained on a matrix, so it cannot tell which column a LIBSVM index "
                "stands for. Pass a matrix or a table of the same columns."
            )
        entries = matrix.tocoo()
        index = entries.col.astype(np.int64) + offset
        position = np.searchsorted(self.indices, index).clip(max=len(self.indices) - 1)
        seen = self.indices[position] == index
        n_rows = matrix.shape[0]
        known = sparse.csr_array(
            (entries.data[seen], (entries.row[seen], position[seen])),
            shape=(n_rows, len(self.indices)),
        )
        squares = np.bincount(entries.row[~seen], entries.data[~seen] ** 2, minlength=n_rows)
        return sparse.hstack([known, sparse.csr_array(np.sqrt(squares)[:, None])], format="csr")
