"""The CPU engine for any kernel object: maps with no opcode, and products of kernels.

The tiles of the kernel's leaves are written one under another. The remaining maps and their
combination then run as one compiled program, or in NumPy if they cannot be traced.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from widemargin.compiled.products import Coefficients
from widemargin.engines import costs
from widemargin.engines.base import Engine, Indices, as_sparse
from widemargin.engines.cpu.fused import TiledEngine
from widemargin.engines.cpu.leaves import Leaf, LeafRows
from widemargin.engines.cpu.prepared import PreparedRows
from widemargin.engines.cpu.rounding import FLOAT32_UNIT, SAFE_SCALE
from widemargin.engines.cpu.tracer import Program
from widemargin.engines.heuristics import EngineHeuristics
from widemargin.engines.padding import padded, staggered
from widemargin.kernels import Kernel
from widemargin.runtime import checkpoint, parallel_map, scratch, spans

# The rows of a program's registers stay in the first-level cache at this width.
TILE_WIDTH = 512
# A tile of this many bytes stays in the second-level cache, yet is long enough to hide Python.
TILE_BYTES = 1 << 20
# From this many nanoseconds a value, tiles are twice as large. Packing rows less often then gains
# more than staying in cache.
COSTLY_VALUE = 2.0

Side = Sequence[LeafRows]


class CompositeEngine(TiledEngine):
    """Any kernel object, on dense or sparse rows."""

    row_data: Side
    centre_data: Side

    def __init__(self, X: Any, kernel: Kernel, heuristics: EngineHeuristics) -> None:
        self.kernel = kernel
        self.heuristics = heuristics
        self.n_rows = X.shape[0]
        self.leaves = [Leaf(leaf, X, heuristics) for leaf in kernel.leaves()]
        self.row_data = self.centre_data = [leaf.training_rows for leaf in self.leaves]
        self.program = Program.trace(self._combine, len(self.leaves))
        self.has_float32 = self.program is not None
        maps = self.program.cost if self.program else costs.NUMPY_LEAF * len(self.leaves)
        self._value_cost = sum(leaf.tiler.cost(False) for leaf in self.leaves) + maps
        costly = any(
            leaf.tiler.cost(True) > COSTLY_VALUE or leaf.layout.n_rare for leaf in self.leaves
        )
        self._tile_bytes = TILE_BYTES * (2 if costly else 1)

    def _prepare(self, X: Any) -> Side:
        return [leaf.prepare(X) for leaf in self.leaves]

    def _write(self, rows: Indices, centres: Indices, out: np.ndarray) -> None:
        float64 = out.dtype == np.float64 or not self.has_float32
        stay_packed = self._stays_packed(rows, centres)
        width = len(centres) if stay_packed else TILE_WIDTH
        height = self._tile_height(len(centres), float64)

        def write(corner: tuple[int, int]) -> None:
            top, left = corner
            some_rows, some_centres = rows[top : top + height], centres[left : left + width]
            shape = len(some_rows), len(some_centres)
            sides = (
                self.row_data,
                some_rows,
                self.centre_data,
                None if stay_packed else some_centres,
            )
            buffer = self._leaf_tiles(*sides, shape[1], float64)
            if self.program:
                tile = self.program.apply(buffer, *shape)
            else:
                tiles = buffer.reshape(len(self.leaves), shape[0], -1)[..., : shape[1]]
                tile = self._combine(tiles, np)
            refuse_infinite(self.kernel, tile)  # The compiled solver must never see NaN.
            out[top : top + shape[0], left : left + shape[1]] = tile

        corners = product(range(0, len(rows), height), range(0, len(centres), width))
        parallel_map(write, list(corners))

    def matmat(
        self, rows: Indices, centres: Indices, coefficients: Coefficients, float64: bool = True
    ) -> np.ndarray:
        if self._has_few_rows(rows, centres):
            sums = self._matmat_of_few_rows(rows, centres, coefficients, True)
        elif self.program is None or len(rows) == 0:
            sums = super().matmat(rows, centres, coefficients)
        else:
            sums = self._compiled_matmat(self.program, rows, centres, coefficients, float64)
        refuse_infinite(self.kernel, sums)
        return sums

    def _compiled_matmat(
        self,
        program: Program,
        rows: Indices,
        centres: Indices,
        coefficients: Coefficients,
        float64: bool,
    ) -> np.ndarray:
        """Sum tiles of K' as the program makes them, so that the rows take the vector lanes."""
        rows, centres = np.ascontiguousarray(rows), np.ascontiguousarray(centres)
        indptr, outputs, data = _by_centre(coefficients, len(centres))
        sums = np.zeros((len(coefficients.indptr) - 1, padded(len(rows))))

        def add(span: tuple[int, int]) -> None:
            for left in range(*span, TILE_WIDTH):
                some = rows[left : min(left + TILE_WIDTH, span[1])]
                height = self._tile_height(len(some), float64)
                for top in range(0, len(centres), height):
                    checkpoint()
                    sides = self.centre_data, centres[top : top + height], self.row_data, some
                    buffer = self._leaf_tiles(*sides, len(some), float64)
                    weights = indptr[top : top + height + 1], outputs, data
                    program.add_sums(buffer, len(some), weights, sums, left)

        # Each row adds its centres one by one, so no cut changes a bit of its sum.
        cost = self.cost(len(rows), len(centres), float64)
        parallel_map(add, spans(len(rows), cost, TILE_WIDTH // 2))
        return sums[:, : len(rows)].T

    def _tile_height(self, n_columns: int, float64: bool) -> int:
        return self._tile_bytes // (8 if float64 else 4) // padded(min(n_columns, TILE_WIDTH))

    def _leaf_tiles(
        self,
        X: Side,
        rows: Indices,
        Z: Side,
        centres: Indices | None,
        width: int,
        float64: bool,
    ) -> np.ndarray:
        """Return this thread's buffer with the leaves' tiles, above the program's spare rows."""
        height = len(rows)
        n_spare = len(self.program.steps) if self.program else 0
        shape = len(self.leaves) * height + n_spare, staggered(width)
        buffer = scratch("leaf tiles", shape, np.float64 if float64 else np.float32)
        for i, leaf in enumerate(self.leaves):
            leaf.write(X[i], rows, Z[i], centres, buffer[i * height : (i + 1) * height])
        return buffer

    def _combine(self, tiles: Iterable[Any], xp: Any) -> Any:
        """Return the kernel's values from its leaves' tiles."""
        with np.errstate(all="ignore"):  # The result is checked instead.
            pairs = zip(self.leaves, tiles, strict=True)
            return self.kernel.combine([leaf.finish(tile, xp) for leaf, tile in pairs])

    @cached_property
    def _diagonal(self) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            tiles = [
                leaf.tiler.map.apply(leaf.tiler.training_rows.metric_with_itself())
                for leaf in self.leaves
            ]
        return self._combine(tiles, np)

    def error_bound(self, float64: bool) -> float:
        if float64:
            return super().error_bound(True)
        return self._own_bound if self.row_data is self.centre_data else self._float32_bound()

    @cached_property
    def _own_bound(self) -> float:
        return self._float32_bound()

    def _float32_bound(self) -> float:
        """Sums, products and multiples grow with their operands, so they carry bounds along."""
        if self.program is None:
            return math.inf
        sides = zip(self.leaves, self.row_data, self.centre_data, strict=True)
        sizes, errors = np.array([leaf.float32_bounds(X, Z) for leaf, X, Z in sides]).T
        with np.errstate(all="ignore"):
            size = float(self.kernel.combine(sizes))
            worst = float(self.kernel.combine(sizes + errors))
        constants = np.abs(self.program.constants[self.program.constants != 0])
        scales = np.r_[constants, sizes, size, worst]
        if not ((scales > 1 / SAFE_SCALE) & (scales < SAFE_SCALE)).all():
            return math.inf
        return worst - size + FLOAT32_UNIT * size * (1 + len(sizes))

    def cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        return n_rows * n_centres * self._value_cost * (costs.FLOAT64_FACTOR if float64 else 1)

    def find_duplicates(self, labels: np.ndarray) -> np.ndarray | None:
        return common_duplicates([leaf.tiler.training_rows for leaf in self.leaves], labels)


def refuse_infinite(kernel: Kernel, values: np.ndarray) -> None:
    if not math.isfinite(np.einsum("ij->", values)) and not np.isfinite(values).all():
        raise ValueError(
            f"The values of {kernel!r} are not finite on these rows. Scale the features, "
            "for example with StandardScaler."
        )


def common_duplicates(
    judges: Sequence[Engine | PreparedRows], labels: np.ndarray
) -> np.ndarray | None:
    """Return `find_duplicates` for the rows that every judge finds equal."""
    for judge in judges:
        first = judge.find_duplicates(labels)
        if first is None:
            return None
        labels = first
    return labels


def _by_centre(coefficients: Coefficients, n_centres: int) -> tuple[np.ndarray, ...]:
    """Return the three arrays of the coefficients in CSR form."""
    if len(coefficients.indptr) == 2 and len(coefficients.data) == n_centres:
        return np.arange(n_centres + 1), np.zeros(n_centres, np.intp), coefficients.data
    matrix = as_sparse(coefficients, n_centres).tocsr()
    return matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp), matrix.data
