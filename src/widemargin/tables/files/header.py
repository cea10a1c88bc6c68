"""Finding a table's header among the first rows of a file or sheet.

In a training file, a row belongs to the header if it is unlike the rows below it: it has words
where they have numbers or dates, and none of the words that they repeat. In a later file, the
header is the row that has the model's column names, and all that follows it is data.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, zip_longest
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np

from widemargin.messages import option, warn
from widemargin.tables.cells import as_text
from widemargin.tables.dates import parse_stamp
from widemargin.tables.names import check_width, fold, listed, repeated, unnamed
from widemargin.tables.numbers import parse_numeral
from widemargin.tables.spelling import is_missing

# The header is looked for among this many rows, and fewer where they have over so many cells.
HEAD_ROWS = 100
HEAD_CELLS = 200_000
# Unless it has a word above numbers, a row is left out of the data only if a row of data would be
# as unusual with less than this probability.
MAX_CHANCE = 1e-3

_COMMENT = re.compile(r"##|#( \D|$)")
_UNIT = re.compile(r"\(\D.*\)")
_RULE = re.compile(r":?[-=]{2,}:?")
_UNNAMED = re.compile(r"column\d+")
_PLAIN_NUMBER = re.compile(r"-?[0-9]++([.,][0-9]+)?")
# These stand for any number, date or missing value when cells are compared. No text has a NUL.
_NUMBER, _DATE, _MISSING = "\0number", "\0date", "\0missing"

Texts = Sequence[str]


class Row(NamedTuple):
    """A row's cells, and the number that an editor or a spreadsheet shows for its first line."""

    line: int
    cells: list[Any]


class Expected(NamedTuple):
    """What a model knows of its files: the column names, and the cells of further header rows."""

    names: Texts = ()
    units: Texts = ()

    def count_names(self, rows: Sequence[Texts]) -> list[int]:
        """Return how many of the model's names each row has."""
        known = set(map(fold, self.names)) - {""}
        return [len(known.intersection(map(fold, row))) for row in rows]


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
    cells : sequence of str
        The row of names as it was written, if there is one.
    units : sequence of str
        The cells of the header's further rows, such as units.
    """

    names: dict[int, str]
    line: int
    start: int
    cells: Texts = ()
    units: Texts = ()

    @property
    def width(self) -> int:
        """The number of cells that a row must have."""
        return max(self.names) + 1

    def check_unnamed(self, position: int, has_values: bool) -> None:
        """Refuse values in a column that is not part of the table."""
        if has_values and position not in self.names:
            raise ValueError(f"Column {position + 1} has values but no name on line {self.line}.")


def find_header(head: Sequence[Row], header: bool | None, expected: Expected | None) -> Header:
    """Find the table in a file's first rows. With `header` None, the cells say if it has one."""
    filled = [at for at, row in enumerate(head) if any(map(as_text, row.cells))]
    if not filled:
        raise ValueError("The file is empty.")
    check_width(max(len(row.cells) for row in head))
    rows = _without_comments([[as_text(cell) for cell in head[at].cells] for at in filled])
    if header is not False:
        rows = _with_groups_joined(rows, expected)
    filled = filled[-len(rows) :]

    top = None if header is False else _row_of_names(rows, header, expected)
    if top is None:
        first = _first_row_of_data(rows, has_titles=expected is None)
        return Header(_made_up_names(rows[first:]), head[filled[first]].line, filled[first])
    start = _end_of_header(rows, top + 1, expected)
    cells, body = rows[top], rows[start:]
    if len(cells) > 1 and _lacks_first_name(cells, body):
        cells = ["", *cells]
    units = dict.fromkeys(cell for row in rows[top + 1 : start] for cell in row if cell)
    has_words = expected is None and not all(map(_RULE.fullmatch, units))
    if has_words and not _compare(rows[top + 1], body).n_above_values:
        warn(f"Line {head[filled[top + 1]].line} is taken as part of the header, not as data.")
    line = head[filled[top]].line
    return Header(_names(cells, body), line, filled[start - 1] + 1, cells, list(units))


def is_number(text: str) -> bool:
    """Return whether it is a number. One with a unit, such as 400nm, may as well be a name."""
    if _PLAIN_NUMBER.fullmatch(text):
        return True
    numeral = parse_numeral(text)
    return numeral is not None and not numeral.unit[:1].isalpha()


@dataclass
class _Comparison:
    """How a row compares with the rows below it.

    Attributes
    ----------
    n_values, n_missing : int
        Its numbers and dates, and its cells such as "NA".
    n_familiar : int
        Its words that come again in their column.
    n_above_values : int
        Its other words that stand above numbers or dates.
    n_new : int
        Its other words that stand above categories.
    chance : float
        The probability that a row of data has so many new words and empty cells.
    """

    n_values: int = 0
    n_missing: int = 0
    n_familiar: int = 0
    n_above_values: int = 0
    n_new: int = 0
    chance: float = 1.0


def _compare(row: Texts, below: Sequence[Texts]) -> _Comparison:
    found = _Comparison()
    columns = zip_longest(row, *(other for other in below if other != row), fillvalue="")
    familiar, new = [], set()
    for cell, *others in islice(columns, len(row)):
        kind = _kind(cell)
        if kind in (_NUMBER, _DATE, _MISSING):
            found.n_values += kind != _MISSING
            found.n_missing += kind == _MISSING
        elif cell in others or (not kind and "" in others):
            familiar += [cell] if kind else []
        else:
            counts = Counter(map(_kind, others))
            # The fraction of cells that occur once estimates the chance of a new one (Good, 1953).
            chance = ([*counts.values()].count(1) + 1) / (len(others) + 1)
            found.chance *= chance
            n_filled = len(others) - counts[""] - counts[_MISSING]
            if kind and 2 * (counts[_NUMBER] + counts[_DATE]) > n_filled:
                found.n_above_values += 1
                new.add(cell)
            elif kind and chance < 0.5 and n_filled:
                found.n_new += 1
                new.add(cell)
    # The "d" that Orange writes under each discrete column can also be a level of one of them.
    found.n_familiar = sum(cell not in new for cell in familiar)
    return found


def _kind(text: str) -> str:
    """Return a word as it is, nothing for dashes, and one token for all values of a kind."""
    if is_number(text):
        return _NUMBER
    if is_missing(text):
        return _MISSING if text.strip("-–—") else ""
    return _DATE if parse_stamp(text) else text


def _is_header(row: Texts, below: Sequence[Texts], numbers_may_be_names: bool = True) -> bool:
    """Return whether a row that opens the table holds names."""
    found = _compare(row, below)
    if found.n_familiar and found.n_familiar + found.n_values > found.n_above_values + found.n_new:
        return False
    if found.n_above_values or not found.n_values:
        return True
    return numbers_may_be_names and _is_axis(row, below)


def _is_axis(row: Texts, below: Sequence[Texts]) -> bool:
    """Return whether a row's numbers are years, positions or wavelengths, which are in order."""

    def steps(cells: Texts) -> np.ndarray:
        numerals = [parse_numeral(cell) for cell in cells if is_number(cell)]
        mark: Any = "," if any(math.isnan(n.with_point) for n in numerals if n) else "."
        return np.diff([numeral.value(mark) for numeral in numerals if numeral])

    def is_in_order(differences: np.ndarray) -> bool:
        return bool((differences > 0).all() or (differences < 0).all())

    own = steps(row)
    if len(own) < 2 or not is_in_order(own):
        return False
    if own.max() < 1.25 * own.min():  # They rise in even steps.
        return True
    chance = 2 * math.exp(-math.lgamma(len(own) + 2)) * _compare(row, below).chance
    return chance < MAX_CHANCE and not any(is_in_order(steps(other)) for other in below[-5:])


def _end_of_header(rows: list[list[str]], start: int, expected: Expected | None) -> int:
    """Return the first row from `start` on that is no rule, and holds no units or types."""
    for at in range(start, len(rows)):
        cells = [cell for cell in rows[at] if cell]
        if all(map(_RULE.fullmatch, cells)):
            continue
        if expected is not None:  # Any other row is owed an answer.
            are_units = len(set(cells)) > 1 and all(map(_UNIT.fullmatch, cells))
            if are_units or set(cells) <= set(expected.units):
                continue
            return at
        found = _compare(rows[at], rows[at + 1 :])
        # A third row, such as the one in which Orange marks the class, is often nearly empty.
        is_sparse = at > start and len(cells) < len(rows[-1])
        is_unusual = found.n_above_values or (found.n_new and found.chance < MAX_CHANCE)
        if found.n_values or found.n_missing or found.n_familiar or not (is_unusual or is_sparse):
            return at
    return len(rows)


def _without_comments(rows: list[list[str]]) -> list[list[str]]:
    """Leave out the comments above the table, but for a last one that holds NumPy's header."""
    count = next((at for at, row in enumerate(rows) if not _COMMENT.match(row[0])), 0)
    if count == 0:
        return rows
    last, body = rows[count - 1], rows[count:]
    # A lone "#" is the name of a column, unless there is no column for it.
    names = last[1:] if last[0] == "#" and len(last) > len(body[0]) else last
    if len(names) != len(body[0]) or (len(body) > 1 and _is_header(body[0], body[1:], False)):
        return rows[count - 1 :] if last[0] == "#" and len(last) == len(body[0]) else body
    return [[names[0].removeprefix("# "), *names[1:]], *body]


def _with_groups_joined(rows: list[list[str]], expected: Expected | None) -> list[list[str]]:
    """Join a row that names groups of columns to the next, if that does not name them alone.

    "Before,,After," above "x,y,x,y" gives "Before x", "Before y" and so on. SurveyMonkey writes a
    question above its options in this way.
    """
    first = _first_full_row(rows)
    for top in range(max(first - 1, 0), min(first + 1, len(rows) - 2)):
        upper, lower, *below = rows[top:]
        groups = list(accumulate(upper, lambda group, cell: cell or group, initial=""))[1:]
        if len(upper) != len(lower):
            continue
        sizes = Counter(
            group
            for group, *cells in zip(groups, upper, lower, strict=True)
            if group and any(cells)
        )
        if len(sizes) < 2 or max(sizes.values()) < 2:
            continue
        names = [
            f"{group} {name}".strip() if name and sizes[group] != 1 else own
            for group, own, name in zip(groups, upper, lower, strict=True)
        ]
        if expected is not None:
            joined_count, *counts = expected.count_names([names, upper, lower])
            is_header = joined_count > max(counts)
        else:
            # It repeats a word that no row of data has, or it lists options after an empty cell.
            new = set(lower).difference([""], *below)
            has_options = not lower[0] and set() < new < set(lower[1:]) - {""}
            is_header = has_options or not new.isdisjoint(repeated(lower))
            is_header = is_header and not any(map(is_number, upper + lower))
        if is_header:
            return [names, *below]
    return rows


def _row_of_names(
    rows: list[list[str]], header: bool | None, expected: Expected | None
) -> int | None:
    """Return the position of the row that names the columns, or None if there is none."""
    has_names = expected is not None and not all(map(_UNNAMED.fullmatch, expected.names))
    if expected is not None and has_names:
        counts = expected.count_names(rows)
        if 2 * max(counts) > min(len(expected.names), max(map(len, rows))):
            return counts.index(max(counts))
    first = _first_full_row(rows)
    end = first + 1
    if expected is not None and not has_names:  # Its training file had no header, or none is known.
        found = _compare(rows[first], rows[end:])
        return first if header or found.n_above_values > found.n_values else None
    opens_with_names = _is_header(rows[first], rows[end:], expected is None)
    if opens_with_names:
        end = _end_of_header(rows, end, None)
    # A header with some empty cells is not a full row, but it is fuller than a title, or it
    # reaches the last column.
    fewest = 2 if opens_with_names else max(_count_filled(rows[first]) // 2 + 1, 2)
    candidates = [
        at
        for at, row in enumerate(rows[:first])
        if _count_filled(row) >= (2 if row[-1] else fewest)
        and abs(len(row) - len(rows[first])) <= 1
        and _is_header(row, rows[end:], expected is None)
    ]
    candidates += range(first, end) if opens_with_names else []
    default = first if header else None
    return max(candidates, key=lambda at: _merit(rows[at]), default=default)


def _merit(row: Texts) -> int:
    """Return a row's number of cells, less two for each that repeats another."""
    names = [cell for cell in row if cell]
    return _count_filled(row) - 2 * (len(names) - len(set(names)))


def _count_filled(row: Texts) -> int:
    """Count a row's cells. The empty name of a saved index counts too."""
    return sum(map(bool, row)) + (len(row) > 1 and not row[0] and bool(row[1]))


def _first_full_row(rows: list[list[str]]) -> int:
    """Return the first row that is no title or note, which have fewer cells than most rows."""
    filled = list(map(_count_filled, rows))
    typical, widest = median_high(filled), max(map(len, rows[len(rows) // 2 :]))
    return next((at for at, count in enumerate(filled) if typical <= count <= widest + 1), 0)


def _first_row_of_data(rows: list[list[str]], has_titles: bool) -> int:
    """Without a header, a row above the first full one is data unless it is a lone title."""
    top = _first_full_row(rows)
    while top and len(above := rows[top - 1]) == len(rows[top]):
        if has_titles and not any(above[1:]) and not is_number(above[0]):
            break
        top -= 1
    return top


def _lacks_first_name(header: Texts, body: list[list[str]]) -> bool:
    """R writes each row's name before its cells, and nothing above those names."""
    longer = [row for row in body if len(row) == len(header) + 1]
    if 2 * len(longer) <= len(body) or not any(row[-1] for row in longer):
        return False
    firsts = {row[0] for row in longer}
    return len(firsts) == len(longer) or not any(map(is_number, firsts))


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
