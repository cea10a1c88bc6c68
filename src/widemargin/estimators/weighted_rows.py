"""The training rows as the solver sees them: none of weight 0, and duplicates merged."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from widemargin.compiled.duplicates import split_among_duplicates
from widemargin.engines import PRECOMPUTED, Data, Engine, LocalData
from widemargin.estimators.outputs import Outputs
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


class WeightedRows:
    """The distinct training rows and their weights. A merged duplicate has a weight of 0.

    Attributes
    ----------
    rows : ndarray
        The rows that take part.
    targets, weights : ndarray of shape (n_rows,)
    unmerged_weights : ndarray of shape (n_rows,)
        The weights before merging.
    """

    def __init__(self, engine: Engine, targets: np.ndarray, weights: np.ndarray | None) -> None:
        self.targets = targets
        self.unmerged_weights = np.ones(len(targets)) if weights is None else weights
        self._first = engine.find_duplicates(targets)
        self.weights = self.merge(self.unmerged_weights)
        self.rows = (self.weights > 0).nonzero()[0]

    def part(self, rows: np.ndarray) -> WeightedRows:
        """Return the training set of some of `self.rows`, with their duplicates."""
        part, chosen = copy.copy(self), np.zeros(len(self.targets), bool)
        chosen[rows] = True
        part.rows, part.weights = chosen.nonzero()[0], self.weights * chosen
        part.unmerged_weights = self.unmerged_weights * chosen[self.firsts(np.arange(len(chosen)))]
        return part

    def centred_targets(self) -> tuple[np.ndarray, float]:
        """Return the targets of `rows` minus their median, which saves digits, and that median."""
        y = self.targets[self.rows]
        median = np.partition(y, len(y) // 2)[len(y) // 2]
        return y - median, median

    def merge(self, values: np.ndarray) -> np.ndarray:
        """Sum a value of each row onto the first of its duplicates."""
        return values if self._first is None else np.bincount(self._first, values, len(values))

    def firsts(self, rows: np.ndarray) -> np.ndarray:
        """Return the first duplicate of each of `rows`, which holds their merged weight."""
        return rows if self._first is None else self._first[rows]

    def split_among_duplicates(self, outputs: Outputs) -> Outputs:
        """Split coefficients among the duplicates of their rows, up to each one's weight × the cap.

        Duplicates fill one after another, which keeps the support vectors few.
        """
        if self._first is None:
            return outputs
        capacity, counts = np.bincount(self._first)[outputs.rows].sum(), outputs.n_support.copy()
        rows, parts = np.empty(capacity, np.intp), np.empty(capacity)
        following = np.full_like(self._first, -1)
        given = outputs.rows, outputs.coefficients, outputs.caps, counts
        total = split_among_duplicates(
            self._first, self.unmerged_weights, self.weights, *given, following, rows, parts
        )
        return outputs._replace(rows=rows[:total], coefficients=parts[:total], n_support=counts)
