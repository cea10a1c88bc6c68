"""The whole matrix k(X, Y), a cache-sized tile at a time, so that nothing else is as large."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array
from sklearn.utils.extmath import safe_sparse_dot

from widemargin.arrays import canonical
from widemargin.compiled.vectors import LANES
from widemargin.engines.cpu.composite import CompositeEngine
from widemargin.engines.cpu.sequences import SequenceEngine
from widemargin.engines.heuristics import DEFAULT_HEURISTICS
from widemargin.kernels import GappedKmer, Kernel, Linear


def kernel_matrix(kernel: Kernel, X: Any, Y: Any) -> np.ndarray:
    """Check X and Y, and return k(X, Y)."""
    same = Y is None or Y is X
    if isinstance(kernel, GappedKmer):
        return _of_sequences(kernel, X, None if same else Y)
    if hasattr(X, "columns") and hasattr(Y, "columns") and list(X.columns) != list(Y.columns):
        raise ValueError("X and Y must have the same column names, in the same order.")
    X = _checked(X, "X")
    Y = X if same else _checked(Y, "Y")
    if X.shape[1] != Y.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features and Y has {Y.shape[1]}; they must agree.")
    if type(kernel) is Linear and _suits_library(X, Y):
        return safe_sparse_dot(X, Y.T, dense_output=True) if sp.issparse(X) else X @ Y.T
    return _from_tiles(kernel, X, Y)


def _of_sequences(kernel: GappedKmer, X: Any, Y: Any) -> np.ndarray:
    engine = SequenceEngine(kernel.check_sequences(X), kernel)
    rows = centres = engine.all_rows
    if Y is not None:
        Y = kernel.check_sequences(Y)
        engine, centres = engine.with_centres(Y), np.arange(len(Y))
    return engine.submatrix(rows, centres, np.empty((len(rows), len(centres))))


def _suits_library(X: Any, Y: Any) -> bool:
    """Whether a matrix product of BLAS or SciPy would beat the tiles, and cannot overflow."""
    if sp.issparse(X) != sp.issparse(Y) or not math.isfinite(_squared_size(X) + _squared_size(Y)):
        return False
    if not sp.issparse(X):
        return True
    if X.shape[1] > 8 * (X.nnz + Y.nnz):
        return False
    in_x, in_y = (np.bincount(M.indices, minlength=M.shape[1]) for M in (X, Y))
    return bool(in_x @ in_y < X.shape[0] * Y.shape[0])  # Most pairs share no column.


def _squared_size(X: Any) -> float:
    entries = X.data[None] if sp.issparse(X) else X
    return float(np.einsum("ij,ij->", entries, entries))


def _from_tiles(kernel: Kernel, X: Any, Y: Any) -> np.ndarray:
    # The longer matrix tells more about the columns, so it plans their layout.
    x_is_longer = X.shape[0] >= Y.shape[0]
    engine = CompositeEngine(X if x_is_longer else Y, kernel, DEFAULT_HEURISTICS)
    rows, centres = np.arange(X.shape[0]), np.arange(Y.shape[0])
    out = np.empty((len(rows), len(centres)))  # This engine needs no padding.
    if len(centres) < min(len(rows), LANES):  # So few centres would leave vector lanes empty.
        engine.with_rows(Y).submatrix(centres, rows, out.T)
    elif x_is_longer:
        (engine if X is Y else engine.with_centres(Y)).submatrix(rows, centres, out)
    else:
        engine.with_rows(X).submatrix(rows, centres, out)
    return out


def _checked(X: Any, name: str) -> Any:
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float64 and X.size
    if is_plain and math.isfinite(np.einsum("ij->", X)):
        return X  # scikit-learn's check takes longer than a small matrix does.
    return canonical(check_array(X, accept_sparse="csr", dtype=np.float64, input_name=name))
