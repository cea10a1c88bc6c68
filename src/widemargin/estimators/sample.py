"""The training rows as the solver sees them: none of weight 0, and copies merged into weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from widemargin.engines import PRECOMPUTED, Data, Engine, LocalData
from widemargin.estimators.parameters import is_function


def overwrite_unweighted(data: Data, weights: np.ndarray | None, kernel: Any) -> Data:
    """Return the data with copies of other rows in place of those of weight 0.

    Such a row often holds a sentinel like 1e9, which would set the engine's bounds on rounding.
    """
    if weights is None or weights.all() or not isinstance(data, LocalData):
        return data
    if is_function(kernel) or kernel == PRECOMPUTED:
        return data
    rows, unweighted = np.arange(data.n_rows), weights == 0
    rows[unweighted] = np.resize(rows[~unweighted], np.count_nonzero(unweighted))
    return LocalData(data.take(rows))


class Sample:
    """Distinct weighted rows. Arrays are indexed by the caller's rows; a merged copy weighs 0.

    Attributes
    ----------
    rows : ndarray
        The rows that take part.
    targets, weights : ndarray of shape (n_rows,)
    own_weights : ndarray of shape (n_rows,)
        The weights before merging.
    """

    def __init__(self, engine: Engine, targets: np.ndarray, weights: np.ndarray | None) -> None:
        self.targets = targets
        self.own_weights = np.ones(len(targets)) if weights is None else weights
        self._first = engine.first_copies(targets)
        self.weights = self.merge(self.own_weights)
        self.rows = self.weights.nonzero()[0]

    def merge(self, values: np.ndarray) -> np.ndarray:
        """Sum a value of each row onto the first of its copies."""
        return values if self._first is None else np.bincount(self._first, values, len(values))

    def firsts(self, rows: np.ndarray) -> np.ndarray:
        """Return the row that stands for each of `rows`."""
        return rows if self._first is None else self._first[rows]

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
        copies = np.flatnonzero(wanted[self._first] & (self.own_weights > 0))
        copies = copies[np.argsort(self._first[copies], kind="stable")]
        starts, ends = (
            np.searchsorted(self._first[copies], rows, side) for side in ("left", "right")
        )
        counts = ends - starts
        sources = np.repeat(sources, counts)
        at = np.arange(len(sources)) + (ends - np.cumsum(counts))[sources]
        weights = self.own_weights[copies]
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
