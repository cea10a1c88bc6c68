"""Reading any data file, whole or in batches."""

import os
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from widemargin.io import tables
from widemargin.io.text import OPENERS, read_lines
from widemargin.recipe.inputs import take_column
from widemargin.tables.libsvm import IndexedRows, libsvm_batches, looks_like_libsvm, stack

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
LIBSVM = (".libsvm", ".svm", ".svmlight")
# The separators that each kind of file may have. The first is used for a single column.
SEPARATORS = {".csv": ",;\t|", ".tsv": "\t,;|", ".tab": "\t,;|"}
ANY_SEPARATOR = ",;\t| "
# Whether a file of another name is LIBSVM's is judged on this many lines.
HEAD_LINES = 1000


class Batch(NamedTuple):
    """Consecutive rows of a file: a table with all its columns, or LIBSVM rows and labels."""

    rows: pl.DataFrame | IndexedRows
    labels: pl.Series | None = None

    def split(self, target: str | None) -> tuple[pl.DataFrame | IndexedRows, pl.Series]:
        """The features and the target, which in a table is the last column unless it is named."""
        if isinstance(self.rows, IndexedRows):
            assert self.labels is not None
            if target not in (None, self.labels.name):
                raise ValueError(
                    f"There is no column {target!r}: a LIBSVM line starts with its label."
                )
            return self.rows, self.labels
        return take_column(self.rows, target or self.rows.columns[-1])


def read_batches(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
) -> Iterator[Batch]:
    """Read a data file in batches of bounded size. The parameters are those of `read_data`."""
    path = Path(path)
    suffix = (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()
    if suffix in WORKBOOKS:
        yield from map(Batch, tables.workbook_batches(path, sheet, header))
    elif suffix in PARQUET:
        yield from map(Batch, tables.parquet_batches(path))
    else:
        with closing(read_lines(path, encoding)) as rest:
            head = list(islice(rest, HEAD_LINES))
            lines = chain(head, rest)
            if suffix in LIBSVM or looks_like_libsvm(head):
                for rows, labels in libsvm_batches(lines):
                    yield Batch(rows, pl.Series("label", labels, nan_to_null=True))
            else:
                separators = SEPARATORS.get(suffix, ANY_SEPARATOR)
                yield from map(Batch, tables.delimited_batches(lines, separators, header))


def read_data(
    path: str | os.PathLike[str],
    target: str | None = None,
    *,
    sheet: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
) -> tuple[pl.DataFrame | IndexedRows, pl.Series]:
    """Read a CSV, TSV, Excel, Parquet or LIBSVM file as the command line does.

    Parameters
    ----------
    path : str or path-like
        The file. Text may be compressed (.gz, .bz2, .xz).
    target : str, optional
        The column to predict; by default the last.
    sheet : str, optional
        The sheet of a workbook; by default the largest.
    header : bool, optional
        Whether the first row holds the columns' names; by default its cells decide.
    encoding : str, default="utf-8"
        The encoding of a text file.

    Returns
    -------
    X : polars.DataFrame or IndexedRows, of n_rows rows
        What `widemargin.train` and its model take. The cells of text files and workbooks are left
        as text for them to read. For a LIBSVM file, ``X.matrix`` starts at index 1.
    y : polars.Series of shape (n_rows,)
    """
    batches = read_batches(path, sheet=sheet, header=header, encoding=encoding)
    parts, labels = zip(*(batch.split(target) for batch in batches), strict=True)
    y = pl.concat([series.to_frame() for series in labels], how="vertical_relaxed").to_series()
    if isinstance(parts[0], IndexedRows):
        return stack(parts), y
    return pl.concat(parts, rechunk=True), y
