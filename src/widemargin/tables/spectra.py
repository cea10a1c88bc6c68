"""Spectra: neighbouring columns that sample a smooth curve, and the filters that suit them.

Scattered light adds an offset and a slope to a whole spectrum, and multiplies it by a factor. These
are often much larger than the chemistry. The standard normal variate (Barnes, Dhanoa and Lister,
1989) gives each row a mean of 0 and a variance of 1, which removes the offset and the factor. A
derivative removes the offset, and a second derivative the slope too. It is that of a parabola which
is fitted to a moving window (Savitzky and Golay, 1964), so that it does not amplify the noise.
"""

import math
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from widemargin.records import Record
from widemargin.tables.inputs import Matrix

# For each scaling of a curve: whether it takes the standard normal variate, and which derivative.
FILTERS = {
    "snv": (True, 0),
    "derivative1": (False, 1),
    "derivative2": (False, 2),
    "snv-derivative1": (True, 1),
    "snv-derivative2": (True, 2),
}
# The window is this fraction of the curve, which is narrower than a typical absorption band. It has
# at least so many points.
WINDOW_FRACTION = 1 / 30
MIN_WINDOW = 7
# Two neighbours are close if their difference has under this fraction of their summed variances.
# They then have a similar scale, and a correlation of about 0.9 or more.
CLOSE = 0.1
# A curve has at least this many columns. It is recognised from at most this many rows.
MIN_POINTS = 20
SAMPLE_ROWS = 500
# This is added to a row's standard deviation, so that a flat row becomes zeros and not NaN.
MIN_DEVIATION = 1e-150


class CurveFilter(Record):
    """The filter of the columns from `start` up to `stop`, which keeps their number.

    Attributes
    ----------
    start, stop : int
    snv : bool
        Whether each row is first standardised over those columns.
    weights : ndarray of shape (window,)
        Each point then becomes this weighted sum of the window around it. Near the ends of the
        curve, the window stops moving.
    """

    start: int
    stop: int
    snv: bool
    weights: np.ndarray

    def __post_init__(self) -> None:
        weights = self.weights
        is_window = weights.ndim == 1 and weights.dtype.kind == "f" and np.isfinite(weights).all()
        if not (is_window and 0 <= self.start < self.start + len(weights) <= self.stop):
            raise ValueError("The filter of the spectrum is damaged.")

    @classmethod
    def of(cls, method: str, numbers: Matrix, curve: range | None) -> "CurveFilter":
        """Return a method's filter for `curve`, or else for the curve found, or all the columns."""
        curve = curve or find_curve(numbers) or range(numbers.shape[1])
        if sparse.issparse(numbers) or len(curve) < MIN_WINDOW:
            raise ValueError(
                f"The scaling {method!r} is for spectra: at least {MIN_WINDOW} columns of numbers, "
                "in a table or a dense matrix."
            )
        snv, order = FILTERS[method]
        half = max(int(WINDOW_FRACTION * len(curve)), MIN_WINDOW) // 2
        parabola = np.linalg.pinv(np.vander(np.arange(-half, half + 1.0), 3, increasing=True))
        weights = math.factorial(order) * parabola[order] if order else np.ones(1)
        return cls(curve.start, curve.stop, snv, weights)

    @cached_property
    def windows(self) -> np.ndarray:
        """The position in the curve at which each point's window starts."""
        n_points, size = self.stop - self.start, len(self.weights)
        return (np.arange(n_points) - size // 2).clip(0, n_points - size)

    def apply(self, numbers: np.ndarray) -> np.ndarray:
        """Return a copy of `numbers` in which the curve is filtered."""
        filtered = numbers.copy()
        curve = filtered[:, self.start : self.stop]
        if self.snv:
            curve -= curve.mean(axis=1, keepdims=True)
            curve /= curve.std(axis=1, keepdims=True) + MIN_DEVIATION
        sums = sliding_window_view(curve, len(self.weights), axis=1) @ self.weights
        curve[:] = sums[:, self.windows]
        return filtered


def find_curve(numbers: Matrix) -> range | None:
    """Return the neighbouring columns that form a smooth curve in every row, if there are any.

    The curve may have noisy stretches, but most of its columns lie in runs of close neighbours.
    """
    if sparse.issparse(numbers) or numbers.shape[1] < MIN_POINTS:
        return None
    sample = numbers[:: 1 + len(numbers) // SAMPLE_ROWS]
    is_known = ~np.isnan(sample)
    with np.errstate(all="ignore"):
        sample = np.where(is_known, sample - np.nansum(sample, axis=0) / is_known.sum(axis=0), 0)
        squares = np.square(sample).sum(axis=0)
        steps = np.square(np.diff(sample)).sum(axis=0)
        is_close = steps < CLOSE * (squares[:-1] + squares[1:])
    runs = np.flatnonzero(sliding_window_view(is_close, MIN_WINDOW).all(axis=1))
    if not len(runs):
        return None
    curve = range(int(runs[0]), int(runs[-1]) + MIN_WINDOW + 1)
    return curve if len(curve) >= MIN_POINTS and 2 * len(runs) >= len(curve) else None
