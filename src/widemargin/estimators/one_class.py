"""Novelty detection: the region that holds all but a fraction ν of the rows."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from widemargin.estimators import formulations
from widemargin.estimators.base import BaseSVM
from widemargin.estimators.fit import FitContext
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.weighted_rows import WeightedRows
from widemargin.solver import Status

# Rounding a row to float32 moves its kernel sum by about 2⁻²⁴ of itself, times the row's distance
# from the origin in kernel widths. This fraction of the sum allows for 64 widths.
FLOAT32_LEEWAY = 2.0**-18


class OneClassSVM(OutlierMixin, BaseSVM):
    """Unsupervised outlier detection, a drop-in for `sklearn.svm.OneClassSVM`.

    Parameters that are not listed here, and the attributes, are those of `SVC`, for a single
    output.

    Parameters
    ----------
    nu : float, default=0.5
        At most this fraction of the training rows are rejected. Rows on the margin are inliers.
    """

    _sums_to_zero = False

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.nu = nu
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.max_time = max_time

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the region to X, of shape (n_samples, n_features). `y` is ignored."""
        return super().fit(X, None, sample_weight)

    @property
    def offset_(self) -> np.ndarray:
        """``score_samples`` less ``decision_function``, of shape (1,)."""
        return -self.intercept_

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the decision values, negative for outliers, of shape (n_samples,)."""
        return self._apply(X, self._values)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the decision function without its intercept, of shape (n_samples,)."""
        return self._apply(X, lambda batch: self._values(batch) + self.offset_)

    def predict(self, X: Any) -> np.ndarray:
        """Return 1 for inliers and -1 for outliers, of shape (n_samples,)."""
        return self._apply(X, self._label)

    def _label(self, X: Any) -> np.ndarray:
        return np.where(self.expansion_.not_negative(X), 1, -1)

    def _targets(
        self, y: Any, n_rows: int, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        return np.zeros(n_rows), weights

    def _solve(self, fit: FitContext) -> Outputs:
        problem = formulations.one_class(
            fit.training.rows, float(self.nu), fit.training.weights.sum()
        )
        solution = self._solve_single(fit, problem)
        outputs = Outputs.of(solution, self._cap())
        if outputs.statuses[0] == Status.CONVERGED:
            # Of the optimal biases, the highest keeps the rows on the margin inside.
            bias = max(solution.bias.item(), solution.highest_bias.item())
            # A little more, within `tol`, keeps them inside when they are rounded to float32.
            spare = (fit.settings.tol - outputs.violations[0]) * problem.unit
            leeway = min(FLOAT32_LEEWAY * abs(bias), spare / 2)
            outputs.intercepts[0] = bias + leeway
            outputs.violations[0] += leeway / problem.unit
        return outputs

    def _decision_scale(self, training: WeightedRows) -> float:
        return min(self.nu * training.weights.sum(), 1.0)
