"""Putting columns of numbers on comparable scales: x becomes (g(x) - shift) * factor.

g is the identity, or for "log" asinh(x / knee), which is a logarithm away from zero, keeps signs
and leaves zeros alone. For spectra, it is one of the filters in `spectra`.
"""

from typing import Literal

import numpy as np
from scipy import sparse

from widemargin.arrays import to_dense
from widemargin.records import Record
from widemargin.tables.inputs import Matrix
from widemargin.tables.spectra import FILTERS, CurveFilter

Method = Literal[
    "standard",
    "log",
    "range",
    "shared",
    "none",
    "counts",
    "snv",
    "derivative1",
    "derivative2",
    "snv-derivative1",
    "snv-derivative2",
]

DESCRIPTIONS: dict[Method, str] = {
    "standard": "each column standardised",
    "log": "long tails compressed, then each column standardised",
    "range": "each column scaled to [-1, 1]",
    "shared": "all columns divided by the largest value",
    "none": "the numbers as they are",
    "counts": "bits and counts as they are, other columns scaled to [0, 1]",
    "snv": "each spectrum standardised, then each column",
    "derivative1": "each spectrum's first derivative",
    "derivative2": "each spectrum's second derivative",
    "snv-derivative1": "each spectrum standardised, then its first derivative",
    "snv-derivative2": "each spectrum standardised, then its second derivative",
}
# An outlier is among this fraction of a column's most extreme values, and beyond the range of the
# others by this many times that range. For normal values, that is 16 standard deviations out.
OUTLIER_FRACTION = 0.01
OUTLIER_RANGES = 3
# No scaled number is larger than this, so that its square is finite.
MAX_FEATURE = 1e100
# A sparse matrix with more columns than this is not searched for outliers.
MAX_DENSIFIED = 200
# A fingerprint has at least this many bits or counts, and at most this fraction are not zero. A few
# other columns, such as a molecule's weight, may stand beside it.
MIN_BITS = 64
MAX_DENSITY = 0.4
MIN_BIT_FRACTION = 0.8


class Scaling(Record):
    """A fitted scaling: x becomes (x - shift) * factor, after asinh(x / knee) for "log".

    Attributes
    ----------
    method : str
        A key of `DESCRIPTIONS`. With "counts", a result below zero becomes zero.
    knee, shift, factor : ndarray of shape (n_numbers,)
    curve : CurveFilter or None
        What is first done to the columns of a spectrum.
    """

    method: Method
    knee: np.ndarray
    shift: np.ndarray
    factor: np.ndarray
    curve: CurveFilter | None = None

    def __post_init__(self) -> None:
        arrays = (self.knee, self.shift, self.factor)
        if any(a.ndim != 1 or a.shape != self.knee.shape or a.dtype.kind != "f" for a in arrays):
            raise ValueError("The scaling's arrays must hold one number for each column.")
        if not (np.isfinite(arrays).all() and (self.knee > 0).all()):
            raise ValueError("The numbers are too large or too small to scale.")
        if self.curve and self.curve.stop > len(self.factor):
            raise ValueError("The spectrum has more columns than there are numbers.")

    @classmethod
    def fit(
        cls, numbers: Matrix, method: Method, *, shift_matters: bool, curve: range | None = None
    ) -> "Scaling":
        """Fit to complete `numbers`. `curve` gives the columns of a spectrum, if they are known.

        Where the kernel cannot see a shift, columns that are mostly zero are not shifted, because
        the engine skips zeros. Sparse columns never are.
        """
        n_rows, width = numbers.shape
        scaling = cls(method, np.ones(width), np.zeros(width), np.ones(width))
        if method in FILTERS:
            scaling.curve = CurveFilter.of(method, numbers, curve)
            numbers = scaling.apply(numbers)
        if method == "none" or width == 0 or (method == "counts" and sparse.issparse(numbers)):
            return scaling
        filled = (numbers != 0).sum(axis=0)
        if method == "log":
            scaling.knee = _knees(numbers, filled)
            numbers = scaling.apply(numbers)
        low, high = np.ravel(to_dense(numbers.min(axis=0))), np.ravel(to_dense(numbers.max(axis=0)))
        if method == "shared":
            scaling.factor /= max(-low.min(), high.max()) or 1.0
            return scaling
        if method == "counts":
            is_other = ~find_counts(numbers)
            scaling.shift[is_other] = low[is_other]
            scaling.factor /= np.where(is_other & (high > low), high - low, 1)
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
        return cls(method, scaling.knee, np.where(shifted, centre, 0.0), 1 / spread, scaling.curve)

    def apply(self, numbers: Matrix) -> Matrix:
        """A scaled copy of `numbers`."""
        scaled: Matrix = self.curve.apply(numbers) if self.curve else numbers.copy()
        values, at = (scaled.data, scaled.indices) if sparse.issparse(scaled) else (scaled, ...)
        if self.method == "log":
            np.arcsinh(values / self.knee[at], out=values)
        values -= self.shift[at]
        values *= self.factor[at]
        values.clip(0 if self.method == "counts" else -MAX_FEATURE, MAX_FEATURE, out=values)
        return scaled


def find_counts(numbers: Matrix) -> np.ndarray:
    """Return whether each column holds bits or counts: whole numbers that start at 0 or 1."""
    if sparse.issparse(numbers):
        is_other = (numbers.data < 0) | (numbers.data > np.floor(numbers.data))
        return np.bincount(numbers.indices, is_other, numbers.shape[1]) == 0
    return np.isin(np.fmin.reduce(numbers), (0, 1)) & ~(numbers > np.floor(numbers)).any(axis=0)


def is_fingerprint(numbers: Matrix) -> bool:
    """Return whether the rows are long, and consist mainly of bits or counts that are zero."""
    n_rows, width = numbers.shape
    if width < MIN_BITS or (numbers != 0).sum() > MAX_DENSITY * n_rows * width:
        return False
    return bool(find_counts(numbers).mean() >= MIN_BIT_FRACTION)


def share_a_unit(numbers: np.ndarray) -> bool:
    """Return whether most columns reach about as far from zero, as those of pixels do."""
    sizes = abs(np.nan_to_num(numbers)).max(axis=0)
    sizes = sizes[sizes > 0]
    return len(sizes) == 0 or bool(np.median(sizes) >= sizes.max() / 2)


def find_outliers(numbers: Matrix) -> np.ndarray:
    """Return whether each row has a number, such as a mistyped 9999, that would set a scale alone.

    Such a number is far beyond the range that is left without the most extreme rows. If more rows
    than those have one, the data has long tails and no row is an outlier.
    """
    n_rows, width = numbers.shape
    n_extreme = 1 + int(OUTLIER_FRACTION * n_rows)
    if n_rows < 10 * n_extreme or (sparse.issparse(numbers) and width > MAX_DENSIFIED):
        return np.zeros(n_rows, bool)
    numbers = to_dense(numbers)
    is_missing = np.isnan(numbers)
    low = np.partition(np.where(is_missing, np.inf, numbers), n_extreme, axis=0)[n_extreme]
    high = -np.partition(np.where(is_missing, np.inf, -numbers), n_extreme, axis=0)[n_extreme]
    with np.errstate(all="ignore"):
        slack = np.where(high > low, OUTLIER_RANGES * (high - low), np.inf)
        is_outlier = ((numbers < low - slack) | (numbers > high + slack)).any(axis=1)
    return is_outlier & (is_outlier.sum() <= 2 * n_extreme)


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
