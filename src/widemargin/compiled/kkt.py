"""The optimality (KKT) conditions. The stopping rule and the bias are defined here, and only here.

As in LIBSVM (Chang and Lin, 2011, section 4.1), I_up is the set of variables that can rise, and
I_low the set that can fall. Within a group, m is the largest negative gradient in I_up, and M is
the smallest in I_low. The *violation* is m − M, and a state is optimal if no group's is positive.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from widemargin.compiled.jit import Array1D, Array2D, inner, loop
from widemargin.compiled.state import COEF, ERROR, FAR, GROUP, LOWER, NEG_GRAD, ROW_SCALE, UPPER
from widemargin.compiled.vectors import call, lanewise

# As a problem's unit, this says that the decision function is divided by its margin, as in ν-SVC.
BY_MARGIN = 0.0


class KKT(NamedTuple):
    """How near a state is to the optimum. Pairs have an item for each group, or the same twice."""

    converged: bool  # the stopping rule: `scaled_violation` is at most tol
    violation: float  # m − M
    worst_violation: float  # m − M at the worst that the gradient's errors allow
    scaled_violation: float  # `worst_violation` in the unit of the decision function
    unit: float  # that unit or, while a margin is hidden by the violation, the violation
    up_max: tuple[float, float]  # m
    low_min: tuple[float, float]  # M
    middles: tuple[float, float]  # halfway between them
    biases: tuple[float, float]
    bias: float  # of the decision function, which is (Kb + bias) / margin
    margin: float
    highest_bias: float  # the first group's m at its worst
    n_free: int
    float64_error: float  # the ERROR of a gradient that was just computed in float64
    noise: float  # that error for a typical support vector


@intrinsic
def _larger(_: Any, a: Any, b: Any) -> Any:
    """max(a, b), in a form whose running maximum LLVM vectorises."""
    flags = "nnan", "nsz"
    return a(a, a), lanewise(lambda builder, *pair: call(builder, "maxnum", *pair, fastmath=flags))


@loop(nogil=False, reorder=True)
def _absolute_sums(state: Array2D[np.float64]) -> tuple[float, float]:
    """Return Σ |b|, plain and weighted by the row scales."""
    plain = 0.0
    weighted = 0.0
    for i in range(state.shape[1]):
        plain += abs(state[COEF, i])
        weighted += abs(state[COEF, i]) * state[ROW_SCALE, i]
    return plain, weighted


@loop(nogil=False, reorder=True)
def _scan(state: Array2D[np.float64], group: int, float64_error: float) -> tuple[float, ...]:
    """Return a group's m and M, both at their worst, and its free variables' count and sum."""
    up = low = worst_up = worst_low = -FAR
    n_free = free_sum = 0.0
    for i in range(state.shape[1]):
        neg_grad = state[NEG_GRAD, i]
        error = (state[ERROR, i] + float64_error) * state[ROW_SCALE, i]
        member = state[GROUP, i] == group
        can_rise = member & (state[COEF, i] < state[UPPER, i])
        can_fall = member & (state[COEF, i] > state[LOWER, i])
        # These masks are added, since LLVM would not vectorise a branch around the maxima.
        in_up = 0.0 if can_rise else -FAR
        in_low = 0.0 if can_fall else -FAR
        up = _larger(up, in_up + neg_grad)
        low = _larger(low, in_low - neg_grad)
        worst_up = _larger(worst_up, in_up + neg_grad + error)
        worst_low = _larger(worst_low, in_low - neg_grad + error)
        is_free = np.float64(can_rise & can_fall)
        n_free += is_free
        free_sum += is_free * neg_grad
    return up, -low, worst_up, -worst_low, n_free, free_sum


@inner
def _middle(up_max: float, low_min: float) -> float:
    """Return the point halfway between m and M, or the one of them whose set is not empty."""
    if up_max < -FAR / 2:
        return low_min if low_min < FAR / 2 else 0.0
    return (up_max + low_min) / 2 if low_min < FAR / 2 else up_max


@loop(nogil=False)
def measure(
    state: Array2D[np.float64], n_groups: int, unit: float, tol: float, error_bound: float
) -> KKT:
    """Measure a state against `tol`. `error_bound` is the engine's, for float64."""
    plain_sum, weighted_sum = _absolute_sums(state)
    float64_error = error_bound * weighted_sum
    first = _scan(state, np.intp(0), float64_error)
    second = _scan(state, np.intp(1), float64_error) if n_groups == 2 else first
    up_0, low_0, worst_up_0, worst_low_0, n_free_0, free_sum_0 = first
    up_1, low_1, worst_up_1, worst_low_1, n_free_1, free_sum_1 = second
    violation = max(up_0 - low_0, up_1 - low_1, 0.0)
    worst_violation = max(worst_up_0 - worst_low_0, worst_up_1 - worst_low_1, 0.0)

    bias_0 = _middle(worst_up_0, worst_low_0)
    bias_1 = _middle(worst_up_1, worst_low_1)
    by_margin = unit == BY_MARGIN
    if by_margin:
        unit = (bias_1 - bias_0) / 2
    scaled_violation = worst_violation / unit if unit > 0 else math.inf
    converged = scaled_violation <= tol

    # LIBSVM's bias is the mean over the free variables. Two final biases stay in the middle of
    # their ranges instead, since otherwise their errors could add up to twice the tolerance.
    if n_groups == 1 or not converged:
        bias_0 = free_sum_0 / n_free_0 if n_free_0 else bias_0
        bias_1 = free_sum_1 / n_free_1 if n_free_1 else bias_1
    return KKT(
        converged,
        violation,
        worst_violation,
        scaled_violation,
        max(unit, violation) if by_margin else unit,
        (up_0, up_1),
        (low_0, low_1),
        (_middle(up_0, low_0), _middle(up_1, low_1)),
        (bias_0, bias_1),
        (bias_0 + bias_1) / 2,
        abs(bias_1 - bias_0) / 2 if by_margin and bias_0 != bias_1 else 1.0,
        worst_up_0,
        int(n_free_0 + n_free_1 if n_groups == 2 else n_free_0),
        float64_error,
        float64_error * weighted_sum / plain_sum if plain_sum else 0.0,
    )


@loop(nogil=False, reorder=True)
def clearances(
    state: Array2D[np.float64], bias_0: float, bias_1: float, out: Array1D[np.float64]
) -> None:
    """Write how far its group's bias must move before each variable would. It is ≤ 0 if free."""
    for i in range(state.shape[1]):
        excess = state[NEG_GRAD, i] - (bias_1 if state[GROUP, i] else bias_0)
        to_rise = -excess if state[COEF, i] < state[UPPER, i] else FAR
        to_fall = excess if state[COEF, i] > state[LOWER, i] else FAR
        out[i] = to_rise if to_rise < to_fall else to_fall


# ---- Choosing the worst violators, in three passes and with no sorting
#
# Each variable gets a *key*: its side, which is I_up or I_low of its group, and a bin for how far
# its gradient lies beyond the bias. A histogram of the keys tells how many to take from each bin.
#
# The very worst tend to lie close together, where a few steps settle them all. So for a working set
# each excess is multiplied by a pseudo-random factor, which spreads the choice over the data. A
# kernel cache gets the very worst, since they are the likeliest to stay support vectors.

# The bits of a positive float32 grow as its logarithm. Once the last 20 are dropped, they count
# eight bins to each power of two. The bins of one sign reach down to 2⁻²⁴ of the violation.
_DROPPED_BITS = 20
_BINS_OF_A_SIGN = 8 * 24
_BIN_OF_ONE = int(np.float32(1).view(np.int32)) >> _DROPPED_BITS
# A side's first bin is for its worst violator. The positive excesses follow, and then the negative.
_BINS = 1 + 2 * _BINS_OF_A_SIGN
# The last key is for the variables that cannot be chosen.
N_KEYS = 4 * _BINS + 1
# The multiples of 2³² over the golden ratio spread evenly over the 32-bit integers.
_GOLDEN_BITS = 2654435769


@loop(nogil=False)
def worst_violators(
    state: Array2D[np.float64],
    kkt: KKT,
    n_groups: int,
    taken: Array1D[np.intp],
    for_cache: bool,
    seed: int,
    keys: Array1D[np.int32],
    histogram: Array2D[np.int32],
    out: Array1D[np.intp],
) -> int:
    """Fill `out` equally from each side, with variables that are not `taken`. Return their number.

    A variable must be in a violating pair or, `for_cache`, be beyond its bias. `keys` is a buffer
    with an item for each variable, and `histogram` one of shape (3, N_KEYS).
    """
    _write_keys(state, kkt, for_cache, seed, keys)
    for i in taken:
        keys[np.uintp(i)] = N_KEYS - 1
    counts, quotas, credits = histogram[0], histogram[1], histogram[2]
    for key in range(N_KEYS):
        counts[key] = quotas[key] = credits[key] = 0
    for key in keys:
        counts[np.uintp(key)] += 1
    for side in range(2 * n_groups):
        left = len(out) // (2 * n_groups)
        for key in range(side * _BINS, (side + 1) * _BINS):
            quotas[key] = min(counts[key], left)
            left -= quotas[key]

    # A bin that has more than its quota is thinned evenly, as in Bresenham's line algorithm.
    n_chosen = 0
    for i in range(len(keys)):
        own = np.uintp(keys[i])
        if quotas[own]:
            credits[own] += quotas[own]
            if credits[own] >= counts[own]:
                credits[own] -= counts[own]
                out[np.uintp(n_chosen)] = i
                n_chosen += 1
    return n_chosen


@inner
def _write_keys(state: np.ndarray, kkt: KKT, for_cache: bool, seed: int, keys: np.ndarray) -> None:
    """Give each variable its key. The loop has no branch, so that it is vectorised."""
    per_violation = 1 / kkt.violation
    for i in range(len(keys)):
        second = state[GROUP, i] != 0
        bias = kkt.biases[1] if second else kkt.biases[0]
        up_max = kkt.up_max[1] if second else kkt.up_max[0]
        low_min = kkt.low_min[1] if second else kkt.low_min[0]
        neg_grad, coef = state[NEG_GRAD, i], state[COEF, i]
        may_rise = (coef < state[UPPER, i]) & (neg_grad > (bias if for_cache else low_min))
        may_fall = (coef > state[LOWER, i]) & (neg_grad < (bias if for_cache else up_max))
        falls = may_fall & ((neg_grad < bias) | (not may_rise))
        excess = bias - neg_grad if falls else neg_grad - bias

        # The cube of a uniform number is mostly small, so the choice reaches well past the worst.
        random = ((i + seed) * _GOLDEN_BITS & 0xFFFFFFFF) * 2.0**-32
        factor = random * random * random if (excess > 0) & (not for_cache) else 1.0
        bits = np.float32(abs(excess) * factor * per_violation).view(np.int32)
        depth = min(max(_BIN_OF_ONE - int(bits >> _DROPPED_BITS), 1), _BINS_OF_A_SIGN)
        place = depth if excess > 0 else _BINS - depth
        place = 0 if neg_grad == (low_min if falls else up_max) else place
        keys[i] = (2 * second + falls) * _BINS + place if may_rise | may_fall else N_KEYS - 1
