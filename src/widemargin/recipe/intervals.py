"""Prediction intervals that hold for any distribution: normalised conformal prediction.

An additive model learns the typical size s(x) of the out-of-fold errors. The interval at level p is
the prediction ± q · s(x), where q is the p-quantile of |error| / s(x) over those rows (Lei et al.,
2018, "Distribution-free predictive inference for regression"). Each row's s leaves that row out,
so coverage does not rest on the additive model being right. Only the widths do.
"""

import math

import numpy as np
from scipy import sparse

from widemargin.records import Record
from widemargin.runtime import single_threaded_blas
from widemargin.tables import Matrix

# The size bends at these quantiles of the prediction, and at the mean of each feature.
KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
# Of wider rows, only the features that go most with the size of the error are kept.
MOST_FEATURES = 100
# Errors under this share of the mean error count as alike, or their logarithms would dominate.
FLOOR = 0.3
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
        cls, features: Matrix, predictions: np.ndarray, errors: np.ndarray, weights: np.ndarray
    ) -> "ErrorModel":
        """Learn from out-of-fold `predictions` and their `errors`, one for each row."""
        errors = np.abs(errors)
        logs = np.log(errors + (FLOOR * errors.mean() or np.finfo(float).tiny))
        chosen = _most_telling(features, logs)
        values = _dense(features[:, chosen])
        means, knots = values.mean(axis=0), np.quantile(predictions, KNOTS)
        terms = _terms(values, means, predictions, knots)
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
        terms = _terms(_dense(features[:, self.features]), self.means, predictions, self.knots)
        logs = np.clip(terms @ self.coefficients[:-1] + self.coefficients[-1], *self.limits)
        radii = self.ratios[max(rank, 1) - 1] * np.exp(logs)
        return np.column_stack([predictions - radii, predictions + radii])


def _terms(
    values: np.ndarray, means: np.ndarray, predictions: np.ndarray, knots: np.ndarray
) -> np.ndarray:
    bends = np.abs(predictions[:, None] - knots)
    return np.column_stack([values, np.abs(values - means), predictions, bends])


def _most_telling(features: Matrix, logs: np.ndarray) -> np.ndarray:
    if features.shape[1] <= MOST_FEATURES:
        return np.arange(features.shape[1])
    covariances = np.abs(features.T @ (logs - logs.mean()))
    return np.sort(np.argsort(-covariances, kind="stable")[:MOST_FEATURES])


def _ridge(terms: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best penalty's coefficients, ending in the constant, and its leave-one-out fits."""
    n_rows = len(targets)
    centres, spreads = terms.mean(axis=0), terms.std(axis=0)
    spreads[spreads <= 1e-12 * np.abs(centres)] = np.inf
    left, singular, right = np.linalg.svd((terms - centres) / spreads, full_matrices=False)
    deviations = targets - targets.mean()
    projections = left.T @ deviations
    gains = singular / (singular**2 + n_rows * np.array(PENALTIES)[:, None])
    leverages = 1 / n_rows + (gains * singular) @ np.square(left).T
    residuals = (deviations - (gains * singular * projections) @ left.T) / (1 - leverages)
    best = np.square(residuals).sum(axis=1).argmin()
    slopes = right.T @ (gains[best] * projections) / spreads
    return np.append(slopes, targets.mean() - centres @ slopes), targets - residuals[best]


def _dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
