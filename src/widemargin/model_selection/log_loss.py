"""A smooth score for a classifier: the log loss of its decision values, once they are calibrated.

Accuracy moves in steps, and only with the few rows near the boundary, so a search that follows it
mostly follows noise. Every row contributes to the log loss. With f the decision value of a row's
own class i against a rival j, the calibration is Platt's (1999), with one slope for all pairs:

    log P(i) / P(j) = slope · f + shift[i] − shift[j].
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from widemargin.estimators.pairs import pair_positions, pair_signs

# Newton's method stops once it expects to gain less than this fraction of the loss.
LOSS_TOLERANCE = 1e-6
MAX_STEPS = 60
# A tiny ridge term gives the shifts one optimum, though only their differences count.
RIDGE = 1e-9


@dataclass(frozen=True)
class LogLoss:
    """A scorer for a search: the negative log loss of the calibrated decision values.

    Attributes
    ----------
    may_shift : bool
        Without shifts the boundary stays where the SVM put it, so the score reflects its labels as
        well as its ranking. With them, the caller is expected to move the boundary afterwards.
    costs : dict, optional
        What weighs each class's rows in the score; by default, the search's `class_weight`.
    """

    may_shift: bool = False
    costs: dict[Any, float] | None = None

    def __call__(self, margins: PairwiseMargins) -> float:
        return -margins.fit(self.may_shift)[0] / margins.n_rows


class CalibratedAccuracy(LogLoss):
    """The weighted fraction of rows whose own class, once calibrated, beats all of its rivals."""

    def __call__(self, margins: PairwiseMargins) -> float:
        _, slope, shifts = margins.fit(self.may_shift)
        logits = margins.logits(slope, shifts)
        # A tie goes to the earlier class.
        wins = np.where(margins.own < margins.rival, logits >= 0, logits > 0)
        by_row = margins.n_rows, -1
        weights = margins.weights.reshape(by_row)[:, 0]
        return float(weights @ wins.reshape(by_row).all(axis=1) / margins.n_rows)


class PairwiseMargins:
    """The decision values of each row's own class against each other class, and their calibration.

    `margins` are as `margins_of` returns them, and `y` holds positions among the classes. The
    weights are brought to a mean of 1.
    """

    def __init__(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        self.n_rows = len(y)
        self.n_classes = margins.shape[1] + 1
        self._fits: dict[tuple[bool, bytes], tuple[float, float, np.ndarray]] = {}
        row, self.rival = np.nonzero(y[:, None] != np.arange(self.n_classes))
        self.own = y[row]
        self.margins = margins.astype(float).ravel()
        self.weights = weights[row] / weights.mean()
        # Platt's targets stop short of 1, or separable classes would get an infinite slope.
        self.targets = 1 - 1 / (np.bincount(self.own)[self.own] + 2)

    def fit(
        self, may_shift: bool, shifts: np.ndarray | None = None
    ) -> tuple[float, float, np.ndarray]:
        """Return the minimum total loss, with its slope and shifts. The slope is never negative."""
        start = np.append(0.0, np.zeros(self.n_classes) if shifts is None else shifts)
        key = may_shift, start.tobytes()
        if key not in self._fits:
            free = np.append(True, np.full(self.n_classes, may_shift))
            loss, found = self._newton(start, free)
            if found[0] < 0:
                free[0] = False
                loss, found = self._newton(start, free)
            self._fits[key] = loss, float(found[0]), found[1:]
        return self._fits[key]

    def logits(self, slope: float, shifts: np.ndarray) -> np.ndarray:
        """Return the log odds of each row's own class against each rival."""
        return slope * self.margins + shifts[self.own] - shifts[self.rival]

    def _newton(self, point: np.ndarray, free: np.ndarray) -> tuple[float, np.ndarray]:
        """Minimise over the `free` ones of the slope and the shifts, halving steps that fail."""
        loss, logits = self._loss(point)
        step = None
        for _ in range(MAX_STEPS):
            if step is None:
                gradient, hessian = self._derivatives(logits)
                step = np.zeros(len(point))
                step[free] = np.linalg.solve(hessian[np.ix_(free, free)], -gradient[free])
                if -gradient @ step <= LOSS_TOLERANCE * loss:
                    break
            new_loss, new_logits = self._loss(point + step)
            if new_loss < loss:
                point, loss, logits = point + step, new_loss, new_logits
                step = None
            else:
                step = step / 2
        return loss, point

    def _loss(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        logits = self.logits(point[0], point[1:])
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        return float((self.weights * (softplus - self.targets * logits)).sum()), logits

    def _derivatives(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n = self.n_classes
        probabilities = expit(logits)
        errors = self.weights * (probabilities - self.targets)
        curvatures = self.weights * probabilities * (1 - probabilities)
        gradient = np.append((errors * self.margins).sum(), self._by_shift(errors))
        between = np.bincount(self.own * n + self.rival, curvatures, n * n).reshape(n, n)
        between = between + between.T
        hessian = np.empty((n + 1, n + 1))
        hessian[0, 0] = (curvatures * self.margins**2).sum()
        hessian[0, 1:] = hessian[1:, 0] = self._by_shift(curvatures * self.margins)
        hessian[1:, 1:] = np.diag(between.sum(axis=0)) - between
        return gradient, hessian + np.diag(RIDGE * hessian.diagonal() + RIDGE**2)

    def _by_shift(self, values: np.ndarray) -> np.ndarray:
        n = self.n_classes
        return np.bincount(self.own, values, n) - np.bincount(self.rival, values, n)


def margins_of(decisions: np.ndarray, y: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the decision values of each row's class `y` against the others, positive if it wins.

    `decisions` has the shape (n_rows, n_pairs), and the result (n_rows, n_classes − 1).
    """
    row, rival = np.nonzero(y[:, None] != np.arange(n_classes))
    values = decisions[row, pair_positions(y[row], rival, n_classes)]
    return (pair_signs(y[row], rival, n_classes) * values).reshape(len(y), n_classes - 1)
