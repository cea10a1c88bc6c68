"""The CPU engines for kernel objects, on dense or sparse rows.

Products recompute their kernel values: with few features that is faster than reading them
back from memory, and with many the solver's shrinking asks for few values twice.
"""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from widemargin.compiled.kernel_rows import RowSource
from widemargin.compiled.smo import Square
from widemargin.compiled.stores import dot_rows, sum_rows
from widemargin.compiled.tiles import DECAY, Terms
from widemargin.engines.base import Engine
from widemargin.engines.cpu.buffers import chunk_room, padded
from widemargin.engines.cpu.layout import Layout, Rows
from widemargin.engines.cpu.tiler import Tiler
from widemargin.kernels import MetricKernel
from widemargin.kernels.maps import MOST_DECAY_ERROR, CompiledMap, decay_error


class TileEngine(Engine):
    """One leaf whose map the compiled tiles apply themselves."""

    has_float32 = True

    def __init__(
        self, X: Any, kernel: MetricKernel, scalar_map: CompiledMap, shift: bool = False
    ) -> None:
        self.kernel, self.n_rows = kernel, X.shape[0]
        shift = shift or kernel.shiftable
        self.layout = Layout(kernel.embed(X), kernel.metric, shift, kernel.sharpness)
        self.tiler = Tiler(self.layout, scalar_map)
        self.own: Rows = self.layout.rows
        self.longest_square = self.tiler.most_packed if self.layout.n_rare else 0
        self.max_lazy_rows = self.tiler.most_packed
        self.sizes = self.tiler.sizes(self.own)

    def adopt(self, X: Any) -> Rows:
        return self.layout.arrange(self.kernel.embed(X))

    def values(self, source: Rows, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        if len(rows) == 1 and source is not self.own:
            # A panel of one row would be mostly padding, so the centres take the lanes.
            out = np.empty((1, padded(len(centres))))
            self.tiler.block(self.own, centres, source, rows, out)
            return out[:, : len(centres)].T
        out = np.empty((len(centres), padded(len(rows))))
        self.block(rows, centres, out, source)
        return out[:, : len(rows)]

    def block(
        self, rows: np.ndarray, centres: np.ndarray, out: np.ndarray, source: Any = None
    ) -> None:
        self.tiler.block(self.own if source is None else source, rows, self.own, centres, out)

    def reduce(
        self, source: Rows, rows: np.ndarray, centres: np.ndarray, terms: Terms, precise: bool
    ) -> np.ndarray:
        return self.tiler.product(source, rows, self.own, centres, terms, precise)

    def rough_sums(
        self, source: Rows, rows: np.ndarray, coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        unit, everything = self.rounding(False, source), np.arange(self.n_rows)
        if self.sizes is not None and unit < np.inf:
            lengths = self.own.squared_lengths, source.squared_lengths
            own, new = np.split(self.tiler.map.sizes(np.concatenate(lengths)), [self.n_rows])
            terms = np.array([0, self.n_rows]), everything, coefficients
            (sums,) = self.reduce(source, rows, everything, terms, False)
            return sums, unit * np.abs(coefficients * own).sum() * new[rows]
        if self.tiler.map.opcode != DECAY or not unit < MOST_DECAY_ERROR:
            return None
        # Summed apart, the two signs also give Σ |coefficient| k.
        order, mass = np.argsort(coefficients < 0, kind="stable"), np.abs(coefficients).sum()
        starts = np.array([0, np.count_nonzero(coefficients >= 0), self.n_rows])
        plus, minus = self.reduce(
            source, rows, everything, (starts, order, coefficients[order]), False
        )
        return plus + minus, mass * decay_error(unit, (plus - minus) / (mass or 1))

    def square(self, rows: np.ndarray, precise: bool, lazy: int = 0) -> Square:
        if lazy and len(rows) <= self.tiler.most_packed:
            return self.tiler.lazy_square(
                self.own, rows, self.diagonal(rows), precise, (lazy, len(rows))
            )
        return super().square(rows, precise)

    def row_source(self, rows: np.ndarray, size: int, float64: bool) -> RowSource:
        packed = chunk_room(self.layout, self.own, rows, size, float64)
        return RowSource(self.own.store(float64, self.tiler.expanded), self.tiler.recipe, packed)

    def shared_square(self, rows: np.ndarray, size: int, precise: bool) -> Square | None:
        if size > self.tiler.most_packed:
            return None
        square = self.tiler.lazy_square(self.own, rows, np.empty(size), precise, (size, size))
        return square._replace(rows=np.empty(size, np.intp))

    @cached_property
    def _diagonal(self) -> np.ndarray:
        if self.layout.metric != "dot":  # a distance, so one row tells for all
            return np.full(self.n_rows, self.tiler.map.apply(np.zeros(1))[0])
        with np.errstate(over="ignore", invalid="ignore"):
            return self.tiler.map.apply(self.own.self_metric())

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self._diagonal[rows]

    @cached_property
    def magnitude(self) -> float:
        return self.tiler.magnitude(self.own.extent[0])

    def rounding(self, precise: bool, source: Any = None) -> float:
        return self.tiler.rounding(self.own if source is None else source, self.own, precise)

    def cost(self, n_rows: int, n_centres: int, precise: bool) -> float:
        return n_rows * n_centres * self.tiler.cost(precise)

    def first_copies(self, labels: np.ndarray) -> np.ndarray | None:
        return self.own.first_copies(labels)


class LinearEngine(TileEngine):
    """The linear kernel, whose product is X (X' b): no kernel values, and always float64."""

    has_float32 = False

    def __init__(self, X: Any, kernel: MetricKernel, shift: bool) -> None:
        super().__init__(X, kernel, CompiledMap(), shift)
        self.rank = len(self.layout.places)
        if shift:
            self.origin = self.layout.origin()

    def product(
        self, rows: np.ndarray, centres: np.ndarray, coefficients: np.ndarray, precise: bool
    ) -> np.ndarray:
        return self._product(self.own, rows, centres, coefficients)

    def reduce_from(
        self, source: Rows, n_centres: int, rows: np.ndarray, terms: Terms, precise: bool
    ) -> np.ndarray:
        starts, centres, values = terms
        columns = (slice(*span) for span in pairwise(starts))
        return np.array([self._product(source, rows, centres[at], values[at]) for at in columns])

    def _product(
        self, source: Rows, rows: np.ndarray, centres: np.ndarray, coefficients: np.ndarray
    ) -> np.ndarray:
        weights, out = np.zeros(len(self.layout.places)), np.empty(len(rows))
        sum_rows(source.double, centres, coefficients, weights)
        dot_rows(self.own.double, rows, weights, out)
        return out

    def cost(self, n_rows: int, n_centres: int, precise: bool) -> float:
        return 8.0 * (n_rows + n_centres) * self.tiler.cost(False)
