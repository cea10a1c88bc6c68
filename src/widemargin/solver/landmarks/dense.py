"""Triangular matrix work on our own threads, in panels.

The panels have a fixed size and BLAS runs on one thread within each, so the number of threads
changes no bit, and Ctrl-C is seen between panels.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from widemargin.runtime import parallel_map

PANEL = 128  # lines: enough for BLAS's full speed, and little is wasted above the diagonal


def _for_panels(function: Callable[[int, int], object], size: int, first: int = 0) -> None:
    """Call ``function(start, stop)`` on each panel; the last, which are the longest, go first."""
    starts = range(first, size, PANEL)[::-1]
    parallel_map(lambda start: function(start, min(start + PANEL, size)), starts)


def lower_product(lower: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """Write ``lower @ matrix`` into `out`, for a lower triangular first factor."""
    _for_panels(lambda a, b: np.matmul(lower[a:b, :b], matrix[:b], out=out[a:b]), len(lower))


def add_gram(total: np.ndarray, vectors: np.ndarray, weights: np.ndarray) -> None:
    """Add ``vectors @ diag(weights) @ vectors.T`` to the lower triangle of `total`."""

    def add(start: int, stop: int) -> None:
        total[start:stop, :stop] += (vectors[start:stop] * weights) @ vectors[:stop].T

    _for_panels(add, len(total))


def cholesky(matrix: np.ndarray) -> bool:
    """Overwrite the lower triangle with its Cholesky factor. Return whether it has one."""

    def eliminate(start: int, stop: int) -> None:
        """Finish the current panel's columns in some lines below it."""
        lines = matrix[start:stop]
        lines[:, done] = (lines[:, done] - lines[:, :left] @ matrix[done, :left].T) @ inverse.T

    for left in range(0, len(matrix), PANEL):
        done = slice(left, left + PANEL)
        corner = matrix[done, done] - matrix[done, :left] @ matrix[done, :left].T
        matrix[done, done], failed = lapack.dpotrf(corner, lower=1)
        if failed:
            return False
        if left + PANEL < len(matrix):
            inverse = lapack.dtrtri(matrix[done, done], lower=1)[0]
            _for_panels(eliminate, len(matrix), left + PANEL)
    return True


def solve_factored(factor: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solve a system whose matrix `cholesky` has overwritten."""
    half = lapack.dtrtrs(factor.T, vector, trans=1)[0]
    return lapack.dtrtrs(factor.T, half)[0]
