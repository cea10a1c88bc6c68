"""Run the compiled tiles over threads.

Work is always cut by rows, and each row sums its centres in a fixed order, so the number of
threads changes no bit of a result.
"""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from widemargin.compiled import tiles
from widemargin.compiled.metrics import CODES
from widemargin.compiled.packing import Chunk, Recipe
from widemargin.compiled.smo import Square
from widemargin.compiled.stores import Store
from widemargin.compiled.tiles import BATCH, Terms
from widemargin.compiled.vectors import VECTOR_BYTES
from widemargin.panels.layout import SPARSE_ENTRY_COST, SPARSE_FIXED_COST, Layout, Rows
from widemargin.runtime import parallel_map, scratch, spans

WIDEST = VECTOR_BYTES // 4  # lanes in float32
CHUNK_BYTES = 1 << 14  # of panels that reuse a batch of centres: they stay in the first-level cache
POSTED_ROWS = 1024  # in a chunk with rare columns: fewer make postings too short to be worth a look
EXPANDED_FROM = 32  # direct columns: with fewer, the saving is lost to a looser error bound
EXPANDED_UP_TO = 100  # the exponent between the longest row and zero
FEW_ROWS = 4
# Sparse centres lie in five arrays, so up to this many are first copied side by side ...
MOST_GATHERED, GATHERED_FROM = 4096, 1024  # ... for this many rows or more
MOST_PACKED = 1 << 21  # values: more would not stay in cache between the lines of a lazy square
_NO_TERMS = np.zeros(1, np.intp), np.empty(0, np.intp), np.empty(0)
_NO_OUTPUT = np.empty((0, 0))
_NO_POSTINGS = np.empty(0, np.uint32)
_NO_VALUES: dict[bool, np.ndarray] = {True: np.empty(0), False: np.empty(0, np.float32)}


class CompiledMap(NamedTuple):
    """A scalar map that the tiles apply themselves."""

    opcode: int = tiles.IDENTITY
    scale: float = 1.0
    offset: float = 0.0
    degree: int = 1

    @classmethod
    def decay(cls, rate: float) -> CompiledMap:
        """exp(−rate v), for v ≥ 0."""
        return cls(tiles.DECAY, -rate * math.log2(math.e))

    @classmethod
    def power(cls, scale: float, offset: float, degree: int) -> CompiledMap:
        """(scale v + offset) ** degree."""
        return cls(tiles.POWER, float(scale), float(offset), int(degree))

    def apply(self, values: np.ndarray) -> np.ndarray:
        if self.opcode == tiles.DECAY:
            return np.exp2(self.scale * values)
        return (self.scale * values + self.offset) ** self.degree

    def sizes(self, squared_lengths: np.ndarray) -> np.ndarray:
        """For a power, the root of each row's bound over the largest."""
        bases = abs(self.scale) * squared_lengths + abs(self.offset)
        return (bases / (bases.max() or 1)) ** (self.degree / 2)


def padded(count: int) -> int:
    """Round up to whole vectors."""
    return -(-count // WIDEST) * WIDEST


def square_room(size: int, precise: bool, n_lines: int | None = None) -> np.ndarray:
    """Return this thread's room for a square. Lines are staggered, lest they share cache sets."""
    return scratch(
        "square", (n_lines or size, padded(size) + 16), np.float64 if precise else np.float32
    )


def finished_square(values: np.ndarray, rows: np.ndarray) -> Square:
    """Wrap a square that has all its lines."""
    diagonal = values.diagonal().astype(np.float64)
    return Square(values, np.arange(len(rows) + 1), diagonal, rows, *_no_source(values.dtype))


@cache
def _no_source(dtype: np.dtype) -> tuple[Store, Recipe, Chunk]:
    matrix, vector = np.empty((0, 0), dtype), np.empty(0, dtype)
    return (
        Store(matrix, np.empty(0, np.intp), _NO_POSTINGS, vector, vector),
        Recipe(0, False, False, 0, 0, *CompiledMap()),
        Chunk(matrix, _NO_POSTINGS, _NO_POSTINGS, vector),
    )


class Tiler:
    """Computes a compiled map of a base metric between rows in one layout.

    Throughout, `precise` means float64 and its absence float32.
    """

    def __init__(self, layout: Layout, scalar_map: CompiledMap) -> None:
        self.layout, self.map = layout, scalar_map
        # ‖x‖² + ‖z‖² − 2x·z takes half the operations of Σ (x − z)², and short rows lose little.
        self.expanded = (
            layout.metric == "sqeuclidean"
            and scalar_map.opcode == tiles.DECAY
            and (layout.sparse or layout.n_direct >= EXPANDED_FROM)
            and -scalar_map.scale * layout.rows.extent[0] < EXPANDED_UP_TO
        )
        shape = layout.sparse or self.expanded, self.expanded, layout.n_panel, layout.n_rare
        self.recipe = Recipe(CODES[layout.metric], *shape, *scalar_map)
        per_column = 8 if layout.metric == "chi2" else 1 if self.expanded else 1.3
        operations = 12 + layout.n_direct * per_column
        if layout.sparse:
            operations += SPARSE_FIXED_COST + SPARSE_ENTRY_COST * layout.entries
        self._cost = 0.02 * operations + (0.5 + layout.matches if layout.n_rare else 0)

    def cost(self, precise: bool) -> float:
        """Nanoseconds per kernel value on a typical core. An estimate: it never reads a clock."""
        return self._cost * (2.2 if precise else 1)

    def magnitude(self, squared_length: float) -> float:
        """Bound the mapped values between rows no longer than this."""
        opcode, scale, offset, degree = self.map
        if opcode == tiles.DECAY:
            return 1.0 if math.isfinite(4 * scale * squared_length) else math.inf
        try:
            return (abs(scale) * squared_length + abs(offset)) ** degree
        except OverflowError:
            return math.inf

    def sizes(self, rows: Rows) -> np.ndarray | None:
        """For a power of the dot product, the root of each row's bound over the largest."""
        if self.layout.metric != "dot" or not 0 < self.magnitude(rows.extent[0]) < math.inf:
            return None
        return self.map.sizes(rows.squared_lengths)

    def rounding(self, rows: Rows, centres: Rows, precise: bool) -> float:
        """Bound the error of a product per unit of absolute coefficient.

        Errors of different centres are added as if they all had one sign. Inside one kernel value,
        those of its n features are taken to grow as √n.
        """
        unit = 2.0**-53 if precise else 2.0**-24
        length, norm = map(max, rows.extent, centres.extent)
        norm = length if self.expanded else norm
        opcode, scale, _, degree = self.map
        if not precise and not (1e-12 < length < 1e12 and abs(scale) < 1e12):
            return math.inf
        per_sum = 1 + math.sqrt(self.layout.n_direct + self.layout.entries + self.layout.matches)
        if opcode == tiles.DECAY:
            if self.layout.metric == "sqeuclidean":
                stored = math.sqrt(-scale * length)
            else:
                stored = -scale * math.sqrt(length * self.layout.width)
            return unit * (6 + per_sum / 2 + 2 * stored - scale * norm * (2 + per_sum))
        size = self.magnitude(length)
        if not precise and not 1e-20 < size < 1e20:
            return math.inf
        return unit * size * (2 + degree * per_sum)

    def chunk(self, rows: Rows, which: np.ndarray, count: int, precise: bool) -> Chunk:
        """Return this thread's room to pack `count` of the rows `which` at a time."""
        dtype, lanes = (np.float64, WIDEST // 2) if precise else (np.float32, WIDEST)
        n_lines = -(-count // lanes) * (self.layout.n_panel + 1)
        panels = scratch("panels", (n_lines, lanes), dtype)
        if self.layout.n_rare == 0:
            return Chunk(panels, _NO_POSTINGS, _NO_POSTINGS, _NO_VALUES[precise])
        shape = (rows.most_rare_entries(which, padded(count)),)
        starts = scratch("posting starts", (self.layout.n_rare + 1,), np.uint32)
        return Chunk(
            panels,
            starts,
            scratch("posted rows", shape, np.uint32),
            scratch("posted", shape, dtype),
        )

    @property
    def most_packed(self) -> int:
        """The most rows that a lazy square may have."""
        return MOST_PACKED // (self.layout.n_panel + 1)

    def lazy_square(
        self,
        rows: Rows,
        which: np.ndarray,
        diagonal: np.ndarray,
        precise: bool,
        shape: tuple[int, int],
    ) -> Square:
        """Return a square with no lines yet, and room for so many lines over so many of `which`."""
        n_lines, size = shape
        lines = np.full(size + 1, -1)
        lines[-1] = 0
        source = (
            rows.store(precise, self.expanded),
            self.recipe,
            self.chunk(rows, which, size, precise),
        )
        return Square(square_room(size, precise, n_lines), lines, diagonal, which, *source)

    def block(
        self, rows: Rows, which: np.ndarray, centres: Rows, chosen: np.ndarray, out: np.ndarray
    ) -> None:
        """Write K[chosen centres, which rows] into `out`, whose lines are padded."""
        self._sweep(
            rows, which, centres, chosen, out.dtype == np.float64, out, _NO_TERMS, _NO_OUTPUT
        )

    def product(
        self,
        rows: Rows,
        which: np.ndarray,
        centres: Rows,
        chosen: np.ndarray,
        terms: Terms,
        precise: bool,
    ) -> np.ndarray:
        """Return terms' K[chosen centres, which rows], of shape (outputs, len(which))."""
        if (
            len(which) <= FEW_ROWS
            and len(chosen) > WIDEST
            and rows is not centres
            and not self.layout.n_rare
        ):
            # A panel of so few rows would be mostly padding, so the centres take the lanes.
            values = np.empty((len(which), padded(len(chosen))))
            self.block(centres, chosen, rows, which, values)
            out = np.empty((len(terms[0]) - 1, len(which)))
            tiles.reduce_lines(values, terms, out)
            return out
        out = np.zeros((len(terms[0]) - 1, padded(len(which))))
        self._sweep(rows, which, centres, chosen, precise, None, terms, out)
        return out[:, : len(which)]

    def _sweep(
        self,
        rows: Rows,
        which: np.ndarray,
        centres: Rows,
        chosen: np.ndarray,
        precise: bool,
        block: np.ndarray | None,
        terms: Terms,
        out: np.ndarray,
    ) -> None:
        row_data, centre_data = (
            rows.store(precise, self.expanded),
            centres.store(precise, self.expanded),
        )
        if self.layout.sparse and len(chosen) <= MOST_GATHERED and len(which) >= GATHERED_FROM:
            centre_data, chosen = centre_data.take(chosen), np.arange(len(chosen))
        dtype = row_data.direct.dtype
        if self.layout.n_rare:
            capacity, tile_width = POSTED_ROWS, POSTED_ROWS + 16
        else:
            capacity = min(max(CHUNK_BYTES // dtype.itemsize // (self.layout.n_panel + 1), 1), 512)
            tile_width = VECTOR_BYTES // dtype.itemsize

        def run(span: tuple[int, int]) -> None:
            chunk = self.chunk(rows, which[slice(*span)], min(capacity, span[1] - span[0]), precise)
            tile = scratch("tile", (BATCH, tile_width), dtype) if block is None else block
            cursors = np.empty(len(out), np.intp)
            tiles.sweep(
                row_data,
                which,
                *span,
                centre_data,
                chosen,
                self.recipe,
                chunk,
                False,
                tile,
                terms,
                cursors,
                out,
            )

        if len(which):
            cost = len(which) * (len(chosen) + 8) * self.cost(precise)
            parallel_map(run, spans(len(which), cost, WIDEST))
