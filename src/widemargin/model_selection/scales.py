"""Learn a scale for each feature from the gradient of a fitted function.

One gamma weighs all features alike, so irrelevant features drown the relevant ones. A *round* fits
an RBF model, and gives each feature the root mean square of ∂f/∂x as its new scale. This is the
diagonal form of the recursive feature machine (Radhakrishnan, Beaglehole, Pandit and Belkin, 2024).

For f(x) = Σᵢ cᵢ exp(−gamma ‖x − zᵢ‖²) + b, the gradient is

    ∇f(x) = 2 gamma Σᵢ cᵢ k(x, zᵢ) (zᵢ − x),

so it takes one block of kernel values, and a product with the support vectors.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

from widemargin.arrays import canonical, divide_columns, take_rows
from widemargin.estimators.diagnosis import KernelWarning
from widemargin.estimators.pairs import pair_positions
from widemargin.expansion import Expansion
from widemargin.messages import muted
from widemargin.model_selection.log_loss import margins_of
from widemargin.runtime import single_threaded_blas
from widemargin.solver.sampling import Subsampler, class_strata

# The gradient is averaged over this many rows, which leaves a few percent of noise in a scale.
GRADIENT_ROWS = 500
# The gradients of a batch of rows are dense, so a batch has about this many entries: 16 MB.
BATCH_VALUES = 1 << 21
# A scaled feature keeps this fraction of the widest one's range, so its length scale is finite.
MIN_RANGE = 1e-4
# A kernel ignores a feature whose range is under this fraction of another's standard deviation.
NEGLIGIBLE_RANGE = 0.1

# A round is given by its RBF model's parameters. None stands for giving all features equal ranges.
Round = dict[str, float] | None


@dataclass(frozen=True)
class KernelLearner:
    """The kernel that a search chose, with the procedure that learns its feature scales.

    Scales that were learned from a row would leak into that row's score. So a model that is to be
    scored on held-out rows gets its kernel from `learn`, on its own training rows.

    Attributes
    ----------
    kernel : Kernel, callable or "precomputed"
        The chosen kernel, with its gamma and without scales.
    rounds : list
        The rounds that give the scales. It is empty if the search kept the features as they are.
    estimator : SVC or SVR
        The unfitted estimator of those rounds.
    max_rows : int
        The size of the subsample that the scales are learned from.
    """

    kernel: Any
    rounds: Sequence[Round]
    estimator: Any
    max_rows: int

    def learn(
        self,
        X: Any,
        y: np.ndarray,
        sample_weight: np.ndarray | None = None,
        usable: np.ndarray | None = None,
    ) -> Any:
        """Return the kernel with the scales that these training rows give.

        Parameters
        ----------
        X : ndarray or sparse matrix of shape (n_samples, n_features)
            The features as the SVM gets them, after any preprocessing.
        y : ndarray of shape (n_samples,)
        sample_weight : ndarray of shape (n_samples,), default=None
        usable : ndarray of bool, of shape (n_samples,), default=None
            The rows that may set the scales, such as those that are not outliers. By default, all.
        """
        if not self.rounds:
            return self.kernel
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        sampler = Subsampler(weights > 0 if usable is None else usable & (weights > 0))
        rows = sampler.take(self.max_rows, class_strata(y) if is_classifier(self.estimator) else ())
        learner = ScaleLearner(
            self.estimator, canonical(take_rows(X, rows)), y[rows], weights[rows]
        )
        return self.with_scales(learner.replay(self.rounds))

    def with_scales(self, scales: np.ndarray) -> Any:
        """Return the kernel of the features times `scales`, or as it is if there are no rounds."""
        return self.kernel.with_length_scale(1 / scales) if self.rounds else self.kernel


class ScaleLearner:
    """Learns feature scales from one training set, with RBF models that are like `estimator`.

    Scales keep the total variance of the features, so that a good gamma stays nearly good.
    """

    def __init__(self, estimator: Any, X: Any, y: np.ndarray, weights: np.ndarray | None) -> None:
        self.estimator = estimator
        self.X = X
        self.y = y
        self.weights = np.ones(len(y)) if weights is None else weights
        self.variances = _variances(X, self.weights)
        ranges = _ranges(X)
        self.varies = ranges > 0
        self.ranges = np.where(self.varies, ranges, ranges.max() or 1.0)

    @property
    def has_negligible_features(self) -> bool:
        """Whether some features are too small beside others for a kernel to notice them."""
        return bool(self.ranges.min() < NEGLIGIBLE_RANGE * np.sqrt(self.variances.max()))

    def replay(self, rounds: Sequence[Round]) -> np.ndarray:
        """Return the scales that these rounds give."""
        scales = np.ones(self.X.shape[1])
        for parameters in rounds:
            scales = self.next_scales(parameters, scales)
        return scales

    def next_scales(self, parameters: Round, scales: np.ndarray) -> np.ndarray:
        """Return the scales after one more round. A constant model leaves them as they are."""
        if parameters is None:
            return self._normalised(1 / self.ranges)
        slopes = self.slopes(parameters, scales)
        widest = (slopes * self.ranges).max()
        if not widest > 0:
            return scales
        return self._normalised(np.maximum(slopes / widest, MIN_RANGE / self.ranges))

    def slopes(self, parameters: dict[str, float], scales: np.ndarray) -> np.ndarray:
        """Fit an RBF model to the scaled rows, and return its slope along each unscaled feature."""
        labels, codes = np.unique(self.y, return_inverse=True)
        if len(labels) < 2 or not self.varies.any():
            return np.zeros(len(scales))
        model = clone(self.estimator).set_params(kernel="rbf", **parameters)
        n_classes = len(labels) if is_classifier(model) else 0
        if n_classes:
            model.set_params(probability=False, class_weight=_among(model.class_weight, labels))
        X = divide_columns(self.X, 1 / scales)
        with muted(ConvergenceWarning, KernelWarning):
            function = model.fit(X, self.y, self.weights).expansion_
        rows = Subsampler(np.ones(len(self.y))).take(GRADIENT_ROWS)
        with single_threaded_blas():
            slopes = rms_gradient(function, X[rows], codes[rows], n_classes, self.weights[rows])
        return slopes * scales * self.varies  # by the chain rule

    def relevance(self, scales: np.ndarray) -> np.ndarray:
        """Return each feature's fraction of the variance of the scaled rows."""
        variances = scales**2 * self.variances
        return variances / (variances.sum() or 1.0)

    def _normalised(self, scales: np.ndarray) -> np.ndarray:
        return scales * np.sqrt(self.variances.sum() / (scales**2 * self.variances).sum())


def rms_gradient(
    function: Expansion, X: Any, codes: np.ndarray, n_classes: int, weights: np.ndarray
) -> np.ndarray:
    """Return the root mean square over the rows of ∂f/∂x, of shape (n_features,).

    With more than two classes, a row's f is that of its own class, whose position is in `codes`,
    against its closest rival. That is the boundary on which its label depends.
    """
    centres = function.centres
    total = np.zeros(X.shape[1])
    size = max(BATCH_VALUES // max(centres.shape), 1)
    for start in range(0, X.shape[0], size):
        batch = slice(start, start + size)
        rows = X[batch]
        similarities = function.similarities(rows)
        outputs = np.zeros(rows.shape[0], int)
        if n_classes > 2:
            decisions = similarities @ function.coefficients + function.intercept
            outputs = _closest_pairs(decisions, codes[batch], n_classes)
        terms = similarities * function.coefficients[:, outputs].T.toarray()
        dense = rows.toarray() if sp.issparse(rows) else rows
        gradients = terms @ centres - terms.sum(axis=1, keepdims=True) * dense
        total += weights[batch] @ gradients**2
    return 2 * function.kernel.gamma * np.sqrt(total / weights.sum())


def _closest_pairs(decisions: np.ndarray, codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return for each row the pair of its own class in which it has the smallest margin."""
    closest = margins_of(decisions, codes, n_classes).argmin(axis=1)
    return pair_positions(codes, closest + (closest >= codes), n_classes)


def _among(class_weight: Any, labels: np.ndarray) -> Any:
    """Return the class weights without those of other classes than `labels`."""
    if not isinstance(class_weight, dict):
        return class_weight
    return {label: class_weight.get(label, 1.0) for label in labels.tolist()}


def _variances(X: Any, weights: np.ndarray) -> np.ndarray:
    fractions = weights / weights.sum()
    if sp.issparse(X):
        return np.maximum(fractions @ X.power(2) - (fractions @ X) ** 2, 0)
    deviations = X - np.einsum("i,ij->j", fractions, X)
    return np.einsum("i,ij,ij->j", fractions, deviations, deviations)


def _ranges(X: Any) -> np.ndarray:
    ranges = X.max(axis=0) - X.min(axis=0)
    return np.asarray(ranges.toarray() if sp.issparse(ranges) else ranges, float).ravel()
