"""Choose the worst violators, in three quick passes over the variables and with no sorting.

Each variable gets a *key*: its side, which is I_up or I_low of its group, and a bin for how far its
gradient lies beyond the bias. A histogram of the keys tells how many to take from each bin.

The very worst tend to lie close together, where a few steps settle them all. So for a working set
each excess is multiplied by a pseudo-random factor, which spreads the choice over the data. A
kernel cache gets the very worst, since they are the likeliest to stay support vectors.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.jit import Array1D, Array2D, inner, loop
from widemargin.compiled.kkt import KKT
from widemargin.compiled.state import COEF, GROUP, LOWER, NEG_GRAD, UPPER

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
