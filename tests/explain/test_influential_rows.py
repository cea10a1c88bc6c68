"""Influence against the decision function written out term by term."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.svm
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin.explain import influence


@pytest.fixture
def data():
    X = np.random.default_rng(0).normal(size=(200, 4))
    return X, X[:, 0] * X[:, 1] + X[:, 2]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("kind", [wm.SVC, wm.NuSVC, wm.SVR, wm.NuSVR, wm.OneClassSVM])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_matrix])
def test_lists_the_largest_terms(data, kind, store, monkeypatch):
    monkeypatch.setattr("widemargin.explain.influential_rows.TILE_VALUES", 1)
    X, target = data
    y = target if "SVR" in kind.__name__ else np.where(target > 0, "high", "low")
    model = kind(gamma=0.4).fit(store(X), y)
    result = influence(model, store(X + 0.1), top=7)

    similarities = rbf_kernel(X + 0.1, X[model.support_], gamma=0.4)
    terms = similarities * sp.csr_array(model.dual_coef_).toarray()
    order = np.argsort(-np.abs(terms), axis=1)[:, :7]
    np.testing.assert_array_equal(result.rows, model.support_[order])
    assert_close(result.contributions, np.take_along_axis(terms, order, axis=1))
    assert_close(result.similarities, np.take_along_axis(similarities, order, axis=1))
    assert_close(result.decision, getattr(model, "decision_function", model.predict)(X + 0.1))
    assert_close(result.contributions.sum(axis=1) + result.rest, terms.sum(axis=1))
    if kind is wm.OneClassSVM:
        assert result.labels is None
    else:
        np.testing.assert_array_equal(result.labels, y[result.rows])


@pytest.mark.parametrize(
    "kernel",
    ["linear", "poly", "precomputed", wm.kernels.Matern(), rbf_kernel],
    ids=lambda kernel: getattr(kernel, "__name__", str(kernel)),
)
def test_all_the_terms_add_up_with_any_kernel(data, kernel):
    X, target = data
    X = rbf_kernel(X) if kernel == "precomputed" else X
    model = wm.SVC(kernel=kernel).fit(X, target > 0)
    result = influence(model, X[:9], top=None)
    assert sorted(result.rows[0]) == sorted(model.support_)
    assert_close(
        result.contributions.sum(axis=1) + result.intercept, model.decision_function(X[:9])
    )


@pytest.mark.parametrize("break_ties", [False, True])
def test_multiclass_sets_the_prediction_against_the_runner_up(break_ties):
    X, y = load_digits(return_X_y=True)
    model = wm.SVC(break_ties=break_ties).fit(X[:300], y[:300])
    rows = np.random.default_rng(0).permuted(X[300:500], axis=0)  # some votes are tied
    result = influence(model, rows, top=None)
    predicted, scores = model.predict(rows), model.decision_function(rows)
    scores[np.arange(200), predicted] = -np.inf
    np.testing.assert_array_equal(result.classes, np.c_[predicted, scores.argmax(axis=1)])

    decisions = model.set_params(decision_function_shape="ovo").decision_function(rows)
    pairs = list(itertools.combinations(range(10), 2))
    for at, (first, second) in enumerate(result.classes):
        value = decisions[at, pairs.index((min(first, second), max(first, second)))]
        total = result.contributions[at].sum() + result.intercept[at]
        assert_close(total, value if first < second else -value)
        listed = result.rows[at] >= 0
        sides = np.where(result.contributions[at, listed] > 0, first, second)
        np.testing.assert_array_equal(y[result.rows[at, listed]], sides)
        np.testing.assert_array_equal(result.labels[at, listed], sides)
    assert len(result.to_frame()) == (result.rows >= 0).sum() < result.rows.size


def test_chosen_classes(data):
    X, target = data
    model = wm.SVC().fit(X, np.where(target > 0, "yes", "no"))
    decision = model.decision_function(X[:2])
    assert influence(model, X[:2]).classes.tolist() == [["yes", "no"]] * 2
    assert_close(influence(model, X[:2], classes=("no", "yes")).decision, -decision)
    by_row = influence(model, X[:2], classes=[["yes", "no"], ["no", "yes"]])
    assert_close(by_row.decision, decision * [1, -1])
    for classes, message in [
        (("yes", "maybe"), "'maybe' is not one of"),
        (("yes", "yes"), "against itself"),
        ("yes", "two labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            influence(model, X[:2], classes=classes)


def test_keeps_the_index_through_a_search_and_a_pipeline(data):
    X, target = data
    frame = pd.DataFrame(X, columns=list("abcd"), index=[f"row {n}" for n in range(200)])
    search = GridSearchCV(wm.SVR(), {"C": [1, 2]}, cv=2)
    model = Pipeline([("scale", StandardScaler()), ("no", "passthrough"), ("svm", search)])
    result = influence(model.fit(frame, target), frame[5:7], top=2)
    assert_close(result.decision, model.predict(frame[5:7]))
    table = result.to_frame(frame.index)
    assert table.index.tolist() == ["row 5", "row 5", "row 6", "row 6"]
    assert_close(table["label"], pd.Series(target, frame.index)[table["training_row"]])


def test_a_model_without_support_vectors_lists_nothing(data):
    X, target = data
    with pytest.warns(UserWarning, match="the model is a constant"):
        model = wm.SVR(epsilon=100).fit(X, target)
    result = influence(model, X[:3])
    assert result.rows.shape == (3, 0)
    assert_close(result.intercept, model.predict(X[:3]))


def test_wrong_arguments_are_named(data):
    X, target = data
    model = wm.SVR().fit(X, target)
    with pytest.raises(NotFittedError):
        influence(wm.SVC(), X)
    with pytest.raises(TypeError, match="from_sklearn"):
        influence(sklearn.svm.SVR().fit(X, target), X)
    with pytest.raises(ValueError, match="3 features"):
        influence(model, X[:, :3])
    with pytest.raises(ValueError, match="top"):
        influence(model, X, top=0)
    with pytest.raises(ValueError, match="only to classifiers"):
        influence(model, X, classes=(0, 1))
