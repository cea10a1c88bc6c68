"""Rows as 16-bit whole numbers times one step, which the tiles multiply twice as fast as float32.

Pixels, counts, genotypes and fingerprints have such a step, and lose nothing in this form. Any
other rows can be rounded to it. Either way, how far the rows have moved is measured and not
assumed, and enters the bound on the kernel's error.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from widemargin.compiled.hybrid import HybridMatrix
from widemargin.compiled.int16 import round_dense, round_entries

# The product of two rows of up to this many steps in length fits in 32 bits.
MAX_LENGTH = math.isqrt(2**31 - 1)
# The step is sought in this many dense rows, and this many entries of the other columns.
SAMPLED_ROWS, SAMPLED_ENTRIES = 8, 1024
# Those values must lie within this fraction of a step of its multiples, for all rows to be tried.
NEARLY_WHOLE = 0.01


class Int16Rows(NamedTuple):
    """A hybrid matrix of words (see `compiled/int16.py`), and what the conversion has changed."""

    matrix: HybridMatrix
    step: float
    residuals: np.ndarray  # Each row's distance from what it was.
    largest_residual: float


def common_step(X: HybridMatrix) -> float | None:
    """Return the number that a sample of the values are whole multiples of, if there is one."""
    dense = X.dense[:: len(X.dense) // SAMPLED_ROWS + 1]
    entries = X.values[:: len(X.values) // SAMPLED_ENTRIES + 1]
    sizes = np.sort(np.abs(np.concatenate([[0], dense.ravel(), entries])))
    gaps, largest = sizes[1:] - sizes[:-1], sizes[-1]
    gaps = gaps[gaps > largest / MAX_LENGTH]  # Smaller ones are rounding.
    if len(gaps) == 0:
        return None
    step = largest / round(largest / gaps.min())  # This has more correct digits than the gap.
    multiples = sizes / step
    return float(step) if np.abs(multiples - np.rint(multiples)).max() < NEARLY_WHOLE else None


def finest_step(squared_length: float, n_columns: int) -> float:
    """Return the least step for rows of this length, which rounding may make a little longer."""
    return math.sqrt(squared_length) / (MAX_LENGTH - math.sqrt(n_columns))


def n_words(n_columns: int, float64: bool) -> int:
    """Return how many words hold so many columns."""
    return -(-n_columns // (4 if float64 else 2))


def to_int16(X: HybridMatrix, first_rare: int, step: float, float64: bool) -> Int16Rows:
    """Round a float64 matrix to multiples of `step`. Its norms must be squared lengths."""
    dtype: Any = np.float64 if float64 else np.float32
    n_rows, n_dense = X.dense.shape
    dense = np.empty((n_rows, n_words(n_dense, float64)), dtype)
    residuals, growth, norms = np.empty(n_rows), np.empty(n_rows), np.empty(n_rows, dtype)
    round_dense(X.dense, step, dense.view(np.int16), residuals, growth)
    values = np.zeros(len(X.values), dtype)
    matrix = HybridMatrix(dense, X.indptr, X.positions, values, norms)
    if len(values):
        indptr, positions = np.zeros_like(X.indptr), np.empty_like(X.positions)
        matrix, words = HybridMatrix(dense, indptr, positions, values, norms), values[:, None]
        round_entries(tuple(X), step, first_rare, matrix, words.view(np.int16), residuals, growth)
    norms[:] = X.norms + step**2 * growth
    residuals = step * np.sqrt(residuals)
    return Int16Rows(matrix, step, residuals, float(residuals.max()))
