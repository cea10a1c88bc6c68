"""Hand a merged row's coefficient back to its copies."""

from __future__ import annotations

import numpy as np

from widemargin.compiled.jit import loop

_NEARLY = 1e-12  # relative: what rounding leaves of a coefficient, or takes from one at its bound


@loop()
def share_among_copies(
    first: np.ndarray,
    own_weights: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    coefficients: np.ndarray,
    caps: np.ndarray,
    counts: np.ndarray,
    following: np.ndarray,
    copies: np.ndarray,
    shares: np.ndarray,
) -> int:
    """Fill each row's copies in turn, up to their weight times a cap; return how many got a share.

    Output k has `counts[k]` of the `rows` and `coefficients`, and the cap `caps[k]`. Its count
    becomes that of its `copies` and `shares`. `following` must come filled with -1.
    """
    for row in range(len(first) - 1, -1, -1):
        if first[row] != row:
            following[row], following[first[row]] = following[first[row]], row
    start = total = 0
    for output in range(len(counts)):
        cap, before = caps[output], total
        for entry in range(start, start + counts[output]):
            row, size = rows[entry], abs(coefficients[entry])
            left, bounded = size, size >= cap * weights[row] * (1 - _NEARLY)
            while row >= 0 and (bounded or left > _NEARLY * size):
                room = cap * own_weights[row]
                if room > 0:
                    share = room if bounded or left >= room * (1 - _NEARLY) else left
                    copies[total], shares[total] = row, np.copysign(share, coefficients[entry])
                    left, total = left - room, total + 1
                row = following[row]
        start, counts[output] = start + counts[output], total - before
    return total
