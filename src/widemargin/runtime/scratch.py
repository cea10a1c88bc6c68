"""Scratch buffers that are reused from one call to the next.

First touching fresh memory is slower than computing the kernel values that go into it, so each
thread reuses its few named buffers. It keeps the small ones for good. Large ones, such as a kernel
cache, belong to the enclosing `workspace`, which leaves at most `MAX_SPARE_BYTES` to the next.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

# A buffer of up to this many bytes is small. That covers the Gram block of any float32 working set,
# which a fit of a few milliseconds could not afford to allocate.
MAX_KEPT_BYTES = 20 << 20
# The whole process keeps this many bytes of large buffers between workspaces. That is one kernel
# cache of the default size, without which a fit of 30 ms on wide rows takes up to 15% longer.
MAX_SPARE_BYTES = 128 << 20
# Buffers start on a cache line, since a vector load that straddles two costs double.
_CACHE_LINE = 64


class _SmallBuffers(threading.local):
    def __init__(self) -> None:
        self.raw: dict[str, np.ndarray] = {}
        self.views: dict[str, np.ndarray] = {}  # the last of each, which is often asked for again


_LargeBuffers = dict[tuple[int, str], np.ndarray]  # by thread and name

_small = _SmallBuffers()
# The current large buffers. `parallel_map` passes this variable on to its workers.
_large: ContextVar[_LargeBuffers] = ContextVar("workspace")
# Those that the last workspace left.
_spare: _LargeBuffers = {}


@contextmanager
def workspace() -> Iterator[None]:
    """Reuse large buffers within a `with` block, and release them at its end.

    Outside any such block, each request for a large buffer allocates a new one.
    """
    buffers: _LargeBuffers = {}
    token = _large.set(buffers)
    try:
        yield
        if buffers:  # This is skipped after an error, when a worker may still be writing to one.
            _keep_spares(buffers)
    finally:
        _large.reset(token)
        buffers.clear()  # An idle worker may still hold a copy of the context.


def _keep_spares(buffers: _LargeBuffers) -> None:
    _spare.clear()
    room = MAX_SPARE_BYTES
    for key, raw in buffers.items():
        if len(raw) <= room:
            _spare[key] = raw
            room -= len(raw)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return a new, uninitialised array that starts on a cache line."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _CACHE_LINE)


def scratch(name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return an aligned, uninitialised array, valid until this thread asks for `name` again."""
    view = _small.views.get(name)
    if view is not None and view.shape == shape and view.dtype == dtype:
        return view
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > MAX_KEPT_BYTES:
        buffers, key = _large.get({}), (threading.get_ident(), name)
        if key not in buffers and (spare := _spare.pop(key, None)) is not None:
            buffers[key] = spare
        return np.ndarray(shape, dtype, _at_least(size, buffers, key))
    view = _small.views[name] = np.ndarray(shape, dtype, _at_least(size, _small.raw, name))
    return view


def _at_least(size: int, buffers: dict[Any, np.ndarray], key: Any) -> np.ndarray:
    """Return the buffer under `key`. One that is too short is replaced, with room to grow."""
    if key not in buffers or len(buffers[key]) < size:
        buffers[key] = aligned((size + size // 4,), np.uint8)
    return buffers[key]
