"""Dividing rows into those that teach and those that judge."""

from dataclasses import dataclass, replace

import numpy as np

from widemargin.model_selection.splitters import grouped_folds
from widemargin.solver.sampling import Subsampler, class_strata

Split = tuple[np.ndarray, np.ndarray]

# One part in five is held out for the score, if there are at least two rows to a part.
PARTS = 5
# On so few rows a choice follows the luck of the folds, so they are dealt several times.
FEW_ROWS = 500
DEALS = 3
# Neighbours in time err alike, so scored rows count as only this many independent stretches.
STRETCHES = 8


@dataclass(frozen=True)
class Splitter:
    """Splits that keep classes in proportion, groups together, or the past before the future.

    Attributes
    ----------
    classes : ndarray of shape (n_rows,) or None
        The position of each row's class.
    groups : ndarray of shape (n_rows,)
        Rows with one number, such as duplicates or one patient's visits, are never on both sides.
    times : ndarray of shape (n_rows,) or None
    seed : int
    held_out_name : str
        What the rows of `hold_out` are, in words.
    """

    classes: np.ndarray | None
    groups: np.ndarray
    times: np.ndarray | None = None
    seed: int = 0
    held_out_name: str = "held-out rows"

    def hold_out(self) -> Split | None:
        """The rows to train on and the rows to score, or None if there are too few."""
        rows = np.arange(len(self.groups))
        if len(rows) < 2 * PARTS:
            return None
        # In time order, the first of the parts is never scored.
        folds = self.folds(rows, PARTS if self.times is None else PARTS - 1)
        return folds[-1] if folds else None

    def folds(self, rows: np.ndarray, count: int) -> list[Split]:
        """Up to `count` pairs of positions in `rows`. No training part has only one class."""
        classes = None if self.classes is None else self.classes[rows]
        if self.times is None:
            pairs = _at_random(self.groups[rows], classes, count, self.seed)
        else:
            pairs = _in_time(self.groups[rows], self.times[rows], count)
        return [
            (train, test)
            for train, test in pairs
            if len(train) and len(test) and (classes is None or np.ptp(classes[train]) > 0)
        ]

    def validation_folds(self, rows: np.ndarray, count: int) -> list[Split]:
        """As `folds`, but repeated where the rows are few and the folds random."""
        deals = DEALS if len(rows) <= FEW_ROWS and self.times is None else 1
        dealers = (replace(self, seed=(self.seed + deal) % 2**32) for deal in range(deals))
        return [fold for dealer in dealers for fold in dealer.folds(rows, count)]

    def independent(self, rows: np.ndarray) -> np.ndarray:
        """A number for each of `rows`, such that rows with different numbers hardly share luck."""
        if self.times is None:
            return self.groups[rows]
        times = self.times[rows]
        return np.searchsorted(np.quantile(times, np.arange(1, STRETCHES) / STRETCHES), times)

    def sample(self, rows: np.ndarray, size: int) -> np.ndarray:
        """About `size` of `rows`, with enough of each class to be in every fold."""
        if len(rows) <= size:
            return rows
        subsampler = Subsampler(np.ones(len(rows)), self.seed)
        if self.classes is None:
            return rows[subsampler.take(size)]
        classes = self.classes[rows]
        least = max(size // (10 * len(np.unique(classes))), 2 * PARTS)
        return rows[subsampler.take(size, class_strata(classes, least))]


def _at_random(
    groups: np.ndarray, classes: np.ndarray | None, count: int, seed: int
) -> list[Split]:
    pairs = grouped_folds(groups, classes, count, seed)
    if classes is None:
        return pairs
    # A class that lies within one group can be taught, but could never be predicted if held out.
    class_of_pair = np.unique(np.column_stack([classes, groups]), axis=0)[:, 0]
    is_confined = np.bincount(class_of_pair)[classes] == 1
    kept = np.flatnonzero(np.isin(groups, groups[is_confined]))
    return [(np.union1d(train, kept), np.setdiff1d(test, kept)) for train, test in pairs]


def _in_time(groups: np.ndarray, times: np.ndarray, count: int) -> list[Split]:
    """Each fold is judged on the next stretch of time. Rows of one moment stay together."""
    starts = np.unique(np.quantile(times, np.arange(1, count + 1) / (count + 1), method="higher"))
    pairs = []
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        is_earlier = times < start
        is_new = ~np.isin(groups, groups[is_earlier])
        pairs.append((np.flatnonzero(is_earlier), np.flatnonzero(is_new & (times < end))))
    return pairs
