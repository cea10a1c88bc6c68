"""Knowing a closing row of totals or means by its values, whatever it is called."""

import re
from dataclasses import dataclass

import numpy as np

from widemargin.tables.cells import Cells, as_text
from widemargin.tables.numbers import NumberFormat, parse_numeral, shown_mark
from widemargin.tables.table import Table

# Totals are looked for among this many of the last rows, since notes may follow them, ...
CLOSING_ROWS = 30
# ... and among this many of those that have numbers, since means and extremes may too.
SUMMARY_ROWS = 8
# Under fewer rows than this, a row can be their sum by chance.
FEWEST_ROWS = 5
# A total is of the exact values, so it can differ by this share from the sum of the rounded ones.
ROUNDING = 1e-3
# A row is taken for means only if a row of data would match them so well less often than this.
BY_CHANCE = 1e-4
# No mean is written with more decimals than this.
MAX_DECIMALS = 9

_TOTAL = re.compile(r"(grand )?totals?:?", re.I)


@dataclass(frozen=True)
class _Sums:
    """The number of some rows, and the sum, count and range of each of their numeric columns."""

    n_rows: int
    total: np.ndarray
    count: np.ndarray
    least: np.ndarray
    greatest: np.ndarray

    @classmethod
    def empty(cls, width: int) -> "_Sums":
        zeros = np.zeros(width)
        return cls(0, zeros, zeros, zeros + np.inf, zeros - np.inf)

    def plus(self, numbers: np.ndarray) -> "_Sums":
        return _Sums(
            self.n_rows + len(numbers),
            self.total + np.nansum(numbers, axis=0),
            self.count + np.count_nonzero(~np.isnan(numbers), axis=0),
            np.minimum(self.least, np.fmin.reduce(numbers, axis=0, initial=np.inf)),
            np.maximum(self.greatest, np.fmax.reduce(numbers, axis=0, initial=-np.inf)),
        )

    def are_totalled_by(self, row: np.ndarray, margin: np.ndarray) -> bool:
        """Return whether half of a row's numbers are sums or means, and one is plainly a sum."""
        is_sum = np.abs(row - self.total) <= margin + ROUNDING * np.abs(row)
        is_sum &= np.abs(row) > 2 * np.maximum(-self.least, self.greatest)
        is_sum &= self.count >= FEWEST_ROWS
        n_matched = np.count_nonzero(is_sum | self._matches(row, margin))
        return bool(is_sum.any() and 2 * n_matched >= np.count_nonzero(~np.isnan(row)))

    def are_averaged_by(self, row: np.ndarray, margin: np.ndarray) -> bool:
        """Return whether all of a row's numbers are means, which is too much for chance."""
        filled = ~np.isnan(row)
        if len(row) < 2 or self.misfit(row, margin):
            return False
        # Most of a column's values lie within about a quarter of its range.
        as_near = 8 * margin / np.maximum(self.greatest - self.least, 8 * margin)
        # A gap where the rows above have none is a sign too. One such sign counts, not each.
        as_empty = (self.n_rows - self.count + 1) / (self.n_rows + 1)
        return bool(as_near[filled].prod() * as_empty[~filled].min(initial=1) < BY_CHANCE)

    def misfit(self, row: np.ndarray, margin: np.ndarray) -> int:
        """Return how many of a row's numbers are neither a sum nor a mean, to the last digit."""
        return int((~self._matches(row, margin) & ~np.isnan(row)).sum())

    def _matches(self, row: np.ndarray, margin: np.ndarray) -> np.ndarray:
        mean = self.total / np.maximum(self.count, 1)
        distance = np.minimum(np.abs(row - self.total), np.abs(row - mean))
        return (distance <= margin) & (self.count >= FEWEST_ROWS)


class Totals:
    """Adds up a table's columns batch by batch, to know their totals when it meets them."""

    def __init__(self) -> None:
        self._forms: dict[str, NumberFormat] = {}
        self._sums: _Sums | None = None

    def add(self, table: Table) -> None:
        """Count in a batch that has no closing rows."""
        self._sums = self._start(table).plus(self._numbers(table))

    def find(self, table: Table, candidates: np.ndarray) -> int | None:
        """Return the first of some rows of the last batch with which a summary of the rest starts.

        Other figures, such as minima, may stand between the data and their totals.
        """
        if not len(candidates) or (self._sums is None and candidates[-1] < FEWEST_ROWS):
            return None
        sums = self._start(table)
        numbers = self._numbers(table)
        rows = candidates[~np.isnan(numbers[candidates]).all(axis=1)][-SUMMARY_ROWS:].tolist()
        above: dict[int, _Sums] = {}
        for previous, row in zip([0, *rows], rows, strict=False):
            above[row] = sums = sums.plus(numbers[previous:row])
            margin = _rounding_margin(numbers[row])
            if sums.are_averaged_by(numbers[row], margin):
                return row
            ends = [at for at in reversed(above) if above[at].are_totalled_by(numbers[row], margin)]
            if ends:
                misfits = [above[at].misfit(numbers[row], margin) for at in ends]
                return ends[np.argmin(misfits)]
        return next((row for row in rows if self._is_called_total(table, row)), None)

    def _is_called_total(self, table: Table, row: int) -> bool:
        """A total of filtered rows shows only by its label. A firm called Total has more text."""
        labels, *others = table.cells
        label = as_text(labels[row])
        if not _TOTAL.fullmatch(label) or labels[:row].among({label}).any():
            return False
        texts = (cells.text(row) for cells in others if cells.name not in self._forms)
        return not any(text.strip("-–—") and text != label for text in texts)

    def _start(self, table: Table) -> _Sums:
        if self._sums is not None:
            return self._sums
        self._forms = {cells.name: form for cells in table.cells if (form := _rough_format(cells))}
        return _Sums.empty(len(self._forms))

    def _numbers(self, table: Table) -> np.ndarray:
        columns = [form.read(table[name]) for name, form in self._forms.items()]
        numbers = np.reshape(columns, (len(columns), len(table))).T
        return np.where(np.isinf(numbers), np.nan, numbers)


def _rounding_margin(values: np.ndarray) -> np.ndarray:
    """Return how far each value can be from the number that it was rounded from."""
    decimals = np.full(len(values), MAX_DECIMALS)
    fractions = values % 1  # A huge value would overflow when it is rounded.
    for count in reversed(range(MAX_DECIMALS)):
        decimals[np.abs(fractions.round(count) - fractions) <= np.spacing(np.abs(values))] = count
    return 0.51 * 10.0**-decimals + 1e-9 * np.abs(values)


def _rough_format(cells: Cells) -> NumberFormat | None:
    """Return a format good enough to add up a column, or None if it does not hold numbers."""
    if cells.floats is not None:
        return NumberFormat(".")
    numerals = list(filter(None, cells[:20].parsed(parse_numeral)))
    return NumberFormat(shown_mark(cells), numerals[0].unit) if numerals else None
