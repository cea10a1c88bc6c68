"""Every kind of model is explained in the user's own terms."""

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from matplotlib.figure import Figure
from sklearn.datasets import dump_svmlight_file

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


def test_every_form_of_a_table_is_explained_and_drawn_alike(table, tmp_path):
    X, y = table
    y = y.mask(X.index == "p3").rename("cost")
    model = wm.train(X, y, C=10, gamma=0.1, scale="standard")
    X.assign(cost=y).to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)

    def results(X, y):
        boundary = wm.plot.boundary(model, X, y, resolution=5, ax=Figure().subplots())
        return (
            wm.explain.influence(model, X).to_frame()["contribution"],
            wm.explain.importance(model, X).values,
            boundary.artists["regions"].get_array(),
            boundary.artists["points"][0].get_array(),
            wm.plot.mistakes(model, X, y, ax=Figure().subplots()).artists["rows"],
        )

    expected = results(X, y)
    assert len(expected[3]) == len(X) - 1
    assert expected[4][0] == np.nanargmax(np.abs(model.predict(X) - y.to_numpy()))
    for other in (wm.io.read_data(tmp_path / "t.csv"), (X.to_dict("list"), y.tolist())):
        for found, wanted in zip(results(*other), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-9)


@pytest.mark.parametrize("width", [2, 3, 4])
def test_libsvm_rows_of_any_width_are_explained(width, tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 4))
    y = X[:, 0] + X[:, 2]
    dump_svmlight_file(X[:, :3], y, str(tmp_path / "train"), zero_based=False)
    dump_svmlight_file(X[:, :width], y, str(tmp_path / "test"), zero_based=False)
    wm.io.write_libsvm_model(wm.SVR().fit(X[:, :3], y), tmp_path / "model")
    imported = wm.io.read_libsvm_model(tmp_path / "model")
    trained = wm.train(*wm.io.read_data(tmp_path / "train"), C=1, gamma=0.3, scale="none")
    rows, targets = wm.io.read_data(tmp_path / "test")
    for model, given in [(imported, rows), (imported, X[:, :width]), (trained, rows)]:
        shares, predicted = wm.explain.shapley(model, given, given), model.predict(given)
        np.testing.assert_allclose(shares.values.sum(axis=1) + shares.base_values, predicted)
        assert wm.explain.importance(model, given).values.argmax() in (0, 2)
        drawing = wm.plot.mistakes(model, given, targets, ax=Figure().subplots())
        assert drawing.artists["rows"][0] == np.abs(predicted - y).argmax()
    with pytest.raises(TypeError, match=r"pass X\.matrix"):
        wm.SVR().fit(rows, targets)
