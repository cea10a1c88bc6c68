"""The training rows as the solver sees them: none of weight 0, and copies merged into weights."""

from __future__ import annotations

import numpy as np

from widemargin.engines import Engine


class Sample:
    """Distinct weighted rows. Arrays are indexed by the caller's rows; a merged copy weighs 0.

    Attributes
    ----------
    rows : ndarray
        The rows that take part.
    targets, weights : ndarray of shape (n_rows,)
    """

    def __init__(self, engine: Engine, targets: np.ndarray, weights: np.ndarray | None) -> None:
        self.targets = targets
        self._own_weights = np.ones(len(targets)) if weights is None else weights
        self._first = engine.first_copies(targets)
        self.weights = self.merge(self._own_weights)
        self.rows = self.weights.nonzero()[0]

    def merge(self, values: np.ndarray) -> np.ndarray:
        """Sum a value of each row onto the first of its copies."""
        return values if self._first is None else np.bincount(self._first, values, len(values))

    def spread(
        self, rows: np.ndarray, coefficients: np.ndarray, caps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Share coefficients among the copies of their rows, up to each one's weight × `caps`.

        Copies fill one after another, which keeps the support vectors few. Returns, for each share,
        the position of its coefficient in the input, its row and its value.
        """
        sources = np.arange(len(rows))
        if self._first is None:
            return sources, rows, coefficients
        wanted = np.zeros(len(self._first), bool)
        wanted[rows] = True
        copies = np.flatnonzero(wanted[self._first] & (self._own_weights > 0))
        copies = copies[np.argsort(self._first[copies], kind="stable")]
        starts, ends = (
            np.searchsorted(self._first[copies], rows, side) for side in ("left", "right")
        )
        counts = ends - starts
        sources = np.repeat(sources, counts)
        at = np.arange(len(sources)) + (ends - np.cumsum(counts))[sources]
        weights = self._own_weights[copies]
        before = np.cumsum(weights) - weights
        size, cap = np.abs(coefficients)[sources], caps[sources]
        room = cap * weights[at]
        left = size - cap * (before[at] - before[starts][sources])
        full = (left >= room * (1 - 1e-12)) | (
            size >= cap * self.weights[rows][sources] * (1 - 1e-12)
        )
        shares = np.where(full, room, np.where(left > 1e-12 * size, left, 0.0))
        kept = shares.nonzero()[0]
        return sources[kept], copies[at[kept]], np.copysign(shares, coefficients[sources])[kept]
