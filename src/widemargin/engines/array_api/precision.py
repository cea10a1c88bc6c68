"""Find out whether a device's float32 matrix products really are float32."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from widemargin.engines.array_api.device import Device
from widemargin.messages import warn

# TF32, bfloat16 and float16 all round this number to 1. Every float32 matrix product multiplies
# it by itself in an extra row and column, which shows what precision the device really used.
CANARY = 1 + 2.0**-20
# Float32 itself gets the canary's square right to within this.
TOLERANCE = 2.0**-22


class Canaries:
    """Takes float32 matrix products, and keeps each one's canary."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._seen: list[Any] = []

    def product(self, x: Any, z: Any) -> Any:
        """Return x @ z.T."""
        xp, canary = self.device.xp, _canary_row(self.device, x.shape[1])
        product = xp.concat([x, canary]) @ xp.concat([z, canary]).T
        self._seen.append(self.device.float64(product[-1, -1]) - CANARY**2)
        return product[:-1, :-1]

    def all_right(self) -> bool:
        """Return whether every product was taken in float32. If not, warn once for the device."""
        xp = self.device.xp
        if not self._seen or float(xp.max(xp.abs(xp.stack(self._seen)))) < TOLERANCE:
            return True
        warn_of_reduced_precision(self.device)
        return False


@cache
def _canary_row(device: Device, width: int) -> Any:
    row = np.zeros((1, width), np.float32)
    row[0, 0] = CANARY
    return device.put(row)


@cache
def warn_of_reduced_precision(device: Device) -> None:
    warn(
        f"Float32 matrix products on the device {device.name} are rounded further, as by TF32 or "
        "autocast, so the kernel is computed in float64. The result is the same, but it takes "
        "longer. In PyTorch, set torch.set_float32_matmul_precision('highest'); in CuPy, unset "
        "CUPY_TF32."
    )
