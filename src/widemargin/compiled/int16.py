"""Dot products of rows that are stored as 16-bit whole numbers, times one *step*.

One instruction multiplies twice as many int16 as float32, and adds neighbouring products in 32
bits, without rounding. The sums wrap around, so only their final values need to fit.

Neighbouring columns share a *word*: two have the bits of a float32, and four those of a float64.
A matrix of words is packed and read like any other hybrid matrix, and only the tile's products look
inside them. Rare columns stay as floats, since their cost is not in the arithmetic.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from widemargin.compiled.hybrid import HybridMatrix
from widemargin.compiled.jit import Array1D, Array2D, loop
from widemargin.compiled.jit.levels import AVX512, LEVEL, NUMBA_TARGET
from widemargin.compiled.near_distances import Float64Fields
from widemargin.compiled.vectors import joined, lanewise, shuffle

# A tile's arithmetic: on floats; on words; or on words, with AVX-512's fused multiply-add of them.
FLOAT, INT16, VNNI = range(3)
# Machine code is built for CPUs without VNNI too, so it has both loops and is told which to run.
BEST_INT16 = VNNI if LEVEL is AVX512 and "avx512vnni" in NUMBA_TARGET.enabled() else INT16
LARGEST = 2**15 - 1

_INT16, _INT32 = ir.IntType(16), ir.IntType(32)
_VNNI_LANES = 16

# LLVM aborts on assembly without its parser, also where a new loop calls a cached one that has it.
binding.initialize_native_asmparser()


def _as_integers(builder: Any, vector: Any, integer: Any) -> Any:
    bits = vector.type.count * (64 if isinstance(vector.type.element, ir.DoubleType) else 32)
    return builder.bitcast(vector, ir.VectorType(integer, bits // integer.width))


def _add_neighbours(builder: Any, vector: Any) -> Any:
    count = vector.type.count
    return builder.add(*(shuffle(builder, vector, vector, range(i, count, 2)) for i in (0, 1)))


def _add_products(builder: Any, x: Any, z: Any, total: Any) -> Any:
    """Emit portable code, in which LLVM recognises x86's pmaddwd and Arm's smull."""
    x, z = (_as_integers(builder, words, _INT16) for words in (x, z))
    wide = ir.VectorType(_INT32, x.type.count)
    products = builder.mul(builder.sext(x, wide), builder.sext(z, wide))
    return builder.add(_as_integers(builder, total, _INT32), _add_neighbours(builder, products))


def _add_products_vnni(builder: Any, x: Any, z: Any, total: Any) -> Any:
    """Emit assembly, since LLVM selects no instruction that its target may lack."""
    vectors = [_as_integers(builder, vector, _INT32) for vector in (total, x, z)]
    register, parts = ir.VectorType(_INT32, _VNNI_LANES), []
    kind = ir.FunctionType(register, [register] * 3)
    for first in range(0, vectors[0].type.count, _VNNI_LANES):
        lanes = range(first, first + _VNNI_LANES)
        operands = [shuffle(builder, vector, vector, lanes) for vector in vectors]
        parts.append(builder.asm(kind, "vpdpwssd $3, $2, $0", "=v,0,v,v", operands, False))
    return joined(builder, parts)


@intrinsic
def add_word_products(_: Any, arithmetic: Any, x: Any, centres: Any, totals: Any) -> Any:
    """``total + x z`` for each vector of words z, and total of 32-bit sums, in two tuples."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        code, x, centres, sums = arguments
        results = []
        for i in range(len(totals)):
            operands = x, builder.extract_value(centres, i), builder.extract_value(sums, i)
            total = _add_products(builder, *operands)
            if LEVEL is AVX512:  # Callers pass a constant, so the other way is never computed.
                is_vnni = builder.icmp_signed("==", code, code.type(VNNI))
                total = builder.select(is_vnni, _add_products_vnni(builder, *operands), total)
            results.append(builder.bitcast(total, x.type))
        return context.make_tuple(builder, totals, results)

    return totals(types.intp, x, totals, totals), emit


@intrinsic
def sums_as_floats(_: Any, total: Any) -> Any:
    """The value in each lane of a total of `add_word_products`."""

    def emit(builder: Any, vector: Any) -> Any:
        sums = _as_integers(builder, vector, _INT32)
        if total.dtype.bitwidth == 64:
            sums = _add_neighbours(builder, sums)
        return builder.sitofp(sums, vector.type)

    return total(total), lanewise(emit)


@loop(reorder=True)
def round_dense(
    dense: Array2D[np.float64],
    step: float,
    out: Array2D[np.int16],
    residuals: Array1D[np.float64],
    growth: Array1D[np.float64],
) -> None:
    """Write `dense` in steps, rounded, into the left of `out`, and zeros into the rest.

    Each row's `residuals` item becomes the square of how far that moves it, and its `growth` the
    change of its squared length. Both are in squared steps.
    """
    per_step = 1 / step
    for row in range(len(dense)):
        residual = grown = 0.0
        for column in range(dense.shape[1]):
            value = dense[row, column] * per_step
            whole = min(max(np.rint(value), -LARGEST), LARGEST)
            out[row, column] = np.int32(whole)
            residual += (whole - value) * (whole - value)
            grown += (whole - value) * (whole + value)
        for column in range(dense.shape[1], out.shape[1]):
            out[row, column] = 0
        residuals[row], growth[row] = residual, grown


@loop()
def round_entries(
    fields: Float64Fields,
    step: float,
    first_rare: int,
    out: HybridMatrix,
    words: Array2D[np.int16],
    residuals: Array1D[np.float64],
    growth: Array1D[np.float64],
) -> None:
    """Do the same for the frequent entries, and add to those sums. Copy the rare entries.

    `words` is a view of ``out.values`` with a row for each item, and is 0 on entry. `first_rare`
    is that of the floats. The words take fewer positions, and the rare columns follow them.
    """
    dense, indptr, positions, values, _ = fields
    n_dense, per_word, per_step = dense.shape[1], words.shape[1], 1 / step
    bits = per_word // 2  # of the place in a word
    n_dense_words = out.dense.shape[1]
    saved = first_rare - n_dense_words - (first_rare - n_dense + per_word - 1) // per_word
    count = 0
    for row in range(len(dense)):
        last, residual, grown = -1, 0.0, 0.0
        for entry in range(indptr[2 * row], indptr[2 * row + 1]):
            column = positions[np.uintp(entry)] - n_dense
            count += column >> bits != last
            last = column >> bits
            value = values[np.uintp(entry)] * per_step
            whole = min(max(np.rint(value), -LARGEST), LARGEST)
            out.positions[np.uintp(count - 1)] = n_dense_words + last
            words[np.uintp(count - 1), np.uintp(column & (per_word - 1))] = np.int32(whole)
            residual += (whole - value) * (whole - value)
            grown += (whole - value) * (whole + value)
        residuals[row] += residual
        growth[row] += grown
        out.indptr[2 * row + 1] = count
        for entry in range(indptr[2 * row + 1], indptr[2 * row + 2]):
            out.positions[np.uintp(count)] = positions[np.uintp(entry)] - saved
            out.values[np.uintp(count)] = values[np.uintp(entry)]
            count += 1
        out.indptr[2 * row + 2] = count
