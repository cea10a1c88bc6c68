"""The scales of C and gamma that some data suggests."""

from __future__ import annotations

from bisect import bisect
from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin.engines import Data, LocalData
from widemargin.kernels import Kernel, Linear, MetricKernel

SAMPLE_ROWS = 256
TYPICAL_SIMILARITY = np.exp(-1)
EXPONENTS = range(-200, 201)


def gamma_names(kernel: Any) -> list[str]:
    """Return the parameters of a kernel object that a search's gamma stands for."""
    names = kernel.get_params() if isinstance(kernel, Kernel) else ()
    return [name for name in names if name.rpartition("__")[2] == "gamma"]


def with_gamma(kernel: Any, gamma: float) -> Any:
    return clone(kernel).set_params(**dict.fromkeys(gamma_names(kernel), gamma))


class Scales:
    """A sample of the rows. A row of weight k counts as k rows."""

    def __init__(self, data: Data, weights: np.ndarray | None) -> None:
        rows = np.arange(data.n_rows) if weights is None else np.flatnonzero(weights)
        rows = rows[np.unique(np.linspace(0, len(rows) - 1, SAMPLE_ROWS).astype(int))]
        self.X = data.take(rows)
        self.weights = np.ones(len(rows)) if weights is None else weights[rows]

    def gammas(self, kernel: Kernel) -> tuple[float, float]:
        """Return the gammas that suit a typical pair of rows, and a row with its nearest one."""
        leaf = next(leaf for leaf in kernel.leaves() if gamma_names(leaf))
        features = leaf.embed(self.X)
        if leaf.metric == "dot" or not leaf.is_positive_definite:
            gamma = 1 / self._mean_square(features, shift=leaf.metric != "dot")
            return gamma, gamma
        plain, rows = LocalData(features).engine(_Metric(leaf.metric)), np.arange(len(self.weights))
        distances = plain.values(plain.own, rows, rows)
        apart = distances > 1e-12 * distances.max()
        if not apart.any():
            return 1.0, 1.0
        typical = _median(distances[apart], np.outer(self.weights, self.weights)[apart])
        nearest = _median(np.where(apart, distances, np.inf).min(axis=1), self.weights)
        return _gamma_at(leaf, typical), _gamma_at(leaf, nearest)

    def C(self, kernel: Any) -> float:
        """Return the C that makes up for the size of the kernel's values."""
        return 1 / self._mean_square(self.X, shift=True) if isinstance(kernel, Linear) else 1.0

    def _mean_square(self, X: Any, shift: bool) -> float:
        engine = LocalData(X).engine(Linear(), shift)
        return (
            float(np.average(engine.diagonal(np.arange(engine.n_rows)), weights=self.weights))
            or 1.0
        )


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _gamma_at(leaf: Any, distance: float) -> float:
    """The least power of two at which rows so far apart are more unrelated than alike."""

    def unrelated(power: int) -> bool:
        return with_gamma(leaf, 2.0**power).map(np.array([distance]), np)[0] < TYPICAL_SIMILARITY

    return 2.0 ** (EXPONENTS[0] + bisect(EXPONENTS, False, key=unrelated))


class _Metric(MetricKernel):
    """A base metric itself."""

    def __init__(self, metric: str) -> None:
        self.metric = metric

    def map(self, values: Any, xp: Any) -> Any:
        return values
