"""Skip the parts of an RBF product that are too far apart to count.

With a large gamma, or categories that set rows far apart, most kernel values are below float64's
rounding. A k-d tree cuts the rows into cells, and each cell meets only the centres of cells whose
bounding boxes are near its own.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from widemargin.engines.cpu.fused import TileEngine
from widemargin.kernels import RBF, MetricKernel
from widemargin.runtime import parallel_map, thread_budget

NEGLIGIBLE = 2.0**-53  # a kernel value that is dropped: within what `rounding` allows for anyway
FEWEST_ROWS = 20_000  # below, the Python for each cell costs what skipping saves
MOST_FEATURES = 200  # beyond, bounding boxes overlap and the tree is slow to build
MOST_NEAR = 0.3  # share of the kernel values that are left, up to which cells pay
CELL_ROWS, MOST_CELLS = 256, 1024  # small enough to part rare categories, few enough to compare
POOLS = 40  # calls for each product
SMALLEST_PRODUCT = 4e6  # kernel values

Product = Callable[[np.ndarray, np.ndarray, np.ndarray, bool], np.ndarray]


class Cells:
    """Each row's cell and pool of cells, and which cells are near each pool."""

    def __init__(self, of_row: np.ndarray, near_cells: np.ndarray) -> None:
        # Each call costs Python, so cells with like neighbours are pooled.
        order = np.lexsort(near_cells.T)
        sizes, pool = np.bincount(of_row)[order], np.empty(len(order), np.int16)
        pool[order] = (np.cumsum(sizes) - sizes) * POOLS // len(of_row)
        self.cell, self.pool = of_row, pool[of_row]
        self.near = np.zeros((POOLS, len(order)), bool)
        np.logical_or.at(self.near, pool, near_cells)

    @classmethod
    def cut(cls, X: np.ndarray, gamma: float) -> Cells | None:
        """Return the cells of X, or None if they would skip too little."""
        from scipy.spatial import cKDTree

        # Cuts at the midpoint, not the median, part the two values of an indicator.
        tree = cKDTree(X, leafsize=max(CELL_ROWS, len(X) // 300), balanced_tree=False)
        nodes = [tree.tree]
        leaves: list[np.ndarray] = []
        while nodes and len(leaves) <= MOST_CELLS:
            node = nodes.pop()
            if node.split_dim < 0:
                leaves.append(tree.indices[node.start_idx : node.end_idx])
            else:
                nodes += node.lesser, node.greater
        if nodes:
            return None
        of_row, (low, high) = np.empty(len(X), np.int16), np.empty((2, len(leaves), X.shape[1]))
        for cell, rows in enumerate(leaves):
            of_row[rows], low[cell], high[cell] = cell, X[rows].min(axis=0), X[rows].max(axis=0)
        gaps = (
            np.maximum(np.maximum(low - top, bottom - high), 0)
            for bottom, top in zip(low, high, strict=True)
        )
        near = np.array([gamma * np.square(gap).sum(axis=1) < -np.log(NEGLIGIBLE) for gap in gaps])
        shares = np.bincount(of_row) / len(X)
        return cls(of_row, near) if (np.outer(shares, shares) * near).sum() < MOST_NEAR else None

    def product(
        self,
        plain: Product,
        rows: np.ndarray,
        centres: np.ndarray,
        coefficients: np.ndarray,
        precise: bool,
    ) -> np.ndarray:
        """Return what the `plain` product would, calling it for each pool and its near centres."""
        if len(rows) * len(centres) < SMALLEST_PRODUCT:
            return plain(rows, centres, coefficients, precise)
        pools, cells, out = self.pool[rows], self.cell[centres], np.zeros(len(rows))
        order, counts = np.argsort(pools, kind="stable"), np.bincount(pools)
        ends = np.cumsum(counts)

        def add(pool: int) -> None:
            members = order[ends[pool] - counts[pool] : ends[pool]]
            if len(near := self.near[pool][cells].nonzero()[0]):
                with thread_budget(1):
                    out[members] = plain(rows[members], centres[near], coefficients[near], precise)

        parallel_map(add, counts.nonzero()[0].tolist())
        return out


class LocalisedEngine(TileEngine):
    """An RBF kernel on dense rows that is so narrow that most of its values are negligible."""

    def __init__(self, X: np.ndarray, kernel: RBF) -> None:
        super().__init__(X, kernel, kernel.compiled_map())
        self._cut = partial(Cells.cut, X, kernel.gamma)

    @staticmethod
    def suits(X: Any, kernel: MetricKernel) -> bool:
        if type(kernel) is not RBF or not isinstance(X, np.ndarray):
            return False
        if len(X) < FEWEST_ROWS or X.shape[1] > MOST_FEATURES:
            return False
        return bool(np.mean(kernel(X[:: len(X) // 100]) > NEGLIGIBLE) < MOST_NEAR)

    @cached_property
    def _cells(self) -> Cells | None:
        return self._cut()

    def product(
        self, rows: np.ndarray, centres: np.ndarray, coefficients: np.ndarray, precise: bool
    ) -> np.ndarray:
        if self._cells is None:
            return super().product(rows, centres, coefficients, precise)
        return self._cells.product(super().product, rows, centres, coefficients, precise)
