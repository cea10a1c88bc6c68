"""The interface between the solver and the kernel matrix of some data.

Rows are named by index arrays, so folds and class pairs copy nothing. `precise` asks for float64;
without it an engine may use float32, as long as `rounding` says what that costs.

A new engine needs only `adopt` and `values`. The other methods have defaults built on those two,
and an engine overrides the ones that it can do faster.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.compiled.kernel_rows import RowSource
from widemargin.compiled.smo import Square
from widemargin.compiled.tiles import Terms
from widemargin.engines.cpu.buffers import finished_square, padded, square_room
from widemargin.runtime import parallel_map, single_threaded_blas

TILE_ROWS, TILE_CENTRES = 512, 128  # half a megabyte: in cache, yet long enough to hide Python
_SAMPLE = 64


class Coefficients(NamedTuple):
    """A matrix with a row for each centre and a column for each output, in CSC form."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


class Engine(ABC):
    """The kernel matrix of a fixed set of rows, among themselves and against new rows."""

    n_rows: int
    own: Any  # this engine's rows, as `adopt` would return them
    origin: tuple[np.ndarray, np.ndarray] | None = None  # a linear kernel's shift: columns, amounts
    # If rows differ in size: k(i, j) is at most `magnitude`, and its error `rounding`, times both.
    sizes: np.ndarray | None = None
    concurrent = True  # whether several threads may call the engine at once
    portable = True  # whether a pickled copy works in another process
    has_float32 = False
    rank: float = np.inf  # of the kernel matrix, at most
    longest_square = (
        0  # if values are so slow that each should be kept: the most rows of a lazy one
    )
    working_set: int | None = None  # variables a round, if calls are slow enough to want many

    @abstractmethod
    def adopt(self, X: Any) -> Any:
        """Prepare other rows for `values` and `reduce`."""

    @abstractmethod
    def values(self, source: Any, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Return k(own centres, rows of `source`) in float64, of shape (centres, rows)."""

    def reduce(
        self, source: Any, rows: np.ndarray, centres: np.ndarray, terms: Terms, precise: bool
    ) -> np.ndarray:
        """Return C' @ values(source, rows, centres), for the CSC matrix C in `terms`."""
        starts, indices, coefficients = terms
        shape = len(centres), len(starts) - 1
        cuts = [slice(at, at + TILE_CENTRES) for at in range(0, len(centres), TILE_CENTRES)]
        if shape[1] == 1 and len(indices) == shape[0]:
            weights = [coefficients[None, cut] for cut in cuts]
        else:
            matrix = sp.csc_array((coefficients, indices, starts), shape=shape).tocsr()
            weights = [matrix[cut].T.tocsr() for cut in cuts]
        out = np.zeros((shape[1], len(rows)))

        def add(start: int) -> None:
            span = slice(start, start + TILE_ROWS)
            for cut, weight in zip(cuts, weights, strict=True):
                out[:, span] += weight @ self.values(source, rows[span], centres[cut])

        with single_threaded_blas():
            parallel_map(add, range(0, len(rows), TILE_ROWS), None if self.concurrent else 1)
        return out

    def reduce_from(
        self, source: Any, n_centres: int, rows: np.ndarray, terms: Terms, precise: bool
    ) -> np.ndarray:
        """`reduce` with the roles swapped: the centres are all of `source`, the rows are own."""
        swapped = copy.copy(self)
        swapped.own = source
        return swapped.reduce(self.own, rows, np.arange(n_centres), terms, precise)

    def block(
        self, rows: np.ndarray, centres: np.ndarray, out: np.ndarray, source: Any = None
    ) -> None:
        """Write K[centres, rows] into `out`, which has at least ``padded(len(rows))`` columns."""

        def write(start: int) -> None:
            span = slice(start, min(start + TILE_CENTRES, len(centres)))
            for left in range(0, len(rows), TILE_ROWS):
                part = self.values(
                    self.own if source is None else source,
                    rows[left : left + TILE_ROWS],
                    centres[span],
                )
                out[span, left : left + part.shape[1]] = part

        parallel_map(write, range(0, len(centres), TILE_CENTRES), None if self.concurrent else 1)

    def square(self, rows: np.ndarray, precise: bool, lazy: int = 0) -> Square:
        """Return K[rows, rows] for the compiled solver, in this thread's scratch memory.

        With `lazy`, an engine may leave room for that many lines, to be computed when needed.
        """
        values = square_room(len(rows), precise)
        values[:, len(rows) :] = 0
        self.block(rows, rows, values)
        return finished_square(values, rows)

    def shared_square(self, rows: np.ndarray, size: int, precise: bool) -> Square | None:
        """Return room for a lazy square of any `size` of the rows, if there are such squares.

        Its rows and diagonal are left for the caller to fill in.
        """
        return None

    def product(
        self, rows: np.ndarray, centres: np.ndarray, coefficients: np.ndarray, precise: bool
    ) -> np.ndarray:
        """Return K[rows, centres] @ coefficients."""
        terms = np.array([0, len(centres)]), np.arange(len(centres)), coefficients
        return self.reduce(self.own, rows, centres, terms, precise)[0]

    def rough_sums(
        self, source: Any, rows: np.ndarray, coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return K[rows of `source`, all own rows] @ coefficients in float32, and error bounds.

        Each row has a bound of its own. Return None if `rounding` is all that is known.
        """
        return None

    def restrict(self, rows: np.ndarray) -> Callable[[np.ndarray, np.ndarray, bool], np.ndarray]:
        """Return `product` for rows that will be asked for many times."""
        return partial(self.product, rows)

    def expect(self, rows: np.ndarray, centres: np.ndarray) -> None:  # noqa: B027
        """Hear that blocks of K[centres, rows] are about to be asked for, one by one."""

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        """Return k(x, x) for each row."""
        parts = np.split(rows, range(_SAMPLE, len(rows), _SAMPLE))
        return np.concatenate([self.values(self.own, part, part).diagonal() for part in parts])

    @cached_property
    def magnitude(self) -> float:
        """The size of the largest kernel values: infinite or NaN if they overflow."""
        everything = np.arange(self.n_rows)
        sample = everything[:: self.n_rows // _SAMPLE + 2]
        seen = self.values(self.own, sample, sample).ravel(), self.diagonal(everything)
        return float(np.abs(np.concatenate(seen)).max(initial=0))

    def rounding(self, precise: bool, source: Any = None) -> float:
        """Bound the error of a product per unit of absolute coefficient."""
        return 2.0**-50 * self.magnitude

    def cost(self, n_rows: int, n_centres: int, precise: bool) -> float:
        """Estimate the nanoseconds that a product takes on one core, without reading a clock."""
        return 4.0 * n_rows * n_centres

    def first_copies(self, labels: np.ndarray) -> np.ndarray | None:
        """Return for each row the first with equal features and label, or None to merge nothing."""
        return None

    # The narrow interface, to which callers are moving.

    max_lazy_rows = 0
    row_scales = property(lambda self: self.sizes)
    thread_safe = property(lambda self: self.concurrent)
    remote = property(lambda self: not self.portable)
    has_rare_features = property(lambda self: self.longest_square > 0)

    def submatrix(
        self, rows: np.ndarray, centres: np.ndarray, out: np.ndarray | None = None
    ) -> np.ndarray:
        if out is None:
            return self.values(self.own, centres, rows)
        assert out.shape[1] >= padded(len(centres)) or not self.max_lazy_rows
        self.block(centres, rows, out)
        return out[: len(rows), : len(centres)]

    def matvec(
        self, rows: np.ndarray, centres: np.ndarray, weights: np.ndarray, float64: bool = True
    ) -> np.ndarray:
        return self.product(rows, centres, weights, float64)

    def matmat(
        self, rows: np.ndarray, centres: np.ndarray, weights: Coefficients, float64: bool = True
    ) -> np.ndarray:
        return self.reduce(self.own, rows, centres, tuple(weights), float64).T

    def bounded_matvec(
        self, rows: np.ndarray, centres: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        bound = self.rounding(False) * np.abs(weights).sum()
        return self.product(rows, centres, weights, False), np.full(len(rows), bound)

    def error_bound(self, float64: bool) -> float:
        return self.rounding(float64)

    def find_duplicates(self, labels: np.ndarray) -> np.ndarray | None:
        return self.first_copies(labels)

    def prefetch(self, rows: np.ndarray, centres: np.ndarray) -> None:
        self.expect(rows, centres)

    def row_source(self, rows: np.ndarray, size: int, float64: bool) -> RowSource:
        raise NotImplementedError
