"""Later input is held against training: a changed column stops the run, and a cell is marked."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import PartialDependenceDisplay, permutation_importance
from sklearn.model_selection import KFold, cross_val_score

import widemargin as wm
from widemargin.tables import Table, UnfamiliarInputError, UnfamiliarInputWarning

FIXED = {"C": 1, "gamma": 0.1, "scale": "standard", "split": "random"}


def customers(seed, n_rows):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "pay": rng.lognormal(7, 1.5, n_rows).round(2),
            "debt": rng.lognormal(6, 1, n_rows) * (rng.random(n_rows) < 0.25),
            "height": rng.normal(170, 9, n_rows),
            "score": np.where(rng.random(n_rows) < 0.7, np.nan, rng.normal(size=n_rows)),
            "year": rng.integers(2018, 2022, n_rows),
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(0, 99, n_rows), "D"),
            "town": rng.choice(["Ayr", "Bath", "Cork"], n_rows),
            "street": [f"s{code}" for code in rng.zipf(1.5, n_rows) % 150],
            "rent": rng.lognormal(7, 0.5, n_rows),
        }
    )


@pytest.fixture(scope="module")
def model():
    X = customers(0, 400)
    return wm.train(X, np.log(X["pay"]) + X["height"] / 9, **FIXED)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("rent", lambda rent: rent * 100),
        ("rent", lambda rent: rent / 1000),
        ("rent", lambda rent: 0),
        ("height", lambda height: np.nan),
        ("height", lambda height: "tall"),
        ("town", lambda town: None),
        ("joined", lambda joined: None),
    ],
)
def test_a_changed_column_stops_the_run_and_is_named(model, name, change):
    X = customers(1, 100)
    X[name] = change(X[name])
    with pytest.raises(UnfamiliarInputError, match=f"^Column '{name}'.*check_input=False"):
        model.predict(X)
    with pytest.raises(UnfamiliarInputError):
        list(model.predict_batches([X[:50], X[50:]]))
    lenient = copy(model).set_params(check_input=False)
    assert len(lenient.predict(X)) == 100


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("pay", lambda pay: pay * 100),
        ("debt", lambda debt: debt * 100),
        ("height", lambda height: height / 2.54),
        ("town", lambda town: town + "shire"),
    ],
)
def test_a_column_that_may_be_changed_gets_a_warning(model, name, change):
    """Most pays in cents are within the range of the training rows, whose tail is long."""
    X = customers(1, 100)
    with pytest.warns(UnfamiliarInputWarning, match=f"^Column '{name}'"):
        assert len(model.predict(X.assign(**{name: change(X[name])}))) == 100


def test_every_caller_is_stopped_alike():
    X = customers(0, 200)
    model = FrozenEstimator(wm.train(X, X["height"] > 170, **FIXED))
    calibrated = CalibratedClassifierCV(model).fit(X, X["height"] > 170)
    with pytest.raises(UnfamiliarInputError, match="'rent'"):
        calibrated.predict(X.assign(rent=100 * X["rent"]))


def test_fresh_rows_and_later_times_pass(model):
    for seed in range(1, 60):
        X = customers(seed, 20)
        X["joined"] += pd.Timedelta(days=2000)
        assert np.isfinite(model.predict(X)).all()


def test_a_column_is_checked_on_the_whole_file_and_not_on_a_batch(model):
    batches = [customers(1, 30).assign(town="Derry"), customers(2, 100)]
    assert sum(map(len, model.predict_batches(batches))) == 130


def test_single_cells_are_scored_and_marked_on_their_rows(model):
    X = customers(0, 400)[:30].astype({"pay": object}).assign(street="s1")
    X.loc[3, "pay"], X.loc[5, "height"], X.loc[8, "town"] = "refused", 1.7, "Derry"
    X.loc[9, "height"] = np.nan
    output = Table.concatenate(list(model.predict_batches([X])))
    assert {line: note for line, _, note in output.rows() if note} == {
        4: "pay cannot be read and counts as missing",
        6: "height is far outside the training range",
        9: "town has a value that training did not learn",
        10: "height is missing",
    }
    with pytest.warns(UnfamiliarInputWarning, match="'refused' in row 4"):
        assert model.predict(X).tolist() == output["prediction"].to_list()
    with pytest.warns(UnfamiliarInputWarning, match="'height' is far outside"):
        model.predict(X[5:6])


@pytest.mark.filterwarnings("ignore::widemargin.tables.UnfamiliarInputWarning")
def test_the_tools_of_scikit_learn_are_not_stopped(model):
    X = customers(1, 120).sort_values("town")
    y = X["height"]
    scores = cross_val_score(wm.AutoSVR(**FIXED), X, y, cv=KFold(3), error_score="raise")
    assert np.isfinite(scores).all()
    whole_range = {"percentiles": (0, 1), "grid_resolution": 4}
    shown = PartialDependenceDisplay.from_estimator(model, X, ["pay"], **whole_range)
    assert np.ptp(shown.pd_results[0].average) > 0
    found = permutation_importance(model, X, model.predict(X), n_repeats=1, random_state=0)
    assert found.importances_mean[2] > 0


def test_the_profile_is_saved(model, tmp_path):
    wm.save(model, tmp_path / "m.wm")
    with pytest.raises(UnfamiliarInputError, match="'height'"):
        wm.load(tmp_path / "m.wm").predict(customers(1, 20).assign(height=1.7))
