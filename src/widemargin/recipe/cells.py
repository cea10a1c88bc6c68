"""What a cell means: a number, a date, a category or nothing, however it was typed."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

import numpy as np
import polars as pl
from dateutil import parser as date_parser

# No table uses these for a real value, so they are missing even among labels.
_NEVER_A_VALUE = r"|na|n/a|n\.a|nan|nat|null|<na>|\\n|\?+|#(n/a|div/0|value|ref|name|num|null)[!?]?"
# These can be classes or categories ("+" against "-"), but anywhere else they are missing.
_RARELY_A_VALUE = r"none|nil|missing|unknown|[-–—.]+"

_NUMBER = (
    r"^(?<open>\()?(?<sign>[-+])?(?<currency>\p{Sc})? ?(?<inner_sign>-)?"
    r"(?<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?[.,]?)(?<exponent>[eE][-+]?[0-9]+)?"
    r" ?(?<unit>%|\p{Sc}|[\p{L}°][\p{L}/°]{0,7}[23]?)?(?<close>[-)])?$"
)
_DIGITS = {
    ".": r"^([1-9][0-9]{0,2}((,[0-9]{2,3})*,[0-9]{3}|([' ][0-9]{3})+)|[0-9]*)(\.[0-9]*)?$",
    ",": r"^([1-9][0-9]{0,2}([.' ][0-9]{3})+|[0-9]*)(,[0-9]*)?$",
}
_TWO_READINGS = r"[1-9][0-9]{0,2}[.,][0-9]{3}"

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


def is_supported(cells: pl.Series) -> bool:
    """Whether each cell is one plain value."""
    return not (cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object))


def text(cells: pl.Series, *, labels: bool = False) -> pl.Series:
    """The cells as text with one spelling of accents and spaces; null where one is missing.

    Among `labels`, which are classes or categories, words like "none" are values.
    """
    if not is_supported(cells):
        raise ValueError(
            f"Column {cells.name!r} has cells of type {cells.dtype}, not plain values."
        )
    tidy = cells.cast(pl.String).str.normalize("NFKC")
    tidy = tidy.str.replace_all(r"[\s\x00]+", " ").str.strip_chars()
    missing = _NEVER_A_VALUE if labels else f"{_NEVER_A_VALUE}|{_RARELY_A_VALUE}"
    return _only(tidy, ~tidy.str.contains(rf"(?i)^({missing})\.?$"))


def keys(tidy: pl.Series, *, match_case: bool) -> pl.Series:
    """One spelling for each category: "Yes" and "yes." agree, and so do "1" and "1.0"."""
    words = tidy if match_case else tidy.str.to_lowercase()
    words = words.str.replace(r"(\w)\.+$", "${1}").str.replace_all("’", "'", literal=True)
    values = words.str.replace(r",([0-9]{1,2})$", ".${1}").cast(pl.Float64, strict=False)
    exact = _only(values, values.abs() < 2**53)  # Longer codes would lose their last digits.
    return exact.cast(pl.String).str.strip_suffix(".0").fill_null(words)


def case_matters(tidy: pl.Series) -> bool:
    """Whether the cells are short codes that differ by case, like the genotypes AA, Aa and aa."""
    levels = tidy.drop_nulls().unique()
    folded = levels.str.to_lowercase()
    return (
        folded.n_unique() < len(levels)
        and bool((levels.str.len_chars() <= 2).all())
        and set(folded) not in ({"y", "n"}, {"t", "f"}, {"m", "f"})
    )


def plain_numbers(cells: pl.Series, decimal: str = ".") -> np.ndarray | None:
    """The cells as floats if a program wrote every one, which is usual and quick; else None."""
    if not cells.dtype.is_numeric() and (cells.dtype != pl.String or decimal != "."):
        return None
    values = cells.cast(pl.Float64, strict=False)
    return values.to_numpy() if values.null_count() == cells.null_count() else None


def numbers(tidy: pl.Series, decimal: str, unit: str) -> np.ndarray:
    """The cells as floats, with NaN for each that is no number or is in another unit."""
    parts = _number_parts(tidy)
    digits = pl.col("digits").str.replace_all(f"[^0-9{decimal}]", "").str.replace(",", ".")
    size = (digits + pl.col("exponent")).cast(pl.Float64, strict=False)
    negative = pl.any_horizontal(
        pl.col("sign", "inner_sign", "close") == "-", pl.col("open") == "("
    )
    valid = (
        pl.col("digits").str.contains(_DIGITS[decimal])
        & pl.col("unit").is_in(["", unit])
        & ((pl.col("open") == "(") == (pl.col("close") == ")"))
    )
    size = pl.when(pl.col("unit") == "%").then(size / 100).otherwise(size)
    signed = pl.when(negative).then(-size).otherwise(size)
    return parts.select(pl.when(valid).then(signed)).to_series().to_numpy()


def common_unit(tidy: pl.Series) -> str:
    """The unit or currency sign that most of the numbers carry, or an empty string."""
    units = _number_parts(tidy).filter(pl.col("digits") != "")["unit"]
    return units.mode().sort()[0] if len(units) else ""


def decimal_mark(columns: Iterable[pl.Series], default: str | None) -> str | None:
    """The decimal mark that the cells prove, or `default` if they read either way."""
    written = [cells for cells in columns if cells.dtype == pl.String]
    if default != "," and not any(c.str.contains("[0-9],[0-9]").any() for c in written):
        return default or ("." if any(_votes(cells) > 0 for cells in written) else None)
    votes = sum(_votes(cells) for cells in written)
    return default if votes == 0 else "." if votes > 0 else ","


def column_decimal_mark(cells: pl.Series, table_mark: str | None) -> str:
    """The decimal mark of a column of numbers, which its own cells settle before the table's."""
    mark = decimal_mark([cells], table_mark)
    if mark is None and cells.dtype == pl.String:
        unclear = cells.filter(cells.str.contains(_TWO_READINGS))
        # Points are in doubt only among whole numbers: 135 and 1.787 are hardly on one scale.
        if len(unclear) and ("," in unclear[0] or len(unclear) < text(cells).count()):
            raise ValueError(
                f"Column {cells.name!r} holds {unclear[0]!r}, where the mark could set off "
                "decimals or thousands. Give the decimal mark with --decimal (decimal= in Python)."
            )
    return mark or "."


def day_comes_first(tidy: pl.Series, default: bool | None) -> bool | None:
    """Whether 03/04/2024 is in April, going by the column's other dates and then by `default`."""
    found = tidy.str.extract_groups(_DAY_AND_MONTH).struct.unnest().cast(pl.Int32, strict=False)
    first, second = found["1"], found["2"].fill_null(found["3"])
    if (first > 12).any() != (second > 12).any():
        return bool((first > 12).any())
    if default is None and (first != second).any():
        raise ValueError(
            f"Column {tidy.name!r} holds {tidy.filter(first != second)[0]!r}, and its dates do not "
            "settle which number is the day. Pass --day-first or --month-first "
            "(day_first= in Python)."
        )
    return default


def written_as_dates(tidy: pl.Series) -> np.ndarray:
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
    serials = _only(tidy, tidy.str.contains(_SERIAL)).str.replace(",", ".").cast(pl.Float64)
    return np.where(np.isnan(spelled), serials.to_numpy() - _SERIAL_OF_EPOCH, spelled)


def _spelled_days(tidy: pl.Series, day_first: bool | None) -> np.ndarray:
    dates = tidy.filter(tidy.str.contains(_DATE_SHAPE)).unique()
    if dates.is_empty():
        return np.full(len(tidy), np.nan)
    counts = pl.Series([_days(date, bool(day_first)) for date in dates], dtype=pl.Float64)
    return tidy.replace_strict(dates, counts, default=None, return_dtype=pl.Float64).to_numpy()


def _days(date: str, day_first: bool) -> float | None:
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


def _number_parts(tidy: pl.Series) -> pl.DataFrame:
    parts = tidy.str.replace_all("[−–]", "-").str.extract_groups(_NUMBER).struct.unnest()
    return parts.fill_null("").with_columns(unit=pl.col("currency") + pl.col("unit"))


def _votes(cells: pl.Series) -> int:
    """How many more of the cells need a decimal point than need a decimal comma."""
    marked = cells.filter(cells.str.contains("[.,][0-9]")).head(1000)
    digits = _number_parts(text(marked))["digits"]
    point, comma = (int(digits.str.contains(_DIGITS[mark]).sum()) for mark in ".,")
    return point - comma


def _only(cells: pl.Series, keep: pl.Series) -> pl.Series:
    return pl.select(pl.when(keep).then(cells).alias(cells.name)).to_series()
