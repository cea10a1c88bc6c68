"""An orthonormal basis of the functions that some landmarks span.

The functions are  f = Σⱼ βⱼ k(zⱼ, ·) + b  with Σβ = 0, as in an exact fit, so they are spanned by a
constant and the differences k(zⱼ, ·) − k(z₀, ·). Gram-Schmidt turns those into *features*, in which
‖f‖² is a plain sum of squares. Feature 0 is the constant. A *point* holds one weight per feature.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack, solve_triangular

from widemargin.engines import Engine, padded, staggered
from widemargin.runtime import scratch
from widemargin.solver.landmarks import dense

JITTER = 1e-12  # of the kernel's size, added to its diagonal: outweighs the rounding of any pivot
TILE_ROWS = 512  # whose features are held at a time
CENTRES = 1 << 15  # rows that one product takes as centres: a remote engine has to fetch them


def merged(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add up the weights of neighbours that are the same row, and drop those of weight 0."""
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    if len(starts) < len(rows):
        rows = rows[starts]
        weights = np.add.reduceat(weights, starts)
    kept = np.flatnonzero(weights)
    return rows[kept], weights[kept]


class Basis:
    """Features of an engine's rows, computed when asked for and never kept.

    A landmark is kept if the square of its new part is over `novelty` times the jitter.
    """

    def __init__(self, engine: Engine, landmarks: np.ndarray, novelty: float = 2) -> None:
        self.engine = engine
        self.landmarks = landmarks[:1]
        self.whitener = np.zeros((1, 1))  # lower triangular: features from kernel values
        self.jitter = JITTER * (engine.magnitude or 1.0)
        self.floor = novelty * self.jitter
        self.extend(landmarks[1:])

    def __len__(self) -> int:
        return len(self.landmarks)

    def coefficients(self, point: np.ndarray) -> np.ndarray:
        """Return β."""
        return point @ self.whitener

    def values(self, rows: np.ndarray, point: np.ndarray, precise: bool = True) -> np.ndarray:
        """Return f(rows). Neighbours that are the same row are evaluated once."""
        new = np.diff(rows, prepend=-1) != 0
        sums = self.engine.matvec(rows[new], self.landmarks, self.coefficients(point), precise)
        return point[0] + (sums if len(sums) == len(rows) else sums[np.cumsum(new) - 1])

    def rough_error(self, point: np.ndarray) -> float:
        """Bound the error of `values` in float32."""
        if not self.engine.has_float32:
            return np.inf
        return self.engine.error_bound(False) * float(np.abs(self.coefficients(point)).sum())

    def kernel_sums(self, at: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return K[at, rows] @ weights."""
        sums = np.zeros(len(at))
        rows, weights = merged(rows, weights)
        for start in range(0, len(rows), CENTRES):
            span = slice(start, start + CENTRES)
            sums += self.engine.matvec(at, rows[span], weights[span], True)
        return sums

    def feature_sums(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sum of the rows' features."""
        sums = self.whitener @ self.kernel_sums(self.landmarks, rows, weights)
        sums[0] = weights.sum()
        return sums

    def tiles(self, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield spans of `rows` with their features, one in each line, in reused memory."""
        self.engine.prefetch(rows, self.landmarks)
        for start in range(0, len(rows), TILE_ROWS):
            part = rows[start : start + TILE_ROWS]
            values = scratch("landmark values", (len(self), staggered(len(part))), np.float64)
            features = scratch("landmark features", (len(self), len(part)), np.float64)
            self.engine.submatrix(self.landmarks, part, values)
            dense.lower_product(self.whitener, values[:, : len(part)], features)
            features[0] = 1
            yield slice(start, start + len(part)), features

    def kernel(self, centres: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return k(centre, row) − k(z₀, row), of shape (centres, rows)."""
        values = np.empty((len(centres) + 1, padded(len(rows))))
        self.engine.submatrix(np.append(centres, self.landmarks[0]), rows, values)
        differences = values[:-1, : len(rows)]
        differences -= values[-1, : len(rows)]
        return differences

    def split(self, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split the candidates' functions into parts within this basis and parts orthogonal to it.

        Returns the points of the first, as columns, and the inner products of the second, in the
        lower triangle.
        """
        rows = np.append(candidates, self.landmarks[0])
        within = np.empty((len(self), len(rows)))
        for span, features in self.tiles(rows):
            within[:, span] = features
        within = within[:, :-1] - within[:, -1:]
        products = self.kernel(candidates, rows)
        products = products[:, :-1] - products[:, -1:]
        dense.add_gram(products, within.T, np.full(len(self), -1.0))
        products[np.diag_indices(len(candidates))] += self.jitter
        return within, products

    def extend(self, candidates: np.ndarray) -> None:
        """Add landmarks, except those that bring nothing new or would make ‖f‖² negative."""
        if len(candidates) == 0:
            return
        within, products = self.split(candidates)
        if products.diagonal().max() <= self.floor:
            return
        factor, order, rank, _ = lapack.dpstrf(products, tol=self.floor, lower=1)
        kept, size = order[:rank] - 1, len(self)
        whitener = np.eye(size + rank)
        whitener[:size, :size] = self.whitener
        whitener[size:, :size] = -within[:, kept].T @ self.whitener
        whitener[size:, 0] -= 1
        whitener[size:] = solve_triangular(factor[:rank, :rank], whitener[size:], lower=True)
        self.whitener = whitener
        self.landmarks = np.append(self.landmarks, candidates[kept])
