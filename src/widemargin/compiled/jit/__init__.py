"""The one way to compile a loop.

A loop's annotations state the types that it takes, so the package can be built with all of its
machine code, and a first fit only loads that. Whatever was not built is compiled when it is first
called, and kept on disk.

- `signatures` reads the annotations.
- `levels` names the kinds of CPU that code is built for, and chooses among them.
- `cache` keeps machine code on disk.
- `ahead` compiles every loop ahead of its use.
- `internals` holds every use of Numba's private interfaces.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
import numpy as np

from widemargin.compiled.jit import internals, levels, signatures
from widemargin.compiled.jit.cache import Cache
from widemargin.compiled.jit.signatures import (
    Array1D,
    Array2D,
    Array3D,
    Real,
    Strided1D,
    Strided2D,
)
from widemargin.runtime import clock

__all__ = [
    "Array1D",
    "Array2D",
    "Array3D",
    "Real",
    "Strided1D",
    "Strided2D",
    "inline",
    "inner",
    "loop",
]

if numba.config.DISABLE_JIT:
    raise ImportError(
        "widemargin cannot run with NUMBA_DISABLE_JIT=1: its loops use vector instructions that "
        "have no form in plain Python. Unset the variable for this process."
    )

_OPTIONS: dict[str, Any] = {**internals.NO_ALLOCATION, "error_model": "numpy", "fastmath": False}


class Loop(internals.Dispatcher):
    """A compiled function that Python calls."""

    def __init__(self, function: Any, precisions: Sequence[type], options: dict[str, Any]) -> None:
        self.cache = Cache(function)
        self.precisions = precisions
        super().__init__(function, self.cache, options)

    def declared_signatures(self) -> list[signatures.Signature]:
        """Return the signatures that the build compiles."""
        return signatures.declared(self.py_func, self.precisions)

    def signature_for(self, given: signatures.Signature) -> signatures.Signature:
        """Return the signature whose code serves a call with the `given` types."""
        levels.require_runnable_target()
        declared = self.declared_signatures()
        for signature in declared:
            if not signatures.mismatches(self.py_func, signature, given):
                return signature
        signatures.log_unlisted(self.py_func, declared, given)
        return given

    def compile(self, signature: signatures.Signature) -> Any:
        """Load the code for `signature`, or else compile it."""
        with internals.compiler_lock, clock.stopped(), _few_collections():
            return super().compile(signature)

    def __reduce__(self) -> str:
        """Pickle a loop by its name, like a plain function, so that a worker loads its own code."""
        return self.py_func.__qualname__


@contextlib.contextmanager
def _few_collections() -> Iterator[None]:
    """Put off full garbage collections, which would take a tenth of the compiler's time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 2**30)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def loop(
    *,
    nogil: bool = True,
    reorder: bool = False,
    precisions: Sequence[type] = (np.float32, np.float64),
) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function that Python calls. Its annotations must state its types exactly.

    Parameters
    ----------
    nogil : bool
        Whether to release the GIL. A loop that takes microseconds should keep it, since winning it
        back from another thread takes longer.
    reorder : bool
        Whether sums and maxima, whose terms must then be finite, may be vectorised.
    precisions : sequence of types
        What `Real` may stand for in the annotations.
    """
    fastmath = {"reassoc", "nnan", "nsz", "contract"} if reorder else False
    options = {**_OPTIONS, "nogil": nogil, "fastmath": fastmath}
    return lambda function: Loop(function, precisions, options)


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only other compiled functions call."""
    return numba.njit(**_OPTIONS, **internals.NO_WRAPPER)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a function into its callers, so that the vectors it takes stay in registers."""
    return numba.njit(**_OPTIONS, **internals.NO_WRAPPER, forceinline=True)(function)
