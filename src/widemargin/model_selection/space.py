"""The values that a search may try for gamma, C and epsilon, in units that come from the data."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from widemargin.engines import PRECOMPUTED, LocalData
from widemargin.estimators import large_columns
from widemargin.estimators.parameters import USES_GAMMA, resolve_kernel
from widemargin.kernels import Kernel, Linear, MetricKernel
from widemargin.model_selection.datasets import FoldData

# These are the first powers of two to try and then the limits of the search, in the data's units.
# A larger C takes the most time, so it is tried only where the search moves that way.
C_POWERS = (-1, 1, 3), (-11, 15)
EPSILON_POWERS = (-3,), (-9, 0)
# A larger grid is a mistake, and would take hours.
MAX_CANDIDATES = 100_000
# This many rows give a median distance well within the factor of 2 between candidates.
SAMPLE_ROWS = 256
# A gamma suits a distance if rows that far apart have this kernel value.
TYPICAL_SIMILARITY = np.exp(-1)
# These powers of two cover the gamma of any features that do not overflow.
EXPONENTS = range(-200, 201)


@dataclass
class Axis:
    """The values that one parameter may take: only the `first`, or `unit` times powers of two."""

    first: Sequence[Any]
    unit: float | None = None
    limits: tuple[int, int] = (0, 0)

    @classmethod
    def around(cls, unit: float, first: Sequence[int], limits: tuple[int, int]) -> Axis:
        """Return an axis whose unit is the power of two nearest to `unit`."""
        unit = 2.0 ** round(math.log2(unit))
        return cls([unit * 2.0**power for power in first], unit, limits)

    def at(self, power: int) -> Any:
        """Return the unit times this power of two, or the first of the given values."""
        return self.first[0] if self.unit is None else self.unit * 2.0**power

    def near(self, value: Any, step: int) -> Sequence[Any]:
        """Return `value` and its neighbours, which lie `step` powers of two away."""
        if self.unit is None:
            return self.first
        power = round(math.log2(value / self.unit))
        low, high = self.limits
        return [self.unit * 2.0**p for p in (power - step, power, power + step) if low <= p <= high]

    def above(self, value: Any) -> Any:
        """Return the next larger value, or `value` itself if there is none."""
        larger = (each for each in self.near(value, 1) if each is not None and each > value)
        return min(larger, default=value)


class Axes(NamedTuple):
    """The axis of each parameter of a `Candidate`. One that does not apply has only None."""

    gamma: Axis
    C: Axis
    epsilon: Axis

    @property
    def is_one_point(self) -> bool:
        return all(axis.unit is None and len(axis.first) == 1 for axis in self)


@dataclass(frozen=True)
class ParameterSpace:
    """The values that the user gave, with None for each parameter that must be found.

    Attributes
    ----------
    kernel : str, Kernel or callable
        The kernel that `gammas` is meant for. Any other kernel finds its own.
    gammas, Cs, epsilons : list or None
    target_scale : float
        The standard deviation of a regression's targets, and 1 for classes.
    weight_scale : float
        A factor that all the weights share, and which C must undo.
    """

    kernel: Any
    gammas: Sequence[float] | None
    Cs: Sequence[float] | None
    epsilons: Sequence[float | None] | None
    target_scale: float = 1.0
    weight_scale: float = 1.0

    def axes(self, estimator: Any, dataset: FoldData) -> Axes:
        """Return the axes for the estimator's kernel, in the units that the data set suggests."""
        units = _Units(dataset, resolve_kernel(estimator, 1.0))
        if not has_gamma(estimator.kernel):
            gamma = Axis([None])
        elif self.gammas is None or estimator.kernel != self.kernel:
            gamma = _gamma_axis(*units.gammas)
        else:
            gamma = Axis(self.gammas)
        if self.Cs is None:
            C = Axis.around(units.C() * self.target_scale / self.weight_scale, *C_POWERS)
        else:
            C = Axis(self.Cs)
        if self.epsilons is None:
            epsilon = Axis.around(self.target_scale, *EPSILON_POWERS)
        else:
            epsilon = Axis(self.epsilons)
        if len(gamma.first) * len(C.first) * len(epsilon.first) > MAX_CANDIDATES:
            raise ValueError(f"The grid has more than {MAX_CANDIDATES:,} candidates.")
        return Axes(gamma, C, epsilon)


def _gamma_axis(typical: float, nearest: float) -> Axis:
    """Start from well below the gamma of typical distances up to just below that of neighbours.

    A boundary much finer than the data's spread gives equal scores at all small gammas, so a
    search that began there would not know which way to move.
    """
    top = min(round(math.log2(nearest / typical)), 20)
    step = 2 if top < 10 else 4
    return Axis.around(typical, (-3, -1, 1, *range(3, top, step)), (-15, top + 8))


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


class _Units:
    """The gamma and C that a sample of the rows suggests. A row of weight k counts as k rows."""

    def __init__(self, dataset: FoldData, kernel: Any) -> None:
        data, weights = dataset.data, dataset.weights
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
        plain, rows = (
            LocalData(features).engine(_BaseMetric(leaf.metric)),
            np.arange(len(self.weights)),
        )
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
        fractions = self.weights / self.weights.sum()
        with np.errstate(over="ignore", invalid="ignore"):  # The fit will name an overflow.
            variance = float(fractions @ (K.diagonal() - K @ fractions))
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
    """Return the smallest power of two at which rows this far apart are dissimilar."""

    def unrelated(power: int) -> bool:
        return with_gamma(leaf, 2.0**power).map(np.array([distance]), np)[0] < TYPICAL_SIMILARITY

    return 2.0 ** (EXPONENTS[0] + bisect(EXPONENTS, False, key=unrelated))


class _BaseMetric(MetricKernel):
    """A kernel whose values are those of the metric itself."""

    def __init__(self, metric: str) -> None:
        self.metric = metric

    def map(self, values: Any, xp: Any) -> Any:
        return values
