"""What each column looked like in training, so that later input can be held against it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from widemargin.records import Record
from widemargin.tables.encoding import Encoder
from widemargin.tables.identifiers import are_times
from widemargin.tables.matrices import AnySchema, MatrixSchema
from widemargin.tables.rows import Rows

# A number is far out if it lies beyond the training range by more than this share of that range.
RANGE_MARGIN = 0.25
# A long tail makes the range wide enough to hide another unit. So a number's size is odd if it is
# this many times from the median size, and also among the largest or smallest twentieth.
ODD_FACTOR = 10
ODD_PERCENT = 5
# The typical sizes are taken from this many rows.
SAMPLE_ROWS = 2_000


class NumberProfile(Record):
    """The training values of a column of numbers or dates.

    Attributes
    ----------
    column : str
    position : int
        Its first column among the numbers that the schema reads.
    least, greatest : float
        The range, which is open at the ends that time will pass.
    small, large : float
        Absolute values outside these, zero aside, were rare.
    gaps : float
        The share of missing cells.
    """

    column: str
    position: int
    least: float
    greatest: float
    small: float
    large: float
    gaps: float


class WordProfile(Record):
    """The training values of a category or text. The encoder's vocabulary has the levels.

    Attributes
    ----------
    column : str
    new : float
        The share of later rows that can be expected to have a level outside the vocabulary.
    gaps : float
        The share of missing cells.
    """

    column: str
    new: float
    gaps: float


@dataclass
class Bounds:
    """The profiles of the numbers as arrays, so that all the columns are compared at once."""

    positions: np.ndarray
    low: np.ndarray
    high: np.ndarray
    small: np.ndarray
    large: np.ndarray


class Profile(Record):
    """A summary of each column that a model uses.

    Attributes
    ----------
    numbers : list of NumberProfile
    words : list of WordProfile
    """

    numbers: list[NumberProfile]
    words: list[WordProfile]

    @classmethod
    def fit(
        cls, schema: AnySchema, rows: Rows, encoder: Encoder, times: np.ndarray | None = None
    ) -> "Profile":
        """Summarise the rows that `encoder` was fitted to. A sparse matrix has no profile.

        A column that holds the rows' `times` is expected to grow, as a date is.
        """
        if sparse.issparse(rows.numbers):
            return cls([], [])
        names = schema.number_names
        if isinstance(schema, MatrixSchema) and schema.indices is not None:
            names.pop()  # That column is for features that training never saw.
        positions = {name: at for at, name in reversed(list(enumerate(names)))}
        dates = {column.name for column in schema.columns if column.kind == "date"}
        numbers = []
        for name in dict.fromkeys(names):
            values = rows.numbers[:, positions[name]]
            is_time = times is not None and np.mean(values == times) > 0.5
            numbers.append(_number_profile(name, positions[name], values, is_time or name in dates))
        words = []
        for vocabulary in encoder.vocabularies:
            column = rows.words[vocabulary.column]
            counts = np.bincount(column.codes, minlength=len(column.levels))
            # A level that one row had would have been new without that row (Good and Turing).
            new = (vocabulary.locate(column) < 0) | (counts[column.codes] == 1)
            gaps = float(column.missing.mean())
            words.append(WordProfile(vocabulary.column, float(new.mean()), gaps))
        return cls(numbers, words)

    def fits(self, encoder: Encoder) -> bool:
        """Return whether it describes this encoder's columns, as it may not in a damaged file."""
        has_numbers = all(0 <= one.position < len(encoder.fill) for one in self.numbers)
        encoded = [vocabulary.column for vocabulary in encoder.vocabularies]
        return has_numbers and [one.column for one in self.words] == encoded

    @cached_property
    def bounds(self) -> Bounds:
        """The limits of familiar numbers."""
        fields = [(one.least, one.greatest, one.small, one.large) for one in self.numbers]
        least, greatest, small, large = np.reshape(fields, (-1, 4)).T
        span = greatest - least
        margin = RANGE_MARGIN * np.where(np.isfinite(span), span, np.abs(least))
        # Where no value was near zero, zeros are a broken export, however wide the range.
        floor = np.where((small > 0) & (least >= small), np.finfo(float).tiny, -np.inf)
        positions = np.array([one.position for one in self.numbers], np.intp)
        return Bounds(positions, np.maximum(least - margin, floor), greatest + margin, small, large)


def _number_profile(name: str, position: int, values: np.ndarray, is_time: bool) -> NumberProfile:
    present = values[~np.isnan(values)]
    gaps = 1 - len(present) / len(values)
    profile = NumberProfile(name, position, -np.inf, np.inf, 0.0, np.inf, gaps)
    if is_time or not len(present):
        return profile
    profile.least = float(present.min())
    if not are_times(present):
        profile.greatest = float(present.max())
    sample = present[:: 1 + len(present) // SAMPLE_ROWS]
    if len(sizes := np.abs(sample[sample != 0])):
        small, median, large = np.percentile(sizes, [ODD_PERCENT, 50, 100 - ODD_PERCENT])
        profile.small = float(min(small, median / ODD_FACTOR))
        profile.large = float(max(large, median * ODD_FACTOR))
    return profile
