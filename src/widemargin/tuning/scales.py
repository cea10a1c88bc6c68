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


def with_gamma(kernel: Kernel, gamma: float) -> Kernel:
    return clone(kernel).set_params(**dict.fromkeys(gamma_names(kernel), gamma))


class Scales:
    """A sample of the rows. A row of weight k counts as k rows."""

    def __init__(self, data: Data, weights: np.ndarray | None) -> None:
        rows = np.arange(data.n_rows) if weights is None else np.flatnonzero(weights)
        rows = rows[np.unique(np.linspace(0, len(rows) - 1, SAMPLE_ROWS).astype(int))]
        self.X = data.take(rows)
        self.weights = np.ones(len(rows)) if weights is None else weights[rows]

    def gamma(self, kernel: Kernel) -> float:
        """Return the gamma at which a typical pair of rows is neither alike nor unrelated."""
        leaf = next(leaf for leaf in kernel.leaves() if gamma_names(leaf))
        if leaf.metric == "dot":
            return 1 / self._mean_square(leaf.embed(self.X), shift=False)
        if not leaf.is_positive_definite:
            return 1 / (2 * self._mean_square(leaf.embed(self.X), shift=True))
        plain = LocalData(leaf.embed(self.X)).engine(_Metric(leaf.metric))
        rows = np.arange(plain.n_rows)
        distances = plain.values(plain.own, rows, rows).ravel()
        order = np.argsort(distances)
        apart = distances[order] > 1e-12 * distances.max()
        cumulative = np.cumsum(np.outer(self.weights, self.weights).ravel()[order] * apart)
        if cumulative[-1] == 0:
            return 1.0
        median = distances[order[[np.searchsorted(cumulative, cumulative[-1] / 2)]]]
        power = bisect(
            EXPONENTS,
            False,
            key=lambda p: with_gamma(leaf, 2.0**p).map(median, np)[0] < TYPICAL_SIMILARITY,
        )
        return 2.0 ** (EXPONENTS[0] + power)

    def C(self, kernel: Any) -> float:
        """Return the C that makes up for the size of the kernel's values."""
        return 1 / self._mean_square(self.X, shift=True) if isinstance(kernel, Linear) else 1.0

    def _mean_square(self, X: Any, shift: bool) -> float:
        engine = LocalData(X).engine(Linear(), shift)
        return (
            float(np.average(engine.diagonal(np.arange(engine.n_rows)), weights=self.weights))
            or 1.0
        )


class _Metric(MetricKernel):
    """A base metric itself."""

    def __init__(self, metric: str) -> None:
        self.metric = metric

    def map(self, values: Any, xp: Any) -> Any:
        return values
