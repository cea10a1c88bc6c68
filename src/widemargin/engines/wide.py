"""Few rows with many columns, whose kernel values all come from one Gram matrix G = X X'.

The compiled tiles first convert the data to their layout, which here would take longer than all the
kernel values do. BLAS reads X as it is. A kernel of the dot product is then a function of G[i, j],
and the RBF kernel is one of G[i, i] + G[j, j] − 2 G[i, j]. So every fold, every permutation of the
targets and every gamma can share G, and the number of columns no longer matters to them.
"""

from __future__ import annotations

import math
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from widemargin.arrays import column_medians, is_dense
from widemargin.engines.base import Engine
from widemargin.engines.cpu.layout import MAX_SCALED_NORM
from widemargin.engines.cpu.precomputed import MatrixEngine
from widemargin.engines.cpu.rounding import FLOAT64_UNIT
from widemargin.engines.data import Data, LocalData
from widemargin.engines.heuristics import DEFAULT_HEURISTICS, EngineHeuristics
from widemargin.kernels import RBF, Linear, Polynomial
from widemargin.runtime import checkpoint, parallel_map, single_threaded_blas

# Up to this many rows, G takes at most 32 MB.
MAX_GRAM_ROWS = 2000
# G is summed over blocks of this many columns. A converted copy of one stays in the CPU's cache.
BLOCK_COLUMNS = 1024
# The blocks are shared among at most this many tasks, each of at least this many multiply-adds.
MAX_TASKS, MIN_TASK_PRODUCTS = 8, 1 << 23
# The rows are shifted if their squared lengths are this many times their squared distances, which
# would otherwise lose more than three digits. A variance is likewise not taken from G beyond that.
OFF_CENTRE = 1e3
# The shift is the median of about this many rows, so that it ignores an outlier.
ORIGIN_ROWS = 5
# Rows are compared entry by entry if their squared distance is under this fraction of their length.
NEARLY_EQUAL = 1e-12
# The rounding of G and of a kernel's map, in units of float64, apart from that of the long sums.
ROUNDINGS = 8


def with_gram_matrix(data: Data, max_rows: float = MAX_GRAM_ROWS) -> Data:
    """Return the same rows, which use their Gram matrix if they are dense, wide and few enough."""
    X = data.X
    return WideData(X) if is_dense(X) and len(X) <= min(X.shape[1], max_rows) else data


class Gram(NamedTuple):
    """The inner products of the rows, taken about `origin` unless that is None."""

    products: np.ndarray
    distances: np.ndarray  # squared
    origin: np.ndarray | None

    @classmethod
    def of(cls, X: np.ndarray, origin: np.ndarray | None = None) -> Gram:
        with np.errstate(over="ignore", invalid="ignore"), single_threaded_blas():
            products = _inner_products(X, origin)
            lengths = products.diagonal().copy()
            distances = lengths + lengths[:, None]
            distances -= 2 * products
        return cls(products, np.maximum(distances, 0, out=distances), origin)

    def is_off_centre(self) -> bool:
        """Compare the median squared length with the median squared distance from one row."""
        middle = len(self.products) // 2
        length = sorted(self.products.diagonal().tolist())[middle]
        return length > OFF_CENTRE * sorted(self.distances[0].tolist())[middle]


def _inner_products(X: np.ndarray, origin: np.ndarray | None) -> np.ndarray:
    """Return G in float64. The tasks do not depend on the number of threads, and so no bit does."""
    n_rows, width = X.shape
    starts = range(0, width, BLOCK_COLUMNS)
    # With at least as many columns as rows in each task, their sums take no more memory than X.
    n_tasks = min(MAX_TASKS, len(starts), width // n_rows, X.size * n_rows // MIN_TASK_PRODUCTS)
    n_tasks = max(n_tasks, 1)

    def product(start: int) -> np.ndarray:
        checkpoint()
        columns = slice(start, start + BLOCK_COLUMNS)
        block = X[:, columns] if origin is None else X[:, columns] - origin[columns]
        block = block.astype(np.float64, copy=not X.flags.forc)  # BLAS takes no other strides.
        return block @ block.T

    def add_up(task: int) -> np.ndarray:
        return reduce(iadd, map(product, starts[task::n_tasks]))

    return reduce(iadd, parallel_map(add_up, range(n_tasks)))


class WideData(LocalData):
    """Dense rows that keep their Gram matrix. Its engines serve fits only, and take no new rows."""

    def __init__(self, X: np.ndarray) -> None:
        super().__init__(X)
        self._grams: dict[bool, Gram] = {}
        self._moments: np.ndarray | None = None

    def gram(self, shift: bool) -> Gram:
        """Return the Gram matrix. With `shift`, it is about a nearer origin if zero is too far."""
        if shift not in self._grams:
            gram = self.gram(False) if shift else Gram.of(self.X)
            if shift and gram.is_off_centre():
                gram = Gram.of(self.X, column_medians(self.X[:: self.n_rows // ORIGIN_ROWS + 1]))
            self._grams[shift] = gram
        return self._grams[shift]

    def engine(
        self, kernel: Any, shift: bool = False, heuristics: EngineHeuristics = DEFAULT_HEURISTICS
    ) -> Engine:
        if type(kernel) in (Linear, Polynomial, RBF):
            gram = self.gram(kernel.shiftable or (shift and type(kernel) is Linear))
            longest = float(gram.products.diagonal().max())
            # Beside a narrow RBF kernel, distances from norms would be too coarse.
            cancels = type(kernel) is RBF and kernel.gamma * longest > MAX_SCALED_NORM
            if math.isfinite(4 * longest) and not cancels:
                return GramEngine(self.X, gram, kernel, longest)
        return super().engine(kernel, shift, heuristics)

    def _row_moments(self) -> np.ndarray:
        """Return the mean and the mean square of each row, of shape (2, n_rows)."""
        if self._moments is None:
            sums = np.einsum("ij->i", self.X, dtype=np.float64)
            self._moments = np.array([sums, self.gram(False).products.diagonal()]) / self.X.shape[1]
        return self._moments

    def variance(self, weights: np.ndarray | None) -> float:
        shares = 1 / self.n_rows if weights is None else weights / weights.sum()
        mean, square = (self._row_moments() * shares).sum(axis=1).tolist()
        variance = square - mean * mean
        return variance if variance > square / OFF_CENTRE else super().variance(weights)


class GramEngine(MatrixEngine):
    """The whole kernel matrix of wide rows, the `longest` of which has that squared length."""

    def __init__(
        self, X: np.ndarray, gram: Gram, kernel: Linear | Polynomial | RBF, longest: float
    ) -> None:
        self._X, self._gram = X, gram
        self.is_positive_definite = kernel.is_positive_definite
        scalar_map = kernel.compiled_map()
        # As in the tiles, the errors of a sum's n terms are taken to grow as √n.
        long_sum = 1 + math.sqrt(X.shape[1])
        if isinstance(kernel, RBF):
            super().__init__(scalar_map.apply(gram.distances))
            self.magnitude = 1.0
            self._roundings = ROUNDINGS + kernel.gamma * longest * (2 + long_sum)
            return
        with np.errstate(over="ignore", invalid="ignore"):
            super().__init__(kernel.map(gram.products, np))
            base = np.float64(abs(scalar_map.scale) * longest + abs(scalar_map.offset))
            self.magnitude = float(base**scalar_map.degree)
        self._roundings = ROUNDINGS + scalar_map.degree * long_sum
        if 0 < self.magnitude < math.inf:
            self.row_scales = scalar_map.row_scales(gram.products.diagonal())
        if gram.origin is not None:
            self.origin = np.arange(X.shape[1]), gram.origin

    def error_bound(self, float64: bool) -> float:
        if not float64:
            return super().error_bound(False)
        return FLOAT64_UNIT * self._roundings * self.magnitude

    def find_duplicates(self, labels: np.ndarray) -> np.ndarray | None:
        products, distances, _ = self._gram
        near = distances <= NEARLY_EQUAL * products.diagonal()
        if np.count_nonzero(near) == self.n_rows:
            return None
        first, X = np.arange(self.n_rows), self._X
        near &= labels == labels[:, None]
        for row in range(self.n_rows):
            earlier = np.flatnonzero(near[row, :row] & (first[:row] == self.all_rows[:row]))
            first[row] = next((i for i in earlier if np.array_equal(X[i], X[row])), row)
        return None if (first == self.all_rows).all() else first
