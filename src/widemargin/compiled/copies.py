"""Find the rows that are copies of others, and hand a merged row's coefficient back to them."""

from __future__ import annotations

import numpy as np

from widemargin.compiled.hints import prefetch
from widemargin.compiled.jit import inline, loop

_NEARLY = 1e-12  # relative: what rounding leaves of a coefficient, or takes from one at its bound
_AHEAD = 12  # rows between asking for a slot of the table, or the row in it, and reading it


@inline
def _mixed(bits: np.uint64, salt: np.uint64) -> np.uint64:
    bits = ((bits ^ (bits >> np.uint64(32))) + salt) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(29))


@loop()
def first_copies(
    direct: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    table: np.ndarray,
    first: np.ndarray,
) -> int:
    """Find for each row the first with the same features and label; return how many differ.

    The rows are the parts of a `Store`, with floats viewed as uint64. `table` is a hash table of
    -1, a power of two in size.
    """
    n_rows, width, mask = len(first), direct.shape[1], len(table) - 1
    for row in range(n_rows):  # `first` holds each row's slot, until its turn comes
        key = labels[row]
        for place in range(width):
            key += _mixed(direct[row, place], np.uint64(place))
        for entry in range(starts[2 * row], starts[2 * row + 2]):
            key += _mixed(values[np.uintp(entry)], np.uint64(columns[np.uintp(entry)]))
        first[row] = np.intp(_mixed(key, np.uint64(0)) >> np.uint64(24)) & mask
    distinct = 0
    for row in range(n_rows):
        if row + 2 * _AHEAD < n_rows:
            prefetch(table, first[row + 2 * _AHEAD])
            soon = np.intp(table[first[row + _AHEAD]])
            prefetch(direct, soon * width)
            prefetch(labels, soon)
        slot, begin, size = first[row], starts[2 * row], starts[2 * row + 2] - starts[2 * row]
        while table[slot] >= 0:
            other = table[slot]
            same, k = labels[other] == labels[row], 0
            while same and k < width:
                same, k = direct[other, k] == direct[row, k], k + 1
            if same and len(values):
                start = starts[2 * other]
                same = starts[2 * other + 2] - start == size
                for at in range(size * same):
                    same &= values[start + at] == values[begin + at]
                    same &= columns[start + at] == columns[begin + at]
            if same:
                break
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = row
            distinct += 1
        first[row] = table[slot]
    return distinct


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
