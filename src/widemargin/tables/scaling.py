"""Putting columns of numbers on comparable scales: x becomes (g(x) - shift) * factor.

g is the identity, or for "log" asinh(x / knee), which is a logarithm away from zero, keeps signs
and leaves zeros alone.
"""

from typing import Literal

import numpy as np
from scipy import sparse

from widemargin.records import Record
from widemargin.tables.inputs import Matrix

Method = Literal["standard", "log", "range", "shared", "none"]

DESCRIPTIONS: dict[Method, str] = {
    "standard": "each column standardised",
    "log": "long tails compressed, then each column standardised",
    "range": "each column scaled to [-1, 1]",
    "shared": "all columns divided by the largest value",
    "none": "the numbers as they are",
}


class Scaling(Record):
    """A fitted scaling: x becomes (x - shift) * factor, after asinh(x / knee) for "log".

    Attributes
    ----------
    method : {"standard", "log", "range", "shared", "none"}
    knee, shift, factor : ndarray of shape (n_numbers,)
    """

    method: Method
    knee: np.ndarray
    shift: np.ndarray
    factor: np.ndarray

    def __post_init__(self) -> None:
        arrays = (self.knee, self.shift, self.factor)
        if any(a.ndim != 1 or a.shape != self.knee.shape or a.dtype.kind != "f" for a in arrays):
            raise ValueError("The scaling's arrays must hold one number for each column.")
        if not (np.isfinite(arrays).all() and (self.knee > 0).all()):
            raise ValueError("The numbers are too large or too small to scale.")

    @classmethod
    def fit(cls, numbers: Matrix, method: Method, *, shift_matters: bool) -> "Scaling":
        """Fit to complete `numbers`.

        Where the kernel cannot see a shift, columns that are mostly zero are not shifted, because
        the engine skips zeros. Sparse columns never are.
        """
        n_rows, width = numbers.shape
        scaling = cls(method, np.ones(width), np.zeros(width), np.ones(width))
        if method == "none" or width == 0:
            return scaling
        filled = (numbers != 0).sum(axis=0)
        if method == "log":
            scaling.knee = _knees(numbers, filled)
            numbers = scaling.apply(numbers)
        low, high = _dense(numbers.min(axis=0)), _dense(numbers.max(axis=0))
        if method == "shared":
            scaling.factor /= max(-low.min(), high.max()) or 1.0
            return scaling
        if method == "range":
            centre = (high + low) / 2
            spread = (high - low) / 2
        else:
            size = np.maximum(-low, high).clip(min=1e-300)  # Or the squares could overflow.
            shrunk = cls("shared", scaling.knee, scaling.shift, 1 / size).apply(numbers)
            centre = size * shrunk.mean(axis=0)
            spread = size * np.sqrt(variances(shrunk))
        # A spread at the level of rounding is noise, which must not be blown up into a feature.
        varies = (high - low > 1e-14 * np.maximum(-low, high)) & (spread > 0)
        spread = np.where(varies, spread, np.median(spread[varies]) if varies.any() else 1.0)
        shifted = (shift_matters | (filled > n_rows / 2)) & (not sparse.issparse(numbers))
        return cls(method, scaling.knee, np.where(shifted, centre, 0.0), 1 / spread)

    def apply(self, numbers: Matrix) -> Matrix:
        """A scaled copy of `numbers`."""
        scaled = numbers.copy()
        values, at = (scaled.data, scaled.indices) if sparse.issparse(scaled) else (scaled, ...)
        if self.method == "log":
            np.arcsinh(values / self.knee[at], out=values)
        values -= self.shift[at]
        values *= self.factor[at]
        return scaled


def has_unit_rows(numbers: Matrix) -> bool:
    """Return whether each row has length 1 or 0, as tf-idf weights and embeddings have.

    Such rows are scaled already, and scaling their columns would undo the weights.
    """
    lengths = np.sqrt((numbers * numbers).sum(axis=1))
    lengths = lengths[lengths != 0]
    # A file keeps as few as three digits of each number.
    return numbers.shape[1] > 2 and len(lengths) > 0 and bool((abs(lengths - 1) < 0.01).all())


def share_a_unit(numbers: np.ndarray) -> bool:
    """Return whether most columns reach about as far from zero, as those of pixels do."""
    sizes = abs(np.nan_to_num(numbers)).max(axis=0)
    sizes = sizes[sizes > 0]
    return len(sizes) == 0 or bool(np.median(sizes) >= sizes.max() / 2)


def outlying(numbers: Matrix, usual: Matrix, margin: float) -> np.ndarray:
    """Tell which rows have a number beyond its range in `usual`, by over `margin` times that range.

    A column that does not vary in `usual` has no outliers, and a missing number is none.
    """
    if sparse.issparse(usual):
        low, high = _dense(usual.min(axis=0)), _dense(usual.max(axis=0))
        values, at = numbers.data, numbers.indices
    else:
        low, high = np.fmin.reduce(usual), np.fmax.reduce(usual)
        values, at = numbers, ...
    slack = np.where(high > low, margin * high - margin * low, np.inf)
    is_far = (values < (low - slack)[at]) | (values > (high + slack)[at])
    if not sparse.issparse(numbers):
        return is_far.any(axis=1)
    return np.diff(np.append(0, is_far.cumsum())[numbers.indptr]) > 0


def variances(matrix: Matrix) -> np.ndarray:
    """The variance of each column of a dense or sparse matrix."""
    if not sparse.issparse(matrix):
        return matrix.var(axis=0)
    n_rows, width = matrix.shape
    mean = matrix.mean(axis=0)
    stored = np.bincount(matrix.indices, (matrix.data - mean[matrix.indices]) ** 2, width)
    return (stored + (n_rows - np.bincount(matrix.indices, minlength=width)) * mean**2) / n_rows


def _knees(numbers: Matrix, filled: np.ndarray) -> np.ndarray:
    """A quarter of each column's typical size, so that most values are on the logarithmic part."""
    logs = abs(numbers)
    values = logs.data if sparse.issparse(logs) else logs
    np.log(values, out=values, where=values > 0)
    return np.exp(logs.sum(axis=0) / np.maximum(filled, 1)) / 4


def _dense(vector: Matrix) -> np.ndarray:
    return vector.toarray().ravel() if sparse.issparse(vector) else vector
