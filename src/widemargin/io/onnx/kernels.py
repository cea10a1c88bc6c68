"""A kernel's values in a graph, between the graph's rows and a model's centres.

ONNX has operators of its own for SVMs, but they work in float32 and know only four kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.io.onnx.graph import Tensor
from widemargin.kernels import Chi2, Kernel, LengthScaled, MetricKernel, Periodic, Warped
from widemargin.kernels.composite import TransformedLeaf
from widemargin.kernels.warped import warp

# A squared distance taken as ‖x‖² + ‖z‖² − 2 x·z is off by about 1e-16 ‖z‖². Up to this value of
# gamma ‖z‖², a kernel's values still have twelve digits.
MOST_CANCELLATION = 1e4
TINY = float(np.finfo(np.float64).tiny)

# Each metric is the sum of this term over the features.
TERMS: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "dot": lambda x, z: x * z,
    "sqeuclidean": lambda x, z: _square(x - z),
    "manhattan": lambda x, z: abs(x - z),
    "chi2": lambda x, z: _square(x - z) / x.graph.maximum(x + z, TINY),
}


def kernel_values(kernel: Any, X: Tensor, centres: Any) -> Tensor:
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
    metric = metric_values(leaf, _embed(leaf, X), centres)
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
    if type(leaf).embed not in (MetricKernel.embed, Chi2.embed):  # The latter only checks signs.
        raise ValueError(f"ONNX cannot express the embed method of the kernel {leaf!r}.")
    return X


def metric_values(leaf: MetricKernel, X: Tensor, centres: Any) -> Tensor:
    """Return the dot products or the distances that the kernel maps to its values."""
    term = TERMS[leaf.metric]
    if sp.issparse(centres):
        return _sparse_metric(leaf.metric, X, sp.coo_array(centres))
    if leaf.metric == "dot":
        return X @ centres.T
    if leaf.metric == "sqeuclidean":
        middle = centres.mean(axis=0)
        near_zero = centres - middle
        squared_norms = np.square(near_zero).sum(axis=1)
        if leaf.steepness < MOST_CANCELLATION / max(squared_norms.max(), 1e-300):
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
    return values if metric == "dot" else xp.maximum(values, 0)


def _square(x: Tensor) -> Tensor:
    return x * x
