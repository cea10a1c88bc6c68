"""Sums over the pairs of similar words in DNA sequences, for the gapped k-mer kernel.

A base has a code of two bits, and a word is kept as two numbers: its bases' *high* bits and their
*low* bits. Two words then differ at the set bits of (high ^ high′) | (low ^ low′). There are two
ways to sum a weight that depends on the number of those mismatches.

Kernel values need an inverted index. If two words differ in at most d places, then their first
halves differ in at most ⌊d/2⌋, or else their second halves differ in fewer than ⌈d/2⌉. So each word
is listed under both of its halves, and is compared only with the words that are listed under the
near neighbours of its own: one in fifty, with the default parameters.

A product with the kernel matrix needs no pairs. It is a convolution over the XOR of two words, so a
Walsh-Hadamard transform of a table of all 4^l words turns it into a multiplication.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from widemargin.compiled.jit import Array1D, Array2D, inline, inner, loop
from widemargin.compiled.vectors import address_of, call

# A, C, G and T have the codes 0 to 3, so a complement flips both bits. N has this one.
UNKNOWN = 4
# The rows of an array of words. Only an index has the last: the position of each word's sequence.
HIGH, LOW, OWNER = range(3)
# This many words are compared at once, so an array of words is padded by as many.
GROUP = 64


class Sequences(NamedTuple):
    """Sequences end to end, and how to read their words."""

    codes: Array1D[np.uint8]
    starts: Array1D[np.intp]
    length: int  # of a word
    n_strands: int


class Index(NamedTuple):
    """Words by the key of each half. Those of one key are in the order of their sequences."""

    starts: Array1D[np.intp]
    words: Array2D[np.uint16]


@intrinsic
def _count_bits(_: Any, bits: Any) -> Any:
    return types.intp(types.intp), lambda _, builder, __, values: call(builder, "ctpop", *values)


@intrinsic
def _near(_: Any, words: Any, start: Any, high: Any, low: Any, least: Any, most: Any) -> Any:
    """A bit for each of a `GROUP` of words: whether it has `least` to `most` mismatches."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        array, start, *scalars = arguments
        group, zeros = (ir.VectorType(ir.IntType(bits), GROUP)(None) for bits in (16, 32))
        high, low, least, most = (
            builder.shuffle_vector(builder.insert_element(group, one, start.type(0)), group, zeros)
            for one in scalars
        )
        places = ((array, start.type(row), start) for row in (HIGH, LOW))
        highs, lows = (
            builder.load(address_of(context, builder, words, place, GROUP), align=2, typ=group.type)
            for place in places
        )
        differing = builder.or_(builder.xor(highs, high), builder.xor(lows, low))
        excess = builder.sub(call(builder, "ctpop", differing), least)
        is_near = builder.icmp_unsigned("<=", excess, builder.sub(most, least))
        return builder.bitcast(is_near, ir.IntType(GROUP))

    return types.intp(words, types.intp, *[types.uint16] * 4), emit


@inline
def _first_bits(count: int) -> int:
    return -1 if count >= GROUP else (1 << count) - 1


@inline
def _lowest_bit(bits: int) -> int:
    return _count_bits(~bits & (bits - 1))


@inline
def _mismatches(words: np.ndarray, j: Any, high: int, low: int) -> Any:
    return np.uintp(_count_bits((words[HIGH, j] ^ high) | (words[LOW, j] ^ low)))


@inner
def _read_words(X: Sequences, row: int, n_strands: int, words: np.ndarray) -> int:
    """Write a sequence's words and return their number. With two strands, they alternate."""
    mask, top = (1 << X.length) - 1, X.length - 1
    high = low = reverse_high = reverse_low = np.intp(0)
    run = count = 0
    for code in X.codes[X.starts[row] : X.starts[row + 1]]:
        high_bit, low_bit = np.intp(code) >> 1 & 1, np.intp(code) & 1
        high, low = (high << 1 | high_bit) & mask, (low << 1 | low_bit) & mask
        reverse_high = reverse_high >> 1 | (1 - high_bit) << top
        reverse_low = reverse_low >> 1 | (1 - low_bit) << top
        run = 0 if code == UNKNOWN else run + 1
        at, after = np.uintp(count), np.uintp(count + 1)
        words[HIGH, at], words[LOW, at] = high, low
        words[HIGH, after], words[LOW, after] = reverse_high, reverse_low
        count += n_strands if run > top else 0
    return count


@loop()
def sum_with_itself(
    X: Sequences,
    rows: Array1D[np.intp],
    weights: Array1D[np.float64],
    most: int,
    words: Array2D[np.uint16],
    out: Array1D[np.float64],
) -> None:
    """Set `out` to each row's unnormalised kernel with itself. `words` is a buffer."""
    for position, row in enumerate(rows):
        count, total = _read_words(X, row, X.n_strands, words), 0.0
        for i in range(0, count, X.n_strands):
            high, low = np.intp(words[HIGH, i]), np.intp(words[LOW, i])
            for j in range(i, i + X.n_strands):
                total += weights[_mismatches(words, j, high, low)]
            for start in range(i + X.n_strands, count, GROUP):  # Each such pair has a mirror image.
                near = _near(words, start, high, low, 0, most) & _first_bits(count - start)
                while near:
                    total += 2 * weights[_mismatches(words, start + _lowest_bit(near), high, low)]
                    near &= near - 1
        out[position] = total


# ---- Kernel values, from an inverted index


@inline
def _key(high: int, low: int, length: int, half: int) -> int:
    """Return the key of a word's first or second half. The second is never the shorter."""
    first, second = length // 2, length - length // 2
    if half:
        mask = (1 << second) - 1
        return 1 << 2 * second | (high & mask) << second | low & mask
    return high >> second << first | low >> second


@loop()
def build_index(
    X: Sequences, rows: Array1D[np.intp], words: Array2D[np.uint16], index: Index
) -> None:
    """Fill an index whose `starts` are 0: count each key, accumulate, then place each word."""
    starts, listed = index
    for is_placing in False, True:
        for owner in range(len(rows) - 1, -1, -1):
            for i in range(_read_words(X, rows[owner], X.n_strands, words)):
                high, low = np.intp(words[HIGH, i]), np.intp(words[LOW, i])
                for half in range(2):
                    key = np.uintp(_key(high, low, X.length, half))
                    starts[key] += -1 if is_placing else 1
                    if is_placing:
                        at = np.uintp(starts[key])
                        listed[HIGH, at], listed[LOW, at], listed[OWNER, at] = high, low, owner
        if not is_placing:
            for i in range(1, len(starts)):
                starts[i] += starts[i - 1]


@inner
def _add_found(
    listed: np.ndarray,
    found: np.ndarray,
    high: int,
    low: int,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the weight of each word that was found to the sum of its sequence.

    Each pass takes one word from every group. A loop over one group's words would mispredict its
    end, which takes longer than all of them do.
    """
    count = len(found)
    while count:
        n_left = 0
        for k in range(count):
            start, near = found[np.uintp(k), 0], found[np.uintp(k), 1]
            j = np.uintp(start + _lowest_bit(near))
            sums[listed[OWNER, j]] += weights[_mismatches(listed, j, high, low)]
            near &= near - 1
            found[np.uintp(n_left), 0], found[np.uintp(n_left), 1] = start, near
            n_left += near != 0
        count = n_left


@loop()
def add_similar_words(
    X: Sequences,
    rows: Array1D[np.intp],
    index: Index,
    last_owners: Array1D[np.intp],
    probes: Array2D[np.intp],
    weights: Array1D[np.float64],
    most: int,
    words: Array2D[np.uint16],
    found: Array2D[np.intp],
    out: Array2D[np.float64],
) -> None:
    """Add the unnormalised kernel of ``rows[i]`` and each indexed sequence to ``out[i]``.

    The sums are complete only up to the column ``last_owners[i]``. A row of `probes` is a half, the
    bits to flip in its key, and the fewest mismatches that the words under that key may have, which
    leaves out those that the other half finds. `words` is a buffer, and `found` is one for the
    start and the near words of each group that has any.
    """
    starts, listed = index
    for position, row in enumerate(rows):
        sums, last_owner = out[position], last_owners[position]
        for i in range(_read_words(X, row, np.intp(1), words)):
            high, low = np.intp(words[HIGH, i]), np.intp(words[LOW, i])
            keys = _key(high, low, X.length, 0), _key(high, low, X.length, 1)
            n_found = 0
            for probe in range(len(probes)):
                key = (keys[1] if probes[probe, 0] else keys[0]) ^ probes[probe, 1]
                start, stop = starts[np.uintp(key)], starts[np.uintp(key + 1)]
                while start < stop and listed[OWNER, np.uintp(start)] <= last_owner:
                    near = _near(listed, start, high, low, probes[probe, 2], most)
                    near &= _first_bits(stop - start)
                    found[np.uintp(n_found), 0], found[np.uintp(n_found), 1] = start, near
                    n_found += near != 0
                    start += GROUP
                    if n_found == len(found):
                        _add_found(listed, found, high, low, weights, sums)
                        n_found = 0
            _add_found(listed, found[:n_found], high, low, weights, sums)


# ---- Products, through a table with an entry for each word, at high × 2^l + low

# The first stages of the transform are done on blocks of this many entries, which stay in cache.
_BLOCK = 4**8


@inline
def _entry(words: np.ndarray, i: int, length: int) -> Any:
    return np.uintp(np.intp(words[HIGH, i]) << length | np.intp(words[LOW, i]))


@loop()
def count_words(
    X: Sequences,
    rows: Array1D[np.intp],
    amounts: Array1D[np.float64],
    words: Array2D[np.uint16],
    table: Array1D[np.float64],
) -> None:
    """Add ``amounts[i]`` to the table for each word on the strands of ``rows[i]``."""
    for position, row in enumerate(rows):
        for i in range(_read_words(X, row, X.n_strands, words)):
            table[_entry(words, i, X.length)] += amounts[position]


@loop()
def sum_entries(
    X: Sequences,
    rows: Array1D[np.intp],
    table: Array1D[np.float64],
    words: Array2D[np.uint16],
    out: Array1D[np.float64],
) -> None:
    """Set ``out[i]`` to the sum of the table's entries for the words of ``rows[i]``."""
    for position, row in enumerate(rows):
        total = 0.0
        for i in range(_read_words(X, row, np.intp(1), words)):
            total += table[_entry(words, i, X.length)]
        out[position] = total


@inline
def _stage(values: np.ndarray, step: int) -> None:
    """Transform over two bits of the index, the lower of which is worth `step`."""
    one = np.uintp(step)
    for start in range(0, len(values), 4 * step):
        for offset in range(step):
            i = np.uintp(start + offset)
            j, k, m = i + one, i + one + one, i + one + one + one
            a, b = values[i] + values[j], values[i] - values[j]
            c, d = values[k] + values[m], values[k] - values[m]
            values[i], values[j], values[k], values[m] = a + c, b + d, a - c, b - d


@inner
def _transform(table: np.ndarray) -> None:
    """Apply the Walsh-Hadamard transform in place, without normalising it."""
    for start in range(0, len(table), _BLOCK):
        block = table[start : start + _BLOCK]
        _stage(block, 1)  # As constants, these short steps are unrolled.
        _stage(block, 4)
        step = 16
        while step < len(block):
            _stage(block, step)
            step *= 4
    step = _BLOCK
    while step < len(table):
        _stage(table, step)
        step *= 4


@loop()
def convolve(table: Array1D[np.float64], length: int, spectrum: Array1D[np.float64]) -> None:
    """Convolve the table with a function of the mismatches, given the function's transform."""
    _transform(table)
    for high in range(1 << length):
        for low in range(1 << length):
            table[np.uintp(high << length | low)] *= spectrum[np.uintp(_count_bits(high | low))]
    _transform(table)
