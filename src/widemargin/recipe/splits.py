"""Dividing rows into those that teach and those that judge."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from sklearn import model_selection

Split = tuple[np.ndarray, np.ndarray]

# One part in five is held out for the score, if there are at least two rows to a part.
PARTS = 5
# On so few rows a choice follows the luck of the folds, so they are dealt several times.
FEW_ROWS = 500
DEALS = 3


@dataclass
class Splitter:
    """Splits that keep classes in proportion, groups together, or the past before the future.

    Attributes
    ----------
    y : ndarray of shape (n_rows,)
    stratify : bool
        Whether `y` holds classes.
    groups, times : ndarray of shape (n_rows,) or None
    seed : int
    """

    y: np.ndarray
    stratify: bool
    groups: np.ndarray | None
    times: np.ndarray | None
    seed: int

    @property
    def held_out_name(self) -> str:
        """What the rows of `hold_out` are, in words."""
        if self.times is not None:
            return "held-out later rows"
        return "held-out rows" if self.groups is None else "rows of held-out groups"

    def hold_out(self) -> Split | None:
        """The rows to train on and the rows to score, or None if there are too few."""
        rows = np.arange(len(self.y))
        if len(rows) < 2 * PARTS:
            return None
        # In time order, the first of the parts is never scored.
        folds = self.folds(rows, PARTS if self.times is None else PARTS - 1)
        return folds[-1] if folds else None

    def folds(self, rows: np.ndarray, count: int) -> list[Split]:
        """Up to `count` pairs of positions in `rows`. No training part has only one class."""
        y = self.y[rows]
        if self.times is not None:
            pairs = _in_time(self.times[rows], count)
        else:
            pairs = self._at_random(y, None if self.groups is None else self.groups[rows], count)
        return [
            (train, test)
            for train, test in pairs
            if len(train) and len(test) and (not self.stratify or np.ptp(y[train]) > 0)
        ]

    def validation_folds(self, rows: np.ndarray, count: int) -> list[Split]:
        """As `folds`, but repeated where the rows are few and the folds random."""
        deals = DEALS if len(rows) <= FEW_ROWS and self.times is None else 1
        dealers = (replace(self, seed=(self.seed + deal) % 2**32) for deal in range(deals))
        return [fold for dealer in dealers for fold in dealer.folds(rows, count)]

    def sample(self, rows: np.ndarray, size: int) -> np.ndarray:
        """About `size` of `rows`, with enough of each class to be in every fold."""
        if len(rows) <= size:
            return rows
        shuffled = np.random.default_rng(self.seed).permutation(rows)
        if not self.stratify:
            return np.sort(shuffled[:size])
        classes = [shuffled[self.y[shuffled] == label] for label in np.unique(self.y[rows])]
        least = max(size // (10 * len(classes)), 2 * PARTS)
        parts = [part[: max(len(part) * size // len(rows), least)] for part in classes]
        return np.sort(np.concatenate(parts))

    def _at_random(self, y: np.ndarray, groups: np.ndarray | None, count: int) -> list[Split]:
        largest = np.bincount(y).max() if self.stratify else len(y)
        count = min(count, largest, len(y) if groups is None else len(np.unique(groups)))
        if count < 2:
            return []
        kind = {
            (False, False): model_selection.KFold,
            (True, False): model_selection.StratifiedKFold,
            (False, True): model_selection.GroupKFold,
            (True, True): model_selection.StratifiedGroupKFold,
        }[self.stratify, groups is not None]
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of small classes.
            pairs = list(kind(count, shuffle=True, random_state=self.seed).split(y, y, groups))
        if not self.stratify or groups is not None:
            return pairs
        # The only row of a class can teach it but could never be predicted.
        alone = np.flatnonzero(np.bincount(y)[y] == 1)
        return [(np.union1d(train, alone), np.setdiff1d(test, alone)) for train, test in pairs]


def _in_time(times: np.ndarray, count: int) -> list[Split]:
    """Each fold is judged on the next stretch of time. Rows of one moment stay together."""
    starts = np.unique(np.quantile(times, np.arange(1, count + 1) / (count + 1), method="higher"))
    return [
        (np.flatnonzero(times < start), np.flatnonzero((times >= start) & (times < end)))
        for start, end in zip(starts, [*starts[1:], np.inf], strict=True)
    ]
