"""The user's rows, which may be an array, a sparse matrix, or a pandas or Polars data frame."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import count_rows


def is_table(X: Any) -> bool:
    """Whether X has columns, unlike texts, other objects and the rows of a LIBSVM file."""
    return len(getattr(X, "shape", ())) == 2 and not hasattr(X, "matrix")


def as_table(X: Any) -> Any:
    """Return nested lists as an array, and sparse rows as CSR; anything else as it is."""
    if isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple | np.ndarray):
        return np.array(X, dtype=None if np.asarray(X).dtype.kind in "biuf" else object)
    return X.tocsr() if sp.issparse(X) else X


def row_index(X: Any) -> Any:
    """Return the index of a pandas object, or else the rows' positions."""
    return X.index if hasattr(X, "iloc") else np.arange(count_rows(X))


def dense(matrix: Any) -> np.ndarray:
    """Return an array or a sparse matrix as a C-ordered float64 array."""
    return np.ascontiguousarray(matrix.toarray() if sp.issparse(matrix) else matrix, np.float64)


def sample_rows(n_rows: int, most: int, random_state: Any) -> np.ndarray:
    """Return the positions of at most `most` rows, in order."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(random_state).choice(n_rows, most, replace=False))


def cross(left: Any, right: Any, chosen: np.ndarray) -> Any:
    """Return `left` with the chosen columns of `right`."""
    if sp.issparse(left) or sp.issparse(right):
        kept, taken = (sp.diags_array(mask.astype(float)) for mask in (~chosen, chosen))
        return sp.csr_array(left) @ kept + sp.csr_array(right) @ taken
    if not hasattr(left, "columns"):
        return np.where(chosen, right, left)
    names = [name for name, wanted in zip(left.columns, chosen, strict=True) if wanted]
    names = [name for name in names if name in right.columns]  # the pipeline may not need it
    if not hasattr(left, "iloc"):
        return left.with_columns([right[name] for name in names])
    child = left.copy()
    for name in names:
        child[name] = right[name].array
    return child
