"""Explanations see through scikit-learn's wrappers, and still add up to the model's own output."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_iris
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm

X, CODES = load_iris(return_X_y=True)
NAMES = np.array(["a", "b", "c"])[CODES]
IS_B = np.where(CODES == 1, "b", "other")
ROWS = X[::20]


def assert_explains(model, expected, **options):
    shares = wm.explain.shapley(model, ROWS, X[::15], **options)
    assert_allclose(shares.values.sum(axis=1) + shares.base_values, expected, atol=1e-6)
    terms = wm.explain.influence(model, ROWS, top=None, **options)
    assert_allclose(terms.contributions.sum(axis=1) + terms.intercept, expected, atol=1e-6)
    for side, sign in enumerate((1, -1)):
        own = np.where(sign * terms.contributions > 0, terms.contributions, 0)
        assert_allclose(terms.totals[:, side], own.sum(axis=1), atol=1e-6)
    assert wm.explain.importance(model, X, max_rows=20).values.argmax() in (2, 3)
    return terms


def test_a_standardised_target_is_explained_in_its_own_units():
    model = TransformedTargetRegressor(wm.SVR(), transformer=StandardScaler())
    model.fit(X, 500 + 90 * X[:, 2])
    terms = assert_explains(model, model.predict(ROWS))
    assert_allclose(terms.labels, 500 + 90 * X[terms.rows, 2])


def test_a_logarithm_of_the_target_is_explained_as_it_was_fitted():
    model = TransformedTargetRegressor(wm.SVR(), func=np.log, inverse_func=np.exp).fit(X, X[:, 2])
    assert_explains(model, np.log(model.predict(ROWS)))
    with pytest.raises(TypeError, match="transformed by a curve"):
        wm.plot.boundary(model, X, X[:, 2])


def test_a_calibrated_ensemble_is_explained_by_its_mean_decision():
    model = CalibratedClassifierCV(make_pipeline(StandardScaler(), wm.SVC()), cv=3).fit(X, IS_B)
    decisions = [one.estimator.decision_function(ROWS) for one in model.calibrated_classifiers_]
    assert_explains(model, np.mean(decisions, axis=0))
    machine = wm.SVC().fit(X, NAMES)
    frozen = CalibratedClassifierCV(FrozenEstimator(machine)).fit(X, NAMES)
    alone = wm.explain.influence(machine, ROWS, classes=("c", "a"))
    terms = assert_explains(frozen, alone.decision, classes=("c", "a"))
    assert (terms.rows[:, :3] == alone.rows[:, :3]).all()


def test_one_against_the_rest():
    model = make_pipeline(StandardScaler(), OneVsRestClassifier(wm.SVC())).fit(X, NAMES)
    decisions = model.decision_function(ROWS)
    terms = assert_explains(model, decisions.max(axis=1))
    assert terms.classes[:, 0].tolist() == model.predict(ROWS).tolist()
    speaks_for = terms.contributions > 0
    assert (NAMES[terms.rows] == terms.classes[:, :1])[speaks_for].all()
    assert_explains(model, decisions[:, 2] - decisions[:, 1], classes=("c", "b"))
    binary = OneVsRestClassifier(wm.SVC()).fit(X, IS_B)
    assert_explains(binary, binary.decision_function(ROWS))
