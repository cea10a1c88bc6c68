"""An SVM as an ONNX graph: its kernel, decision values, votes and probabilities.

ONNX has operators of its own for SVMs, but they work in float32 and know only four kernels. The
voting and the probabilities follow `estimators.pairs`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import to_dense
from widemargin.compiled.metrics import JACCARD
from widemargin.estimators import pairs
from widemargin.io.onnx.graph import Tensor
from widemargin.kernels import Chi2, Kernel, LengthScaled, Linear, MetricKernel, Periodic, Warped
from widemargin.kernels.base import TransformedLeaf
from widemargin.kernels.overlap import TINY, MinMax, Tanimoto, jaccard_distance
from widemargin.kernels.warped import warp
from widemargin.unwrap import Unwrapped

# A squared distance taken as ‖x‖² + ‖z‖² − 2 x·z is off by about 1e-16 ‖z‖². Up to this value of
# gamma ‖z‖², a kernel's values still have twelve digits.
MAX_CANCELLATION = 1e4
# These methods leave the values of the features as they are.
PLAIN_EMBEDDINGS = MetricKernel.embed, Chi2.embed, Tanimoto.embed, MinMax.embed

# Each metric, or for a Jaccard distance the overlap, is the sum of this term over the features.
TERMS: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "dot": lambda x, z: x * z,
    "sqeuclidean": lambda x, z: _square(x - z),
    "manhattan": lambda x, z: abs(x - z),
    "chi2": lambda x, z: _square(x - z) / x.graph.maximum(x + z, TINY),
    "tanimoto": lambda x, z: x * z,
    "minmax": lambda x, z: x.graph.minimum(x, z),
}


def decisions(model: Unwrapped, X: Tensor) -> Tensor:
    """Return the fitted function's values, of shape (n_rows, n_outputs)."""
    function = model.expansion
    centres = function.centres
    if centres.shape[0] == 0:
        return X.take([0]) * 0 + function.intercept
    if isinstance(function.kernel, Linear):
        weights = function.coefficients.T @ centres
        return X @ to_dense(weights).T + function.intercept
    if len(function.intercept) == 1:
        values = _kernel_values(function.kernel, X, centres)
        return values @ function.coefficients.toarray() + function.intercept

    # A centre serves only its own class's pairs, so LIBSVM's layout keeps the file small.
    values = _kernel_values(function.kernel, X, centres)
    counts = model.svm.n_support_
    coefficients = pairs.dual_coefficients(function.coefficients, counts)
    members = np.split(np.arange(counts.sum()), np.cumsum(counts)[:-1])
    # A class of weight 0 has no centre, and borrows one whose coefficients are then cleared.
    parts = [
        values.take(rows) @ coefficients[:, rows].T
        if len(rows)
        else values.take([0]) * np.zeros(len(coefficients))
        for rows in members
    ]
    partial_sums = X.graph.hstack(parts)
    first, second = pairs.class_pairs(len(counts))
    n_rivals = len(counts) - 1
    of_first = partial_sums.take(first * n_rivals + second - 1)
    of_second = partial_sums.take(second * n_rivals + first)
    return of_first + of_second + function.intercept


def log_sums(model: Unwrapped, X: Tensor) -> Tensor:
    """Return the logarithm of a one-class RBF model's sum, also where the sum underflows."""
    function, xp = model.expansion, X.graph
    distances = _metric_values(function.kernel, X, function.centres)
    terms = np.log(function.coefficients.toarray()[:, 0]) - function.kernel.gamma * distances
    largest = xp.apply("ReduceMax", terms, np.array([1]))
    return (largest + xp.log(xp.exp(terms - largest).sum(1, keepdims=True))).take(0)


def winners(model: Unwrapped, values: Tensor) -> Tensor:
    """Return the position of each row's class from its `decisions`, as `Unwrapped.winners` does."""
    order = model.label_order
    if model.most_probable:
        return probabilities(model, values).argmax()
    if len(order) == 2:
        chosen = (values.take(0) * float(order[1] - order[0]) >= 0).astype(np.int64)
    elif model.svm.break_ties:
        return class_scores(values, len(order)).argmax()
    else:
        chosen = _votes(values > 0, len(order)).take(order).argmax()
    return values.graph.look_up(order.astype(np.int64), chosen)


def scores(model: Unwrapped, values: Tensor) -> Tensor:
    """Return what a classifier's `decision_function` does."""
    if len(model.label_order) == 2:
        return values.take(0)
    by_pair = model.svm.decision_function_shape == "ovo"
    return values if by_pair else class_scores(values, len(model.label_order))


def class_scores(values: Tensor, n_classes: int) -> Tensor:
    """Return each class's votes, plus its summed decision values squeezed into (−1/3, 1/3)."""
    positions, is_first = _pairs_of_classes(n_classes)
    confidence = (values.take(positions) * np.where(is_first, 1.0, -1.0)).sum(2)
    return _votes(values >= 0, n_classes) + confidence / (3 * (abs(confidence) + 1))


def closest_margins(values: Tensor, winners: Tensor, n_classes: int) -> Tensor:
    """Return each winner's smallest decision value against another class."""
    xp = values.graph
    positions, is_first = _pairs_of_classes(n_classes)
    signs = np.where(is_first, 1.0, -1.0) * pairs.first_class_sign(n_classes)
    own_values = xp.apply("GatherElements", values, xp.look_up(positions, winners), axis=1)
    margins = own_values * xp.look_up(signs, winners)
    return xp.apply("ReduceMin", margins, np.array([1]), keepdims=0)


def probabilities(model: Unwrapped, values: Tensor) -> Tensor:
    """Return each class's probability, of shape (n_rows, n_classes)."""
    xp, n_classes = values.graph, len(model.label_order)
    assert model.sigmoids is not None
    slopes, offsets = model.sigmoids
    used = np.flatnonzero(~np.isnan(slopes))
    present = np.unique(pairs.class_pairs(n_classes)[:, used])
    toward_first = pairs.first_class_sign(n_classes) * values.take(used)
    pairwise = 1 / (1 + xp.exp(slopes[used] * toward_first + offsets[used]))
    pairwise = xp.clip(pairwise, pairs.MIN_PROBABILITY, 1 - pairs.MIN_PROBABILITY)
    if len(present) == 2:
        coupled = xp.hstack([pairwise, 1 - pairwise])
    else:
        coupled = _couple(pairwise, len(present))
    return coupled if len(present) == n_classes else coupled @ np.eye(n_classes)[present]


def _couple(pairwise: Tensor, n_classes: int) -> Tensor:
    """Solve the system of Wu, Lin and Weng (2004), as `estimators.pairs.probabilities` sets it."""
    xp = pairwise.graph
    positions, is_first = _pairs_of_classes(n_classes)
    of_pairs = pairwise.take(positions)
    losing = xp.where(is_first, 1 - of_pairs, of_pairs)
    entries = xp.hstack([1 - pairwise * (1 - pairwise), 1 + (losing * losing).sum(2)])
    n_pairs = n_classes * (n_classes - 1) // 2
    layout = np.diag(n_pairs + np.arange(n_classes))
    layout[~np.eye(n_classes, dtype=bool)] = positions.ravel()
    matrix = entries.take(layout)

    # ONNX cannot solve a system, so this is Gauss-Jordan elimination. The matrix is positive
    # definite, and needs no pivoting.
    solution = matrix.take([0], axis=2) * 0 + 1
    for step, unit in enumerate(np.eye(n_classes)):
        column = matrix.take([step], axis=2)
        factors = (column - unit[:, None]) / column.take([step])
        matrix = matrix - factors * matrix.take([step])
        solution = solution - factors * solution.take([step])
    solution = xp.maximum(solution.take(0, axis=2), 1e-300)
    return solution / solution.sum(1, keepdims=True)


def _votes(first_wins: Tensor, n_classes: int) -> Tensor:
    positions, is_first = _pairs_of_classes(n_classes)
    return (first_wins.take(positions) ^ ~is_first).astype(np.float64).sum(2)


def _pairs_of_classes(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """For each class and each of its rivals, return their pair and whether the class is first."""
    own, rival = np.nonzero(~np.eye(n_classes, dtype=bool))
    positions = pairs.pair_positions(own, rival, n_classes)
    return positions.reshape(n_classes, -1), (own < rival).reshape(n_classes, -1)


def _kernel_values(kernel: Any, X: Tensor, centres: Any) -> Tensor:
    """Return k(X, centres), of shape (n_rows, n_centres)."""
    if isinstance(kernel, str):  # X is a precomputed kernel, and the centres are positions in it.
        return X.take(centres)
    if not isinstance(kernel, Kernel):
        raise ValueError(
            f"ONNX cannot hold the kernel function {getattr(kernel, '__name__', kernel)!r}. "
            "Build the kernel from widemargin.kernels."
        )
    return kernel.combine([_leaf_values(leaf, X, centres) for leaf in kernel.leaves()])


def _leaf_values(leaf: MetricKernel, X: Tensor, centres: Any) -> Tensor:
    n_features = centres.shape[1]
    centres = leaf.embed(centres)
    while isinstance(leaf, TransformedLeaf):
        if isinstance(leaf.view, LengthScaled):
            X = X / np.array(leaf.view.length_scale, np.float64)
        elif isinstance(leaf.view, Warped):
            warped = warp(X.take(leaf.view.columns), *leaf.view.tables())
            X = X.graph.hstack([X, warped]).take(leaf.view.order(n_features))
        else:
            columns = leaf.view.sources(n_features)
            X, n_features = X.take(columns), len(columns)
        leaf = leaf.leaf
    metric = _metric_values(leaf, _embed(leaf, X), centres)
    try:
        return leaf.map(metric, X.graph)
    except (AttributeError, TypeError) as error:
        raise ValueError(f"ONNX cannot express the formula of the kernel {leaf!r}.") from error


def _embed(leaf: MetricKernel, X: Tensor) -> Tensor:
    if type(leaf).embed is Periodic.embed:
        assert isinstance(leaf, Periodic)
        xp = X.graph
        angles = X.fmod(leaf.period) * (math.pi / leaf.period)
        sines = xp.sin(angles)
        return xp.hstack([sines * xp.cos(angles), sines * sines])
    if type(leaf).embed not in PLAIN_EMBEDDINGS:
        raise ValueError(f"ONNX cannot express the embed method of the kernel {leaf!r}.")
    return X


def _metric_values(leaf: MetricKernel, X: Tensor, centres: Any) -> Tensor:
    """Return the dot products or the distances that the kernel maps to its values."""
    sums = _sum_of_terms(leaf, X, centres)
    if leaf.metric not in JACCARD:
        return sums
    left, right = (X, centres) if leaf.metric == "minmax" else (X * X, centres * centres)
    return jaccard_distance(sums, left.sum(1, keepdims=True) + right.sum(axis=1))


def _sum_of_terms(leaf: MetricKernel, X: Tensor, centres: Any) -> Tensor:
    term = TERMS[leaf.metric]
    if sp.issparse(centres):
        return _sparse_metric(leaf.metric, X, sp.coo_array(centres))
    if leaf.metric in ("dot", "tanimoto"):
        return X @ centres.T
    if leaf.metric == "sqeuclidean":
        middle = centres.mean(axis=0)
        near_zero = centres - middle
        squared_norms = np.square(near_zero).sum(axis=1)
        if leaf.steepness < MAX_CANCELLATION / max(squared_norms.max(), 1e-300):
            rows = X - middle
            squares = _square(rows).sum(1, keepdims=True) + squared_norms
            return squares + rows @ (-2 * near_zero.T)
    stored = X.graph.asarray(centres)
    return X.graph.map_rows(lambda row: term(row, stored).sum(1), X)


def _sparse_metric(metric: str, X: Tensor, centres: sp.coo_array) -> Tensor:
    """Take the metric to a centre of zeros, and correct it for each entry that a centre has."""
    term, xp = TERMS[metric], X.graph
    owners = centres.row.astype(np.int64)

    def to_centres(row: Tensor) -> Tensor:
        x = row.take(centres.col, axis=0)
        changes = term(x, centres.data) - term(x, 0)
        to_zeros = term(row, 0).sum(0) + np.zeros(centres.shape[0])
        return xp.apply("ScatterElements", to_zeros, owners, changes, reduction="add")

    values = xp.map_rows(to_centres, X)
    return values if metric in ("dot", "tanimoto") else xp.maximum(values, 0)


def _square(x: Tensor) -> Tensor:
    return x * x
