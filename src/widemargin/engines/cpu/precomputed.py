"""Engines for kernel values that the user supplies, as a matrix or through a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.compiled.gather import gather
from widemargin.engines.base import Engine
from widemargin.engines.cpu.buffers import padded

PRECOMPUTED = "precomputed"
STORED_FROM = 3.0  # ns a value: reading one back from memory takes about two


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Index an array, a sparse matrix, a data frame or a plain sequence by position."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows.tolist()]


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


class MatrixEngine(Engine):
    """A precomputed kernel.

    Built on the square training matrix, or for prediction on the positions of the centres among
    the columns of the matrices to come.
    """

    def __init__(self, X: np.ndarray) -> None:
        self.n_rows = len(X)
        self.columns = X.astype(np.intp) if X.ndim == 1 else np.arange(len(X))
        self.own = None if X.ndim == 1 else self.adopt(X)

    def adopt(self, X: Any) -> np.ndarray:
        matrix = np.ascontiguousarray(X, np.float64).view()
        matrix.flags.writeable = False  # one compiled signature for all callers
        return matrix

    def values(self, source: np.ndarray, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        # The training matrix is symmetric, and a few long lines are faster to read than many short.
        lines, columns = (centres, rows) if source is self.own else (rows, self.columns[centres])
        out = np.empty((len(lines), len(columns)))
        gather(source, lines, columns, out)
        return out if source is self.own else out.T

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self.own[rows, rows]

    def cost(self, n_rows: int, n_centres: int, precise: bool) -> float:
        return 2.0 * n_rows * n_centres


class FunctionEngine(Engine):
    """A callable k(X, Y), evaluated a tile at a time on rows of any kind."""

    concurrent = False  # the user's function need not be thread-safe

    def __init__(self, X: Any, function: Callable[[Any, Any], Any]) -> None:
        self.own, self.n_rows, self.function = X, count_rows(X), function

    def adopt(self, X: Any) -> Any:
        return X

    def values(self, source: Any, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        result = self.function(take_rows(source, rows), take_rows(self.own, centres))
        values = np.asarray(result.toarray() if sp.issparse(result) else result, np.float64)
        if values.shape != (len(rows), len(centres)):
            raise ValueError(
                f"The kernel function returned shape {values.shape} for {len(rows)} and "
                f"{len(centres)} rows; it must return one value for each pair of rows."
            )
        if not np.isfinite(values).all():
            raise ValueError("The kernel function returned NaN or infinity.")
        return values.T

    def cost(self, n_rows: int, n_centres: int, precise: bool) -> float:
        return 10.0 * n_rows * n_centres


def stored_bytes(engine: Engine, cache_bytes: float) -> int:
    """Return the size of the whole matrix if it is small and costly to compute, and else 0."""
    n = engine.n_rows
    small = engine.portable and 8 * n * n <= cache_bytes / 2
    return 8 * n * n if small and engine.cost(n, n, False) >= STORED_FROM * n * n else 0


def stored_if_cheaper(engine: Engine, cache_bytes: float) -> Engine:
    """Return an engine on the whole stored matrix, if that is worth its memory."""
    if not stored_bytes(engine, cache_bytes):
        return engine
    n = engine.n_rows
    matrix, rows = np.empty((n, padded(n))), np.arange(n)
    engine.block(rows, rows, matrix)
    stored = MatrixEngine(matrix)
    stored.magnitude = max(engine.magnitude, engine.rounding(True) * 2.0**50)
    return stored
