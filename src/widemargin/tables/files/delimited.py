"""Delimited text and ARFF: finding the separator, and splitting lines into cells.

Arrow splits a block in which every line is one full row with regular quotes, as nearly all are.
Other blocks are split a row at a time, so an irregular quote affects no other row. Both ways give
the same cells.
"""

import csv
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from widemargin.messages import warn
from widemargin.tables.cells import Cells
from widemargin.tables.files.header import (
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
# Files with these separators often have no quoting, so a quote that does not fit is just text.
UNQUOTED_SEPARATORS = "\t|"
# This stands for any run of spaces and tabs.
SPACES = " "
# No text has this character, so it leaves each line whole.
NO_SEPARATOR = "\x1f"
# A file has one column only if no separator splits this fraction of its first rows alike.
MIN_REGULAR_FRACTION = 0.4
# The header is detected from at least this many rows, however wide they are.
MIN_HEAD_ROWS = 6
# Prose has commas too, but not exactly a row's worth on each of so many lines of one cell.
MAX_PROSE_LINES = 8

_RELATION = re.compile(r"(?:\s*+%.*+)*+\s*+@relation\b", re.I)
_DATA = re.compile(r"^[ \t]*@data[ \t]*\n", re.I | re.M)
_ATTRIBUTE = re.compile(r"""^[ \t]*@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(\{)?""", re.I | re.M)
_ARFF_QUOTE = re.compile("['\"]")
_ARFF_COMMENT = re.compile(r"^[ \t]*%.*", re.M)
# The csv module's limit on the length of a cell belongs to the whole process.
_LIMIT_LOCK = threading.Lock()


@dataclass(frozen=True)
class Dialect:
    """How cells are divided and quoted."""

    separator: str
    is_arff: bool = False

    def quotings(self, text: str) -> list[tuple[str, str | None]]:
        """Return the pairs of a quote and an escape character that a text may use, in order."""
        if self.is_arff:
            return [(quote[0], "\\")] if (quote := _ARFF_QUOTE.search(text)) else []
        return [('"', None), ('"', "\\")] if '"' in text else []  # The second is Spark's.

    def split_unquoted(self, line: str) -> list[str]:
        """Split a line in which quotes are text."""
        return line.split() if self.separator == SPACES else line[:-1].split(self.separator)


def delimited_batches(
    blocks: Iterator[str], separators: str, header: bool | None, expected: Expected | None
) -> tuple[Header, Iterator[Table]]:
    """Return the header of text whose cells are divided by one of `separators`, and its rows."""
    text = next(blocks, "")
    while text.count("\n") < MIN_HEAD_ROWS and (block := next(blocks, "")):
        text += block
    lines = split_lines(text)
    n_head = _head_length(lines)
    dialect = _find_dialect(lines[:n_head], separators, expected)
    head = _head_rows(lines[:n_head], dialect)
    if dialect.separator == NO_SEPARATOR and (expected is None or len(expected.names) != 1):
        _check_lines_are_not_quoted(lines[:n_head], head)
    found = find_header(head, header, expected)
    first_line = head[found.start].line if found.start < len(head) else n_head + 1
    body = chain(["".join(lines[first_line - 1 :])], blocks)
    return found, _split_blocks(body, first_line, dialect, found)


def looks_like_arff(text: str) -> bool:
    """Return whether a file starts, after any comments, as Weka's ARFF does."""
    return _RELATION.match(text) is not None


def arff_batches(blocks: Iterator[str]) -> Iterator[Table]:
    """Yield the rows in batches. A column that is declared by its levels is a category."""
    text = ""
    while not (data := _DATA.search(text)):
        if not (block := next(blocks, "")):
            raise ValueError("The ARFF file has no line @data.")
        text += block
    attributes = _ATTRIBUTE.findall(text, 0, data.start())
    if not attributes:
        raise ValueError("The ARFF file declares no @attribute.")
    first_line = text.count("\n", 0, data.end()) + 1
    header = Header(dict(enumerate(name.strip("'\"") for name, _ in attributes)), first_line, 0)
    rows = (_ARFF_COMMENT.sub("", block) for block in chain([text[data.end() :]], blocks))
    first_block = next(rows)
    first_row = first_block.strip().partition("\n")[0]
    if first_row.startswith("{"):
        raise ValueError("Sparse ARFF cannot be read. Save it as plain ARFF or in LIBSVM's format.")
    dialect = Dialect("\t" if "\t" in first_row and "," not in first_row else ",", is_arff=True)
    for table in _split_blocks(chain([first_block], rows), first_line, dialect, header):
        pairs = zip(table.cells, attributes, strict=True)
        yield Table(replace(cells, categorical=bool(brace)) for cells, (_, brace) in pairs)


def _head_length(lines: list[str]) -> int:
    """Return how many lines hold the rows among which the header is looked for."""
    n_rows = n_cells = 0
    for n_lines, line in enumerate(lines, 1):
        n_rows += not line.isspace()
        width = max(map(line.count, SEPARATORS)) + 1
        if n_rows <= 2:  # Splitting a line that is far too wide would take long.
            check_width(width if '"' not in line else 0)
        n_cells += width
        if n_rows == HEAD_ROWS or (n_cells > HEAD_CELLS and n_rows >= MIN_HEAD_ROWS):
            return n_lines
    return len(lines)


def _head_rows(lines: list[str], dialect: Dialect) -> list[Row]:
    """Split the first lines, which may end inside a cell, and may hold anything above the table."""
    rows, at = [], 0
    while at < len(lines):
        cells, n_lines = _split_row(lines, at, iter([]), dialect, None)
        rows.append(Row(at + 1, cells or dialect.split_unquoted(lines[at])))
        at += n_lines
    return rows


def _find_dialect(lines: list[str], separators: str, expected: Expected | None) -> Dialect:
    """Choose the separator that shows the model's names, and then the most rows of one width."""

    def merit(separator: str) -> tuple[int, float]:
        rows = [row.cells for row in _head_rows(lines, Dialect(separator)) if any(row.cells)]
        is_whole = separator == NO_SEPARATOR
        widths = Counter(len(cells) for cells in rows if len(cells) > 1 or is_whole)
        width, n_rows = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        full = [cells for cells in rows if max(width - 1, min(width, 2)) <= len(cells) <= width]
        n_names = max(expected.count_names(full), default=0) if expected and n_rows else 0
        return n_names, MIN_REGULAR_FRACTION if is_whole else n_rows / max(len(rows), 1)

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

    sample = [line for line in lines if not line.isspace()][-20:]
    cells = (line.split(separator, maxsplit=HEAD_ROWS) for line in sample)
    return 2 * sum(any(map(is_several, row)) for row in cells) > len(sample)


def _check_lines_are_not_quoted(lines: list[str], head: list[Row]) -> None:
    """Refuse a table that a spreadsheet has loaded into one column, and saved again."""
    inner = [row.cells[0] + "\n" for row in head if row.cells[0]]
    if not inner or not all(line.startswith('"') or line.isspace() for line in lines):
        return
    if (separator := _find_dialect(inner, SEPARATORS, None).separator) in inner[0]:
        raise ValueError(
            f"Each line is one quoted cell with {separator!r} inside it, as when a spreadsheet has "
            "loaded a whole file into one column. Use the original file, or split the column with "
            "Text to Columns and save it again."
        )


def _split_blocks(
    blocks: Iterator[str], first_line: int, dialect: Dialect, header: Header
) -> Iterator[Table]:
    """Yield a table of text cells for each block. They are null where they are empty."""
    notes: list[Row] = []
    unread = ""
    while (block := unread or next(blocks, None)) is not None:
        n_lines, unread = block.count("\n"), ""
        columns = None if notes else _split_with_arrow(block, n_lines, dialect, header)
        numbers = np.arange(first_line, first_line + n_lines)
        if columns is None:
            lines = split_lines(block)
            rows, n_lines = _split_rows(lines, first_line, blocks, dialect, header.width)
            rows, notes = _full_rows(notes + rows, header)
            unread = "".join(lines[n_lines:])
            numbers = np.array([row.line for row in rows], int)
            cells = zip(*(row.cells for row in rows), strict=False) if rows else [()] * header.width
            columns = [_trimmed(pa.array(column, pa.string())) for column in cells]
        for at, column in enumerate(columns):
            header.check_unnamed(at, column.null_count < len(column))
        named = (Cells(name, columns[at], lines=numbers) for at, name in header.names.items())
        yield Table(named, header.units)
        first_line += n_lines
    for note in notes:
        warn(f"Line {note.line} is a note under the table, so it is left out.")


def _split_with_arrow(block: str, n_lines: int, dialect: Dialect, header: Header) -> Any:
    """Return the columns of a block in which each line is one full row, and else None."""
    if dialect.separator == SPACES or not n_lines:
        return None
    if dialect.quotings(block) and (dialect.is_arff or not _has_regular_quotes(block, dialect)):
        return None
    names = list(map(str, range(max(header.width, len(header.cells)))))
    data = block.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
            pyarrow.csv.ParseOptions(delimiter=dialect.separator),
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
    has_spaces = " " in block or (dialect.separator != "\t" and "\t" in block)
    return list(map(_trimmed, columns)) if has_spaces else columns


def _has_regular_quotes(block: str, dialect: Dialect) -> bool:
    """Return whether each cell that starts with a quote ends with one, on the same line."""
    ends = rf"\x{ord(dialect.separator):02x}\n"
    cell = rf'"(?:[^"\n]|"")*"| *(?:[^" {ends}][^{ends}]*)?'
    return bool(pc.match_substring_regex(block, rf"\A(?:(?:{cell})[{ends}])*\z").as_py())


def _trimmed(column: Any) -> Any:
    trimmed = pc.ascii_trim_whitespace(column)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def _split_rows(
    lines: list[str], first_line: int, blocks: Iterator[str], dialect: Dialect, width: int
) -> tuple[list[Row], int]:
    """Return the rows that start in `lines`, and the number of lines that they take."""
    rows, at, n_own_lines = [], 0, len(lines)
    while at < n_own_lines:
        cells, n_lines = _split_row(lines, at, blocks, dialect, width)
        if cells is None:
            raise ValueError(
                f"Line {first_line + at} has a quotation mark that is not closed at the end of its "
                "cell."
            )
        rows.append(Row(first_line + at, cells))
        at += n_lines
    return rows, at


def _split_row(
    lines: list[str], at: int, blocks: Iterator[str], dialect: Dialect, width: int | None
) -> tuple[list[str] | None, int]:
    """Return the cells of the row that starts at a line, and its number of lines.

    The cells are None if a quote is never closed. If a quoted cell runs past the last line, `lines`
    is extended from `blocks`.
    """
    quotings = dialect.quotings(lines[at])
    if not quotings:
        return dialect.split_unquoted(lines[at]), 1
    readings = []
    for quoting in quotings:
        cells, n_lines = _parse(_lines_from(lines, at, blocks), dialect, quoting, strict=True)
        if cells and (
            width is None or _is_one_row(cells, lines[at : at + n_lines], dialect, width)
        ):
            readings.append((cells, n_lines))
            if "\\" not in lines[at]:  # No other quoting gives a shorter row.
                break
    if readings:
        return min(readings, key=lambda reading: reading[1])
    if dialect.separator in UNQUOTED_SEPARATORS:
        return dialect.split_unquoted(lines[at]), 1
    cells, _ = _parse(iter([lines[at]]), dialect, quotings[0], strict=False)
    return None if not cells or cells[-1].endswith("\n") else cells, 1


def _lines_from(lines: list[str], first: int, blocks: Iterator[str]) -> Iterator[str]:
    for at in count(first):
        if at == len(lines):
            lines.extend(split_lines(next(blocks, "")))
        if at == len(lines):
            return
        yield lines[at]


def _parse(
    lines: Iterator[str], dialect: Dialect, quoting: tuple[str, str | None], strict: bool
) -> tuple[list[str] | None, int]:
    """Return the cells of the first row, or None if it is malformed, and its number of lines."""
    if dialect.separator == SPACES:
        lines = (line.replace("\t", " ") for line in lines)
    reader = csv.reader(
        (line.rstrip(" \n") + "\n" for line in lines),
        delimiter=dialect.separator,
        quotechar=quoting[0],
        escapechar=quoting[1],
        skipinitialspace=True,
        strict=strict,
    )
    with _LIMIT_LOCK:
        limit = csv.field_size_limit(MAX_LINE)
        try:
            return next(reader), reader.line_num
        except csv.Error:
            return None, 1
        finally:
            csv.field_size_limit(limit)


def _is_one_row(cells: list[str], lines: list[str], dialect: Dialect, width: int) -> bool:
    """Return whether these cells fill a row, and are not many rows between two stray quotes."""
    if len(lines) == 1 or width == 1 or not _has_width(cells, width):
        return _has_width(cells, width)
    widths = [line.count(dialect.separator) + 1 for line in lines if line.strip(" \n")]
    if dialect.separator in UNQUOTED_SEPARATORS:
        return min(widths[0], widths[-1]) < width
    return len(widths) <= MAX_PROSE_LINES or set(widths[1:-1]) != {width}


def _has_width(cells: Sequence[str], width: int) -> bool:
    return len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip())


def _full_rows(rows: list[Row], header: Header) -> tuple[list[Row], list[Row]]:
    """Return the rows without blank lines and comments, and apart from them any closing notes."""
    rows = [row for row in rows if len(row.cells) >= header.width or not _is_comment(row.cells)]
    end = len(rows)
    while end and header.width > 1 and _is_note(rows[end - 1].cells):
        end -= 1
    for line, cells in rows[:end]:
        if not _has_width(cells, header.width):
            raise ValueError(
                f"Line {line} has {len(cells)} cells, where the table that starts on line "
                f"{header.line} has {header.width}. It begins with {quoted(cells[0])}."
            )
    return rows[:end], rows[end:]


def _is_comment(cells: Sequence[str]) -> bool:
    """Return whether a line that is too short for a row is blank, a rule or a comment."""
    return not "".join(cells).strip(" \t-+=") or cells[0].lstrip().startswith(("#", "%"))


def _is_note(cells: Sequence[str]) -> bool:
    """A lone word or number may be the start of a row that was cut off, so it is no note."""
    return len(cells) == 1 and (" " in cells[0].strip() or not any(map(str.isalnum, cells[0])))
