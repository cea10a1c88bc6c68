"""Pairs solved together are the pairs solved one by one."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from tests.estimators.family import (
    SAME,
    assert_same,
    each_classifier,
    each_estimator,
    make,
    problem,
    tight,
)
from tests.reference import violation
from widemargin.solver import Route, heuristics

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


def both_ways(model, *data):
    together = clone(model).fit(*data)
    with heuristics.override(batch_up_to=0):
        one_by_one = clone(model).fit(*data)
    assert Route.BATCH in together._routes - one_by_one._routes
    return together, one_by_one


def svc(**options):
    return wm.SVC(**{"gamma": 0.2, "decision_function_shape": "ovo", "random_state": 0} | options)


@pytest.mark.parametrize("C", [0.01, 1, 30, 1e4])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", wm.kernels.Matern()], ids=str)
@pytest.mark.parametrize(("sizes", "wide"), [(POLISHED, False), (POLISHED, True), (MIXED, True)])
def test_same_model_as_one_by_one(C, kernel, sizes, wide):
    X, y, weights = classes(sizes, wide)
    model = svc(C=C, kernel=kernel).fit(X, y, weights)
    assert violation(model, X, y, weights) - 1e-9 <= model.kkt_violation_ <= 1e-3
    together, one_by_one = both_ways(model.set_params(tol=1e-6), X, y, weights)
    assert_allclose(together.decision_function(X), one_by_one.decision_function(X), atol=SAME)
    assert_allclose(together.margin_**-2, one_by_one.margin_**-2, rtol=SAME, atol=1e-5)


@each_estimator
@pytest.mark.parametrize("n_rows", [30, 600])
def test_every_formulation_is_solved_in_the_compiled_loop(kind, n_rows):
    X, y = problem(kind, n_rows, n_classes=3)
    assert Route.WHOLE_SET not in make(kind, tol=0.01).fit(X, y)._routes
    assert_same(*both_ways(tight(kind), X, y), X)


@pytest.mark.parametrize("C", [1, 30])  # the second is too much for float32 midway
@pytest.mark.parametrize("stored", [True, False])
def test_threads_and_probabilities_change_no_bit(C, stored):
    X, y, weights = classes(MIXED)
    with heuristics.override(class_blocks_from=-np.inf if stored else np.inf, batch_up_to=350):
        plain = svc(C=C, n_jobs=1).fit(X, y, weights)
        calibrated = svc(C=C, n_jobs=1, probability=True).fit(X, y, weights)
        threaded = svc(C=C, n_jobs=3, probability=True).fit(X, y, weights)
    assert (Route.CLASS_BLOCKS in plain._routes) == stored
    assert violation(plain, X, y, weights) <= plain.kkt_violation_ <= 1e-3
    assert_array_equal(threaded.decision_function(X), plain.decision_function(X))
    assert_array_equal(threaded.predict_proba(X), calibrated.predict_proba(X))


@pytest.mark.parametrize("size", [100, 400, 700])
def test_probabilities_change_no_bit_of_a_lone_pair(size):
    X, y, weights = classes([size, size])
    plain, calibrated = (svc(C=3, probability=on).fit(X, y, weights) for on in (False, True))
    assert_array_equal(calibrated.decision_function(X), plain.decision_function(X))


def test_pairs_with_stored_blocks_can_be_handed_to_the_driver():
    X, y, _ = classes(MIXED, wide=True)
    with heuristics.override(class_blocks_from=-np.inf, batch_patience=-1e9):
        model = svc().fit(X, y)
    assert model._routes >= {Route.CLASS_BLOCKS, Route.WHOLE_SET}
    assert violation(model, X, y) <= 1e-3


@each_classifier
def test_probabilities_are_those_of_pairs_one_by_one(kind):
    X, y, weights = classes(MIXED)
    model = tight(kind, gamma=2, nu=0.003, probability=True)
    together, one_by_one = both_ways(model, X, y, weights)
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
