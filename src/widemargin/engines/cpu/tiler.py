"""Run the compiled tiles over threads.

Work is always cut by rows, and each row sums its centres in a fixed order, so the number of
threads changes no bit of a result.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from widemargin.compiled import tiles
from widemargin.compiled.metrics import CODES
from widemargin.compiled.packing import Chunk, Recipe
from widemargin.compiled.smo import Square
from widemargin.compiled.tiles import BATCH, GROUP, Terms
from widemargin.compiled.vectors import VECTOR_BYTES
from widemargin.engines.cpu.buffers import WIDEST, chunk_room, padded, square_room, staggered
from widemargin.engines.cpu.layout import SPARSE_ENTRY_COST, SPARSE_FIXED_COST, Layout, Rows
from widemargin.kernels.maps import CompiledMap
from widemargin.runtime import aligned, parallel_map, scratch, spans, thread_count

CHUNK_BYTES = 1 << 16  # of panels that reuse a batch of centres: well inside a second-level cache
POSTED_ROWS = 1024  # in a chunk with rare columns: fewer make postings too short to be worth a look
LONGEST_CHUNK = 1e8  # ns: compiled code cannot see Ctrl-C
SUMMING = BATCH / 4  # roundings in a batch's sum: equal terms round alike, so they do not cancel
EXPANDED_FROM = 32  # direct columns: with fewer, the saving is lost to a looser error bound
EXPANDED_UP_TO = 100  # the exponent between the longest row and zero
FEW_ROWS = 8  # a panel of so few would be mostly padding, so the centres take the lanes
KEPT_PACKED = 1 << 23  # values; or, if that is more, twice as many as the rows have
# Sparse centres lie in five arrays, so up to this many are first copied side by side ...
MOST_GATHERED, GATHERED_FROM = 4096, 1024  # ... for this many rows or more
MOST_PACKED = 1 << 21  # values: more would not stay in cache between the lines of a lazy square
_NO_TERMS = np.zeros(1, np.intp), np.empty(0, np.intp), np.empty(0)
_NO_OUTPUT, _NO_CURSORS = np.empty((0, 0)), np.empty(0, np.intp)


def is_few(n_rows: int, n_centres: int) -> bool:
    """Whether a product is faster with its centres in the lanes, and then `weighted_sums`."""
    return n_rows <= FEW_ROWS and n_centres > WIDEST


def weighted_sums(values: np.ndarray, terms: Terms) -> np.ndarray:
    """Return terms' values', for values with a line for each row and a column for each centre."""
    out = np.empty((len(terms[0]) - 1, len(values)))
    tiles.reduce_lines(np.ascontiguousarray(values), terms, out)
    return out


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
        self._packed: dict[bool, list[tuple[tuple[int, int], Chunk]]] = {}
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
            return unit * (6 + SUMMING + per_sum / 2 + 2 * stored - scale * norm * (2 + per_sum))
        size = self.magnitude(length)
        if not precise and not 1e-20 < size < 1e20:
            return math.inf
        return unit * size * (2 + SUMMING + degree * per_sum)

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
            chunk_room(self.layout, rows, which, size, precise),
        )
        return Square(square_room(size, precise, n_lines), lines, diagonal, which, *source)

    def block(
        self, rows: Rows, which: np.ndarray, centres: Rows, chosen: np.ndarray, out: np.ndarray
    ) -> None:
        """Write K[chosen centres, which rows] into `out`, whose lines are padded."""
        precise, new = out.dtype == np.float64, centres is not rows
        if new and is_few(len(chosen), len(which)) and self._keeps_packed(rows, which):
            self._beside_packed(centres, chosen, precise, out)
        else:
            self._sweep(rows, which, centres, chosen, precise, out, _NO_TERMS, _NO_OUTPUT)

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
        if is_few(len(which), len(chosen)) and rows is not centres:
            values = scratch("few", (len(which), padded(len(chosen))), float if precise else "f4")
            self.block(centres, chosen, rows, which, values)
            return weighted_sums(values, terms)
        out = np.zeros((len(terms[0]) - 1, padded(len(which))))
        self._sweep(rows, which, centres, chosen, precise, None, terms, out)
        return out[:, : len(which)]

    @cached_property
    def _everything(self) -> np.ndarray:
        return np.arange(len(self.layout.rows))

    def _keeps_packed(self, rows: Rows, which: np.ndarray) -> bool:
        """Whether these are all the layout's rows, and a packed copy would be of a fair size."""
        stored = rows.double.direct.size + rows.double.values.size
        return (
            rows is self.layout.rows
            and len(which) == len(rows)
            and len(rows) * self.layout.n_panel <= max(KEPT_PACKED, 2 * stored)
            and not np.count_nonzero(which != self._everything)
        )

    def _beside_packed(
        self, centres: Rows, chosen: np.ndarray, precise: bool, out: np.ndarray
    ) -> None:
        """`block` over all the layout's rows, which are packed once: that is most of the work."""
        own, which, packed = self.layout.rows, self._everything, precise in self._packed
        stores = own.store(precise, self.expanded), centres.store(precise, self.expanded)

        def room(span: tuple[int, int]) -> Chunk:
            some = which[slice(*span)]
            return chunk_room(
                self.layout, own, some, len(some), precise, lambda _, *kind: aligned(*kind)
            )

        def run(part: tuple[tuple[int, int], Chunk]) -> None:
            sides = stores[0], which, *part[0], stores[1], chosen
            tiles.sweep(
                *sides, self.recipe, part[1], packed, out, _NO_TERMS, _NO_CURSORS, _NO_OUTPUT
            )

        if packed:
            parts = self._packed[precise]
        else:
            cost = len(own) * GROUP * self.cost(precise)
            parts = [(span, room(span)) for span in spans(len(own), cost, WIDEST)]
        parallel_map(run, parts)
        self._packed[precise] = parts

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
        row_data = rows.store(precise, self.expanded)
        centre_data = centres.store(precise, self.expanded)
        scattered = self.layout.sparse and not self.layout.n_rare  # postings outweigh the reads
        if scattered and len(chosen) <= MOST_GATHERED and len(which) >= GATHERED_FROM:
            centre_data, chosen = centre_data.take(chosen), np.arange(len(chosen))
        dtype = row_data.direct.dtype
        if self.layout.n_rare:
            capacity, tile_width = POSTED_ROWS, staggered(POSTED_ROWS)
        else:
            capacity = min(max(CHUNK_BYTES // dtype.itemsize // (self.layout.n_panel + 1), 1), 512)
            tile_width = VECTOR_BYTES // dtype.itemsize

        def run(span: tuple[int, int]) -> None:
            some = which[slice(*span)]
            chunk = chunk_room(self.layout, rows, some, min(capacity, len(some)), precise)
            tile = scratch("tile", (BATCH, tile_width), dtype) if block is None else block
            sides, cursors = (
                (row_data, which, *span, centre_data, chosen),
                np.empty(len(out), np.intp),
            )
            tiles.sweep(*sides, self.recipe, chunk, False, tile, terms, cursors, out)

        if len(which):
            cost = len(which) * (len(chosen) + 8) * self.cost(precise)
            parallel_map(run, spans(len(which), cost, self._least_rows(len(which), cost)))

    def _least_rows(self, n_rows: int, cost: float) -> int:
        """The rows of the shortest task. Postings want whole chunks, as many for each thread."""
        if self.layout.n_rare == 0:
            return WIDEST
        threads = thread_count()
        n_tasks = max(-(-n_rows // (threads * POSTED_ROWS)) * threads, int(cost / LONGEST_CHUNK))
        return padded(-(-n_rows // n_tasks))
