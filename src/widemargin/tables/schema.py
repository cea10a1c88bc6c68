"""A table's schema: what training found its columns to be, by which every later table is read."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from scipy import sparse

from widemargin.messages import option
from widemargin.records import Record
from widemargin.tables import dates
from widemargin.tables.cells import Cells, Mark, as_text
from widemargin.tables.columns import Column, Kind
from widemargin.tables.inference import describe
from widemargin.tables.inputs import as_data, from_matrix
from widemargin.tables.libsvm import IndexedRows
from widemargin.tables.names import find_columns, listed, match_columns, quoted, unnamed
from widemargin.tables.numbers import FIRST_CELLS, NumberFormat, shown_mark
from widemargin.tables.rows import Rows, Texts, Words
from widemargin.tables.spelling import Spelling, is_missing
from widemargin.tables.table import Table
from widemargin.tables.terms import SequenceFormat, split_words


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
        for position, cells in enumerate(table.cells):
            cells = cells.blanked(missing) if cells.is_plain else cells
            kind = given.get(cells.name)
            column = describe(cells, kind, first=position == 0, mark=schema.decimal)
            if len(table.cells) == 1 and column.note == "it numbers the rows":
                column = describe(cells, "number", first=True, mark=schema.decimal)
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
                wrong = np.isinf(values)
                if wrong.any():
                    values = np.where(wrong, np.nan, values)
                    if not column.declared:
                        unreadable[column.name] = wrong
                        if strict:
                            raise _stray_cell(column, cells, int(wrong.argmax()))
                numbers += dates.expand(values, column.parts) if column.kind == "date" else [values]
        matrix = np.array(numbers).reshape(len(numbers), len(table)).T
        return Rows(np.ascontiguousarray(matrix), words, unreadable, found)

    def show(self, rows: Rows, name: str, positions: np.ndarray) -> list[str]:
        """Return some cells of a column as text: as they were written, if `rows` still knows."""
        if name in rows.source:
            return [as_text(cell) for cell in rows.source[name][positions]]
        if name in rows.words:
            return rows.words[name][positions].to_list()
        values = rows.numbers[positions, self.number_names.index(name)]
        column = self.columns[self.names.index(name)]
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


def read_as_matrix(table: Table) -> Rows:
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


def _read_text(cells: Cells, split: Callable[[str], list[str]]) -> Words:
    texts = ["" if is_missing(text) else text for text in cells.parsed(as_text)]
    return Words(texts, cells.distinct[1], Texts(texts, split))


def _stray_cell(column: Column, cells: Cells, position: int) -> ValueError:
    return ValueError(
        f"Column {column.name!r} holds {column.kind}s, but {cells.place(position)} has "
        f"{quoted(cells.text(position))}. Correct or empty the cell, or pass "
        f"{option('columns', {column.name: column.kind})} to count such cells as missing."
    )
