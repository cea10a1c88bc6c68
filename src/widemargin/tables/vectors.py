"""Columns whose every cell is a vector of numbers, such as an embedding or a fingerprint.

A cell is a list or an array, the text that a program wrote for one, or a string of bits.
"""

import re
from collections import Counter
from typing import Any

import numpy as np

from widemargin.records import Record
from widemargin.tables.cells import Cells, as_text
from widemargin.tables.spelling import is_missing

# Without brackets, fewer digits or numbers than this are more likely a number, a code or a date.
MIN_BARE_LENGTH = 8
# A column holds vectors if this fraction of its filled cells are vectors of one length.
SAME_LENGTH = 0.9
# That is judged on a sample, unless the first few cells show it to be a column of anything else.
SAMPLE_CELLS = 200
FIRST_CELLS = 3

_BITS = re.compile("[01]+")
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")


class VectorFormat(Record, tag="vector"):
    """A column of vectors, each of which gives `length` numbers."""

    length: int

    def __post_init__(self) -> None:
        if not 0 < self.length < 2**31:
            raise ValueError("A vector must have a positive length.")

    @classmethod
    def infer(cls, cells: Cells) -> "VectorFormat":
        """Return the format of the most common length."""
        lengths = Counter(map(len, map(parse_vector, cells)))
        return cls(max(lengths.keys() - {0}, key=lambda length: lengths[length], default=1))

    def read(self, cells: Cells) -> np.ndarray:
        """Return shape (n_rows, length), with NaN for a missing cell and inf for any other."""
        values = np.full((len(cells), self.length), np.nan)
        for row, cell in enumerate(cells):
            if len(vector := parse_vector(cell)) == self.length:
                values[row] = vector
            elif not _is_empty(cell):
                values[row] = np.inf
        return values


def vector_length(cells: Cells) -> int:
    """Return the length of the vectors that nearly all the filled cells are, and else 0."""
    if _count_lengths(cells[:FIRST_CELLS]).keys() == {0}:
        return 0
    lengths = _count_lengths(cells[np.arange(0, len(cells), 1 + len(cells) // SAMPLE_CELLS)])
    length, count = lengths.most_common(1)[0] if lengths else (0, 0)
    return length if count >= SAME_LENGTH * lengths.total() else 0


def _count_lengths(cells: Cells) -> Counter[int]:
    lengths: Counter[int] = Counter()
    for cell in (cell for cell in cells if not _is_empty(cell)):
        length = len(parse_vector(cell))
        is_bare = isinstance(cell, str) and not _has_brackets(cell.strip())
        lengths[0 if is_bare and length < MIN_BARE_LENGTH else length] += 1
    return lengths


def parse_vector(cell: Any) -> np.ndarray:
    """Return the numbers in a cell, of which there are none unless it is a vector."""
    if isinstance(cell, str):
        text = cell.strip()
        if _BITS.fullmatch(text):
            return np.frombuffer(text.encode(), np.uint8) - ord("0")
        cell = _SEPARATOR.split(text[1:-1].strip() if _has_brackets(text) else text)
    try:
        vector = np.asarray(cell, np.float64)
    except (ValueError, TypeError, OverflowError):
        return np.empty(0)
    return vector if vector.ndim == 1 else np.empty(0)


def _has_brackets(text: str) -> bool:
    ends = text[:1] + text[-1:]
    return ends in ("[]", "{}") or (ends == "()" and ", " in text)  # (1,234) is a negative amount.


def _is_empty(cell: Any) -> bool:
    if isinstance(cell, list | tuple | np.ndarray):
        return np.iterable(cell) and len(cell) == 0
    return is_missing(text := as_text(cell)) or text == "[]"
