"""The machine's operations that threads need to share work, and that Numba does not offer.

Those on an item of an int64 array are sequentially consistent: what a thread wrote before one of
them is visible to another thread that sees its effect.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from widemargin.compiled.jit.internals import call_function, item_pointer
from widemargin.compiled.jit.levels import IS_X86


def _read_and_modify(operation: str) -> Any:
    @intrinsic
    def modify(_: Any, array: Any, index: Any, operand: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            item = item_pointer(context, builder, array, arguments[0], [arguments[1]])
            return builder.atomic_rmw(operation, item, arguments[2], "seq_cst")

        return types.int64(array, types.intp, types.int64), emit

    return modify


# Each takes an array, an index and a number, and returns the item as it was before.
add = _read_and_modify("add")
exchange = _read_and_modify("xchg")


@intrinsic
def read(_: Any, array: Any, index: Any) -> Any:
    """``array[index]``, as it is now."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        item = item_pointer(context, builder, array, arguments[0], [arguments[1]])
        return builder.load_atomic(item, "seq_cst", 8)

    return types.int64(array, types.intp), emit


@intrinsic
def pause(_: Any) -> Any:
    """Tell an x86 core that this thread only waits, so that it favours its other hyperthread."""

    def emit(_: Any, builder: Any, *__: Any) -> None:
        if IS_X86:
            call_function(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])

    return types.void(), emit


@intrinsic
def call_address(_: Any, address: Any, integers: Any) -> Any:
    """Call the C function at `address`, with a tuple's 64-bit integers. It returns an int."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        operands = [builder.extract_value(arguments[1], i) for i in range(len(integers))]
        kind = ir.FunctionType(ir.IntType(32), [operand.type for operand in operands])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), operands)

    return types.int32(types.int64, integers), emit
