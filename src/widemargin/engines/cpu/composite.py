"""The CPU engine for kernels that take a second pass: maps with no opcode, sums and products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.compiled.near import NEAR
from widemargin.compiled.tiles import Terms
from widemargin.engines.base import Engine
from widemargin.engines.cpu.buffers import padded
from widemargin.engines.cpu.composite_tiles import (
    TILE_WIDTH,
    KernelTiles,
    LeafTiles,
    Source,
    refuse_infinite,
)
from widemargin.engines.cpu.layout import Rows
from widemargin.engines.cpu.tiler import is_few, weighted_sums
from widemargin.engines.cpu.tracer import Program
from widemargin.kernels import Kernel
from widemargin.runtime import checkpoint, parallel_map, spans

SINGLE = 2.0**-24  # float32's relative rounding
SAFE = 1e12  # float32 serves sizes from the inverse of this to this, so that products stay normal
SAFETY = 2.0  # on errors that are measured at sample points
_PROBES = np.r_[0, np.geomspace(1e-14, 1, 383), np.linspace(0, 1, 128)]  # of a metric's range


class MappedEngine(Engine):
    """Any kernel object, through `KernelTiles`."""

    def __init__(self, X: Any, kernel: Kernel) -> None:
        self.tiles, self.n_rows = KernelTiles(kernel, X), X.shape[0]
        self.own: Source = self.tiles.own
        self.has_float32 = self.tiles.program is not None

    def adopt(self, X: Any) -> Source:
        return self.tiles.adopt(X)

    def values(self, source: Source, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        out = np.empty((len(centres), len(rows)))
        self._write(source, rows, centres, out, checked=False)
        return out

    def block(
        self, rows: np.ndarray, centres: np.ndarray, out: np.ndarray, source: Any = None
    ) -> None:
        self._write(self.own if source is None else source, rows, centres, out, checked=True)

    def _write(
        self, source: Source, rows: np.ndarray, centres: np.ndarray, out: np.ndarray, checked: bool
    ) -> None:
        precise = out.dtype == np.float64 or not self.has_float32
        height = self.tiles.height(len(rows) or 1, precise)

        def write(corner: tuple[int, int]) -> None:
            top, left = corner
            lines, columns = centres[top : top + height], rows[left : left + TILE_WIDTH]
            tile = self.tiles.tile(self.own, lines, source, columns, precise)
            if checked:  # the compiled solver must never see NaN
                refuse_infinite(self.tiles.kernel, tile)
            out[top : top + len(lines), left : left + len(columns)] = tile

        corners = product(range(0, len(centres), height), range(0, len(rows), TILE_WIDTH))
        parallel_map(write, list(corners))

    def reduce(
        self, source: Source, rows: np.ndarray, centres: np.ndarray, terms: Terms, precise: bool
    ) -> np.ndarray:
        if len(rows) and is_few(len(rows), len(centres)) and source is not self.own:
            sums = weighted_sums(self.tiles.tile(source, rows, self.own, centres, True), terms)
        elif self.tiles.program is None or len(rows) == 0:
            sums = super().reduce(source, rows, centres, terms, True)
        else:
            sums = self._reduce(self.tiles.program, source, rows, centres, terms, precise)
        refuse_infinite(self.tiles.kernel, sums)
        return sums

    def _reduce(
        self,
        program: Program,
        source: Source,
        rows: np.ndarray,
        centres: np.ndarray,
        terms: Terms,
        precise: bool,
    ) -> np.ndarray:
        starts, outputs, coefficients = _by_centre(terms, len(centres))
        sums = np.zeros((len(terms[0]) - 1, padded(len(rows))))

        def add(span: tuple[int, int]) -> None:
            for left in range(*span, TILE_WIDTH):
                columns = rows[left : min(left + TILE_WIDTH, span[1])]
                height = self.tiles.height(len(columns), precise)
                for top in range(0, len(centres), height):
                    checkpoint()
                    lines = centres[top : top + height]
                    room = self.tiles.room(self.own, lines, source, columns, precise)
                    part = starts[top : top + height + 1], outputs, coefficients
                    program.reduce(room, len(columns), part, sums, left)

        # Each row adds its centres one by one, so no cut changes a bit of its sum.
        cost = self.cost(len(rows), len(centres), precise)
        parallel_map(add, spans(len(rows), cost, TILE_WIDTH // 2))
        return sums[:, : len(rows)]

    @cached_property
    def _diagonal(self) -> np.ndarray:
        parts = self.tiles.parts
        with np.errstate(over="ignore", invalid="ignore"):
            tiles = [part.tiler.map.apply(part.own.rows.self_metric()) for part in parts]
        return self.tiles.finish(tiles, np)

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self._diagonal[rows]

    def rounding(self, precise: bool, source: Any = None) -> float:
        if precise:
            return super().rounding(True)
        return self._own_rounding if source is None else self._single_rounding(source)

    @cached_property
    def _own_rounding(self) -> float:
        return self._single_rounding(self.own)

    def _single_rounding(self, source: Source) -> float:
        """Sums, products and multiples grow with their operands, so they carry bounds along."""
        program, combine = self.tiles.program, self.tiles.kernel.combine
        if program is None:
            return math.inf
        constants = np.abs(program.constants[program.constants != 0])
        pairs = zip(self.tiles.parts, source, strict=True)
        sizes, errors = np.array([_leaf_bounds(part, side.rows) for part, side in pairs]).T
        with np.errstate(all="ignore"):
            size, worst = float(combine(sizes)), float(combine(sizes + errors))
        scales = np.r_[constants, sizes, size, worst]
        if not ((scales > 1 / SAFE) & (scales < SAFE)).all():
            return math.inf
        return worst - size + SINGLE * size * (1 + len(sizes))

    def cost(self, n_rows: int, n_centres: int, precise: bool) -> float:
        return n_rows * n_centres * self.tiles.cost(precise)

    def first_copies(self, labels: np.ndarray) -> np.ndarray | None:
        return common_copies([side.rows for side in self.own], labels)


def common_copies(judges: Sequence[Engine | Rows], labels: np.ndarray) -> np.ndarray | None:
    """Return `first_copies` for the rows that every judge finds equal."""
    for judge in judges:
        first = judge.first_copies(labels)
        if first is None:
            return None
        labels = first
    return labels


def _by_centre(terms: Terms, n_centres: int) -> Terms:
    """Turn a CSC matrix with a row for each centre into CSR."""
    starts, indices, coefficients = terms
    if len(starts) == 2 and len(indices) == n_centres:
        return np.arange(n_centres + 1), np.zeros(n_centres, np.intp), np.array(coefficients)
    matrix = sp.csc_array((coefficients, indices, starts), (n_centres, len(starts) - 1)).tocsr()
    return matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp), matrix.data


def _leaf_bounds(part: LeafTiles, rows: Rows) -> tuple[float, float]:
    """Bound a leaf's values between these rows and its own, and their errors in float32.

    A map with no opcode is run in float32 across the metric's range, on arguments that are off by
    as much as float32 may make them, and compared with float64.
    """
    own = part.own.rows
    squared_length = max(rows.extent[0], own.extent[0])
    if part.opcode:
        return part.tiler.magnitude(squared_length), part.tiler.rounding(rows, own, False)
    program = Program.trace(lambda tiles, xp: part.finish(tiles[0], xp), 1)
    if program is None or not 1 / SAFE < squared_length < SAFE:
        return math.inf, math.inf
    exact, slack = _metric_errors(part, squared_length)
    room = np.zeros((2 + len(program.steps), padded(len(exact))), np.float32)
    room[:2, : len(exact)] = exact - slack, exact + slack
    if part.leaf.metric != "dot":
        np.maximum(room, 0, out=room)
    with np.errstate(all="ignore"):
        values = part.finish(exact, np)
        error = np.abs(program.apply(room, 2, len(exact)) - values).max()
    size = float(np.abs(values).max())
    return size, SAFETY * float(error) + SINGLE * size


def _metric_errors(part: LeafTiles, squared_length: float) -> tuple[np.ndarray, np.ndarray]:
    """Return values across the range of a leaf's metric, and how far float32 may put each off."""
    layout = part.layout
    per_sum = SINGLE * (2 + math.sqrt(layout.n_direct + layout.entries + layout.matches))
    if layout.metric == "dot":
        exact = squared_length * np.r_[_PROBES, -_PROBES]
        return exact, np.full_like(exact, per_sum * squared_length)
    relative = per_sum / NEAR if part.mends else per_sum
    if layout.metric == "sqeuclidean":
        exact, moved = 4 * squared_length * _PROBES, 2 * SINGLE * math.sqrt(squared_length)
        return exact, relative * exact + moved * (2 * np.sqrt(exact) + moved)
    reach = 2 * math.sqrt(squared_length * layout.width)  # two rows' absolute sums
    return reach * _PROBES, reach * (relative * _PROBES + 3 * SINGLE)
