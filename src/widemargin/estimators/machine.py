"""What every estimator does once it is fitted, loaded or imported."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin.engines import PRECOMPUTED
from widemargin.estimators.onnx_hooks import OnnxHooks
from widemargin.estimators.validation import check_features
from widemargin.expansion import Expansion
from widemargin.kernels import Kernel, Linear
from widemargin.runtime import thread_budget


class KernelMachine(OnnxHooks, BaseEstimator):
    """An estimator that predicts from an `Expansion`, however that was found."""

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
        data = check_features(self, X, reset=False)
        with nullcontext() if self.n_jobs is None else thread_budget(self.n_jobs):
            return data.apply(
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
