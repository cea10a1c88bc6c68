"""What every one-versus-one classifier does once it is fitted."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.engines import on_host, together
from widemargin.estimators import pairs
from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.estimators.machine import KernelMachine


def _wants_probabilities(estimator: Any) -> bool:
    if estimator.probability == "deprecated" or not estimator.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class PairwiseClassifier(ClassifierMixin, KernelMachine):
    """A kernel machine with one output for each pair of classes."""

    classes_: np.ndarray
    probA_: np.ndarray  # NaN for a pair with a class that had no weight
    probB_: np.ndarray
    break_ties: bool
    decision_function_shape: str

    def decision_function(self, X: Any) -> np.ndarray:
        """Evaluate the decision function in float64.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray
            With two classes, shape (n_samples,), positive for ``classes_[1]``. With more,
            (n_samples, n_classes) for "ovr" and (n_samples, n_pairs) for "ovo".
        """
        return self._apply(X, self._decide)

    def predict(self, X: Any) -> np.ndarray:
        """Return the class that wins the most pairs, of shape (n_samples,)."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        return self._apply(X, self._label)

    @available_if(_wants_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability, of shape (n_samples, n_classes)."""
        self._check_calibrated()
        return self._apply(X, self._probabilities)

    @available_if(_wants_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of `predict_proba`."""
        self._check_calibrated()
        return self._apply(X, self._log_probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on X and y, wherever they live."""
        from sklearn.metrics import accuracy_score

        X, y, sample_weight = together(X, y, sample_weight)
        y, predicted, weights = map(on_host, (y, self.predict(X), sample_weight))
        return accuracy_score(y, predicted, sample_weight=weights)

    def _check_calibrated(self) -> None:
        check_is_fitted(self)
        if self.probA_.size == 0:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )

    def _log_probabilities(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._probabilities(X))

    def _decide(self, X: Any) -> np.ndarray:
        decisions = self.expansion_.evaluate(X)[0]
        if len(self.classes_) == 2:
            return decisions[0]
        if self.decision_function_shape == "ovo":
            return decisions.T
        return pairs.class_scores(decisions, len(self.classes_))

    def _label(self, X: Any) -> np.ndarray:
        if self.break_ties and len(self.classes_) > 2:
            return self.classes_[self._decide(X).argmax(axis=1)]
        if isinstance(self.expansion_, LibsvmExpansion):
            return self.classes_[self.expansion_.winners(X)]
        return self.classes_[pairs.winners(self.expansion_, X, len(self.classes_))]

    def _probabilities(self, X: Any) -> np.ndarray:
        present = np.zeros(len(self.classes_), bool)
        for side in pairs.class_pairs(len(present)):
            present[side[~np.isnan(self.probA_)]] = True
        return pairs.probabilities(
            self.expansion_.evaluate(X)[0], self.probA_, self.probB_, present
        )

    def _dual_coefficients(self, coefficients: sp.csc_array, n_support: np.ndarray) -> np.ndarray:
        if len(n_support) == 2:
            return super()._dual_coefficients(coefficients, n_support)
        return pairs.dual_coefficients(coefficients, n_support)
