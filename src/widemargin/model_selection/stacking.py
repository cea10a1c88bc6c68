"""One engine for many training sets, each of which has a kernel of its own.

A StandardScaler and ``gamma="scale"`` are learned from the training rows, so their folds share no
kernel values. They can still share one call of the solver, which for a hundred rows saves most of
the time. Each training set gets a *block* with all the rows, as `separate_folds.py` describes.
Narrow rows are copied for each block. Wide ones are replaced by the block's kernel matrix.

Throughout, `counts` has each row's weight in each training set, and the shape (n_sets, n_rows).
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from widemargin.engines import Data, Engine, LocalData, WideData
from widemargin.engines.cpu.precomputed import MatrixEngine
from widemargin.engines.wide import Gram
from widemargin.estimators.parameters import USES_GAMMA
from widemargin.model_selection.fold_models import kernel_of
from widemargin.runtime import scratch

# The blocks of one engine take at most this many values (32 MB).
MAX_STACKED_VALUES = 1 << 22
# Rows are copied if they have at most this many features. With more, a fold's kernel values take
# longer than its set-up.
MAX_STACKED_WIDTH = 150


def learns_gamma(svm: Any) -> bool:
    """Return whether each training set has its own gamma."""
    return svm.kernel in USES_GAMMA and svm.gamma == "scale"


def max_blocks(data: Data) -> int:
    """Return how many blocks of some dense rows may be stacked."""
    n_rows, width = data.X.shape
    return MAX_STACKED_VALUES // (n_rows * min(n_rows, width))


def can_stack(data: Data, svm: Any, n_blocks: int) -> bool:
    """Return whether `stacked_engine` serves some dense rows."""
    if isinstance(data, WideData):
        return svm.kernel in ("linear", "rbf") and n_blocks <= max_blocks(data)
    return data.X.shape[1] <= min(data.n_rows, MAX_STACKED_WIDTH) and n_blocks <= max_blocks(data)


class Scaling(NamedTuple):
    """What a StandardScaler learns from each training set. Its own checks would outlast the SVM.

    Attributes
    ----------
    means, factors : ndarray of shape (n_sets, n_features)
        A row x becomes (x − means) × factors.
    variances : ndarray of shape (n_sets,)
        The variance of all the training set's entries after that.
    """

    means: np.ndarray
    factors: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, scaler: Any, X: np.ndarray, counts: np.ndarray) -> Scaling:
        """With no `scaler`, the rows stay as they are."""
        totals = counts.sum(axis=1, keepdims=True)
        means, variances = np.empty((2, len(counts), X.shape[1]))
        # Moments about one of the set's own rows lose few digits, and none in a constant column.
        origins = (counts > 0).argmax(axis=1)
        for origin in np.unique(origins):
            sets = origins == origin
            shares, moved = counts[sets] / totals[sets], np.subtract(X, X[origin], dtype=float)
            offsets = shares @ moved
            variances[sets] = shares @ np.square(moved, out=moved) - offsets**2
            means[sets] = X[origin] + offsets
        if not np.isfinite(variances).all():
            raise OverflowError("The variance of a feature overflows float64.")
        factors = np.ones_like(means)
        if scaler is not None and scaler.with_std:
            # As in scikit-learn, a variance within the rounding of the mean is none.
            varies = variances > (totals * np.finfo(float).eps * means) ** 2
            factors /= np.sqrt(np.where(varies, variances, 1))
        overall = (variances * factors**2).mean(axis=1)
        if scaler is not None and scaler.with_mean:
            return cls(means, factors, overall)
        return cls(np.zeros_like(means), factors, overall + (means * factors).var(axis=1))

    def apply(self, X: np.ndarray, sets: int | slice, out: np.ndarray | None = None) -> np.ndarray:
        """Return X as one training set transforms it or, stacked on a new axis, as several do."""
        rows = np.subtract(X, self.means[sets, None], out=out)
        rows *= self.factors[sets, None]
        return rows


def stacked_engine(data: Data, counts: np.ndarray, scaler: Any, svm: Any) -> Engine:
    """Return the engine of an SVM behind a StandardScaler or None, with a block for each set."""
    n_rows, width = data.X.shape
    if not isinstance(data, WideData):
        scaling = Scaling.of(scaler, data.X, counts)
        # A gamma acts as its square root does on the features.
        roots = np.sqrt(_gammas(svm, scaling.variances, width))
        scaling = scaling._replace(factors=scaling.factors * roots[:, None])
        svm = copy(svm)
        svm.gamma = 1.0
        rows = scratch("stacked rows", (len(counts), n_rows, width), np.float64)
        scaling.apply(data.X, slice(None), rows)
        return LocalData(rows.reshape(-1, width)).engine(kernel_of(svm), shift=True)
    matrices, variances = np.empty((len(counts), n_rows, n_rows)), np.empty(len(counts))
    for s, (gram, variance) in enumerate(_grams(data, counts, scaler)):
        matrices[s] = gram.products if svm.kernel == "linear" else gram.distances
        variances[s] = variance
    if svm.kernel == "rbf":
        matrices *= -_gammas(svm, variances, width)[:, None, None] / np.log(2)
        np.exp2(matrices, out=matrices)
    return MatrixEngine(matrices.reshape(-1, n_rows))


def _grams(data: WideData, counts: np.ndarray, scaler: Any) -> Iterator[tuple[Gram, float]]:
    """Yield each set's Gram matrix of all the rows, and the variance of the set's own entries."""
    if scaler is None:
        yield from ((data.gram(shift=True), data.variance(each)) for each in counts)
        return
    rows = np.empty(data.X.shape)
    # With as many sets as rows, each array of a `Scaling` is no larger than X.
    for start in range(0, len(counts), data.n_rows):
        scaling = Scaling.of(scaler, data.X, counts[start : start + data.n_rows])
        for s, variance in enumerate(scaling.variances):
            yield WideData(scaling.apply(data.X, s, rows)).gram(shift=True), variance


def _gammas(svm: Any, variances: np.ndarray, width: int) -> np.ndarray:
    """Return each set's gamma from the variance of its entries, or 1 if the kernel has none."""
    if learns_gamma(svm):
        return 1 / np.where(variances > 0, width * variances, 1)
    gamma = 1.0 if svm.kernel not in USES_GAMMA else 1 / width if svm.gamma == "auto" else svm.gamma
    return np.full(len(variances), float(gamma))
