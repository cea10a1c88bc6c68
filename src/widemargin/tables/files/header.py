"""Finding a table's header among the first rows of a file or sheet.

A training file's header is told by its cells. A later file's is the row that has the model's
column names, whatever it looks like.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np

from widemargin.messages import option
from widemargin.tables.cells import as_text
from widemargin.tables.names import check_width, fold, listed, repeated, unnamed
from widemargin.tables.numbers import parse_numeral
from widemargin.tables.spelling import is_missing

# The header is looked for among this many rows, and fewer where they have over so many cells.
HEAD_ROWS = 100
HEAD_CELLS = 200_000
# Whether a column holds numbers is judged on this many rows.
BODY_ROWS = 20

_COMMENT = re.compile(r"##|#( \D|$)")
_BRACKETED = re.compile(r"[(\[]\D.*[)\]]|units?", re.I)
_UNIT = re.compile(r"\D{1,12}[23]?")
_UNNAMED = re.compile(r"column\d+")

Texts = Sequence[str]


class Row(NamedTuple):
    """A row's cells, and the number that an editor or a spreadsheet shows for its first line."""

    line: int
    cells: Sequence[Any]


class Expected(NamedTuple):
    """What a model knows of its files: the names of the columns, and the row of units."""

    names: Sequence[str] = ()
    units: Sequence[str] = ()

    @property
    def has_header(self) -> bool:
        """Whether the training file had a header."""
        return not all(map(_UNNAMED.fullmatch, self.names))

    def count_names(self, rows: Sequence[Texts]) -> list[int]:
        """Return how many of the model's names each row has."""
        known = {_fold_name(name) for name in self.names} - {""}
        return [len(known.intersection(map(_fold_name, row))) for row in rows]


@dataclass
class Header:
    """Where a table starts, and what its columns are called.

    Attributes
    ----------
    names : dict
        The name of each column by its position. One with neither a name nor values is absent.
    line : int
        The table's first line.
    start : int
        The position of the first row of data, among the rows that were searched.
    cells, units : sequence of str
        The header and the row of units as they were written, or nothing where there was none.
    """

    names: dict[int, str]
    line: int
    start: int
    cells: Texts = ()
    units: Texts = field(default_factory=list)

    @property
    def width(self) -> int:
        """The number of cells that a row must have."""
        return max(self.names) + 1


def find_header(head: Sequence[Row], header: bool | None, expected: Expected | None) -> Header:
    """Find the table in a file's first rows. With `header` None, the cells say if it has one."""
    filled = [at for at, row in enumerate(head) if any(map(as_text, row.cells))]
    if not filled:
        raise ValueError("The file is empty.")
    check_width(max(len(row.cells) for row in head))
    rows = [[as_text(cell) for cell in head[at].cells] for at in filled]
    n_comments = _count_comments(rows)
    filled, rows = filled[n_comments:], rows[n_comments:]
    rows[0] = _uncommented(rows[0], rows[1:])
    top = None if header is False or expected is None else _row_of_names(rows, expected)
    if top is None:
        top = _first_full_row(rows)
        if header is None:
            header = _is_header(rows[top], rows[top + 1 :], expected)
        if not header:
            first = filled[_first_row_of_data(rows, top)]
            return Header(_made_up_names(rows[top:]), head[first].line, first)
    cells, body = rows[top], rows[top + 1 :]
    if len(cells) > 1 and _lacks_first_name(cells, body):
        cells = ["", *cells]
    found = Header(_names(cells, body), head[filled[top]].line, filled[top] + 1, cells)
    if body and _is_units(body, expected):
        found.start = filled[top + 1] + 1
        found.units = [cell for cell in body[0] if cell]
    return found


def _count_comments(rows: list[list[str]]) -> int:
    """Return how many comments stand above the table. NumPy writes the header as one more."""
    count = next((at for at, row in enumerate(rows) if not _COMMENT.match(row[0])), 0)
    if count == 0:
        return 0
    first, body = rows[count], rows[count + 1 :]
    has_names = bool(_words_over_numbers(first, body))
    may_be_names = len(_uncommented(rows[count - 1], [first])) == len(first)
    return count - 1 if may_be_names and not has_names else count


def _uncommented(cells: list[str], body: list[list[str]]) -> list[str]:
    """Return a header without the sign of a comment, unless that sign is a column's name."""
    if cells[0] == "#" and body and len(cells) > len(body[0]):
        return cells[1:]
    return [cells[0].removeprefix("# ") if body else cells[0], *cells[1:]]


def _row_of_names(rows: list[list[str]], expected: Expected) -> int | None:
    """Return the first row with the most of the model's names, unless it has under half."""
    if not expected.has_header:
        return None
    counts = expected.count_names(rows)
    top = int(np.argmax(counts))
    return top if 2 * counts[top] >= min(len(expected.names), max(map(len, rows))) else None


def _first_full_row(rows: list[list[str]]) -> int:
    """Titles and notes fill fewer cells than the table's rows, and than the header under them."""
    filled = [sum(map(bool, row)) for row in rows]
    typical = median_high(filled)
    widest = max(map(len, rows[len(rows) // 2 :]))
    top = next(
        at for at, row in enumerate(rows) if filled[at] >= typical and filled[at] <= widest + 1
    )
    if top == 0:
        return top
    above = rows[top - 1]
    if filled[top - 1] == filled[top] - 1 and not above[0]:
        return top - 1  # The header of a saved index is blank.
    if len(above) > 1 and not any(map(is_number, above)):
        nearly_full = filled[top - 1] > max(typical / 2, 2) or _lacks_first_name(above, rows[top:])
        if nearly_full and any(map(is_number, rows[top])):
            return top - 1  # Some other name is blank or absent, or the first row has gaps.
    return top


def _first_row_of_data(rows: list[list[str]], top: int) -> int:
    """Without a header, a row above the first full one is data unless it is a lone title."""
    while top and len(above := rows[top - 1]) == len(rows[top]):
        if sum(map(bool, above)) == 1 and above[0] and not is_number(above[0]):
            break
        top -= 1
    return top


def _is_header(first: Texts, body: list[list[str]], expected: Expected | None) -> bool:
    """A row of data has numbers wherever the rows below it have; a header need not."""
    words = _words_over_numbers(first, body)
    if expected is not None and not expected.has_header:
        return 2 * len(words) > len(_number_columns(body, len(first)))
    if words:
        return True
    values = [numeral.value(".") for numeral in map(parse_numeral, first) if numeral]
    if len(values) < len(first):  # The words of a row of data come again further down.
        columns = zip_longest(*(row for row in body if row != first), fillvalue="")
        pairs = zip_longest(first, islice(columns, len(first)), fillvalue=())
        if all(cell in column for cell, column in pairs if not parse_numeral(cell)):
            return False
    if not values:
        return True
    # Years, positions and wavelengths are names too, and rise in even steps.
    steps = np.diff(values)
    return expected is None and len(steps) > 1 and 0 < steps.max() < 1.25 * steps.min()


def _words_over_numbers(first: Texts, body: list[list[str]]) -> list[int]:
    numeric = _number_columns(body, len(first))
    return [at for at in numeric if not (is_number(first[at]) or is_missing(first[at]))]


def _lacks_first_name(header: Texts, body: list[list[str]]) -> bool:
    """R writes each row's name before its cells, and nothing above those names."""
    longer = [row for row in body if len(row) == len(header) + 1]
    if not body or 2 * len(longer) <= len(body) or not any(row[-1] for row in longer):
        return False
    return len({row[0] for row in longer}) == len(longer)


def _is_units(body: list[list[str]], expected: Expected | None) -> bool:
    """Return whether the first row has no value, but units such as "(kg)" or "mm" over numbers."""
    first = body[0]
    filled = [at for at, cell in enumerate(first) if cell.strip("-–—")]
    if not filled:
        return False
    numeric = set(_number_columns(body[1:], len(first)))
    if expected is not None:
        if {first[at] for at in filled} <= set(expected.units):
            return True
        words = {first[at] for at in filled}
        is_sparse = len(words) == 1 or 2 * len(filled) < len(numeric)
        if is_sparse and not any(map(_BRACKETED.fullmatch, words)):
            return False  # A word such as "refused" makes a row of data that is owed an answer.
    # A row of data with all its numbers missing would share a label or a "NA" with other rows.
    later = {cell for row in body[1:] for cell in row}
    return not numeric.isdisjoint(filled) and all(
        first[at] not in later
        and not is_missing(first[at])
        and (_BRACKETED.fullmatch(first[at]) or (at in numeric and _UNIT.fullmatch(first[at])))
        for at in filled
    )


def _names(header: Texts, body: list[list[str]]) -> dict[int, str]:
    columns = islice(zip_longest(header, *body, fillvalue=""), len(header))
    names = {at: cells[0] or f"unnamed {at + 1}" for at, cells in enumerate(columns) if any(cells)}
    if twice := repeated(names.values()):
        raise ValueError(
            f"More than one column is called {listed(twice)}. Rename them, or pass "
            f"{option('header', False)} if the first row is data."
        )
    return names


def _made_up_names(rows: list[list[str]]) -> dict[int, str]:
    width = len(rows[0])
    ends_in_a_separator = width > 1 and not any(any(row[width - 1 : width]) for row in rows)
    return dict(enumerate(unnamed(width - ends_in_a_separator)))


def _number_columns(rows: list[list[str]], width: int) -> list[int]:
    columns = islice(zip_longest(*rows[:BODY_ROWS], fillvalue=""), width)
    return [at for at, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) > len(cells)]


def is_number(text: str) -> bool:
    """Return whether it is a number. One with a unit, such as 400nm, may as well be a name."""
    if text.isdigit():
        return True
    numeral = parse_numeral(text)
    return numeral is not None and not numeral.unit[:1].isalpha()


def _fold_name(name: str) -> str:
    """A name that is a number must match with its sign and point, or 1.2 would be taken for 12."""
    return name if name[-1:].isdigit() and is_number(name) else fold(name)
