from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm

X, y = make_moons(80, noise=0.3, random_state=0)


def test_a_grid_over_a_pipeline(ax):
    grid = {"svc__C": [0.1, 10], "svc__gamma": [0.01, 1, 10]}
    pipeline = make_pipeline(StandardScaler(), wm.SVC())
    search = GridSearchCV(pipeline, grid, cv=2, return_train_score=True).fit(X, y)
    drawing = wm.plot.validation(search, ax=ax)
    tested, trained = (
        search.cv_results_[f"mean_{k}_score"].reshape(2, 3) for k in ("test", "train")
    )
    row, column = divmod(search.best_index_, 3)
    np.testing.assert_array_equal(drawing.artists["scores"].get_array(), tested)
    assert drawing.artists["best"].get_xydata().tolist() == [[column, row]]
    np.testing.assert_array_equal(
        drawing.artists["training"].get_data(), [[0.01, 1, 10], trained[row]]
    )
    np.testing.assert_array_equal(drawing.artists["validation"].get_ydata(), tested[row])


def test_holes_stay_blank_and_a_cell_shows_its_best(ax):
    results = {
        "param_C": [1, 1, 4, 4, 16, 16],
        "param_gamma": [0.1, 0.1, 1.0, 10.0, 10.0, 0.1],
        "param_epsilon": [0.1, 0.2, 0.1, 0.1, 0.1, 0.1],
        "mean_test_score": [0.9, 0.5, 0.7, 0.6, 0.8, np.nan],
    }
    drawn = wm.plot.validation(SimpleNamespace(cv_results_=results), ax=ax).artists
    expected = [[0.9, None, None], [None, 0.7, 0.6], [None, None, 0.8]]
    assert drawn["scores"].get_array().tolist() == expected
    assert drawn["validation"].get_ydata().tolist() == [0.9, 0.7, 0.8]
    assert "training" not in drawn


@pytest.mark.parametrize("grid", [{"C": [0.1, 1, 10]}, {"gamma": [0.1, "auto", "scale"]}])
def test_one_parameter_and_several_scores(grid):
    search = GridSearchCV(wm.SVC(), grid, cv=2, scoring=["f1", "accuracy"], refit="f1").fit(X, y)
    drawing = wm.plot.validation(search)
    assert drawing.axes[1].get_xlabel() == next(iter(grid))
    scores = drawing.artists["validation"].get_ydata()
    np.testing.assert_array_equal(scores, search.cv_results_["mean_test_f1"])
    with pytest.raises(ValueError, match="'f1', 'accuracy'"):
        wm.plot.validation(search, metric="recall")


def test_a_plain_model_is_refused():
    with pytest.raises(TypeError, match="Expected a search"):
        wm.plot.validation(wm.SVC().fit(X, y))


@pytest.mark.parametrize("kind", [wm.SVCCV, wm.SVRCV])
def test_an_automatic_search(ax, kind):
    search = make_pipeline(StandardScaler(), kind()).fit(X, y)
    drawn = wm.plot.validation(search, ax=ax).artists
    (column, row), best = drawn["best"].get_xydata()[0].astype(int), search[-1].best_score_
    assert drawn["scores"].get_array()[row, column] == best
    assert best in drawn["validation"].get_ydata()
    decision = getattr(search, "decision_function", search.predict)(X[:3])
    np.testing.assert_allclose(wm.explain.influence(search, X[:3]).decision, decision)
