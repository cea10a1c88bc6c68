"""Elementary functions of vectors, to a few units in the last place.

Infinities and NaN come out as in NumPy, so that a kernel that overflows is noticed.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from widemargin.compiled.jit import inner
from widemargin.compiled.vectors import (
    call,
    constant,
    emit_where_greater,
    fma,
    lanewise,
    maximum,
    splat,
    where_greater,
)

LOG2_E = math.log2(math.e)
# Up to this size of x, a rational function gives tanh x to float64's precision.
PADE_REACH = 0.4

# 2**f = 1 + f (c₀ + c₁ f + …) for |f| ≤ ½, with the least relative error: 9.2e-8 and 2.3e-16.
_EXP2_SERIES = {
    32: (0.6931469775571, 0.2402224201137, 0.0555073376920, 0.0096715175381, 0.0013264735218),
    64: (
        *(0.6931471805599492, 0.240226506959091, 0.05550410866448177, 0.00961812910798319),
        *(1.3333558225808737e-3, 1.54035299942007e-4, 1.5252659422538964e-5),
        *(1.321565360686273e-6, 1.0208324026425644e-7, 7.038179190039135e-9),
    ),
}


def _emit_exp2(builder: Any, width: int, x: Any, scale: Any) -> Any:
    """Emit 2 ** (scale x), for vectors of floats of `width` bits.

    With scale x = n + f for the nearest integer n, a polynomial gives 2**f, and n is added to its
    exponent bits. Results near the subnormal range, where arithmetic is slow, become 0.
    """
    mantissa, lowest = {32: (23, -80), 64: (52, -900)}[width]
    rounder = 1.5 * 2.0**mantissa  # Adding this leaves n in the lowest bits.
    shifted = call(builder, "fmuladd", x, scale, constant(x, rounder))
    minus_n = builder.fsub(constant(x, rounder), shifted)
    fraction = call(builder, "fmuladd", x, scale, minus_n)
    series = [1.0, *_EXP2_SERIES[width]]
    value = constant(x, series.pop())
    while series:
        value = call(builder, "fmuladd", value, fraction, constant(x, series.pop()))
    integers = ir.VectorType(ir.IntType(width), x.type.count)
    exponent = builder.shl(builder.bitcast(shifted, integers), integers([mantissa] * x.type.count))
    bits = builder.add(builder.bitcast(value, integers), exponent)
    least = constant(x, rounder + lowest)
    bits = emit_where_greater(builder, shifted, least, bits, constant(bits, 0))
    return builder.bitcast(bits, x.type)


@intrinsic
def scaled_exp2(_: Any, x: Any, scale: Any) -> Any:
    """2 ** (scale x), where that does not overflow."""
    width = x.dtype.bitwidth
    return x(x, x), lanewise(lambda builder, *operands: _emit_exp2(builder, width, *operands))


@intrinsic
def exp2(_: Any, x: Any) -> Any:
    """2**x, where that does not overflow."""
    width = x.dtype.bitwidth
    return x(x), lanewise(lambda builder, x: _emit_exp2(builder, width, x, constant(x, 1.0)))


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), lanewise(lambda builder, x: call(builder, "sqrt", x))


@intrinsic
def _capped(_: Any, t: Any, value: Any) -> Any:
    """`value`, but infinity where 2**t overflows, and NaN where t is."""
    highest = {32: 127.0, 64: 1023.0}[t.dtype.bitwidth]

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        t, value = arguments
        beyond = builder.fcmp_unordered(">", t, constant(t, highest))
        return builder.select(beyond, builder.fadd(t, constant(t, math.inf)), value)

    return t(t, t), emit


@intrinsic
def log_sum(_: Any, x: Any, rest: Any) -> Any:
    """log(x + rest), where `rest` is what rounding took from x.

    With x = m 2ⁿ and m near 1, log m = 2 artanh((m − 1) / (m + 1)), whose series is short.
    """
    width = x.dtype.bitwidth
    mantissa, n_terms = {32: (23, 5), 64: (52, 10)}[width]
    root_half = int(np.array(math.sqrt(0.5), f"f{width // 8}").view(f"i{width // 8}"))
    integers = ir.VectorType(ir.IntType(width), x.lanes)

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        x, rest = arguments
        bits, zero, one = builder.bitcast(x, integers), constant(x, 0.0), constant(x, 1.0)
        shift = constant(bits, mantissa)
        n = builder.ashr(builder.sub(bits, constant(bits, root_half)), shift)
        m = builder.bitcast(builder.sub(bits, builder.shl(n, shift)), x.type)
        # Beyond n = 0 the logarithm is far from 0, and `rest` is lost in its last place.
        rest = builder.select(builder.icmp_signed("==", n, constant(bits, 0)), rest, zero)
        s = builder.fdiv(builder.fadd(builder.fsub(m, one), rest), builder.fadd(m, one))
        square, series = builder.fmul(s, s), zero
        for term in reversed(range(n_terms)):
            series = call(builder, "fmuladd", series, square, constant(x, 2 / (2 * term + 1)))
        whole = builder.fmul(builder.sitofp(n, x.type), constant(x, math.log(2)))
        value = call(builder, "fmuladd", series, s, whole)
        value = builder.select(builder.fcmp_ordered("<", x, constant(x, math.inf)), value, x)
        value = builder.select(builder.fcmp_ordered("==", x, zero), constant(x, -math.inf), value)
        return builder.select(builder.fcmp_ordered("<", x, zero), constant(x, math.nan), value)

    return x(x, x), emit


@inner
def power_of_two(t: Any) -> Any:
    return _capped(t, exp2(t))


@inner
def tanh(like: np.ndarray, x: Any) -> Any:
    """(1 − e⁻²ˣ) / (1 + e⁻²ˣ), and near 0, where that cancels, a Padé approximant."""
    zero, one = splat(like, 0), splat(like, 1)
    size, square = maximum(x, zero - x), x * x
    decay = exp2(size * splat(like, -2 * LOG2_E))
    above = fma(
        fma(square + splat(like, 378), square, splat(like, 17325)), square, splat(like, 135135)
    )
    below = fma(square, splat(like, 28), splat(like, 3150))
    below = fma(fma(below, square, splat(like, 62370)), square, splat(like, 135135))
    reach, signed = splat(like, PADE_REACH), where_greater(x, zero, one - decay, decay - one)
    return where_greater(size, reach, signed, x * above) / where_greater(
        size, reach, one + decay, below
    )
