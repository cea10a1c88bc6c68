"""Input that lives on a device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.engines.array_api.device import Device, DeviceRows
from widemargin.engines.array_api.engine import ArrayEngine, LinearArrayEngine
from widemargin.engines.base import Engine
from widemargin.engines.data import Data, LocalData
from widemargin.engines.heuristics import DEFAULT_HEURISTICS, EngineHeuristics
from widemargin.kernels import Kernel, Linear


def array_data(X: Any, check: Callable[[Any], Any], kernel_is_object: bool) -> Data:
    """Check an array where it lives. `check` sees a few of its rows and raises what is wrong.

    The compiled engines take over if the array is in main memory anyway, if its device cannot
    check optimality in float64, or if the kernel is a matrix or a function of NumPy arrays.
    """
    device = Device.of(X)
    xp = device.xp
    X = X.detach() if hasattr(X, "detach") else X
    if X.dtype not in (xp.float32, xp.float64) and not xp.isdtype(X.dtype, "complex floating"):
        X = xp.astype(X, xp.float64 if device.has_float64 else xp.float32)
    usable = X.ndim == 2 and 0 not in X.shape
    if device.is_cpu or not (usable and device.has_float64 and kernel_is_object):
        return HostedData(check(device.get(X)), device)
    worst = int(xp.argmin(xp.astype(xp.all(xp.isfinite(X), axis=1), xp.int8)))
    check(device.get(X[worst : worst + 1, :]))
    return ArrayData(DeviceRows(device, X))


def _returned(device: Device, results: np.ndarray) -> Any:
    """Put results on the device, unless they are labels that it cannot hold."""
    if results.dtype.kind not in "biuf":
        return results
    if results.dtype.kind in "if" and results.itemsize == 8 and not device.has_float64:
        narrow = results.astype(f"{results.dtype.kind}4")
        results = narrow if results.dtype.kind == "f" or (narrow == results).all() else results
    return device.put(results)


class ArrayData(Data):
    """Rows that are computed on where they are."""

    X: DeviceRows

    def engine(
        self, kernel: Kernel, shift: bool = False, heuristics: EngineHeuristics = DEFAULT_HEURISTICS
    ) -> Engine:
        if isinstance(kernel, Linear):
            return LinearArrayEngine(self.X, kernel, heuristics, shift)
        return ArrayEngine(self.X, kernel, heuristics)

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.X.device.get(self.X[rows].array)

    def apply(self, function: Callable[[Any], np.ndarray]) -> Any:
        return _returned(self.X.device, function(self.X))

    def variance(self, weights: np.ndarray | None) -> float:
        device, X = self.X.device, self.X.array
        xp = device.xp
        step = DEFAULT_HEURISTICS.device_tile_values // X.shape[1] + 1
        weights = np.ones(self.n_rows) if weights is None else weights
        # Entries are taken about one of them, so that constant data has exactly no variance.
        origin = float(X[int(np.argmax(weights)), 0])
        moments = np.zeros(2)
        for start in range(0, self.n_rows, step):
            span = slice(start, min(start + step, self.n_rows))
            block = device.float64(X[span, :]) - origin
            sums = xp.stack([xp.sum(block, axis=1), xp.sum(block * block, axis=1)])
            moments += device.get(sums @ device.put(weights[span]))
        mean, square = moments / (weights.sum() * X.shape[1])
        return float(max(square - mean**2, 0))


class HostedData(LocalData):
    """Rows that are computed on in main memory, with the results handed back to their device."""

    def __init__(self, X: Any, device: Device) -> None:
        super().__init__(X)
        self.device = device

    def apply(self, function: Callable[[Any], np.ndarray]) -> Any:
        return _returned(self.device, function(self.X))
