"""RFE and RFECV rank the features as scikit-learn's do, which fit every step for real."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import feature_selection, svm
from sklearn.model_selection import GroupKFold, KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm
from tests.model_selection.test_cross_validation import data
from widemargin.model_selection import elimination


@pytest.fixture
def shared(monkeypatch):
    """Make a failure of the shared route an error, where it would fall back on scikit-learn."""
    monkeypatch.setattr(elimination, "FAILURES", ())


def linear(n_classes, library=wm, **options):
    return (library.SVC if n_classes else library.SVR)(kernel="linear", tol=1e-7, **options)


@pytest.mark.parametrize(("wanted", "step"), [(None, 1), (3, 7), (0.2, 0.15), (40, 1)])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_ranking_is_that_of_scikit_learn_s_own_svm(shared, n_classes, wanted, step):
    X, y = data((30, 40), n_classes)
    X[:, 5:9] = 0  # Equal importances go in the order of the columns.
    options = {"n_features_to_select": wanted, "step": step}
    ours = wm.RFE(linear(n_classes), **options).fit(X, y)
    theirs = feature_selection.RFE(linear(n_classes, svm), **options).fit(X, y)
    assert_array_equal(ours.ranking_, theirs.ranking_)
    assert ours.n_features_ == theirs.n_features_
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-3)


def test_weights_column_names_and_columns_of_very_different_sizes(shared):
    X, y = data((30, 40), 2)
    frame = pd.DataFrame(X * np.geomspace(30, 0.01, 40) + 1e4).add_prefix("x")
    weights = np.random.default_rng(0).uniform(0.2, 3, 30)
    ours, theirs = (
        library.RFE(linear(2, C=0.01, class_weight="balanced"), n_features_to_select=4).fit(
            frame, y, sample_weight=weights
        )
        for library in (wm, feature_selection)
    )
    assert_array_equal(ours.ranking_, theirs.ranking_)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    assert_allclose(ours.decision_function(frame), theirs.decision_function(frame))


@pytest.mark.parametrize(
    ("n_classes", "scoring"),
    [(0, None), (2, "roc_auc"), (3, None), (2, lambda model, X, y: -abs(X.shape[1] - 8))],
)
def test_cross_validated_elimination(shared, n_classes, scoring):
    X, y = data((36, 20), n_classes)
    options = {"step": 3, "min_features_to_select": 3, "cv": GroupKFold(3), "scoring": scoring}
    ours, theirs = (
        library.RFECV(linear(n_classes), **options).fit(X, y, groups=np.arange(36) % 6)
        for library in (wm, feature_selection)
    )
    assert_array_equal(ours.ranking_, theirs.ranking_)
    for name, expected in theirs.cv_results_.items():
        assert_allclose(ours.cv_results_[name], expected, atol=1e-5, err_msg=name)


def test_progress(shared, capsys):
    wm.RFE(linear(2), n_features_to_select=2, step=4, verbose=1).fit(*data((30, 10), 2))
    lines = capsys.readouterr().out.splitlines()
    assert lines == [f"Fitting estimator with {size} features." for size in (10, 6)]


def test_what_cannot_be_shared_goes_to_scikit_learn():
    X, y = data((30, 10), 2)
    expected = feature_selection.RFECV(linear(2), cv=KFold(3)).fit(X, y).ranking_
    for estimator, rows in (linear(2, svm), X), (linear(2), sp.csr_array(X)), (linear(2), X):
        assert_array_equal(
            wm.RFECV(estimator, cv=KFold(3).split(X)).fit(rows, y).ranking_, expected
        )
    with pytest.warns(UserWarning, match="no feature selection"):
        assert wm.RFE(linear(2), n_features_to_select=11).fit(X, y).support_.all()
    with pytest.raises(ValueError, match="coef_"):
        wm.RFE(wm.SVC()).fit(X, y)
    with pytest.raises(ValueError, match="'step' parameter"):
        wm.RFE(linear(2), step=0).fit(X, y)


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([wm.RFE(wm.SVR(kernel="linear")), wm.RFECV(wm.SVC(kernel="linear"), cv=2)])
def test_estimator_checks(estimator, check):
    check(estimator)
