"""Kernels of the form exp(−gamma d), which differ in the metric d and the features it is on."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Self

import numpy as np

from widemargin.kernels.base import MetricKernel
from widemargin.kernels.columns import has_negative, side_by_side
from widemargin.kernels.maps import CompiledMap
from widemargin.rules import NOT_NEGATIVE, POSITIVE, InvalidParameterError, Rule, is_real

_WIDTH: Rule = lambda v: is_real(v) and 1e-150 <= v <= 1e150, "a number from 1e-150 to 1e150"


class Decaying(MetricKernel):
    """exp(−gamma d), for the metric d that a subclass names."""

    is_positive_definite = True
    rules: ClassVar = {"gamma": NOT_NEGATIVE}

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma

    def map(self, values: Any, xp: Any) -> Any:
        return xp.exp(-self.gamma * values)

    def compiled_map(self) -> CompiledMap:
        return CompiledMap.decay(self.gamma)

    @property
    def steepness(self) -> float:
        return self.gamma


class RBF(Decaying):
    """exp(−gamma ‖x − z‖²), the Gaussian kernel.

    Parameters
    ----------
    gamma : float, default=1.0
    sigma : float, optional
        The width, as another way to give gamma = 1 / (2 sigma²). Setting either changes the other,
        and `get_params` reports gamma.
    """

    metric = "sqeuclidean"
    rules: ClassVar = {"gamma": NOT_NEGATIVE, "sigma": _WIDTH}

    def __init__(self, gamma: float | None = None, *, sigma: float | None = None) -> None:
        if sigma is None:
            self.gamma = 1.0 if gamma is None else gamma
        else:
            self.set_params(sigma=sigma, **({} if gamma is None else {"gamma": gamma}))

    @property
    def sigma(self) -> float:
        return math.sqrt(0.5 / self.gamma) if self.gamma else math.inf

    @sigma.setter
    def sigma(self, width: float) -> None:
        self.gamma = 0.5 / width**2

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        params.pop("sigma", None)
        return params

    def set_params(self, **params: Any) -> Self:
        if "sigma" in params:
            if "gamma" in params:
                raise InvalidParameterError("RBF takes 'gamma' or 'sigma', not both.")
            self.sigma = params.pop("sigma")
        return super().set_params(**params)


class Laplacian(Decaying):
    """exp(−gamma Σ |xᵢ − zᵢ|).

    Parameters
    ----------
    gamma : float, default=1.0
    """

    metric = "manhattan"


class Chi2(Decaying):
    """exp(−gamma Σ (xᵢ − zᵢ)² / (xᵢ + zᵢ)), for histograms and other features of 0 or more.

    Parameters
    ----------
    gamma : float, default=1.0
    """

    metric = "chi2"

    def embed(self, X: Any) -> Any:
        if has_negative(X):
            raise ValueError(
                "Negative values in data passed to the Chi2 kernel, which needs features of 0 or "
                "more. Scale them with MinMaxScaler(clip=True), or choose another kernel."
            )
        return X


class Periodic(Decaying):
    """exp(−gamma Σ sin²(π (xᵢ − zᵢ) / period)).

    Parameters
    ----------
    gamma : float, default=1.0
    period : float, default=π
        The same for all features; `with_length_scale` multiplies it for each.
    """

    metric = "sqeuclidean"
    rules: ClassVar = {"gamma": NOT_NEGATIVE, "period": POSITIVE}

    def __init__(self, gamma: float = 1.0, period: float = math.pi) -> None:
        self.gamma = gamma
        self.period = period

    def embed(self, X: Any) -> Any:
        """Wind each feature on a circle of diameter 1, where chords are sines of differences."""

        def wind(entries: Any, xp: Any) -> tuple[Any, Any]:
            # The remainder is exact, so timestamps keep their phase.
            angles = (entries % self.period) * (math.pi / self.period)
            sines = xp.sin(angles)
            return sines * xp.cos(angles), sines * sines

        return side_by_side(X, wind)

    def sources(self, n_features: int) -> np.ndarray:
        return np.tile(np.arange(n_features), 2)
