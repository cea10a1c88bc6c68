"""A model in LIBSVM's layout, which scikit-learn shares.

Support vectors are grouped by class, and each has one coefficient for each other class. A pair's
value is positive for its first class, with two classes too.

At a decision value of exactly zero, LIBSVM's one-class model gives an outlier and ours an inlier.
Moving the intercept to the next float turns either rule into the other, and is undone exactly.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_outlier_detector

from widemargin.arrays import take_rows
from widemargin.estimators.pairs import (
    dual_coefficients,
    first_class_sign,
    pair_positions,
    reorder_pairs,
)
from widemargin.kernels import RBF, Linear, Polynomial, Sigmoid
from widemargin.unwrap import Unwrapped, unwrap

KERNELS: dict[str, Any] = {"linear": Linear, "poly": Polynomial, "rbf": RBF, "sigmoid": Sigmoid}
# At this offset a sigmoid's probability rounds to 0 or 1.
SATURATING_OFFSET = 40.0


def kernel_parameters(kernel: Any) -> dict[str, Any]:
    """Return scikit-learn's parameters for a fitted kernel. An unnamed one is passed as is."""
    for name, kind in KERNELS.items():
        if type(kernel) is kind:
            return {"kernel": name, **kernel.get_params()}
    return {"kernel": kernel}


def unwrap_bare(model: Any) -> Unwrapped:
    """Unwrap a model that has no transformers, or raise TypeError."""
    found = unwrap(model)
    if found.transformers or found.target_transformers:
        raise TypeError(
            "This model prepares its features or its target, so the estimator inside it is not the "
            "same model. widemargin.io.to_onnx exports all of it, and write_libsvm_model does "
            "when it is given a range_path."
        )
    return found


@dataclass
class Dual:
    """A model's arrays in LIBSVM's layout. Without classes, there is one row of coefficients.

    Attributes
    ----------
    centres : array or CSR matrix of shape (n_centres, n_features)
    support : ndarray of shape (n_centres,)
        Their positions in the training data.
    n_support : ndarray of shape (n_classes,)
    coefficients : ndarray of shape (n_classes - 1, n_centres)
    intercept : ndarray of shape (n_pairs,)
    slopes, offsets : ndarray of shape (n_pairs,)
        The pairs' sigmoids. They are empty if there are no probabilities.
    """

    centres: Any
    support: np.ndarray
    n_support: np.ndarray
    coefficients: np.ndarray
    intercept: np.ndarray
    slopes: np.ndarray = field(default_factory=lambda: np.empty(0))
    offsets: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, model: Unwrapped) -> Dual:
        """Take the arrays of a model's decision function."""
        expansion, n_classes = model.expansion, len(model.label_order)
        centres, matrix = expansion.centres, expansion.coefficients
        support, n_support = model.support, model.svm.n_support_
        if not n_classes:
            n_support = np.array([len(support)])
            intercept = expansion.intercept
            intercept = intercept.copy() if model.is_regression else np.nextafter(intercept, np.inf)
            return cls(centres, support, n_support, matrix.toarray().T, intercept)
        sign = first_class_sign(n_classes)
        intercept = sign * expansion.intercept
        slopes, offsets = model.sigmoids or (np.empty(0), np.empty(0))
        if (absent := np.isnan(slopes)).any():  # A class that had no weight always loses.
            slopes = np.where(absent, 0.0, slopes)
            offsets = np.where(absent, -SATURATING_OFFSET * np.sign(intercept), offsets)
        coefficients = sign * dual_coefficients(matrix, n_support)
        return cls(centres, support, n_support, coefficients, intercept, slopes, offsets)

    def function(self, model: Any) -> tuple[sp.csc_array, np.ndarray]:
        """Return the coefficients and the intercept of the expansion for this estimator."""
        if is_outlier_detector(model):
            return self._by_pair(), np.nextafter(self.intercept, -np.inf)
        sign = first_class_sign(len(self.n_support))
        return sign * self._by_pair(), sign * self.intercept

    def reordered(self, order: np.ndarray) -> Dual:
        """Return the same model with class ``order[i]`` in place i."""
        if len(order) < 2:
            return self
        groups = np.split(np.arange(len(self.support)), np.cumsum(self.n_support)[:-1])
        rows = np.concatenate([groups[code] for code in order])
        sources, signs = reorder_pairs(order)
        matrix = sp.csc_array(self._by_pair()[rows][:, sources] * signs)
        dual = replace(
            self,
            centres=take_rows(self.centres, rows),
            support=self.support[rows],
            n_support=self.n_support[order],
            coefficients=dual_coefficients(matrix, self.n_support[order]),
            intercept=self.intercept[sources] * signs,
        )
        if self.slopes.size:  # 1 − σ(A f + B) = σ(A (−f) − B)
            dual.slopes = self.slopes[sources]
            dual.offsets = self.offsets[sources] * signs
        return dual

    def _by_pair(self) -> sp.csc_array:
        n_classes = len(self.n_support)
        if n_classes < 3:
            return sp.csc_array(self.coefficients.T)
        others, centres = self.coefficients.nonzero()
        values = self.coefficients[others, centres]
        own = np.repeat(np.arange(n_classes), self.n_support)[centres]
        others = others + (others >= own)
        pairs = pair_positions(own, others, n_classes)
        return sp.csc_array((values, (centres, pairs)), (len(self.support), len(self.intercept)))
