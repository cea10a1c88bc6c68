"""The base metrics, one feature at a time.

Each metric is a sum over features of a term φ(x, z):

    dot  x z      sqeuclidean  (x − z)²      manhattan  |x − z|      chi2  (x − z)² / (x + z)

For the three distances φ(x, z) = φ(x, 0) + φ(0, z) − 2 overlap(x, z), and the overlap vanishes
when x or z does. That is what lets sparse columns be skipped. A dot product is its own overlap.

The two Jaccard distances are 1 − s / (a − s), where a is the sum of the two rows' norms and s is a
sum over features that is its own overlap too:

    tanimoto  x z, with norms Σ x²      minmax  min(x, z), with norms Σ x
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from widemargin.compiled.vectors import call, emit_where_greater

DOT, SQEUCLIDEAN, MANHATTAN, CHI2, TANIMOTO, MINMAX = range(6)
JACCARD = {"tanimoto": TANIMOTO, "minmax": MINMAX}
CODES = {"dot": DOT, "sqeuclidean": SQEUCLIDEAN, "manhattan": MANHATTAN, "chi2": CHI2, **JACCARD}


def _filled(like: Any, value: float) -> Any:
    count = getattr(like.type, "count", None)
    return like.type(value if count is None else [value] * count)


def _over_sum(builder: Any, numerator: Any, x: Any, z: Any) -> Any:
    """numerator / (x + z), and 0 where both features are 0."""
    total, zero = builder.fadd(x, z), _filled(x, 0.0)
    defined = builder.fcmp_ordered("!=", total, zero)
    return builder.select(defined, builder.fdiv(numerator, total), zero)


def _add_term(builder: Any, metric: int, x: Any, z: Any, total: Any) -> Any:
    if metric in (DOT, TANIMOTO):
        return call(builder, "fmuladd", x, z, total)
    if metric == MINMAX:
        return builder.fadd(total, emit_where_greater(builder, x, z, z, x))
    difference = builder.fsub(x, z)
    if metric == SQEUCLIDEAN:
        return call(builder, "fmuladd", difference, difference, total)
    if metric == MANHATTAN:
        return builder.fadd(total, call(builder, "fabs", difference))
    return builder.fadd(total, _over_sum(builder, builder.fmul(difference, difference), x, z))


def _add_overlap(builder: Any, metric: int, x: Any, z: Any, total: Any) -> Any:
    if metric in (TANIMOTO, MINMAX):
        return _add_term(builder, metric, x, z, total)
    if metric in (DOT, SQEUCLIDEAN):
        return call(builder, "fmuladd", x, z, total)
    if metric == MANHATTAN:
        sizes = builder.fadd(call(builder, "fabs", x), call(builder, "fabs", z))
        twice = builder.fsub(sizes, call(builder, "fabs", builder.fsub(x, z)))
        return call(builder, "fmuladd", twice, _filled(x, 0.5), total)
    return call(
        builder, "fmuladd", _over_sum(builder, builder.fmul(x, z), x, z), _filled(x, 2.0), total
    )


def _switch(builder: Any, metric: Any, case: Callable[[int], Any]) -> Any:
    """Emit one branch per metric. LLVM hoists the choice out of the enclosing loop."""
    blocks = [builder.append_basic_block() for _ in CODES]
    merge = builder.append_basic_block()
    switch = builder.switch(metric, blocks[DOT])
    results = []
    for code, block in enumerate(blocks):
        switch.add_case(code, block)
        builder.position_at_end(block)
        results.append(case(code))
        builder.branch(merge)
    builder.position_at_end(merge)
    merged = builder.phi(results[0].type)
    for result, block in zip(results, blocks, strict=True):
        merged.add_incoming(result, block)
    return merged


@intrinsic
def add_terms(_: Any, metric: Any, x: Any, centres: Any, totals: Any) -> Any:
    """``total + φ(x, z)`` for each z and total of two tuples, of vectors or of scalars."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        code, x, centres, sums = arguments
        pairs = [
            (builder.extract_value(centres, i), builder.extract_value(sums, i))
            for i in range(len(totals))
        ]

        def case(metric: int) -> Any:
            added = [_add_term(builder, metric, x, z, total) for z, total in pairs]
            return context.make_tuple(builder, totals, added)

        return _switch(builder, code, case)

    return totals(types.intp, x, totals, totals), emit


@intrinsic
def add_overlap(_: Any, metric: Any, x: Any, z: Any, total: Any) -> Any:
    """``total + overlap(x, z)``, for vectors or scalars."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        code, *operands = arguments
        return _switch(builder, code, lambda metric: _add_overlap(builder, metric, *operands))

    return total(types.intp, total, total, total), emit
