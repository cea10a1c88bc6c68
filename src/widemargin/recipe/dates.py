"""Dates, however they were typed, as days since 1970, and the features that a date gives."""

import re
from datetime import UTC, datetime
from typing import Literal

import numpy as np
import polars as pl
from dateutil import parser as date_parser

from widemargin.recipe.cells import only

DatePart = Literal["time", "year", "week", "day"]

CYCLE_DAYS = {"year": 365.2425, "week": 7.0, "day": 1.0}

_DAY_AND_MONTH = r"^(\d\d?)(?:/(\d\d?)/(?:\d\d){1,2}|[-.](\d\d?)[-.]\d{4})\b"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# The date parser accepts nearly anything ("May", "3rd"), so only these shapes are shown to it.
_DATE_SHAPE = (
    rf"(?i){_DAY_AND_MONTH}|^[12]\d{{3}}(?:[-/.]\d\d?[-/.]\d\d?|-\d\d$)|^\d\d?:\d\d\b"
    rf"|^(?:\w+, )?(?:\d\d?[- ]{_MONTH}[- ]\d\d|{_MONTH} (?:\d\d?,? )?\d{{4}})"
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+(Z|[-+][\d:]+)?)?")
_EPOCH = datetime(1970, 1, 1)
# A spreadsheet that loses a date's format shows its days since 1899-12-30. These are 1927 to 2119.
_SERIAL = r"^[1-7][0-9]{4}([.,][0-9]+)?$"
_SERIAL_OF_EPOCH = 25_569
_COMPACT_DATE = r"^((?:19|20)[0-9]{2})([01][0-9])([0-3][0-9])(?:\.0)?$"


def day_comes_first(tidy: pl.Series, default: bool | None) -> bool | None:
    """Whether 03/04/2024 is in April, going by the column's other dates and then by `default`."""
    found = tidy.str.extract_groups(_DAY_AND_MONTH).struct.unnest().cast(pl.Int32, strict=False)
    first = found["1"]
    second = found["2"].fill_null(found["3"])
    if (first > 12).any() != (second > 12).any():
        return bool((first > 12).any())
    if default is None and (first != second).any():
        raise ValueError(
            f"Column {tidy.name!r} holds {tidy.filter(first != second)[0]!r}, and its dates do not "
            "settle which number is the day. Pass --day-first or --month-first "
            "(day_first= in Python)."
        )
    return default


def spelled_out(tidy: pl.Series) -> np.ndarray:
    """Whether each of some cells, spread over the column, is a date and not a bare number."""
    return ~np.isnan(_spelled_days(sample(tidy), None))


def sample(tidy: pl.Series) -> pl.Series:
    """At most 200 of the cells that are not missing, spread over the column."""
    present = tidy.drop_nulls()
    return present.gather_every(1 + len(present) // 200)


def days(tidy: pl.Series, day_first: bool | None) -> np.ndarray:
    """A date column's cells as days since 1970 in UTC, with NaN for each that is no date.

    Here 20240301 is a date, and so is 45352, a spreadsheet's serial number for it.
    """
    spelled = _spelled_days(tidy.str.replace(_COMPACT_DATE, "${1}-${2}-${3}"), day_first)
    serials = only(tidy, tidy.str.contains(_SERIAL)).str.replace(",", ".").cast(pl.Float64)
    return np.where(np.isnan(spelled), serials.to_numpy() - _SERIAL_OF_EPOCH, spelled)


def _spelled_days(tidy: pl.Series, day_first: bool | None) -> np.ndarray:
    dates = tidy.filter(tidy.str.contains(_DATE_SHAPE)).unique()
    if dates.is_empty():
        return np.full(len(tidy), np.nan)
    counts = pl.Series([_parse(date, bool(day_first)) for date in dates], dtype=pl.Float64)
    return tidy.replace_strict(dates, counts, default=None, return_dtype=pl.Float64).to_numpy()


def _parse(date: str, day_first: bool) -> float | None:
    try:
        if _ISO_DATE.fullmatch(date):
            moment = datetime.fromisoformat(date)  # A hundred times faster than the general parser.
        else:
            day_first = day_first and re.match(_DAY_AND_MONTH, date) is not None
            # A zone's abbreviation is ignored, or it would mean what it does on this machine.
            moment = date_parser.parse(
                date, default=_EPOCH, dayfirst=day_first, tzinfos=lambda _, offset: offset
            )
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400
    except (ValueError, OverflowError):
        return None


def useful_parts(days: np.ndarray) -> list[DatePart]:
    """A cycle is kept if the dates go round it twice and stop at several places on it."""
    days = days[~np.isnan(days)]
    kept: list[DatePart] = ["time"]
    for part in ("year", "week", "day"):
        length = CYCLE_DAYS[part]
        steps = np.unique(np.round(days / length % 1 * 24) % 24)
        if len(steps) <= 2:
            continue
        if np.ptp(days) >= 2 * length and np.diff(np.unique(days)).min() < length:
            kept.append(part)
    return kept


def expand(days: np.ndarray, parts: list[DatePart]) -> list[np.ndarray]:
    """The time itself, and a point on a circle for each cycle, so that December is by January."""
    expanded = []
    for part in parts:
        if part == "time":
            expanded.append(days)
        else:
            angle = 2 * np.pi * (days / CYCLE_DAYS[part] % 1)
            expanded += [np.cos(angle), np.sin(angle)]
    return expanded
