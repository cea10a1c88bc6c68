"""One leaf of a kernel, in the operations of the array API standard.

A dot product is one matrix product, and so is a squared distance:

    ‖x − z‖² = [x, ‖x‖², 1] · [−2z, 1, ‖z‖²]

That form cancels when the norms are large. Columns are therefore shifted by their medians. Those
that are still *heavy* are subtracted one at a time, as all columns are for the other metrics. The
rest are *light*.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from widemargin.engines.array_api.device import Canaries, Device
from widemargin.engines.cpu.rounding import SAFE_SCALE, SAFE_VALUE
from widemargin.engines.shifts import column_medians, sample_of
from widemargin.kernels import MetricKernel

# A column is heavy if a squared value times the kernel's steepness reaches this. The matrix product
# would then lose three digits.
HEAVY = 1e3


class Operand(NamedTuple):
    """One side of a tile: its light and its heavy columns, or None if there are none."""

    light: Any
    heavy: Any


class Features:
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


class Leaf:
    """Plans the columns of a leaf from one matrix, and computes tiles between any rows."""

    def __init__(self, device: Device, kernel: MetricKernel, X: Any, shift: bool) -> None:
        self.device = device
        self.kernel = kernel
        xp = device.xp
        X = kernel.embed(device.float64(X))
        self.width = X.shape[1]
        self.shifts = np.zeros(self.width)
        if shift or kernel.shiftable:
            self.shifts = column_medians(device.get(sample_of(X)))
        self.is_heavy = np.full(self.width, kernel.metric != "dot")
        if kernel.metric == "sqeuclidean" and kernel.steepness < math.inf:
            ends = device.get(xp.stack([xp.min(X, axis=0), xp.max(X, axis=0)]))
            largest = np.square(ends - self.shifts).max(axis=0)
            self.is_heavy = ~(largest * kernel.steepness < HEAVY)
        self.training_rows = self._arrange(X)

    def prepare(self, X: Any) -> Features:
        return self._arrange(self.kernel.embed(self.device.float64(X)))

    def _arrange(self, X: Any) -> Features:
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
        return Features(xp, light, heavy, norms)

    def diagonal(self) -> Any:
        xp, lengths = self.device.xp, self.training_rows.squared_lengths
        with_itself = lengths if self.kernel.metric == "dot" else xp.zeros_like(lengths)
        return self.kernel.map(with_itself, xp)

    def centres(self, features: Features, indices: Any, float64: bool) -> Operand:
        """Return the right-hand side of tiles. `Features.take` gives the left-hand side."""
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
        return self.kernel.map(total, xp)

    def magnitude(self, X: Features, Z: Features) -> float:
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

    def error_growth(self, X: Features, Z: Features, float64: bool) -> float:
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
        steepness = self.kernel.steepness
        growth = 4 + feature_sum + (2 * feature_sum * steepness * light if light else 0)
        # Storing in float32 moves a heavy value before the subtraction that would have been exact.
        return growth if float64 else growth + 4 * math.sqrt(steepness * length)


def _term(xp: Any, metric: str, x: Any, z: Any) -> Any:
    difference = x - z
    if metric == "manhattan":
        return xp.abs(difference)
    if metric == "sqeuclidean":
        return difference * difference
    total = x + z
    return difference * difference / xp.where(total == 0, xp.ones_like(total), total)
