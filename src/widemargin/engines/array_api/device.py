"""A device of the array API standard, and rows that live on it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import array_api_compat
import numpy as np
import scipy.sparse as sp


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
        values = values.toarray() if sp.issparse(values) else np.require(values, None, ["C", "W"])
        return self.xp.asarray(values, device=self.name)

    def get(self, array: Any) -> np.ndarray:
        """Return an array of the device in main memory."""
        if array_api_compat.is_torch_array(array):
            return array.detach().cpu().numpy()
        if array_api_compat.is_cupy_array(array):
            return array.get()
        return np.require(np.from_dlpack(array), requirements="W")  # It may come read-only.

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
