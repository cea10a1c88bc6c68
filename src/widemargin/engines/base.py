"""The interface between the solver and the kernel matrix K of some data.

K has one orientation everywhere: K[i, j] = k(row i, centre j). Rows and centres are both rows of
the data. They are named by index arrays, so folds and class pairs copy nothing.

    submatrix       K[rows, centres]
    diagonal        K[i, i]
    matvec, matmat  K[rows, centres] @ coefficients
    error_bound     what rounding may do to those
    cost            how long they take
    with_rows       the engine for new rows against these centres, as in prediction

A new engine needs only `_write` and `cost`. The rest has defaults built on those two, and an
engine overrides what it can do faster. The solver's shortcuts through the CPU's compiled tiles are
no part of this interface: see `cpu.fused.tiler_of`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from widemargin.compiled.products import Coefficients
from widemargin.compiled.vectors import padded
from widemargin.runtime import parallel_map, single_threaded_blas

# The default product works on parts of half a megabyte: they stay in cache, yet outweigh the
# overhead of Python.
PART_ROWS = 512
PART_CENTRES = 128
# The size of the kernel's values is estimated from a square of this many rows, and the diagonal.
SAMPLE_ROWS = 64

# Without float32, a value is taken to be right to this fraction of the largest: eight roundings.
DEFAULT_ERROR = 2.0**-50

# Positions of rows in the data, of dtype intp, in any order and with any repeats.
Indices = np.ndarray
# `matvec` with its rows fixed: it takes the centres, their coefficients and `float64`.
Matvec = Callable[[np.ndarray, np.ndarray, bool], np.ndarray]


class Engine(ABC):
    """The kernel matrix of a fixed set of rows.

    Attributes
    ----------
    n_rows : int
    row_data, centre_data
        What `_prepare` made of the data. They are one object, until `with_rows` or `with_centres`
        replaces one side. Ask only the original engine for its `diagonal`.
    has_float32 : bool
        Whether products are any faster if `float64` is false.
    rank : float
        An upper bound on the rank of K.
    origin : (columns, amounts) or None
        What a linear kernel has subtracted from the data.
    row_scales : ndarray or None
        If rows differ in length, |K[i, j]| is at most `magnitude` times the scales of i and j. Its
        error is within `error_bound` times the same.
    thread_safe : bool
        Whether several threads may call the engine at once.
    remote : bool
        Whether the data is on a device or a cluster. Each call is then slow to start, and the
        engine cannot be sent to another process.
    is_positive_definite : bool
        Whether K is known to have no negative eigenvalue.
    """

    n_rows: int
    row_data: Any
    centre_data: Any
    has_float32 = False
    rank: float = np.inf
    origin: tuple[np.ndarray, np.ndarray] | None = None
    row_scales: np.ndarray | None = None
    thread_safe = True
    remote = False
    is_positive_definite = False
    _original: Engine | None = None

    def _prepare(self, X: Any) -> Any:
        """Return other rows in the form of `row_data`."""
        return X

    @abstractmethod
    def _write(self, rows: Indices, centres: Indices, out: np.ndarray) -> None:
        """Write K[rows, centres] into the top left of `out`. Neither side is empty."""

    def submatrix(
        self, rows: Indices, centres: Indices, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Return K[rows, centres], in float64 or as a view of `out`, whose dtype is then used.

        `out` is contiguous, and has at least ``padded(len(centres))`` columns.
        """
        if out is None:
            out = np.empty((len(rows), padded(len(centres))))
        if len(rows) and len(centres):
            self._write(np.ascontiguousarray(rows), np.ascontiguousarray(centres), out)
        return out[: len(rows), : len(centres)]

    def diagonal(self, rows: Indices) -> np.ndarray:
        """Return k(x, x) for each row."""
        return self._diagonal[rows]

    def matvec(
        self, rows: Indices, centres: Indices, coefficients: np.ndarray, float64: bool = True
    ) -> np.ndarray:
        """Return K[rows, centres] @ coefficients."""
        return self.matmat(rows, centres, one_output(coefficients), float64)[:, 0]

    def matmat(
        self, rows: Indices, centres: Indices, coefficients: Coefficients, float64: bool = True
    ) -> np.ndarray:
        """Return K[rows, centres] @ coefficients, of shape (rows, outputs)."""
        matrix = as_sparse(coefficients, len(centres))
        matrix = matrix.toarray() if matrix.shape[1] == 1 else matrix.tocsr()
        cuts = [slice(at, at + PART_CENTRES) for at in range(0, len(centres), PART_CENTRES)]
        parts = [(centres[cut], matrix[cut].T) for cut in cuts]
        sums = np.zeros((matrix.shape[1], len(rows)))

        def add(start: int) -> None:
            span = slice(start, start + PART_ROWS)
            for some, weights in parts:
                sums[:, span] += weights @ self.submatrix(rows[span], some).T

        with single_threaded_blas():
            parallel_map(add, range(0, len(rows), PART_ROWS), None if self.thread_safe else 1)
        return sums.T

    def error_bound(self, float64: bool) -> float:
        """Bound the error of a product, for each unit of absolute coefficient."""
        return DEFAULT_ERROR * self.magnitude

    @abstractmethod
    def cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        """Estimate the nanoseconds that a product takes on one core, without reading a clock."""

    def with_rows(self, X: Any) -> Self:
        """Return the engine whose rows are those of X, and whose centres are this one's."""
        return self._replace("row_data", X)

    def with_centres(self, X: Any) -> Self:
        """Return the engine whose centres are the rows of X, and whose rows are this one's."""
        return self._replace("centre_data", X)

    # What follows is optional: shortcuts and hints, whose defaults are always right.

    def bounded_matvec(
        self, rows: Indices, centres: Indices, coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `matvec` in float32, and a bound on the error of each row's sum."""
        bound = self.error_bound(False) * np.abs(coefficients).sum()
        return self.matvec(rows, centres, coefficients, False), np.full(len(rows), bound)

    def product_cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        """Return `cost`, or less if the engine has a way to multiply without the kernel values."""
        return self.cost(n_rows, n_centres, float64)

    def rounded(self) -> Self | None:
        """Return an engine whose float32 is faster and has a larger `error_bound`, if any."""
        return None

    def restrict(self, rows: Indices) -> Matvec:
        """Return `matvec` for rows that will be asked for many times."""
        return partial(self.matvec, rows)

    def prefetch(self, rows: Indices, centres: Indices) -> None:  # noqa: B027
        """Hint that parts of K[rows, centres] are about to be asked for, one by one."""

    def find_duplicates(self, labels: np.ndarray) -> np.ndarray | None:
        """Return for each row the first with equal features and label, or None to merge nothing."""
        return None

    @cached_property
    def all_rows(self) -> np.ndarray:
        """The indices of all rows. An engine may recognise this object, and take a shortcut."""
        return np.arange(self.n_rows)

    @cached_property
    def magnitude(self) -> float:
        """The size of the largest kernel values: infinite or NaN, or an error, if they overflow."""
        if self._original is not None:
            return self._original.magnitude
        sample = np.arange(0, self.n_rows, self.n_rows // SAMPLE_ROWS + 2)
        seen = np.append(self.submatrix(sample, sample), self.diagonal(self.all_rows))
        return float(np.abs(seen).max(initial=0))

    @cached_property
    def _diagonal(self) -> np.ndarray:
        parts = np.split(self.all_rows, range(SAMPLE_ROWS, self.n_rows, SAMPLE_ROWS))
        return np.concatenate([self.submatrix(part, part).diagonal() for part in parts])

    def _replace(self, side: str, X: Any) -> Self:
        # `copy.copy` would take a tenth of the time of predicting one row.
        other = object.__new__(type(self))
        changes = {side: self._prepare(X), "_original": self, "all_rows": self.all_rows}
        other.__dict__ = self.__dict__ | changes
        return other


def one_output(coefficients: np.ndarray) -> Coefficients:
    """Return a vector of coefficients as a matrix of one column."""
    count = len(coefficients)
    return Coefficients(np.array([0, count]), np.arange(count), np.ascontiguousarray(coefficients))


def as_sparse(coefficients: Coefficients, n_centres: int) -> sp.csc_array:
    """Return the coefficients as SciPy's matrix."""
    indptr, indices, data = coefficients
    return sp.csc_array((data, indices, indptr), shape=(n_centres, len(indptr) - 1))
