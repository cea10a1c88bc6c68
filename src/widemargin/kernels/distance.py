"""Kernels of a distance between two rows."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from widemargin.arrays import side_by_side
from widemargin.kernels.base import CompiledMap, MetricKernel, refuse_negative
from widemargin.rules import FRACTION, NOT_NEGATIVE, POSITIVE, InvalidParameterError, Rule, is_real

# ---- Kernels of the form exp(−gamma d), which differ in the distance d

_WIDTH: Rule = lambda v: is_real(v) and 1e-150 <= v <= 1e150, "a number from 1e-150 to 1e150"


class Decaying(MetricKernel):
    """Base class of the kernels exp(−gamma d), for the metric d that a subclass names."""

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
    """The radial basis function (Gaussian) kernel, exp(−gamma ‖x − z‖²).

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
    """The Laplacian kernel, exp(−gamma ‖x − z‖₁), of the Manhattan distance.

    Parameters
    ----------
    gamma : float, default=1.0
    """

    metric = "manhattan"


class Chi2(Decaying):
    """The chi-squared kernel, exp(−gamma Σ (xᵢ − zᵢ)² / (xᵢ + zᵢ)), for non-negative features.

    Parameters
    ----------
    gamma : float, default=1.0
    """

    metric = "chi2"

    def embed(self, X: Any) -> Any:
        return refuse_negative(X, "Chi2")


class Periodic(Decaying):
    """The periodic kernel, exp(−gamma Σ sin²(π (xᵢ − zᵢ) / period)).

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


# ---- Other kernels of the Euclidean distance r = ‖x − z‖. Their maps are given r².


def _power(values: Any, exponent: float, xp: Any) -> Any:
    if exponent == 1:
        return values
    return xp.sqrt(values) if exponent == 0.5 else values**exponent


class Exponential(MetricKernel):
    """The exponential kernel, exp(−gamma r), for the Euclidean distance r.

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
    """The gamma-exponential kernel, exp(−gamma r^(2g)), for the Euclidean distance r.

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
    """The rational quadratic kernel, (1 + gamma r^(2g)) ** −beta, for the Euclidean distance r.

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
    """The Matérn kernel, for the Euclidean distance r.

    It is 2^(1−nu) t^nu K_nu(t) / Γ(nu), with t = √(2 nu) gamma r and the Bessel function K.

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
    """The power kernel, −r^(2g), for the Euclidean distance r.

    It is only conditionally positive definite.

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
    """The log kernel, −log(1 + gamma r^(2g)), for the Euclidean distance r.

    It is only conditionally positive definite.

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


# ---- The Matérn kernel of any smoothness nu, at gamma = 1, as a function of r²
#
# Array namespaces have no Bessel function, and SciPy's is slow and overflows at a large nu. But the
# kernel is a mixture of Gaussians,
#
#     k(r) ∝ ∫ exp(nu (1 + s − eˢ)) exp(−r² e⁻ˢ / 2) ds,
#
# whose integrand is analytic, so the trapezoid rule is right to 1e-16 at every r. That sum is long,
# so it is tabulated once, as polynomials in log r².

# The exponential of minus this is below float64's resolution.
NEGLIGIBLE = 40.0
# The table starts at this log r². Smaller distances are rare, and are summed directly.
MIN_LOG_SQUARE = -40.0
# So many polynomials for each unit of log r², of this degree, leave an error under 1e-15.
PIECES_PER_UNIT, DEGREE = 32, 6


def matern(squares: Any, nu: float, xp: Any) -> Any:
    table = _table(nu)
    tiny = squares < math.exp(MIN_LOG_SQUARE)
    ones = xp.ones_like(squares)
    places = (xp.log(xp.where(tiny, ones, squares)) - MIN_LOG_SQUARE) * PIECES_PER_UNIT
    last = ones * (table.shape[1] - 1)  # that piece is zero, and serves all greater distances
    places = xp.where(places < last, xp.abs(places), last)
    pieces = xp.floor(places)
    offsets = places - pieces
    index = xp.reshape(xp.astype(pieces, xp.int64), (-1,))
    values = xp.zeros_like(squares)
    for row in table:
        coefficients = xp.asarray(row, dtype=squares.dtype, device=squares.device)
        values *= offsets
        values += xp.reshape(xp.take(coefficients, index), squares.shape)
    if not xp.any(tiny):
        return values
    return xp.where(tiny, _summed(xp.where(tiny, squares, 0 * ones), nu, xp), values)


def _summed(squares: Any, nu: float, xp: Any) -> Any:
    """Add up the Gaussians."""
    ones = xp.ones_like(squares)
    apart = squares > 0
    if not xp.any(apart):
        return ones
    nearest = float(xp.min(xp.where(apart, squares, ones)))
    total = xp.zeros_like(squares)
    for rate, weight in zip(*_gaussians(nu), strict=True):
        if rate * nearest > NEGLIGIBLE:  # this one and the narrower ones count only at r = 0
            break
        total += weight * xp.exp(-rate * squares)
    return xp.where(apart, total, ones)


@lru_cache(maxsize=16)
def _gaussians(nu: float) -> tuple[list[float], list[float]]:
    """Return the rates, in rising order, and the weights."""
    step = 1 / math.sqrt(16 + 3 * nu)
    reach = NEGLIGIBLE / nu
    end = reach + 2 * math.sqrt(reach)
    s = np.arange(min(math.log1p(end), 600), -min(end, 700), -step)
    weights = np.exp(nu * (s - np.expm1(s)))
    tail = weights[-1] * math.exp(-nu * step) / -math.expm1(-nu * step)  # a geometric series
    return (np.exp(-s) / 2).tolist(), (weights / (weights.sum() + tail)).tolist()


@lru_cache(maxsize=16)
def _table(nu: float) -> np.ndarray:
    """Interpolate each piece at Chebyshev points; return coefficients, highest power first."""
    highest = math.log(NEGLIGIBLE / _gaussians(nu)[0][0])
    starts = np.arange(math.ceil((highest - MIN_LOG_SQUARE) * PIECES_PER_UNIT))
    points = (1 + np.polynomial.chebyshev.chebpts1(DEGREE + 1)) / 2
    with np.errstate(over="ignore", under="ignore"):
        values = _summed(
            np.exp(MIN_LOG_SQUARE + (points[:, None] + starts) / PIECES_PER_UNIT), nu, np
        )
    return np.pad(np.linalg.solve(np.vander(points), values), ((0, 0), (0, 1)))
