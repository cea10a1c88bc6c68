"""Numbers, however they were written: 1.234,5 and $1,200 and (30) and 45% and 3 kg and 51:12.

A cell's text is parsed into its value under either decimal mark, and its unit. Most cells have only
one value. For the others, such as 1,125, a `NumberFormat` holds what training found, so a cell's
value never depends on the other cells of its batch.
"""

import math
import re
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from widemargin.messages import option
from widemargin.records import Record
from widemargin.tables.cells import Cells, Mark, as_text
from widemargin.tables.spelling import FALSE_WORDS, TRUE_WORDS, is_missing

# What a reader of numbers or dates gives for a cell that is neither a value nor missing.
UNREADABLE = math.inf
# The unit of a duration written as on a clock. It is counted in its last field.
CLOCK = ":"
# A column's first cells nearly always show its decimal mark, which saves parsing the rest.
FIRST_CELLS = 50
# The two readings of 1,125 differ by a factor of 1,000. One is plausible if it is within this
# factor of the training range.
RANGE_MARGIN = 3
# Where both 0.5 and 0.5% are in the training range, one must be this many times nearer to the
# median than the other. Otherwise the cell is unreadable.
MIN_PERCENT_CONTRAST = 10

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

_PREFIXES = {"": 1.0, "k": 1e3, "c": 1e-2, "m": 1e-3, "μ": 1e-6}
_TIMES: dict[str, float] = {"sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_TIMES |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86_400, "day": 86_400, "week": 604_800}
# Counts and money are shortened in these ways, as in 950, 1.2K and $3M.
_MAGNITUDES = [
    {sign: 1.0, sign + "k": 1e3, sign + "K": 1e3, sign + "M": 1e6} for sign in ("", "$", "€", "£")
]
_METRIC = {
    base: {prefix + base: size for prefix, size in _PREFIXES.items()}
    for base in ("m", "l", "L", "W", "Wh", "Hz", "g", "s")
}
_METRIC["g"]["t"] = 1e6
_METRIC["s"] |= _TIMES
# Each measure gives the sizes of its units, and starts with the one of size 1.
_MEASURES: list[dict[str, float]] = [
    *_METRIC.values(),
    {"month": 1, "mo": 1, "year": 12, "yr": 12},
    {"in": 1, '"': 1, "ft": 12, "'": 12},
    {"oz": 1, "lb": 16, "st": 224},
    {"kB": 1, "KB": 1, "MB": 1e3, "GB": 1e6, "TB": 1e9},
    *_MAGNITUDES,
]
_PART = re.compile(r"""([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([a-z]{1,7}|['"]),? ?""")
# This is how Python and pandas print a duration of days.
_DAYS = re.compile(r"([0-9]{1,9}) days?,? ([0-9]{1,2}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")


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
    if isinstance(cell, int | float | Decimal | np.number | np.bool_):
        return None if cell != cell else Numeral(float(cell), float(cell))
    text = as_text(cell).translate(_PLAIN_SIGNS)
    if _DURATION.fullmatch(text):
        fields = reversed(text.replace(",", ".").split(":"))
        total = sum(float(field) * 60**power for power, field in enumerate(fields))
        return Numeral(total, total, CLOCK)
    parts = _NUMBER.fullmatch(text)
    if not parts:
        compound = _parse_compound(text)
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
    if cells.floats is not None:  # No cell needs a comma, so the first that needs a point decides.
        numerals = filter(None, map(parse_numeral, cells.distinct[0]))
        return "." if any(math.isnan(each.with_comma) for each in numerals) else None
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
        if not are_bare_numbers(cells):  # These cells are read by the sizes, so cannot set them.
            unsure = [bool(n and form._differs_in_percent(n)) for n in cells.parsed(parse_numeral)]
            values = values[~cells.spread(unsure, bool)]
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        if len(sizes):
            form.sizes = (float(sizes.min()), float(np.median(sizes)), float(sizes.max()))
        if form.decimal is None and (sizes != sizes.round()).any():
            form.decimal = "."
        return form

    def read(self, cells: Cells) -> np.ndarray:
        """Return the cells as floats: NaN where missing, and infinite where they are no number."""
        mark = cells.notation.decimal or self.decimal
        if self.unit != "%":  # Numbers as programs write them need no parsing here.
            if cells.floats is not None and (mark == "." or not cells.contains(".")):
                return cells.floats
            if mark == "," and cells.comma_floats is not None:
                return cells.comma_floats
        values = [
            self._number(numeral, cells.notation.decimal) if numeral else self._word(as_text(cell))
            for cell, numeral in zip(cells.distinct[0], cells.parsed(parse_numeral), strict=True)
        ]
        return cells.spread(values, float)

    def _number(self, numeral: Numeral, given_mark: Mark | None) -> float:
        """Return a number in the column's own unit."""
        if self._differs_in_percent(numeral):
            value = numeral.value(given_mark or self.decimal or ".")
            return self._percentage_or_fraction(value, numeral.unit)
        if numeral.unit in ("", self.unit) or (
            not self.unit and re.fullmatch(_CURRENCY, numeral.unit)
        ):
            factor: float | None = 1.0
        else:
            factor = _unit_ratio(numeral.unit, self.unit)
        if factor is None:
            return UNREADABLE
        divisor = 100 if numeral.unit == "%" else 1
        mark = given_mark or self._mark(numeral, factor / divisor)
        return numeral.value(mark) * factor / divisor

    def _mark(self, numeral: Numeral, factor: float) -> Mark:
        """Return a cell's decimal mark, which is that of training unless its size rules that out.

        Programs write points in every country, so a point can be the mark where training had
        commas. Where training had only whole numbers, either can.
        """
        if self.decimal == "." or self.sizes is None or not numeral.has_two_readings:
            return self.decimal or "."
        point, comma = numeral[:2]
        point_misfit = self._misfit(point * factor, RANGE_MARGIN)
        comma_misfit = self._misfit(comma * factor, RANGE_MARGIN)
        if self.decimal == ",":
            return "." if abs(point) < abs(comma) and point_misfit == 1 < comma_misfit else ","
        return "." if (point_misfit, point % 1 > 0) <= (comma_misfit, comma % 1 > 0) else ","

    def _differs_in_percent(self, numeral: Numeral) -> bool:
        """Return whether one of the cell and the column has a percent sign, and one no unit."""
        return numeral.unit != self.unit and numeral.unit + self.unit == "%"

    def _percentage_or_fraction(self, value: float, unit: str) -> float:
        """Without its sign, 10% may be written 10 or 0.1. The training sizes tell which it is."""
        if self.sizes is None or not 0 < abs(value) < math.inf:
            return value / 100 if unit == "%" or abs(value) > 1 else value
        readings = (value / 100, value)
        if max(map(self._misfit, readings)) > 1:
            return min(readings, key=self._misfit)
        distances = [abs(math.log(abs(reading) / self.sizes[1])) for reading in readings]
        if abs(distances[0] - distances[1]) < math.log(MIN_PERCENT_CONTRAST):
            return UNREADABLE
        return readings[distances[1] < distances[0]]

    def _misfit(self, value: float, margin: float = 1) -> float:
        """Return the factor by which a value is outside the training sizes, or 1 if it is not."""
        assert self.sizes is not None
        size = abs(value) or math.ulp(0)
        return max(1, self.sizes[0] / margin / size, size / margin / self.sizes[2])

    def _word(self, text: str) -> float:
        if is_missing(text) or text in self.placeholders:
            return math.nan
        is_zero_or_one = self.sizes == (1, 1, 1)
        if is_zero_or_one and text.lower() in TRUE_WORDS | FALSE_WORDS:
            return float(text.lower() in TRUE_WORDS)
        return UNREADABLE


def _main_unit(cells: Cells) -> str:
    """Return the commonest unit, or the unabbreviated one for a mix such as $950 and $1.2K."""
    units = [numeral.unit for numeral in cells.parsed(parse_numeral) if numeral]
    names, counts = np.unique(units or [""], return_counts=True)
    for sizes in _MAGNITUDES:
        if len(names) > 1 and set(names) <= set(sizes):
            return next(iter(sizes))
    return str(names[counts.argmax()])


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


@lru_cache
def _unit_ratio(unit: str, to: str) -> float | None:
    """Return how many of `to` make one `unit`, or None if they measure different things."""
    if _plain_unit(unit) == _plain_unit(to):
        return 1.0
    sizes = _unit_sizes([unit, to])
    return None if sizes is None else sizes[1][0] / sizes[1][1]


def _parse_compound(text: str) -> tuple[float, str] | None:
    """Return the value and the unit of a quantity in several units, such as 5 ft 8 in."""
    if days := _DAYS.fullmatch(text):
        text = "{}d{}h{}m{}s".format(*days.groups())
    if not text[:1].isdigit() or _PART.sub("", text, count=4):
        return None
    numbers, units = zip(*_PART.findall(text), strict=True)
    found = _unit_sizes(list(units))
    if found is None or found[1] != sorted(set(found[1]), reverse=True):
        return None
    base, sizes = found
    return sum(float(number) * size for number, size in zip(numbers, sizes, strict=True)), base


def _unit_sizes(units: list[str]) -> tuple[str, list[float]] | None:
    """Return the base unit of the measure that has all these units, and their sizes in it."""
    for measure in _MEASURES:
        names = [unit if unit in measure else _plain_unit(unit) for unit in units]
        if all(name in measure for name in names):
            return next(iter(measure)), [measure[name] for name in names]
    return None


def _plain_unit(unit: str) -> str:
    """Return a unit without a plural or capitals. An M is mega, so it keeps its case."""
    unit = unit if unit.startswith("M") or len(unit) == 1 else unit.lower()
    return unit.removesuffix("s") if len(unit) > 2 else unit
