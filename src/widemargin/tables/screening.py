"""Holding later rows against a profile, to catch the column that changed since training.

A kernel model answers any input, and far from its training rows it gives them all the same answer.
So money in cents, or a column that a broken export left blank, would be scored without a sign.
One unfamiliar cell is marked on its row. A column that is mostly unfamiliar stops the run.
"""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from widemargin.messages import option, warn
from widemargin.tables.encoding import Encoder
from widemargin.tables.names import quoted
from widemargin.tables.profile import NumberProfile, Profile, WordProfile
from widemargin.tables.rows import Rows

# Fewer rows than this can be unusual by chance or by choice, so they are scored.
FEWEST_ROWS = 20
# A share of gaps or new levels is no accident once it is this many standard errors too high.
STANDARD_ERRORS = 4
# A row's note names this many of its cells.
MAX_REMARKS = 3

Fault = Literal["unreadable", "far", "odd", "new", "missing"]


class UnfamiliarInputError(ValueError):
    """A column that the model uses is mostly unlike its training values."""


class UnfamiliarInputWarning(UserWarning):
    """Some cells could not be read, or a few rows lie far from the training values."""


@dataclass
class _Tally:
    """How many cells of a column have one fault, and the first of them."""

    profile: NumberProfile | WordProfile | None
    example: str
    count: int = 0


class Screen:
    """Counts the unfamiliar cells of consecutive batches of rows.

    Parameters
    ----------
    profile : Profile or None
        Without one, only the cells that cannot be read are noticed.
    encoder : Encoder
    """

    def __init__(self, profile: Profile | None, encoder: Encoder) -> None:
        self._profile = profile or Profile([], [])
        self._encoder = encoder
        self._n_rows = 0
        self._n_nonzero = np.zeros(len(self._profile.numbers), int)
        self._tallies: dict[tuple[str, Fault], _Tally] = {}
        self._latest: list[tuple[str, Fault, np.ndarray]] = []

    def add(self, rows: Rows) -> None:
        """Count the unfamiliar cells of the next batch."""
        self._n_rows += len(rows)
        self._latest = []
        for name, profile, fault, found in self._faults(rows):
            (positions,) = found.nonzero()
            if not len(positions):
                continue
            if (name, fault) not in self._tallies:
                cell, place = _cell(rows, name, profile, positions[0])
                self._tallies[name, fault] = _Tally(profile, f"{cell} in {place}")
            self._tallies[name, fault].count += len(positions)
            self._latest.append((name, fault, positions))

    def notes(self, rows: Rows) -> np.ndarray:
        """Return a note for each row of the batch that was added last, None where all is well."""
        remarks: dict[int, list[str]] = {}
        for name, fault, positions in self._latest:
            if not _is_marked(fault, self._tallies[name, fault].profile):
                continue
            for position in positions.tolist():
                if len(said := remarks.setdefault(position, [])) < MAX_REMARKS:
                    said.append(f"{name} {_REMARKS[fault]}")
        notes = np.full(len(rows), None, object)
        notes[list(remarks)] = ["; ".join(said) for said in remarks.values()]
        return notes

    def findings(self) -> list[str]:
        """Describe each column's cells that `notes` marks, over all the rows so far."""
        return [
            self._describe(name, fault, tally.count)
            for (name, fault), tally in self._tallies.items()
            if _is_marked(fault, tally.profile)
        ]

    def check(self) -> None:
        """Raise UnfamiliarInputError if a column of all the rows so far is mostly unfamiliar."""
        if self._n_rows >= FEWEST_ROWS and (changed := self._changed_columns()):
            more = f" So do {len(changed) - 3} more columns." if len(changed) > 3 else ""
            raise UnfamiliarInputError(
                f"{' '.join(changed[:3])}{more} Predictions would mean little. Correct the "
                f"data, or pass {option('check_input', False)} to score it anyway."
            )

    def judge(self) -> None:
        """As `check`, for a caller who gets no notes, and so is warned of the worst cells.

        Nothing is said of rows that one of scikit-learn's tools made.
        """
        if not self._tallies or _called_by_a_tool():
            return
        self.check()
        for (name, fault), tally in self._tallies.items():
            if fault == "unreadable" or (fault == "far" and 2 * tally.count > self._n_rows):
                warn(self._describe(name, fault, tally.count), UnfamiliarInputWarning, 5)

    def _faults(self, rows: Rows) -> Iterator[tuple]:
        """Yield a column's name and profile, a fault, and which of the rows have it."""
        for name, found in rows.unreadable.items():
            yield name, None, "unreadable", found
        if self._profile.numbers:
            yield from self._number_faults(rows)
        vocabularies = self._encoder.vocabularies
        for profile, vocabulary in zip(self._profile.words, vocabularies, strict=False):
            words = rows.words[profile.column]
            missing = words.missing
            yield profile.column, profile, "missing", missing
            if not vocabulary.is_text:
                yield profile.column, profile, "new", (vocabulary.locate(words) < 0) & ~missing

    def _number_faults(self, rows: Rows) -> Iterator[tuple]:
        bounds = self._profile.bounds
        values = rows.numbers.T[bounds.positions]
        sizes = np.abs(values)
        nonzero = sizes > 0
        self._n_nonzero += nonzero.sum(axis=1)
        far = (values < bounds.low[:, None]) | (values > bounds.high[:, None])
        odd = nonzero & (far | (sizes < bounds.small[:, None]) | (sizes > bounds.large[:, None]))
        missing = np.isnan(values)
        for at in (far | odd | missing).any(axis=1).nonzero()[0]:
            profile = self._profile.numbers[at]
            unreadable = rows.unreadable.get(profile.column, np.False_)
            yield profile.column, profile, "far", far[at]
            yield profile.column, profile, "odd", odd[at]
            yield profile.column, profile, "missing", missing[at] & ~unreadable

    def _changed_columns(self) -> list[str]:
        """Describe each column that is mostly unfamiliar."""
        names = (profile.column for profile in self._profile.numbers)
        n_nonzero = dict(zip(names, self._n_nonzero, strict=True))
        changed: dict[str, str] = {}
        for (name, fault), tally in self._tallies.items():
            if name in changed:
                continue
            if fault == "odd":  # A change of unit leaves zeros alone, however many they are.
                too_many = tally.count > max(n_nonzero[name], FEWEST_ROWS) / 2
            else:
                too_many = _is_too_many(tally.count, self._n_rows, _expected(tally.profile, fault))
            if too_many:
                changed[name] = self._describe(name, fault, tally.count)
        return list(changed.values())

    def _describe(self, name: str, fault: Fault, count: int) -> str:
        tally = self._tallies[name, fault]
        start = f"Column {name!r} {_REMARKS[fault]} in {count:,} of {self._n_rows:,} rows"
        if fault == "missing":
            return f"{start}, against {_expected(tally.profile, fault):.0%} in training."
        if isinstance(tally.profile, NumberProfile):
            least, greatest = tally.profile.least, tally.profile.greatest
            usual = f"{least:g} to {greatest:g}" if greatest < np.inf else f"{least:g} and up"
            return f"{start}, such as {tally.example}; training had {usual}."
        return f"{start}, such as {tally.example}."


_REMARKS: dict[Fault, str] = {
    "unreadable": "cannot be read and counts as missing",
    "far": "is far outside the training range",
    "odd": "is of another size than in training",
    "new": "has a value that training did not learn",
    "missing": "is missing",
}


def check_rows(profile: Profile | None, encoder: Encoder, rows: Rows) -> None:
    """Raise or warn if the rows are unlike those of training."""
    screen = Screen(profile, encoder)
    screen.add(rows)
    screen.judge()


def _called_by_a_tool() -> bool:
    """Return whether scikit-learn is inspecting a model, or predicting a fold while it fits one.

    Its tools set columns to one value and cut sorted data into folds, on purpose. They call the
    model as any user does, and offer no way to pass it an option, so only the stack can tell.
    """
    frame = inspect.currentframe()
    while frame := frame.f_back if frame else None:
        module = frame.f_globals.get("__name__", "")
        fitting = module.startswith("sklearn.") and "fit" in frame.f_code.co_name
        if fitting or module.startswith("sklearn.inspection"):
            return True
    return False


def _is_marked(fault: Fault, profile: NumberProfile | WordProfile | None) -> bool:
    """Some odd sizes and some gaps are as in training. Only their share can be too high."""
    return fault != "odd" and not (fault == "missing" and profile and profile.gaps)


def _expected(profile: NumberProfile | WordProfile | None, fault: Fault) -> float:
    """Return the share of the cells that had this fault in training."""
    if profile and fault == "missing":
        return profile.gaps
    return profile.new if isinstance(profile, WordProfile) else 0.0


def _is_too_many(count: int, n_rows: int, expected: float) -> bool:
    """Return whether over half of the cells that should lack a fault have it, beyond chance."""
    chance = STANDARD_ERRORS * np.sqrt(expected * (1 - expected) / n_rows)
    return bool(count / n_rows > expected + max((1 - expected) / 2, chance))


def _cell(
    rows: Rows, name: str, profile: NumberProfile | WordProfile | None, position: int
) -> tuple[str, str]:
    """Return a cell as the user wrote it, and where it is."""
    if name in rows.source:
        cells = rows.source[name]
        return quoted(cells.text(position)), cells.place(position)
    if isinstance(profile, NumberProfile):
        return f"{rows.numbers[position, profile.position]:g}", f"row {position + 1}"
    return quoted(rows.words[name].to_list()[position]), f"row {position + 1}"
