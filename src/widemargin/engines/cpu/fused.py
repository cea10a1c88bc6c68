"""The CPU engines for kernels whose scalar map is fused into the tiles, on dense or sparse rows.

Products recompute their kernel values. With few features that is faster than reading them back
from memory.
"""

from __future__ import annotations

import copy
import math
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from widemargin.compiled.hybrid import dot_rows, sum_rows
from widemargin.compiled.parallel import prepare_job
from widemargin.compiled.products import Coefficients, multiply_stored
from widemargin.compiled.tiles import DECAY
from widemargin.compiled.vectors import LANES, padded
from widemargin.engines import costs
from widemargin.engines.base import Engine, Indices
from widemargin.engines.cpu import rounding
from widemargin.engines.cpu.layout import PreparedRows
from widemargin.engines.cpu.tiler import Tiler
from widemargin.engines.heuristics import EngineHeuristics
from widemargin.kernels import MetricKernel
from widemargin.kernels.base import CompiledMap
from widemargin.runtime import scratch


class TiledEngine(Engine):
    """Base class of the engines that run compiled tiles, with the route for a few new rows."""

    heuristics: EngineHeuristics

    def _has_few_rows(self, rows: Indices, centres: Indices) -> bool:
        is_new = self.row_data is not self.centre_data
        return is_new and len(rows) <= self.heuristics.few_rows and len(centres) > LANES

    def _stays_packed(self, rows: Indices, centres: Indices) -> bool:
        """Whether a few new rows meet all the training rows, as in predicting one at a time."""
        original = self._original
        are_training_rows = original is not None and original.centre_data is self.centre_data
        return are_training_rows and centres is self.all_rows and self._has_few_rows(rows, centres)

    def _matmat_of_few_rows(
        self, rows: Indices, centres: Indices, coefficients: Coefficients, float64: bool
    ) -> np.ndarray:
        """Store the rows of K, for which the centres take the vector lanes, and then multiply."""
        dtype = np.float64 if float64 else np.float32
        K = scratch("few rows", (len(rows), padded(len(centres))), dtype)
        self.submatrix(rows, centres, K)
        sums = np.empty((len(coefficients.indptr) - 1, len(rows)))
        multiply_stored(K, coefficients, sums)
        return sums.T


class FusedEngine(TiledEngine):
    """The engine for one leaf with a compiled map, such as the RBF or the polynomial kernel."""

    has_float32 = True
    row_data: PreparedRows
    centre_data: PreparedRows

    def __init__(
        self, X: Any, kernel: MetricKernel, heuristics: EngineHeuristics, shift: bool = False
    ) -> None:
        self.kernel = kernel
        self.heuristics = heuristics
        self.is_positive_definite = kernel.is_positive_definite
        self.n_rows = X.shape[0]
        scalar_map = kernel.compiled_map() or CompiledMap()
        shift = shift or kernel.shiftable
        self.tiler = tiler = Tiler(
            kernel.embed(X), kernel.metric, scalar_map, shift, kernel.steepness, heuristics
        )
        self.row_data = self.centre_data = tiler.training_rows
        if kernel.metric == "dot" and 0 < self.magnitude < math.inf:
            self.row_scales = scalar_map.row_scales(tiler.training_rows.squared_lengths)

    def _prepare(self, X: Any) -> PreparedRows:
        return self.tiler.layout.prepare(self.kernel.embed(X))

    def _write(self, rows: Indices, centres: Indices, out: np.ndarray) -> None:
        if self._stays_packed(rows, centres):
            self.tiler.write_against_all(self.row_data, rows, out)
        else:
            self.tiler.write(self.row_data, rows, self.centre_data, centres, out)

    def matmat(
        self, rows: Indices, centres: Indices, coefficients: Coefficients, float64: bool = True
    ) -> np.ndarray:
        if self._has_few_rows(rows, centres):
            return self._matmat_of_few_rows(rows, centres, coefficients, float64)
        sides = self.row_data, rows, self.centre_data, centres
        return self.tiler.matmat(*sides, coefficients, float64)

    def bounded_matvec(
        self, rows: Indices, centres: Indices, coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        bound, sizes = self.error_bound(False), np.abs(coefficients)
        if self.row_scales is not None and bound < math.inf:
            lengths = self.row_data.squared_lengths, self.centre_data.squared_lengths
            scales = self.tiler.map.row_scales(np.concatenate(lengths))
            row_scales, centre_scales = np.split(scales, [len(self.row_data)])
            errors = bound * (sizes * centre_scales[centres]).sum() * row_scales[rows]
            return self.matvec(rows, centres, coefficients, False), errors
        is_rbf = self.tiler.map.opcode == DECAY and self.kernel.metric == "sqeuclidean"
        mass = sizes.sum()
        if not (is_rbf and bound < math.inf and mass > 0):
            return super().bounded_matvec(rows, centres, coefficients)
        # Summed apart, the two signs also give Σ |b| k.
        plus, minus = (
            self.matvec(rows, centres[side], sizes[side], False)
            for side in (coefficients > 0, coefficients < 0)
        )
        sides = self.row_data, rows, self.centre_data
        errors = rounding.rbf_row_errors(self.tiler, *sides, plus + minus, mass)
        return plus - minus, np.minimum(errors, bound * mass)

    def error_bound(self, float64: bool) -> float:
        return rounding.error_bound(self.tiler, self.row_data, self.centre_data, float64)

    def rounded(self) -> Self | None:
        if (tiler := self.tiler.rounded()) is None:
            return None
        other = copy.copy(self)
        other.tiler = tiler
        return other

    def cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        return n_rows * n_centres * self.tiler.cost(float64)

    def find_duplicates(self, labels: np.ndarray) -> np.ndarray | None:
        return self.tiler.training_rows.find_duplicates(labels)

    @cached_property
    def magnitude(self) -> float:
        return rounding.magnitude(self.tiler, self.tiler.training_rows.largest_squared_length)

    @cached_property
    def _diagonal(self) -> np.ndarray:
        if self.kernel.metric != "dot":  # Every row is at distance 0 from itself.
            return np.broadcast_to(self.tiler.map.apply(np.zeros(1)), self.n_rows)
        with np.errstate(over="ignore", invalid="ignore"):
            return self.tiler.map.apply(self.tiler.training_rows.squared_lengths)


def tiler_of(engine: Engine) -> Tiler | None:
    """Return the compiled tiles that compute all of an engine's values, if there are such.

    With them, SMO computes kernel rows as it needs them, and a kernel cache packs the data once.
    """
    return engine.tiler if isinstance(engine, FusedEngine) else None


class LinearEngine(FusedEngine):
    """The engine for the linear kernel, whose float64 product X (Z' b) needs no kernel values."""

    has_float32 = False

    def __init__(
        self, X: Any, kernel: MetricKernel, heuristics: EngineHeuristics, shift: bool = False
    ) -> None:
        super().__init__(X, kernel, heuristics, shift)
        self.rank = len(self.tiler.layout.positions)
        if shift:
            self.origin = self.tiler.layout.origin()

    def matvec(
        self, rows: Indices, centres: Indices, coefficients: np.ndarray, float64: bool = True
    ) -> np.ndarray:
        weights, sums = np.zeros(len(self.tiler.layout.positions)), np.empty(len(rows))
        rows, centres, coefficients = map(np.ascontiguousarray, (rows, centres, coefficients))
        sum_rows(self.centre_data.float64, centres, coefficients, weights)
        dot_rows(
            prepare_job(self.cost(len(rows), 0, True)), self.row_data.float64, rows, weights, sums
        )
        return sums

    def matmat(
        self, rows: Indices, centres: Indices, coefficients: Coefficients, float64: bool = True
    ) -> np.ndarray:
        indptr, indices, data = coefficients
        if 2 * len(indptr) > len(centres):  # With so many outputs, the kernel values are fewer.
            return super().matmat(rows, centres, coefficients, True)
        outputs = (slice(*span) for span in pairwise(indptr))
        return np.array([self.matvec(rows, centres[indices[at]], data[at]) for at in outputs]).T

    def cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        return costs.LINEAR_ROW_FACTOR * (n_rows + n_centres) * self.tiler.cost(False)
