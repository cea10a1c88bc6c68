"""The engine for CuPy, PyTorch and other arrays of the array API standard.

The rows stay on their device. A call sends positions and coefficients there, works through large
tiles, and brings back only its result. Sums over centres are always taken in float64.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.compiled.tiles import Terms
from widemargin.engines.array_api.device import DeviceRows
from widemargin.engines.array_api.leaf import Features, Leaf
from widemargin.engines.base import Engine
from widemargin.kernels import Kernel, MetricKernel

# With the canary's row and column these are powers of two, and a tile takes 128 MB in float64.
TILE_ROWS, TILE_CENTRES = 8191, 2047
CALL_COST = 300e3  # ns: a few dozen launches, and the wait for the result

Tile = Callable[[list[Features], Any, Any], Any]


class ArrayEngine(Engine):
    """Any kernel object, on rows that live on a device."""

    concurrent = portable = False
    working_set = 2047

    def __init__(self, X: DeviceRows, kernel: Kernel, shift: bool = False) -> None:
        self.device = X.device
        self.kernel = kernel
        self.n_rows = X.shape[0]
        with np.errstate(all="ignore"):
            self.leaves = [Leaf(X.device, leaf, X.array, shift) for leaf in kernel.leaves()]
        self.own = [leaf.own for leaf in self.leaves]
        self.has_float32 = (
            isinstance(kernel, MetricKernel)
            and kernel.metric in ("dot", "sqeuclidean")
            and kernel.compiled_map() is not None
        )
        if self.has_float32:
            with np.errstate(all="ignore"):
                self.magnitude = self.leaves[0].magnitude(self.own[0])
            self.sizes = self.leaves[0].sizes() if 0 < self.magnitude < np.inf else None
        self._cuts_corners = False  # whether float32 was seen to mean less, such as TF32

    def adopt(self, X: DeviceRows) -> list[Features]:
        with np.errstate(all="ignore"):
            return [leaf.adopt(X.array) for leaf in self.leaves]

    def _compute(self, work: Callable[[Tile], Any], precise: bool) -> np.ndarray:
        """Run `work` with a maker of tiles. If float32 falls short, run it again in float64."""
        xp = self.device.xp
        canaries: list[Any] | None = None
        if self.has_float32 and not (precise or self._cuts_corners):
            canaries = []

        def tile(source: list[Features], rows: Any, centres: Any) -> Any:
            pairs = zip(self.leaves, source, strict=True)
            return self.kernel.combine(
                [leaf.tile(of, rows, centres, canaries) for leaf, of in pairs]
            )

        with np.errstate(all="ignore"):
            result = work(tile)
        if canaries and not float(xp.max(xp.abs(xp.stack(canaries)))) < 2.0**-22:
            self._cuts_corners = True
            return self._compute(work, True)
        return self.device.get(result)

    def _cut(self, positions: np.ndarray, size: int) -> list[Any]:
        """Send positions to the device at once, and cut them there."""
        sent = self.device.put(positions)
        count = len(positions)
        return [sent[start : min(start + size, count)] for start in range(0, count, size)]

    def values(self, source: list[Features], rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        out = np.empty((len(centres), len(rows)))
        self.block(rows, centres, out, source)
        return out

    def block(
        self, rows: np.ndarray, centres: np.ndarray, out: np.ndarray, source: Any = None
    ) -> None:
        source = self.own if source is None else source
        xp = self.device.xp
        cuts = self._cut(centres, TILE_CENTRES)
        for index, part in enumerate(self._cut(rows, TILE_ROWS) if cuts else []):

            def strip(tile: Tile, part: Any = part) -> Any:
                return xp.concat([tile(source, part, cut) for cut in cuts])

            values = self._compute(strip, out.dtype == np.float64)
            left = index * TILE_ROWS
            out[: len(centres), left : left + values.shape[1]] = values

    def _sums(
        self, source: Any, parts: list[Any], centres: np.ndarray, weights: Any, precise: bool
    ) -> np.ndarray:
        """Return weights @ k(centres, rows), for rows that are already cut into `parts`."""
        device = self.device
        if not (parts and len(centres)):
            return np.zeros((weights.shape[0], sum(part.shape[0] for part in parts)))

        def work(tile: Tile) -> Any:
            totals: list[Any] = [0.0] * len(parts)
            for index, cut in enumerate(self._cut(centres, TILE_CENTRES)):
                share = device.put(weights[:, index * TILE_CENTRES : (index + 1) * TILE_CENTRES])
                for at, part in enumerate(parts):
                    totals[at] = totals[at] + share @ device.double(tile(source, part, cut))
            return device.xp.concat(totals, axis=1)

        return self._compute(work, precise)

    def reduce(
        self, source: Any, rows: np.ndarray, centres: np.ndarray, terms: Terms, precise: bool
    ) -> np.ndarray:
        starts, indices, coefficients = terms
        weights = sp.csr_array((coefficients, indices, starts), (len(starts) - 1, len(centres)))
        return self._sums(source, self._cut(rows, TILE_ROWS), centres, weights, precise)

    def product(
        self, rows: np.ndarray, centres: np.ndarray, coefficients: np.ndarray, precise: bool
    ) -> np.ndarray:
        return self.restrict(rows)(centres, coefficients, precise)

    def restrict(self, rows: np.ndarray) -> Callable[[np.ndarray, np.ndarray, bool], np.ndarray]:
        parts = self._cut(rows, TILE_ROWS)

        def product(centres: np.ndarray, coefficients: np.ndarray, precise: bool) -> np.ndarray:
            return self._sums(self.own, parts, centres, coefficients[None], precise)[0]

        return product

    @cached_property
    def _diagonal(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.device.get(self.kernel.combine([leaf.diagonal() for leaf in self.leaves]))

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self._diagonal[rows]

    def rounding(self, precise: bool, source: Any = None) -> float:
        pairs = list(zip(self.leaves, self.own if source is None else source, strict=True))
        precise = precise or not self.has_float32
        with np.errstate(all="ignore"):
            growth = sum(leaf.error_growth(rows, precise) for leaf, rows in pairs)
            size = self.leaves[0].magnitude(pairs[0][1]) if self.has_float32 else self.magnitude
        return growth * (2.0**-53 if precise else 2.0**-24) * size if growth < np.inf else np.inf

    def cost(self, n_rows: int, n_centres: int, precise: bool) -> float:
        # From data sheets: a terabyte a second for the passes over a tile, 10 TFLOP/s for products.
        each = sum(0.04 * (1 + leaf.heavy.sum()) + 2e-4 * leaf.width for leaf in self.leaves)
        return CALL_COST + n_rows * n_centres * float(each) * (3 if precise else 1)


class LinearArrayEngine(ArrayEngine):
    """The linear kernel, whose product is X (X' b): no kernel values, and always float64."""

    def __init__(self, X: DeviceRows, kernel: Kernel, shift: bool) -> None:
        super().__init__(X, kernel, shift)
        self.has_float32 = False
        if shift:
            medians = self.leaves[0].medians
            self.origin = np.flatnonzero(medians), medians[medians != 0]

    def restrict(self, rows: np.ndarray) -> Callable[[np.ndarray, np.ndarray, bool], np.ndarray]:
        device = self.device
        X = self.own[0].double[0]
        sent = device.put(rows)

        def product(centres: np.ndarray, coefficients: np.ndarray, precise: bool) -> np.ndarray:
            weights = device.put(coefficients) @ device.xp.take(X, device.put(centres), axis=0)
            return device.get(device.xp.take(X @ weights, sent))

        return product

    def cost(self, n_rows: int, n_centres: int, precise: bool) -> float:
        return CALL_COST + 0.01 * (self.n_rows + n_centres) * self.leaves[0].width
