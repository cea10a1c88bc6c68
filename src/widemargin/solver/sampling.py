"""Random subsamples, for every part of the package that fits a few rows before it fits all.

Each row draws a key once: a uniform number divided by the row's weight. The subsample of size m is
the m rows with the smallest keys, so a larger subsample contains every smaller one. This is
priority sampling (Duffield, Lund and Thorup, 2007): if τ is the smallest key left out, a row was
taken with probability min(1, weight × τ), and can stand for the inverse of that many rows.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from widemargin.solver.problem import DualProblem, starts_a_row

# A subsample keeps this many rows of a rare class, enough to put several into each of five folds.
MIN_PER_CLASS = 40
# Each subsample is this many times as large as the last. Where time grows with the square of the
# rows, all the earlier ones together then add under a tenth to the work.
GROWTH = 4

_GOLDEN_RATIO = 0.6180339887498949


def subsample_sizes(first: int, n_rows: int) -> list[int]:
    """Return the sizes of growing subsamples: `first`, `GROWTH` times that, ..., and `n_rows`.

    A subsample of half the rows or more costs nearly as much as all of them, so it is skipped. For
    example, ``subsample_sizes(1000, 30_000)`` is ``[1000, 4000, 30_000]``.
    """
    sizes = []
    while 2 * first < n_rows:
        sizes.append(first)
        first *= GROWTH
    return [*sizes, n_rows]


class Subsampler:
    """Nested subsamples of the positions in `weights`. A position of weight 0 is never taken.

    `random` is a seed, a ``Generator`` or a ``RandomState``.
    """

    def __init__(
        self, weights: np.ndarray, random: int | np.random.Generator | np.random.RandomState = 0
    ) -> None:
        if isinstance(random, int | np.integer):
            random = np.random.default_rng(random)
        self.weights = weights
        with np.errstate(divide="ignore"):
            self.keys = (1 - random.random(len(weights))) / weights

    def take(self, size: int, strata: Iterable[tuple[np.ndarray, int]] = ()) -> np.ndarray:
        """Return `size` positions in ascending order, and more where a stratum would be short.

        A stratum is an array of positions, and the number of them that must be taken.
        """
        taken = self.keys < _threshold(self.keys, size)
        for positions, minimum in strata:
            keys = self.keys[positions]
            taken[positions[keys < _threshold(keys, minimum)]] = True
        return np.flatnonzero(taken)

    def probabilities(self, taken: np.ndarray) -> np.ndarray:
        """Return the probability with which each position of ``take(size)`` was taken."""
        return np.minimum(self.weights[taken] * _threshold(self.keys, len(taken)), 1)


def class_strata(labels: np.ndarray, minimum: int = MIN_PER_CLASS) -> list[tuple[np.ndarray, int]]:
    """Return a stratum for each distinct label."""
    order = np.argsort(labels, kind="stable")
    starts = np.flatnonzero(labels[order[1:]] != labels[order[:-1]]) + 1
    return [(positions, minimum) for positions in np.split(order, starts)]


def golden_keys(integers: np.ndarray) -> np.ndarray:
    """Return a fixed key in [0, 1) for each integer. Those of any run of integers spread evenly."""
    return integers * _GOLDEN_RATIO % 1


def _threshold(keys: np.ndarray, size: int) -> float:
    """Return the smallest key that a subsample of `size` leaves out."""
    return float(np.partition(keys, size)[size]) if size < len(keys) else np.inf


class ProblemSubsampler:
    """Nested subsamples of a dual problem. The variables of one row are taken together.

    Rows are drawn evenly or, if `balanced`, in proportion to their bounds and so that both signs
    get the same fraction: a rare class or a heavy row is then never missed.
    """

    def __init__(
        self, problem: DualProblem, random: int | np.random.Generator = 0, balanced: bool = True
    ) -> None:
        self.problem = problem
        self._row_of_variable = starts_a_row(problem.rows).cumsum() - 1
        lower, upper = problem.lower, problem.upper
        if balanced:
            sizes = upper / (upper.sum() or 1) + lower / (lower.sum() or 1)
            weights = np.bincount(self._row_of_variable, sizes)
        else:
            weights = np.sign(np.bincount(self._row_of_variable, upper - lower))
        self.n_rows = int(np.count_nonzero(weights))
        self._rows = Subsampler(weights, random)

    def is_whole(self, size: int) -> bool:
        """Return whether `size` rows are half the problem or more, and so not worth subsampling."""
        return 2 * size >= self.n_rows

    def rows(self, size: int) -> np.ndarray:
        """Return `size` of the problem's data rows."""
        first_variables = self._row_of_variable.searchsorted(self._rows.take(size))
        return self.problem.rows[first_variables]

    def take(self, size: int, reweighted: bool = True) -> DualProblem:
        """Return the problem on `size` rows, or the problem itself if `is_whole`.

        If `reweighted`, the bounds grow so that the rows taken stand for those left out.
        """
        if self.is_whole(size):
            return self.problem
        rows = self._rows.take(size)
        factors = np.zeros(len(self._rows.keys))
        factors[rows] = 1 / self._rows.probabilities(rows) if reweighted else 1
        factors = factors[self._row_of_variable]
        variables = np.flatnonzero(factors)
        return self.problem.part(variables).scaled(factors[variables])
