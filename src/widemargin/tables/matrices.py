"""The schema of a matrix or of a LIBSVM file, whose columns are numbers known by position."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from widemargin.records import Record
from widemargin.tables.cells import Cells
from widemargin.tables.columns import Column
from widemargin.tables.inputs import Matrix, as_data, as_table
from widemargin.tables.libsvm import IndexedRows
from widemargin.tables.names import unnamed
from widemargin.tables.rows import Rows
from widemargin.tables.schema import Schema, read_as_matrix
from widemargin.tables.table import Table

# A LIBSVM file with no more features than this is held dense, which allows centring its columns.
DENSE_FILE_WIDTH = 200


class MatrixSchema(Record, tag="matrix"):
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
    left_out : list of int
        The columns of a dense matrix that are not learned from. They are read as zero.
    """

    n_columns: int
    dense: bool
    indices: np.ndarray | None = None
    first_index: int = 1
    left_out: list[int] = []  # noqa: RUF012 (A record copies an empty default.)

    # A table's schema has these, and callers need not ask which of the two they hold.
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
        if not all(0 <= at < self.width for at in self.left_out):
            raise ValueError("A column that is left out must be one of the matrix.")

    @classmethod
    def infer(cls, data: IndexedRows | Matrix) -> "MatrixSchema":
        """Return the schema of a matrix or of a LIBSVM file."""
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

    def ids(self, X: Any) -> list[Cells]:
        """Return the id columns, of which a matrix has none."""
        return []

    def show(self, rows: Rows, name: str, positions: np.ndarray) -> list[str]:
        """Return some numbers of a column as text."""
        values = rows.numbers[positions][:, [self.number_names.index(name)]]
        values = values.toarray() if sparse.issparse(values) else values
        return ["" if np.isnan(value) else f"{value:g}" for value in values[:, 0]]

    def read(self, X: Any, strict: bool = False) -> Rows:
        """Check the matrix and bring it to the training data's columns and storage."""
        data = as_data(X)
        if isinstance(data, IndexedRows):
            matrix = self._align(data.by_index, 0)
        else:
            matrix = self._as_matrix(data)
            if self.indices is not None:
                matrix = self._align(sparse.csr_array(matrix), self.first_index)
        if self.dense:
            matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
            matrix = np.asarray(matrix, dtype=np.float64)
            if self.left_out:
                matrix = matrix.copy()
                matrix[:, self.left_out] = 0
            wrong = np.isinf(matrix).any(axis=1)
        else:
            matrix = sparse.csr_array(matrix, dtype=np.float64, copy=True)
            matrix.sum_duplicates()
            wrong = ~np.isfinite(matrix @ np.zeros(matrix.shape[1]))
        if wrong.any():
            value = "infinity" if self.dense else "NaN or infinity"
            raise ValueError(f"Row {1 + int(wrong.argmax())} holds {value}.")
        return Rows(matrix, {})

    def _as_matrix(self, data: Any) -> Matrix:
        if data.shape[1] != self.n_columns:
            source = "a matrix" if self.indices is None else "a LIBSVM file"
            raise ValueError(
                f"The model was trained on {source} with {self.n_columns} features, but these "
                f"rows have {data.shape[1]} columns."
            )
        return read_as_matrix(data).numbers if isinstance(data, Table) else data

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


AnySchema = Schema | MatrixSchema


def infer_schema(data: Any, kinds: Mapping[str, Any] | None = None) -> AnySchema:
    """Return the schema of what `as_data` returned. `kinds` overrides some columns' guess."""
    if isinstance(data, Table) or kinds:
        return Schema.infer(as_table(data), kinds)
    return MatrixSchema.infer(data)
