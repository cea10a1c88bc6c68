"""Per-thread buffers that outlive a call.

First touching fresh memory is slower than computing the kernel values that go into it, so each
thread keeps its few named buffers from one call, and one fit, to the next.
"""

import math
import threading

import numpy as np
from numpy.typing import DTypeLike

# Buffers start on a cache line, since a vector load that straddles two costs double.
_CACHE_LINE = 64


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.raw: dict[str, np.ndarray] = {}
        self.views: dict[str, np.ndarray] = {}  # the last of each, which is often asked for again


_buffers = _Buffers()


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return a new, uninitialised array that starts on a cache line."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _CACHE_LINE)


def scratch(name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return an aligned, uninitialised array, valid until this thread asks for `name` again."""
    view = _buffers.views.get(name)
    if view is not None and view.shape == shape and view.dtype == dtype:
        return view
    raw = _buffers.raw.get(name)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if raw is None or len(raw) < size:
        raw = _buffers.raw[name] = aligned((size + size // 4,), np.uint8)
    view = _buffers.views[name] = np.ndarray(shape, dtype, raw)
    return view
