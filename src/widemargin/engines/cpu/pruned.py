"""Skip the parts of an RBF product whose rows lie too far apart to count.

With a large gamma, or categories that set rows far apart, most kernel values are below float64's
rounding. A k-d tree cuts the data into leaves, and the rows of a leaf meet only the centres of the
leaves whose bounding boxes are near its own (Gray and Moore, 2001).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from widemargin.arrays import sample_of
from widemargin.compiled.packing import Chunks
from widemargin.compiled.parallel import N_THREADS, interruptible_jobs
from widemargin.compiled.products import Leaves, add_near_products
from widemargin.compiled.vectors import padded
from widemargin.engines.base import Indices, Matvec
from widemargin.engines.cpu.fused import FusedEngine
from widemargin.engines.cpu.tiler import PACKING, buffers
from widemargin.engines.heuristics import EngineHeuristics
from widemargin.kernels import RBF, MetricKernel
from widemargin.runtime import scratch

# Smaller kernel values are dropped. The error bound allows for that much anyway.
NEGLIGIBLE = 2.0**-53
# With more features than this, bounding boxes overlap and the tree is slow to build.
MAX_FEATURES = 200
# Pruning pays if it leaves less than this fraction of the kernel values.
MAX_NEAR_FRACTION = 0.3
# Large data gets about this many leaves.
USUAL_LEAVES = 300
# A tree with more leaves than this is not used, since every pair of leaves is compared.
MAX_LEAVES = 1024
# This many rows share a list of near centres. More would span more leaves. It decides the order
# of the sums, so it does not depend on the number of threads.
CHUNK_ROWS = 128


@dataclass(frozen=True, eq=False)
class Partition:
    """Each row's leaf, which leaves are near each other, and what fraction of row pairs are.

    Leaves with similar neighbours have consecutive numbers.
    """

    leaf: np.ndarray
    is_near: np.ndarray
    near_fraction: float


def partition(X: np.ndarray, gamma: float, leaf_rows: int) -> Partition | None:
    """Cut X into leaves, or return None if that would skip too little."""
    leaves = _kd_leaves(X, max(leaf_rows, len(X) // USUAL_LEAVES))
    if leaves is None:
        return None
    leaf_of_row = np.empty(len(X), np.int16)
    for leaf, rows in enumerate(leaves):
        leaf_of_row[rows] = leaf
    lows = np.array([X[rows].min(axis=0) for rows in leaves], np.float64)
    highs = np.array([X[rows].max(axis=0) for rows in leaves], np.float64)
    is_near = np.empty((len(leaves), len(leaves)), bool)
    for leaf in range(len(leaves)):
        gaps = np.maximum(np.maximum(lows - highs[leaf], lows[leaf] - highs), 0)
        is_near[leaf] = gamma * np.square(gaps).sum(axis=1) < -math.log(NEGLIGIBLE)
    sizes = np.bincount(leaf_of_row)
    near_fraction = float(sizes @ is_near @ sizes) / len(X) ** 2
    if near_fraction >= MAX_NEAR_FRACTION:
        return None
    order = np.lexsort(is_near.T)
    renumbered = np.argsort(order).astype(np.int16)[leaf_of_row]
    return Partition(renumbered, np.ascontiguousarray(is_near[np.ix_(order, order)]), near_fraction)


def _kd_leaves(X: np.ndarray, leaf_rows: int) -> list[np.ndarray] | None:
    """Return the rows in each leaf, or None if there are too many leaves."""
    from scipy.spatial import cKDTree

    # Cuts at the midpoint, rather than the median, separate the two values of an indicator.
    tree = cKDTree(X, leafsize=leaf_rows, balanced_tree=False)
    nodes = [tree.tree]
    leaves: list[np.ndarray] = []
    while nodes and len(leaves) <= MAX_LEAVES:
        node = nodes.pop()
        if node.split_dim < 0:
            leaves.append(tree.indices[node.start_idx : node.end_idx])
        else:
            nodes += node.lesser, node.greater
    return None if nodes else leaves


class PrunedEngine(FusedEngine):
    """The engine for an RBF kernel on dense rows, so narrow that most values are negligible."""

    kernel: RBF

    def __init__(self, X: np.ndarray, kernel: RBF, heuristics: EngineHeuristics) -> None:
        super().__init__(X, kernel, heuristics)
        self._X = X

    @staticmethod
    def suits(X: Any, kernel: MetricKernel, heuristics: EngineHeuristics) -> bool:
        """Estimate from a sample whether a tree is worth building."""
        if type(kernel) is not RBF or not isinstance(X, np.ndarray):
            return False
        if len(X) < heuristics.pruned_from or X.shape[1] > MAX_FEATURES:
            return False
        sample = FusedEngine(sample_of(X), kernel, heuristics)
        values = sample.submatrix(sample.all_rows, sample.all_rows)
        return bool(np.mean(values > NEGLIGIBLE) < MAX_NEAR_FRACTION)

    @cached_property
    def partition(self) -> Partition | None:
        return partition(self._X, self.kernel.gamma, self.heuristics.leaf_rows)

    def matvec(
        self, rows: Indices, centres: Indices, coefficients: np.ndarray, float64: bool = True
    ) -> np.ndarray:
        return self.restrict(rows)(centres, coefficients, float64)

    def restrict(self, rows: Indices) -> Matvec:
        plain = partial(super().matvec, rows)

        @cache
        def by_leaf(partition: Partition) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            leaves = partition.leaf[rows]
            order = np.argsort(leaves, kind="stable")
            return order, rows[order], leaves[order]

        def matvec(centres: Indices, coefficients: np.ndarray, float64: bool) -> np.ndarray:
            is_small = len(rows) * len(centres) < self.heuristics.smallest_pruned_product
            if is_small or self.row_data is not self.centre_data or self.partition is None:
                return plain(centres, coefficients, float64)
            order, sorted_rows, leaves = by_leaf(self.partition)
            sums, terms = np.empty(len(rows)), (centres, coefficients, float64)
            sums[order] = self._near_sums(self.partition, sorted_rows, leaves, *terms)
            return sums

        return matvec

    def _near_sums(
        self,
        partition: Partition,
        rows: Indices,
        row_leaves: np.ndarray,
        centres: Indices,
        coefficients: np.ndarray,
        float64: bool,
    ) -> np.ndarray:
        """Return `matvec` for rows that are sorted by leaf."""
        centre_leaves = partition.leaf[centres]
        order = np.argsort(centre_leaves, kind="stable")
        starts = np.searchsorted(centre_leaves[order], np.arange(len(partition.is_near) + 1))
        terms = centres[order], coefficients[order]
        X, _, params = self.tiler.operands(self.row_data, self.centre_data, float64)
        sums = np.zeros((1, padded(len(rows))))
        cost = self.cost(len(rows), PACKING + int(partition.near_fraction * len(centres)), float64)
        for job, start, stop in interruptible_jobs(len(rows), cost, CHUNK_ROWS):
            n_threads = int(job[N_THREADS])
            chunks = Chunks(buffers(params, CHUNK_ROWS, 0, float64, n_threads), n_threads)
            near_centres = scratch("near centres", (n_threads, len(centres)), np.intp)
            near_weights = scratch("near weights", near_centres.shape, np.float64)
            leaves = Leaves(partition.is_near, row_leaves[start:stop], starts)
            room = chunks, near_centres, near_weights
            add_near_products(job, X, rows[start:stop], *terms, leaves, params, *room, sums, start)
        return sums[0, : len(rows)]
