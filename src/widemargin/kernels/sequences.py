"""The gapped k-mer kernel for DNA (Ghandi, Lee, Mohammad-Noori and Beer, 2014).

A *word* is a run of l bases. Before it is normalised, the kernel of two sequences is the sum of
c[m] over all pairs of words, one from each, that differ in m ≤ d places.

The weights c are those of the paper's truncated filter. With the Krawtchouk polynomials

    P[j, m] = Σᵢ (−1)ⁱ 3^(j−i) C(m, i) C(l−m, j−i),

which are the Fourier transform of the words at a distance of j, the filter that estimates counts of
words from counts of gapped words with k informative bases is g[m] = 4^−l Σ_{j≤k} P[j, m]. It is set
to 0 from its first value that is not positive, and c is its convolution with itself.
"""

from __future__ import annotations

import re
import reprlib
from collections.abc import Sequence
from functools import cache
from math import comb
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from widemargin.compiled.kmers import UNKNOWN
from widemargin.kernels.base import Kernel, MetricKernel
from widemargin.rules import FLAG, Rule, enforce, is_whole

# A table with a number for every word of this length takes 134 MB.
MAX_LENGTH = 12
LETTERS = b"ACGTUNacgtun"

_CODES = bytes.maketrans(LETTERS, bytes([0, 1, 2, 3, 3, UNKNOWN] * 2))


def _integer(lowest: int, highest: int) -> Rule:
    return (
        lambda v: is_whole(v) and lowest <= v <= highest,
        f"an integer from {lowest} to {highest}",
    )


class GappedKmer(Kernel):
    """The gapped k-mer kernel of gkm-SVM, which compares DNA sequences by their similar words.

    Its input is a list of strings of any lengths. Case is ignored, U is read as T, and words that
    contain N are skipped. It is normalised so that k(x, x) = 1. Leaving out the pairs of words with
    more than `max_mismatches` makes it very slightly indefinite.

    Parameters
    ----------
    length : int, default=11
        The number of bases in a word, at most 12.
    informative : int, default=7
        How many of those are not gaps. The fewer, the more a pair of words with mismatches counts.
    max_mismatches : int, default=3
        Pairs of words that differ in more places are ignored.
    reverse_complement : bool, default=True
        Whether a sequence and its reverse complement are the same. Turn it off for RNA.
    """

    takes_features = False
    rules: ClassVar = {
        "length": _integer(2, MAX_LENGTH),
        "informative": _integer(1, MAX_LENGTH),
        "max_mismatches": _integer(0, MAX_LENGTH),
        "reverse_complement": FLAG,
    }

    def __init__(
        self,
        length: int = 11,
        informative: int = 7,
        max_mismatches: int = 3,
        reverse_complement: bool = True,
    ) -> None:
        self.length = length
        self.informative = informative
        self.max_mismatches = max_mismatches
        self.reverse_complement = reverse_complement

    def leaves(self) -> Sequence[MetricKernel]:
        return []  # It is no function of a metric on features.

    def combine(self, values: Sequence[Any]) -> Any:
        raise TypeError("GappedKmer compares sequences, and has no formula on numeric features.")

    def mismatch_weights(self) -> np.ndarray:
        """Return what a pair of words counts for each number of mismatches, from 0 to `length`."""
        # `set_params` sets one parameter at a time, so they are compared only now.
        enforce(self, "informative", self.informative, _integer(1, self.length))
        enforce(self, "max_mismatches", self.max_mismatches, _integer(0, self.length))
        P, n_words = krawtchouk(self.length), 4**self.length
        estimator = P[: self.informative + 1].sum(axis=0)
        truncated = np.where(np.minimum.accumulate(estimator) > 0, estimator, 0)
        weights = ((truncated @ P) ** 2 @ P / n_words**3).astype(np.float64)
        weights[self.max_mismatches + 1 :] = 0
        return weights

    def check_sequences(self, X: Any) -> np.ndarray:
        """Return the input as an array of strings, or raise an error that names the first fault."""
        sequences = np.asarray(None if sp.issparse(X) else X, object)
        if sequences.ndim == 2 and sequences.shape[1] == 1:
            sequences = sequences[:, 0]
        if sequences.ndim != 1 or len(sequences) == 0:
            given = f"shape {sequences.shape}" if sequences.ndim else f"a {type(X).__name__}"
            raise ValueError(
                "GappedKmer takes a non-empty list of DNA sequences, with one string for each row. "
                f"Got {given}."
            )
        has_word = re.compile(f"[^Nn]{{{self.length}}}").search
        for row, sequence in enumerate(sequences.tolist()):
            if not isinstance(sequence, str):
                fault = "is not a string"
            elif sequence.encode("ascii", "replace").translate(None, LETTERS):
                letter = sequence.lstrip(LETTERS.decode())[0]
                fault = f"has the character {letter!r}. Only A, C, G, T, U and N are allowed"
            elif not has_word(sequence):
                fault = f"is too short: it needs {self.length} consecutive bases other than N"
            else:
                continue
            # Within a search the row is counted in a fold, so the message shows the sequence too.
            raise ValueError(f"The sequence in row {row} {fault}. Got {reprlib.repr(sequence)}.")
        return sequences


def encode(sequences: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes of checked sequences' bases, end to end, and where each sequence starts."""
    codes = "".join(sequences).encode("ascii").translate(_CODES)
    return np.frombuffer(codes, np.uint8), np.cumsum([0, *map(len, sequences)], dtype=np.intp)


@cache
def krawtchouk(length: int) -> np.ndarray:
    """Return P[j, m] for words of this length, in Python's exact integers."""

    def value(j: int, m: int) -> int:
        return sum(
            (-1) ** i * 3 ** (j - i) * comb(m, i) * comb(length - m, j - i) for i in range(j + 1)
        )

    return np.array([[value(j, m) for m in range(length + 1)] for j in range(length + 1)], object)
