"""The units of C and gamma that some data suggests."""

from __future__ import annotations

from bisect import bisect
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin.engines import PRECOMPUTED, Data, LocalData
from widemargin.estimators import large_columns
from widemargin.estimators.parameters import USES_GAMMA
from widemargin.kernels import Kernel, Linear, MetricKernel

# This many rows give a median distance well within the factor of 2 between candidates.
SAMPLE_ROWS = 256
# A gamma suits a distance if rows so far apart have this kernel value.
TYPICAL_SIMILARITY = np.exp(-1)
# These powers of two cover the gamma of any features that do not overflow.
EXPONENTS = range(-200, 201)


def gamma_names(kernel: Any) -> list[str]:
    """Return the parameters of a kernel object that a search's gamma stands for."""
    names = kernel.get_params() if isinstance(kernel, Kernel) else ()
    # A leaf's view holds the leaf's siblings too, whose parameters are not its own.
    return [name for name in names if name.rpartition("__")[2] == "gamma" and "view__" not in name]


def has_gamma(kernel: Any) -> bool:
    """Whether a kernel, given by name or as an object, has a gamma to search."""
    return kernel in USES_GAMMA or bool(gamma_names(kernel))


def with_gamma(kernel: Any, gamma: float) -> Any:
    """Return a copy whose first gamma is `gamma`, and whose others keep their ratios to it."""
    names, old = gamma_names(kernel), kernel.get_params()
    first = old[names[0]]
    return clone(kernel).set_params(
        **{name: gamma * (old[name] / first if first else 1) for name in names}
    )


class Units:
    """A sample of the rows. A row of weight k counts as k rows."""

    def __init__(self, data: Data, weights: np.ndarray | None, kernel: Any) -> None:
        rows = np.arange(data.n_rows) if weights is None else np.flatnonzero(weights)
        rows = rows[np.unique(np.linspace(0, len(rows) - 1, SAMPLE_ROWS).astype(int))]
        self.data, self.rows, self.kernel = data, rows, kernel
        self.weights = np.ones(len(rows)) if weights is None else weights[rows]

    @cached_property
    def gammas(self) -> tuple[float, float]:
        """The gammas that suit a typical pair of rows, and a row with its nearest one."""
        leaf = next(leaf for leaf in self.kernel.leaves() if gamma_names(leaf))
        features = leaf.embed(self.data.take(self.rows))
        if leaf.metric == "dot" or not leaf.is_positive_definite:
            gamma = 1 / self._mean_square(features, shift=leaf.metric != "dot")
            return gamma, gamma
        plain, rows = LocalData(features).engine(_Metric(leaf.metric)), np.arange(len(self.weights))
        distances = plain.submatrix(rows, rows)
        apart = distances > 1e-12 * distances.max()
        if not apart.any():
            return 1.0, 1.0
        typical = _median(distances[apart], np.outer(self.weights, self.weights)[apart])
        nearest = _median(np.where(apart, distances, np.inf).min(axis=1), self.weights)
        return _gamma_at(leaf, typical), _gamma_at(leaf, nearest)

    def C(self) -> float:
        """Return the C that makes up for the rows' variance in the kernel's feature space."""
        kernel = self.kernel
        if gamma_names(kernel):
            if isinstance(kernel, MetricKernel):
                return 1.0  # Its gamma brings its values near 1.
            kernel = with_gamma(kernel, self.gammas[0])
        X, rows = self.data.take(self.rows), np.arange(len(self.rows))
        if isinstance(kernel, Linear):  # The small columns are those whose weights C must allow.
            X = large_columns.shrink_large_columns(X)
        engine = LocalData(X[:, self.rows] if kernel == PRECOMPUTED else X).engine(kernel, True)
        K = engine.submatrix(rows, rows)
        shares = self.weights / self.weights.sum()
        with np.errstate(over="ignore", invalid="ignore"):  # The fit will name an overflow.
            variance = float(shares @ (K.diagonal() - K @ shares))
        return 1 / variance if 1e-12 * np.abs(K).max() < variance < np.inf else 1.0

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
