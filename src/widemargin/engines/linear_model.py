"""The linear kernel's fitted function, as one weight for each column."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import column_medians, sample_of, to_dense
from widemargin.engines.array_api.device import Device, DeviceRows
from widemargin.engines.base import Engine
from widemargin.engines.data import LocalData
from widemargin.kernels import Linear

# From this many outputs, the compiled tiles are faster than NumPy's own loop.
TILED_OUTPUTS = 20
# A table of this many weights takes 16 MB, and saves looking up the column of each sparse entry.
SMALL_TABLE = 1 << 21


class LinearWeights:
    """The weights w = centres' @ coefficients of a linear model, for the columns in use.

    Where the coefficients sum to zero, w does not depend on the origin. It is then taken among
    the centres, since the rounding of that sum, times a column of timestamps, would swamp it.
    """

    def __init__(self, centres: Any, coefficients: sp.csc_array) -> None:
        self.shape = coefficients.shape[1], centres.shape[1]
        self._on_device: dict[Device, Any] = {}
        balanced = np.all(np.abs(coefficients.sum(axis=0)) <= 1e-9 * abs(coefficients).sum(axis=0))
        if isinstance(centres, np.ndarray):
            self.used = None
            if balanced and len(centres):  # As for sparse rows, columns with zeros stay put.
                centres = centres - column_medians(sample_of(centres)) * centres.all(axis=0)
            self.values = coefficients.T @ centres
            return
        self.used, first, columns, counts = np.unique(
            centres.indices, return_index=True, return_inverse=True, return_counts=True
        )
        origin = np.where(balanced & (counts == centres.shape[0]), centres.data[first], 0.0)
        parts = centres.data - origin[columns], columns, centres.indptr
        values = coefficients.T @ sp.csr_array(parts, shape=(centres.shape[0], len(self.used)))
        self.values = values.toarray() if 4 * values.nnz >= np.prod(values.shape) else values

    def matrix(self) -> Any:
        """Return the weights, of shape (outputs, columns): sparse if the centres were."""
        if self.used is None:
            return self.values.copy()
        compact = sp.csr_array(self.values).sorted_indices()
        return sp.csr_array((compact.data, self.used[compact.indices], compact.indptr), self.shape)

    def __call__(self, X: Any) -> np.ndarray:
        """Return w @ X', of shape (outputs, rows)."""
        if isinstance(X, DeviceRows):
            if X.device not in self._on_device:
                self._on_device[X.device] = X.device.put(self.matrix())
            return X.device.get(self._on_device[X.device] @ X.device.float64(X.array).T)
        if sp.issparse(X) and self._by_column is not None:
            return (X @ self._by_column).T
        if self.used is not None:
            X = X[:, self.used] if isinstance(X, np.ndarray) else _keep_columns(X, self.used)
        if isinstance(X, np.ndarray) and isinstance(self.values, np.ndarray):
            return self._dense_product(X)
        product = X @ self.values.T
        return to_dense(product).T

    @cached_property
    def _by_column(self) -> np.ndarray | None:
        """The weights of all columns, of shape (columns, outputs), unless those are too many."""
        if not isinstance(self.values, np.ndarray):
            return None
        if math.prod(self.shape) > max(2 * self.values.size, SMALL_TABLE):
            return None
        weights = np.zeros(self.shape[::-1])
        weights[slice(None) if self.used is None else self.used] = self.values.T
        return weights

    def _dense_product(self, X: np.ndarray) -> np.ndarray:
        """BLAS is not used, since it rounds by its thread count and by a row's place in X."""
        if len(self.values) < TILED_OUTPUTS or self.values.shape[1] == 0:
            return np.einsum("kj,ij->ki", self.values, X)
        return self._engine.with_rows(X).submatrix(np.arange(len(X)), self._engine.all_rows).T

    @cached_property
    def _engine(self) -> Engine:
        """The engine whose centres are the outputs' weights."""
        return LocalData(self.values).engine(Linear())


def _keep_columns(X: Any, used: np.ndarray) -> sp.csr_array:
    """X[:, used], without SciPy's table over the whole width."""
    if len(used) == 0:
        return sp.csr_array((X.shape[0], 0))
    found = np.minimum(np.searchsorted(used, X.indices), len(used) - 1)
    parts = np.where(used[found] == X.indices, X.data, 0.0), found, X.indptr
    return sp.csr_array(parts, shape=(X.shape[0], len(used)))
