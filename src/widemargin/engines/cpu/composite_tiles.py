"""Any kernel on the CPU, a tile at a time.

The compiled tiles give each leaf's metric, already mapped if the map has an opcode. The remaining
maps and their combination run as one compiled program, or in NumPy if they cannot be traced.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.compiled.metrics import CODES
from widemargin.compiled.near import mend
from widemargin.engines.cpu.buffers import padded, staggered
from widemargin.engines.cpu.layout import Layout, Rows
from widemargin.engines.cpu.tiler import Tiler
from widemargin.engines.cpu.tracer import Program
from widemargin.kernels.maps import CompiledMap
from widemargin.runtime import scratch

if TYPE_CHECKING:
    from widemargin.kernels.base import Kernel, MetricKernel

TILE_WIDTH = 512  # a program's lines stay in the first-level cache
TILE_VALUES = 1 << 18  # in the second-level cache, yet long enough to hide Python
COSTLY = 2.0  # ns a value: from here, packing rows less often gains more than staying in cache
NUMPY_COST = 3.0  # ns a value for each leaf
_NO_STRAYS = np.empty(0)


class LeafRows(NamedTuple):
    """A matrix as one leaf sees it."""

    rows: Rows
    strays: np.ndarray  # each row's norm over the columns with no place, if distances are mended


Source = Sequence[LeafRows]


class LeafTiles:
    """One leaf, in a layout planned from X."""

    def __init__(self, leaf: MetricKernel, X: Any) -> None:
        self.leaf = leaf
        self.opcode = leaf.compiled_map()
        sharpness = leaf.sharpness if self.opcode else 0.0  # mending serves any sharpness
        self.layout = Layout(leaf.embed(X), leaf.metric, leaf.shiftable, sharpness)
        self.tiler = Tiler(self.layout, self.opcode or CompiledMap())
        self.mends = self.layout.sparse and leaf.metric != "dot" and not self.opcode
        self.own = LeafRows(self.layout.rows, np.zeros(X.shape[0]) if self.mends else _NO_STRAYS)

    def adopt(self, X: Any) -> LeafRows:
        X = self.leaf.embed(X)
        return LeafRows(self.layout.arrange(X), self._strays(X) if self.mends else _NO_STRAYS)

    def _strays(self, X: Any) -> np.ndarray:
        if self.layout.used is None:
            return np.zeros(X.shape[0])
        entries = sp.coo_array(X)
        stray = self.layout.places_of(entries.col) < 0
        sizes = np.abs(entries.data[stray], dtype=np.float64)
        with np.errstate(over="ignore"):
            terms = sizes * sizes if self.leaf.metric == "sqeuclidean" else sizes
        return np.bincount(entries.row[stray], terms, X.shape[0]).astype(np.float64)

    def write(
        self,
        left: LeafRows,
        lines: np.ndarray,
        right: LeafRows,
        columns: np.ndarray,
        out: np.ndarray,
    ) -> None:
        self.tiler.block(right.rows, columns, left.rows, lines, out)
        if self.mends:
            sides = right.rows.double, columns, left.rows.double, lines, right.strays, left.strays
            mend(CODES[self.leaf.metric], *sides, np.empty_like(out[:1]), out)

    def finish(self, values: Any, xp: Any) -> Any:
        """Return the leaf's values from what `write` wrote."""
        return values if self.opcode else self.leaf.map(values, xp)


class KernelTiles:
    """A kernel between the rows of X and any others, or among those of X.

    Tiles are valid until the thread asks for the next. `precise` means float64, else float32.
    """

    def __init__(self, kernel: Kernel, X: Any) -> None:
        self.kernel = kernel
        self.parts = [LeafTiles(leaf, X) for leaf in kernel.leaves()]
        self.own: Source = [part.own for part in self.parts]
        self.program = Program.trace(self.finish, len(self.parts))
        costly = any(part.tiler.cost(True) > COSTLY or part.layout.n_rare for part in self.parts)
        self._tile_values = TILE_VALUES * (2 if costly else 1)
        self._finishing = self.program.cost if self.program else NUMPY_COST * len(self.parts)

    def adopt(self, X: Any) -> Source:
        return [part.adopt(X) for part in self.parts]

    def finish(self, tiles: Iterable[Any], xp: Any) -> Any:
        """Return the kernel's values from its leaves' tiles."""
        with np.errstate(all="ignore"):  # the result is checked instead
            pairs = zip(self.parts, tiles, strict=True)
            return self.kernel.combine([part.finish(tile, xp) for part, tile in pairs])

    def cost(self, precise: bool) -> float:
        """Estimate the nanoseconds of one value on one core."""
        tiles = sum(part.tiler.cost(precise) for part in self.parts)
        return tiles + self._finishing * (2.5 if precise else 1)

    def height(self, n_columns: int, precise: bool) -> int:
        """Return the lines of a tile, whose columns are `n_columns` or at most `TILE_WIDTH`."""
        return self._tile_values // padded(min(n_columns, TILE_WIDTH)) // (2 if precise else 1)

    def room(
        self, left: Source, lines: np.ndarray, right: Source, columns: np.ndarray, precise: bool
    ) -> np.ndarray:
        """Return the leaves' tiles, one under another, above the program's spare lines."""
        height = len(lines)
        spare = len(self.program.steps) if self.program else 0
        # Lines are staggered, lest they share cache sets.
        shape = len(self.parts) * height + spare, staggered(len(columns))
        room = scratch("kernel tiles", shape, np.float64 if precise else np.float32)
        for i, part in enumerate(self.parts):
            part.write(left[i], lines, right[i], columns, room[i * height : (i + 1) * height])
        return room

    def tile(
        self, left: Source, lines: np.ndarray, right: Source, columns: np.ndarray, precise: bool
    ) -> np.ndarray:
        """Return k(lines of `left`, columns of `right`)."""
        room = self.room(left, lines, right, columns, precise)
        if self.program:
            return self.program.apply(room, len(lines), len(columns))
        return self.finish(room.reshape(len(self.parts), len(lines), -1)[..., : len(columns)], np)


def refuse_infinite(kernel: Kernel, values: np.ndarray) -> None:
    if not math.isfinite(np.einsum("ij->", values)) and not np.isfinite(values).all():
        raise ValueError(
            f"The values of {kernel!r} are not finite on these rows. Scale the features, "
            "for example with StandardScaler."
        )
