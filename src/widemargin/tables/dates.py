"""Dates, however they were written, as days since 1970 in UTC, and the features that they give.

A cell's text is parsed once, into its fields. What those leave open, the order of day and month
and the century, a `DateFormat` holds as training found it.
"""

import math
import re
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

import numpy as np

from widemargin.messages import option, warn
from widemargin.records import Record
from widemargin.tables.cells import Cells, as_text
from widemargin.tables.numbers import UNREADABLE
from widemargin.tables.spelling import is_missing

CYCLE_DAYS = {"year": 365.2425, "week": 7.0, "day": 1.0}
SECONDS_A_DAY = 86_400
# A spreadsheet that loses a date's format shows its days since 1899-12-30, and this is 1970-01-01.
SERIAL_OF_EPOCH = 25_569
_ORDINAL_OF_EPOCH = date(1970, 1, 1).toordinal()
# Where training has only years of two digits, the middle of their range is taken to be at most
# this year. It is fixed, so that a file gives the same model whenever it is read.
MAX_MIDDLE_YEAR = 2039

# Each month is named in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = (
    "january januar janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
_MONTH_NUMBERS = {
    name[:length]: number
    for number, names in reversed(list(enumerate(_MONTHS, 1)))
    for name in names.split()
    for length in range(3, len(name) + 1)
}
_YEAR = r"(?P<year>\d{4}|\d\d)"
_MONTH = r"(?P<month>[a-zäçéû]{3,10})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_TIME = (
    r"(?P<hour>\d\d?)(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?|(?= ?[ap]m))"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
    r"(?: ?(?:z|[a-z]{3,5}))?"  # A zone's abbreviation can mean several offsets, so it is ignored.
    r"(?: ?(?P<sign>[-+])(?P<hours_ahead>\d\d?)(?::?(?P<minutes_ahead>\d\d))?)?(?: \(?[a-z ]+\)?)?"
)
_DATES = (
    r"(?P<year>[12]\d{3})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<year>[12]\d{3})[-/](?P<month>\d\d)",
    r"(?P<month>\d\d)/(?P<year>(?:19|20)\d\d)",
    r"(?P<year>[12]\d{3})[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]",
    r"(?P<year>(?:19|20)\d\d)[- ]?Q(?P<quarter>[1-4])",
    r"Q(?P<quarter>[1-4])[- /](?P<year>(?:19|20)\d\d)",
    r"(?P<year>(?:19|20)\d\d)(?P<month>[01]\d)(?P<day>[0-3]\d)(?:\.0)?",
    rf"(?P<day>\d\d?)(?P<either_way>[-/.])(?P<month>\d\d?)(?P=either_way){_YEAR}",
    rf"(?P<day>\d\d?)\. (?P<month>\d\d?)\. {_YEAR}",
    rf"{_DAY}(?:[- /]| de )?{_MONTH},?(?:[- /]| de )?{_YEAR}",
    rf"{_MONTH} {_DAY},? {_YEAR}",
    rf"{_MONTH} (?P<year>\d{{4}})",
    rf"{_MONTH}-{_YEAR}",
)
_SHAPES = [
    re.compile(rf"(?:[a-z]{{3,9}},? )?{shape}(?:(?:[t:]|,? | at ){_TIME})?", re.I | re.A)
    for shape in _DATES
] + [
    re.compile(_TIME, re.I | re.A),
    re.compile(rf"[a-z]{{3}} {_MONTH} {_DAY} {_TIME} {_YEAR}", re.I | re.A),  # As in C's ctime.
]
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:[\d:.]+)?(Z|[-+][\d:]+)?)?")
_SERIAL = re.compile(r"[1-7][0-9]{4}([.,][0-9]+)?")  # These are the years 1927 to 2119.


class Stamp(NamedTuple):
    """The fields of a date.

    The year may lack its century. `seconds` run from that day's midnight in UTC. If `either_way`,
    `day` is merely the number that came first.
    """

    year: int
    month: int
    day: int
    seconds: float = 0.0
    either_way: bool = False

    @property
    def has_two_readings(self) -> bool:
        return self.either_way and self.day != self.month and max(self.day, self.month) <= 12


def parse_stamp(cell: Any) -> Stamp | None:
    """Return what a cell can mean as a date or a time of day, or None if it is neither.

    Here 20240301 is a date, and so is 45352, a spreadsheet's serial number for it.
    """
    text = as_text(cell)
    if _ISO.fullmatch(text):  # This is how programs write, and how a typed date prints.
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            return None
        return Stamp(1970, 1, 1, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    if _SERIAL.fullmatch(text):
        return Stamp(1970, 1, 1, (float(text.replace(",", ".")) - SERIAL_OF_EPOCH) * SECONDS_A_DAY)
    match = next(filter(None, (shape.fullmatch(text) for shape in _SHAPES)), None)
    if match is None:
        return None
    fields = {name: value for name, value in match.groupdict().items() if value}
    month = _month_number(fields)
    day = int(fields.get("day", 1))
    either_way = "either_way" in fields
    seconds = _seconds(fields)
    possible = min(day, month) <= 12 if either_way else month <= 12
    if seconds is None or not (possible and 0 < day <= 31 and 0 < month <= 31):
        return None
    return Stamp(int(fields.get("year", 1970)), month, day, seconds, either_way)


class DateFormat(Record, tag="date"):
    """How a column's dates are written.

    Attributes
    ----------
    day_first : bool or None
        Whether 03/04/2024 is in April. A date that is valid only in the other order is unreadable.
        None if training did not show the order, and then a date with two readings is unreadable.
    first_year : int
        A year of two digits is one of the hundred years that start with this one.
    placeholders : list of str
        The words, such as "pending", that stood among the dates in training and mean missing.
    """

    day_first: bool | None
    first_year: int
    placeholders: list[str] = []  # noqa: RUF012 (A record copies an empty default.)

    @classmethod
    def infer(cls, cells: Cells, placeholders: list[str] | None = None) -> "DateFormat":
        """Learn a column's format."""
        form = cls(None, MAX_MIDDLE_YEAR - 99, placeholders or [])
        if cells.times is None:
            given = cells.notation.day_first
            form.day_first = _shown_order(cells) if given is None else given
            stamps = filter(None, cells.parsed(parse_stamp))
            if short := {stamp.year for stamp in stamps if stamp.year < 100}:
                _check_year_is_last(cells, short)
                form.first_year = _first_of_short_years(short)
        days = form.read(cells)
        years = 1970 + days[np.isfinite(days)] / CYCLE_DAYS["year"]
        if len(years):
            # Of the years that training does not fill, two thirds lie ahead, as later rows will.
            spare = 99 - np.ptp(years)
            form.first_year = int(years.min() - spare / 3 if spare > 0 else years.max() - 99)
        return form

    def read(self, cells: Cells) -> np.ndarray:
        """Return the cells as days: NaN where missing, and infinite where they are no date."""
        if cells.times is not None:
            return (cells.times - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        given = cells.notation.day_first
        day_first = self.day_first if given is None else given
        stamps = cells.parsed(parse_stamp)
        if day_first is None and any(stamp and stamp.has_two_readings for stamp in stamps):
            warn(
                f"Column {cells.name!r} has dates that cannot be read, since training did not show "
                f"whether the day comes first. Pass {_either_order()}."
            )
        pairs = zip(cells.distinct[0], stamps, strict=True)
        days = [self._days(stamp, day_first) if stamp else self._gap(cell) for cell, stamp in pairs]
        return cells.spread(days, float)

    def _days(self, stamp: Stamp, day_first: bool | None) -> float:
        year, month, day = stamp[:3]
        if stamp.either_way:
            if day_first is None and stamp.has_two_readings:
                return UNREADABLE
            if not (day > 12 if day_first is None else day_first):
                month, day = day, month
        if year < 100:
            year = self.first_year + (year - self.first_year) % 100
        try:
            days = date(year, month, day).toordinal() - _ORDINAL_OF_EPOCH
        except ValueError:
            return UNREADABLE
        return (days * SECONDS_A_DAY + stamp.seconds) / SECONDS_A_DAY

    def _gap(self, cell: Any) -> float:
        text = as_text(cell)
        return math.nan if is_missing(text) or text in self.placeholders else UNREADABLE


def show(days: float) -> str:
    """Return a date in ISO 8601, and "" if it is missing."""
    if math.isnan(days):
        return ""
    return str(np.datetime64(round(days * SECONDS_A_DAY), "s")).removesuffix("T00:00:00")


def _month_number(fields: dict[str, str]) -> int:
    """Return the number of a month that is given by its number, name or quarter, or else 0."""
    if "quarter" in fields:
        return 3 * int(fields["quarter"]) - 2
    text = fields.get("month", "1")
    return int(text) if text.isdigit() else _MONTH_NUMBERS.get(text.lower(), 0)


def _seconds(fields: dict[str, str]) -> float | None:
    hour = int(fields.get("hour", 0))
    if hour > 23:
        return None
    if "half" in fields:
        hour = hour % 12 + (12 if fields["half"].lower() == "p" else 0)
    ahead = 60 * int(fields.get("hours_ahead", 0)) + int(fields.get("minutes_ahead", 0))
    ahead = -ahead if fields.get("sign") == "-" else ahead
    minutes = 60 * hour + int(fields.get("minute", 0)) - ahead
    return 60 * minutes + float(fields.get("second", "0").replace(",", "."))


def _shown_order(cells: Cells) -> bool | None:
    """Return whether the day comes first. Raises ValueError if that matters and is not shown."""
    stamps = cells.parsed(parse_stamp)
    shown = {s.day > 12 for s in stamps if s and s.either_way and max(s.day, s.month) > 12}
    if len(shown) == 1:
        return shown.pop()
    for cell, stamp in zip(cells.distinct[0], stamps, strict=True):
        if stamp and stamp.has_two_readings:
            raise ValueError(
                f"Column {cells.name!r} holds {cell!r}, and its dates do not settle which "
                f"number is the day. Pass {_either_order()}."
            )
    return None


def _either_order() -> str:
    return f"{option('day_first', True)} or {option('day_first', False)}"


def _check_year_is_last(cells: Cells, short: set[int]) -> None:
    """Refuse dates like 24-03-17, whose last numbers fill a month and whose first are few."""
    firsts = {stamp.day for stamp in cells.parsed(parse_stamp) if stamp and stamp.either_way}
    are_days = max(short) in (30, 31) and min(short) > 0 and len(short) > 24
    if are_days and 0 < len(firsts) < 12:
        example = next(filter(parse_stamp, cells))
        raise ValueError(
            f"Column {cells.name!r} holds dates such as {example!r} that seem to start with a year "
            "of two digits. Write the years in full."
        )


def _first_of_short_years(short: set[int]) -> int:
    """Return the year that starts the shortest run of years with these last two digits."""
    years = np.sort(list(short))
    gaps = np.diff(years, prepend=years[-1] - 100)
    latest = MAX_MIDDLE_YEAR - (100 - int(gaps.max())) // 2
    return latest - (latest - int(years[gaps.argmax()])) % 100
