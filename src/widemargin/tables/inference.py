"""Working out what a column is from its cells. This happens once, in training.

Nothing here looks at the target, and nothing here is a statistic that enters the features: those
are fitted on the training rows alone, in `encoding`.
"""

import re
from collections import Counter

import numpy as np

from widemargin.tables import identifiers
from widemargin.tables.cells import Cells, Mark, as_text
from widemargin.tables.columns import Column, Kind
from widemargin.tables.dates import DateFormat, parse_stamp, useful_parts
from widemargin.tables.names import listed, quoted
from widemargin.tables.numbers import CLOCK, NumberFormat, are_bare_numbers, parse_numeral
from widemargin.tables.spelling import Spelling, is_missing
from widemargin.tables.terms import SequenceFormat

# A column with no more values than this is a fine category, whatever its cells look like.
FEW_VALUES = 10
# So many different words among numbers or dates are a table's own spellings of "missing", however
# common they are. While they are the fewer cells, up to `FEW_VALUES` are.
MAX_PLACEHOLDERS = 3
# Numbers with more different letters after them than this are codes, such as the seat 12A.
MAX_UNITS = 3
# Numbers with this share of codes such as "PC 17599" among them are codes too.
CODE_SHARE = 0.1
# Whether a column may hold dates or sequences is judged on this many cells.
SAMPLE_CELLS = 200

_DATE_NAME = re.compile(r"(?i:(^|[\W_])date($|[\W_]))|[a-z]Date$")
_CODE = re.compile(r"[A-Z].*[0-9].*")
_NOT_A_WORD = re.compile(r"[0-9]|^[-+]?(inf|infinity|∞)$", re.I)
_SEQUENCE = re.compile(r"[A-Z0-9*._-]{5,}|[a-z*._-]{20,}|[ACGTUNacgtun-]{8,}")
_SERIAL_NUMBER = re.compile(r"[0-9]{3}")
_VERSION = re.compile(r"\d\d?\.\d\d?\.\d\d")


def describe(cells: Cells, kind: Kind | None, *, first: bool, mark: Mark | None) -> Column:
    """Work out a column from its cells.

    `kind` overrides the guess, `first` says whether the column opens the table, and `mark` is the
    decimal mark that the table's other columns show.
    """
    if kind in ("id", "ignore"):
        return Column(cells.name, kind, "as asked", declared=True)
    if not cells.is_plain:
        return Column(cells.name, "ignore", "its cells are not plain values")
    if kind:
        return _declared(cells, kind, mark)
    if cells.times is not None and len(np.unique(cells.times)) > 1:
        return _column(cells, "date", mark)
    if _are_plain_numbers(cells):
        return _describe_numbers(cells, first, mark)
    return _describe_others(cells, first, mark)


def holds_dates(cells: Cells) -> bool:
    """Return whether most cells are dates. Bare numbers count only in a column named "date"."""
    if cells.times is not None:
        return True
    present = [cell for cell in cells.distinct[0] if _NOT_A_WORD.search(as_text(cell))]
    sample = present[:: 1 + len(present) // SAMPLE_CELLS]
    dated = [cell for cell in sample if parse_stamp(cell)]
    numerals = [parse_numeral(cell) for cell in sample]
    if all(numeral and numeral.unit == CLOCK for numeral in numerals):
        return len(dated) == len(sample) > 0  # One 51:12 makes them all durations.
    if 2 * len(dated) <= len(sample):
        return False
    if all(_VERSION.fullmatch(as_text(cell)) for cell in dated):
        return len(dated) > max(FEW_VALUES, 0.9 * len(sample))
    spelled_out = sum(not parse_numeral(cell) for cell in dated)
    if 2 * spelled_out >= len(dated):
        return True
    return bool(_DATE_NAME.search(cells.name)) and len(dated) >= 0.9 * len(sample)


def _column(
    cells: Cells, kind: Kind, mark: Mark | None, note: str = "", words: list[str] | None = None
) -> Column:
    """Return a column of this kind, with the format that its cells have."""
    note = note or (f"{listed(words)} taken as missing" if words else "")
    if kind == "number":
        return Column(cells.name, kind, note, NumberFormat.infer(cells, mark, words))
    if kind == "date":
        form = DateFormat.infer(cells, words)
        return Column(cells.name, kind, note, form, parts=useful_parts(form.read(cells)))
    if kind == "sequence":
        texts = {text for text in cells.parsed(as_text) if not is_missing(text)}
        return Column(cells.name, kind, note, SequenceFormat.infer(texts))
    return Column(cells.name, kind, note, Spelling.infer(cells) if kind == "category" else None)


def _declared(cells: Cells, kind: Kind, mark: Mark | None) -> Column:
    column = _column(cells, kind, mark, "as asked")
    column.declared = True
    if isinstance(column.format, NumberFormat | DateFormat):
        # Stray cells now count as missing, which must not lose the whole column unseen.
        values = column.format.read(cells)
        if np.isinf(values).any() and not np.isfinite(values).any():
            raise ValueError(
                f"Column {cells.name!r} should hold {kind}s, but it has none. Its first value is "
                f"{quoted(cells[int(np.isinf(values).argmax())])}."
            )
    return column


def _are_plain_numbers(cells: Cells) -> bool:
    """Return whether the cells are numbers as programs write them, which is quick to see."""
    if cells.categorical or cells.holds_booleans or _DATE_NAME.search(cells.name):
        return False
    return are_bare_numbers(cells)


def _describe_numbers(cells: Cells, first: bool, mark: Mark | None) -> Column:
    column = _column(cells, "number", mark)
    assert isinstance(column.format, NumberFormat)
    values = column.format.read(cells)
    present = values[~np.isnan(values)]
    n_distinct = len(np.unique(present))
    if useless := _useless(cells, n_distinct, len(present)):
        return useless
    if column.unit or not np.isfinite(present).all() or (present != present.round()).any():
        return column
    if named := _named_id(cells, n_distinct):
        return named
    if identifiers.is_named_id(cells.name):
        return _column(cells, "category", mark, "named like a code")
    if identifiers.numbers_the_rows(cells.name, present, first):
        return Column(cells.name, "id", "it numbers the rows")
    return column


def _describe_others(cells: Cells, first: bool, mark: Mark | None) -> Column:
    counts = _count_texts(cells)
    category = _column(cells, "category", mark)
    assert isinstance(category.format, Spelling)
    present = {
        text: count
        for text, count in counts.items()
        if not is_missing(text) or text in category.format.literal
    }
    n_distinct = len(set(map(category.format.key, present)))
    if useless := _useless(cells, n_distinct, sum(present.values())):
        return useless
    if cells.categorical or category.format.truth:
        return category
    if holds_dates(cells):
        others = _unparsed(cells, cells.parsed(parse_stamp), present)
        if n_distinct > FEW_VALUES or not others:
            return _column(cells, "date", mark, words=_placeholders(others, present))
    numerals = cells.parsed(parse_numeral)
    others = _unparsed(cells, numerals, present)
    units = {numeral.unit for numeral in numerals if numeral}
    if not others and len(units) == 1:
        return _describe_numbers(cells, first, mark)
    if named := _named_id(cells, n_distinct):
        return named
    if _are_mostly_numbers(cells, others, present):
        return _column(cells, "number", mark, words=_placeholders(others, present))
    return _describe_words(cells, present, n_distinct) or category


def _describe_words(cells: Cells, present: dict[str, int], n_distinct: int) -> Column | None:
    """Return the column as free text, sequences or an id, unless it is a category."""
    mostly_differ = n_distinct > max(len(cells) / 2, 2 * FEW_VALUES)
    spaces = np.average([text.count(" ") for text in present], weights=list(present.values()))
    if spaces >= 1.5 and (mostly_differ or n_distinct > 10 * FEW_VALUES):
        return Column(cells.name, "text")
    if mostly_differ and _are_sequences(list(present)):
        return _column(cells, "sequence", None)
    if mostly_differ:
        return Column(cells.name, "id", "most values differ, and they are not numbers")
    return None


def _are_sequences(texts: list[str]) -> bool:
    """Return whether these are strings of letters such as DNA, or codes that letters tell apart.

    A serial number, a hash and a name are ids. In a sorted file they would give the target away.
    """
    sample = texts[:: 1 + len(texts) // SAMPLE_CELLS]
    if np.mean([bool(_SEQUENCE.fullmatch(text)) for text in sample]) < 0.9:
        return False
    if any(map(_SERIAL_NUMBER.search, sample)):
        return False
    return len({re.sub("[0-9]", "", text) for text in sample}) > 2 * FEW_VALUES


def _useless(cells: Cells, n_distinct: int, n_present: int) -> Column | None:
    if n_distinct == 0:
        return Column(cells.name, "ignore", "empty")
    if n_distinct == 1 and n_present == len(cells):
        return Column(cells.name, "ignore", "the same in every row")
    return None


def _named_id(cells: Cells, n_distinct: int) -> Column | None:
    named = identifiers.is_named_id(cells.name) or identifiers.is_saved_index(cells.name)
    if named and n_distinct > min(len(cells) / 2, max(len(cells) / 3, FEW_VALUES)):
        return Column(cells.name, "id", "named like one, and most values differ")
    return None


def _are_mostly_numbers(cells: Cells, others: dict[str, int], present: dict[str, int]) -> bool:
    """Return whether the cells that are no numbers are gaps and slips, rather than codes."""
    numerals = list(filter(None, cells.parsed(parse_numeral)))
    values = np.unique([numeral.value(".") for numeral in numerals])
    if len(values) <= FEW_VALUES or len({numeral.unit for numeral in numerals}) > MAX_UNITS:
        return False
    n_present = sum(present.values())
    n_codes = sum(count for text, count in others.items() if _CODE.fullmatch(text))
    if n_codes > CODE_SHARE * n_present or (n_codes and identifiers.has_fixed_digits(values)):
        return False
    words = set(_placeholders(others, present))
    # A value beyond a limit of detection ("<0.5") is no number, but it belongs among numbers.
    n_strays = sum(n for text, n in others.items() if text not in words and text[0] not in "<>≤≥~")
    return n_strays < n_present - sum(others.values())


def _placeholders(others: dict[str, int], present: dict[str, int]) -> list[str]:
    """Return the words among the cells that are no numbers or dates, if they are few."""
    words = [text for text in others if not _NOT_A_WORD.search(text)]
    are_rare = 2 * sum(others.values()) < sum(present.values())
    return words if len(words) <= (FEW_VALUES if are_rare else MAX_PLACEHOLDERS) else []


def _unparsed(cells: Cells, parsed: list, present: dict[str, int]) -> dict[str, int]:
    """Return the count of each text that is not missing, and that a parser made nothing of."""
    pairs = zip(cells.parsed(as_text), parsed, strict=True)
    return {text: present[text] for text, result in pairs if not result and text in present}


def _count_texts(cells: Cells) -> Counter[str]:
    counts: Counter[str] = Counter()
    rows = np.bincount(cells.distinct[1]).tolist()
    for text, count in zip(cells.parsed(as_text), rows, strict=True):
        counts[text] += count
    return counts
