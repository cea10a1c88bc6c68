"""Transposition of a small block in registers, which packs dense rows into panels."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from widemargin.compiled.jit.internals import item_pointer
from widemargin.compiled.vectors import CACHE_LINE, address_of, emit_load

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

        def shuffle(a: Any, b: Any, picks: range) -> Any:
            mask = ir.VectorType(ir.IntType(32), len(picks))([*picks])
            return builder.shuffle_vector(a, b, mask)

        parts = [strip(i) for i in range(height)]
        while len(parts) > 2:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [shuffle(a, b, range(2 * a.type.count)) for a, b in pairs]
        for j in range(STRIP):
            place = out, builder.add(line, line.type(j)), lane
            address = address_of(context, builder, target, place, height)
            builder.store(shuffle(parts[0], parts[1], range(j, STRIP * height, STRIP)), address, 4)

    index = types.intp
    return types.void(source, rows, index, index, target, index, index), emit
