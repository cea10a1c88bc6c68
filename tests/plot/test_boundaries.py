"""What `boundary` draws is checked against what the model predicts there."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import widemargin as wm


def vertices(contours):
    return np.concatenate([path.vertices for lines in contours for path in lines.get_paths()])


def as_set(points):
    return set(map(tuple, np.asarray(points).tolist()))


@pytest.mark.parametrize("store", [np.asarray, sp.csr_matrix, np.ndarray.tolist])
def test_lines_lie_on_the_levels_and_support_vectors_are_ringed(ax, store):
    X, y = make_moons(80, noise=0.2, random_state=0)
    model = wm.SVC(C=10).fit(X, y)
    drawn = wm.plot.boundary(model, store(X[::-1]), y[::-1], ax=ax).artists
    assert np.abs(model.decision_function(vertices(drawn["boundary"]))).max() < 2e-3
    on_margins = model.decision_function(vertices(drawn["margins"]))
    assert set(np.round(on_margins, 2)) == {-1, 1}
    assert as_set(drawn["support_vectors"].get_offsets()) == as_set(model.support_vectors_)
    assert as_set(drawn["points"][1].get_offsets()) == as_set(X[y == 1])


@pytest.mark.parametrize("features", [[2, 3], [2]])
def test_multiclass_regions_are_the_predictions_on_a_labelled_slice(ax, features):
    X, y = load_iris(return_X_y=True)
    model = make_pipeline(StandardScaler(), wm.SVC()).fit(X, y)
    drawing = wm.plot.boundary(model, X, y, features=features, at=70, resolution=30, ax=ax)
    corners = drawing.artists["regions"].get_coordinates()
    centres = ((corners[:-1, :-1] + corners[1:, 1:]) / 2).reshape(-1, 2)
    rows = np.tile(X[70], (len(centres), 1))
    rows[:, features] = centres[:, : len(features)]
    assert len(set(model.predict(rows))) > 1
    np.testing.assert_array_equal(
        drawing.artists["regions"].get_array().ravel(), model.predict(rows)
    )
    assert f"Slice with {4 - len(features)} other columns" in ax.get_title()
    assert as_set(drawing.artists["support_vectors"].get_offsets()[:, :1]) == as_set(
        X[model[-1].support_, 2:3]
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_table_is_cut_along_its_most_important_numbers(ax, frame):
    random = np.random.default_rng(0)
    columns = {
        "noise": random.normal(size=151),
        "ward": random.choice(["a", "b"], 151, p=[0.2, 0.8]).tolist(),
        "age": random.integers(20, 80, 151),
        "dose": random.normal(size=151),
    }
    y = 2 * columns["dose"] + (columns["age"] - 50) / 15 > 0
    X = frame(columns)
    steps = make_column_transformer((OneHotEncoder(), ["ward"]), remainder=StandardScaler())
    model = make_pipeline(steps, wm.SVC()).fit(X, y)
    line = vertices(wm.plot.boundary(model, X, y, resolution=80, ax=ax).artists["boundary"])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("dose", "age")
    held = {"noise": np.full(len(line), np.median(columns["noise"])), "ward": ["b"] * len(line)}
    rows = frame(held | {"age": line[:, 1], "dose": line[:, 0]})
    assert np.abs(model.decision_function(rows)).max() < 2e-3
    with pytest.raises(ValueError, match="'ward' does not hold numbers"):
        wm.plot.boundary(model, X, features="ward")


def test_one_feature_has_thresholds():
    X = np.array([[0.0], [1], [3], [4]])
    model = wm.SVC(kernel="linear", C=100).fit(X, [0, 0, 1, 1])
    drawn = wm.plot.boundary(model, X).artists
    np.testing.assert_allclose([line.get_xdata()[0] for line in drawn["boundary"]], [2])
    np.testing.assert_allclose([line.get_xdata()[0] for line in drawn["margins"]], [1, 3])


@pytest.mark.parametrize("model", [wm.SVR(epsilon=0.2), wm.NuSVR(nu=0.3)], ids=repr)
def test_the_tube_holds_every_row_that_is_no_support_vector(ax, model):
    random = np.random.default_rng(0)
    X = random.uniform(0, 6, (60, 1))
    y = np.sin(X[:, 0]) + random.normal(0, 0.2, 60)
    edge = wm.plot.boundary(model.fit(X, y), X, y, ax=ax).artists["tube"].get_paths()[0].vertices
    widths, errors = np.abs(edge[:, 1] - model.predict(edge[:, :1])), np.abs(y - model.predict(X))
    assert np.ptp(widths) < 1e-9
    assert np.delete(errors, model.support_).max() < widths[0] < errors[model.support_].min() + 1e-6


def test_novelty_and_regression_in_two_features(ax):
    X, _ = make_moons(80, noise=0.1, random_state=0)
    detector = wm.OneClassSVM(nu=0.2).fit(X)
    drawn = wm.plot.boundary(detector, X, ax=ax).artists
    assert np.abs(detector.decision_function(vertices(drawn["boundary"]))).max() < 2e-3
    assert not drawn["margins"]
    regressor = wm.SVR().fit(X, X[:, 0])
    drawn = wm.plot.boundary(regressor, X, X[:, 0], resolution=2, ax=ax).artists
    corner = [[ax.get_xlim()[1], ax.get_ylim()[0]]]
    assert drawn["regions"].get_array()[0, 1] == pytest.approx(regressor.predict(corner)[0])


def test_names_and_labels_stay_text(ax):
    X, y = make_moons(40, noise=0.2, random_state=0)
    X, y = pd.DataFrame(X, columns=[r"$\bad{$", "b\nc"]), np.array(["_low", "$5 to $^"])[y]
    legend = wm.plot.boundary(wm.SVC().fit(X, y), X, y, ax=ax).artists["legend"]
    assert [line.get_text().strip() for line in legend.get_texts()[:2]] == [r"\$5 to \$^", "_low"]
    assert ax.get_ylabel() == "b c"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": [0, 1, 2]}, "one column or two"),
        ({"features": "age"}, "'age', which is not a column"),
        ({"at": [1, 2]}, "one row"),
        ({"y": [0, 1]}, "y has 2 values"),
    ],
)
def test_wrong_arguments_are_named(options, message):
    X, y = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match=message):
        wm.plot.boundary(wm.SVC().fit(X, y), X, **options)


def test_a_trained_model_is_drawn_in_the_tables_units(ax):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"row_id": range(80), "dose": random.uniform(0, 600, 80)})
    table["response"] = 900 + 300 * np.sin(table["dose"] / 100) + random.normal(0, 20, 80)
    model = wm.train(table, "response", C=10, gamma=1, scale="standard")
    drawn = wm.plot.boundary(model, table, table["response"], ax=ax).artists
    doses, curve = drawn["curve"].get_data()
    np.testing.assert_allclose(curve, model.predict({"dose": doses}))
    edge = drawn["tube"].get_paths()[0].vertices
    width = abs(edge[0, 1] - model.predict({"dose": edge[:1, 0]})[0])
    ringed = drawn["support_vectors"].get_offsets()
    assert np.abs(ringed[:, 1] - model.predict({"dose": ringed[:, 0].data})).min() == pytest.approx(
        width, rel=0.02
    )


def test_a_slice_that_would_miss_the_boundary_moves_to_a_borderline_row(ax):
    X = np.random.default_rng(0).normal(size=(200, 6))
    y = X[:, 2:].sum(axis=1) > 2
    model = wm.SVC(kernel="linear").fit(X, y)
    line = vertices(wm.plot.boundary(model, X, y, features=[0, 1], ax=ax).artists["boundary"])
    nearest = np.abs(model.decision_function(X)).argmin()
    assert ax.get_title().endswith(f"closest call, row {nearest}")
    rows = np.c_[line, np.tile(X[nearest, 2:], (len(line), 1))]
    assert np.abs(model.decision_function(rows)).max() < 1e-9
