"""The Matérn kernel of any smoothness nu, at gamma = 1, as a function of r².

Array namespaces have no Bessel function, and SciPy's is slow and overflows at a large nu. But the
kernel is a mixture of Gaussians,

    k(r) ∝ ∫ exp(nu (1 + s − eˢ)) exp(−r² e⁻ˢ / 2) ds,

whose integrand is analytic, so the trapezoid rule is right to 1e-16 at every r. That sum is long,
so it is tabulated once, as polynomials in log r².
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

# The exponential of minus this is below float64's resolution.
NEGLIGIBLE = 40.0
# The table starts at this log r². Smaller distances are rare, and are summed directly.
LOWEST = -40.0
# So many polynomials for each unit of log r², of this degree, leave an error under 1e-15.
PIECES_PER_UNIT, DEGREE = 32, 6


def matern(squares: Any, nu: float, xp: Any) -> Any:
    table = _table(nu)
    tiny = squares < math.exp(LOWEST)
    ones = xp.ones_like(squares)
    places = (xp.log(xp.where(tiny, ones, squares)) - LOWEST) * PIECES_PER_UNIT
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
    starts = np.arange(math.ceil((highest - LOWEST) * PIECES_PER_UNIT))
    points = (1 + np.polynomial.chebyshev.chebpts1(DEGREE + 1)) / 2
    with np.errstate(over="ignore", under="ignore"):
        values = _summed(np.exp(LOWEST + (points[:, None] + starts) / PIECES_PER_UNIT), nu, np)
    return np.pad(np.linalg.solve(np.vander(points), values), ((0, 0), (0, 1)))
