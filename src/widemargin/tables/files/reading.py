"""Reading any data file, whole or in batches. Each format's library is loaded when it is met."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widemargin.tables.cells import Cells, Mark, Notation
from widemargin.tables.files.arff import arff_batches, looks_like_arff
from widemargin.tables.files.body import data_rows
from widemargin.tables.files.delimited import SEPARATORS, SPACES, delimited_batches
from widemargin.tables.files.header import Expected
from widemargin.tables.files.text import OPENERS, check_size, read_blocks, split_lines
from widemargin.tables.libsvm import IndexedRows, libsvm_batches, looks_like_libsvm, stack
from widemargin.tables.schema import Schema
from widemargin.tables.table import Table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
LIBSVM = (".libsvm", ".svm", ".svmlight")
# In a file of any other name, the cells may also be set apart by spaces.
DELIMITED = (".csv", ".tsv", ".tab")
# Whether a file of another name is LIBSVM's is judged on this many lines.
HEAD_LINES = 1000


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
    """Read a data file in batches of bounded size. The parameters are those of `read_data`."""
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
        header and the sheet, and empty rows inside the table are kept.

    Returns
    -------
    X : Table or IndexedRows, of n_rows rows
        What `widemargin.train` and its model take. The cells of a text file are left as text for
        them to read. For a LIBSVM file, ``X.matrix`` is a sparse matrix.
    y : Cells of shape (n_rows,)
    """
    notation = Notation(decimal, day_first, missing)
    batches = _batches(Path(path), sheet, header, encoding, notation, like, whole=True)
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
    suffix = (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()
    if suffix in PARQUET:
        from widemargin.tables.files.parquet import parquet_batches

        batches: Iterator[Batch] = map(Batch, parquet_batches(path, whole))
    elif suffix in WORKBOOKS:
        from widemargin.tables.files.workbook import read_workbook

        found, table = read_workbook(path, sheet, header, expected)
        batches = map(Batch, data_rows(iter([table]), found, keep_empty=expected is not None))
    else:
        if whole:
            check_size(path)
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
    with closing(read_blocks(path, encoding)) as rest:
        first = next(rest, "")
        blocks = chain([first], rest)
        if looks_like_arff(first):
            yield from map(Batch, data_rows(arff_batches(blocks), None, keep_empty=True))
        elif suffix in LIBSVM or looks_like_libsvm(first.split("\n", HEAD_LINES)[:HEAD_LINES]):
            yield from _libsvm_batches(chain.from_iterable(map(split_lines, blocks)))
        else:
            separators = SEPARATORS if suffix in DELIMITED else SEPARATORS + SPACES
            found, tables = delimited_batches(blocks, separators, header, expected)
            yield from map(Batch, data_rows(tables, found, keep_empty=expected is not None))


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
