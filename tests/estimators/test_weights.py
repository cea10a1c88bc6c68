"""A row of weight 0 is removed and a row of weight k is repeated, in every estimator."""

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from tests import reference
from tests.estimators.family import (
    assert_same,
    each_classifier,
    each_estimator,
    each_size,
    each_storage,
    make,
    problem,
    subset,
    tight,
    values,
)


@each_classifier
@each_storage
@pytest.mark.parametrize("absent", [0, 1, 2])
@pytest.mark.parametrize("by_class", [False, True])
def test_a_class_of_weight_zero_always_loses(kind, store, absent, by_class):
    X, y = load_iris(return_X_y=True)
    kept = y != absent
    model = kind(gamma=0.2, probability=True, class_weight={absent: 0} if by_class else None)
    model.fit(store(X), y, None if by_class else kept)
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.n_support_[absent] == 0
    assert model.dual_coef_.shape == (2, len(model.support_))
    np.testing.assert_array_equal(
        model.predict(X), kind(gamma=0.2).fit(X[kept], y[kept]).predict(X)
    )
    assert (model.decision_function(X).argmin(axis=1) == absent).all()
    probabilities = model.predict_proba(X)
    assert not probabilities[:, absent].any()
    assert np.mean(probabilities.argmax(axis=1)[kept] == y[kept]) > 0.9
    assert np.isneginf(model.predict_log_proba(X)[:, absent]).all()


@each_classifier
@pytest.mark.parametrize("break_ties", [False, True])
def test_several_classes_of_weight_zero(kind, break_ties):
    X, y = problem(kind, 300, n_classes=6)
    kept = np.isin(y, [1, 4, 5])
    model = kind(probability=True, break_ties=break_ties, class_weight="balanced")
    expected = model.fit(X[kept], y[kept]).predict(X)
    np.testing.assert_array_equal(model.fit(X, y, kept).predict(X), expected)
    np.testing.assert_allclose(model.predict_proba(X)[:, [1, 4, 5]].sum(axis=1), 1)


def test_bagging_with_a_class_that_some_bags_miss():
    X, y = (part[48:] for part in load_iris(return_X_y=True))
    assert BaggingClassifier(wm.SVC(), n_estimators=20, random_state=0).fit(X, y).score(X, y) > 0.9


@each_estimator
@each_size
@pytest.mark.parametrize("weight", [0, -1])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "precomputed"])
def test_rows_without_weight_are_removed(kind, n_rows, weight, kernel):
    X, y = problem(kind, n_rows, n_classes=3, seed=1)
    X_kept, weights = X[30:], np.where(np.arange(n_rows) < 30, weight, 1)
    if kernel == "precomputed":
        X, X_kept = rbf_kernel(X), rbf_kernel(X_kept)
    removed = tight(kind, kernel=kernel, coef0=1).fit(X_kept, subset(y, slice(30, None)))
    weighted = tight(kind, kernel=kernel, coef0=1).fit(X, y, weights)
    assert_same(removed, weighted, X_kept, X[30:])
    assert weighted.support_.min() >= 30
    assert reference.violation(weighted, X, y, weights) <= weighted.tol


@each_estimator
@each_storage
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("size", [1e9, 1e200])
def test_a_wild_row_without_weight_leaves_no_trace(kind, store, kernel, size):
    """Giving a sentinel value weight 0 is a usual way to leave its row out."""
    X, y = problem(kind, 400)
    removed = tight(kind, kernel=kernel, coef0=1).fit(X[1:], subset(y, slice(1, None)))
    X[0] = size
    weighted = tight(kind, kernel=kernel, coef0=1).fit(store(X), y, np.arange(400) > 0)
    assert_same(removed, weighted, X[1:])


@each_estimator
@each_storage
@each_size
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_whole_weights_repeat_rows(kind, store, n_rows, class_weight):
    X, y = problem(kind, n_rows, n_classes=3)
    counts = np.random.default_rng(0).integers(3, size=n_rows) + (X[:, 0] > 1)
    rows = np.repeat(np.arange(n_rows), counts)
    repeated = tight(kind, class_weight=class_weight).fit(X[rows], subset(y, rows))
    weighted = tight(kind, class_weight=class_weight).fit(store(X), y, counts)
    assert weighted.gamma_ == pytest.approx(1 / (4 * X[rows].var()))
    assert_same(repeated, weighted, X)
    assert reference.violation(repeated, X[rows], subset(y, rows)) <= repeated.tol


@each_classifier
def test_class_weights_repeat_classes_but_stay_out_of_gamma(kind):
    X, y = problem(kind)
    plain, weighted = tight(kind).fit(X, y), tight(kind, class_weight={1: 2}).fit(X, y)
    rows = np.repeat(np.arange(len(y)), 1 + y)
    assert weighted.gamma_ == plain.gamma_
    assert_same(tight(kind, gamma=plain.gamma_).fit(X[rows], y[rows]), weighted, X)
    assert values(weighted, X).mean() > values(plain, X).mean() + 0.05


@each_estimator
def test_weights_are_not_changed(kind):
    X, y = problem(kind)
    weights = np.linspace(-1, 3, len(X))
    make(kind, class_weight="balanced").fit(X, y, weights)
    np.testing.assert_array_equal(weights, np.linspace(-1, 3, len(X)))


@each_estimator
def test_no_weight_left_is_an_error(kind):
    X, y = problem(kind)
    with pytest.raises(ValueError, match="zero or negative weights"):
        kind().fit(X, y, -np.ones(len(X)))


@each_classifier
def test_one_class_left_is_an_error(kind):
    X, y = problem(kind)
    with pytest.raises(ValueError, match="belong to the same class"):
        kind().fit(X, y, y - 0.5)
    with pytest.raises(ValueError, match="belong to the same class"):
        kind(class_weight={0: 0}).fit(X, y)
    with pytest.raises(ValueError, match="class_weight leaves no"):
        kind(class_weight={0: 0, 1: -1}).fit(X, y)
