"""One leaf of a composite kernel: its tiles, and a bound on their error in float32.

The compiled tiles give a leaf's values if its map has an opcode. Otherwise they give its metric,
and the map is applied afterwards.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.compiled.metrics import CODES
from widemargin.compiled.near_distances import NEAR, recompute_near
from widemargin.engines.cpu import rounding
from widemargin.engines.cpu.prepared import PreparedRows
from widemargin.engines.cpu.rounding import FLOAT32_UNIT, SAFE_SCALE
from widemargin.engines.cpu.tiler import Tiler
from widemargin.engines.cpu.tracer import Program
from widemargin.engines.heuristics import EngineHeuristics
from widemargin.engines.padding import padded
from widemargin.kernels import MetricKernel
from widemargin.kernels.base import CompiledMap

# The error of a traced map is measured at these shares of the metric's range.
_PROBES = np.r_[0, np.geomspace(1e-14, 1, 383), np.linspace(0, 1, 128)]
# It is multiplied by this, to cover the points in between.
SAFETY = 2.0


class LeafRows(NamedTuple):
    """A matrix as one leaf sees it."""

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
        self._recomputes = self.layout.sparse and kernel.metric != "dot" and not self.is_fused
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
        exact, off = self._metric_errors(length)
        buffer = np.zeros((2 + len(program.steps), padded(len(exact))), np.float32)
        buffer[:2, : len(exact)] = exact - off, exact + off
        if self.kernel.metric != "dot":
            np.maximum(buffer, 0, out=buffer)
        with np.errstate(all="ignore"):
            values = self.finish(exact, np)
            error = np.abs(program.apply(buffer, 2, len(exact)) - values).max()
        size = float(np.abs(values).max())
        return size, SAFETY * float(error) + FLOAT32_UNIT * size

    def _metric_errors(self, squared_length: float) -> tuple[np.ndarray, np.ndarray]:
        """Return values across the range of the metric, and how far float32 may put each off."""
        relative = FLOAT32_UNIT * (2 + math.sqrt(self.layout.n_terms))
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
