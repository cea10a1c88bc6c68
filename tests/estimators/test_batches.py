"""Pairs solved together are the pairs solved one by one."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from tests.estimators.family import SAME, TIGHT_TOL
from tests.reference import violation
from widemargin.estimators import classifiers
from widemargin.solver import batches, squares

POLISHED = [1, 2, 5, 20, 30, 40, 60, 90]
MIXED = [1, 300, 5, 20, 130, 40, 60, 90]


def classes(sizes, wide=False):
    random = np.random.default_rng(0)
    y = np.repeat(np.arange(len(sizes)), sizes)
    X = random.normal(size=(len(y), 3)) + random.normal(size=(len(sizes), 3))[y]
    if wide:  # the longest rows are in the smallest classes
        long = np.array(sizes)[y] < 10
        X = sp.csr_matrix(np.c_[X, random.random((len(y), 900)) < 0.01 + 0.4 * long[:, None]])
    return X, y, random.uniform(0.5, 2, len(y))


def svc(**options):
    return wm.SVC(**{"gamma": 0.2, "decision_function_shape": "ovo", "random_state": 0} | options)


@pytest.mark.parametrize("C", [0.01, 1, 30, 1e4])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", wm.kernels.Matern()], ids=str)
@pytest.mark.parametrize(("sizes", "wide"), [(POLISHED, False), (POLISHED, True), (MIXED, True)])
def test_same_model_as_one_by_one(C, kernel, sizes, wide, monkeypatch):
    X, y, weights = classes(sizes, wide)
    model = svc(C=C, kernel=kernel).fit(X, y, weights)
    assert violation(model, X, y, weights) - 1e-9 <= model.kkt_violation_ <= model.tol
    together = svc(C=C, kernel=kernel, tol=1e-6).fit(X, y, weights)
    monkeypatch.setattr(classifiers, "largest_small", lambda _: 0)
    one_by_one = svc(C=C, kernel=kernel, tol=1e-6).fit(X, y, weights)
    assert_allclose(together.decision_function(X), one_by_one.decision_function(X), atol=SAME)
    assert_allclose(together.margin_**-2, one_by_one.margin_**-2, rtol=SAME, atol=1e-5)


@pytest.mark.parametrize("C", [1, 30])  # the second is too much for float32 midway
@pytest.mark.parametrize("copying", [-100, np.inf], ids=["stored", "lazy"])
def test_threads_and_probabilities_change_no_bit(C, copying, monkeypatch):
    X, y, weights = classes(MIXED)
    for name, value in ("COPYING", copying), ("STRIP", 100), ("SMALL", 350):
        monkeypatch.setattr(squares, name, value)
    monkeypatch.setattr(batches, "PAUSE", 30_000)
    plain = svc(C=C, n_jobs=1).fit(X, y, weights)
    calibrated = svc(C=C, n_jobs=1, probability=True).fit(X, y, weights)
    threaded = svc(C=C, n_jobs=3, probability=True).fit(X, y, weights)
    assert violation(plain, X, y, weights) <= plain.kkt_violation_ <= 1e-3
    assert_array_equal(threaded.decision_function(X), plain.decision_function(X))
    assert_array_equal(threaded.predict_proba(X), calibrated.predict_proba(X))


@pytest.mark.parametrize("size", [100, 400, 700])
def test_probabilities_change_no_bit_of_a_lone_pair(size):
    X, y, weights = classes([size, size])
    plain, calibrated = (svc(C=3, probability=on).fit(X, y, weights) for on in (False, True))
    assert_array_equal(calibrated.decision_function(X), plain.decision_function(X))


def test_a_pair_that_is_handed_over_does_not_cost_its_task_the_stored_values(monkeypatch):
    X, y, _ = classes(MIXED, wide=True)
    monkeypatch.setattr(squares, "COPYING", -100)
    monkeypatch.setattr(batches, "PATIENCE", -1e9)  # every pair is hard
    strips, values = [], squares.Squares.values
    monkeypatch.setattr(squares.Squares, "values", lambda *a: strips.append(1) or values(*a))
    model = svc().fit(X, y)
    assert violation(model, X, y) <= 1e-3
    assert 0 < len(strips) < 5


def test_probabilities_are_those_of_pairs_one_by_one(monkeypatch):
    X, y, weights = classes(MIXED)
    together = svc(probability=True, tol=TIGHT_TOL).fit(X, y, weights)
    monkeypatch.setattr(classifiers, "largest_small", lambda _: 0)
    one_by_one = svc(probability=True, tol=TIGHT_TOL).fit(X, y, weights)
    assert_allclose(together.predict_proba(X), one_by_one.predict_proba(X), atol=SAME)


@pytest.mark.parametrize(
    "limit", [{"max_iter": 10}, {"max_time": 1e-9, "warm_start": True}], ids=str
)
def test_limits_hold_and_the_violation_stays_a_bound(limit):
    X, y, _ = classes(MIXED)
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model = svc(**limit).fit(X, y)
    assert model.n_iter_.max() == limit.get("max_iter", 0)
    assert 1e-3 < violation(model, X, y) <= model.kkt_violation_ + 1e-9 < np.inf
