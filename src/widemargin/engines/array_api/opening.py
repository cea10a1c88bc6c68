"""Open a device by its name, and find what would stop a fit on it before any work is done."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from widemargin.engines.array_api.device import Device
from widemargin.engines.array_api.precision import Canaries
from widemargin.engines.heuristics import DEFAULT_HEURISTICS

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
