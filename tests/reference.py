"""Slow, obvious float64 references. They read only public attributes, so they check any library."""

from itertools import combinations

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist


def dense(matrix):
    return np.asarray(matrix.toarray() if sp.issparse(matrix) else matrix, dtype=float)


def kernel_matrix(model, X, Z):
    X, Z = dense(X), dense(Z)
    if callable(model.kernel):
        return model.kernel(X, Z)
    gamma = getattr(model, "gamma_", model.gamma)
    if model.kernel == "rbf":
        return np.exp(-gamma * cdist(X, Z, "sqeuclidean"))
    if model.kernel == "poly":
        return (gamma * X @ Z.T + model.coef0) ** model.degree
    return np.tanh(gamma * X @ Z.T + model.coef0) if model.kernel == "sigmoid" else X @ Z.T


def coefficient_columns(model):
    """The (support vectors, outputs) matrix that `dual_coef_` encodes."""
    dual = dense(model.dual_coef_)
    if len(dual) == 1:
        return dual.T
    labels = np.repeat(np.arange(len(model.classes_)), model.n_support_)
    pairs = combinations(range(len(model.classes_)), 2)
    return np.column_stack(
        [dual[j - 1] * (labels == i) + dual[i] * (labels == j) for i, j in pairs]
    )


def _against_support(model, X_train, X):
    if isinstance(model.kernel, str) and model.kernel == "precomputed":
        return dense(X)[:, model.support_]
    if len(model.support_) == 0:
        return np.zeros((np.shape(X)[0], 0))
    return kernel_matrix(model, X, dense(X_train)[model.support_])


def decisions(model, X_train, X):
    """The fitted function, of shape (rows, outputs)."""
    return _against_support(model, X_train, X) @ coefficient_columns(model) + model.intercept_


def labels(model, values):
    """What a classifier or a one-class model predicts from those `decisions`."""
    classes = getattr(model, "classes_", np.array([-1, 1]))
    if len(classes) == 2:
        return classes[(values[:, 0] >= 0) * 1]
    votes = np.zeros((len(values), len(classes)))
    for value, (i, j) in zip(values.T, combinations(range(len(classes)), 2), strict=True):
        votes[np.arange(len(values)), np.where(value > 0, i, j)] += 1
    return classes[votes.argmax(axis=1)]


def rounding(model, X_train, sample_weight=None, X=None):
    """How far float64 may put the `violation` off here or, given X, its `decisions`."""
    K = np.abs(_against_support(model, X_train, X_train if X is None else X))
    sizes = K @ np.abs(coefficient_columns(model)) + np.abs(model.intercept_)
    one_class = X is None and hasattr(model, "offset_")
    total = len(K) if sample_weight is None else np.maximum(sample_weight, 0).sum()
    return 2e-14 * (50 + sizes.max()) / (min(model.nu * total, 1) if one_class else 1)


def _gap(residual, coef, lower, upper):
    """LIBSVM's measure, with the intercept counted: residuals are taken after it."""
    allowed = 1e-9 * np.abs(coef).max(initial=0)
    assert (coef >= lower - allowed).all(), "a coefficient is below its bound"
    assert (coef <= upper + allowed).all(), "a coefficient is above its bound"
    rise = residual[coef < upper - allowed].max(initial=-np.inf)
    fall = residual[coef > lower + allowed].min(initial=np.inf)
    return max(rise - fall, rise, -fall, 0)


def _assert_sum(coef, total, noise=0):
    allowed = 1e-9 * max(np.abs(coef).sum(), abs(total)) + noise
    assert abs(coef.sum() - total) <= allowed, "the sum is off"


def violation(model, X, y=None, sample_weight=None, f=None):
    """The violation of optimality of any of the five estimators; bounds and sums are asserted.

    `f` stands in for ``decisions(model, X, X)`` where that would not fit in memory.
    """
    f = decisions(model, X, X) if f is None else f
    weights = np.ones(len(f)) if sample_weight is None else np.maximum(sample_weight, 0.0)
    coefs = np.zeros_like(f)
    coefs[model.support_] = coefficient_columns(model)
    if hasattr(model, "classes_"):
        return _classification(model, f, coefs, np.searchsorted(model.classes_, y), weights)
    if y is None:
        total = model.nu * weights.sum()
        _assert_sum(coefs, total)
        return _gap(-f[:, 0], coefs[:, 0], 0, weights) / min(total, 1)
    return _regression(model, np.asarray(y) - f[:, 0], coefs[:, 0], model.C * weights)


def _classification(model, f, coefs, codes, weights):
    weights, worst = weights * model.class_weight_[codes], 0
    for pair, (i, j) in enumerate(combinations(range(len(model.classes_)), 2)):
        signs = ((codes == i) * 1.0 - (codes == j)) * (-1 if f.shape[1] == 1 else 1)
        coef, w = coefs[:, pair], weights * np.abs(signs)
        if w[signs > 0].sum() == 0 or w[signs < 0].sum() == 0:
            assert not coef.any()
            continue
        _assert_sum(coef, 0)
        # A ν-SVC is the C-SVC whose C makes the coefficients add up to ν n C.
        C = model.C if hasattr(model, "C") else np.abs(coef).sum() / (model.nu * w.sum())
        bounds = np.where(w > 0, C, 0) * w * signs
        worst = max(
            worst, _gap(signs - f[:, pair], coef, np.minimum(bounds, 0), np.maximum(bounds, 0))
        )
    return worst


def _regression(model, errors, coef, bounds):
    # The two halves of a ν-SVR may be far larger than their sum, and round accordingly.
    _assert_sum(coef, 0, 0 if hasattr(model, "epsilon") else 1e-13 * bounds.sum())
    twins = np.r_[np.maximum(coef, 0), np.minimum(coef, 0)]
    lower, upper = np.r_[0 * bounds, -bounds], np.r_[bounds, 0 * bounds]

    def gap(epsilon):
        return _gap(np.r_[errors - epsilon, errors + epsilon], twins, lower, upper)

    if hasattr(model, "epsilon"):
        return gap(model.epsilon)
    # A ν-SVR is the ε-SVR for some ε, which is 0 unless the coefficients use up ν n C.
    used = np.abs(coef).sum() / (model.nu * bounds.sum())
    assert used <= 1 + 1e-9
    if used < 1 - 1e-9:
        return gap(0) / 2  # each half has its own bias, within tol of the other
    low, high = 0, np.abs(errors).max()
    for _ in range(100):  # the gap is convex in ε
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        low, high = (low, right) if gap(left) <= gap(right) else (left, high)
    return gap(low)
