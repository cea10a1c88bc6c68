"""Learn a scale for each feature from the gradient of a fitted function.

One gamma weighs all features alike, so useless ones drown the useful ones. A round fits an RBF
model, and gives each feature the root mean square of ∂f/∂x as its new scale. This is the diagonal
form of the recursive feature machine (Radhakrishnan, Beaglehole, Pandit and Belkin, 2024).
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from widemargin.engines import LocalData
from widemargin.estimators.diagnosis import KernelWarning
from widemargin.kernels.columns import divide
from widemargin.messages import muted
from widemargin.runtime import single_threaded_blas
from widemargin.solver.sampling import Subsampler
from widemargin.tuning.gradient import rms_gradient
from widemargin.tuning.study import Study

# The gradient is averaged over this many rows, which leaves a few percent of noise in a scale.
GRADIENT_ROWS = 500
# A scaled feature keeps this share of the widest one's range, so that its length scale is finite.
LEAST_RANGE = 1e-4
# A feature is out of sight if its whole range is under this share of another's standard deviation.
DWARFED = 0.1


class Fold:
    """One split of a study, whose training rows alone set its scales.

    Scales keep the total variance of the features, so that a good gamma stays nearly good.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        ((train, _),) = study.splits
        self.X = study.data.take(train)
        self.targets = study.targets[train]
        self.weights = np.ones(len(train)) if study.weights is None else study.weights[train]
        self.variances = _variances(self.X, self.weights)
        ranges = _ranges(self.X)
        self.varies = ranges > 0
        self.ranges = np.where(self.varies, ranges, ranges.max() or 1.0)

    @property
    def has_dwarfed_features(self) -> bool:
        """Whether some features are too small beside others for a kernel to see them."""
        return bool(self.ranges.min() < DWARFED * np.sqrt(self.variances.max()))

    def equal_ranges(self) -> np.ndarray:
        """Return the scales that give every feature the same range."""
        return self._normalised(1 / self.ranges)

    def next_scales(self, model: Any, scales: np.ndarray) -> np.ndarray:
        """Fit the unfitted RBF `model` to the scaled rows, and return its gradient's scales."""
        classes, y = self.study.classes, self.targets
        if np.ptp(y) == 0 or not self.varies.any():
            return scales
        model = clone(model)
        positions = None
        if classes is not None:
            present, positions = np.unique(y, return_inverse=True)
            y = classes[y]
            model.set_params(probability=False, class_weight=_among(model.class_weight, y))
        X = divide(self.X, 1 / scales)
        with muted(ConvergenceWarning, KernelWarning):
            function = model.fit(X, y, self.weights).expansion_
        rows = Subsampler(np.ones(len(y))).take(GRADIENT_ROWS)
        with single_threaded_blas():
            if positions is None:
                slopes = rms_gradient(function, X[rows], None, 0, self.weights[rows])
            else:
                labels = positions[rows]
                slopes = rms_gradient(function, X[rows], labels, len(present), self.weights[rows])
        # By the chain rule, these are the slopes along the features as they were given.
        slopes = slopes * scales * self.varies
        widest = (slopes * self.ranges).max()
        if not widest > 0:
            return scales
        return self._normalised(np.maximum(slopes / widest, LEAST_RANGE / self.ranges))

    def shares(self, scales: np.ndarray) -> np.ndarray:
        """Return each feature's share of the variance of the scaled rows."""
        variances = scales**2 * self.variances
        return variances / (variances.sum() or 1.0)

    def _normalised(self, scales: np.ndarray) -> np.ndarray:
        return scales * np.sqrt(self.variances.sum() / (scales**2 * self.variances).sum())


def in_memory(study: Study) -> Study:
    """Return the study with its rows on this machine's CPU."""
    if isinstance(study.data, LocalData):
        return study
    return study.part(np.arange(study.data.n_rows), False)


def scaled(study: Study, scales: np.ndarray) -> Study:
    """Return the study with each feature multiplied by its scale."""
    return replace(study, data=LocalData(divide(study.data.X, 1 / scales)), given=None)


def _among(class_weight: Any, y: np.ndarray) -> Any:
    """Return the class weights without those of classes that `y` lacks."""
    if not isinstance(class_weight, dict):
        return class_weight
    return {label: class_weight.get(label, 1.0) for label in np.unique(y).tolist()}


def _variances(X: Any, weights: np.ndarray) -> np.ndarray:
    shares = weights / weights.sum()
    if sp.issparse(X):
        return np.maximum(shares @ X.power(2) - (shares @ X) ** 2, 0)
    deviations = X - np.einsum("i,ij->j", shares, X)
    return np.einsum("i,ij,ij->j", shares, deviations, deviations)


def _ranges(X: Any) -> np.ndarray:
    ranges = X.max(axis=0) - X.min(axis=0)
    return np.asarray(ranges.toarray() if sp.issparse(ranges) else ranges, float).ravel()
