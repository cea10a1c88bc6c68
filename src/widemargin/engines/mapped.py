"""The CPU engine for kernels that NumPy finishes: maps with no opcode, sums and products."""

from __future__ import annotations

from typing import Any

import numpy as np

from widemargin.engines.base import Engine
from widemargin.engines.tiled import TileEngine
from widemargin.kernels import Kernel
from widemargin.panels import CompiledMap, Rows


class MappedEngine(Engine):
    """Any other kernel: compiled tiles of each leaf, mapped and combined by NumPy."""

    def __init__(self, X: Any, kernel: Kernel) -> None:
        self.kernel, self.n_rows = kernel, X.shape[0]
        self.leaves = [(leaf, leaf.compiled_map()) for leaf in kernel.leaves()]
        self.parts = [TileEngine(X, leaf, known or CompiledMap()) for leaf, known in self.leaves]
        self.own = [part.own for part in self.parts]

    def adopt(self, X: Any) -> list[Rows]:
        return [part.adopt(X) for part in self.parts]

    def _combine(self, tiles: list[np.ndarray]) -> np.ndarray:
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            pairs = zip(self.leaves, tiles, strict=True)
            return self.kernel.combine(
                [tile if known else leaf.map(tile, np) for (leaf, known), tile in pairs]
            )

    def values(self, source: list[Rows], rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        pairs = zip(self.parts, source, strict=True)
        return self._combine([part.values(own, rows, centres) for part, own in pairs])

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self._combine([part.diagonal(rows) for part in self.parts])

    def cost(self, n_rows: int, n_centres: int, precise: bool) -> float:
        return sum(
            part.cost(n_rows, n_centres, True) + 2.0 * n_rows * n_centres for part in self.parts
        )

    def first_copies(self, labels: np.ndarray) -> np.ndarray | None:
        for part in self.parts:  # rows are copies if every leaf finds them so
            first = part.first_copies(labels)
            if first is None:
                return None
            labels = first
        return first
