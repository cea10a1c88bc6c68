"""The tests' float64 check of optimality, for models whose kernel matrix is too large to hold."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse as sp
from joblib import cpu_count
from sklearn import config_context
from sklearn.base import is_outlier_detector
from sklearn.metrics.pairwise import pairwise_kernels
from threadpoolctl import threadpool_limits

from tests import reference

TILE = 768  # rows and centres at a time: small enough to stay in cache, large enough to hide Python


def violation(model: Any, X: Any, y: np.ndarray) -> float:
    """Return LIBSVM's stopping measure; infinity if a coefficient breaks its bounds or its sum."""
    targets = None if is_outlier_detector(model) else y
    try:
        return float(reference.violation(model, X, targets, f=_decisions(model, X)))
    except AssertionError:
        return np.inf


def _decisions(model: Any, X: Any) -> np.ndarray:
    """The fitted function on its training rows, by scikit-learn's kernels, a tile at a time."""
    if model.kernel == "rbf" and not sp.issparse(X):
        X = X - X.mean(axis=0)  # or the expanded squared distance would cancel
    options = {"gamma": model.gamma_, "degree": model.degree, "coef0": model.coef0}
    weights = sp.csr_array(reference.coefficient_columns(model))
    tiles = [
        (X[model.support_[start : start + TILE]], weights[start : start + TILE].T)
        for start in range(0, len(model.support_), TILE)
    ]
    out = np.tile(model.intercept_, (X.shape[0], 1))

    def add(start: int) -> None:
        rows = X[start : start + TILE]
        with config_context(assume_finite=True, skip_parameter_validation=True):
            for centres, weight in tiles:
                values = pairwise_kernels(
                    centres, rows, metric=model.kernel, filter_params=True, **options
                )
                out[start : start + TILE] += (weight @ values).T

    with threadpool_limits(1), ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(add, range(0, X.shape[0], TILE)))
    return out
