"""The CPU engine for any kernel object: maps with no opcode, and products of kernels.

The tiles of the kernel's leaves are written one under another. The remaining maps and their
combination then run as one compiled program, or in NumPy if they cannot be traced.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from widemargin.compiled.metrics import CODES, JACCARD
from widemargin.compiled.near_distances import NEAR, recompute_near
from widemargin.compiled.products import Coefficients
from widemargin.compiled.vectors import padded, staggered
from widemargin.engines import costs
from widemargin.engines.base import Engine, Indices, as_sparse
from widemargin.engines.cpu import rounding
from widemargin.engines.cpu.fused import LinearEngine, TiledEngine
from widemargin.engines.cpu.layout import PreparedRows
from widemargin.engines.cpu.rounding import FLOAT32_UNIT, FLOAT64_UNIT, SAFE_SCALE
from widemargin.engines.cpu.tiler import Tiler
from widemargin.engines.cpu.tracer import Program
from widemargin.engines.heuristics import EngineHeuristics
from widemargin.kernels import Kernel, MetricKernel
from widemargin.kernels.base import CompiledMap
from widemargin.runtime import checkpoint, parallel_map, scratch, spans

# The rows of a program's registers stay in the first-level cache at this width.
TILE_WIDTH = 512
# A tile of this many bytes stays in the second-level cache, yet outweighs the overhead of Python.
TILE_BYTES = 1 << 20
# From this many nanoseconds a value, tiles are twice as large. Packing rows less often then gains
# more than staying in cache.
COSTLY_VALUE = 2.0

Side = Sequence["LeafRows"]


class CompositeEngine(TiledEngine):
    """The engine for any kernel object, on dense or sparse rows."""

    row_data: Side
    centre_data: Side

    def __init__(self, X: Any, kernel: Kernel, heuristics: EngineHeuristics) -> None:
        self.kernel = kernel
        self.heuristics = heuristics
        self.is_positive_definite = kernel.is_positive_definite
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
    parts: Sequence[Engine | PreparedRows], labels: np.ndarray
) -> np.ndarray | None:
    """Return `find_duplicates` for the rows that are equal in every part."""
    for part in parts:
        first = part.find_duplicates(labels)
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


# ---- One leaf of a composite kernel: its tiles, and a bound on their error in float32
#
# The compiled tiles give a leaf's values if its map has an opcode. Otherwise they give its metric,
# and the map is applied afterwards.

# The error of a traced map is measured at these fractions of the metric's range.
_PROBES = np.r_[0, np.geomspace(1e-14, 1, 383), np.linspace(0, 1, 128)]
# It is multiplied by this, to cover the points in between.
SAFETY = 2.0


class LeafRows(NamedTuple):
    """A matrix in the layout of one leaf."""

    prepared: PreparedRows
    unseen: np.ndarray  # Each row's norm over the columns that have no position in the layout.


class Leaf:
    """A scalar map of a base metric, in the layout that suits X."""

    def __init__(self, kernel: MetricKernel, X: Any, heuristics: EngineHeuristics) -> None:
        self.kernel = kernel
        scalar_map = kernel.compiled_map()
        self.is_fused = scalar_map is not None
        # Without a fused map the near distances are recomputed, which serves any steepness.
        steepness = kernel.steepness if self.is_fused else 0.0
        metric = kernel.metric, scalar_map or CompiledMap()
        self.tiler = Tiler(kernel.embed(X), *metric, kernel.shiftable, steepness, heuristics)
        self.layout = self.tiler.layout
        may_cancel = self.layout.sparse and kernel.metric not in ("dot", *JACCARD)
        self._recomputes = may_cancel and not self.is_fused
        nothing_unseen = np.zeros(X.shape[0] if self._recomputes else 0)
        self.training_rows = LeafRows(self.tiler.training_rows, nothing_unseen)

    def prepare(self, X: Any) -> LeafRows:
        X = self.kernel.embed(X)
        unseen = self._unseen_norms(X) if self._recomputes else self.training_rows.unseen
        return LeafRows(self.layout.prepare(X), unseen)

    def _unseen_norms(self, X: Any) -> np.ndarray:
        if self.layout.used is None:
            return np.zeros(X.shape[0])
        entries = sp.coo_array(X)
        is_unseen = self.layout.positions_of(entries.col) < 0
        sizes = np.abs(entries.data[is_unseen], dtype=np.float64)
        with np.errstate(over="ignore"):
            terms = sizes * sizes if self.kernel.metric == "sqeuclidean" else sizes
        return np.bincount(entries.row[is_unseen], terms, X.shape[0]).astype(np.float64)

    def write(
        self,
        X: LeafRows,
        rows: np.ndarray,
        Z: LeafRows,
        centres: np.ndarray | None,
        out: np.ndarray,
    ) -> None:
        """Write some rows of X against some of Z, or with None against all training rows."""
        if centres is None:
            self.tiler.write_against_all(X.prepared, rows, out)
            centres = np.arange(len(Z.prepared) if self._recomputes else 0)
        else:
            self.tiler.write(X.prepared, rows, Z.prepared, centres, out)
        if self._recomputes:
            left = tuple(X.prepared.float64), X.unseen, rows
            right = tuple(Z.prepared.float64), Z.unseen, centres
            recompute_near(CODES[self.kernel.metric], *left, *right, np.empty_like(out[:1]), out)

    def finish(self, tile: Any, xp: Any) -> Any:
        """Return the leaf's values from what `write` wrote."""
        return tile if self.is_fused else self.kernel.map(tile, xp)

    def float32_bounds(self, X: LeafRows, Z: LeafRows) -> tuple[float, float]:
        """Bound the leaf's values between two matrices, and their errors in float32.

        A map with no opcode is run in float32 across the metric's range, on arguments that are off
        by as much as float32 may make them, and is compared with float64.
        """
        length = max(X.prepared.largest_squared_length, Z.prepared.largest_squared_length)
        if self.is_fused:
            error = rounding.error_bound(self.tiler, X.prepared, Z.prepared, False)
            return rounding.magnitude(self.tiler, length), error
        program = Program.trace(lambda tiles, xp: self.finish(tiles[0], xp), 1)
        if program is None or not 1 / SAFE_SCALE < length < SAFE_SCALE:
            return math.inf, math.inf
        if self.kernel.metric in JACCARD:  # The distance is at most 4/3.
            exact = _PROBES * (4 / 3)
            off = np.full_like(
                exact, rounding.error_bound(self.tiler, X.prepared, Z.prepared, False)
            )
        else:
            exact, off = self._metric_errors(length, X.prepared, Z.prepared)
        buffer = np.zeros((2 + len(program.steps), padded(len(exact))), np.float32)
        buffer[:2, : len(exact)] = exact - off, exact + off
        if self.kernel.metric != "dot":
            np.maximum(buffer, 0, out=buffer)
        with np.errstate(all="ignore"):
            values = self.finish(exact, np)
            error = np.abs(program.apply(buffer, 2, len(exact)) - values).max()
        size = float(np.abs(values).max())
        return size, SAFETY * float(error) + FLOAT32_UNIT * size

    def _metric_errors(
        self, squared_length: float, X: PreparedRows, Z: PreparedRows
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return values across the range of the metric, and how far float32 may put each off."""
        relative = FLOAT32_UNIT * (1 + rounding.feature_units(self.tiler, X, Z, False))
        if self.kernel.metric == "dot":
            exact = squared_length * np.r_[_PROBES, -_PROBES]
            return exact, np.full_like(exact, relative * squared_length)
        if self._recomputes:
            relative /= NEAR
        if self.kernel.metric == "sqeuclidean":
            exact = 4 * squared_length * _PROBES
            moved = 2 * FLOAT32_UNIT * math.sqrt(squared_length)  # By storing the two rows.
            return exact, relative * exact + moved * (2 * np.sqrt(exact) + moved)
        absolute_sums = 2 * math.sqrt(squared_length * self.layout.width)
        return absolute_sums * _PROBES, absolute_sums * (relative * _PROBES + 3 * FLOAT32_UNIT)


# ---- The engine for a weighted sum of kernels
#
# Products are linear in K, so each term keeps its own engine. An RBF term stays fused, and a linear
# term costs no kernel values at all.

# This many values of a submatrix are summed at once: most of a working set, yet little memory.
SUMMED_VALUES = 1 << 19


class SumEngine(Engine):
    """The engine for a weighted sum of kernels, each of which has its own engine."""

    def __init__(self, weights: Sequence[float], terms: Sequence[Engine]) -> None:
        self.weights = weights
        self.terms = terms
        self.n_rows = terms[0].n_rows
        # A linear engine's products are float64 anyway, and its submatrices may be float32.
        self.has_float32 = all(
            (term.has_float32 or isinstance(term, LinearEngine))
            and 1 / SAFE_SCALE < weight < SAFE_SCALE
            for weight, term in zip(weights, terms, strict=True)
        )

    def _total(self, results: Iterable[Any]) -> Any:
        with np.errstate(over="ignore", invalid="ignore"):
            return sum(w * result for w, result in zip(self.weights, results, strict=True))

    def _replace(self, side: str, X: Any) -> Self:
        other = type(self)(self.weights, [term._replace(side, X) for term in self.terms])
        other.all_rows, other.magnitude = self.all_rows, self.magnitude
        return other

    def _for_term(self, term: Engine, centres: Indices) -> np.ndarray:
        return term.all_rows if centres is self.all_rows else centres

    def _write(self, rows: Indices, centres: Indices, out: np.ndarray) -> None:
        height = SUMMED_VALUES // out.shape[1] + 1
        for top in range(0, len(rows), height):
            some = rows[top : top + height]
            target = out[top : top + len(some)]
            total = self.terms[0].submatrix(some, centres, target)
            with np.errstate(over="ignore", invalid="ignore"):
                if self.weights[0] != 1:
                    total *= self.weights[0]
                for weight, term in zip(self.weights[1:], self.terms[1:], strict=True):
                    buffer = scratch("term of a sum", target.shape, out.dtype)
                    values = term.submatrix(some, centres, buffer)
                    total += values if weight == 1 else np.multiply(values, weight, out=values)

    def matvec(
        self, rows: Indices, centres: Indices, coefficients: np.ndarray, float64: bool = True
    ) -> np.ndarray:
        return self._total(term.matvec(rows, centres, coefficients, float64) for term in self.terms)

    def matmat(
        self, rows: Indices, centres: Indices, coefficients: Coefficients, float64: bool = True
    ) -> np.ndarray:
        return self._total(
            term.matmat(rows, self._for_term(term, centres), coefficients, float64)
            for term in self.terms
        )

    def diagonal(self, rows: Indices) -> np.ndarray:
        return self._total(term.diagonal(rows) for term in self.terms)

    @cached_property
    def magnitude(self) -> float:
        return self._total(term.magnitude for term in self.terms)

    def error_bound(self, float64: bool) -> float:
        adding = len(self.terms) * (FLOAT64_UNIT if float64 else FLOAT32_UNIT) * self.magnitude
        return adding + self._total(term.error_bound(float64) for term in self.terms)

    def cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        return sum(term.cost(n_rows, n_centres, float64) for term in self.terms)

    def find_duplicates(self, labels: np.ndarray) -> np.ndarray | None:
        return common_duplicates(self.terms, labels)
