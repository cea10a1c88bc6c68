"""A table: named columns of equal length."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from widemargin.tables.cells import Cells, Notation
from widemargin.tables.names import check_width, find_columns, listed, repeated


class Table:
    """Named columns, whose cells have the types that their source gave them.

    ``table[name]`` is a column, and ``table[names]`` and ``table[rows]`` are tables. For a data
    frame, use ``polars.DataFrame(table)``, ``pyarrow.table(table)`` or ``table.to_pandas()``.

    Attributes
    ----------
    cells : list of Cells
    columns : list of str
        Their names.
    units : list of str
        The cells of any further rows of its file's header, such as units.
    """

    def __init__(self, cells: Iterable[Cells], units: Sequence[str] = ()) -> None:
        self.cells = list(cells)
        self.columns = [column.name for column in self.cells]
        self.units = list(units)
        self._by_name = dict(zip(self.columns, self.cells, strict=True))
        check_width(len(self.cells))
        if len(self._by_name) < len(self.cells):
            raise ValueError(f"More than one column is called {listed(repeated(self.columns))}.")
        if len(set(map(len, self.cells))) > 1:
            raise ValueError("The columns of X differ in length.")

    def __repr__(self) -> str:
        return f"Table({len(self):,} rows of {listed(self.columns, 20)})"

    def __len__(self) -> int:
        return len(self.cells[0]) if self.cells else 0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.cells)

    @property
    def lines(self) -> np.ndarray | None:
        """The line of the file that each row is on, or None if it came from no file."""
        return self.cells[0].lines if self.cells else None

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._by_name[key]
        if isinstance(key, list) and key and isinstance(key[0], str):
            return Table(self._by_name[name] for name in key)
        key = key[0] if isinstance(key, tuple) else key  # scikit-learn asks for [rows, ...].
        if isinstance(key, int | np.integer):
            key = [key]
        lines = None if self.lines is None else self.lines[key]
        # The columns share one array of line numbers, which each would otherwise copy.
        taken = (replace(column, lines=None)[key] for column in self.cells)
        return Table((replace(column, lines=lines) for column in taken), self.units)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        numeric = all(column.dtype_kind in "iuf" for column in self.cells)
        columns = [np.asarray(column, None if numeric else object) for column in self.cells]
        return np.asarray(np.column_stack(columns), dtype)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        import pyarrow as pa

        arrays = {column.name: column.to_arrow() for column in self.cells}
        return pa.table(arrays).__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> Any:
        """Return a pandas data frame."""
        import pandas as pd

        return pd.DataFrame({column.name: column.to_numpy() for column in self.cells})

    def rows(self) -> list[tuple[Any, ...]]:
        """Return the cells, row by row."""
        return list(zip(*self.cells, strict=True))

    def split_off(self, name: str) -> tuple["Table", Cells]:
        """Return the table without the named column, and that column."""
        (name,) = find_columns([name], self.columns)
        others = (column for column in self.cells if column.name != name)
        return Table(others, self.units), self[name]

    def with_columns(self, columns: Iterable[Cells]) -> "Table":
        """Return the table with these columns in place of those of the same names."""
        replaced = self._by_name | {column.name: column for column in columns}
        return Table(replaced.values(), self.units)

    def renamed(self, names: Sequence[str]) -> "Table":
        """Return the table with other names for its columns."""
        pairs = zip(self.cells, names, strict=True)
        return Table((replace(column, name=name) for column, name in pairs), self.units)

    def written_in(self, notation: Notation) -> "Table":
        """Return the table with what the user says about how its cells are written."""
        if notation == Notation():
            return self
        cells = (replace(column, notation=notation.over(column.notation)) for column in self.cells)
        return Table(cells, self.units)

    @staticmethod
    def concatenate(parts: Sequence["Table"]) -> "Table":
        """Join consecutive batches of a table."""
        if len(parts) == 1:
            return parts[0]
        lines = Cells.concatenate([part.cells[0] for part in parts]).lines
        joined = []
        for pieces in zip(*(part.cells for part in parts), strict=True):
            column = Cells.concatenate([replace(piece, lines=None) for piece in pieces])
            joined.append(replace(column, lines=lines))
        return Table(joined, parts[0].units)
