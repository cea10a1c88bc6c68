"""Compare new rows with the training data, column by column.

Far from its training rows, a kernel model gives every row the same answer. So money in cents, or a
column that a broken export left blank, would be scored without any sign of trouble.

A cell is *marked* if training had nothing like it. No cell of a training row is ever marked, so no
subset of the training rows is refused. A kind of mark that ordinary new rows would often get is not
made at all. How often that is, is estimated by leaving out one training row at a time (Good, 1953).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse

from widemargin.messages import option, warn
from widemargin.records import Record
from widemargin.tables.encoding import Encoder, Vocabulary
from widemargin.tables.names import quoted
from widemargin.tables.rows import Rows, Words
from widemargin.tables.schema import AnySchema, MatrixSchema

# Each kind of mark is meant to fall on at most this fraction of ordinary new rows.
FALSE_MARKS = 0.01
# A number is marked if it is beyond the training range by at least this fraction of that range.
MIN_MARGIN = 0.25
# A number has the wrong magnitude if it is this many times smaller than any in training, or if it
# is marked and this many times larger than the median.
MAGNITUDE = 10
# Fewer rows than this can be unusual by chance or by choice, so they are always scored.
MIN_ROWS = 20
# A column with over this fraction of marked cells, ten times what is expected, gets a warning.
OFTEN = 0.1
# A row's note, and an error, name at most this many columns.
MAX_NAMED = 3

Fault = Literal["unreadable", "missing", "magnitude", "far", "new"]

_REMARKS: dict[Fault, str] = {
    "unreadable": "cannot be read and counts as missing",
    "missing": "is missing",
    "magnitude": "is of another order of magnitude than in training",
    "far": "is far outside the training range",
    "new": "has a value that training did not learn",
}


class UnfamiliarInputError(ValueError):
    """Most cells of a column are unreadable, newly missing or wrong by an order of magnitude."""


class UnfamiliarInputWarning(UserWarning):
    """Some rows are unlike the training data, so their predictions may be unreliable."""


class NumberProfile(Record):
    """The training values of a column of numbers or dates.

    Attributes
    ----------
    column : str
    position : int
        Its first column among the numbers that the schema reads.
    least, greatest : float
        The range. It is infinite if values outside it are to be expected, as later times are.
    small, large : float
        The absolute values that are an order of magnitude below and above the usual ones.
    gaps : float
        The expected fraction of missing cells. They are marked only if it is 0.
    """

    column: str
    position: int
    least: float
    greatest: float
    small: float
    large: float
    gaps: float


class WordProfile(Record):
    """The training values of a category or text, whose levels the encoder's vocabulary has.

    Attributes
    ----------
    column : str
    new, gaps : float
        The expected fractions of new levels and of missing cells. Each is marked only if it is 0.
    rare : list of str
        The levels that training had, but too seldom to learn them.
    """

    column: str
    new: float
    gaps: float
    rare: list[str] = []  # noqa: RUF012 (A record copies an empty default.)


class Profile(Record):
    """A summary of the training values of each column that a model uses.

    Attributes
    ----------
    numbers : list of NumberProfile
    words : list of WordProfile
    margin : float
        How far beyond its range a number must be to be marked, as a fraction of that range.
    """

    numbers: list[NumberProfile]
    words: list[WordProfile]
    margin: float = MIN_MARGIN

    @classmethod
    def fit(cls, schema: AnySchema, rows: Rows, encoder: Encoder, groups: str) -> "Profile":
        """Summarise the training rows. New values of the column `groups` will not be marked."""
        if sparse.issparse(rows.numbers):
            return cls([], [])
        first_positions = {name: at for at, name in reversed(list(enumerate(schema.number_names)))}
        if isinstance(schema, MatrixSchema) and schema.indices is not None:
            del first_positions[schema.number_names[-1]]  # It is for features that are new.
        positions = sorted(first_positions.values())
        numbers = rows.numbers[:, positions]
        words = [rows.words[vocabulary.column] for vocabulary in encoder.vocabularies]

        is_missing = np.column_stack([np.isnan(numbers), *(column.missing for column in words)])
        least_gaps = _false_marks(is_missing & (is_missing.sum(axis=0) == 1))
        gaps = np.maximum(is_missing.mean(axis=0), least_gaps).tolist()
        limits, margin = _number_limits(numbers)
        # Later times are expected, and one number of a vector says little about the others.
        unbounded = {one.name for one in schema.columns if one.is_time or one.kind == "vector"}
        unbounded.add(groups)
        names = sorted(first_positions, key=first_positions.__getitem__)
        limits[:, [name in unbounded for name in names]] = [[-np.inf], [np.inf], [0.0], [np.inf]]
        fields = zip(names, positions, *limits.tolist(), gaps, strict=False)
        profiles = [NumberProfile(*values) for values in fields]
        return cls(
            profiles,
            _word_profiles(encoder.vocabularies, words, gaps[len(names) :], groups),
            margin,
        )

    def fits(self, encoder: Encoder) -> bool:
        """Return whether it describes this encoder's columns, as it may not in a damaged file."""
        has_numbers = all(0 <= one.position < len(encoder.fill) for one in self.numbers)
        encoded = [vocabulary.column for vocabulary in encoder.vocabularies]
        return has_numbers and [one.column for one in self.words] == encoded

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        """The profiles of the numbers as arrays, so that all columns are compared at once."""
        fields = [(one.least, one.greatest, one.small, one.large, one.gaps) for one in self.numbers]
        positions = np.array([one.position for one in self.numbers], np.intp)
        least, greatest, small, large, gaps = np.reshape(fields, (-1, 5)).T[:, :, None]
        # The next year or count is ordinary even after a few, unlike a third value of a flag.
        is_count = (least == least.round()) & (greatest == greatest.round()) & (greatest > 2)
        slack = np.maximum(self.margin * greatest - self.margin * least, is_count)
        nearest_zero = np.maximum(np.maximum(least, -greatest), 0)
        return (
            positions,
            least - slack,
            greatest + slack,
            np.minimum(small, nearest_zero),
            large,
            gaps,
        )

    def number_faults(self, rows: Rows) -> Iterator[tuple[NumberProfile, Fault, np.ndarray]]:
        """Yield each column of numbers that has a fault, the fault, and the rows that have it."""
        positions, low, high, small, large, gaps = self._arrays
        values = rows.numbers.T[positions]
        sizes = np.abs(values)
        is_small = sizes < small
        is_far = (values < low) | (values > high) | is_small
        is_missing = np.isnan(values) & (gaps == 0)
        for at in (is_far | is_missing).any(axis=1).nonzero()[0]:
            one = self.numbers[at]
            yield one, "far", is_far[at]
            yield one, "magnitude", is_small[at] | (is_far[at] & (sizes[at] > large[at]))
            yield one, "missing", is_missing[at] & ~rows.unreadable.get(one.column, np.False_)


def _false_marks(is_unique: np.ndarray) -> float:
    """Return the fraction of rows with a cell that is unique in its column, or 0 if it is small."""
    fraction = float(is_unique.any(axis=1).mean())
    return fraction if fraction > FALSE_MARKS and is_unique.sum() > 1 else 0.0


def _number_limits(numbers: np.ndarray) -> tuple[np.ndarray, float]:
    """Return each column's least, greatest, small and large value, and the margin of the ranges."""
    least, second, _, second_last, greatest = _order_statistics(numbers)
    # Each column's two extreme rows are compared with the range of the other rows.
    with np.errstate(all="ignore"):
        below = (second - least) / (greatest - second)
        above = (greatest - second_last) / (second_last - least)
    excess = np.where(numbers == least, below, np.where(numbers == greatest, above, 0))
    by_row = np.sort(np.where(np.isfinite(excess), excess, 0).max(axis=1, initial=0))
    # The worst row is passed over even in a small table, since it may be a mistyped one.
    margin = by_row[-min(2 + int(FALSE_MARKS / 2 * len(by_row)), len(by_row))]
    # Where many columns hardly vary, as the bits of fingerprints do, a constant may vary next time.
    is_open = np.isnan(least) | ((least == greatest) & (_false_marks(np.isinf(excess)) > 0))

    near_zero = _false_marks((numbers == least) & (least >= 0) & (least < second / MAGNITUDE))
    median = _order_statistics(np.where(numbers == 0, np.nan, np.abs(numbers)))[2]
    limits = [
        np.where(is_open, -np.inf, least),
        np.where(is_open, np.inf, greatest),
        np.where((least > 0) & (near_zero == 0), least / MAGNITUDE, 0),
        np.where(median < 1e300, median, np.inf) * MAGNITUDE,
    ]
    return np.array(limits), max((1 + MIN_MARGIN) * float(margin), MIN_MARGIN)


def _order_statistics(numbers: np.ndarray) -> np.ndarray:
    """Return each column's two least values, its median and its two greatest, ignoring NaN."""
    last = np.count_nonzero(~np.isnan(numbers), axis=0) - 1
    ranks = np.array([0 * last, np.minimum(last, 1), last // 2, np.maximum(last - 1, 0), last])
    return np.take_along_axis(np.sort(numbers, axis=0), ranks, axis=0)


def _word_profiles(
    vocabularies: list[Vocabulary], columns: list[Words], gaps: list[float], groups: str
) -> list[WordProfile]:
    is_single = [_starts_rare_level(words.codes) for words in columns]
    own = [_false_marks(single[:, None]) for single in is_single]
    closed = [single for single, fraction in zip(is_single, own, strict=True) if not fraction]
    together = _false_marks(np.column_stack(closed)) if closed else 0.0
    profiles = []
    for vocabulary, words, fraction, gap in zip(vocabularies, columns, own, gaps, strict=True):
        new = 1.0 if vocabulary.is_text or vocabulary.column == groups else max(fraction, together)
        rare = [] if new else np.unique(words.codes[vocabulary.locate(words) < 0]).tolist()
        profiles.append(WordProfile(vocabulary.column, new, gap, [words.levels[at] for at in rare]))
    return profiles


def _starts_rare_level(codes: np.ndarray) -> np.ndarray:
    """Mark the first row of each level that has one or two. Single rows alone vary too much."""
    _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
    return np.bincount(firsts[counts <= 2], minlength=len(codes)) > 0


@dataclass
class _Count:
    """The number of cells of a column that have one fault, and a description of the first."""

    example: str
    n_cells: int = 0


class DriftMonitor:
    """Counts the cells that are unlike the training data, over consecutive batches of rows.

    Parameters
    ----------
    profile : Profile or None
        Without one, only the cells that cannot be read are noticed.
    vocabularies : list of Vocabulary
    """

    def __init__(self, profile: Profile | None, vocabularies: list[Vocabulary]) -> None:
        self._profile = profile or Profile([], [])
        self._vocabularies = vocabularies
        self._n_rows = 0
        self._counts: dict[tuple[str, Fault], _Count] = {}
        self._last_batch: list[tuple[str, Fault, np.ndarray]] = []

    def add(self, rows: Rows) -> None:
        """Count the faults of the next batch."""
        self._n_rows += len(rows)
        self._last_batch = []
        for name, profile, fault, is_found in self._faults(rows):
            (positions,) = is_found.nonzero()
            if not len(positions):
                continue
            if (name, fault) not in self._counts:
                self._counts[name, fault] = _Count(_example(rows, name, profile, positions[0]))
            self._counts[name, fault].n_cells += len(positions)
            self._last_batch.append((name, fault, positions))

    def notes(self, n_rows: int) -> np.ndarray:
        """Return a note for each row of the last batch, and None for a row without marks."""
        remarks: dict[int, list[str]] = {}
        for name, fault, positions in self._last_batch:
            # A number of another magnitude already has its mark for being far out.
            for position in positions.tolist() if fault != "magnitude" else ():
                remarks.setdefault(position, []).append(f"{name} {_REMARKS[fault]}")
        notes = np.full(n_rows, None, object)
        notes[list(remarks)] = ["; ".join(said[:MAX_NAMED]) for said in remarks.values()]
        return notes

    def findings(self) -> list[str]:
        """Describe the marked cells of each column, over all the rows so far."""
        return [self._describe(name, fault) for name, fault in self._counts if fault != "magnitude"]

    def check(self) -> None:
        """Raise UnfamiliarInputError if most of a column is broken, over all the rows so far."""
        faults = self._exceeding(self._n_rows / 2, "unreadable", "missing", "magnitude")
        if self._n_rows < MIN_ROWS or not faults:
            return
        more = f" So do {len(faults) - MAX_NAMED} more columns." if len(faults) > MAX_NAMED else ""
        raise UnfamiliarInputError(
            f"{' '.join(self._describe(*fault) for fault in faults[:MAX_NAMED])}{more} Predictions "
            f"would mean little. Correct the data, or pass {option('check_input', False)} to score "
            "it anyway."
        )

    def warn(self) -> None:
        """Warn a caller who gets no notes of unreadable cells, and of often marked columns."""
        faults = [key for key in self._counts if key[1] == "unreadable"]
        often = min(self._n_rows / 2, 2 + OFTEN * self._n_rows)
        faults += self._exceeding(often, "far", *(["new"] if self._n_rows >= MIN_ROWS else []))
        for fault in faults[:MAX_NAMED]:
            warn(self._describe(*fault), UnfamiliarInputWarning, stacklevel=5)

    def _exceeding(self, n_cells: float, *faults: str) -> list[tuple[str, Fault]]:
        """Return each column in which more than `n_cells` have one of these faults, with it."""
        counts = self._counts.items()
        return [key for key, count in counts if key[1] in faults and count.n_cells > n_cells]

    def _faults(self, rows: Rows) -> Iterator[tuple[str, NumberProfile | None, Fault, np.ndarray]]:
        for name, is_found in rows.unreadable.items():
            yield name, None, "unreadable", is_found
        if self._profile.numbers:
            for profile, fault, is_found in self._profile.number_faults(rows):
                yield profile.column, profile, fault, is_found
        for known, vocabulary in zip(self._profile.words, self._vocabularies, strict=False):
            words = rows.words[known.column]
            if not known.gaps:
                yield known.column, None, "missing", words.missing
            if not known.new and (is_unknown := vocabulary.locate(words) < 0).any():
                seen = {"", *known.rare}
                is_new = np.array([level not in seen for level in words.levels])[words.codes]
                yield known.column, None, "new", is_unknown & is_new

    def _describe(self, name: str, fault: Fault) -> str:
        count = self._counts[name, fault]
        start = f"Column {name!r} {_REMARKS[fault]} in {count.n_cells:,} of {self._n_rows:,} rows"
        if fault == "missing":
            return f"{start}, but never was in training."
        return f"{start}, such as {count.example}."


def _example(rows: Rows, name: str, profile: NumberProfile | None, position: int) -> str:
    """Return a cell as the user wrote it, where it is, and for a number the training range."""
    if name in rows.source:
        cell = f"{quoted(rows.source[name].text(position))} in {rows.source[name].place(position)}"
    elif profile:
        cell = f"{rows.numbers[position, profile.position]:g} in row {position + 1}"
    else:
        cell = f"row {position + 1}"
    return f"{cell}; training had {profile.least:g} to {profile.greatest:g}" if profile else cell
