"""Numbers, however they were written: 1.234,5 and $1,200 and (30) and 45% and 3 kg and 51:12.

A cell's text is parsed once, into its value under either decimal mark. Most cells have only one
value. For the others, such as 1,125, a `NumberFormat` holds what training settled.
"""

import math
import re
from datetime import timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from widemargin.messages import option
from widemargin.records import Record
from widemargin.tables.cells import Cells, Mark, as_text
from widemargin.tables.spelling import FALSE_WORDS, TRUE_WORDS, is_missing
from widemargin.tables.units import parse_compound, ratio, unshortened

# What a reader of numbers or dates gives for a cell that is neither a value nor missing.
UNREADABLE = math.inf
# The unit of a duration written as on a clock. It is counted in its last field.
CLOCK = ":"
# A column's first cells nearly always show its decimal mark, which saves parsing the rest.
FIRST_CELLS = 50
# A reading fits a column if it is within this factor of the sizes that training had.
SIZE_MARGIN = 3

_CURRENCIES = "$¢£¤¥֏฿៛\u20a0-\u20c0"
_CURRENCY_WORDS = r"USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|(?:kr|Rs|Rp|Fr|SEK|NOK|DKK|PLN|CNY)[. ]"
_CURRENCY = rf"[{_CURRENCIES}]|[A-Z]{{1,2}}\$|{_CURRENCY_WORDS}"
_UNIT = r"(?:(?:sq|cu|fl)\.? )?(?:[^\W\d_]|°)(?:[^\W\d_]|[/°]){0,7}[23]?"
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])?(?P<currency>{_CURRENCY})? ?(?P<inner_sign>-)?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?[.,]?)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf" ?(?P<unit>%|[{_CURRENCIES}]|{_UNIT})?(?P<close>[-)])?"
)
_DIGITS = {
    ".": re.compile(
        r"([1-9][0-9]{0,2}((,[0-9]{2,3})*,[0-9]{3}|([' ][0-9]{3})+)|[0-9]*)(\.[0-9]*)?"
    ),
    ",": re.compile(r"([1-9][0-9]{0,2}([.' ][0-9]{3})+|[0-9]*)(,[0-9]*)?"),
}
_PLAIN_DIGITS = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
_PLAIN_SIGNS = str.maketrans("−–’", "--'")
_DURATION = re.compile(r"[0-9]+(:[0-5][0-9]){1,2}([.,][0-9]+)?")


class Numeral(NamedTuple):
    """A cell's value under a decimal point and under a decimal comma, NaN where it has none."""

    with_point: float
    with_comma: float
    unit: str = ""

    @property
    def has_two_readings(self) -> bool:
        return abs(self.with_point - self.with_comma) > 0

    def value(self, mark: Mark) -> float:
        """Return its value under this mark, or else the only one that it has."""
        first, second = self[:2] if mark == "." else self[1::-1]
        return second if math.isnan(first) else first


def parse_numeral(cell: Any) -> Numeral | None:
    """Return what a cell can mean as a number, or None if it is not one."""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, int | float | Decimal | np.number):
        return None if cell != cell else Numeral(float(cell), float(cell))
    text = as_text(cell).translate(_PLAIN_SIGNS)
    if _DURATION.fullmatch(text):
        fields = reversed(text.replace(",", ".").split(":"))
        total = sum(float(field) * 60**power for power, field in enumerate(fields))
        return Numeral(total, total, CLOCK)
    parts = _NUMBER.fullmatch(text)
    if not parts:
        compound = parse_compound(text)
        return None if compound is None else Numeral(compound[0], *compound)
    if (parts["open"] == "(") != (parts["close"] == ")"):
        return None
    sign = "-" if parts["close"] or "-" in (parts["sign"], parts["inner_sign"]) else ""
    digits = parts["digits"]
    with_point, with_comma = (
        float(sign + digits.translate(_PLAIN_DIGITS[mark]) + (parts["exponent"] or ""))
        if _DIGITS[mark].fullmatch(digits)
        else math.nan
        for mark in ".,"
    )
    if math.isnan(with_point) and math.isnan(with_comma):
        return None
    return Numeral(with_point, with_comma, (parts["currency"] or "") + (parts["unit"] or ""))


def are_bare_numbers(cells: Cells) -> bool:
    """Return whether the cells are numbers with at most a decimal mark, which is quick to see."""
    return cells.floats is not None or cells.comma_floats is not None


def shown_mark(cells: Cells) -> Mark | None:
    """Return the decimal mark that most of the cells with only one reading need, if any do."""
    if not (cells.contains(".") or cells.contains(",")):
        return None
    for part in (cells[:FIRST_CELLS], cells):
        numerals = filter(None, part.parsed(parse_numeral))
        votes = sum(math.isnan(n.with_comma) - math.isnan(n.with_point) for n in numerals)
        if votes:
            return "." if votes > 0 else ","
    return None


class NumberFormat(Record, tag="number"):
    """How a column's numbers are written.

    Attributes
    ----------
    decimal : {".", ","} or None
        The decimal mark, or None if training had only whole numbers.
    unit : str
        What is written beside the numbers, such as "kg". A percentage is read as a fraction.
    placeholders : list of str
        The words, such as "refused", that stood among the numbers in training and mean missing.
    sizes : tuple of three floats, or None
        The least, median and greatest absolute value in training, zeros aside. They settle what
        the notation leaves open, such as whether 10 means 10%.
    """

    decimal: Mark | None = None
    unit: str = ""
    placeholders: list[str] = []  # noqa: RUF012 (A record copies an empty default.)
    sizes: tuple[float, float, float] | None = None

    def __post_init__(self) -> None:
        if self.sizes and not all(0 < size < math.inf for size in self.sizes):
            raise ValueError("The sizes of a column's numbers must be positive.")

    @classmethod
    def infer(
        cls, cells: Cells, table_mark: Mark | None, placeholders: list[str] | None = None
    ) -> "NumberFormat":
        """Learn a column's format. Its own cells settle the mark before the table's others do."""
        mark = cells.notation.decimal or shown_mark(cells) or table_mark or _unshown_mark(cells)
        form = cls(mark, "" if are_bare_numbers(cells) else _main_unit(cells), placeholders or [])
        values = form.read(cells)
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        if len(sizes):
            form.sizes = (float(sizes.min()), float(np.median(sizes)), float(sizes.max()))
        if form.decimal is None and (sizes != sizes.round()).any():
            form.decimal = "."
        return form

    def read(self, cells: Cells) -> np.ndarray:
        """Return the cells as floats: NaN where missing, and infinite where they are no number."""
        if self.unit != "%" and (plain := self._read_plain(cells)) is not None:
            return plain
        numerals = cells.parsed(parse_numeral)
        mark = self._mark(cells)
        values = np.array([numeral.value(mark) if numeral else math.nan for numeral in numerals])
        units = np.array([numeral.unit if numeral else "" for numeral in numerals], object)
        for unit in set(units):
            values[units == unit] = self._converted(values[units == unit], unit)
        for at in np.flatnonzero(np.isnan(values)):
            values[at] = self._word_value(as_text(cells.distinct[0][at]))
        return cells.spread(values)

    def _read_plain(self, cells: Cells) -> np.ndarray | None:
        """Return the numbers if a program wrote them all with the known mark, as is usual."""
        mark = cells.notation.decimal or self.decimal
        if cells.floats is not None and (mark == "." or not cells.contains(".")):
            return cells.floats
        return cells.comma_floats if mark == "," else None

    def _mark(self, cells: Cells) -> Mark:
        """Return the mark for the cells that have two readings."""
        numerals = filter(None, cells.parsed(parse_numeral))
        twofold = [numeral[:2] for numeral in numerals if numeral.has_two_readings]
        if not twofold:
            return "."
        if known := cells.notation.decimal or shown_mark(cells):
            return known
        if self.decimal == "." or self.sizes is None:
            return self.decimal or "."
        with_point, with_comma = map(self._misfit, np.transpose(twofold))
        if self.decimal is None:
            return "." if with_point <= with_comma else ","
        # Programs write points whatever the custom is, but then no cell fits with a comma.
        return "." if (with_point[0], with_comma[0]) == (0, len(twofold)) else ","

    def _converted(self, values: np.ndarray, unit: str) -> np.ndarray:
        """Return values that were written in `unit` in the column's own terms."""
        if {unit, self.unit} == {"", "%"}:
            # One side lacks the sign, so 10% may be written 10 or 0.1. The sizes tell which.
            if self.sizes is None:
                fits_better = unit == "%" or np.nanmax(np.abs(values), initial=0) > 1
            else:
                fits_better = self._misfit(values / 100) <= self._misfit(values)
            return values / 100 if fits_better else values
        if unit in ("", self.unit):
            return values / 100 if unit == "%" else values
        if not self.unit and re.fullmatch(_CURRENCY, unit):
            return values
        factor = ratio(unit, self.unit)
        return np.full(len(values), UNREADABLE) if factor is None else values * factor

    def _misfit(self, values: np.ndarray) -> tuple[int, float]:
        """Return how many values are unlike the training sizes, and how far all are from them."""
        assert self.sizes is not None
        least, median, greatest = self.sizes
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        outside = (sizes < least / SIZE_MARGIN) | (sizes > greatest * SIZE_MARGIN)
        return int(outside.sum()), float(np.abs(np.log(sizes / median)).sum())

    def _word_value(self, text: str) -> float:
        if is_missing(text) or text in self.placeholders:
            return math.nan
        is_zero_or_one = self.sizes == (1, 1, 1)
        if is_zero_or_one and text.lower() in TRUE_WORDS | FALSE_WORDS:
            return float(text.lower() in TRUE_WORDS)
        return UNREADABLE


def _main_unit(cells: Cells) -> str:
    """Return the unit that most of the numbers carry. A percent sign on any counts for all."""
    units = [numeral.unit for numeral in cells.parsed(parse_numeral) if numeral]
    names, counts = np.unique(units or [""], return_counts=True)
    if (sign := unshortened(names.tolist())) is not None:
        return sign
    return "%" if names.tolist() == ["", "%"] else str(names[counts.argmax()])


def _unshown_mark(cells: Cells) -> Mark | None:
    """Return the mark of a column in which no cell shows it, or refuse to guess."""
    if not (cells.contains(".") or cells.contains(",")):
        return None
    pairs = zip(cells.distinct[0], cells.parsed(parse_numeral), strict=True)
    numerals = [(cell, numeral) for cell, numeral in pairs if numeral]
    twofold = [cell for cell, numeral in numerals if numeral.has_two_readings]
    if not twofold:
        return None
    # Points are in doubt only among whole numbers: 135 and 1.787 are hardly on one scale.
    if len(twofold) == len(numerals) and not cells.contains(","):
        return "."
    place = cells.place(cells.to_list().index(twofold[0]))
    raise ValueError(
        f"Column {cells.name!r} has {twofold[0]!r} in {place}, where the mark could set off "
        f"decimals or thousands. Give the decimal mark: {option('decimal', '.')} or "
        f"{option('decimal', ',')}."
    )
