"""The one way to compile a loop: lazily, and through a disk cache that cannot break a fit.

Numba's own cache misses changes to callees in other files, raises on a read-only install or a
truncated file, and shares one index among signatures, which processes that start together
overwrite. Here each signature has its own file, keyed by all the sources in this folder.
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.compiler_lock import global_compiler_lock

from widemargin.runtime import clock


@cache
def _sources_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@cache
def _announce_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("widemargin: compiling for this CPU (a few seconds, once)", file=sys.stderr)


class _DiskCache(caching.NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def _entry(self, signature: Any, context: Any) -> tuple[Any, str, bytes]:
        """Return Numba's serialiser, the file's name, and the stamp of a fresh file."""
        serialiser = caching.CompileResultCacheImpl(self.function)
        target = (str(signature), context.codegen().magic_tuple(), numba.config.BOUNDSCHECK)
        variant = hashlib.sha256(repr(target).encode()).hexdigest()[:16]
        stamp = f"{_sources_digest()} {numba.__version__} {sys.version}\n".encode()
        return serialiser, f"{serialiser.filename_base}.{variant}.nbc", stamp

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(OSError, RuntimeError):  # no file, or no writable folder
            serialiser, name, stamp = self._entry(signature, context)
            content = Path(serialiser.locator.get_cache_path(), name).read_bytes()
            checksum, payload = content[:32], content[32:]
            if checksum == hashlib.sha256(stamp + payload).digest():
                return serialiser.rebuild(context, pickle.loads(payload))
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            serialiser, name, stamp = self._entry(signature, result.target_context)
            folder = serialiser.locator.get_cache_path()
            payload = serialize.dumps(serialiser.reduce(result))
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(hashlib.sha256(stamp + payload).digest() + payload)
            os.replace(file.name, Path(folder, name))


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Stop the fit's clock, and put off full garbage collections, a tenth of the time."""
    with global_compiler_lock, clock.stopped():
        thresholds = gc.get_threshold()
        gc.set_threshold(*thresholds[:2], 2**30)
        try:
            yield
        finally:
            gc.set_threshold(*thresholds)


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    # Without reference counting (_nrt) loops compile and start faster, but cannot allocate.
    return numba.njit(_nrt=False, error_model="numpy", no_cfunc_wrapper=True, **options)(function)


def loop(*, nogil: bool = True, reorder: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function that Python calls.

    Loops that take microseconds keep the GIL (``nogil=False``), since winning it back from
    another thread takes longer. With `reorder`, finite sums and maxima may be vectorised.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        flags = {"reassoc", "nnan", "nsz", "contract"} if reorder else False
        dispatcher = _compile(function, nogil=nogil, fastmath=flags)
        dispatcher._cache = _DiskCache(function)
        dispatcher.compile = _compiling()(dispatcher.compile)
        return dispatcher

    return decorate


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only other compiled functions call."""
    return _compile(function, no_cpython_wrapper=True, fastmath=False)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a function into its callers, so that the vectors it takes stay in registers."""
    return _compile(function, no_cpython_wrapper=True, fastmath=False, forceinline=True)
