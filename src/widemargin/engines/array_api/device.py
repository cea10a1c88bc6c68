"""A device of the array API standard: transfers, its float32 precision, and opening it by name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import array_api_compat
import numpy as np

from widemargin.arrays import to_dense
from widemargin.engines.heuristics import DEFAULT_HEURISTICS
from widemargin.messages import warn


@dataclass(frozen=True)
class Device:
    """An array namespace and one of its devices. Every transfer goes through `put` and `get`."""

    xp: Any
    name: Any

    @classmethod
    def of(cls, array: Any) -> Device:
        return cls(array_api_compat.array_namespace(array), array_api_compat.device(array))

    def __hash__(self) -> int:
        return hash(self.xp)  # The standard asks only that devices compare.

    @property
    def has_float64(self) -> bool:
        if getattr(self.name, "type", None) == "mps":
            return False
        if array_api_compat.is_torch_namespace(self.xp):  # Its listing starts every backend.
            return True
        return "float64" in self.xp.__array_namespace_info__().dtypes(device=self.name)

    @property
    def is_cpu(self) -> bool:
        """Whether this is PyTorch's or JAX's name for main memory."""
        return "cpu" in (getattr(self.name, "type", None), getattr(self.name, "platform", None))

    def put(self, values: Any) -> Any:
        """Copy a NumPy array or a sparse matrix to the device."""
        values = np.require(to_dense(values), None, ["C", "W"])
        return self.xp.asarray(values, device=self.name)

    def get(self, array: Any) -> np.ndarray:
        """Return an array of the device in main memory."""
        if array_api_compat.is_torch_array(array):
            return array.detach().cpu().numpy()
        if array_api_compat.is_cupy_array(array):
            return array.get()
        # The result may come read-only.
        return np.require(np.from_dlpack(array, device="cpu"), requirements="W")

    def float64(self, array: Any) -> Any:
        return self.xp.astype(array, self.xp.float64, copy=False)

    @contextmanager
    def memory_errors(self, need: str = "") -> Iterator[None]:
        """Turn each library's own error for a full device into a `MemoryError` with advice."""
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            says_so = re.search("out of memory|can't allocate memory", str(error), re.IGNORECASE)
            if not (says_so or isinstance(error, MemoryError)):
                raise
            raise MemoryError(
                f"The device {self.name} is out of memory. {need}Free some of it, use fewer rows, "
                "or fit on the CPU."
            ) from error


class DeviceRows:
    """A float matrix on a device that NumPy positions can index, as the layers above expect."""

    def __init__(self, device: Device, array: Any) -> None:
        self.device, self.array = device, array
        self.shape = tuple(array.shape)
        self.size = self.shape[0] * self.shape[1]

    def __getitem__(self, rows: np.ndarray) -> DeviceRows:
        taken = self.device.xp.take(self.array, self.device.put(rows), axis=0)
        return DeviceRows(self.device, taken)


# ---- Whether float32 matrix products really are float32

# TF32, bfloat16 and float16 all round this number to 1. Every float32 matrix product multiplies
# it by itself in an extra row and column, which shows what precision the device really used.
CANARY = 1 + 2.0**-20
# Float32 itself gets the canary's square right to within this.
TOLERANCE = 2.0**-22


class Canaries:
    """Float32 matrix products, with a check that the device did not use TF32 or the like."""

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


# ---- Opening a device, and finding what would stop a fit on it before any work is done

# A fit holds about this many float64 copies of the rows, and this many tiles.
COPIES_OF_ROWS = 3
TILES = 4
# Libraries switch to TF32 only for matrices of some size, such as this.
PROBE_SIDE = 255


def open_device(name: str, shape: tuple[int, int]) -> Device:
    """Return the device, if it can fit a matrix of this shape. Its `put` moves the matrix there.

    CuPy serves a CUDA device if it is installed, since it starts faster. PyTorch serves the rest.
    """
    kind, _, number = name.partition(":")
    library = "cupy" if kind == "cuda" and find_spec("cupy") else "torch"
    if not find_spec(library):
        raise ImportError(f"The device {name!r} needs CuPy (for cuda) or PyTorch.")
    arrays: Any = import_module(library)
    try:
        if library == "cupy":
            arrays.cuda.Device(int(number or 0)).use()
            probe = arrays.zeros(1, arrays.float32)
        else:
            probe = arrays.zeros(1, dtype=arrays.float32, device=name)
        device = Device.of(probe)
        device.get(probe)
    except Exception as error:  # Each library and driver has its own.
        raise ValueError(f"The device {name!r} cannot be used: {error}") from None
    check_device(device, shape)
    return device


def check_device(device: Device, shape: tuple[int, int]) -> None:
    """Raise if the device lacks float64 or the memory for a fit, and warn if it uses TF32."""
    if not device.has_float64:
        raise ValueError(
            f"The device {device.name} has no float64, in which every fit is checked. "
            "Fit on the CPU instead."
        )
    xp = device.xp
    n_values = COPIES_OF_ROWS * shape[0] * shape[1]
    n_values += TILES * min(DEFAULT_HEURISTICS.device_tile_values, shape[0] ** 2)
    with device.memory_errors(f"A fit of this size needs about {8 * n_values / 1e9:.2g} GB. "):
        xp.empty(n_values, dtype=xp.float64, device=device.name)
        matrix = xp.zeros((PROBE_SIDE, PROBE_SIDE + 1), dtype=xp.float32, device=device.name)
        canaries = Canaries(device)
        canaries.product(matrix, matrix)
        canaries.all_right()
