"""One leaf of a kernel, in the operations of the array API standard.

A dot product is one matrix product, and so is a squared distance:

    ‖x − z‖² = [x, ‖x‖², 1] · [−2z, 1, ‖z‖²]

That form cancels when the norms are large. Columns are therefore shifted by their medians, and
those that are still *heavy* are subtracted one at a time, as all are for the other metrics.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from widemargin.engines.array_api.device import Device
from widemargin.kernels import MetricKernel

SAMPLE_ROWS = 127
HEAVY = 1e3  # a squared value times the map's slope: beyond, the matrix product loses 3 digits
# TF32, bfloat16 and float16 all round this number to 1. Every float32 matrix product multiplies
# it by itself in an extra row and column, which shows what precision the device really used.
CANARY = 1 + 2.0**-20


class Features:
    """Embedded and shifted rows: the columns for the matrix product, and the heavy ones."""

    def __init__(self, xp: Any, light: Any, heavy: Any, norms: Any) -> None:
        """`norms` are the squared lengths of the rows over the light columns."""
        self.xp = xp
        self.double = light, heavy
        self.lengths = norms + xp.sum(heavy * heavy, axis=1)  # squared, over all columns
        self.extent = float(xp.max(norms)), float(xp.max(self.lengths))  # the largest of each

    @cached_property
    def single(self) -> tuple[Any, ...]:
        return tuple(self.xp.astype(part, self.xp.float32) for part in self.double)

    def take(self, rows: Any, precise: bool) -> list[Any]:
        parts = self.double if precise else self.single
        return [self.xp.take(part, rows, axis=0) if part.shape[1] else None for part in parts]


class Leaf:
    """Plans the columns of a leaf from one matrix, and computes tiles between any rows."""

    def __init__(self, device: Device, kernel: MetricKernel, X: Any, shift: bool) -> None:
        self.device, self.kernel, xp = device, kernel, device.xp
        X = kernel.embed(device.double(X))
        self.width = X.shape[1]
        self.medians = np.zeros(self.width)
        if shift or kernel.shiftable:
            sample = device.get(X[:: X.shape[0] // SAMPLE_ROWS + 1, :])
            self.medians = np.sort(sample, axis=0)[len(sample) // 2]
        self.heavy = np.full(self.width, kernel.metric != "dot")
        if kernel.metric == "sqeuclidean" and kernel.sharpness < math.inf:
            ends = device.get(xp.stack([xp.min(X, axis=0), xp.max(X, axis=0)]))
            self.heavy = ~(np.square(ends - self.medians).max(axis=0) * kernel.sharpness < HEAVY)
        self.own = self._arrange(X)

    def adopt(self, X: Any) -> Features:
        return self._arrange(self.kernel.embed(self.device.double(X)))

    def _arrange(self, X: Any) -> Features:
        device, xp = self.device, self.device.xp
        if self.medians.any():
            X = X - device.put(self.medians)
        light, heavy = (
            X if chosen.all() else xp.take(X, device.put(np.flatnonzero(chosen)), axis=1)
            for chosen in (~self.heavy, self.heavy)
        )
        norms = xp.sum(light * light, axis=1)
        if self.kernel.metric == "sqeuclidean" and light.shape[1]:
            light = xp.concat([light, norms[:, None], xp.ones_like(norms)[:, None]], axis=1)
        return Features(xp, light, heavy, norms)

    def diagonal(self) -> Any:
        xp, lengths = self.device.xp, self.own.lengths
        with_itself = lengths if self.kernel.metric == "dot" else xp.zeros_like(lengths)
        return self.kernel.map(with_itself, xp)

    def tile(self, source: Features, rows: Any, centres: Any, canaries: list[Any] | None) -> Any:
        """Return k(own centres, rows of `source`): in float64, or with `canaries` in float32."""
        xp = self.device.xp
        metric = self.kernel.metric
        precise = canaries is None
        x, x_heavy = source.take(rows, precise)
        z, z_heavy = self.own.take(centres, precise)
        total: Any = 0.0
        if x is not None:
            if metric == "sqeuclidean":
                z = xp.concat([-2 * z[:, :-2], z[:, -1:], z[:, -2:-1]], axis=1)
            total = z @ x.T if canaries is None else self._watched_product(z, x, canaries)
            if metric == "sqeuclidean":
                total = xp.abs(total)  # rounding may have taken it below 0
        for column in range(0 if x_heavy is None else x_heavy.shape[1]):
            total = total + _term(xp, metric, z_heavy[:, column][:, None], x_heavy[:, column])
        return self.kernel.map(total, xp)

    def _watched_product(self, z: Any, x: Any, canaries: list[Any]) -> Any:
        xp = self.device.xp
        product = xp.concat([z, self._canary]) @ xp.concat([x, self._canary]).T
        canaries.append(self.device.double(product[-1, -1]) - CANARY**2)
        return product[:-1, :-1]

    @cached_property
    def _canary(self) -> Any:
        row = np.zeros((1, self.own.double[0].shape[1]), np.float32)
        row[0, 0] = CANARY
        return self.device.put(row)

    def magnitude(self, source: Features) -> float:
        """Bound the values of a compiled map between the own rows and those of `source`."""
        if self.kernel.metric != "dot":
            return 1.0
        length = max(source.extent[1], self.own.extent[1])
        return float(np.abs(self.kernel.map(np.array([-length, length]), np)).max())

    def sizes(self) -> np.ndarray | None:
        """For a power of the dot product, the root of each row's bound over the largest."""
        scalar_map = self.kernel.compiled_map()
        if self.kernel.metric != "dot" or scalar_map is None:
            return None
        return scalar_map.sizes(self.device.get(self.own.lengths))

    def error_growth(self, source: Features, precise: bool) -> float:
        """Bound a value's error in units of rounding, relative to the largest value.

        The errors of n features are taken to grow as √n.
        """
        light, length = map(max, source.extent, self.own.extent)
        per_sum = 3 + math.sqrt(self.width)
        slope = self.kernel.sharpness
        if not (precise or (1e-12 < length < 1e12 and 1e-20 < self.magnitude(source) < 1e20)):
            return math.inf
        if self.kernel.metric == "dot":
            scalar_map = self.kernel.compiled_map()
            return 2 + per_sum * (scalar_map.degree if scalar_map else 1)
        growth = 4 + per_sum + (2 * per_sum * slope * light if light else 0)
        # Storing in float32 moves a heavy value before the subtraction that would have been exact.
        return growth if precise else growth + 4 * math.sqrt(slope * length)


def _term(xp: Any, metric: str, z: Any, x: Any) -> Any:
    difference = z - x
    if metric == "manhattan":
        return xp.abs(difference)
    if metric == "sqeuclidean":
        return difference * difference
    total = z + x
    return difference * difference / xp.where(total == 0, xp.ones_like(total), total)
