"""The schema of a table or a matrix: the columns that training found, and how they are read.

Reading is a function of each cell and the schema alone, so no row can change how another is read.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, get_args

import numpy as np
from scipy import sparse

from widemargin.messages import option
from widemargin.records import Record
from widemargin.tables import dates
from widemargin.tables.cells import Cells, Mark, as_text
from widemargin.tables.columns import ROW_NUMBER, Column, DatePart, Kind, infer_column
from widemargin.tables.inputs import Matrix, as_data, as_table, from_matrix
from widemargin.tables.libsvm import IndexedRows
from widemargin.tables.names import find_columns, listed, match_columns, quoted, unnamed
from widemargin.tables.numbers import FIRST_CELLS, NumberFormat, shown_mark
from widemargin.tables.rows import Rows, Texts, Words
from widemargin.tables.spelling import Spelling, is_missing
from widemargin.tables.table import Table
from widemargin.tables.terms import SequenceFormat, split_words

# A LIBSVM file with no more features than this is held dense, which allows centring its columns.
DENSE_FILE_WIDTH = 200


class Schema(Record, tag="table"):
    """The named columns of a table.

    Attributes
    ----------
    columns : list of Column
    decimal : {".", ","} or None
        The decimal mark that most columns of the training table showed.
    missing : list of str or None
        The spellings of a missing value, if the user gave them.
    units : list of str
        The row of units under the training file's header, which a later file may have too.
    """

    columns: list[Column]
    decimal: Mark | None = None
    missing: list[str] | None = None
    units: list[str] = []  # noqa: RUF012 (A record copies an empty default.)

    @classmethod
    def infer(cls, table: Table, kinds: Mapping[str, Any] | None = None) -> "Schema":
        """Describe each column of a table. `kinds` overrides the guess for some."""
        given = _declared_kinds(kinds or {}, table)
        notation = table.cells[0].notation
        missing = None if notation.missing is None else list(notation.missing)
        schema = cls([], notation.decimal or _table_mark(table), missing, table.units)
        for cells in table.cells:
            cells = cells.blanked(missing)
            column = infer_column(cells, given.get(cells.name), schema.decimal)
            if len(table.cells) == 1 and column.note == ROW_NUMBER:
                column = infer_column(cells, "number", schema.decimal)
                column.note, column.declared = "", False
            schema.columns.append(column)
        return schema

    @property
    def names(self) -> list[str]:
        """The names of all the columns."""
        return [column.name for column in self.columns]

    @property
    def number_names(self) -> list[str]:
        """The column that each column of `Rows.numbers` comes from."""
        return [column.name for column in self.columns for _ in range(column.width)]

    @property
    def width(self) -> int:
        """The number of columns of `Rows.numbers`."""
        return sum(column.width for column in self.columns)

    def find(self, X: Any) -> dict[str, Cells]:
        """Return the cells of each used column, under the name that it had in training."""
        table = self._as_table(X)
        used = [column.name for column in self.columns if column.is_used]
        found = find_columns(used, table.columns)
        return {name: table[theirs] for name, theirs in zip(used, found, strict=True)}

    def ids(self, X: Any) -> list[Cells]:
        """Return the columns of `X` that tell its rows apart: the ids, and any sequences."""
        table = self._as_table(X)
        found = match_columns(self.names, table.columns)
        ids = [column.name for column in self.columns if column.kind in ("id", "sequence")]
        return [table[found[name]] for name in ids if name in found]

    def read(self, X: Any, strict: bool = False) -> Rows:
        """Find the columns by name and read them.

        A cell that is not of its column's kind counts as missing and is recorded, or if `strict`
        raises ValueError.
        """
        table = self._as_table(X)
        found = self.find(table)
        numbers: list[np.ndarray] = []
        words = {}
        unreadable = {}
        for column in self.columns:
            if not column.is_used:
                continue
            cells = found[column.name]
            cells = cells.blanked(cells.notation.missing or self.missing)
            if isinstance(column.format, Spelling):
                words[column.name] = Words(*column.format.read(cells))
            elif column.format is None:
                words[column.name] = _read_text(cells, split_words)
            elif isinstance(column.format, SequenceFormat):
                words[column.name] = _read_text(cells, column.format.split)
            else:
                values = column.format.read(cells)
                if (wrong := np.isinf(values)).any():
                    values = np.where(wrong, np.nan, values)
                    wrong = wrong.reshape(len(cells), -1).any(axis=1)
                    if not column.declared:
                        unreadable[column.name] = wrong
                        if strict:
                            raise _stray_cell(column, cells, int(wrong.argmax()))
                if column.kind == "vector":
                    numbers.extend(values.T)
                else:
                    numbers += _expand(values, column.parts) if column.kind == "date" else [values]
        matrix = np.array(numbers).reshape(len(numbers), len(table)).T
        return Rows(np.ascontiguousarray(matrix), words, unreadable, found)

    def show(self, rows: Rows, name: str, positions: np.ndarray) -> list[str]:
        """Return some cells of a column as text: as they were written, if `rows` still knows."""
        if name in rows.source:
            return [as_text(cell) for cell in rows.source[name][positions]]
        if name in rows.words:
            return rows.words[name][positions].to_list()
        start, column = self.number_names.index(name), self.columns[self.names.index(name)]
        if column.kind == "vector":
            vectors = rows.numbers[positions, start : start + column.width]
            return [f"[{', '.join(f'{value:.3g}' for value in one)}]" for one in vectors]
        values = rows.numbers[positions, start]
        if column.kind == "number":
            return [as_text(value) for value in values]
        has_time = "time" in column.parts
        return [dates.show(days) if has_time else "?" for days in values]

    def typed(self, X: Any) -> Table:
        """Return the table with its columns of numbers read, and NaN where they are missing."""
        table = self._as_table(X)
        rows = self.read(table)
        numeric = {column.name for column in self.columns if column.kind == "number"}
        pairs = zip(self.number_names, rows.numbers.T, strict=True)
        return table.with_columns(
            replace(rows.source[name], data=values) for name, values in pairs if name in numeric
        )

    def _as_table(self, X: Any) -> Table:
        data = as_data(X)
        if isinstance(data, IndexedRows) or sparse.issparse(data):
            raise ValueError("This model was trained on a table, so it needs named columns.")
        table = data if isinstance(data, Table) else from_matrix(data)
        # Columns without names are taken in order, if there are as many as in training.
        if table.columns[:1] == unnamed(1) and table.columns == unnamed(len(self.columns)):
            return table.renamed(self.names)
        return table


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
        return _read_as_matrix(data).numbers if isinstance(data, Table) else data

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


def _read_as_matrix(table: Table) -> Rows:
    """Read every column of a table as numbers, as they stand."""
    mark = _table_mark(table)
    columns = [Column(name, "number", format=NumberFormat(mark)) for name in table.columns]
    return Schema(columns).read(table, strict=True)


def _declared_kinds(kinds: Mapping[str, Any], table: Table) -> dict[str, Kind]:
    for name, kind in kinds.items():
        if kind not in get_args(Kind):
            choices = listed(get_args(Kind), 9)
            raise ValueError(f"{name!r} cannot be {kind!r}: choose from {choices}.")
    return dict(zip(find_columns(list(kinds), table.columns), kinds.values(), strict=True))


def _table_mark(table: Table) -> Mark | None:
    """Return the decimal mark that the first cells of most columns show."""
    written = (cells for cells in table.cells if cells.dtype_kind == "O" and cells.is_plain)
    marks = [shown_mark(cells[:FIRST_CELLS]) for cells in written]
    votes = marks.count(".") - marks.count(",")
    return None if votes == 0 else "." if votes > 0 else ","


def _expand(days: np.ndarray, parts: list[DatePart]) -> list[np.ndarray]:
    """Return the time itself, and a point on a circle for each cycle: December is by January."""
    expanded = []
    for part in parts:
        if part == "time":
            expanded.append(days)
        else:
            angle = 2 * np.pi * (days / dates.CYCLE_DAYS[part] % 1)
            expanded += [np.cos(angle), np.sin(angle)]
    return expanded


def _read_text(cells: Cells, split: Callable[[str], list[str]]) -> Words:
    texts = ["" if is_missing(text) else text for text in cells.parsed(as_text)]
    return Words(texts, cells.distinct[1], Texts(texts, split))


def _stray_cell(column: Column, cells: Cells, position: int) -> ValueError:
    kinds = f"vectors of {column.width} numbers" if column.kind == "vector" else f"{column.kind}s"
    return ValueError(
        f"Column {column.name!r} holds {kinds}, but {cells.place(position)} has "
        f"{quoted(cells.text(position))}. Correct or empty the cell, or pass "
        f"{option('columns', {column.name: column.kind})} to count such cells as missing. If the "
        f"values are codes, pass {option('columns', {column.name: 'category'})}."
    )
