"""Every kernel through the engines and the estimators."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

import widemargin as wm
from tests import reference
from tests.kernels.catalogue import CATALOGUE, rows
from widemargin import kernels as k
from widemargin.engines import LocalData, padded

KERNELS = {name: kernel for name, (kernel, _) in CATALOGUE.items()}
CONVEX = {
    name: kernel
    for name, kernel in KERNELS.items()
    if kernel.is_positive_definite or kernel.needs_intercept
}


def labels(X):
    return X[:, 0] + X[:, 1] * X[:, 2] + np.sin(50 * X[:, 3]) / 3 > 0.1


@pytest.mark.parametrize("kernel", CONVEX.values(), ids=CONVEX)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_fit_is_optimal(kernel, form):
    X = rows(kernel, 400, 1 if form is np.asarray else 0.2)
    model = wm.SVC(kernel=kernel, C=3).fit(form(X), y := labels(X))
    assert reference.violation(model, X, y) <= model.tol
    new = rows(kernel, 50, 0.5, seed=1)
    expected = reference.decisions(model, X, new)[:, 0]
    assert_allclose(model.decision_function(form(new)), expected, atol=1e-9)
    assert_array_equal(model.predict(form(new)), expected >= 0)


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
@pytest.mark.parametrize("density", [1, 0.1])
def test_float32_stays_within_its_stated_error(kernel, density):
    X = rows(kernel, 150, density)
    X[::7] *= 3
    X = np.vstack([X, X * (1 + np.geomspace(1e-9, 1e-1, 150))[:, None]])
    engine, everything = LocalData(X).engine(kernel), np.arange(300)
    single = np.empty((300, padded(300)), np.float32)
    engine.submatrix(everything, everything, single)
    error = np.abs(single[:, :300] - kernel(X)).max()
    assert error <= engine.error_bound(False) + 2.0**-24 * engine.magnitude * (
        not engine.has_float32
    )


@pytest.mark.parametrize("kernel", [k.Matern(0.3), k.Power() + k.RBF(0.1), k.Matern(0.3, nu=9)])
def test_a_large_fit_is_optimal_and_the_same_on_any_threads(kernel):
    X = rows(kernel, 2200)[:, :4]
    one, two = (wm.SVC(kernel=kernel, n_jobs=n).fit(X, labels(X)) for n in (1, 2))
    assert reference.violation(one, X, labels(X)) <= one.tol
    assert_array_equal(one.dual_coef_, two.dual_coef_)
    assert_array_equal(one.decision_function(X), two.decision_function(X))


@pytest.mark.parametrize("kernel", [k.Power(), k.Log() + 2 * k.Linear().on([0])])
def test_conditional_kernels_serve_every_formulation(kernel):
    X = rows(kernel, 200)[:, :4]
    classes, targets = np.digitize(X[:, 0] + X[:, 1] ** 2, [0, 0.7]), np.sin(X).sum(axis=1)
    for estimator, y in (
        (wm.SVC, classes),
        (wm.NuSVC, classes),
        (wm.SVR, targets),
        (wm.NuSVR, targets),
        (wm.OneClassSVM, None),
    ):
        model = estimator(kernel=kernel).fit(X, y)
        assert reference.violation(model, X, y) <= model.tol


def test_a_grid_search_tunes_a_part():
    X = rows(None, 150)[:, :2]
    model = wm.SVC(kernel=k.RBF() + 0.1 * k.Linear(), C=10)
    search = GridSearchCV(model, {"kernel__k1__gamma": [0.01, 2]}, cv=3)
    search.fit(X, X[:, 0] * X[:, 1] > 0)
    assert search.best_estimator_.kernel_ == k.RBF(2) + 0.1 * k.Linear()


def test_chi2_refuses_negative_features_in_fit_and_predict():
    X = rows(k.Chi2(), 30)
    model = wm.SVR(kernel=k.Chi2(0.1)).fit(X, X[:, 0])
    for call in model.predict, lambda X: model.fit(X, np.arange(30)), model.kernel:
        for negative in X - 0.1, sp.csr_array(-X):
            with pytest.raises(ValueError, match=r"Negative values.*Chi2"):
                call(negative)


class Undefined(k.MetricKernel):
    metric = "sqeuclidean"

    def map(self, values, xp):
        return xp.sqrt(100 - values)


@pytest.mark.parametrize("kernel", [k.Exponentiated(), k.Exponentiated() + k.RBF(), Undefined()])
def test_values_that_are_not_finite_are_an_error(kernel):
    X = rows(kernel, 400)[:, :4]
    y, X[1] = labels(X), 1000
    with pytest.raises(ValueError, match="not finite"):
        wm.SVC(kernel=kernel).fit(X, y)
    with pytest.raises(ValueError, match="not finite"):
        kernel(X)


def test_a_class_is_not_a_kernel():
    with pytest.raises(ValueError, match=r"'kernel' parameter.*such as RBF\(\)"):
        wm.SVC(kernel=k.RBF).fit([[0], [1]], [0, 1])
