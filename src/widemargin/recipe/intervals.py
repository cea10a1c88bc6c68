"""Prediction intervals that hold for any distribution: normalised conformal prediction.

An additive model learns the typical size s(x) of the out-of-fold errors. The interval at level p is
the prediction ± q · s(x), where q is the p-quantile of |error| / s(x) over those rows (Lei et al.,
2018, "Distribution-free predictive inference for regression"). Each row's s leaves that row out,
so coverage does not rest on the additive model being right. Only the widths do.
"""

import math
from typing import Any

import numpy as np

from widemargin.arrays import to_dense
from widemargin.records import Record
from widemargin.runtime import single_threaded_blas
from widemargin.tables import Matrix

# The size bends at these quantiles of the prediction, and at the mean of each feature.
KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
# Of wider rows, only the features that go most with the size of the error are kept.
MAX_FEATURES = 100
# Errors under this share of the mean error count as alike, or their logarithms would dominate.
FLOOR = 0.3
# With fewer groups or stretches of time than this, all rows get the same width.
MIN_UNITS = 200
# Ridge penalties for each row; leave-one-out error chooses. The last leaves a constant width.
PENALTIES = (1e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 3.0, 10.0, 1e6)


class ErrorModel(Record):
    """How large a regression's errors are, row by row.

    Attributes
    ----------
    features : ndarray of int
        The features that the size depends on, beside the prediction.
    means, knots : ndarray
        Where the size bends, along each of those features and along the prediction.
    coefficients : ndarray
        The logarithm of the size is linear in the terms: the features, their distances from their
        means, the prediction, its distances from the knots, and 1.
    limits : tuple of float
        The least and the largest logarithm. A linear model is not trusted beyond what it has seen.
    ratios : ndarray
        Each out-of-fold error over its size, in ascending order.
    """

    features: np.ndarray
    means: np.ndarray
    knots: np.ndarray
    coefficients: np.ndarray
    limits: tuple[float, float]
    ratios: np.ndarray

    def __post_init__(self) -> None:
        arrays = (self.features, self.means, self.knots, self.coefficients, self.ratios)
        if not all(array.ndim == 1 and array.dtype.kind in "if" for array in arrays):
            raise ValueError("The model of the errors must hold lists of numbers.")
        n_terms = 2 * len(self.features) + len(self.knots) + 2
        shapes_agree = len(self.means) == len(self.features) and len(self.coefficients) == n_terms
        is_finite = np.isfinite(np.concatenate([*arrays, self.limits])).all()
        if not (shapes_agree and is_finite and self.features.dtype.kind == "i"):
            raise ValueError("The parts of the model of the errors do not fit together.")

    @classmethod
    def fit(
        cls,
        features: Matrix,
        predictions: np.ndarray,
        errors: np.ndarray,
        weights: np.ndarray,
        units: np.ndarray,
    ) -> "ErrorModel":
        """Learn from out-of-fold `predictions` and their `errors`, one for each row.

        Rows with the same one of `units` have related errors.
        """
        errors = np.abs(errors)
        logs = np.log(errors + (FLOOR * errors.mean() or np.finfo(float).tiny))
        chosen = _most_related(features, logs)
        values = to_dense(features[:, chosen])
        means, knots = values.mean(axis=0), np.quantile(predictions, KNOTS)
        terms = _terms(values, means, predictions, knots)
        n_units = len(np.unique(units))
        if n_units < min(len(units) / 2, MIN_UNITS):  # Their errors would pass for a pattern.
            terms[:] = 0
            errors = errors * (1 + 2 / n_units)  # So few understate the errors of the next one.
        with single_threaded_blas():
            coefficients, left_out = _ridge(terms, logs)
        limits = float(left_out.min()), float(left_out.max())
        ratios = errors / np.exp(left_out)
        if np.ptp(weights) > 0:  # Evenly spaced quantiles then stand for rows of equal weight.
            levels = (np.arange(len(ratios)) + 0.5) / len(ratios)
            ratios = np.quantile(ratios, levels, weights=weights, method="inverted_cdf")
        return cls(chosen, means, knots, coefficients, limits, np.sort(ratios))

    def interval(self, features: Matrix, predictions: np.ndarray, level: float) -> np.ndarray:
        """The lower and upper end for each row, of shape (n_rows, 2)."""
        rank = math.ceil(round(level * (len(self.ratios) + 1), 9))
        if rank > len(self.ratios):
            raise ValueError(
                f"An interval at level {level} needs {math.ceil(round(level / (1 - level), 9)):,} "
                f"validated training rows, but this model had {len(self.ratios):,}."
            )
        terms = _terms(to_dense(features[:, self.features]), self.means, predictions, self.knots)
        logs = np.clip(terms @ self.coefficients[:-1] + self.coefficients[-1], *self.limits)
        radii = self.ratios[max(rank, 1) - 1] * np.exp(logs)
        return np.column_stack([predictions - radii, predictions + radii])


def _terms(
    values: np.ndarray, means: np.ndarray, predictions: np.ndarray, knots: np.ndarray
) -> np.ndarray:
    bends = np.abs(predictions[:, None] - knots)
    return np.column_stack([values, np.abs(values - means), predictions, bends])


def _most_related(features: Matrix, logs: np.ndarray) -> np.ndarray:
    if features.shape[1] <= MAX_FEATURES:
        return np.arange(features.shape[1])
    covariances = np.abs(features.T @ (logs - logs.mean()))
    return np.sort(np.argsort(-covariances, kind="stable")[:MAX_FEATURES])


def _ridge(terms: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the best ridge's coefficients, intercept last, and its leave-one-out predictions."""
    from sklearn.linear_model import RidgeCV  # Predicting should not wait for it.

    centres, spreads = terms.mean(axis=0), terms.std(axis=0)
    spreads[spreads <= 1e-12 * np.abs(centres)] = np.inf
    penalties = len(targets) * np.array(PENALTIES)
    ridge = RidgeCV(penalties, scoring=_negative_loss, store_cv_results=True)
    ridge.fit((terms - centres) / spreads, targets)
    slopes = ridge.coef_ / spreads
    left_out = ridge.cv_results_[:, np.abs(penalties - ridge.alpha_).argmin()]
    return np.append(slopes, ridge.intercept_ - centres @ slopes), left_out


def _negative_loss(estimator: Any, X: np.ndarray, y: np.ndarray) -> float:
    """With a scorer, `RidgeCV` keeps its leave-one-out predictions, and not just their errors."""
    return -float(np.square(estimator.predict(X) - y).mean())
