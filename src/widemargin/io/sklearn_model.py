"""Fitted models to and from scikit-learn's own SVM classes.

scikit-learn has no public way to set a fitted model, nor to read the gamma that "scale" stood for,
so this module, and only this one, touches its estimators' private attributes.
"""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.svm import _classes as svm  # `patch_sklearn` leaves this module alone.
from sklearn.utils.validation import check_array, check_is_fitted

from widemargin import estimators
from widemargin.arrays import take_rows, to_dense
from widemargin.engines import PRECOMPUTED
from widemargin.estimators.pairs import first_class_sign
from widemargin.estimators.parameters import USES_GAMMA, resolve_kernel
from widemargin.expansion import Expansion
from widemargin.io.consistency import install
from widemargin.io.dual import Dual, kernel_parameters, unwrap_bare
from widemargin.kernels import GappedKmer, Kernel
from widemargin.kernels.base import reads_features

NAMES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
# These attributes mean the same in both libraries.
SHARED = (
    "classes_",
    "class_weight_",
    "n_features_in_",
    "feature_names_in_",
    "shape_fit_",
    "fit_status_",
    "n_iter_",
)
# scikit-learn keeps the training rows in this attribute if the kernel is a callable.
TRAINING_ROWS = "_BaseLibSVM__Xfit"


def to_sklearn(model: Any) -> Any:
    """Return the fitted scikit-learn estimator that predicts as `model` does.

    Parameters
    ----------
    model : estimator
        A fitted widemargin estimator, or a pipeline that ends in one.

    Returns
    -------
    estimator
        One of the classes of `sklearn.svm`, or a pipeline that ends in one. A kernel that
        scikit-learn has no name for is given to it as a callable.
    """
    model = getattr(model, "best_estimator_", model)
    if isinstance(model, Pipeline):
        return _with_last(model, to_sklearn(model[-1]))
    found = unwrap_bare(model)
    model = found.svm
    nearest = "SVC" if is_classifier(model) else "SVR"  # A landmark model becomes one of these.
    name = next((n for n in NAMES if isinstance(model, getattr(estimators, n))), nearest)
    result = _copy_shared(getattr(svm, name)(), model)
    dual = deepcopy(Dual.of(found))
    parameters = kernel_parameters(deepcopy(found.expansion.kernel))
    result._gamma = float(parameters.get("gamma", 0))
    if isinstance(model.kernel, str) and isinstance(model.gamma, str):
        parameters["gamma"] = model.gamma  # A new fit should work it out again.
    result.set_params(**parameters)
    _set_arrays(result, dual)
    return result


def _set_arrays(result: Any, dual: Dual) -> None:
    centres = dual.centres
    coefficients = np.ascontiguousarray(dual.coefficients)
    size = len(dual.support)
    result.support_ = dual.support.astype(np.int32)
    result._sparse = sp.issparse(centres) and not callable(result.kernel)
    if callable(result.kernel):
        setattr(result, TRAINING_ROWS, centres)
        result.support_ = np.arange(size, dtype=np.int32)
        result.shape_fit_ = (size,)
        centres = np.empty((0, 0))
    elif result.kernel == PRECOMPUTED:
        centres = np.empty((0, 0))
        result.shape_fit_ = (result.n_features_in_,) * 2
    elif result._sparse:
        # LIBSVM reads these as flat arrays: 32-bit indices, and a coefficient in every place.
        indices = (part.astype(np.int32) for part in (centres.indices, centres.indptr))
        centres = sp.csr_matrix((centres.data, *indices), centres.shape)
        places = (
            np.tile(np.arange(size), len(coefficients)),
            size * np.arange(len(coefficients) + 1),
        )
        coefficients = sp.csr_matrix((coefficients.ravel(), *places), coefficients.shape)
    else:
        centres = np.ascontiguousarray(centres)
    vars(result).setdefault("shape_fit_", centres.shape)
    vars(result).setdefault("fit_status_", 0)
    sign = first_class_sign(len(dual.n_support))
    result.support_vectors_ = centres
    result._dual_coef_, result._intercept_ = coefficients, dual.intercept
    result.dual_coef_ = sign * coefficients
    result.intercept_ = sign * dual.intercept
    result._n_support = np.resize(dual.n_support, max(len(dual.n_support), 2)).astype(np.int32)
    result._probA, result._probB = dual.slopes, dual.offsets
    result._effective_probability = bool(dual.slopes.size)
    if dual.slopes.size:
        result.probability = True
    if isinstance(result, svm.OneClassSVM):
        result.offset_ = -dual.intercept


def from_sklearn(estimator: Any) -> Any:
    """Return the widemargin estimator that predicts as a fitted scikit-learn SVM does.

    Parameters
    ----------
    estimator : estimator
        A fitted SVC, NuSVC, SVR, NuSVR or OneClassSVM of `sklearn.svm`, or a pipeline that ends
        in one. A search stands for its best estimator.

    Returns
    -------
    estimator
        The class of the same name, or a pipeline that ends in it.
    """
    estimator = getattr(estimator, "best_estimator_", estimator)
    if isinstance(estimator, Pipeline):
        return _with_last(estimator, from_sklearn(estimator[-1]))
    name = next((name for name in NAMES if isinstance(estimator, getattr(svm, name))), None)
    if name is None:
        kind = f"{type(estimator).__module__}.{type(estimator).__name__}"
        raise TypeError(f"Expected one of sklearn.svm's {', '.join(NAMES)}, not a {kind}.")
    check_is_fitted(estimator)
    model = _copy_shared(getattr(estimators, name)(), estimator)
    dual = deepcopy(_dual(estimator))
    model.gamma_ = float(estimator._gamma) if model.kernel in USES_GAMMA else 0.0
    if reads_features(model.kernel):  # scikit-learn does not count a callable's features
        model.n_features_in_ = dual.centres.shape[1]
    if is_classifier(model):
        if len(dual.n_support) != len(model.classes_):
            raise ValueError(
                "This model's labels are wrong: a class had no weight, and scikit-learn then "
                "shifts the others. Fit it again with widemargin."
            )
        model.probA_, model.probB_ = dual.slopes, dual.offsets
        model.probability = bool(dual.slopes.size)
    expansion = Expansion(resolve_kernel(model, model.gamma_), dual.centres, *dual.function(model))
    install(model, expansion, dual.support, dual.n_support)
    return model


def _dual(estimator: Any) -> Dual:
    centres = estimator.support_vectors_
    coefficients = to_dense(estimator._dual_coef_)
    support = estimator.support_
    if callable(estimator.kernel):
        centres = take_rows(getattr(estimator, TRAINING_ROWS), support)
        if isinstance(estimator.kernel, GappedKmer):
            centres = estimator.kernel.check_sequences(centres)
        elif isinstance(estimator.kernel, Kernel):
            centres = check_array(centres, accept_sparse="csr", dtype=np.float64)
    elif estimator.kernel == PRECOMPUTED:
        centres = support
    if sp.issparse(centres):
        centres = sp.csr_array(centres, copy=True)
        centres.sum_duplicates()
    n_support = estimator.n_support_ if is_classifier(estimator) else np.array([len(support)])
    sigmoids = estimator._probA, estimator._probB
    return Dual(centres, support, n_support, coefficients, estimator._intercept_, *sigmoids)


def _copy_shared(target: Any, source: Any) -> Any:
    """Copy the parameters and the attributes that mean the same in both libraries."""
    names = target.get_params(deep=False).keys() & source.get_params(deep=False).keys()
    for name in (*names - {"probability"}, *SHARED):
        if hasattr(source, name):
            vars(target)[name] = deepcopy(getattr(source, name))
    return target


def _with_last(pipeline: Pipeline, last: Any) -> Pipeline:
    return Pipeline([*deepcopy(pipeline.steps[:-1]), (pipeline.steps[-1][0], last)])
