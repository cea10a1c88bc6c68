"""The engine for CuPy, PyTorch and other arrays of the array API standard.

The rows stay on their device. A call sends indices and coefficients there, works through large
tiles, and brings back only its result. Sums over centres are always taken in float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from widemargin.compiled.gather import mirror
from widemargin.compiled.products import Coefficients
from widemargin.engines import costs
from widemargin.engines.array_api.coefficients import DeviceCoefficients
from widemargin.engines.array_api.device import Canaries, DeviceRows
from widemargin.engines.array_api.leaf import Features, Leaf
from widemargin.engines.base import Engine, Indices, Matvec, as_sparse, one_output
from widemargin.engines.cpu.rounding import FLOAT32_UNIT, FLOAT64_UNIT
from widemargin.engines.heuristics import EngineHeuristics
from widemargin.kernels import Kernel, MetricKernel

# A symmetric matrix is downloaded in strips of this many columns, from the top to the diagonal.
STRIP_COLUMNS = 256

# For each cut of the centres, their indices and their coefficients on the device.
Uploaded = list[tuple[Any, DeviceCoefficients]]


class ArrayEngine(Engine):
    """Any kernel object, on rows that live on a device."""

    thread_safe = False
    remote = True
    row_data: list[Features]
    centre_data: list[Features]

    def __init__(
        self, X: DeviceRows, kernel: Kernel, heuristics: EngineHeuristics, shift: bool = False
    ) -> None:
        self.device = X.device
        self.kernel = kernel
        self.n_rows = X.shape[0]
        self._tile_values = heuristics.device_tile_values
        self._tile_centres = 2 * math.isqrt(self._tile_values)
        # These are shared with the engines that `with_rows` makes.
        self._shared: dict[str, Any] = {"trusts float32": True, "uploaded": (None, None, None)}
        with self.device.memory_errors(), np.errstate(all="ignore"):
            self.leaves = [Leaf(X.device, leaf, X.array, shift) for leaf in kernel.leaves()]
            self.row_data = self.centre_data = [leaf.training_rows for leaf in self.leaves]
            self.has_float32 = (
                isinstance(kernel, MetricKernel)
                and kernel.metric in ("dot", "sqeuclidean")
                and kernel.compiled_map() is not None
            )
            if self.has_float32:
                (leaf,) = self.leaves
                self.magnitude = leaf.magnitude(leaf.training_rows, leaf.training_rows)
                self.row_scales = leaf.row_scales() if 0 < self.magnitude < np.inf else None

    def _prepare(self, X: DeviceRows) -> list[Features]:
        with self.device.memory_errors(), np.errstate(all="ignore"):
            return [leaf.prepare(X.array) for leaf in self.leaves]

    def _run(self, work: Callable[[Canaries | None], Any], float64: bool) -> Any:
        """Run `work`, which is given canaries in float32. If they fail, run it again in float64."""
        with self.device.memory_errors(), np.errstate(all="ignore"):
            if self.has_float32 and self._shared["trusts float32"] and not float64:
                canaries = Canaries(self.device)
                result = work(canaries)
                if canaries.all_right():
                    return result
                self._shared["trusts float32"] = False
            return work(None)

    def _tiles(
        self, rows: Any, centres: Any, width: int, canaries: Canaries | None
    ) -> Iterator[Any]:
        """Yield K[rows, centres] from the top down, in tiles that may grow to `width` columns."""
        float64 = canaries is None
        pairs = zip(self.leaves, self.centre_data, strict=True)
        right = [leaf.centres(features, centres, float64) for leaf, features in pairs]
        for some in _cut(rows, max(self._tile_values // width, 1)):
            sides = zip(self.leaves, self.row_data, right, strict=True)
            tiles = [leaf.tile(X.take(some, float64), z, canaries) for leaf, X, z in sides]
            yield self.kernel.combine(tiles)

    def _write(self, rows: Indices, centres: Indices, out: np.ndarray) -> None:
        device = self.device
        symmetric = self.row_data is self.centre_data and np.array_equal(rows, centres)
        width = STRIP_COLUMNS if symmetric else self._tile_centres
        sent_rows = device.put(rows)
        sent_centres = sent_rows if symmetric else device.put(centres)

        def download(canaries: Canaries | None) -> None:
            for index, some in enumerate(_cut(sent_centres, width)):
                left, right = index * width, index * width + some.shape[0]
                top = 0
                needed = sent_rows[:right] if symmetric else sent_rows
                for tile in self._tiles(needed, some, some.shape[0], canaries):
                    out[top : top + tile.shape[0], left:right] = device.get(tile)
                    top += tile.shape[0]
                if symmetric:
                    mirror(out, np.arange(left), left, right)

        self._run(download, out.dtype == np.float64)

    def _upload(self, centres: Indices, coefficients: Coefficients) -> Uploaded:
        """A fitted model passes the same two objects each time, so they are sent only once."""
        last_centres, last_coefficients, uploaded = self._shared["uploaded"]
        if centres is not last_centres or coefficients is not last_coefficients:
            matrix, size = as_sparse(coefficients, len(centres)), self._tile_centres
            uploaded = [
                (some, DeviceCoefficients(self.device, matrix[i * size : (i + 1) * size]))
                for i, some in enumerate(_cut(self.device.put(centres), size))
            ]
            self._shared["uploaded"] = centres, coefficients, uploaded
        return uploaded

    def _product(
        self, rows: Any, centres: Indices, coefficients: Coefficients, float64: bool
    ) -> np.ndarray:
        """`matmat`, for rows whose indices are on the device already."""
        device = self.device
        if rows.shape[0] == 0 or len(centres) == 0:
            return np.zeros((rows.shape[0], len(coefficients.indptr) - 1))

        def add_up(canaries: Canaries | None) -> Any:
            total = 0.0
            for some, weights in self._upload(centres, coefficients):
                tiles = self._tiles(rows, some, weights.width, canaries)
                total += device.xp.concat([weights.applied_to(device.float64(t)) for t in tiles])
            return total

        return device.get(self._run(add_up, float64))

    def matmat(
        self, rows: Indices, centres: Indices, coefficients: Coefficients, float64: bool = True
    ) -> np.ndarray:
        return self._product(self.device.put(rows), centres, coefficients, float64)

    def matvec(
        self, rows: Indices, centres: Indices, coefficients: np.ndarray, float64: bool = True
    ) -> np.ndarray:
        return self.restrict(rows)(centres, coefficients, float64)

    def restrict(self, rows: Indices) -> Matvec:
        sent = self.device.put(rows)

        def matvec(centres: Indices, coefficients: np.ndarray, float64: bool) -> np.ndarray:
            return self._product(sent, centres, one_output(coefficients), float64)[:, 0]

        return matvec

    @cached_property
    def _diagonal(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.device.get(self.kernel.combine([leaf.diagonal() for leaf in self.leaves]))

    def error_bound(self, float64: bool) -> float:
        float64 = float64 or not self.has_float32
        sides = list(zip(self.leaves, self.row_data, self.centre_data, strict=True))
        with np.errstate(all="ignore"):
            growth = sum(leaf.error_growth(X, Z, float64) for leaf, X, Z in sides)
            size = Leaf.magnitude(*sides[0]) if self.has_float32 else self.magnitude
        unit = FLOAT64_UNIT if float64 else FLOAT32_UNIT
        return growth * unit * size if growth < np.inf else np.inf

    def cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        each = sum(
            costs.device_value(leaf.width, 1 + int(leaf.is_heavy.sum()), float64)
            for leaf in self.leaves
        )
        return costs.DEVICE_CALL + n_rows * n_centres * each


class LinearArrayEngine(ArrayEngine):
    """The linear kernel, whose product X (Z' b) needs no kernel values. It is always float64."""

    def __init__(
        self, X: DeviceRows, kernel: Kernel, heuristics: EngineHeuristics, shift: bool
    ) -> None:
        super().__init__(X, kernel, heuristics, shift)
        self.has_float32 = False
        self.rank = X.shape[1]
        if shift:
            shifts = self.leaves[0].shifts
            self.origin = np.flatnonzero(shifts), shifts[shifts != 0]

    def restrict(self, rows: Indices) -> Matvec:
        device, xp = self.device, self.device.xp
        X, Z = self.row_data[0].float64.light, self.centre_data[0].float64.light
        sent = device.put(rows)

        def matvec(centres: Indices, coefficients: np.ndarray, float64: bool) -> np.ndarray:
            weights = device.put(coefficients) @ xp.take(Z, device.put(centres), axis=0)
            return device.get(xp.take(X @ weights, sent))

        return matvec

    def cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        each = costs.device_linear_row(self.leaves[0].width)
        return costs.DEVICE_CALL + (self.n_rows + n_centres) * each


def _cut(indices: Any, size: int) -> list[Any]:
    """Cut a vector on the device. The standard allows no slice to pass the end."""
    count = indices.shape[0]
    return [indices[start : min(start + size, count)] for start in range(0, count, size)]
