"""Knowing a closing row of totals or means by its values, whatever it is called."""

import re
from dataclasses import dataclass

import numpy as np

from widemargin.tables.cells import Cells, as_text
from widemargin.tables.numbers import NumberFormat, parse_numeral, shown_mark
from widemargin.tables.table import Table

# Totals are looked for among this many of the last rows, since notes and means may follow them.
CLOSING_ROWS = 6
# Under fewer rows than this, a row can be their sum by chance.
FEWEST_ROWS = 5
# A total is of the exact values, so it can differ by this share from the sum of the rounded ones.
ROUNDING = 1e-3
# A row is taken for means only if a row of data would match them so well less often than this.
BY_CHANCE = 1e-4

_TOTAL = re.compile(r"(grand )?totals?:?", re.I)


@dataclass
class _Sum:
    """The running sum and range of one column of numbers."""

    form: NumberFormat
    total: float = 0.0
    count: int = 0
    least: float = np.inf
    greatest: float = -np.inf

    def plus(self, values: np.ndarray) -> "_Sum":
        values = values[np.isfinite(values)]
        least = values.min(initial=self.least)
        greatest = values.max(initial=self.greatest)
        return _Sum(self.form, self.total + values.sum(), self.count + len(values), least, greatest)

    def chance(self, value: float) -> float | None:
        """Return about how often data would be as near the sum or mean, or None if it is not."""
        digits = next((count for count in range(9) if round(value, count) == value), 9)
        tolerance = 0.51 * 10.0**-digits + 1e-9 * abs(value)
        size = max(-self.least, self.greatest)
        if abs(value - self.total) <= tolerance + ROUNDING * abs(value) and abs(value) > 2 * size:
            return 0.0
        if min(abs(value - self.total), abs(value - self.total / self.count)) > tolerance:
            return None
        # Most of a column's values lie within about a quarter of its range.
        return min(1.0, 8 * tolerance / max(self.greatest - self.least, tolerance))


class Totals:
    """Adds up a table's columns batch by batch, to know their totals when it meets them."""

    def __init__(self) -> None:
        self._sums: dict[str, _Sum] | None = None

    def add(self, table: Table) -> None:
        """Count in a batch that has no closing rows."""
        sums = self._started(table)
        self._sums = {name: one.plus(one.form.read(table[name])) for name, one in sums.items()}

    def find(self, table: Table, candidates: np.ndarray) -> int | None:
        """Return the first of some rows of the last batch that sums up all the rows above it."""
        if not len(candidates) or (self._sums is None and candidates[-1] < FEWEST_ROWS):
            return None
        sums = self._started(table)
        columns = {name: one.form.read(table[name]) for name, one in sums.items()}
        labels = table.cells[0]
        for row in candidates.tolist():
            # A total of filtered rows, or one that was not kept up, shows only by its label.
            label = as_text(labels[row])
            if _TOTAL.fullmatch(label) and not labels[:row].among({label}).any():
                return row
            if _sums_up(sums, columns, row):
                return row
        return None

    def _started(self, table: Table) -> dict[str, _Sum]:
        if self._sums is not None:
            return self._sums
        forms = {cells.name: _rough_format(cells) for cells in table.cells}
        return {name: _Sum(form) for name, form in forms.items() if form}


def _sums_up(sums: dict[str, _Sum], columns: dict[str, np.ndarray], row: int) -> bool:
    """Return whether half of a row's numbers are plainly sums, or all are sums or means."""
    filled = [name for name, values in columns.items() if np.isfinite(values[row])]
    chances = []
    for n_seen, name in enumerate(filled, 1):
        above = sums[name].plus(columns[name][:row])
        if above.count >= FEWEST_ROWS:
            chance = above.chance(float(columns[name][row]))
            chances += [] if chance is None else [chance]
        if 2 * (n_seen - len(chances)) > len(filled):
            return False
    if 0.0 in chances:
        return True
    return len(chances) == len(filled) > 1 and bool(np.prod(chances) < BY_CHANCE)


def _rough_format(cells: Cells) -> NumberFormat | None:
    """Return a format good enough to add up a column, or None if it does not hold numbers."""
    if cells.floats is not None:
        return NumberFormat(".")
    numerals = list(filter(None, cells[:20].parsed(parse_numeral)))
    return NumberFormat(shown_mark(cells), numerals[0].unit) if numerals else None
