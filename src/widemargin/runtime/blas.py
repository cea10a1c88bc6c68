"""Limit BLAS to one thread, since its rounding depends on its thread count.

OpenBLAS with its own threads has one limit for the process, so the threads that hold it are
counted. MKL, and OpenBLAS with OpenMP, have a limit for each thread, so each sets and restores its
own.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


class _ThreadState(threading.local):
    depth = 0
    limits: Sequence[tuple[Any, int]] = ()


class BlasHold:
    """A context manager that limits BLAS to one thread. It is reentrant and thread-safe.

    `find_libraries` returns threadpoolctl's controllers of the libraries to hold.
    """

    def __init__(self, find_libraries: Callable[[], Sequence[Any]]) -> None:
        self._find_libraries = cache(find_libraries)
        self._thread = _ThreadState()
        self._lock = threading.Lock()
        self._n_threads = 0
        self._process_limits: Sequence[tuple[Any, int]] = ()

    @property
    def is_held_here(self) -> bool:
        return self._thread.depth > 0

    def __enter__(self) -> None:
        if self._thread.depth == 0:
            with self._lock:
                if self._n_threads == 0:
                    self._process_limits = self._limit(per_thread=False)
                    _let_other_threads_set_limits()
                self._n_threads += 1
            self._thread.limits = self._limit(per_thread=True)
        self._thread.depth += 1

    def __exit__(self, *_: object) -> None:
        self._thread.depth -= 1
        if self._thread.depth == 0:
            _restore(self._thread.limits)
            with self._lock:
                self._n_threads -= 1
                if self._n_threads == 0:
                    _restore(self._process_limits)
                    _let_other_threads_set_limits()

    def _limit(self, per_thread: bool) -> list[tuple[Any, int]]:
        """Set the libraries of one kind to one thread, and return each with its earlier limit."""
        libraries = [
            found for found in self._find_libraries() if _is_per_thread(found) == per_thread
        ]
        limits = [(library, library.get_num_threads()) for library in libraries]
        for library in libraries:
            library.set_num_threads(1)
        return limits

    def after_fork(self) -> None:
        """Replace the lock, which a thread of the parent may have held."""
        self._lock = threading.Lock()


def _is_per_thread(library: Any) -> bool:
    kind = library.internal_api
    return kind == "mkl" or (kind == "openblas" and library.threading_layer == "openmp")


def _restore(limits: Sequence[tuple[Any, int]]) -> None:
    for library, limit in limits:
        if limit is not None:
            library.set_num_threads(limit)


def _let_other_threads_set_limits() -> None:
    """Let any thread restore the limit, since the last to leave may not be the first to enter.

    threadpoolctl ignores other threads from one thread's first limit on OpenBLAS until that thread
    ends a `with` block.
    """
    with _no_libraries().limit():
        pass


@cache
def _no_libraries() -> ThreadpoolController:
    return _controller().select(user_api=[])


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  This loads SciPy's own BLAS, so that it is found.

    return ThreadpoolController().select(user_api="blas")


_hold = BlasHold(lambda: _controller().lib_controllers)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hold.after_fork)


def single_threaded_blas() -> BlasHold:
    """Limit BLAS to one thread in a `with` block, and in the maps that are started inside it."""
    return _hold
