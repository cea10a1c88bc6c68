"""What a cell means: a number, a category or nothing, however it was typed."""

from collections.abc import Iterable

import numpy as np
import polars as pl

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
    return only(tidy, ~tidy.str.contains(rf"(?i)^({missing})\.?$"))


def vague_as_missing(levels: pl.Series, known: list[str]) -> pl.Series:
    """A category's levels, with null for each word like "none" that is not among the `known`."""
    vague = levels.str.contains(rf"(?i)^({_RARELY_A_VALUE})$")
    return only(levels, ~vague | levels.is_in(pl.Series(known, dtype=pl.String).implode()))


def keys(tidy: pl.Series, *, match_case: bool) -> pl.Series:
    """One spelling for each category: "Yes" and "yes." agree, and so do "1" and "1.0"."""
    words = tidy if match_case else tidy.str.to_lowercase()
    words = words.str.replace(r"(\w)\.+$", "${1}").str.replace_all("’", "'", literal=True)
    values = words.str.replace(r",([0-9]{1,2})$", ".${1}").cast(pl.Float64, strict=False)
    exact = only(values, values.abs() < 2**53)  # Longer codes would lose their last digits.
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


def _number_parts(tidy: pl.Series) -> pl.DataFrame:
    parts = tidy.str.replace_all("[−–]", "-").str.extract_groups(_NUMBER).struct.unnest()
    return parts.fill_null("").with_columns(unit=pl.col("currency") + pl.col("unit"))


def _votes(cells: pl.Series) -> int:
    """How many more of the cells need a decimal point than need a decimal comma."""
    marked = cells.filter(cells.str.contains("[.,][0-9]")).head(1000)
    digits = _number_parts(text(marked))["digits"]
    point, comma = (int(digits.str.contains(_DIGITS[mark]).sum()) for mark in ".,")
    return point - comma


def only(cells: pl.Series, keep: pl.Series) -> pl.Series:
    """The cells, with null wherever `keep` is false."""
    return pl.select(pl.when(keep).then(cells).alias(cells.name)).to_series()
