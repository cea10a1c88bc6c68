"""Learn a scale for each feature from the gradient of a fitted function.

One gamma weighs all features alike, so useless ones drown the useful ones. A round fits an RBF
model, and gives each feature the root mean square of ∂f/∂x as its new scale. This is the diagonal
form of the recursive feature machine (Radhakrishnan, Beaglehole, Pandit and Belkin, 2024).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

from widemargin.arrays import canonical, divide_columns
from widemargin.engines import LocalData
from widemargin.estimators.diagnosis import KernelWarning
from widemargin.expansion import Expansion
from widemargin.kernels import Warped
from widemargin.messages import muted
from widemargin.model_selection.gradient import rms_gradient
from widemargin.model_selection.study import Study
from widemargin.runtime import single_threaded_blas
from widemargin.solver.sampling import Subsampler, class_strata

# The gradient is averaged over this many rows, which leaves a few percent of noise in a scale.
GRADIENT_ROWS = 500
# A scaled feature keeps this share of the widest one's range, so that its length scale is finite.
LEAST_RANGE = 1e-4
# A feature is out of sight if its whole range is under this share of another's standard deviation.
DWARFED = 0.1
# Scales are learned from at most this many rows, since that takes many fits.
SCALE_ROWS = 5000
# Under a time limit, all the rounds on fewer rows do better than the first alone on many. A second
# is enough for about this many, and the fewest still tell which features matter.
ROWS_PER_SECOND = 700
FEWEST_ROWS = 500

# A round is given by its RBF model's parameters. None stands for giving all features one range.
Round = dict[str, float] | None


class Fold:
    """Training rows, which alone set their scales.

    Scales keep the total variance of the features, so that a good gamma stays nearly good.
    """

    def __init__(self, X: Any, y: np.ndarray, weights: np.ndarray | None) -> None:
        self.X = X
        self.y = y
        self.labels, self.positions = np.unique(y, return_inverse=True)
        self.weights = np.ones(len(y)) if weights is None else weights
        self.variances = _variances(self.X, self.weights)
        ranges = _ranges(self.X)
        self.varies = ranges > 0
        self.ranges = np.where(self.varies, ranges, ranges.max() or 1.0)

    @property
    def has_dwarfed_features(self) -> bool:
        """Whether some features are too small beside others for a kernel to see them."""
        return bool(self.ranges.min() < DWARFED * np.sqrt(self.variances.max()))

    def follow(self, template: Any, rounds: Sequence[Round]) -> np.ndarray:
        """Return the scales that these rounds give, with `template` as their estimator."""
        scales = np.ones(self.X.shape[1])
        for parameters in rounds:
            scales = self.next_scales(template, parameters, scales)
        return scales

    def next_scales(self, template: Any, parameters: Round, scales: np.ndarray) -> np.ndarray:
        """Fit an RBF model to the scaled rows, and return the scales of its gradient."""
        if parameters is None:
            return self._normalised(1 / self.ranges)
        model = clone(template).set_params(kernel="rbf", **parameters)
        X = divide_columns(self.X, 1 / scales)
        function = self.function(model, X)
        if function is None:
            return scales
        n_classes = len(self.labels) if is_classifier(model) else 0
        rows = Subsampler(np.ones(len(self.y))).take(GRADIENT_ROWS)
        classes, weights = self.positions[rows], self.weights[rows]
        with single_threaded_blas():
            slopes = rms_gradient(function, X[rows], classes, n_classes, weights)
        # By the chain rule, these are the slopes along the features as they were given.
        slopes = slopes * scales * self.varies
        widest = (slopes * self.ranges).max()
        if not widest > 0:
            return scales
        return self._normalised(np.maximum(slopes / widest, LEAST_RANGE / self.ranges))

    def function(self, model: Any, X: Any) -> Expansion | None:
        """Fit `model` to these features of the rows; return None if there is nothing to learn."""
        if len(self.labels) < 2 or not self.varies.any():
            return None
        if is_classifier(model):
            class_weight = _among(model.class_weight, self.labels)
            model.set_params(probability=False, class_weight=class_weight)
        with muted(ConvergenceWarning, KernelWarning):
            return model.fit(X, self.y, self.weights).expansion_

    def shares(self, scales: np.ndarray) -> np.ndarray:
        """Return each feature's share of the variance of the scaled rows."""
        variances = scales**2 * self.variances
        return variances / (variances.sum() or 1.0)

    def _normalised(self, scales: np.ndarray) -> np.ndarray:
        return scales * np.sqrt(self.variances.sum() / (scales**2 * self.variances).sum())


def scale_rows(seconds: float) -> int:
    """Return on how many rows a search that has this long compares scales and kernels."""
    return int(np.clip(ROWS_PER_SECOND * seconds, FEWEST_ROWS, SCALE_ROWS))


def sampled_fold(
    template: Any, X: Any, y: np.ndarray, weights: np.ndarray | None, size: int
) -> Fold:
    """Return about `size` of these rows, on which to repeat a search's rounds."""
    sampler = Subsampler(np.ones(len(y)) if weights is None else weights > 0)
    rows = sampler.take(size, class_strata(y) if is_classifier(template) else ())
    return Fold(canonical(X[rows]), y[rows], None if weights is None else weights[rows])


def training_fold(study: Study) -> Fold:
    """Return the training rows of a study that has one split."""
    ((train, _),) = study.splits
    targets = study.targets[train]
    y = targets if study.classes is None else study.classes[targets]
    return Fold(study.data.take(train), y, None if study.weights is None else study.weights[train])


def in_memory(study: Study) -> Study:
    """Return the study with its rows on this machine's CPU."""
    if isinstance(study.data, LocalData):
        return study
    return study.part(np.arange(study.data.n_rows), False)


def scaled(study: Study, scales: np.ndarray, warp: Warped | None = None) -> Study:
    """Return the study with each feature warped, and then multiplied by its scale."""
    X = warp.features(study.data.X) if warp else study.data.X
    return replace(study, data=LocalData(divide_columns(X, 1 / scales)), given=None)


def _among(class_weight: Any, labels: np.ndarray) -> Any:
    """Return the class weights without those of other classes than `labels`."""
    if not isinstance(class_weight, dict):
        return class_weight
    return {label: class_weight.get(label, 1.0) for label in labels.tolist()}


def _variances(X: Any, weights: np.ndarray) -> np.ndarray:
    shares = weights / weights.sum()
    if sp.issparse(X):
        return np.maximum(shares @ X.power(2) - (shares @ X) ** 2, 0)
    deviations = X - np.einsum("i,ij->j", shares, X)
    return np.einsum("i,ij,ij->j", shares, deviations, deviations)


def _ranges(X: Any) -> np.ndarray:
    ranges = X.max(axis=0) - X.min(axis=0)
    return np.asarray(ranges.toarray() if sp.issparse(ranges) else ranges, float).ravel()
