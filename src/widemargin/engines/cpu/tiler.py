"""Run the compiled tiles over threads.

A product is always cut by rows, and each row sums its centres in a fixed order, so the number of
threads changes no bit of a result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.compiled.gather import mirror
from widemargin.compiled.kernel_rows import ROWS_AT_ONCE, RowSource
from widemargin.compiled.metrics import CODES
from widemargin.compiled.packing import KernelParams, PackedRows
from widemargin.compiled.products import Coefficients, add_products, write_submatrix
from widemargin.compiled.tiles import DECAY, TILE_HEIGHT
from widemargin.engines import costs
from widemargin.engines.cpu.layout import plan_layout
from widemargin.engines.cpu.prepared import PreparedRows
from widemargin.engines.heuristics import EngineHeuristics
from widemargin.engines.padding import LANES, padded, staggered
from widemargin.kernels.maps import CompiledMap
from widemargin.runtime import aligned, parallel_map, scratch, spans, thread_count

# A chunk of packed rows takes this many bytes, which lie well inside a second-level cache, and has
# at most this many rows.
CHUNK_BYTES = 1 << 16
CHUNK_ROWS = 512
# A chunk with rare columns has this many rows. Fewer would make most postings too short to pay.
INDEXED_ROWS = 1024
# Packing a row takes about as long as its values against this many others.
PACKING = 8
# A distance is not expanded if the longest row's kernel value with zero is under 2 to minus this.
# Longer rows would lose too many digits.
LARGEST_EXPANDED_EXPONENT = 100
# A symmetric matrix is computed in strips of this many columns, from the top to the diagonal.
STRIP_COLUMNS = 128
# All centres stay packed between calls if that takes at most this many values, or twice their own.
KEPT_PACKED = 1 << 23
# A working set that SMO computes kernel rows from must stay in cache, so it has at most this many
# packed values.
LAZY_VALUES = 1 << 21

_NO_POSTINGS = np.empty(0, np.uint32)


class Tiler:
    """A compiled map of a base metric, between matrices in the layout that suits X.

    Attributes
    ----------
    training_rows : PreparedRows
        X in that layout.
    expanded : bool
        Whether a squared distance is taken as ‖x‖² + ‖z‖² − 2 x·z in the dense columns too.
    """

    def __init__(
        self,
        X: Any,
        metric: str,
        scalar_map: CompiledMap,
        shift: bool,
        steepness: float,
        heuristics: EngineHeuristics,
    ) -> None:
        layout, self.training_rows = plan_layout(X, metric, shift, steepness, heuristics)
        self.layout = layout
        self.map = scalar_map
        self.heuristics = heuristics
        exponent = -scalar_map.scale * self.training_rows.largest_squared_length
        is_rbf = metric == "sqeuclidean" and scalar_map.opcode == DECAY
        would_pay = layout.sparse or layout.n_dense >= heuristics.expanded_from
        self.expanded = bool(is_rbf and would_pay and exponent < LARGEST_EXPANDED_EXPONENT)
        columns = layout.sparse, self.expanded, layout.first_rare, layout.n_rare
        self.params = KernelParams(CODES[metric], *columns, *scalar_map)
        self.max_lazy_rows = LAZY_VALUES // (layout.first_rare + 1)
        entries = layout.mean_frequent_entries if layout.sparse else None
        matches = layout.mean_rare_matches if layout.n_rare else None
        self._cost = costs.tile_value(metric, self.expanded, layout.n_dense, entries, matches)
        self._kept: dict[bool, list[tuple[int, np.ndarray, PackedRows]]] = {}

    def cost(self, float64: bool) -> float:
        """Estimate the nanoseconds of one kernel value."""
        return self._cost * (costs.FLOAT64_FACTOR if float64 else 1)

    def row_source(self, rows: np.ndarray, size: int, float64: bool) -> RowSource:
        """Return what SMO needs to compute the kernel rows of any `size` of X's `rows`."""
        packed = self._buffer(self.training_rows, rows, size, float64)
        return RowSource(self.training_rows.matrix(float64, self.expanded), self.params, packed)

    def matmat(
        self,
        row_data: PreparedRows,
        rows: np.ndarray,
        centre_data: PreparedRows,
        centres: np.ndarray,
        coefficients: Coefficients,
        float64: bool,
    ) -> np.ndarray:
        """Return K[rows, centres] @ coefficients. The rows take the vector lanes."""
        X = row_data.matrix(float64, self.expanded)
        Z = centre_data.matrix(float64, self.expanded)
        rows, centres = np.ascontiguousarray(rows), np.ascontiguousarray(centres)
        sums = np.zeros((len(coefficients.indptr) - 1, padded(len(rows))))
        rare_shape = (TILE_HEIGHT, staggered(INDEXED_ROWS)) if self.layout.n_rare else (0, 0)

        def add(span: tuple[int, int]) -> None:
            some = rows[span[0] : span[1]]
            packed = self._chunk_buffer(row_data, some, float64)
            rare = scratch("rare", rare_shape, X.dense.dtype)
            buffers = packed, rare, np.empty(len(sums), np.intp), np.empty((len(sums), 3), np.intp)
            add_products(X, some, Z, centres, coefficients, self.params, *buffers, sums, span[0])

        if len(rows):
            parallel_map(add, self._tasks(len(rows), len(centres), float64))
        return sums[:, : len(rows)].T

    def write(
        self,
        row_data: PreparedRows,
        rows: np.ndarray,
        centre_data: PreparedRows,
        centres: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Write K[rows, centres] into the top left of `out`. The centres take the vector lanes."""
        float64 = out.dtype == np.float64
        X = row_data.matrix(float64, self.expanded)
        Z = centre_data.matrix(float64, self.expanded)

        def write_columns(span: tuple[int, int], n_rows: int = len(rows)) -> None:
            some = centres[span[0] : span[1]]
            packed = self._chunk_buffer(centre_data, some, float64)
            write_submatrix(X, rows[:n_rows], Z, some, self.params, packed, False, out, span[0])

        def write_strip(start: int) -> None:
            stop = min(start + STRIP_COLUMNS, len(rows))
            write_columns((start, stop), stop)
            mirror(out, np.arange(start), start, stop)

        costly = self.cost(float64) >= self.heuristics.mirrored_from and not self.layout.n_rare
        if costly and X is Z and len(rows) > STRIP_COLUMNS and np.array_equal(rows, centres):
            parallel_map(write_strip, range(0, len(rows), STRIP_COLUMNS)[::-1])
        else:
            parallel_map(write_columns, self._tasks(len(centres), len(rows), float64))

    def write_against_all(self, row_data: PreparedRows, rows: np.ndarray, out: np.ndarray) -> None:
        """`write` a few rows against all of X. Packing would be most of that, so it is kept."""
        float64 = out.dtype == np.float64
        centre_data, n_centres = self.training_rows, len(self.training_rows)
        parts = self._kept.get(float64, [])
        is_packed = bool(parts)
        if not is_packed:
            centres = np.arange(n_centres)
            stored = centre_data.float64.dense.size + centre_data.float64.values.size
            if n_centres * self.layout.first_rare > max(KEPT_PACKED, 2 * stored):
                return self.write(row_data, rows, centre_data, centres, out)
            cost = n_centres * ROWS_AT_ONCE * self.cost(float64)
            for start, stop in spans(n_centres, cost, LANES):
                some = centres[start:stop]
                packed = self._buffer(centre_data, some, len(some), float64, _fresh)
                parts.append((start, some, packed))
        X = row_data.matrix(float64, self.expanded)
        Z = centre_data.matrix(float64, self.expanded)

        def write_columns(part: tuple[int, np.ndarray, PackedRows]) -> None:
            left, some, packed = part
            write_submatrix(X, rows, Z, some, self.params, packed, is_packed, out, left)

        parallel_map(write_columns, parts)
        self._kept[float64] = parts

    def _tasks(self, n_packed: int, n_others: int, float64: bool) -> list[tuple[int, int]]:
        """Cut the packed side into tasks of whole vectors, or of whole chunks for an index."""
        cost = n_packed * (n_others + PACKING) * self.cost(float64)
        tasks = spans(n_packed, cost, LANES)
        if self.layout.n_rare == 0 or len(tasks) == 1:
            return tasks
        threads = thread_count()
        n_chunks = -(-n_packed // (threads * INDEXED_ROWS)) * threads
        return spans(n_packed, cost, padded(-(-n_packed // n_chunks)))

    def _chunk_buffer(self, data: PreparedRows, rows: np.ndarray, float64: bool) -> PackedRows:
        """Return this thread's buffer for packing the `rows` a chunk at a time."""
        row_bytes = (8 if float64 else 4) * (self.layout.first_rare + 1)
        size = INDEXED_ROWS if self.layout.n_rare else min(CHUNK_BYTES // row_bytes, CHUNK_ROWS)
        return self._buffer(data, rows, min(max(size, 1), len(rows)), float64)

    def _buffer(
        self,
        data: PreparedRows,
        rows: np.ndarray,
        count: int,
        float64: bool,
        allocate: Callable[..., np.ndarray] = scratch,
    ) -> PackedRows:
        """Return a buffer for any `count` of the `rows`."""
        dtype, lanes = (np.float64, LANES // 2) if float64 else (np.float32, LANES)
        n_panels = -(-count // lanes)
        panels = allocate("panels", (n_panels, self.layout.first_rare + 1, lanes), dtype)
        if self.layout.n_rare == 0:
            return PackedRows(panels, _NO_POSTINGS, _NO_POSTINGS, panels[0, 0, :0])
        n_postings = data.most_rare_entries(rows, padded(count))
        return PackedRows(
            panels,
            allocate("posting indptr", (self.layout.n_rare + 1,), np.uint32),
            allocate("posting rows", (n_postings,), np.uint32),
            allocate("posting values", (n_postings,), dtype),
        )


def _fresh(_: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return aligned(shape, dtype)
