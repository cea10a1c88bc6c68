"""The one way to compile a loop: lazily, and through a disk cache that cannot break a fit.

Numba's own cache misses changes to callees in other files, raises on a read-only install or a
truncated file, and shares one index among signatures, which processes that start together
overwrite. Here each signature has its own file, named after the sources that the loop can reach.
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.misc.appdirs import AppDirs

from widemargin.runtime import clock

_Item = TypeVar("_Item", bound=np.generic)
Array1D: TypeAlias = Annotated[np.ndarray[Any, np.dtype[_Item]], 1, "C"]
Array2D: TypeAlias = Annotated[np.ndarray[Any, np.dtype[_Item]], 2, "C"]
Array3D: TypeAlias = Annotated[np.ndarray[Any, np.dtype[_Item]], 3, "C"]
Strided1D: TypeAlias = Annotated[np.ndarray[Any, np.dtype[_Item]], 1, "A"]
Strided2D: TypeAlias = Annotated[np.ndarray[Any, np.dtype[_Item]], 2, "A"]
Real: TypeAlias = np.floating

_IMPORT = re.compile(r"^from (widemargin\.compiled[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _sources_digest(path: Path) -> str:
    """Return a digest of a module's source and of the compiled modules that it imports."""
    source = path.read_text(encoding="utf-8")
    digest = hashlib.sha256(source.encode())
    for package, names in _IMPORT.findall(source):
        for name in package, *(f"{package}.{name}" for name in re.findall(r"\w+", names)):
            imported = Path(__file__).parents[2].joinpath(*name.split(".")).with_suffix(".py")
            if name != __name__ and imported.is_file():
                digest.update(_sources_digest(imported).encode())
    return digest.hexdigest()


def _folders(source: Path) -> list[Path]:
    """Return the folders that may hold entries, in the order in which they are tried."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "widemargin")]
    home = AppDirs(appname="numba", appauthor=False).user_cache_dir
    return [source.parent / "__pycache__", Path(home, "widemargin")]


@cache
def _announce_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("widemargin: compiling for this CPU (a few seconds, once)", file=sys.stderr)


class _DiskCache(caching.NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.source = Path(function.__code__.co_filename)
        self.sources_digest = _sources_digest(self.source)

    def _paths(self, signature: Any, context: Any) -> list[Path]:
        """Return where the entry may be. Its name follows from all that decides its content."""
        target = context.codegen().magic_tuple(), numba.config.BOUNDSCHECK
        key = str(signature), target, self.sources_digest, numba.__version__, sys.version
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        name = f"{self.source.stem}.{self.function.__name__}.{digest}.nbc"
        return [folder / name for folder in _folders(self.source)]

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._paths(signature, context):
            with contextlib.suppress(OSError):
                content = path.read_bytes()
                checksum, payload = content[:32], content[32:]
                if checksum == hashlib.sha256(payload).digest():
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        payload = serialize.dumps(result._reduce())
        for path in self._paths(signature, result.target_context):
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                draft = path.with_suffix(f".{uuid.uuid4().hex}")
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                os.replace(draft, path)
                return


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
