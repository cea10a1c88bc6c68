"""Every kind of model is explained in the user's own terms."""

import numpy as np
import pandas as pd
import pytest
import sklearn.svm

import widemargin as wm


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "patient_id": np.arange(7000, 7120),
            "ward": random.choice(["north", "south", "east"], 120),
            "age": random.integers(20, 80, 120),
            "dose": random.normal(size=120),
            "noise": random.normal(size=120),
        },
        index=[f"p{n}" for n in range(120)],
    )
    return frame, 500 + 100 * frame["dose"] + 2 * frame["age"] + 40 * (frame["ward"] == "east")


def test_a_trained_regression_is_explained_in_the_targets_units(table):
    X, y = table
    y = y.mask(X.index == "p3")  # an unlabelled row shifts the positions of the later ones
    model = wm.train(X, y, C=10, gamma=0.1, scale="standard")
    terms = wm.explain.influence(model, X[:4], top=None)
    np.testing.assert_allclose(
        terms.contributions.sum(axis=1) + terms.intercept, model.predict(X[:4])
    )
    np.testing.assert_allclose(terms.labels, y.to_numpy()[terms.rows])
    shares = wm.explain.shapley(
        model, X[:1], X[:1].assign(ward="east" if X["ward"].iloc[0] != "east" else "north")
    )
    frame = shares.to_frame()
    assert sorted(frame.columns) == ["age", "dose", "noise", "ward"]
    assert frame.loc["p0", "ward"] == pytest.approx(model.predict(X[:1])[0] - shares.base_values[0])
    assert wm.explain.importance(model, X).to_frame().index[0] == "dose"


def test_a_trained_classifier_keeps_its_labels(table):
    X, y = table
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [560, 660])]
    model = wm.train(X, labels, C=10, gamma=0.1, scale="standard")
    terms = wm.explain.influence(model, X[:9], top=3)
    np.testing.assert_array_equal(terms.classes[:, 0], model.predict(X[:9]))
    np.testing.assert_array_equal(terms.labels, labels[terms.rows])
    shares = wm.explain.shapley(model, X[:9], X[:20], classes=terms.classes)
    np.testing.assert_allclose(shares.values.sum(axis=1) + shares.base_values, terms.decision)


def test_imported_and_reloaded_models(table, tmp_path):
    X, y = table[0][["dose", "noise"]].to_numpy(), table[1].to_numpy() / 100
    original = sklearn.svm.SVR().fit(X, y)
    terms = wm.explain.influence(wm.io.from_sklearn(original), X[:3])
    np.testing.assert_allclose(terms.decision, original.predict(X[:3]))
    assert terms.labels is None
    wm.save(wm.SVR().fit(X, y), tmp_path / "model")
    terms = wm.explain.influence(wm.load(tmp_path / "model"), X[:3])
    np.testing.assert_array_equal(terms.labels, y[terms.rows])


@pytest.mark.parametrize("kind", [wm.LandmarkSVC, wm.LandmarkSVR])
def test_landmark_models_are_explained_by_their_landmarks(kind):
    X = np.random.default_rng(0).normal(size=(400, 3))
    y = X[:, 0] + X[:, 1] * X[:, 2]
    y = y > 0 if kind is wm.LandmarkSVC else y
    model = kind(n_landmarks=15, random_state=0).fit(X, y)
    decision = getattr(model, "decision_function", model.predict)(X[:5])
    terms, shares = (
        wm.explain.influence(model, X[:5], top=None),
        wm.explain.shapley(model, X[:5], X),
    )
    assert terms.rows.shape[1] <= 15
    np.testing.assert_array_equal(terms.labels, y[terms.rows])
    np.testing.assert_allclose(terms.contributions.sum(axis=1) + terms.intercept, decision)
    np.testing.assert_allclose(shares.values.sum(axis=1) + shares.base_values, decision)
