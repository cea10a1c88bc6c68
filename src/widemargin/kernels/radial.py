"""Kernels of the Euclidean distance r = ‖x − z‖, other than RBF. Their maps are given r²."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from widemargin.kernels.base import MetricKernel
from widemargin.kernels.bessel import matern
from widemargin.rules import FRACTION, NOT_NEGATIVE, POSITIVE


def _power(values: Any, exponent: float, xp: Any) -> Any:
    if exponent == 1:
        return values
    return xp.sqrt(values) if exponent == 0.5 else values**exponent


class Exponential(MetricKernel):
    """exp(−gamma r), for the Euclidean distance r.

    Parameters
    ----------
    gamma : float, default=1.0
    """

    metric = "sqeuclidean"
    is_positive_definite = True
    rules: ClassVar = {"gamma": NOT_NEGATIVE}

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma

    def map(self, values: Any, xp: Any) -> Any:
        return xp.exp(-self.gamma * xp.sqrt(values))


class GammaExponential(MetricKernel):
    """exp(−gamma r^(2g)), for the Euclidean distance r.

    Parameters
    ----------
    gamma : float, default=1.0
    g : float in (0, 1], default=0.5
        1 gives the RBF kernel and 1/2 the exponential kernel.
    """

    metric = "sqeuclidean"
    is_positive_definite = True
    rules: ClassVar = {"gamma": NOT_NEGATIVE, "g": FRACTION}

    def __init__(self, gamma: float = 1.0, g: float = 0.5) -> None:
        self.gamma = gamma
        self.g = g

    def map(self, values: Any, xp: Any) -> Any:
        return xp.exp(-self.gamma * _power(values, self.g, xp))


class RationalQuadratic(MetricKernel):
    """(1 + gamma r^(2g)) ** −beta, for the Euclidean distance r.

    Parameters
    ----------
    gamma : float, default=1.0
    beta : float, default=1.0
        Above 0. The smaller, the heavier the tail.
    g : float in (0, 1], default=1.0
    """

    metric = "sqeuclidean"
    is_positive_definite = True
    rules: ClassVar = {"gamma": NOT_NEGATIVE, "beta": POSITIVE, "g": FRACTION}

    def __init__(self, gamma: float = 1.0, beta: float = 1.0, g: float = 1.0) -> None:
        self.gamma = gamma
        self.beta = beta
        self.g = g

    def map(self, values: Any, xp: Any) -> Any:
        scaled = self.gamma * _power(values, self.g, xp)
        if self.beta == 1:
            return 1 / (1 + scaled)
        return xp.exp(-self.beta * xp.log1p(scaled))  # a power would lose digits at a large beta


class Matern(MetricKernel):
    """2^(1−nu) t^nu K_nu(t) / Γ(nu), with t = √(2 nu) gamma r and the Bessel function K.

    Parameters
    ----------
    gamma : float, default=1.0
        The inverse of the usual length scale.
    nu : float, default=1.5
        The smoothness, above 0. The closed forms at 1/2, 3/2 and 5/2 are much faster than the rest.
    """

    metric = "sqeuclidean"
    is_positive_definite = True
    rules: ClassVar = {"gamma": NOT_NEGATIVE, "nu": POSITIVE}

    def __init__(self, gamma: float = 1.0, nu: float = 1.5) -> None:
        self.gamma = gamma
        self.nu = nu

    def map(self, values: Any, xp: Any) -> Any:
        if self.nu not in (0.5, 1.5, 2.5):
            return matern(self.gamma * self.gamma * values, self.nu, xp)
        minus_t = -math.sqrt(2 * self.nu) * self.gamma * xp.sqrt(values)
        decay = xp.exp(minus_t)
        if self.nu == 0.5:
            return decay
        return decay * (1 - minus_t if self.nu == 1.5 else 1 + minus_t * (minus_t * (1 / 3) - 1))


class Power(MetricKernel):
    """−r^(2g), for the Euclidean distance r. Only conditionally positive definite.

    Parameters
    ----------
    g : float in (0, 1], default=0.5
    """

    metric = "sqeuclidean"
    needs_intercept = True
    rules: ClassVar = {"g": FRACTION}

    def __init__(self, g: float = 0.5) -> None:
        self.g = g

    def map(self, values: Any, xp: Any) -> Any:
        return -_power(values, self.g, xp)


class Log(MetricKernel):
    """−log(1 + gamma r^(2g)), for the Euclidean distance r. Only conditionally positive definite.

    Parameters
    ----------
    gamma : float, default=1.0
    g : float in (0, 1], default=1.0
    """

    metric = "sqeuclidean"
    needs_intercept = True
    rules: ClassVar = {"gamma": NOT_NEGATIVE, "g": FRACTION}

    def __init__(self, gamma: float = 1.0, g: float = 1.0) -> None:
        self.gamma = gamma
        self.g = g

    def map(self, values: Any, xp: Any) -> Any:
        return -xp.log1p(self.gamma * _power(values, self.g, xp))
