"""Skip the parts of an RBF product whose rows lie too far apart to count.

With a large gamma, or categories that set rows far apart, most kernel values are below float64's
rounding. A k-d tree cuts the data into leaves, and the rows of a leaf meet only the centres of the
leaves whose bounding boxes are near its own (Gray and Moore, 2001).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from widemargin.arrays import sample_of
from widemargin.engines.base import Indices, Matvec
from widemargin.engines.cpu.fused import FusedEngine
from widemargin.engines.heuristics import EngineHeuristics
from widemargin.kernels import RBF, MetricKernel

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
# Each call has overhead, so leaves with similar neighbours are joined into this many groups.
N_GROUPS = 40


@dataclass(frozen=True, eq=False)
class Partition:
    """Each row's leaf and group of leaves, and whether each group is near each leaf."""

    leaf: np.ndarray
    group: np.ndarray
    is_near: np.ndarray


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
    if sizes @ is_near @ sizes >= MAX_NEAR_FRACTION * len(X) ** 2:
        return None

    order = np.lexsort(is_near.T)
    group_of_leaf = np.empty(len(leaves), np.int16)
    group_of_leaf[order] = (np.cumsum(sizes[order]) - sizes[order]) * N_GROUPS // len(X)
    group_is_near = np.zeros((N_GROUPS, len(leaves)), bool)
    np.logical_or.at(group_is_near, group_of_leaf, is_near)
    return Partition(leaf_of_row, group_of_leaf[leaf_of_row], group_is_near)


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
        plain = super().matvec
        members = cache(lambda partition: _members(partition.group[rows]))

        def matvec(centres: Indices, coefficients: np.ndarray, float64: bool) -> np.ndarray:
            is_small = len(rows) * len(centres) < self.heuristics.smallest_pruned_product
            if is_small or self.row_data is not self.centre_data or self.partition is None:
                return plain(rows, centres, coefficients, float64)
            sums = np.zeros(len(rows))
            is_near = self.partition.is_near[:, self.partition.leaf[centres]]
            for own, near in zip(members(self.partition), is_near, strict=False):
                if len(own) and near.any():
                    sums[own] = plain(rows[own], centres[near], coefficients[near], float64)
            return sums

        return matvec


def _members(groups: np.ndarray) -> list[np.ndarray]:
    """Return the positions that are in each group."""
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
