"""Run the compiled tiles on the data in its layout, and on the threads that are idle."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from widemargin.compiled.gram import RowSource
from widemargin.compiled.hybrid import HybridMatrix
from widemargin.compiled.int16 import BEST_INT16
from widemargin.compiled.metrics import CODES
from widemargin.compiled.packing import Chunks, KernelParams, PackedRows
from widemargin.compiled.parallel import N_THREADS, interruptible_jobs
from widemargin.compiled.products import (
    PACK,
    PACK_AND_KEEP,
    PACKED,
    Coefficients,
    add_products,
    write_submatrix,
)
from widemargin.compiled.tiles import DECAY, TILE_HEIGHT
from widemargin.compiled.vectors import LANES, padded, staggered
from widemargin.engines import costs
from widemargin.engines.cpu.int16_rows import Int16Rows, common_step, finest_step, n_words, to_int16
from widemargin.engines.cpu.layout import Layout, PreparedRows, plan_layout
from widemargin.engines.heuristics import EngineHeuristics
from widemargin.kernels.base import CompiledMap
from widemargin.runtime import aligned, scratch

# Packing a row takes about as long as its values against this many others.
PACKING = 8
# Reading a packed row from memory takes as long as its values against this many.
READING = 4
# A distance is not expanded if the longest row's kernel value with zero is under 2 to minus this.
# Longer rows would lose too many digits.
MAX_EXPANDED_EXPONENT = 100
# A symmetric matrix is computed in strips of up to this many columns, down to the diagonal.
STRIP_COLUMNS = 128
# A working set that SMO computes kernel rows from must stay in cache, so it has at most this many
# packed values.
MAX_LAZY_VALUES = 1 << 21
# Rows count as whole numbers if int16 moves them by at most this many roundings of their length,
# as dividing pixels by 255 and shifting them does.
WHOLE_ROUNDINGS = 4
# Int16 serves squared lengths between this and its inverse, whose steps no precision loses.
INT16_SCALE = 1e20

_NOT_MIRRORED = np.empty(0, np.intp)


class Tiler:
    """The driver of the compiled tiles, for one metric and map, in the layout that suits X.

    Attributes
    ----------
    training_rows : PreparedRows
        X in that layout.
    expanded : bool
        Whether a squared distance is taken as ‖x‖² + ‖z‖² − 2 x·z in the dense columns too.
    max_lazy_rows : int
        The largest working set that `row_source` serves.
    may_round : bool
        Whether float32 gives way to int16 for any rows, and not only for whole numbers.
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
        self.expanded = bool(is_rbf and would_pay and exponent < MAX_EXPANDED_EXPONENT)
        columns = layout.sparse, self.expanded, layout.first_rare, layout.n_rare
        self.params = KernelParams(CODES[metric], *columns, *scalar_map)
        self.max_lazy_rows = MAX_LAZY_VALUES // (layout.first_rare + 1)
        entries = layout.mean_frequent_entries if layout.sparse else None
        matches = layout.mean_rare_matches if layout.n_rare else None
        self._cost = costs.tile_value(metric, self.expanded, layout.n_dense, entries, matches)
        self._kept: dict[tuple[bool, bool], KeptCentres] = {}
        is_product = self.expanded or metric in ("dot", "tanimoto")
        is_wide = layout.n_dense + layout.mean_frequent_entries >= heuristics.int16_from
        self._suits_int16 = is_product and is_wide
        self.may_round = False

    def rounded(self) -> Tiler | None:
        """Return a tiler that `may_round`, for an RBF kernel on wide rows that are not whole."""
        if not (self._suits_int16 and self.expanded) or self._int16_form(self.training_rows, False):
            return None
        other = copy.copy(self)
        other.may_round = True
        return other

    def int16_sides(
        self, row_data: PreparedRows, centre_data: PreparedRows, float64: bool
    ) -> tuple[Int16Rows, Int16Rows] | None:
        """Return both sides in int16, if their products are taken in that."""
        enough = self.heuristics.int16_rows
        if not self._suits_int16 or len(row_data) < enough or len(centre_data) < enough:
            return None
        centres = self._int16_form(centre_data, float64)
        rows = centres and self._int16_form(row_data, float64)
        return (rows, centres) if rows and centres else None

    def _int16_form(self, data: PreparedRows, float64: bool) -> Int16Rows | None:
        forms, exact, rounded = data.int16_forms, (float64, False), (float64, True)
        if exact not in forms:
            forms[exact] = self._convert(data, float64, exactly=True)
        if forms[exact] or float64 or not self.may_round:
            return forms[exact]
        if rounded not in forms:
            forms[rounded] = self._convert(data, float64, exactly=False)
        return forms[rounded]

    def _convert(self, data: PreparedRows, float64: bool, exactly: bool) -> Int16Rows | None:
        longest, first_rare = data.largest_squared_length, self.layout.first_rare
        if not 1 / INT16_SCALE < longest < INT16_SCALE:
            return None
        X, finest = data.matrix(True, self.expanded), finest_step(longest, first_rare)
        if not exactly:
            return to_int16(X, first_rare, finest, float64)
        if (step := common_step(X)) is None or step < finest:
            return None
        form = to_int16(X, first_rare, step, float64)
        # An error in a distance matters as it is, and one in a product beside that product.
        lengths = math.sqrt(longest) if self.expanded else np.sqrt(data.squared_lengths)
        allowed = WHOLE_ROUNDINGS * float(np.finfo(form.matrix.dense.dtype).epsneg) * lengths
        return form if (form.residuals <= allowed).all() else None

    def operands(
        self, row_data: PreparedRows, centre_data: PreparedRows, float64: bool
    ) -> tuple[HybridMatrix, HybridMatrix, KernelParams]:
        """Return the two sides in the form that the tiles multiply, and the parameters for it."""
        if (sides := self.int16_sides(row_data, centre_data, float64)) is None:
            X = row_data.matrix(float64, self.expanded)
            return X, centre_data.matrix(float64, self.expanded), self.params
        (X, row_step, *_), (Z, centre_step, *_) = sides
        n_frequent = self.layout.first_rare - self.layout.n_dense
        first_rare, steps = X.dense.shape[1] + n_words(n_frequent, float64), row_step * centre_step
        return X, Z, self.params._replace(first_rare=first_rare, arithmetic=BEST_INT16, steps=steps)

    def cost(self, float64: bool) -> float:
        """Estimate the nanoseconds of one kernel value."""
        return self._cost * (costs.FLOAT64_FACTOR if float64 else 1)

    def row_source(self, rows: np.ndarray, size: int, float64: bool) -> RowSource:
        """Return what SMO needs to compute the kernel rows of any `size` of X's `rows`."""
        n_postings = self.training_rows.max_rare_entries(rows, size) if self.layout.n_rare else 0
        X, _, params = self.operands(self.training_rows, self.training_rows, float64)
        return RowSource(X, params, buffers(params, size, n_postings, float64))

    def against(self, centres: np.ndarray) -> Callable[[np.ndarray, np.ndarray], None]:
        """Return a function that writes K[rows, centres] into `out`, and packs `centres` once.

        It takes `rows` and `out`, and is valid until this thread calls `against` again.
        """
        kept = KeptCentres(self.layout, self.training_rows, centres, borrowed=True)
        return partial(self.write_against, kept, self.training_rows)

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
        X, Z, params = self.operands(row_data, centre_data, float64)
        rows, centres = np.ascontiguousarray(rows), np.ascontiguousarray(centres)
        sums = np.zeros((len(coefficients.indptr) - 1, padded(len(rows))))
        cost = self._cost_of(len(rows), len(centres), float64)
        for job, start, stop in interruptible_jobs(len(rows), cost, LANES):
            some = rows[start:stop]
            chunks = chunk_buffers(params, row_data, some, float64, int(job[N_THREADS]))
            rare_rows = chunks.n_buffers * TILE_HEIGHT if self.layout.n_rare else 0
            rare = scratch("rare", (rare_rows, staggered(INDEXED_ROWS)), X.dense.dtype)
            lists = np.empty((chunks.n_buffers * len(sums), 4), np.intp)
            terms = X, some, Z, centres, coefficients, params
            add_products(job, *terms, chunks, rare, lists, sums, start)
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
        X, Z, params = self.operands(row_data, centre_data, float64)
        costly = self.cost(float64) >= self.heuristics.mirrored_from and not self.layout.n_rare
        mirrors = costly and X is Z and len(rows) > STRIP_COLUMNS and np.array_equal(rows, centres)
        mirrored = np.arange(len(rows)) if mirrors else _NOT_MIRRORED
        largest = STRIP_COLUMNS if mirrors else CHUNK_ROWS
        cost = self._cost_of(len(centres), len(rows), float64)
        for job, start, stop in interruptible_jobs(len(centres), cost, LANES):
            some = centres[start:stop]
            n_threads = int(job[N_THREADS])
            chunks = chunk_buffers(params, centre_data, some, float64, n_threads, largest)
            sides = X, rows, Z, some, params
            write_submatrix(job, *sides, chunks, PACK, mirrored, out, start)

    def write_against(
        self, kept: KeptCentres, row_data: PreparedRows, rows: np.ndarray, out: np.ndarray
    ) -> None:
        """`write` some rows against centres that are packed only once."""
        centre_data, centres, float64 = self.training_rows, kept.centres, out.dtype == np.float64
        if not kept.fit:
            return self.write(row_data, rows, centre_data, centres, out)
        X, Z, params = self.operands(row_data, centre_data, float64)
        chunks = kept.chunks or chunk_buffers(params, centre_data, centres, float64, kept=kept)
        cost = len(centres) * max(len(rows), READING) * self.cost(float64)
        for job, start, stop in interruptible_jobs(len(rows), cost, TILE_HEIGHT):
            sides = X, rows[start:stop], Z, centres, params
            packing = PACKED if kept.chunks else PACK_AND_KEEP
            write_submatrix(job, *sides, chunks, packing, _NOT_MIRRORED, out[start:], 0)
            kept.chunks = chunks

    def write_against_all(self, row_data: PreparedRows, rows: np.ndarray, out: np.ndarray) -> None:
        """`write` a few rows against all of X. Packing would be most of that, so it is kept."""
        float64, data = out.dtype == np.float64, self.training_rows
        form = float64, self.int16_sides(row_data, data, float64) is None
        kept = self._kept.get(form) or KeptCentres(self.layout, data, np.arange(len(data)))
        self.write_against(kept, row_data, rows, out)
        self._kept[form] = kept  # Only now may other threads share it.

    def _cost_of(self, n_packed: int, n_others: int, float64: bool) -> float:
        return n_packed * (n_others + PACKING) * self.cost(float64)


# ---- Buffers for packed rows

# A chunk of packed rows takes at most this many bytes, which lie well inside a second-level cache,
# and has at most this many rows.
CHUNK_BYTES = 1 << 16
CHUNK_ROWS = 512
# The usual and the minimum rows of a chunk with rare columns. Fewer make most postings too short.
INDEXED_ROWS, MIN_INDEXED_ROWS = 1024, 128
# Where the rows allow it, each thread gets this many chunks, so that all finish at about one time.
CHUNKS_PER_THREAD = 8
# Centres stay packed between calls if that takes at most this many values. In memory of their own,
# which is freed with the model, they may also take twice the data's.
MAX_PACKED_VALUES = 1 << 23

_NO_POSTINGS = np.empty(0, np.uint32)

# Gives the array of a name, a shape and a dtype, as `scratch` does.
Allocate = Callable[[str, tuple[int, ...], Any], np.ndarray]


class KeptCentres:
    """Training rows that stay packed, in one form, from one submatrix to the next.

    They lie in memory of their own or, if `borrowed`, in this thread's scratch buffers.

    Attributes
    ----------
    fit : bool
        Whether they are few enough to be kept.
    chunks : Chunks or None
        Their buffers, once those are filled.
    """

    def __init__(
        self, layout: Layout, data: PreparedRows, centres: np.ndarray, borrowed: bool = False
    ) -> None:
        self.centres = centres
        self.borrowed = borrowed
        self.chunks: Chunks | None = None
        n_values = len(centres) * (layout.first_rare + layout.n_rare / INDEXED_ROWS)
        own_values = data.float64.dense.size + data.float64.values.size
        self.fit = n_values <= max(MAX_PACKED_VALUES, 0 if borrowed else 2 * own_values)

    def allocate(self, name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return scratch(f"kept {name}", shape, dtype) if self.borrowed else aligned(shape, dtype)


def chunk_buffers(
    params: KernelParams,
    data: PreparedRows,
    rows: np.ndarray,
    float64: bool,
    n_threads: int = 1,
    largest: int = CHUNK_ROWS,
    kept: KeptCentres | None = None,
) -> Chunks:
    """Return buffers for packing `rows`: one for each thread or, to be `kept`, for each chunk."""
    n_postings = 0
    if params.n_rare:  # Each chunk has an index of its own, so they are few and equal.
        n_chunks = -(-len(rows) // (n_threads * INDEXED_ROWS)) * n_threads
        size = padded(max(-(-len(rows) // n_chunks), min(MIN_INDEXED_ROWS, len(rows))))
        n_postings = data.max_rare_entries_per_chunk(rows, size)
    else:
        lanes = LANES // 2 if float64 else LANES
        fitting = CHUNK_BYTES // ((8 if float64 else 4) * (params.first_rare + 1))
        even = len(rows) // (CHUNKS_PER_THREAD * n_threads) if n_threads > 1 else len(rows)
        size = -(-max(min(fitting, largest, even), 1) // lanes) * lanes
    n_chunks = -(-len(rows) // size)
    count, allocate = (n_chunks, kept.allocate) if kept else (min(n_chunks, n_threads), scratch)
    return Chunks(buffers(params, size, n_postings, float64, count, allocate), count)


def buffers(
    params: KernelParams,
    n_rows: int,
    n_postings: int,
    float64: bool,
    count: int = 1,
    allocate: Allocate = scratch,
) -> PackedRows:
    """Return `count` buffers, end to end, each for so many rows and rare entries."""
    dtype, lanes = (np.float64, LANES // 2) if float64 else (np.float32, LANES)
    n_panels = count * -(-n_rows // lanes)
    panels = allocate("panels", (n_panels, params.first_rare + 1, lanes), dtype)
    if params.n_rare == 0:
        return PackedRows(panels, _NO_POSTINGS, _NO_POSTINGS, panels[0, 0, :0])
    return PackedRows(
        panels,
        allocate("posting indptr", (count * (params.n_rare + 1),), np.uint32),
        allocate("posting rows", (count * n_postings,), np.uint32),
        allocate("posting values", (count * n_postings,), dtype),
    )
