"""An explicit vector type, because Numba vectorises neither `exp` nor register tiles.

A vector is as wide as a few machine registers, and LLVM splits it for whichever CPU it targets.
Operations act lane by lane, so a lane's result never depends on its neighbours.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from widemargin.compiled.jit.internals import (
    call_function,
    emit_prefetch,
    item_pointer,
    stack_matrix,
    vector_pointer,
)
from widemargin.compiled.jit.levels import AVX2, LEVEL

# A vector takes four registers: with fewer, a chain of dependent operations leaves the CPU idle.
VECTOR_BYTES = 4 * LEVEL.register_bytes
# A tile sums this many vectors at once, which fill about half of the registers.
TILE_VECTORS = 2 if LEVEL is AVX2 else 4
CACHE_LINE = 64  # bytes


class Vector(types.Type):
    """The Numba type of a SIMD vector of float32 or float64."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"{dtype}x{self.lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def constant(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [value] * like.type.count)


def call(builder: Any, name: str, *operands: Any, result: Any = None, **flags: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name` on vectors or scalars."""
    kind = operands[0].type
    is_vector = isinstance(kind, ir.VectorType)
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if is_vector else kind.intrinsic_name
    return call_function(builder, f"llvm.{name}.{suffix}", result or kind, operands, **flags)


def _broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(ir.IntType(32), lanes)(None))


def shuffle(builder: Any, a: Any, b: Any, picks: range) -> Any:
    """Emit the vector of some lanes of `a` and `b`, which are counted end to end."""
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(picks))([*picks]))


def joined(builder: Any, parts: list[Any]) -> Any:
    """Emit the concatenation of equal vectors, whose number is a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return parts[0]


def address_of(context: Any, builder: Any, array: Any, arguments: Any, lanes: int) -> Any:
    """Point at ``array[row, column : column + lanes]``, checked if NUMBA_BOUNDSCHECK is set."""
    value, row, column = arguments[:3]
    return vector_pointer(context, builder, array, value, [row, column], lanes)


def emit_load(context: Any, builder: Any, array: Any, arguments: Any, lanes: int) -> Any:
    kind = ir.VectorType(context.get_value_type(array.dtype), lanes)
    return builder.load(address_of(context, builder, array, arguments, lanes), align=4, typ=kind)


@intrinsic
def lanes_of(_: Any, array: Any) -> Any:
    """The number of lanes in a vector of the array's dtype."""
    lanes = Vector(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, lanes)


@intrinsic(prefer_literal=True)
def stack_buffer(_: Any, like: Any, count: Any) -> Any:
    """An array of `count` rows, each one vector in the precision of the array `like`."""
    array, lanes = types.Array(like.dtype, 2, "C"), Vector(like.dtype).lanes

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        return stack_matrix(context, builder, array, (count.literal_value, lanes), CACHE_LINE)

    return array(like, count), emit


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """The vector that starts at ``array[row, column]``."""
    vector = Vector(array.dtype)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return emit_load(context, builder, array, arguments, vector.lanes)

    return vector(array, types.intp, types.intp), emit


@intrinsic
def load_splat(_: Any, array: Any, row: Any, column: Any) -> Any:
    """``array[row, column]`` in every lane."""
    vector = Vector(array.dtype)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        one = builder.extract_element(
            emit_load(context, builder, array, arguments, 1), ir.IntType(32)(0)
        )
        return _broadcast(builder, one, vector.lanes)

    return vector(array, types.intp, types.intp), emit


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector from ``array[row, column]`` on."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[3], address_of(context, builder, array, arguments, vector.lanes), 4)

    return types.void(array, types.intp, types.intp, Vector(array.dtype)), emit


@intrinsic
def add_to(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """Add a vector of either precision to a float64 array, from ``array[row, column]`` on."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        old = emit_load(context, builder, array, arguments, vector.lanes)
        term = (
            arguments[3] if vector.dtype == array.dtype else builder.fpext(arguments[3], old.type)
        )
        address = address_of(context, builder, array, arguments, vector.lanes)
        builder.store(builder.fadd(old, term), address, 4)

    return types.void(array, types.intp, types.intp, vector), emit


@intrinsic
def splat(_: Any, like: Any, scalar: Any) -> Any:
    """A number in every lane, in the precision of the array `like`."""
    vector = Vector(like.dtype)

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return _broadcast(builder, arguments[1], vector.lanes)

    return vector(like, like.dtype), emit


def lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, builder, __, arguments: emit(builder, *arguments)


def _define_operator(symbol: Any, instruction: str) -> None:
    type_callable(symbol)(lambda _: lambda a, b: a if isinstance(a, Vector) and a == b else None)
    emit = lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b))
    lower_builtin(symbol, Vector, Vector)(emit)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def emit_where_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return a(a, a, a), lanewise(lambda builder, *operands: call(builder, "fmuladd", *operands))


@intrinsic
def where_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a > b, else `otherwise`."""
    return a(a, a, a, a), lanewise(emit_where_greater)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return a(a, a), lanewise(lambda builder, a, b: emit_where_greater(builder, a, b, a, b))


def _largest(builder: Any, vector: Any) -> Any:
    return call(
        builder, "vector.reduce.fmax", vector, result=vector.type.element, fastmath=("nnan",)
    )


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The largest lane."""
    return vector.dtype(vector), lanewise(_largest)


@intrinsic
def index_of_largest(_: Any, vector: Any, starts: Any) -> Any:
    """Where the largest lane came from, given the index at which each lane's vector started."""

    def emit(builder: Any, values: Any, starts: Any) -> Any:
        indices = builder.fadd(starts, starts.type([float(lane) for lane in range(vector.lanes)]))
        top = _broadcast(builder, _largest(builder, values), vector.lanes)
        winners = emit_where_greater(builder, top, values, constant(values, 0.0), indices)
        return builder.fptosi(_largest(builder, winners), ir.IntType(64))

    return types.int64(vector, vector), lanewise(emit)


# ---- Transposition of a small block in registers, which packs dense rows into panels

STRIP = 4  # columns that are transposed at once


@intrinsic
def transpose(
    _: Any, source: Any, rows: Any, first: Any, column: Any, target: Any, line: Any, lane: Any
) -> Any:
    """``target[line + j, lane + i] = source[rows[first + i], column + j]``.

    j runs over a `STRIP`, and i over a cache line of `target`.
    """
    height = CACHE_LINE * 8 // source.dtype.bitwidth

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        matrix, indices, first, column, out, line, lane = arguments

        def strip(i: int) -> Any:
            position = builder.add(first, first.type(i))
            row = item_pointer(context, builder, rows, indices, [position])
            return emit_load(context, builder, source, (matrix, builder.load(row), column), STRIP)

        parts = [strip(i) for i in range(height)]
        halves = joined(builder, parts[: height // 2]), joined(builder, parts[height // 2 :])
        for j in range(STRIP):
            place = out, builder.add(line, line.type(j)), lane
            address = address_of(context, builder, target, place, height)
            builder.store(shuffle(builder, *halves, range(j, STRIP * height, STRIP)), address, 4)

    index = types.intp
    return types.void(source, rows, index, index, target, index, index), emit


# ---- Padding of the matrices that compiled code writes a whole vector at a time

# The lanes of a vector in float32. Float64 has half as many, so a multiple of this serves both.
LANES = VECTOR_BYTES // 4


def padded(count: int) -> int:
    """Round up to whole vectors."""
    return -(-count // LANES) * LANES


def staggered(count: int) -> int:
    """Return a padded width with a cache line more, so that rows do not share cache sets."""
    return padded(count) + CACHE_LINE // 4


# ---- Hints to the compiler and the CPU, which change no result


@intrinsic
def keep_loops_as_written(_: Any) -> Any:
    """Stop LLVM from unrolling the calling function's loops, which are short and wide already.

    Unrolled, a loop of ten iterations mispredicts twice as often, and takes far longer to compile.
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
