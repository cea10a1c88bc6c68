"""Readers of delimited text, workbooks and Parquet. Each yields Polars frames, batch by batch."""

import csv
import re
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from widemargin.io.grid import BATCH_CELLS, Line, table_batches
from widemargin.recipe.inputs import listed

# The separator is judged on this many lines, cut to this many characters in all.
SAMPLE_LINES = 60
SAMPLE_CHARACTERS = 30_000
# The longest cell. The csv module's own limit, 128 kB, is less than some documents.
MAX_CELL = 2**24

_DECIMAL_COMMA = re.compile(r"^(-?[\d.]+),(?=\d+[;\t])|([;\t]-?[\d.]+),(?=\d+([;\t]|$))")


def delimited_batches(
    lines: Iterator[str], separators: str, header: bool | None
) -> Iterator[pl.DataFrame]:
    """Read text whose cells are divided by one of `separators`. Cells stay text."""
    import clevercsv

    head = list(islice(lines, SAMPLE_LINES))
    # Decimal commas line up as neatly as separators do, so the detector is not shown them.
    sample = "".join(_DECIMAL_COMMA.sub(r"\1\2.", line) for line in head if line.strip())
    if "\0" in sample[:4]:
        raise ValueError("This looks like UTF-16 text: pass --encoding utf-16-le or utf-16-be.")
    sample = sample[: max(SAMPLE_CHARACTERS, min(3 * len(head[-1]), 10 * SAMPLE_CHARACTERS))]
    dialect = clevercsv.Detector().detect(sample.replace("\0", ""), list(separators))
    separator = dialect.delimiter if dialect and dialect.delimiter else separators[0]
    return table_batches(_split(chain(head, lines), separator), header)


def _split(lines: Iterator[str], separator: str) -> Iterator[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    # Strict, or a quote that is never closed would silently swallow the rows after it.
    reader = csv.reader(
        (line.rstrip(" \n") + "\n" for line in lines),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
    )
    number = 1
    try:
        for cells in reader:
            yield number, tuple(cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Line {number} has a quotation mark that is not closed at the end of its cell "
            f"({error})."
        ) from None


def workbook_batches(path: Path, sheet: str | None, header: bool | None) -> Iterator[pl.DataFrame]:
    """Read the named sheet of a workbook, or else its largest. Cells become text."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            names = workbook.sheet_names
            if sheet is not None and sheet not in names:
                raise ValueError(f"There is no sheet {sheet!r}. The sheets are {listed(names)}.")
            sheets = [
                workbook.get_sheet_by_name(name, load_merged_cells=False)
                for name in ([sheet] if sheet else names)
            ]
    except CalamineError as error:
        raise ValueError(f"This is not a workbook that can be read: {error}.") from None
    largest = max(sheets, key=lambda one: one.height * one.width)
    if sum(one.height > 10 for one in sheets) > 1:
        warnings.warn(
            f"Reading the largest sheet, {largest.name!r}. --sheet picks one of {listed(names)}.",
            stacklevel=2,
        )
    top = largest.start[0] if largest.start else 0
    rows = (tuple(map(_as_text, row)) for row in largest.to_python())
    return table_batches(enumerate(rows, top + 1), header)


def _as_text(cell: Any) -> str:
    """A workbook stores every number as a float, but an id or a label should not gain a ".0"."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def parquet_batches(path: Path) -> Iterator[pl.DataFrame]:
    """Read a Parquet file. Columns keep their types."""
    try:
        with path.open("rb") as stream:
            table = pl.scan_parquet(stream)
            n_rows = table.select(pl.len()).collect().item()
            if n_rows == 0:
                raise ValueError("The file has column names but no rows.")
            # Typed cells take an eighth of the room of Python strings.
            size = max(8 * BATCH_CELLS // len(table.collect_schema()), 100)
            for start in range(0, n_rows, size):
                yield table.slice(start, size).collect()
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"This is not a Parquet file that can be read: {error}") from None
