"""Bounds on the rounding of the compiled tiles.

Errors are counted in units of u, which is 2⁻²⁴ in float32 and 2⁻⁵³ in float64. Those of different
centres are added as if they all had one sign. Within one kernel value, the errors of its n terms
are taken to grow as √n (Higham and Mary, 2019).

For a decay k = 2⁻ᵗ, an error in t is a relative error in k. It has three sources: the sum over
features, which is in proportion to t; the rounding of the stored rows, in proportion to the root of
t times their length; and, where a distance is taken from norms, those norms.

Sums in int16 are exact. Their error is that the rows were moved to whole numbers, by a distance
that is known. That is counted in full, with no cancellation among the features.
"""

from __future__ import annotations

import math

import numpy as np

from widemargin.compiled.metrics import JACCARD
from widemargin.compiled.tiles import DECAY, RUN, TILE_HEIGHT
from widemargin.engines.cpu.layout import PreparedRows
from widemargin.engines.cpu.tiler import WHOLE_ROUNDINGS, Tiler

FLOAT32_UNIT = 2.0**-24
FLOAT64_UNIT = 2.0**-53
# Float32 serves squared lengths and scales between this and its inverse, so that their products
# neither overflow nor become subnormal.
SAFE_SCALE = 1e12
# It serves kernel values between this and its inverse, which leaves space for the coefficients.
SAFE_VALUE = 1e20
# The units lost in the sum over a tile's centres. Equal terms round alike, so the errors of a run
# and of the sum of runs grow with their length, and not with its root.
TILE_SUM = (RUN + TILE_HEIGHT / RUN) / 3
# The units lost in the exponential's polynomial, and in rounding a coefficient.
EXPONENTIAL = 4
# Bounds for each row are taken from float32 sums, and hold while those are right to this fraction.
MAX_RELATIVE_ERROR = 1e-2
# The units lost in turning a sum of int16 products into a float, and in scaling it by the steps.
INT16_SUM = 3


def feature_units(tiler: Tiler, rows: PreparedRows, centres: PreparedRows, float64: bool) -> float:
    """Return the units that a sum over features loses, of the product of the rows' lengths."""
    layout = tiler.layout
    if tiler.int16_sides(rows, centres, float64) is None:
        return 1 + math.sqrt(layout.n_terms)
    # The norms were summed in float64, so their rounding counts only there.
    summed = INT16_SUM + math.sqrt(layout.n_terms if float64 else layout.mean_rare_matches)
    return summed if tiler.expanded else summed + 2 * WHOLE_ROUNDINGS


def _moved(tiler: Tiler, rows: PreparedRows, centres: PreparedRows, float64: bool) -> float:
    """Bound what int16 changes in the distance between a row and a centre."""
    sides = tiler.int16_sides(rows, centres, float64) or ()
    return sum(side.largest_residual for side in sides)


def magnitude(tiler: Tiler, squared_length: float) -> float:
    """Bound the kernel's values between rows that are no longer than this."""
    opcode, scale, offset, degree = tiler.map
    if opcode == DECAY or tiler.layout.metric in JACCARD:
        return 1.0 if math.isfinite(4 * scale * squared_length) else math.inf
    try:
        return (abs(scale) * squared_length + abs(offset)) ** degree
    except OverflowError:
        return math.inf


def error_bound(tiler: Tiler, rows: PreparedRows, centres: PreparedRows, float64: bool) -> float:
    """Bound the error of any row's product, for each unit of absolute coefficient."""
    layout, (opcode, scale, _, degree) = tiler.layout, tiler.map
    unit = FLOAT64_UNIT if float64 else FLOAT32_UNIT
    length = max(rows.largest_squared_length, centres.largest_squared_length)
    if not (float64 or (1 / SAFE_SCALE < length < SAFE_SCALE and abs(scale) < SAFE_SCALE)):
        return math.inf
    feature_sum = feature_units(tiler, rows, centres, float64)
    if layout.metric in JACCARD:
        if not float64 and min(rows.smallest_norm, centres.smallest_norm) < 1 / SAFE_SCALE:
            return math.inf
        # The overlap is at most half of the norms, and the union at least half, so none cancels.
        return unit * (2 + TILE_SUM + 2 * (4 + feature_sum)) * max(abs(scale), 1)
    if opcode != DECAY:
        size = magnitude(tiler, length)
        if not (float64 or 1 / SAFE_VALUE < size < SAFE_VALUE):
            return math.inf
        return unit * size * (2 + TILE_SUM + degree * feature_sum)
    # The terms that grow with t are at their worst, since t 2⁻ᵗ is at most about a half.
    rate = -scale
    if layout.metric == "sqeuclidean":
        stored = math.sqrt(rate * length)
    else:
        stored = rate * math.sqrt(length * layout.width)
    sparse_norm = max(rows.largest_sparse_norm, centres.largest_sparse_norm)
    norms = rate * (length if tiler.expanded else sparse_norm) * (2 + feature_sum)
    rounded = unit * (EXPONENTIAL + 2 + TILE_SUM + feature_sum / 2 + 2 * stored + norms)
    # The slope of exp(−γ d²) is 2 γ d exp(−γ d²), and d is at most twice the longest row.
    gamma, moved = rate * math.log(2), _moved(tiler, rows, centres, float64)
    if not moved:
        return rounded
    slope = min(math.sqrt(2 * gamma / math.e), 2 * gamma * (2 * math.sqrt(length) + moved))
    return rounded + slope * moved


def rbf_row_errors(
    tiler: Tiler,
    data: PreparedRows,
    rows: np.ndarray,
    centre_data: PreparedRows,
    absolute_sums: np.ndarray,
    mass: float,
) -> np.ndarray:
    """Bound the float32 error of each row's sum Σ b k, given Σ |b| k and the `mass` Σ |b|.

    Here k = exp(−t) and t = γ ‖x − z‖². A centre enters the error only through t, because its
    length is at most the row's plus their distance. So no far centre loosens a row's bound. The
    mean of t, weighted by |b| k, is at most log(Σ |b| / Σ |b| k), since −k log k is concave.
    """
    layout, gamma = tiler.layout, -tiler.map.scale * math.log(2)
    feature_sum = 2 + feature_units(tiler, data, centre_data, False)
    # Values that are too small for float32 were dropped.
    sums = absolute_sums * (1 + 2 * MAX_RELATIVE_ERROR) + mass * 2.0**-70
    t = np.log(np.maximum(mass / sums, math.e))  # From 1 on, sums × t grows with the sums.
    lengths = gamma * data.squared_lengths[rows]
    stored = 2 * t + 4 * np.sqrt(t * lengths)
    if tiler.expanded:
        summed = feature_sum * (3 * lengths + 2 * t)
    elif layout.sparse:
        summed = feature_sum * (3 * gamma * data.float64.norms[rows] + 3 * t)
    else:
        summed = feature_sum * t
    relative = FLOAT32_UNIT * (EXPONENTIAL + TILE_SUM + stored + summed)
    moved = math.sqrt(gamma) * _moved(tiler, data, centre_data, False)
    relative += moved * (2 * np.sqrt(t) + moved)
    return np.where(relative < MAX_RELATIVE_ERROR, relative * sums + mass * 2.0**-70, np.inf)
