import numpy as np
import pytest

import widemargin as wm
from tests import reference
from tests.estimators.family import each_storage


@each_storage
@pytest.mark.parametrize("n_rows", [50, 500, 2500])
@pytest.mark.parametrize("nu", [1e-6, 0.01, 0.5, 1])
def test_one_class_rejects_at_most_nu(store, n_rows, nu):
    X = np.random.default_rng(0).uniform(size=(n_rows, 2))
    model = wm.OneClassSVM(nu=nu).fit(store(X))
    rejected = np.mean(model.predict(store(X)) < 0)
    assert nu - 0.02 - 15 / n_rows <= rejected <= nu
    assert reference.violation(model, X) <= model.tol
    assert model.predict([[9, 9]]) == -1


@pytest.mark.parametrize("n_rows", [30, 200, 1000])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
@pytest.mark.parametrize("fitted_as", [np.float64, np.float32])
@pytest.mark.parametrize("nu", [0.02, 0.3])
def test_rows_on_the_margin_stay_inside_as_float32(n_rows, kernel, fitted_as, nu):
    X = np.random.default_rng(0).normal(4, 1, size=(n_rows, 5))
    model = wm.OneClassSVM(kernel=kernel, gamma=0.5 if kernel == "rbf" else 0.01, nu=nu)
    model.fit(X.astype(fitted_as))
    np.testing.assert_array_equal(model.predict(X.astype(np.float32)), model.predict(X))
    assert reference.violation(model, X.astype(fitted_as)) - 1e-10 <= model.kkt_violation_ <= 1e-3
