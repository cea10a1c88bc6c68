"""Engines for kernel values that the user supplies, as a matrix or through a function."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from widemargin.arrays import count_rows, take_rows, to_dense
from widemargin.compiled.products import Coefficients, gather
from widemargin.compiled.stored import add_stored_rows, dot_stored_rows
from widemargin.compiled.vectors import LANES, padded
from widemargin.engines import costs
from widemargin.engines.base import DEFAULT_ERROR, PART_CENTRES, PART_ROWS, Engine, Indices
from widemargin.engines.cpu.rounding import FLOAT32_UNIT, SAFE_VALUE
from widemargin.runtime import parallel_map, scratch, spans

PRECOMPUTED = "precomputed"
# A search stores its whole kernel matrix if a value costs this many times as much as reading it,
# and the matrix takes at most this fraction of the cache.
STORED_FROM = 1.5
STORED_FRACTION = 0.5
# Picking one value out of a stored row takes as long as reading this many in order.
SCATTERED_READ = 8
# A float32 product loses this many units: in a value, in its coefficient, and in short sums.
FLOAT32_UNITS = 10


class MatrixEngine(Engine):
    """The engine for a precomputed kernel matrix.

    For a fit, X is the square training matrix. For prediction, X holds the positions of the centres
    among the columns of the matrices that `with_rows` will be given.

    Several square matrices of size n, one below the other, stand for the blocks on the diagonal of
    K. Rows and centres must then come from one block, unless the values are never used.
    """

    def __init__(self, X: np.ndarray) -> None:
        self.n_rows = len(X)
        self.has_float32 = X.ndim == 2  # Only SMO gains, whose Gram blocks are half the size.
        self._columns = X.astype(np.intp) if X.ndim == 1 else np.arange(len(X)) % min(X.shape)
        self.row_data = self.centre_data = None if X.ndim == 1 else self._prepare(X)

    def _prepare(self, X: Any) -> np.ndarray:
        return np.ascontiguousarray(X, np.float64)

    def _write(self, rows: Indices, centres: Indices, out: np.ndarray) -> None:
        columns = self._columns[centres]

        def write(span: tuple[int, int]) -> None:
            gather(self.row_data, rows[span[0] : span[1]], columns, out[span[0] :])

        parallel_map(write, spans(len(rows), self.cost(len(rows), len(centres), True)))

    def matvec(
        self, rows: Indices, centres: Indices, coefficients: np.ndarray, float64: bool = True
    ) -> np.ndarray:
        n = self.row_data.shape[1]
        picked = len(rows) * min(n, SCATTERED_READ * len(centres))
        if self.row_data is not self.centre_data or picked < n * len(centres):
            return super().matvec(rows, centres, coefficients)
        # The training matrix is symmetric, so the centres' whole rows serve as their columns.
        terms = np.ascontiguousarray(centres), np.ascontiguousarray(coefficients)
        sums = np.zeros(n)

        def add(span: tuple[int, int]) -> None:
            add_stored_rows(self.row_data, *terms, span[0], sums[slice(*span)])

        parallel_map(add, spans(n, self.cost(n, len(centres), True) / SCATTERED_READ))
        return sums[self._columns[rows]]

    def matmat(
        self, rows: Indices, centres: Indices, coefficients: Coefficients, float64: bool = True
    ) -> np.ndarray:
        rows, columns = np.ascontiguousarray(rows), self._columns[centres]
        sums = np.empty((len(coefficients.indptr) - 1, padded(len(rows))))

        def multiply(span: tuple[int, int]) -> None:
            panel = scratch("stored panel", (len(columns), LANES // 2), np.float64)
            some = rows[slice(*span)]
            dot_stored_rows(self.row_data, some, columns, coefficients, panel, span[0], sums)

        parallel_map(multiply, spans(len(rows), self.cost(len(rows), len(centres), True), LANES))
        return sums[:, : len(rows)].T

    def error_bound(self, float64: bool) -> float:
        if float64:
            return super().error_bound(True)
        is_safe = 1 / SAFE_VALUE < self.magnitude < SAFE_VALUE
        rounding = FLOAT32_UNITS * FLOAT32_UNIT * self.magnitude if is_safe else math.inf
        return rounding + self.error_bound(True)

    def diagonal(self, rows: Indices) -> np.ndarray:
        return self.centre_data[rows, self._columns[rows]]

    def cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        return costs.STORED_VALUE * n_rows * n_centres


class FunctionEngine(Engine):
    """The engine for a callable k(X, Y), which is evaluated in blocks on rows of any kind."""

    thread_safe = False

    def __init__(self, X: Any, function: Callable[[Any, Any], Any]) -> None:
        self.row_data = self.centre_data = X
        self.n_rows = count_rows(X)
        self.function = function

    def _write(self, rows: Indices, centres: Indices, out: np.ndarray) -> None:
        corners = product(range(0, len(rows), PART_ROWS), range(0, len(centres), PART_CENTRES))
        for top, left in corners:
            part = self._call(rows[top : top + PART_ROWS], centres[left : left + PART_CENTRES])
            out[top : top + part.shape[0], left : left + part.shape[1]] = part

    def _call(self, rows: Indices, centres: Indices) -> np.ndarray:
        result = self.function(take_rows(self.row_data, rows), take_rows(self.centre_data, centres))
        values = np.asarray(to_dense(result), np.float64)
        if values.shape != (len(rows), len(centres)):
            raise ValueError(
                f"The kernel function returned shape {values.shape} for {len(rows)} and "
                f"{len(centres)} rows; it must return one value for each pair of rows."
            )
        if not np.isfinite(values).all():
            raise ValueError("The kernel function returned NaN or infinity.")
        return values

    def cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        return costs.FUNCTION_VALUE * n_rows * n_centres


def stored_bytes(engine: Engine, cache_bytes: float) -> int:
    """Return the size of the whole matrix if it is small and costly to compute, and else 0."""
    n = engine.n_rows
    is_small = not engine.remote and 8 * n * n <= STORED_FRACTION * cache_bytes
    is_costly = engine.cost(n, n, False) >= STORED_FROM * costs.STORED_VALUE * n * n
    return 8 * n * n if is_small and is_costly else 0


def stored_if_cheaper(engine: Engine, cache_bytes: float) -> Engine:
    """Return an engine on the whole stored matrix, if that is worth its memory."""
    if not stored_bytes(engine, cache_bytes):
        return engine
    matrix = np.empty((engine.n_rows, padded(engine.n_rows)))
    engine.submatrix(engine.all_rows, engine.all_rows, matrix)
    stored = MatrixEngine(matrix)
    # The default error bound follows the magnitude, and must cover that of the stored values.
    stored.magnitude = max(engine.magnitude, engine.error_bound(True) / DEFAULT_ERROR)
    return stored
