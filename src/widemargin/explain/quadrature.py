"""Shapley values of  Σ coefficient × exp(−Σ rate × distance),  by the quadrature that
`compiled/attribution.py` derives.

Work is cut by its size alone and summed in a fixed order, so the thread count changes no bit.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import roots_legendre

from widemargin.arrays import to_dense
from widemargin.compiled.attribution import WORK, Buffers, Factors, Rules, add_shares
from widemargin.compiled.metrics import SQEUCLIDEAN
from widemargin.compiled.vectors import VECTOR_BYTES
from widemargin.runtime import parallel_map, scratch

# Where a shorter rule than the exact one is used, each Shapley value is within this of the truth.
TOLERANCE = 1e-8
LANES = VECTOR_BYTES // 8
# This many vectors of the rows' factors, and as many of their shares, fill a second-level cache.
CACHED_VECTORS = 2048
# Between so many rows are explained together, and the background's factors serve them all.
FEWEST_ROWS, MOST_ROWS = 4, 32
# One call takes this many background rows, which bounds its table of the players that differ.
BACKGROUND_ROWS = 64
# A task has this many rows × background rows × centres × players, and takes about 10 ms.
TASK_FACTORS = 1 << 22


@dataclass(frozen=True)
class Decay:
    """The kernel 2 ** Σ rates × metrics(x, z), with `owners` the player of each column."""

    metrics: np.ndarray
    rates: np.ndarray
    owners: np.ndarray
    n_players: int

    def shapley(self, centres: Any, coefficients: np.ndarray, X: Any, background: Any) -> Any:
        """Return the Shapley values of Σ coefficients × k(centres, ·): (n_rows, n_players)."""
        size = min(max(CACHED_VECTORS // self.n_players, FEWEST_ROWS), MOST_ROWS)
        n_background = background.shape[0]
        tolerance = max(TOLERANCE / max(np.abs(coefficients).sum(), 1.0), 1e-17)

        def explain(start: int) -> Any:
            rows = X[start : start + size]
            return sum(
                self._sum(
                    centres, coefficients, rows, background[at : at + BACKGROUND_ROWS], tolerance
                )
                for at in range(0, n_background, BACKGROUND_ROWS)
            )

        return np.concatenate(parallel_map(explain, range(0, X.shape[0], size))) / n_background

    def _sum(
        self, centres: Any, coefficients: np.ndarray, X: Any, background: Any, tolerance: float
    ) -> np.ndarray:
        """Sum the shares of a few rows over a few background rows."""
        out = np.zeros((X.shape[0], self.n_players))
        used = (abs(X).sum(axis=0) > 0) | (abs(background).sum(axis=0) > 0)
        columns = np.flatnonzero(used)[np.argsort(self.owners[used], kind="stable")]
        if len(columns) == 0:
            return out
        players, starts = np.unique(self.owners[columns], return_index=True)
        factors = Factors(np.r_[starts, len(columns)], self.metrics[columns], self.rates[columns])
        X, background = (
            np.ascontiguousarray(to_dense(rows[:, columns])) for rows in (X, background)
        )
        differs = np.logical_or.reduceat(X[:, None] != background, starts, axis=2)
        rules = Rules(*_rules(int(differs.sum(axis=2).max())), tolerance)
        size = LANES * (TASK_FACTORS // (differs.size * LANES) + 1)

        def run(start: int) -> np.ndarray:
            block = centres[start : start + size]
            weights = coefficients[start : start + size]
            if not used.all():
                weights = weights * self._from_zero(block, ~used)
            spare = -len(weights) % LANES
            panels = np.ascontiguousarray(
                np.pad(to_dense(block[:, columns].T), [(0, 0), (0, spare)], "edge")
            )
            buffers = _buffers(len(X), len(players))
            weights = np.pad(weights, (0, spare))[None]
            add_shares(factors, rules, X, background, differs, panels, weights, buffers)
            return buffers.shares.sum(axis=1).reshape(len(X), -1)

        out[:, players] = sum(parallel_map(run, range(0, len(coefficients), size)))
        return out

    def _from_zero(self, centres: Any, columns: np.ndarray) -> np.ndarray:
        """Return the factor of the columns that are zero in every row: most, in sparse data."""
        centres = abs(sp.csr_array(centres))
        rates = self.rates * columns
        squared = self.metrics == SQEUCLIDEAN
        return np.exp2(centres.power(2) @ (rates * squared) + centres @ (rates * ~squared))


def _buffers(n_rows: int, n_players: int) -> Buffers:
    vectors = scratch("shapley", ((2 * n_rows + 1 + WORK) * n_players, LANES), np.float64)
    cuts = n_players * np.cumsum([n_rows, n_rows, 1])
    at_rows, shares, at_background, work = np.split(vectors, cuts)
    shares[:] = 0
    return Buffers(at_rows, shares, at_background, work, np.empty(n_players, np.intp))


def _rules(n_players: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rules of 1, 2, 3, … nodes, then by larger steps, up to one that is exact."""
    sizes = [1]
    while 2 * sizes[-1] < n_players:
        sizes.append(max(sizes[-1] + 1, math.floor(1.2 * sizes[-1])))
    return _joined_rules(tuple(sizes))


@cache
def _joined_rules(sizes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nodes, weights = np.concatenate([_legendre(size) for size in sizes], axis=1)
    return np.cumsum([0, *sizes]), (nodes + 1) / 2, weights / 2


_legendre = cache(roots_legendre)
