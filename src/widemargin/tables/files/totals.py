"""The totals, subtotals and means of a training table, which would be learned as if they were data.

A row is a total if at least half of its numbers are the sums of the rows right above it, and one
of those is over twice the largest term. So the sum of two rows is never a total by itself, and nor
is the last step of a doubling series.
"""

import math
import re
from itertools import product
from typing import NamedTuple

import numpy as np

from widemargin.messages import warn
from widemargin.tables.cells import Cells, as_text
from widemargin.tables.numbers import NumberFormat, parse_numeral, shown_mark
from widemargin.tables.spelling import is_missing
from widemargin.tables.table import Table

# A wide table is tested on this many of its numeric columns.
MAX_TESTED_COLUMNS = 16
# A closing summary has at most this many rows of numbers, under at least so many rows of data.
MAX_SUMMARY_ROWS = 8
MIN_DATA_ROWS = 5
# So many totals of higher levels can follow a subtotal, such as a country's and the grand total.
MAX_HIGHER_TOTALS = 2
# The next subtotal is sought among so many rows, in turn, and so many near matches are compared.
GROUP_LENGTHS = (64, 2048, 65_536)
MAX_CANDIDATES = 16
# A table whose first so many subtotals could all be chance has none.
MAX_WEAK_SUBTOTALS = 10
# A total is of the exact values, so it can differ by this fraction from the sum of rounded ones.
SUM_TOLERANCE = 1e-3
# Means and subtotals count only if data would match as well with less than these probabilities.
MAX_CHANCE_OF_MEANS = 1e-4
MAX_CHANCE_OF_SUBTOTALS = 1e-6
# No mean is written with more decimals than this.
MAX_DECIMALS = 9

_TOTAL = re.compile(r"(grand )?totals?:?", re.I)


class _Subtotal(NamedTuple):
    """A row that is a sum in some columns, and the probability of so close a match by chance.

    It is plain if one of the sums is over twice its largest term.
    """

    row: int
    chance: float
    is_sum: np.ndarray
    is_plain: bool


def without_totals(table: Table) -> Table:
    """Return the table without its totals and closing notes, and warn of any that it had."""
    numbers, texts = _numbers_and_texts(table)
    with_numbers = np.flatnonzero(~np.isnan(numbers).all(axis=1))
    rows = with_numbers
    with np.errstate(all="ignore"):  # Sums that overflow match nothing.
        while len(rows) > MIN_DATA_ROWS:  # Each round finds a summary or a level of subtotals.
            found = _closing_summary(numbers[rows], rows, texts) or _subtotals(numbers[rows])
            if not found:
                break
            rows = np.delete(rows, found)
    totals = np.setdiff1d(with_numbers, rows, assume_unique=True)
    if len(totals) and totals[-1] == with_numbers[-1]:
        end = rows[-1] + 1
    else:
        end = len(table)
        while end > 1 and _is_note(table, end - 1):
            end -= 1
    assert table.lines is not None
    if len(totals):
        more = f", and so do {len(totals) - 1:,} more lines" if len(totals) > 1 else ""
        warn(f"Line {table.lines[totals[0]]} holds totals{more}. Totals are left out.")
    if len(notes := np.setdiff1d(np.arange(end, len(table)), totals)):
        warn(f"Line {table.lines[notes[0]]} starts a note under the table, which is left out.")
    if end == len(table) and not len(totals):
        return table
    return table[np.setdiff1d(np.arange(end), totals, assume_unique=True)]


def _numbers_and_texts(table: Table) -> tuple[np.ndarray, list[Cells]]:
    """Return some numeric columns as a matrix, with NaN for other cells, and the other columns."""
    numeric, texts = [], []
    step = 1 + len(table.cells) // (4 * MAX_TESTED_COLUMNS)
    for cells in dict.fromkeys([*table.cells[::step], table.cells[-1]]):
        if not cells.is_plain:
            continue
        first = [text for text in cells[:50].parsed(as_text) if not is_missing(text)]
        numerals = list(filter(None, map(parse_numeral, first)))
        if 2 * len(numerals) > len(first):
            numeric.append((cells, NumberFormat(shown_mark(cells[:50]), numerals[0].unit)))
        else:
            texts.append(cells)
    numeric = numeric[:: 1 + len(numeric) // (MAX_TESTED_COLUMNS + 1)]
    columns = [form.read(cells) for cells, form in numeric]
    numbers = np.reshape(columns, (len(columns), len(table))).T
    return np.where(np.isinf(numbers), np.nan, numbers), texts


def _is_note(table: Table, row: int) -> bool:
    """Return whether a row has several words in its first cell, and nothing in the others."""
    first, *others = table.cells
    is_alone = len(others) > 1 and not any(cells.text(row) for cells in others)
    return is_alone and any(map(str.isalpha, first.text(row).partition(" ")[2]))


def _closing_summary(numbers: np.ndarray, rows: np.ndarray, texts: list[Cells]) -> list[int]:
    """Return the positions of a closing total or mean, and of the other statistics beside it.

    `rows` has the position of each row of `numbers` in the columns of `texts`.
    """
    # Rows such as the minima may stand between the data and their total, so the data may end at
    # any of the last rows. These are the sums and means above each of them.
    first = max(len(numbers) - MAX_SUMMARY_ROWS, MIN_DATA_ROWS)
    sums = np.nancumsum([np.nansum(numbers[:first], axis=0), *numbers[first:-1]], axis=0)
    is_filled = ~np.isnan(numbers)
    means = sums / np.cumsum([is_filled[:first].sum(axis=0), *is_filled[first:-1]], axis=0)
    for last, row in enumerate(numbers[first:], first):
        margin = _rounding_margin(row)
        errors = np.nansum(np.minimum(np.abs(row - sums), np.abs(row - means)) / margin, axis=1)
        for at in np.argsort(errors[: last - first + 1]):
            data, closing = numbers[: first + at], range(first + at, len(numbers))
            is_sum, is_mean = _is_sum(row, margin, sums[at]), np.abs(row - means[at]) <= margin
            is_summary = False
            if is_sum.any() and _is_half(is_sum | is_mean, row):
                is_summary = _is_large(row, data)[is_sum].any()
            if not is_summary and is_mean[is_filled[last]].all():
                is_unlikely = _chance_of_means(row, margin, data) < MAX_CHANCE_OF_MEANS
                is_summary = is_unlikely and not _has_a_level(texts, rows[last])
            if is_summary and all(_is_statistic(numbers[other], data) for other in closing):
                return list(closing)
    # The total of a filtered or shortened table is the sum of more rows than are there.
    labels = (cells.text(rows[-1]) for cells in texts)
    if any(map(_TOTAL.fullmatch, labels)) and _is_half(_is_large(row, numbers[:-1]), row):
        return [len(numbers) - 1]
    return []


def _chance_of_means(row: np.ndarray, margin: np.ndarray, data: np.ndarray) -> float:
    """Return the probability that a row of data is as near to the means as this one is."""
    if len(row) < 2:  # A lone number may have been filled in with the mean.
        return 1
    filled = ~np.isnan(row)
    least, greatest = np.fmin.reduce(data), np.fmax.reduce(data)
    # Most of a column's values lie within about a quarter of its range.
    probabilities = 8 * margin / np.maximum(greatest - least, 8 * margin)
    probabilities = np.maximum(probabilities, np.mean(np.abs(data - row) <= margin, axis=0))
    # The centre point of a symmetric design is its mean, and is data.
    probabilities[np.abs(row - (least + greatest) / 2) <= margin] = 1
    # A gap where the rows above have none is evidence too. One such gap counts, not each.
    gaps = (np.isnan(data).sum(axis=0) + 1) / (len(data) + 1)
    return float(probabilities[filled].prod() * gaps[~filled].min(initial=1))


def _has_a_level(texts: list[Cells], row: int) -> bool:
    """Return whether a row has a class or a category that some, but not all, earlier rows have."""
    filled = (cells for cells in texts if not is_missing(cells.text(row)))
    return any(0 < cells[:row].among({cells.text(row)}).sum() < row for cells in filled)


def _is_statistic(row: np.ndarray, data: np.ndarray) -> bool:
    """Return whether half of a row's numbers are statistics that spreadsheets offer."""
    filled = np.ma.masked_invalid(data)
    statistics = [filled.sum(0), filled.mean(0), filled.min(0), filled.max(0), filled.count(0)]
    statistics += [np.ma.median(filled, 0), filled.std(0), filled.std(0, ddof=1)]
    matches = _is_sum(row, _rounding_margin(row), np.ma.stack(statistics).filled(np.nan))
    return bool(_is_half(np.asarray(matches.any(axis=0)), row))


def _subtotals(numbers: np.ndarray) -> list[int]:
    """Return the positions of the rows that each total the rows since the previous one.

    They count only if they are unlikely to be chance, and divide a third of the table or more.
    """
    found: list[_Subtotal] = []
    while subtotal := _next_subtotal(numbers, found[-1].row + 1 if found else 0):
        found.append(subtotal)
        if len(found) == MAX_WEAK_SUBTOTALS and not any(one.is_plain for one in found):
            return []
    # A design that repeats the doses 1, 2, 3, 4 and 10 is one coincidence, not many.
    plain = {numbers[one.row, one.is_sum].tobytes(): one for one in found if one.is_plain}
    chance = math.prod(one.chance for one in plain.values())
    if chance > MAX_CHANCE_OF_SUBTOTALS or 3 * found[-1].row < len(numbers):
        return []
    # The other groups are too small or uneven to prove anything, but add up in the same columns.
    summed = np.mean([one.is_sum for one in plain.values()], axis=0) > 0.5
    return [one.row for one in found if one.is_plain or one.is_sum[summed].all()]


def _next_subtotal(numbers: np.ndarray, start: int) -> _Subtotal | None:
    """Return the row that best matches the sum from `start` on, among as few rows as have one."""
    firsts = range(start, start + 1 + MAX_HIGHER_TOTALS * (start > 0))
    for length, first in product(GROUP_LENGTHS, firsts):
        rows = numbers[first : first + length]
        sums = np.nancumsum(rows[:-1], axis=0)
        # No margin is over 1, which rules out nearly all rows quickly.
        near = np.flatnonzero(_is_half(_is_sum(rows[1:], 1, sums), rows[1:]))[:MAX_CANDIDATES]
        totals, margins = rows[near + 1], _rounding_margin(rows[near + 1])
        is_sum = _is_sum(totals, margins, sums[near])
        closeness = 2 * np.maximum(margins, np.abs(totals - sums[near])) / np.abs(totals)
        probabilities = np.where(is_sum, np.minimum(closeness, 1), 1).prod(axis=1)
        probabilities[~_is_half(is_sum, totals)] = 1
        if probabilities.min(initial=1) < 1:
            best = probabilities.argmin()
            is_plain = _is_large(totals[best], rows[: near[best] + 1])[is_sum[best]].any()
            return _Subtotal(
                int(first + near[best] + 1), probabilities[best], is_sum[best], is_plain
            )
    return None


def _is_sum(row: np.ndarray, margin: np.ndarray | float, sums: np.ndarray) -> np.ndarray:
    return np.abs(row - sums) <= margin + SUM_TOLERANCE * np.abs(row)


def _is_large(row: np.ndarray, data: np.ndarray) -> np.ndarray:
    return np.abs(row) > 2 * np.fmax.reduce(np.abs(data))


def _is_half(matches: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return whether at least half of each row's numbers match."""
    return 2 * matches.sum(axis=-1) >= (~np.isnan(rows)).sum(axis=-1)


def _rounding_margin(values: np.ndarray) -> np.ndarray:
    """Return how far each value can be from the number that it was rounded from."""
    decimals = np.full(values.shape, MAX_DECIMALS)
    fractions = values % 1  # A huge value would overflow when it is rounded.
    for count in reversed(range(MAX_DECIMALS)):
        decimals[np.abs(fractions.round(count) - fractions) <= np.spacing(np.abs(values))] = count
    return 0.51 * 10.0**-decimals + 1e-9 * np.abs(values)
