"""Column-wise operations on a CSR matrix or an array of any array-API namespace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp


def namespace(X: Any) -> Any:
    if hasattr(X, "__array_namespace__"):
        return X.__array_namespace__()
    from array_api_compat import array_namespace  # PyTorch does not name its own

    return array_namespace(X)


def canonical(X: Any) -> Any:
    """Return a checked matrix as a plain array, or as float64 CSR with sorted indices and no
    repeats. The caller's arrays stay as they are."""
    if not sp.issparse(X):
        return np.asarray(X)
    X = sp.csr_array(X)
    X.data = X.data.astype(np.float64, copy=False)
    inside = X.indices.min(initial=0) >= 0 and X.indices.max(initial=0) < X.shape[1]
    if not inside or X.indices.dtype != X.indptr.dtype or (X.indptr[1:] < X.indptr[:-1]).any():
        X.check_format()  # it names or mends the fault, but takes longer than predicting a row
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _widened(X: Any) -> Any:
    """NumPy rows are computed on in float64. Elsewhere the engine has chosen the precision."""
    return X.astype(np.float64, copy=False) if isinstance(X, np.ndarray) else X


def with_entries(X: Any, entries: np.ndarray) -> sp.csr_array:
    """Return a CSR matrix with other values in the places of those of X."""
    return sp.csr_array((entries, X.indices, X.indptr), shape=X.shape)


def choose(X: Any, columns: np.ndarray) -> Any:
    """Return X[:, columns]."""
    if sp.issparse(X):
        # SciPy's own indexing takes memory for every column, and hashed features have billions.
        wanted, repeats = np.unique(columns, return_inverse=True)
        places = np.searchsorted(wanted, X.indices).clip(max=len(wanted) - 1)
        kept = np.flatnonzero(wanted[places] == X.indices)
        parts = X.data[kept], places[kept], np.searchsorted(kept, X.indptr)
        return sp.csr_array(parts, shape=(X.shape[0], len(wanted)))[:, repeats].sorted_indices()
    xp = namespace(X)
    return xp.take(X, xp.asarray(columns, device=X.device), axis=1)


def divide(X: Any, divisors: np.ndarray) -> Any:
    """Return X with each column divided by its own number, or all by one."""
    if sp.issparse(X):
        return with_entries(X, X.data / (divisors[X.indices] if divisors.ndim else divisors))
    X = _widened(X)
    return X / namespace(X).asarray(divisors, dtype=X.dtype, device=X.device)


def side_by_side(X: Any, function: Callable[[Any, Any], Sequence[Any]]) -> Any:
    """Join the matrices ``function(entries, xp)``, each of which must map 0 to 0."""
    if sp.issparse(X):
        return sp.hstack([with_entries(X, part) for part in function(X.data, np)], format="csr")
    xp = namespace(X)
    return xp.concat(list(function(_widened(X), xp)), axis=1)


def has_negative(X: Any) -> bool:
    entries = X.data if sp.issparse(X) else X
    return bool(namespace(entries).any(entries < 0))
