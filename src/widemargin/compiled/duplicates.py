"""Find duplicate rows, and hand a merged row's coefficient back to its duplicates."""

from __future__ import annotations

import numpy as np

from widemargin.compiled.jit import Array1D, Array2D, inline, loop
from widemargin.compiled.vectors import prefetch

# Rounding may leave this fraction of a coefficient over, or take it from one that is at its bound.
_ROUNDING = 1e-12
# A slot of the hash table, and then the row that it names, are prefetched this many rows ahead.
_PREFETCHED_ROWS = 12


@inline
def _hashed(bits: np.uint64, salt: np.uint64) -> np.uint64:
    bits = ((bits ^ (bits >> np.uint64(32))) + salt) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(29))


@inline
def _same_features(
    dense: np.ndarray, indptr: np.ndarray, positions: np.ndarray, values: np.ndarray, a: int, b: int
) -> bool:
    for position in range(dense.shape[1]):
        if dense[a, position] != dense[b, position]:
            return False
    if len(values) == 0:
        return True
    start_a, start_b = indptr[2 * a], indptr[2 * b]
    size = indptr[2 * a + 2] - start_a
    same = size == indptr[2 * b + 2] - start_b
    for entry in range(size if same else 0):
        same &= values[start_a + entry] == values[start_b + entry]
        same &= positions[start_a + entry] == positions[start_b + entry]
    return same


@loop()
def find_duplicates(
    dense: Array2D[np.uint64],
    indptr: Array1D[np.intp],
    positions: Array1D[np.uint32],
    values: Array1D[np.uint64],
    labels: Array1D[np.uint64],
    table: Array1D[np.int32],
    first: Array1D[np.intp],
) -> int:
    """Find for each row the first with the same features and label; return how many are distinct.

    The rows are the fields of a `HybridMatrix`, with floats viewed as integers. `table` is an empty
    hash table: a power of two in size, and filled with -1.
    """
    n_rows, n_dense, mask = len(first), dense.shape[1], len(table) - 1
    # Until its turn comes below, a row's item of `first` holds its slot in the table.
    for row in range(n_rows):
        key = labels[row]
        for position in range(n_dense):
            key += _hashed(dense[row, position], np.uint64(position))
        for entry in range(indptr[2 * row], indptr[2 * row + 2]):
            key += _hashed(values[np.uintp(entry)], np.uint64(positions[np.uintp(entry)]))
        first[row] = np.intp(_hashed(key, np.uint64(0)) >> np.uint64(24)) & mask
    n_distinct = 0
    for row in range(n_rows):
        if row + 2 * _PREFETCHED_ROWS < n_rows:
            prefetch(table, first[row + 2 * _PREFETCHED_ROWS])
            candidate = np.intp(table[first[row + _PREFETCHED_ROWS]])
            prefetch(dense, candidate * n_dense)
            prefetch(labels, candidate)
        slot = first[row]
        while table[slot] >= 0:
            other = np.intp(table[slot])
            same_label = labels[other] == labels[row]
            if same_label and _same_features(dense, indptr, positions, values, other, row):
                break
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = row
            n_distinct += 1
        first[row] = table[slot]
    return n_distinct


@loop()
def split_among_duplicates(
    first: Array1D[np.intp],
    own_weights: Array1D[np.float64],
    merged_weights: Array1D[np.float64],
    rows: Array1D[np.intp],
    coefficients: Array1D[np.float64],
    Cs: Array1D[np.float64],
    counts: Array1D[np.intp],
    following: Array1D[np.intp],
    out_rows: Array1D[np.intp],
    out_coefficients: Array1D[np.float64],
) -> int:
    """Fill each row's duplicates in turn, up to their weight times C; return how many were filled.

    Output k has ``counts[k]`` of the `rows` and `coefficients`, and its count becomes that of its
    `out_rows` and `out_coefficients`. `following` is a buffer that must come filled with -1.
    """
    # Link each row to its next duplicate.
    for row in range(len(first) - 1, -1, -1):
        if first[row] != row:
            following[row] = following[first[row]]
            following[first[row]] = row
    start = n_written = 0
    for output in range(len(counts)):
        C, n_before = Cs[output], n_written
        for entry in range(start, start + counts[output]):
            row, size = rows[entry], abs(coefficients[entry])
            at_bound = size >= C * merged_weights[row] * (1 - _ROUNDING)
            left = size
            while row >= 0 and (at_bound or left > _ROUNDING * size):
                bound = C * own_weights[row]
                if bound > 0:
                    part = bound if at_bound or left >= bound * (1 - _ROUNDING) else left
                    out_rows[n_written] = row
                    out_coefficients[n_written] = np.copysign(part, coefficients[entry])
                    n_written += 1
                    left -= bound
                row = following[row]
        start += counts[output]
        counts[output] = n_written - n_before
    return n_written
