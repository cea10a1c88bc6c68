"""Advice to the compiler and the CPU. It changes no result."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.extending import intrinsic

from widemargin.compiled.jit.internals import emit_prefetch


@intrinsic
def keep_loops_as_written(_: Any) -> Any:
    """Stop LLVM from unrolling the calling function's loops, which are short and wide already.

    Unrolled, a loop of ten turns mispredicts twice as often, and takes far longer to compile.
    """

    def emit(_: Any, builder: Any, *__: Any) -> None:
        attributes = builder.function.attributes
        attributes.add("optsize")
        if "alwaysinline" not in attributes:
            attributes.add("noinline")  # else its callers would unroll them

    return types.void(), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring ``array.flat[index]`` into the cache. The index may be out of bounds."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        emit_prefetch(context, builder, array, *arguments)

    return types.void(array, types.intp), emit
