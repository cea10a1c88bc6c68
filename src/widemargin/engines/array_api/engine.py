"""The engine for CuPy, PyTorch and other arrays of the array API standard.

The rows stay on their device. A call sends indices and coefficients there, works through large
tiles, and brings back only its result. Sums over centres are always taken in float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import column_medians, sample_of
from widemargin.compiled.metrics import JACCARD
from widemargin.compiled.products import Coefficients, mirror
from widemargin.engines import costs
from widemargin.engines.array_api.device import Canaries, Device, DeviceRows
from widemargin.engines.base import Engine, Indices, Matvec, as_sparse, one_output
from widemargin.engines.cpu.rounding import FLOAT32_UNIT, FLOAT64_UNIT, SAFE_SCALE, SAFE_VALUE
from widemargin.engines.heuristics import EngineHeuristics
from widemargin.kernels import Kernel, MetricKernel
from widemargin.kernels.overlap import jaccard_distance

# A symmetric matrix is downloaded in strips of this many columns, from the top to the diagonal.
STRIP_COLUMNS = 256

# For each cut of the centres, their indices and their coefficients on the device.
Uploaded = list[tuple[Any, "DeviceCoefficients"]]


class ArrayEngine(Engine):
    """The engine for any kernel object, on rows that live on a device."""

    thread_safe = False
    remote = True
    row_data: list[DeviceFeatures]
    centre_data: list[DeviceFeatures]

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
            self.leaves = [DeviceLeaf(X.device, leaf, X.array, shift) for leaf in kernel.leaves()]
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

    def _prepare(self, X: DeviceRows) -> list[DeviceFeatures]:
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
            size = DeviceLeaf.magnitude(*sides[0]) if self.has_float32 else self.magnitude
        unit = FLOAT64_UNIT if float64 else FLOAT32_UNIT
        return growth * unit * size if growth < np.inf else np.inf

    def cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        each = sum(
            costs.device_value(leaf.width, 1 + int(leaf.is_heavy.sum()), float64)
            for leaf in self.leaves
        )
        return costs.DEVICE_CALL + n_rows * n_centres * each


class LinearArrayEngine(ArrayEngine):
    """The device engine for the linear kernel, whose float64 product needs no kernel values."""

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


# ---- One leaf of a kernel, in the operations of the array API standard
#
# A dot product is one matrix product, and so is a squared distance:
#
#     ‖x − z‖² = [x, ‖x‖², 1] · [−2z, 1, ‖z‖²]
#
# That form cancels when the norms are large. Columns are therefore shifted by their medians. Those
# that are still *heavy* are subtracted one at a time, as all columns are for the other metrics. The
# rest are *light*.

# A column is heavy if a squared value times the kernel's steepness reaches this. The matrix product
# would then lose three digits.
HEAVY = 1e3


class Operand(NamedTuple):
    """One side of a tile: its light and its heavy columns, or None if there are none."""

    light: Any
    heavy: Any


class DeviceFeatures:
    """Embedded and shifted rows on the device."""

    def __init__(self, xp: Any, light: Any, heavy: Any, light_norms: Any) -> None:
        self.xp = xp
        self.float64 = Operand(light, heavy)
        self.squared_lengths = light_norms + xp.sum(heavy * heavy, axis=1)
        self.largest_light_norm = float(xp.max(light_norms))
        self.largest_squared_length = float(xp.max(self.squared_lengths))

    @cached_property
    def float32(self) -> Operand:
        return Operand(*(self.xp.astype(part, self.xp.float32) for part in self.float64))

    def take(self, rows: Any, float64: bool) -> Operand:
        parts = self.float64 if float64 else self.float32
        return Operand(*(self.xp.take(p, rows, axis=0) if p.shape[1] else None for p in parts))


class DeviceLeaf:
    """One leaf of a kernel on a device. Its columns are planned from the training rows."""

    def __init__(self, device: Device, kernel: MetricKernel, X: Any, shift: bool) -> None:
        self.device = device
        self.kernel = kernel
        xp = device.xp
        X = kernel.embed(device.float64(X))
        self.width = X.shape[1]
        self.shifts = np.zeros(self.width)
        if shift or kernel.shiftable:
            self.shifts = column_medians(device.get(sample_of(X)))
        self.is_heavy = np.full(self.width, kernel.metric not in ("dot", "tanimoto"))
        if kernel.metric == "sqeuclidean" and kernel.steepness < math.inf:
            ends = device.get(xp.stack([xp.min(X, axis=0), xp.max(X, axis=0)]))
            largest = np.square(ends - self.shifts).max(axis=0)
            self.is_heavy = ~(largest * kernel.steepness < HEAVY)
        self.training_rows = self._arrange(X)

    def prepare(self, X: Any) -> DeviceFeatures:
        return self._arrange(self.kernel.embed(self.device.float64(X)))

    def _arrange(self, X: Any) -> DeviceFeatures:
        device, xp = self.device, self.device.xp
        if self.shifts.any():
            X = X - device.put(self.shifts)
        light, heavy = (
            X if chosen.all() else xp.take(X, device.put(np.flatnonzero(chosen)), axis=1)
            for chosen in (~self.is_heavy, self.is_heavy)
        )
        norms = xp.sum(light * light, axis=1)
        if self.kernel.metric == "sqeuclidean" and light.shape[1]:
            light = xp.concat([light, norms[:, None], xp.ones_like(norms)[:, None]], axis=1)
        return DeviceFeatures(xp, light, heavy, norms)

    def diagonal(self) -> Any:
        xp, lengths = self.device.xp, self.training_rows.squared_lengths
        with_itself = lengths if self.kernel.metric == "dot" else xp.zeros_like(lengths)
        return self.kernel.map(with_itself, xp)

    def centres(self, features: DeviceFeatures, indices: Any, float64: bool) -> Operand:
        """Return the right-hand side of tiles. `DeviceFeatures.take` gives the left-hand side."""
        z, heavy = features.take(indices, float64)
        if z is not None and self.kernel.metric == "sqeuclidean":
            z = self.device.xp.concat([-2 * z[:, :-2], z[:, -1:], z[:, -2:-1]], axis=1)
        return Operand(z, heavy)

    def tile(self, x: Operand, z: Operand, canaries: Canaries | None) -> Any:
        """Return the leaf's values. Operands in float32 come with `canaries`."""
        xp, metric = self.device.xp, self.kernel.metric
        total: Any = 0.0
        if x.light is not None:
            total = x.light @ z.light.T if canaries is None else canaries.product(x.light, z.light)
            if metric == "sqeuclidean":
                total = xp.abs(total)  # Rounding may have taken it below 0.
        for column in range(0 if x.heavy is None else x.heavy.shape[1]):
            total = total + _term(xp, metric, x.heavy[:, column][:, None], z.heavy[:, column])
        if metric in JACCARD:
            left, right = (
                xp.sum(side.heavy if metric == "minmax" else side.light**2, axis=1)
                for side in (x, z)
            )
            total = jaccard_distance(total, left[:, None] + right)
        return self.kernel.map(total, xp)

    def magnitude(self, X: DeviceFeatures, Z: DeviceFeatures) -> float:
        """Bound the values of a compiled map between two matrices."""
        if self.kernel.metric != "dot":
            return 1.0
        length = max(X.largest_squared_length, Z.largest_squared_length)
        return float(np.abs(self.kernel.map(np.array([-length, length]), np)).max())

    def row_scales(self) -> np.ndarray | None:
        scalar_map = self.kernel.compiled_map()
        if self.kernel.metric != "dot" or scalar_map is None:
            return None
        return scalar_map.row_scales(self.device.get(self.training_rows.squared_lengths))

    def error_growth(self, X: DeviceFeatures, Z: DeviceFeatures, float64: bool) -> float:
        """Bound a value's error in units of rounding, relative to the largest value.

        The errors of n features are taken to grow as √n.
        """
        light = max(X.largest_light_norm, Z.largest_light_norm)
        length = max(X.largest_squared_length, Z.largest_squared_length)
        if not float64:
            in_range = 1 / SAFE_SCALE < length < SAFE_SCALE
            if not (in_range and 1 / SAFE_VALUE < self.magnitude(X, Z) < SAFE_VALUE):
                return math.inf
        feature_sum = 3 + math.sqrt(self.width)
        if self.kernel.metric == "dot":
            scalar_map = self.kernel.compiled_map()
            return 2 + feature_sum * (scalar_map.degree if scalar_map else 1)
        if self.kernel.metric in JACCARD:
            return 4 + 2 * feature_sum
        steepness = self.kernel.steepness
        growth = 4 + feature_sum + (2 * feature_sum * steepness * light if light else 0)
        # Storing in float32 moves a heavy value before the subtraction that would have been exact.
        return growth if float64 else growth + 4 * math.sqrt(steepness * length)


def _term(xp: Any, metric: str, x: Any, z: Any) -> Any:
    if metric == "minmax":
        return xp.minimum(x, z)
    difference = x - z
    if metric == "manhattan":
        return xp.abs(difference)
    if metric == "sqeuclidean":
        return difference * difference
    total = x + z
    return difference * difference / xp.where(total == 0, xp.ones_like(total), total)


# ---- The coefficients of a product, as they are kept on a device

# A matrix product is so much faster than a gather that zeros are worth keeping, until they
# outnumber the entries by this factor. That happens from about 30 classes.
MAX_ZEROS = 16


class DeviceCoefficients:
    """Coefficients on a device, with a row for each centre of a tile and a column for each output.

    The standard has no sparse matrices. A sparse one is kept in the ELLPACK form instead: each
    output has the same number of entries, some of which are zero.
    """

    def __init__(self, device: Device, matrix: sp.csc_array) -> None:
        self.xp = device.xp
        n_centres, n_outputs = matrix.shape
        counts = np.diff(matrix.indptr)
        longest = max(int(counts.max()), 1)
        self.indices = None
        self.width = max(n_centres, n_outputs)  # Of the widest array that `applied_to` makes.
        if n_centres <= MAX_ZEROS * longest:
            self.values = device.put(matrix.toarray())
            return
        is_entry = np.arange(longest) < counts[:, None]
        indices, values = np.zeros(is_entry.shape, np.int32), np.zeros(is_entry.shape)
        indices[is_entry] = matrix.indices
        values[is_entry] = matrix.data
        self.indices = self.xp.astype(device.put(indices.ravel()), self.xp.int64)
        self.values = device.put(values)
        self.width = max(n_centres, values.size)

    def applied_to(self, tile: Any) -> Any:
        """Return tile @ the matrix, for a tile in float64."""
        if self.indices is None:
            return tile @ self.values
        entries = self.xp.take(tile, self.indices, axis=1)
        return self.xp.sum(self.xp.reshape(entries, (-1, *self.values.shape)) * self.values, axis=2)
