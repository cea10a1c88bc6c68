"""Triangular matrix products and Cholesky's factorisation, in blocks of rows on our own threads.

The blocks have a fixed size and BLAS runs on one thread within each. So the number of threads
changes no bit, and Ctrl-C is seen between blocks.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from widemargin.runtime import parallel_map

# This many rows give BLAS its full speed, and waste little above the diagonal.
BLOCK_ROWS = 128


def _for_blocks(function: Callable[[int, int], object], size: int, first: int = 0) -> None:
    """Call ``function(start, stop)`` on each block. The last are the longest, so they go first."""
    starts = range(first, size, BLOCK_ROWS)[::-1]
    parallel_map(lambda start: function(start, min(start + BLOCK_ROWS, size)), starts)


def lower_product(lower: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """Write ``lower @ matrix`` into `out`, for a lower triangular first factor."""
    _for_blocks(lambda a, b: np.matmul(lower[a:b, :b], matrix[:b], out=out[a:b]), len(lower))


def add_gram(total: np.ndarray, vectors: np.ndarray, weights: np.ndarray) -> None:
    """Add ``vectors @ diag(weights) @ vectors.T`` to the lower triangle of `total`."""

    def add(start: int, stop: int) -> None:
        total[start:stop, :stop] += (vectors[start:stop] * weights) @ vectors[:stop].T

    _for_blocks(add, len(total))


def cholesky(matrix: np.ndarray) -> bool:
    """Overwrite the lower triangle with its Cholesky factor. Return whether it has one."""

    def eliminate(start: int, stop: int) -> None:
        """Finish the current columns in a block of rows below them."""
        rows = matrix[start:stop]
        updated = rows[:, current] - rows[:, :left] @ matrix[current, :left].T
        rows[:, current] = updated @ inverse.T

    for left in range(0, len(matrix), BLOCK_ROWS):
        current = slice(left, left + BLOCK_ROWS)
        corner = matrix[current, current] - matrix[current, :left] @ matrix[current, :left].T
        matrix[current, current], failed = lapack.dpotrf(corner, lower=1)
        if failed:
            return False
        if left + BLOCK_ROWS < len(matrix):
            inverse = lapack.dtrtri(matrix[current, current], lower=1)[0]
            _for_blocks(eliminate, len(matrix), left + BLOCK_ROWS)
    return True


def solve_factored(factor: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solve a system whose matrix `cholesky` has overwritten."""
    half = lapack.dtrtrs(factor.T, vector, trans=1)[0]
    return lapack.dtrtrs(factor.T, half)[0]
