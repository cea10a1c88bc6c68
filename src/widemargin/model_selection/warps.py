"""Learn a scale for each part of a feature's range, so that a model can follow a sharp threshold.

Each feature is cut into bins at its quantiles. A round fits a model, stretches the bins in which it
is steep and squeezes the flat ones, much as trees put their cuts where the target moves.

For f(x) = Σᵢ cᵢ exp(−gamma Σⱼ d(xⱼ − zᵢⱼ)), where d is the square or the absolute value, the change
across a bin of feature j from l to h is about

    gamma Σᵢ cᵢ k(x, zᵢ) (d(l − zᵢⱼ) − d(h − zᵢⱼ)),

so one block of kernel values serves every bin of every feature.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier

from widemargin.arrays import divide_columns, take_columns
from widemargin.expansion import Expansion
from widemargin.kernels import Kernel, Warped
from widemargin.kernels.warped import warp
from widemargin.model_selection.gradient import closest_pairs
from widemargin.model_selection.scales import Fold
from widemargin.runtime import single_threaded_blas
from widemargin.solver.sampling import Subsampler

# This many bins find a threshold, and leave dozens of rows to each. Twice as many gain nothing.
BINS = 16
# The slopes are averaged over this many rows.
WARP_ROWS = 640
# A warped feature slows every prediction a little, so only this many of the widest are warped.
MOST_COLUMNS = 32
# A round goes this share of the way, in logarithms, to giving every bin the same slope.
STEP = 0.75
# A bin counts as at least this share as steep as the steepest, so that no two values become one.
LEAST_SLOPE = 1e-3

DISTANCES = {"sqeuclidean": np.square, "manhattan": np.abs}


def adapted(
    kernel: Kernel, fold: Fold, model: Any, scales: np.ndarray | None, n_rounds: int
) -> Kernel:
    """Return the kernel with any scales, inside the warp that so many rounds of `model` give."""
    if scales is None:
        scales = np.ones(fold.X.shape[1])
    else:
        kernel = kernel.with_length_scale(1 / scales)
    if n_rounds == 0:
        return kernel
    warped = unwarped(fold, kernel, scales)
    for _ in range(n_rounds):
        warped = next_warp(fold, model, warped, scales)
    return warped


def unwarped(fold: Fold, kernel: Kernel, scales: np.ndarray) -> Warped:
    """Return the kernel inside a warp that changes nothing yet, with knots that suit the fold."""
    widest = np.argsort(-fold.shares(scales), kind="stable")[:MOST_COLUMNS]
    knots = [_knots(values) for values in _dense(take_columns(fold.X, widest)).T]
    return Warped(kernel, widest.tolist(), np.array(knots), np.ones((len(widest), BINS + 2)))


def next_warp(fold: Fold, model: Any, warped: Warped, scales: np.ndarray) -> Warped:
    """Fit `model` to the warped and scaled rows, and return the warp that its slopes give."""
    X = divide_columns(warped.features(fold.X), 1 / scales)
    function = fold.function(clone(model), X)
    if function is None:
        return warped
    rows = Subsampler(np.ones(len(fold.y))).take(WARP_ROWS)
    X, weights, columns = X[rows], fold.weights[rows], np.array(warped.columns)
    outputs = np.zeros(len(rows), int)
    if is_classifier(model) and len(fold.labels) > 2:
        outputs = closest_pairs(function(X), fold.positions[rows], len(fold.labels))

    knots, slopes = warped.tables()
    edges = warp(knots, knots, slopes) * scales[columns]
    bins = _bins(_dense(take_columns(fold.X[rows], columns)), knots)
    changes = _changes(function, X, outputs, columns, edges, bins)
    widths = np.take_along_axis(np.diff(edges, axis=0), bins - 1, axis=0)
    each = zip(changes.T, widths.T, bins.T, strict=True)
    steepness = np.array([_rms_slopes(*feature, weights) for feature in each])
    if not steepness.max() > 0:
        return warped
    factors = np.maximum(steepness / steepness.max(), LEAST_SLOPE) ** STEP
    stretched = clone(warped).set_params(slopes=warped.slopes * factors)
    # The total variance stays, so that a good gamma stays good.
    before, after = (_variance(fold, each, scales) for each in (warped, stretched))
    return stretched.set_params(slopes=stretched.slopes * np.sqrt(before / after))


def _knots(values: np.ndarray) -> np.ndarray:
    """Return the edges of the bins. Where values repeat, some bins have no width."""
    distinct = np.unique(values)
    chosen = distinct if len(distinct) <= BINS + 1 else values
    return np.quantile(chosen, np.linspace(0, 1, BINS + 1), method="nearest")


def _bins(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the position of the knot at which each value's bin ends.

    Rows that lie on a knot take turns to count for the bins on its two sides.
    """
    below = (knots[:, None] < values).sum(axis=0)
    above = (knots[:, None] <= values).sum(axis=0)
    is_odd = np.arange(len(values))[:, None] % 2 == 1
    goes_up = (values == knots[0]) | (is_odd & (values < knots[-1]))
    return np.where(goes_up, above, below).clip(max=BINS)


def _changes(
    function: Expansion,
    X: Any,
    outputs: np.ndarray,
    columns: np.ndarray,
    edges: np.ndarray,
    bins: np.ndarray,
) -> np.ndarray:
    """Return how much each row's output changes across its bin of each of the columns.

    `bins` and the result have the shape (n_rows, n_columns), and `edges` (n_knots, n_columns).
    """
    # Only the bins in which some row lies are computed: a feature with two values has one. Each
    # bin of each column gets a number, so that those can be listed.
    numbers = bins * len(columns) + np.arange(len(columns))
    occupied, bin_of_row = np.unique(numbers, return_inverse=True)
    upper_knot, column = np.divmod(occupied, len(columns))
    centres = _dense(take_columns(function.centres, columns))[:, column]
    to_low, to_high = edges[upper_knot - 1, column] - centres, edges[upper_knot, column] - centres
    coefficients = function.coefficients[:, outputs].T.toarray()
    changes = np.zeros((X.shape[0], len(occupied)))
    for share, part in function.kernel.summands():
        terms = replace(function, kernel=part).similarities(X) * coefficients
        distance = DISTANCES[part.metric]
        with single_threaded_blas():
            changes += share * part.gamma * (terms @ (distance(to_low) - distance(to_high)))
    return np.take_along_axis(changes, bin_of_row.reshape(bins.shape), axis=1)


def _rms_slopes(
    changes: np.ndarray, widths: np.ndarray, bins: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the root mean square slope along one feature: below its bins, in each, and above."""
    squared_changes = np.bincount(bins, weights * changes**2, BINS + 2)
    squared_widths = np.bincount(bins, weights * widths**2, BINS + 2)
    # Where no row lies, such as beyond the knots, the slope is that of the whole feature.
    overall = squared_changes.sum() / (squared_widths.sum() or 1.0)
    squares = np.full(BINS + 2, overall)
    np.divide(squared_changes, squared_widths, out=squares, where=squared_widths > 0)
    return np.sqrt(squares)


def _variance(fold: Fold, kernel: Warped, scales: np.ndarray) -> float:
    """Return the total variance of the warped features, once they are scaled."""
    features = _dense(take_columns(kernel.features(fold.X), np.array(kernel.columns)))
    return float(features.var(axis=0) @ scales[kernel.columns] ** 2)


def _dense(X: Any) -> np.ndarray:
    return X.toarray() if sp.issparse(X) else X
