"""An orthonormal basis of the functions that some landmarks span.

The functions are  f = Σⱼ βⱼ k(zⱼ, ·) + bias  with Σβ = 0, as in an exact fit. So they are spanned
by a constant and the differences k(zⱼ, ·) − k(z₀, ·). A pivoted Cholesky factorisation (Fine and
Scheinberg, 2001) turns those into orthonormal Nyström *features*. Feature 0 is the constant. A
function is then given by its *weights*, one for each feature, and ‖f‖² is their sum of squares.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import lapack, solve_triangular

from widemargin.engines import Engine, staggered
from widemargin.runtime import parallel_map, scratch
from widemargin.solver.problem import distinct_rows, merge_twins

# This fraction of the kernel's magnitude is added to its diagonal, to outweigh a pivot's rounding.
JITTER = 1e-12
# Features are computed for this many rows at a time, so that they stay in the cache.
BATCH_ROWS = 512
# A product takes at most this many centres, since a remote engine has to fetch them.
MAX_CENTRES = 1 << 15


class Basis:
    """The features of an engine's rows. They are computed when asked for, and never kept.

    A landmark is kept only if its pivot exceeds `min_pivot`, and twice the jitter.
    """

    def __init__(self, engine: Engine, landmarks: np.ndarray, min_pivot: float = 0) -> None:
        self.engine = engine
        self.landmarks = landmarks[:1]
        self.whitener = np.zeros((1, 1))  # This lower triangle maps kernel values to features.
        self.jitter = JITTER * (engine.magnitude or 1.0)
        self.min_pivot = max(min_pivot, 2 * self.jitter)
        self.extend(landmarks[1:])

    def __len__(self) -> int:
        return len(self.landmarks)

    def coefficients(self, weights: np.ndarray) -> np.ndarray:
        """Return the β of the function with these weights."""
        return weights @ self.whitener

    def values(self, rows: np.ndarray, weights: np.ndarray, float64: bool = True) -> np.ndarray:
        """Return f(rows). A row's two variables share one evaluation."""
        distinct, row_of_variable = distinct_rows(rows)
        sums = self.engine.matvec(distinct, self.landmarks, self.coefficients(weights), float64)
        return weights[0] + sums[row_of_variable]

    def error_bound(self, weights: np.ndarray, float64: bool) -> float:
        """Bound the rounding error of `values`."""
        if not (float64 or self.engine.has_float32):
            return np.inf
        return self.engine.error_bound(float64) * float(np.abs(self.coefficients(weights)).sum())

    def kernel_sums(self, rows: np.ndarray, centres: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return K[rows, centres] @ b."""
        sums = np.zeros(len(rows))
        centres, b = merge_twins(centres, b)
        for start in range(0, len(centres), MAX_CENTRES):
            batch = slice(start, start + MAX_CENTRES)
            sums += self.engine.matvec(rows, centres[batch], b[batch])
        return sums

    def feature_sums(self, rows: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return Σ bᵢ φ(rowᵢ), where φ gives a row's features."""
        sums = self.whitener @ self.kernel_sums(self.landmarks, rows, b)
        sums[0] = b.sum()
        return sums

    def features(self, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield batches of `rows` with their features, of shape (landmarks, batch), in a buffer."""
        self.engine.prefetch(rows, self.landmarks)
        for start in range(0, len(rows), BATCH_ROWS):
            batch = slice(start, start + BATCH_ROWS)
            size = len(rows[batch])
            buffer = scratch("landmark values", (len(self), staggered(size)), np.float64)
            features = scratch("landmark features", (len(self), size), np.float64)
            K = self.engine.submatrix(self.landmarks, rows[batch], buffer)
            lower_product(self.whitener, K, features)
            features[0] = 1
            yield batch, features

    def approximate_product(self, rows: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return K[rows, rows] @ b by way of the landmarks, and a bound on each item's error.

        The kernel must be positive definite, and Σb about 0. The part of K that the landmarks miss
        is then positive definite too, so its entry (i, j) is at most rᵢ rⱼ, where r is the length
        of the part of a row's function that lies outside the basis.
        """
        origin = self.landmarks[:1]
        weights = self.feature_sums(rows, b)
        sums = self.values(rows, weights)
        sums += self.kernel_sums(origin, rows, b) - self.values(origin, weights)

        squares = self.engine.diagonal(rows) + self.engine.diagonal(origin)
        squares -= 2 * self.engine.matvec(rows, origin, np.ones(1))
        at_origin = next(self.features(origin))[1].copy()
        for batch, features in self.features(rows):
            features -= at_origin
            squares[batch] -= np.einsum("ij,ij->j", features, features)
        lengths = np.sqrt(np.maximum(squares, 0) + self.jitter)
        rounding = 2 * self.error_bound(weights, True) + 4 * self.engine.magnitude * abs(b.sum())
        return sums, lengths * (lengths @ np.abs(b)) + rounding

    def project(self, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Project the functions k(candidate, ·) − k(z₀, ·) onto this basis.

        Return the weights of the projections, as columns, and the lower triangle of the Gram matrix
        of what remains, which is the Schur complement.
        """
        rows = np.append(candidates, self.landmarks[0])
        features = np.empty((len(self), len(rows)))
        for batch, values in self.features(rows):
            features[:, batch] = values
        projections = features[:, :-1] - features[:, -1:]
        K = self.engine.submatrix(rows, rows)
        schur = K[:-1, :-1] - K[-1:, :-1]
        schur -= K[:-1, -1:] - K[-1, -1]
        add_gram(schur, projections.T, np.full(len(self), -1.0))
        schur[np.diag_indices(len(candidates))] += self.jitter
        return projections, schur

    def extend(self, candidates: np.ndarray) -> None:
        """Add landmarks, except those that bring nothing new or would make ‖f‖² negative."""
        if len(candidates) == 0:
            return
        projections, schur = self.project(candidates)
        if schur.diagonal().max() <= self.min_pivot:
            return
        factor, pivots, rank, _ = lapack.dpstrf(schur, tol=self.min_pivot, lower=1)
        kept = pivots[:rank] - 1
        size = len(self)
        whitener = np.eye(size + rank)
        whitener[:size, :size] = self.whitener
        whitener[size:, :size] = -projections[:, kept].T @ self.whitener
        whitener[size:, 0] -= 1
        whitener[size:] = solve_triangular(factor[:rank, :rank], whitener[size:], lower=True)
        self.whitener = whitener
        self.landmarks = np.append(self.landmarks, candidates[kept])


# ---- Triangular products and Cholesky factorisation, in blocks of rows on our own threads
#
# The blocks have a fixed size and BLAS runs on one thread within each. So the number of threads
# changes no bit, and Ctrl-C is seen between blocks.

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
