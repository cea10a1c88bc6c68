"""The columns of a table: their kinds, and how a kind is inferred from the cells in training.

Nothing here looks at the target. So a column of numbers is taken for an id only if it is the row
number, or if both its name and its values say so.
"""

import re
from collections import Counter
from typing import Literal

import numpy as np

from widemargin.records import Record
from widemargin.tables.cells import Cells, Mark, as_text
from widemargin.tables.dates import CYCLE_DAYS, DateFormat, parse_stamp
from widemargin.tables.names import listed, quoted
from widemargin.tables.numbers import CLOCK, NumberFormat, are_bare_numbers, parse_numeral
from widemargin.tables.spelling import Spelling, is_missing
from widemargin.tables.terms import SequenceFormat, are_sequences
from widemargin.tables.vectors import VectorFormat, vector_length

Kind = Literal["number", "category", "date", "text", "sequence", "vector", "id", "ignore"]
DatePart = Literal["time", "year", "week", "day"]

_FORMATS = {
    "number": NumberFormat,
    "date": DateFormat,
    "category": Spelling,
    "sequence": SequenceFormat,
    "vector": VectorFormat,
}

ROW_NUMBER = "it is the row number"

# A column with no more values than this is a fine category, whatever its cells look like.
FEW_VALUES = 10
# So many different words among numbers or dates are a table's own spellings of "missing", however
# common they are. While they are the fewer cells, up to `FEW_VALUES` are.
MAX_PLACEHOLDERS = 3
# Numbers with more different letters after them than this are codes, such as the seat 12A.
MAX_UNITS = 3
# Numbers with this share of codes such as "PC 17599" among them are codes too.
CODE_FRACTION = 0.1
# Whether a column may hold dates or sequences is decided from this many cells.
SAMPLE_CELLS = 200
# A float holds no more digits than this, so a longer string of bits cannot be meant as a number.
MAX_DIGITS = 17
# A running number goes up or down by one in at least this fraction of the steps that change it.
STEPS_OF_ONE = 0.8
# Account numbers have a fixed number of digits, and at least this many.
CODE_DIGITS = 5
# A cycle is a feature if the dates cover this much of it. The next rows then fall where some did.
MIN_CYCLE_COVERAGE = 0.9

# The last three names are what pandas and R call the index that they save with a table.
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key)\W*$|^id[\W_]|^__index_level_|^row\.?names?$|^unnamed\b)"
    r"|[a-z](Id|ID)$"
)
# These names suit a measurement as well, such as a Reynolds number or a price index.
_NUMBERING_NAME = re.compile(r"(^|[\W_])(no|nr|num|number|index|row|#)\W*$", re.I)
_DATE_NAME = re.compile(r"(?i:(^|[\W_])date($|[\W_]))|[a-z]Date$")
_CODE = re.compile(r"[A-Z].*[0-9].*")
_LETTERED = re.compile(r"[0-9]+[A-Za-z]")
_NOT_A_WORD = re.compile(r"[0-9]|^[-+]?(inf|infinity|∞)$", re.I)
_VERSION = re.compile(r"\d\d?\.\d\d?\.\d\d")


class Column(Record):
    """One column of the training table.

    Attributes
    ----------
    name : str
    kind : {"number", "category", "date", "text", "sequence", "vector", "id", "ignore"}
    note : str
        Why it is of that kind, where that is not obvious.
    format : NumberFormat, DateFormat, Spelling, SequenceFormat, VectorFormat or None
        How the cells are read. Text has none.
    declared : bool
        Whether the user gave the kind. Cells that are not of that kind then count as missing.
    parts : list of {"time", "year", "week", "day"}
        What a date is turned into: the time itself, and its place in each cycle.
    orders_rows : bool
        Whether the user said that this column of numbers is the time.
    """

    name: str
    kind: Kind
    note: str = ""
    format: NumberFormat | DateFormat | Spelling | SequenceFormat | VectorFormat | None = None
    declared: bool = False
    parts: list[DatePart] = []  # noqa: RUF012 (A record copies an empty default.)
    orders_rows: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.format, _FORMATS.get(self.kind, object)):
            raise ValueError(f"Column {self.name!r} lacks the format of a {self.kind}.")

    @property
    def is_used(self) -> bool:
        """Whether later tables must have it."""
        return self.kind not in ("id", "ignore")

    @property
    def is_time(self) -> bool:
        """Whether new rows are expected to have later values than any in training."""
        return self.kind == "date" or self.orders_rows

    @property
    def has_trend(self) -> bool:
        """Whether it is a time, and gives the time itself as its first feature."""
        return "time" in self.parts if self.kind == "date" else self.orders_rows and self.is_used

    @property
    def has_terms(self) -> bool:
        """Whether a cell is split into several terms, which are kept only if they help."""
        return self.kind in ("text", "sequence")

    @property
    def unit(self) -> str:
        """What is written beside its numbers, such as "kg"."""
        return self.format.unit if isinstance(self.format, NumberFormat) else ""

    @property
    def width(self) -> int:
        """How many columns of numbers it gives."""
        if self.kind == "date":
            return sum(1 if part == "time" else 2 for part in self.parts)
        if isinstance(self.format, VectorFormat):
            return self.format.length
        return int(self.kind == "number")


def infer_column(cells: Cells, kind: Kind | None, mark: Mark | None) -> Column:
    """Return the column's kind and format.

    `kind` overrides the inferred kind, and `mark` is the decimal mark of the table's other columns.
    """
    if kind in ("id", "ignore"):
        return Column(cells.name, kind, "as asked", declared=True)
    if kind is None and (length := _length_of_vectors(cells)):
        return Column(cells.name, "vector", format=VectorFormat(length))
    if not cells.is_plain and kind != "vector":
        return Column(
            cells.name, "ignore", "its cells are not plain values or equally long vectors"
        )
    if kind:
        return _declared(cells, kind, mark)
    if cells.times is not None and len(np.unique(cells.times)) > 1:
        return _column(cells, "date", mark)
    if _are_plain_numbers(cells):
        return _describe_numbers(cells, mark)
    return _describe_others(cells, mark)


def is_named_id(name: str) -> bool:
    """Return whether a name says that its column holds identifiers, as `patient_id` does."""
    return bool(_ID_NAME.search(name))


def is_named_number(name: str) -> bool:
    """Return whether a name could be that of a serial number, as "Account No." and "id" could."""
    return is_named_id(name) or bool(_NUMBERING_NAME.search(name))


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
        return Column(cells.name, kind, note, form, parts=_date_parts(form.read(cells)))
    if kind == "vector":
        return Column(cells.name, kind, note, VectorFormat.infer(cells))
    if kind == "sequence":
        texts = {text for text in cells.parsed(as_text) if not is_missing(text)}
        return Column(cells.name, kind, note, SequenceFormat.infer(texts))
    return Column(cells.name, kind, note, Spelling.infer(cells) if kind == "category" else None)


def _declared(cells: Cells, kind: Kind, mark: Mark | None) -> Column:
    column = _column(cells, kind, mark, "as asked")
    column.declared = True
    if isinstance(column.format, NumberFormat | DateFormat | VectorFormat):
        # Stray cells now count as missing, which must not lose the whole column unseen.
        values = column.format.read(cells).reshape(len(cells), -1)[:, 0]
        if np.isinf(values).any() and not np.isfinite(values).any():
            raise ValueError(
                f"Column {cells.name!r} should hold {kind}s, but it has none. Its first value is "
                f"{quoted(cells[int(np.isinf(values).argmax())])}."
            )
    return column


def _length_of_vectors(cells: Cells) -> int:
    """Return the length of a column's vectors, or 0. A few short ones, as text, are a category."""
    if cells.dtype_kind != "O" or cells.categorical:
        return 0
    length = vector_length(cells)
    is_short_text = 0 < length <= MAX_DIGITS and cells.is_plain
    return 0 if is_short_text and len(cells.distinct[0]) <= FEW_VALUES else length


def _are_plain_numbers(cells: Cells) -> bool:
    """Return whether the cells are numbers as programs write them, which is quick to see."""
    if cells.categorical or cells.holds_booleans or _DATE_NAME.search(cells.name):
        return False
    return are_bare_numbers(cells)


def _describe_numbers(cells: Cells, mark: Mark | None) -> Column:
    column = _column(cells, "number", mark)
    assert isinstance(column.format, NumberFormat)
    values = column.format.read(cells)
    present = values[~np.isnan(values)]
    n_distinct = len(np.unique(present))
    if useless := _useless(cells, n_distinct, len(present)):
        return useless
    if column.unit or not np.isfinite(present).all() or (present != present.round()).any():
        return column
    is_named, mostly_differ = is_named_id(cells.name), _mostly_differ(cells, n_distinct)
    if is_named_number(cells.name) and mostly_differ and _is_running_number(present):
        return Column(cells.name, "id", "it numbers the rows")
    if len(values) > FEW_VALUES and values[0] in (0, 1) and (np.diff(values) == 1).all():
        return Column(cells.name, "id", ROW_NUMBER)
    if is_named and n_distinct == len(present):
        return Column(cells.name, "id", "its name suggests an id, and no value repeats")
    if is_named and not mostly_differ:
        return _column(cells, "category", mark, "named like a code")
    return column


def _describe_others(cells: Cells, mark: Mark | None) -> Column:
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
        return _describe_numbers(cells, mark)
    if is_named_id(cells.name) and _mostly_differ(cells, n_distinct):
        return Column(cells.name, "id", "its name suggests an id, and most values differ")
    if _are_mostly_numbers(cells, others, present):
        column = _column(cells, "number", mark, words=_placeholders(others, present))
        if not _has_lettered_codes(cells, column, present):
            return column
    return _describe_words(cells, present, n_distinct) or category


def _describe_words(cells: Cells, present: dict[str, int], n_distinct: int) -> Column | None:
    """Return the column as free text, sequences or an id, unless it is a category."""
    mostly_differ = n_distinct > max(len(cells) / 2, 2 * FEW_VALUES)
    spaces = np.average([text.count(" ") for text in present], weights=list(present.values()))
    if spaces >= 1.5 and (mostly_differ or n_distinct > 10 * FEW_VALUES):
        return Column(cells.name, "text")
    if mostly_differ and are_sequences(list(present)[:: 1 + len(present) // SAMPLE_CELLS]):
        return _column(cells, "sequence", None)
    if mostly_differ:
        return Column(cells.name, "id", "most values differ, and they are not numbers")
    return None


def _useless(cells: Cells, n_distinct: int, n_present: int) -> Column | None:
    if n_distinct == 0:
        return Column(cells.name, "ignore", "empty")
    if n_distinct == 1 and n_present == len(cells):
        return Column(cells.name, "ignore", "the same in every row")
    return None


def _mostly_differ(cells: Cells, n_distinct: int) -> bool:
    """Return whether a value has fewer than three rows on average: too few to learn it from."""
    return n_distinct > min(len(cells) / 2, max(len(cells) / 3, FEW_VALUES))


def _is_running_number(values: np.ndarray) -> bool:
    steps = np.diff(values)
    n_ones = max(np.count_nonzero(steps == 1), np.count_nonzero(steps == -1))
    return bool(n_ones >= STEPS_OF_ONE * np.count_nonzero(steps))


def _has_fixed_digits(values: np.ndarray) -> bool:
    """Return whether the numbers are whole, long and all equally long, as codes are."""
    if values.min() < 10 ** (CODE_DIGITS - 1) or (values != values.round()).any():
        return False
    return bool(np.ptp(np.floor(np.log10(values))) == 0)


def _date_parts(days: np.ndarray) -> list[DatePart]:
    """Return the time, and each cycle that the dates cover at several places."""
    days = np.unique(days[np.isfinite(days)])
    parts: list[DatePart] = ["time"]
    for part in ("year", "week", "day"):
        length = CYCLE_DAYS[part]
        n_places = len(np.unique(np.round(days / length % 1 * 24) % 24))
        if n_places > 2 and np.diff(days).min() < length <= np.ptp(days) / MIN_CYCLE_COVERAGE:
            parts.append(part)
    return parts


def _are_mostly_numbers(cells: Cells, others: dict[str, int], present: dict[str, int]) -> bool:
    """Return whether the cells that are no numbers are gaps and slips, rather than codes."""
    numerals = list(filter(None, cells.parsed(parse_numeral)))
    values = np.unique([numeral.value(".") for numeral in numerals])
    if len(values) <= FEW_VALUES or len({numeral.unit for numeral in numerals}) > MAX_UNITS:
        return False
    n_present = sum(present.values())
    n_codes = sum(count for text, count in others.items() if _CODE.fullmatch(text))
    if n_codes > CODE_FRACTION * n_present or (n_codes and _has_fixed_digits(values)):
        return False
    words = set(_placeholders(others, present))
    # A value beyond a limit of detection ("<0.5") is no number, but it belongs among numbers.
    n_strays = sum(n for text, n in others.items() if text not in words and text[0] not in "<>≤≥~")
    return n_strays < n_present - sum(others.values())


def _has_lettered_codes(cells: Cells, column: Column, present: dict[str, int]) -> bool:
    """Return whether whole numbers have codes such as 136A among them. Slips do not repeat."""
    assert isinstance(column.format, NumberFormat)
    values = column.format.read(cells)
    strays = {cells.text(at) for at in np.flatnonzero(np.isinf(values)).tolist()}
    are_codes = all(_LETTERED.fullmatch(text) and present.get(text, 0) > 1 for text in strays)
    return bool(strays) and are_codes and not (values[np.isfinite(values)] % 1).any()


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
