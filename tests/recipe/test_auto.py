"""The Auto estimators among scikit-learn's tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.inspection import PartialDependenceDisplay, permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import widemargin as wm
from widemargin.recipe import PreparedModel

FIXED = {"C": 4.0, "gamma": 0.2, "scale": "standard"}
RNG = np.random.default_rng(0)
X = pd.DataFrame({"dose": RNG.uniform(0, 20, 150), "ward": RNG.choice(["north", "south"], 150)})
X["age"] = np.where(RNG.random(150) < 0.1, np.nan, RNG.uniform(20, 80, 150))
QUANTITY = X.dose.to_numpy() + 4 * (X.ward == "north").to_numpy() + RNG.normal(0, 1.5, 150)
LABELS = np.where(QUANTITY > 12, "yes", "no")
CASES = [(wm.AutoSVC, LABELS), (wm.AutoSVR, QUANTITY)]


@pytest.mark.parametrize(("kind", "y"), CASES)
def test_train_fits_the_estimator_that_suits_the_target(kind, y):
    model = wm.train(X, y, **FIXED)
    assert type(model) is kind
    assert isinstance(model, PreparedModel)
    assert model.feature_names_in_.tolist() == list(X)
    fresh = clone(model)
    with pytest.raises(NotFittedError):
        fresh.predict(X)
    for same in (fresh.fit(X, y), pickle.loads(pickle.dumps(model))):
        assert_array_equal(same.predict(X), model.predict(X))
        assert same.summary == model.summary


@pytest.mark.parametrize(("kind", "y"), CASES)
def test_scikit_learn_validates_and_inspects_them(kind, y):
    model = kind(**FIXED)
    scoring = "roc_auc" if kind is wm.AutoSVC else "r2"
    assert cross_val_score(model, X, y, cv=2, scoring=scoring).min() > 0.75
    assert GridSearchCV(model, {"C": [0.02, 4]}, cv=2).fit(X, y).best_params_ == {"C": 4}
    model.fit(X, y)
    found = permutation_importance(model, X, y, n_repeats=2, random_state=0)
    assert found.importances_mean.argmax() == 0
    display = PartialDependenceDisplay.from_estimator(
        model, X, ["dose"], grid_resolution=4, ax=Figure().subplots()
    )
    assert (np.diff(display.pd_results[0].average[0]) > 0).all()


def test_scikit_learn_calibrates_the_classifier():
    calibrated = CalibratedClassifierCV(wm.AutoSVC(**FIXED), cv=2).fit(X, LABELS)
    assert metrics.roc_auc_score(LABELS, calibrated.predict_proba(X)[:, 1]) > 0.9


def test_the_estimator_decides_the_task():
    ratings = np.round(QUANTITY / 6)
    assert wm.AutoSVR(**FIXED).fit(X, ratings).target.task == "regression"
    assert wm.AutoSVC(**FIXED).fit(X, ratings).decision_function(X).ndim == 2


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = wm.AutoSVC(**FIXED).fit(X, LABELS)
    before = model.predict(X)
    with pytest.raises(ValueError, match="folds must be"):
        model.set_params(folds=1).fit(X, LABELS)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(("kind", "y"), CASES)
def test_weights_reach_the_search_the_fit_and_the_scores(kind, y):
    """The heavy half of the rows has the true target, and the light half a shuffled one."""
    is_heavy = np.arange(150) % 2 == 0
    mixed = np.where(is_heavy, y, y[::-1])
    weights = np.where(is_heavy, 1, 0.001)
    model = kind(gamma=0.2, scale="standard").fit(X, mixed, sample_weight=weights)
    assert model.score(X, y) > 0.8
    assert model.summary.validation_score > 0.75
    test_set, predictions = model.holdout_.test_set, model.holdout_.predictions
    metric = metrics.accuracy_score if kind is wm.AutoSVC else metrics.r2_score
    expected = metric(test_set.y, predictions.values, sample_weight=weights[test_set.positions])
    assert model.summary.scores.metrics[model.summary.metric] == pytest.approx(expected)
    assert model.score(X, mixed, weights) == pytest.approx(
        metric(mixed, model.predict(X), sample_weight=weights)
    )


def test_a_column_of_weights_is_no_feature_and_a_zero_leaves_the_row_out():
    weights = np.arange(150) % 3
    named = wm.train(X.assign(w=weights), QUANTITY, sample_weight="w", **FIXED)
    kept = weights > 0
    given = wm.train(X[kept], QUANTITY[kept], sample_weight=weights[kept], **FIXED)
    assert "w" not in named.feature_sources
    assert_allclose(named.predict(X), given.predict(X))


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_a_weight_that_is_no_weight_is_refused(weight):
    with pytest.raises(ValueError, match=r"sample_weight must be a number from 0 up.*row 3"):
        wm.train(X, LABELS, sample_weight=np.r_[1, 1, weight, np.ones(147)])


_SPLITS = "The splits and the scaling count rows, not weights."
NOT_APPLICABLE = {
    "check_sample_weight_equivalence_on_dense_data": _SPLITS,
    "check_sample_weight_equivalence_on_sparse_data": _SPLITS,
    "check_supervised_y_2d": "A table of one column is as good a target as any, with no warning.",
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "model",
    [
        wm.AutoSVC(C=2, gamma=0.3, scale="standard", probability=True),
        wm.AutoSVR(C=2, gamma=0.05, scale="standard", folds=2),
        wm.AutoOneClassSVM(false_alarms=0.1, folds=2),
    ],
    ids=lambda model: model.task,
)
def test_scikit_learns_checks(model):
    check_estimator(model, expected_failed_checks=NOT_APPLICABLE, on_skip=None)


def test_labels_that_are_numbers_as_text_are_in_the_order_that_scikit_learn_expects():
    x = np.linspace(-1, 1, 60).reshape(-1, 1)
    y = np.where(x[:, 0] > 0, "10", "9")
    model = wm.AutoSVC(C=4, gamma=1, scale="standard")
    assert model.fit(x, y).classes_.tolist() == ["10", "9"]
    assert CalibratedClassifierCV(model, cv=2).fit(x, y).predict([[-1], [1]]).tolist() == [
        "9",
        "10",
    ]


def test_dask_tells_apart_two_models_with_the_same_parameters():
    da = pytest.importorskip("dask.array")
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = (X[:, 0] > 0).astype(int)
    models = [wm.AutoSVC(kernel="rbf", C=1, gamma=0.5).fit(X, labels) for labels in (y, 1 - y)]

    def predict(block, model):
        return model.predict(block)

    lazy = [da.from_array(X).map_blocks(predict, one, drop_axis=1, dtype=int) for one in models]
    for model, found in zip(models, da.compute(*lazy, scheduler="sync"), strict=True):
        np.testing.assert_array_equal(found, model.predict(X))
