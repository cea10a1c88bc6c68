"""Helpers that treat NumPy arrays, sparse matrices and other array types alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp


def to_dense(X: Any) -> Any:
    """Return a sparse matrix as a NumPy array, and anything else as it is."""
    return X.toarray() if sp.issparse(X) else X


def sparse_if_mostly_zero(X: np.ndarray) -> Any:
    """Return an array as a float64 CSR matrix if under an eighth of it is non-zero."""
    if 8 * np.count_nonzero(X) >= X.size:
        return X
    rows, columns = np.divmod(np.flatnonzero(X != 0), X.shape[1])
    indptr = np.searchsorted(rows, np.arange(len(X) + 1))
    return sp.csr_array((X[rows, columns].astype(np.float64), columns, indptr), shape=X.shape)


def is_dense(X: Any) -> bool:
    """Return whether X is a plain NumPy matrix of floats."""
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f"


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Index an array, a sparse matrix, a data frame or a plain sequence by position."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows.tolist()]


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def pad_columns(matrix: Any, width: int) -> Any:
    """Return a matrix with columns of zeros added, up to `width`."""
    if matrix.shape[1] == width:
        return matrix
    matrix = sp.csr_array(matrix, dtype=np.float64)  # The padding then takes no memory.
    return sp.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], width))


def namespace(X: Any) -> Any:
    """Return the array-API namespace of an array."""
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
        X.check_format()  # it reports or repairs the fault, but takes longer than predicting a row
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _float64_if_numpy(X: Any) -> Any:
    """NumPy rows are computed on in float64. Elsewhere the engine has chosen the precision."""
    return X.astype(np.float64, copy=False) if isinstance(X, np.ndarray) else X


def with_entries(X: Any, entries: np.ndarray) -> sp.csr_array:
    """Return a CSR matrix with other values in the places of those of X."""
    return sp.csr_array((entries, X.indices, X.indptr), shape=X.shape)


def take_columns(X: Any, columns: np.ndarray) -> Any:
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


def divide_columns(X: Any, divisors: np.ndarray) -> Any:
    """Return X with each column divided by its own number, or all by one."""
    if sp.issparse(X):
        return with_entries(X, X.data / (divisors[X.indices] if divisors.ndim else divisors))
    X = _float64_if_numpy(X)
    return X / namespace(X).asarray(divisors, dtype=X.dtype, device=X.device)


def side_by_side(X: Any, function: Callable[[Any, Any], Sequence[Any]]) -> Any:
    """Join the matrices ``function(entries, xp)``, each of which must map 0 to 0."""
    if sp.issparse(X):
        return sp.hstack([with_entries(X, part) for part in function(X.data, np)], format="csr")
    xp = namespace(X)
    return xp.concat(list(function(_float64_if_numpy(X), xp)), axis=1)


def has_negative(X: Any) -> bool:
    entries = X.data if sp.issparse(X) else X
    return bool(namespace(entries).any(entries < 0))


# ---- Column shifts, which every engine finds in the same way

# This many rows are enough to find a column's usual value and to estimate its density.
SAMPLE_ROWS = 127


def has_unit_rows(X: Any) -> bool:
    """Return whether each row has length 1 or 0, as tf-idf weights and embeddings have.

    Such rows are scaled already, and scaling their columns would undo the weights.
    """
    with np.errstate(over="ignore"):
        lengths = np.sqrt((X * X).sum(axis=1))
    lengths = lengths[lengths != 0]
    # A file keeps as few as three digits of each number.
    return X.shape[1] > 2 and len(lengths) > 0 and bool((abs(lengths - 1) < 0.01).all())


def sample_step(n_rows: int) -> int:
    """Return the distance between the rows of a sample."""
    return n_rows // SAMPLE_ROWS + 1


def sample_of(X: Any) -> Any:
    """Return evenly spaced rows of a matrix."""
    return X[:: sample_step(X.shape[0]), :]


def column_medians(sample: np.ndarray) -> np.ndarray:
    """Return medians that are values of their column, so that subtracting gives exact zeros."""
    return np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
