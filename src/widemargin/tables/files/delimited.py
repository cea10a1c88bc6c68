"""Delimited text: finding the separator, and splitting lines into cells.

Arrow splits a block in which every line is one full row, as nearly all are. Python's csv module
splits the others, since it can say on which line a row starts and what is wrong with it.
"""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from widemargin.messages import warn
from widemargin.tables.cells import Cells
from widemargin.tables.files.header import (
    BODY_ROWS,
    HEAD_CELLS,
    HEAD_ROWS,
    Expected,
    Header,
    Row,
    find_header,
    is_number,
)
from widemargin.tables.files.text import MAX_LINE, split_lines
from widemargin.tables.names import check_width, quoted
from widemargin.tables.table import Table

# Where two split the lines equally well, the first is taken: 1,5;2,5 is two numbers, not three.
SEPARATORS = "\t;|,"
# This stands for any run of spaces and tabs.
SPACES = " "
# No text has this character, so it leaves each line whole.
NO_SEPARATOR = "\x1f"
# A file has one column only if no separator splits this share of its first rows alike.
ONE_COLUMN_SHARE = 0.4
# Lines of prose have commas too, but not so many lines in a cell each exactly a row's worth.
SWALLOWED_LINES = 8


@dataclass(frozen=True)
class Dialect:
    """How cells are divided and quoted. Without `escape`, a quote in a cell is written twice."""

    separator: str
    quote: str | None = '"'
    escape: str | None = None

    def rows(self, lines: list[str], first_line: int, strict: bool = True) -> Iterator[Row]:
        """Split lines into rows. Raises `_OpenQuoteError` where a quote is not closed properly."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        if self.separator == SPACES:
            lines = [line.replace("\t", " ") for line in lines]
        reader = csv.reader(
            (line.rstrip(" \n") + "\n" for line in lines),
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=strict,
        )
        line = first_line
        try:
            for cells in reader:
                yield Row(line, cells)
                line = first_line + reader.line_num
        except csv.Error as error:
            raise _OpenQuoteError(line, "end of data" in str(error)) from None

    def alternatives(self, block: str) -> Iterator["Dialect"]:
        """Yield this dialect, and then the other ways of quoting that the block may follow."""
        yield self
        if '\\"' in block:  # Spark escapes a quote with a backslash.
            yield replace(self, quote='"', escape="\\")
        if self.separator in "\t|":  # Such files often know no quoting, so a quote is just text.
            yield replace(self, quote=None)


class _OpenQuoteError(ValueError):
    def __init__(self, line: int, runs_to_the_end: bool) -> None:
        super().__init__(
            f"Line {line} has a quotation mark that is not closed at the end of its cell."
        )
        self.line = line
        self.runs_to_the_end = runs_to_the_end


def delimited_batches(
    blocks: Iterator[str], separators: str, header: bool | None, expected: Expected | None
) -> tuple[Header, Iterator[Table]]:
    """Return the header of text whose cells are divided by one of `separators`, and its rows."""
    text = next(blocks, "")
    while text.count("\n") < 3 and (block := next(blocks, "")):
        text += block
    lines = split_lines(text)
    n_head = _head_length(lines)
    dialect = _find_dialect(lines[:n_head], separators, expected)
    head = _head_rows(lines[:n_head], dialect)
    found = find_header(head, header, expected)
    first_line = head[found.start].line if found.start < len(head) else n_head + 1
    body = chain(["".join(lines[first_line - 1 :])], blocks)
    return found, split_blocks(body, first_line, dialect, found)


def split_blocks(
    blocks: Iterator[str], first_line: int, dialect: Dialect, header: Header
) -> Iterator[Table]:
    """Yield a table of text cells for each block. They are null where they are empty."""
    block = next(blocks, None)
    while block is not None:
        following = next(blocks, None)
        n_lines = block.count("\n")
        columns = _split_regular(block, n_lines, dialect, header)
        lines = np.arange(first_line, first_line + n_lines)
        if columns is None:
            rows, rest = _split_any(block, first_line, dialect, header, following is None)
            if following is not None:
                following = "".join(rest) + following
            n_lines -= len(rest)
            lines = np.array([row.line for row in rows], int)
            cells = zip(*(row.cells for row in rows), strict=False) if rows else [()] * header.width
            columns = [pa.array([c.strip() or None for c in one], pa.string()) for one in cells]
        yield _table(columns, lines, header)
        first_line += n_lines
        block = following


def _head_length(lines: list[str]) -> int:
    """Return how many lines hold the rows among which the header is looked for."""
    n_rows = n_cells = 0
    for n_lines, line in enumerate(lines, 1):
        n_rows += not line.isspace()
        width = max(map(line.count, SEPARATORS)) + 1
        if n_rows <= 2:  # Splitting a line that is far too wide would take long.
            check_width(width if '"' not in line else 0)
        n_cells += width
        if n_rows == HEAD_ROWS or (n_cells > HEAD_CELLS and n_rows > 2):
            return n_lines
    return len(lines)


def _head_rows(lines: list[str], dialect: Dialect) -> list[Row]:
    """Split the first lines, which may end inside a cell, and may hold anything above the table."""
    for quoting in dialect.alternatives("".join(lines)):
        with suppress(_OpenQuoteError):
            return list(quoting.rows(lines, 1))
    return list(dialect.rows(lines, 1, strict=False))


def _find_dialect(lines: list[str], separators: str, expected: Expected | None) -> Dialect:
    """Choose the separator that shows the model's names, and then the most rows of one width."""

    def merit(separator: str) -> tuple[int, float]:
        rows = [row.cells for row in _head_rows(lines, Dialect(separator)) if row.cells]
        widths = Counter(
            len(cells) for cells in rows if len(cells) > 1 or separator == NO_SEPARATOR
        )
        width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        full = [cells for cells in rows if max(width - 1, min(width, 2)) <= len(cells) <= width]
        n_names = max(expected.count_names(full), default=0) if expected and count else 0
        return n_names, ONE_COLUMN_SHARE if separator == NO_SEPARATOR else count / max(len(rows), 1)

    present = [separator for separator in separators if any(separator in line for line in lines)]
    best = max([*present, NO_SEPARATOR], key=merit)
    # Aligned columns may have one tab among their spaces, or stand in a file that is called .csv.
    may_be_aligned = best == NO_SEPARATOR or (best == "\t" and SPACES in separators)
    if may_be_aligned and _leaves_numbers_joined(lines, best) and merit(SPACES) >= merit(best):
        return Dialect(SPACES)
    return Dialect(best)


def _leaves_numbers_joined(lines: list[str], separator: str) -> bool:
    """Return whether most lines have a cell that is mostly numbers with spaces between them."""

    def is_several(cell: str) -> bool:
        words = cell.split(maxsplit=HEAD_ROWS)
        return 2 * sum(map(is_number, words)) > max(len(words), 2) and not is_number(cell.strip())

    sample = [line for line in lines if not line.isspace()][-BODY_ROWS:]
    cells = (line.split(separator, maxsplit=HEAD_ROWS) for line in sample)
    return 2 * sum(any(map(is_several, row)) for row in cells) > len(sample)


def _split_regular(block: str, n_lines: int, dialect: Dialect, header: Header) -> list[Any] | None:
    """Return the columns of a block in which each line is one full row, and else None."""
    separator = dialect.separator
    if separator == SPACES or dialect.escape or not n_lines:
        return None
    if '"' in block and (block.count('"') % 2 or '\\"' in block or f'{separator} "' in block):
        return None
    width = max(header.width, len(header.cells))
    names = list(map(str, range(width)))
    data = block.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != n_lines:
        return None
    columns = [column.combine_chunks() for column in table.columns]
    return list(map(_trimmed, columns)) if " " in block else columns


def _trimmed(column: Any) -> Any:
    trimmed = pc.ascii_trim_whitespace(column)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def _split_any(
    block: str, first_line: int, dialect: Dialect, header: Header, is_last: bool
) -> tuple[list[Row], list[str]]:
    """Return a block's rows, and the lines of a row that goes on in the next block.

    The way of quoting is the first under which every row has the table's width.
    """
    lines = split_lines(block)
    errors = []
    for quoting in dialect.alternatives(block):
        rows: list[Row] = []
        rest = []
        try:
            try:
                rows.extend(quoting.rows(lines, first_line))
            except _OpenQuoteError as error:
                rest = lines[error.line - first_line :]
                if is_last or not error.runs_to_the_end or sum(map(len, rest)) > MAX_LINE:
                    raise
            _check_none_swallowed(rows, dialect.separator, header.width)
            return _full_rows(rows, header, is_last), rest
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _check_none_swallowed(rows: list[Row], separator: str, width: int) -> None:
    """Two stray quotes make one cell of all the rows between them, separators and all."""
    for line, cell in ((row.line, cell) for row in rows for cell in row.cells if "\n" in cell):
        counts = [part.count(separator) for part in cell.split("\n")]
        has_enough = sum(counts) >= (len(counts) - 1) * (width - 1) > 0
        are_rows = len(counts) > SWALLOWED_LINES and set(counts[1:-1]) == {width - 1}
        if has_enough and (are_rows or separator in "\t|"):
            raise _OpenQuoteError(line, False)


def _full_rows(rows: list[Row], header: Header, is_last: bool) -> list[Row]:
    """Leave out blank lines, comments and closing notes, and check the width of the rest."""
    width = header.width
    if width == 1:
        rows = [Row(row.line, row.cells or [""]) for row in rows]
    else:
        rows = [row for row in rows if not _is_blank_or_comment(row.cells, width)]
        while is_last and rows and _is_note(rows[-1].cells):
            warn(f"Line {rows.pop().line} is a note under the table, so it is left out.")
    for line, cells in rows:
        if len(cells) < width or (len(cells) > width and "".join(cells[width:]).strip()):
            raise ValueError(
                f"Line {line} has {len(cells)} cells, where the table that starts on line "
                f"{header.line} has {width}. It begins with {quoted(cells[0])}."
            )
    return rows


def _is_note(cells: Sequence[str]) -> bool:
    """A lone word or number may be the start of a row that was cut off, so it is no note."""
    return len(cells) == 1 and (" " in cells[0] or not any(map(str.isalnum, cells[0])))


def _is_blank_or_comment(cells: Sequence[str], width: int) -> bool:
    if len(cells) >= width:
        return False
    return not "".join(cells).strip(" \t-+=") or cells[0].startswith(("#", "%"))


def _table(columns: list[Any], lines: np.ndarray, header: Header) -> Table:
    for at, column in enumerate(columns):
        if at not in header.names and column.null_count < len(column):
            raise ValueError(f"Column {at + 1} has values but no name on line {header.line}.")
    named = (Cells(name, columns[at], lines=lines) for at, name in header.names.items())
    return Table(named, header.units)
