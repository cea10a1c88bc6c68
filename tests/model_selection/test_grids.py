"""With explicit grids, a search gives GridSearchCV's scores."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.metrics import f1_score, make_scorer
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    StratifiedGroupKFold,
    TimeSeriesSplit,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import widemargin as wm
from widemargin.model_selection.log_loss import LogLoss, PairwiseMargins, margins_of

CS, GAMMAS = [4.0, 0.25, 64.0], [0.02, 0.5]


def data(n_rows, n_classes, n_features=5):
    random = np.random.default_rng(n_rows + n_classes)
    X = random.normal(size=(n_rows, n_features))
    X[-10:] = X[:10]
    y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * random.normal(size=n_rows)
    if n_classes:
        y = np.array(list("abcde"))[np.digitize(y, np.linspace(-1.2, 2, n_classes + 1)[1:-1])]
    return X, y


def assert_same(ours, theirs, n_validation, metrics=("score",), classifying=True):
    slack = max(0.002, 1.001 / n_validation) if classifying else 0.002
    for key, expected in theirs.cv_results_.items():
        if key.startswith(("split", "mean")) and key.endswith(metrics):
            within = slack if key.startswith("mean") else 2.5 * slack  # one fold is noisier
            np.testing.assert_allclose(ours.cv_results_[key], expected, atol=within, err_msg=key)
    assert ours.n_splits_ == theirs.n_splits_


def both(X, y, *, shared=None, cv=3, scoring=None, **fitting):
    classifying, shared = y.dtype.kind != "f", shared or {}
    search, model = (wm.SVCCV, svm.SVC) if classifying else (wm.SVRCV, svm.SVR)
    ours = search(CS, GAMMAS, cv, scoring, **shared).fit(X, y, **fitting)
    grid = {"C": CS, "gamma": GAMMAS}
    options = {"cv": cv, "scoring": scoring, "return_train_score": True}
    return ours, GridSearchCV(model(**shared), grid, **options).fit(X, y, **fitting)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("n_rows", [240, 1800])
def test_scores_are_grid_search_s(n_rows, n_classes):
    X, y = data(n_rows, n_classes)
    ours, theirs = both(X, y)
    assert_same(ours, theirs, n_rows / 3, classifying=n_classes > 0)
    assert [(p["C"], p["gamma"]) for p in ours.cv_results_["params"]] == [
        (p["C"], p["gamma"]) for p in theirs.cv_results_["params"]
    ]
    assert ours.best_score_ == pytest.approx(ours.cv_results_["mean_test_score"].max())
    assert ours.cv_results_["rank_test_score"][ours.best_index_] == 1
    model = (wm.SVC if n_classes else wm.SVR)(**ours.best_params_).fit(X, y)
    np.testing.assert_array_equal(ours.predict(X), model.predict(X))


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_weights_enter_fits_and_scores(n_classes):
    X, y = data(300, n_classes)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    assert_same(*both(X, y, sample_weight=weights), 50, classifying=n_classes > 0)


@pytest.mark.parametrize("class_weight", ["balanced", {"a": 3.0}])
def test_class_weights(class_weight):
    assert_same(*both(*data(300, 3), shared={"class_weight": class_weight}), 100)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_wide_sparse_rows(n_classes):
    X, y = data(240, n_classes, 1500)
    X[:, 2:] *= np.random.default_rng(0).random((240, 1498)) < 0.2
    X[:, 2:] /= 20
    assert_same(*both(sp.csr_matrix(X), y), 80, classifying=n_classes > 0)


@pytest.mark.parametrize(
    "cv", [TimeSeriesSplit(3), ShuffleSplit(2, train_size=0.5, test_size=0.25, random_state=0)]
)
def test_splitters_that_leave_rows_out(cv):
    assert_same(*both(*data(400, 3), cv=cv), 100)


def test_one_split_with_repeated_training_rows():
    X, y = data(300, 2)
    split = np.random.default_rng(0).integers(200, size=200), np.arange(200, 300)
    theirs = both(X, y, cv=[split])[1]
    assert_same(wm.SVCCV(CS, GAMMAS, split).fit(X, y), theirs, 100)


@pytest.mark.parametrize(("n_classes", "splitter"), [(0, GroupKFold), (2, StratifiedGroupKFold)])
def test_a_count_of_folds_respects_groups(n_classes, splitter):
    X, y = data(300, n_classes)
    groups = np.arange(300) % 7
    ours, theirs = both(X, y, cv=splitter(3), groups=groups)
    assert_same(ours, theirs, 80, classifying=n_classes > 0)
    counted = type(ours)(CS, GAMMAS, 3).fit(X, y, groups=groups)
    assert counted.best_score_ == ours.best_score_


def test_a_class_missing_from_a_fold_always_loses():
    X, y = data(300, 4)
    order = np.argsort(y == "d", kind="stable")
    assert_same(*both(X[order], y[order], cv=KFold(3)), 100)


@pytest.mark.parametrize(
    ("n_classes", "scoring", "slack"),
    [
        (2, "roc_auc", 500),
        (2, make_scorer(f1_score, pos_label="b"), 30),
        (3, "balanced_accuracy", 30),
        (3, "top_k_accuracy", 100),
        (2, lambda model, X, y: model.score(X, y) - len(model.support_) / 1000, 70),
        (0, "neg_mean_absolute_error", 500),
        (0, "neg_mean_squared_error", 500),
        (0, "neg_root_mean_squared_error", 500),
        (0, "explained_variance", 500),
    ],
)
def test_any_scoring(n_classes, scoring, slack):
    X, y = data(300, n_classes)
    ours, theirs = both(X, y, scoring=scoring)
    assert_same(ours, theirs, slack)
    assert ours.score(X, y) == pytest.approx(theirs.scorer_(ours.best_estimator_, X, y))


def test_scoring_by_probabilities():
    X, y = data(200, 2)
    ours = wm.SVCCV(CS, GAMMAS, 3, "neg_log_loss", probability=True).fit(X, y)
    model = wm.SVC(probability=True, random_state=0)
    theirs = GridSearchCV(model, {"C": CS, "gamma": GAMMAS}, cv=3, scoring="neg_log_loss").fit(X, y)
    assert_same(ours, theirs, 500)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


def test_several_metrics():
    X, y = data(300, 2)
    options = {"cv": 3, "scoring": ["accuracy", "roc_auc"], "refit": "roc_auc"}
    ours = wm.SVCCV(CS, GAMMAS, **options).fit(X, y)
    theirs = GridSearchCV(svm.SVC(), {"C": CS, "gamma": GAMMAS}, **options).fit(X, y)
    assert_same(ours, theirs, 100, ("accuracy", "roc_auc"))
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=0.002)


def test_epsilons():
    X, y = data(200, 0)
    grid = {"C": CS, "gamma": GAMMAS, "epsilon": [0.0, 0.5]}
    ours = wm.SVRCV(CS, GAMMAS, 3, epsilons=grid["epsilon"]).fit(X, y)
    theirs = GridSearchCV(svm.SVR(), grid, cv=3).fit(X, y)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert_same(ours, theirs, 0.5, classifying=False)


def test_polynomial_kernel():
    assert_same(*both(*data(200, 3), shared={"kernel": "poly", "degree": 2, "coef0": 1}), 66)


@pytest.mark.parametrize("kernel", ["linear", "precomputed", laplacian_kernel])
@pytest.mark.parametrize("scoring", [None, lambda model, X, y: model.score(X, y)])
def test_kernels_without_gamma(kernel, scoring):
    X, y = data(200, 3)
    X = rbf_kernel(X) if kernel == "precomputed" else X
    ours = wm.SVCCV(CS, cv=3, scoring=scoring, kernel=kernel).fit(X, y)
    theirs = GridSearchCV(svm.SVC(kernel=kernel), {"C": CS}, cv=3).fit(X, y)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert_same(ours, theirs, 66)


def test_gamma_of_a_kernel_object():
    X, y = data(200, 2)
    kernel = wm.kernels.Matern(nu=1.5) + wm.kernels.Linear()
    ours = wm.SVCCV(CS, GAMMAS, 3, kernel=kernel).fit(X, y)
    (name,) = (name for name in wm.SVC(kernel=kernel).get_params() if name.endswith("__gamma"))
    theirs = GridSearchCV(wm.SVC(kernel=kernel), {"C": CS, name: GAMMAS}, cv=3).fit(X, y)
    assert_same(ours, theirs, 66)
    assert ours.best_estimator_.get_params()[name] == ours.best_params_["gamma"]


def test_preprocessing_is_fitted_inside_each_fold():
    X, y = data(300, 3)
    X[200:] *= 3  # so that a scaler that saw all rows would give other scores
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.where(X[:, 0] > 0, "high", "low"))
    preprocess = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
    ours = wm.SVCCV(CS, GAMMAS, 3, preprocess=preprocess).fit(frame, y)
    pipeline = Pipeline([("preprocess", preprocess), ("svc", svm.SVC())])
    theirs = GridSearchCV(pipeline, {"svc__C": CS, "svc__gamma": GAMMAS}, cv=3).fit(frame, y)
    assert_same(ours, theirs, 100)
    pipeline[-1].set_params(**ours.best_params_)
    assert np.mean(ours.predict(frame) == pipeline.fit(frame, y).predict(frame)) > 0.99


def test_ties_go_to_the_smoother_model():
    X, y = data(100, 2)
    X[:, 0] = np.where(y == "a", 10, -10)
    search = wm.SVCCV([100, 10], [0.02, 0.01]).fit(X, y)
    assert (search.cv_results_["rank_test_score"] == 1).all()
    assert search.best_params_ == {"C": 10, "gamma": 0.01}


@pytest.mark.parametrize("preprocess", [None, StandardScaler()])
@pytest.mark.parametrize("n_classes", [0, 2])
def test_out_of_fold_values_are_those_of_the_best_candidate(n_classes, preprocess):
    X, y = data(200, n_classes)
    search, model = (wm.SVCCV, wm.SVC) if n_classes else (wm.SVRCV, wm.SVR)
    found = search(CS, GAMMAS, KFold(3), preprocess=preprocess, refit=False, tol=1e-6).fit(X, y)
    expected = []
    for train, test in KFold(3).split(X):
        rows = X if preprocess is None else StandardScaler().fit(X[train]).transform(X)
        fitted = model(**found.best_params_, tol=1e-6).fit(rows[train], y[train])
        expected.append(fitted.expansion_(rows[test]))
    np.testing.assert_array_equal(found.out_of_fold_.rows, np.arange(200))
    np.testing.assert_allclose(found.out_of_fold_.values, np.concatenate(expected), atol=1e-4)


def test_accuracy_on_many_classes_leaves_no_out_of_fold_values():
    assert wm.SVCCV(CS, GAMMAS, refit=False).fit(*data(200, 4)).out_of_fold_ is None


def log_loss_of(decisions, y):
    """Return the mean score of equal folds, each of which is calibrated by itself."""
    classes, codes = np.unique(y, return_inverse=True)
    scores = [
        LogLoss()(PairwiseMargins(margins_of(values, own, len(classes)), own, np.ones(len(own))))
        for values, own in zip(decisions, np.split(codes, len(decisions)), strict=True)
    ]
    return np.mean(scores)


@pytest.mark.parametrize("preprocess", [None, StandardScaler()])
def test_the_log_loss_of_many_classes_is_that_of_separate_fits(preprocess):
    X, y = data(200, 4)
    options = {"scoring": LogLoss(), "preprocess": preprocess, "refit": False, "tol": 1e-6}
    found = wm.SVCCV(CS, GAMMAS, KFold(4), **options).fit(X, y)
    expected = []
    for train, test in KFold(4).split(X):
        rows = X if preprocess is None else StandardScaler().fit(X[train]).transform(X)
        fitted = wm.SVC(**found.best_params_, tol=1e-6).fit(rows[train], y[train])
        expected.append(fitted.expansion_(rows[test]))
    assert found.best_score_ == pytest.approx(log_loss_of(expected, y), 1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_separable_rows_of_large_values_are_not_rescaled(n_classes):
    X, y = data(50, n_classes, 200)
    X = X[:40] * np.geomspace(30, 3e4, 200)
    options = {"cv": KFold(4), "scoring": LogLoss(), "kernel": "linear", "refit": False}
    found = wm.SVCCV([1], **options).fit(X, y[:40])
    expected = [
        wm.SVC(kernel="linear").fit(X[train], y[train]).expansion_(X[test])
        for train, test in KFold(4).split(X)
    ]
    if n_classes == 2:
        np.testing.assert_allclose(found.out_of_fold_.values, np.concatenate(expected), atol=0.01)
    assert found.best_score_ == pytest.approx(log_loss_of(expected, y[:40]), 1e-3)
