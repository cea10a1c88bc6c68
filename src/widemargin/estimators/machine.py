"""Base classes that predict from an expansion, whether it was fitted, loaded or imported."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.engines import PRECOMPUTED, on_host, persist_together
from widemargin.estimators import pairs
from widemargin.estimators.onnx_hooks import OnnxHooks
from widemargin.estimators.validation import check_features
from widemargin.expansion import Expansion
from widemargin.kernels import Kernel, Linear
from widemargin.runtime import thread_budget


class KernelMachine(OnnxHooks, BaseEstimator):
    """Base class of the estimators that predict from an `Expansion`."""

    kernel: Any
    n_jobs: int | None
    expansion_: Expansion

    def _install(self, expansion: Expansion, support: np.ndarray, n_support: np.ndarray) -> None:
        """Set the fitted function, and scikit-learn's attributes that describe it."""
        centres, coefficients = expansion.dual_form()
        dual_coef = self._dual_coefficients(coefficients, n_support)
        if not isinstance(expansion.kernel, Kernel):
            centres = np.empty((0, 0))
        elif sp.issparse(centres):
            centres, dual_coef = _as_sklearn_sparse(centres), _as_sklearn_sparse(dual_coef)
        self.expansion_ = expansion
        self.kernel_ = expansion.kernel
        self.intercept_ = expansion.intercept
        self.support_ = support.astype(np.int32)
        self.n_support_ = n_support.astype(np.int32)
        self.support_vectors_ = centres
        self.dual_coef_ = dual_coef

    def _dual_coefficients(self, coefficients: sp.csc_array, n_support: np.ndarray) -> np.ndarray:
        out = np.zeros((1, coefficients.shape[0]))
        out[0, coefficients.indices] = coefficients.data
        return out

    @property
    def coef_(self) -> Any:
        """The weight of each feature, of shape (n_outputs, n_features), for a linear kernel."""
        if not isinstance(getattr(self, "kernel_", None), Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = self.expansion_.weights.matrix()
        weights = _as_sklearn_sparse(weights) if sp.issparse(weights) else weights
        (weights.data if sp.issparse(weights) else weights).flags.writeable = False
        return weights

    def _apply(self, X: Any, function: Callable[[Any], np.ndarray]) -> Any:
        """Check X, and join the results of `function` on its batches."""
        if not hasattr(self, "expansion_"):
            check_is_fitted(self)
        with nullcontext() if self.n_jobs is None else thread_budget(self.n_jobs):
            return check_features(self, X, reset=False).apply(
                lambda rows: _joined([function(b) for b in self.expansion_.batches(rows)])
            )

    def _values(self, X: Any) -> np.ndarray:
        """The first output of the fitted function on a checked batch."""
        return self.expansion_.evaluate(X)[0][0]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "expansion_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == PRECOMPUTED
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _as_sklearn_sparse(matrix: Any) -> Any:
    arrays = get_config().get("sparse_interface") == "sparray"
    return sp.csr_array(matrix) if arrays else sp.csr_matrix(matrix)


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

        X, y, sample_weight = persist_together(X, y, sample_weight)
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
        expansion, X, order = self.expansion_.for_voting(X)
        classes = self.classes_ if order is None else self.classes_[order]
        return classes[pairs.predict_classes(expansion, X, len(classes))]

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


class KernelRegressor(RegressorMixin, KernelMachine):
    """A kernel machine whose one output is the prediction."""

    def predict(self, X: Any) -> np.ndarray:
        """Return the fitted function in float64, of shape (n_samples,)."""
        return self._apply(X, self._values)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on X and y, wherever they live."""
        from sklearn.metrics import r2_score

        X, y, sample_weight = persist_together(X, y, sample_weight)
        y, predicted, weights = map(on_host, (y, self.predict(X), sample_weight))
        return r2_score(y, predicted, sample_weight=weights)
