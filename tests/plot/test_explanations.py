import numpy as np
import pytest
from sklearn.datasets import load_iris

import widemargin as wm


@pytest.fixture(scope="module")
def iris():
    data = load_iris(as_frame=True)
    return wm.SVC().fit(data.data, data.target_names[data.target]), data.data


def lines(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_influence_bars_add_up_to_the_decision(iris, ax):
    model, X = iris
    result = wm.explain.influence(model, X[68:72])
    bars = wm.plot.influence(result, 2, top=3, ax=ax).artists["bars"].datavalues
    np.testing.assert_array_equal(bars[:3], result.contributions[2, :3])
    assert bars.sum() == pytest.approx(result.decision[2])
    assert lines(ax)[0].startswith(f"row {result.rows[2, 0]} ({result.labels[2, 0]})")
    assert ax.get_title().startswith("Row 70")
    assert ax.get_xlabel().endswith(f"{result.classes[2, 0]} →")


def test_shapley_bars_add_up_to_the_decision(iris, ax):
    model, X = iris
    result = wm.explain.shapley(model, X[:1], X[::10])
    bars = wm.plot.shapley(result, top=2, ax=ax).artists["bars"].datavalues
    assert bars.sum() == pytest.approx(result.decision[0])
    assert lines(ax)[::2] == ["petal length (cm) = 1.4", "2 more"]


def test_many_rows_are_dots_and_groups_have_no_colour(iris, ax):
    model, X = iris
    result = wm.explain.shapley(model, X[::7], X[::10], groups={"petal": [2, 3]})
    petal, sepal, _ = wm.plot.shapley(result, ax=ax).artists["points"]
    np.testing.assert_array_equal(petal.get_offsets()[:, 0], result.values[:, 2])
    assert petal.get_array() is None
    assert sepal.get_array().argmax() == X[lines(ax)[1]][::7].argmax()


def test_importance_is_ranked(iris):
    ranking = wm.explain.importance(*iris)
    drawing = wm.plot.importance(ranking)
    assert lines(drawing.ax) == ranking.to_frame().index.tolist()
    assert drawing.artists["bars"].datavalues.tolist() == sorted(ranking.values, reverse=True)


def test_a_model_in_place_of_an_explanation_is_refused(iris):
    with pytest.raises(TypeError, match=r"result of widemargin\.explain\.influence"):
        wm.plot.influence(*iris)
