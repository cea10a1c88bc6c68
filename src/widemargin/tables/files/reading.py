"""Reading any data file, whole or in batches. Each format's library is loaded when it is met."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widemargin.tables.cells import Cells, Mark, Notation
from widemargin.tables.files import delimited, text
from widemargin.tables.files.header import Expected, Header
from widemargin.tables.files.totals import without_totals
from widemargin.tables.inputs import as_cells
from widemargin.tables.libsvm import IndexedRows, libsvm_batches, looks_like_libsvm, stack
from widemargin.tables.names import check_width
from widemargin.tables.schema import Schema
from widemargin.tables.table import Table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
LIBSVM = (".libsvm", ".svm", ".svmlight")
# In a file of any other name, the cells may also be set apart by spaces.
DELIMITED = (".csv", ".tsv", ".tab")
# Whether a file of another name is LIBSVM's is decided from this many lines.
HEAD_LINES = 1000
# A batch of a Parquet file has about this many cells, and at least so many rows.
BATCH_CELLS = 500_000
MIN_BATCH_ROWS = 100

_DASHES = frozenset({"", "–", "—", *(dash * length for dash in "-=" for length in range(1, 81))})


class Batch(NamedTuple):
    """Consecutive rows of a file: a table with all its columns, or LIBSVM rows and labels."""

    rows: Table | IndexedRows
    labels: Cells | None = None

    @property
    def lines(self) -> np.ndarray | None:
        """The line of the file that each row is on."""
        source: Any = self.rows if self.labels is None else self.labels
        return source.lines

    def split(self, target: str | None) -> tuple[Table | IndexedRows, Cells]:
        """Return the features and the target, which is a table's last column unless it is named."""
        if isinstance(self.rows, Table):
            return self.rows.split_off(target or self.rows.columns[-1])
        assert self.labels is not None
        if target not in (None, self.labels.name):
            raise ValueError(f"There is no column {target!r}: a LIBSVM line starts with its label.")
        return self.rows, self.labels


def read_batches(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    decimal: Mark | None = None,
    day_first: bool | None = None,
    missing: Sequence[str] | None = None,
    like: Any = None,
) -> Iterator[Batch]:
    """Read a data file in batches of bounded size.

    The parameters are those of `read_data`. Rows of totals stay, since finding them takes the whole
    table.
    """
    notation = Notation(decimal, day_first, missing)
    return _batches(Path(path), sheet, header, encoding, notation, like, whole=False)


def read_data(
    path: str | os.PathLike[str],
    target: str | None = None,
    *,
    sheet: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    decimal: Mark | None = None,
    day_first: bool | None = None,
    missing: Sequence[str] | None = None,
    like: Any = None,
) -> tuple[Table | IndexedRows, Cells]:
    """Read a CSV, TSV, ARFF, Excel, Parquet or LIBSVM file as the command line does.

    Parameters
    ----------
    path : str or path-like
        The file. Text may be compressed (.gz, .bz2, .xz).
    target : str, optional
        The column to predict; by default the last.
    sheet : str, optional
        The sheet of a workbook; by default the largest that is visible.
    header : bool, optional
        Whether the first row holds the columns' names; by default its cells decide.
    encoding : str, default="utf-8"
        The encoding of a text file.
    decimal : {".", ","}, optional
        The decimal mark of numbers written as text, where they do not show it.
    day_first : bool, optional
        Whether 03/04/2024 is in April, where the other dates do not show it.
    missing : list of str, optional
        The spellings of a missing value, in place of "NA", "null" and the like.
    like : PreparedModel or Table, optional
        The model that the rows are for, or its training table. Its column names then tell the
        header and the sheet, and empty rows inside the table are kept. With a model, so are rows of
        totals, which are otherwise left out.

    Returns
    -------
    X : Table or IndexedRows, of n_rows rows
        What `widemargin.train` and its model take. The cells of a text file are left as text for
        them to read. For a LIBSVM file, ``X.matrix`` is a sparse matrix.
    y : Cells of shape (n_rows,)
    """
    notation = Notation(decimal, day_first, missing)
    batches = list(_batches(Path(path), sheet, header, encoding, notation, like, whole=True))
    tables = [batch.rows for batch in batches if isinstance(batch.rows, Table)]
    if tables and (like is None or isinstance(like, Table)):
        batches = [Batch(without_totals(Table.concatenate(tables)))]
    return joined(batch.split(target) for batch in batches)


def joined(batches: Iterable[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Join consecutive pairs of rows and their targets, which may all be None."""
    parts, labels = zip(*batches, strict=True)
    X = stack(parts) if isinstance(parts[0], IndexedRows) else Table.concatenate(parts)
    return X, None if labels[0] is None else Cells.concatenate(labels)


def _batches(
    path: Path,
    sheet: str | None,
    header: bool | None,
    encoding: str,
    notation: Notation,
    like: Any,
    whole: bool,
) -> Iterator[Batch]:
    expected = None if like is None else _expected(like)
    suffix = (path.with_suffix("") if path.suffix.lower() in text.OPENERS else path).suffix.lower()
    if suffix in PARQUET:
        batches: Iterator[Batch] = map(Batch, _parquet_batches(path, whole))
    elif suffix in WORKBOOKS:
        from widemargin.tables.files.workbook import read_workbook

        found, table = read_workbook(path, sheet, header, expected)
        batches = _data_rows([table], found, expected)
    else:
        if whole:
            text.check_size(path)
        batches = _text_batches(path, suffix, header, encoding, expected)
    for batch in batches:
        if isinstance(batch.rows, Table):
            yield Batch(batch.rows.written_in(notation))
        elif batch.labels is not None:
            yield Batch(batch.rows, replace(batch.labels, notation=notation))


def _expected(like: Any) -> Expected:
    if isinstance(like, Table):
        return Expected(like.columns, like.units)
    schema = getattr(like, "schema", None)
    return Expected(schema.names, schema.units) if isinstance(schema, Schema) else Expected()


def _text_batches(
    path: Path, suffix: str, header: bool | None, encoding: str, expected: Expected | None
) -> Iterator[Batch]:
    with closing(text.read_blocks(path, encoding)) as rest:
        first = next(rest, "")
        blocks = chain([first], rest)
        if delimited.looks_like_arff(first):
            yield from _data_rows(delimited.arff_batches(blocks), None, expected)
        elif suffix in LIBSVM or looks_like_libsvm(first.split("\n", HEAD_LINES)[:HEAD_LINES]):
            yield from _libsvm_batches(chain.from_iterable(map(text.split_lines, blocks)))
        else:
            separators = delimited.SEPARATORS + ("" if suffix in DELIMITED else delimited.SPACES)
            found, tables = delimited.delimited_batches(blocks, separators, header, expected)
            yield from _data_rows(tables, found, expected)


def _data_rows(
    tables: Iterable[Table], header: Header | None, expected: Expected | None
) -> Iterator[Batch]:
    """Yield the tables without repeats of the header, and without rows of gaps or dashes.

    In a file for a model such rows are owed an answer, except for the empty ones that a spreadsheet
    leaves under the table.
    """
    empty_tail: list[Table] = []
    has_rows = False
    for table in tables:
        dropped = np.zeros(len(table), bool)
        if header and header.cells:  # Files that were joined end to end each bring their header.
            names = (header.cells[at] for at in header.names)
            dropped |= _rows_among(table, [{name, "\ufeff" + name} for name in names])
        if expected is None:
            dropped |= _rows_among(table, [_DASHES] * len(table.cells))
        table = table[~dropped] if dropped.any() else table
        filled = np.flatnonzero(~_rows_among(table, [{""}] * len(table.cells)))
        end = filled[-1] + 1 if len(filled) else 0
        if end:
            yield from map(Batch, [*empty_tail, table if end == len(table) else table[:end]])
            empty_tail, has_rows = [], True
        if end < len(table):
            empty_tail.append(table[end:])
    if not has_rows:
        raise ValueError("The file has column names but no rows.")


def _rows_among(table: Table, texts: Sequence[Collection[str]]) -> np.ndarray:
    """Return whether each row has, in every column, one of that column's texts."""
    found = np.ones(len(table), bool)
    for cells, allowed in zip(table.cells, texts, strict=True):
        if found.any():
            found &= cells.among(allowed)
    return found


def _parquet_batches(path: Path, whole: bool) -> Iterator[Table]:
    """Yield the rows in batches. A file that will be held `whole` must be within the limits."""
    import pyarrow.parquet

    try:
        # In nanoseconds, Spark's timestamps would overflow after the year 2262.
        with (
            path.open("rb") as stream,
            pyarrow.parquet.ParquetFile(stream, coerce_int96_timestamp_unit="us") as file,
        ):
            n_rows, n_columns = file.metadata.num_rows, len(file.schema_arrow)
            if n_rows == 0:
                raise ValueError("The file has column names but no rows.")
            check_width(n_columns)
            if whole and (n_rows > text.MAX_LINES or 8 * n_rows * n_columns > text.MAX_BYTES):
                raise text.too_large()
            index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            first_row = 1
            size = max(BATCH_CELLS // n_columns, MIN_BATCH_ROWS)
            for batch in file.iter_batches(size, use_threads=False):
                lines = np.arange(first_row, first_row + len(batch))
                columns = map(as_cells, batch.columns, batch.schema.names)
                # pandas saves its index last, where it would be taken for the target.
                ordered = sorted(columns, key=lambda cells: cells.name not in index)
                yield Table(replace(cells, lines=lines) for cells in ordered)
                first_row += len(batch)
    except pyarrow.ArrowException as error:
        raise ValueError(f"This is not a Parquet file that can be read: {error}") from None


def _libsvm_batches(lines: Iterator[str]) -> Iterator[Batch]:
    numbers: deque[int] = deque()

    def counted() -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            if line.lstrip()[:1] not in ("", "#"):
                numbers.append(number)
            yield line

    for rows, labels in libsvm_batches(counted()):
        places = np.array([numbers.popleft() for _ in labels])
        yield Batch(rows, Cells("label", labels, lines=places))
