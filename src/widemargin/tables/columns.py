"""What a schema knows of one column: its kind, and how its cells are written."""

from typing import Literal

from widemargin.records import Record
from widemargin.tables.dates import DateFormat, DatePart
from widemargin.tables.numbers import NumberFormat
from widemargin.tables.spelling import Spelling
from widemargin.tables.terms import SequenceFormat

Kind = Literal["number", "category", "date", "text", "sequence", "id", "ignore"]

_FORMATS = {
    "number": NumberFormat,
    "date": DateFormat,
    "category": Spelling,
    "sequence": SequenceFormat,
}


class Column(Record):
    """One column of the training table.

    Attributes
    ----------
    name : str
    kind : {"number", "category", "date", "text", "sequence", "id", "ignore"}
    note : str
        Why it is of that kind, where that is not obvious.
    format : NumberFormat, DateFormat, Spelling, SequenceFormat or None
        How the cells of a number, a date, a category or a sequence are read.
    declared : bool
        Whether the user gave the kind. Cells that are not of that kind then count as missing.
    parts : list of {"time", "year", "week", "day"}
        What a date is turned into: the time itself, and its place in each cycle.
    """

    name: str
    kind: Kind
    note: str = ""
    format: NumberFormat | DateFormat | Spelling | SequenceFormat | None = None
    declared: bool = False
    parts: list[DatePart] = []  # noqa: RUF012 (A record copies an empty default.)

    def __post_init__(self) -> None:
        if not isinstance(self.format, _FORMATS.get(self.kind, object)):
            raise ValueError(f"Column {self.name!r} lacks the format of a {self.kind}.")

    @property
    def is_used(self) -> bool:
        """Whether later tables must have it."""
        return self.kind not in ("id", "ignore")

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
        return int(self.kind == "number")
