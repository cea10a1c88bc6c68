"""One seeded problem for any of the five estimators, and one way to read their functions."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor

import widemargin as wm

# Two fits within `tol` of one optimum may differ by many times `tol`, by an amount that depends on
# the CPU's rounding. So a test that compares two fits solves both to TIGHT_TOL, and allows SAME.
TIGHT_TOL = 1e-7
SAME = 1e-4

FAMILY = [wm.SVC, wm.NuSVC, wm.SVR, wm.NuSVR, wm.OneClassSVM]

each_estimator = pytest.mark.parametrize("kind", FAMILY)
each_classifier = pytest.mark.parametrize("kind", FAMILY[:2])
each_storage = pytest.mark.parametrize("store", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
# Small problems are polished in float64, and larger ones start in float32.
each_size = pytest.mark.parametrize("n_rows", [100, 700])


def make(kind, **parameters):
    """Build an estimator from those of the parameters that it has."""
    parameters = {"decision_function_shape": "ovo", "random_state": 0, **parameters}
    model = kind()
    return model.set_params(**{k: v for k, v in parameters.items() if k in model.get_params()})


def tight(kind, **parameters):
    """Build an estimator that solves closely enough to be compared with another."""
    return make(kind, **{"tol": TIGHT_TOL, **parameters})


def targets(kind, signal, n_classes=2):
    if is_classifier(kind()):
        return signal.argsort().argsort() * n_classes // len(signal)
    return signal if is_regressor(kind()) else None


def problem(kind, n_rows=120, width=4, n_classes=2, density=1.0, seed=0):
    """Standard normal rows, with targets that follow the first column."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, width))
    X[:, 1:] *= random.uniform(size=(n_rows, width - 1)) < density
    return X, targets(kind, X[:, 0] + 0.3 * random.normal(size=n_rows), n_classes)


def subset(y, rows):
    return None if y is None else y[rows]


def values(model, X):
    return model.predict(X) if is_regressor(model) else model.decision_function(X)


def assert_same(first, second, X, X_second=None, atol=None):
    if atol is None:
        assert max(first.tol, second.tol) <= TIGHT_TOL, "the fits are too loose to compare"
        atol = SAME
    expected = values(first, X)
    assert np.ptp(expected) > 100 * atol, "the function is too flat to compare"
    found = values(second, X if X_second is None else X_second)
    np.testing.assert_allclose(found, expected, rtol=0, atol=atol)
