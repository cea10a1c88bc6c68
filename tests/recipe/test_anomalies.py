"""Alarms come at the asked rate, and say where the fault is."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import widemargin as wm


def readings(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"pressure": rng.normal(5, 1, n_rows), "wear": rng.lognormal(size=n_rows)})
    X["flow"] = 16 * X.pressure + rng.normal(0, 4, n_rows)
    return X.assign(mode=rng.choice(["idle", "run"], n_rows), errors=0)


@pytest.fixture(scope="module")
def model():
    return wm.train(readings(1500, 0), task="anomaly", false_alarms=0.05)


def test_new_normal_rows_raise_the_asked_share(model):
    new = readings(4000, 1)
    assert type(model) is wm.AutoOneClassSVM
    assert np.mean(model.predict(new) == -1) == pytest.approx(0.05, abs=0.018)
    scores = model.evaluate(new)
    assert scores.metrics["alarm_rate"] == np.mean(model.decision_function(new) < 0)
    assert scores.interval[0] < scores.metrics["alarm_rate"] < scores.interval[1]
    assert model.summary.scores.n_rows == 300
    assert_array_equal(model.predict(new) == -1, model.decision_function(new) < 0)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_share_holds_for_few_wide_rows_and_their_copies(form):
    rng = np.random.default_rng(0)
    X, new = np.split(rng.normal(size=(2300, 25)), [300])
    model = wm.AutoOneClassSVM(false_alarms=0.1).fit(form(np.vstack([X, X])))
    assert np.mean(model.predict(form(new)) == -1) == pytest.approx(0.1, abs=0.045)


def test_the_score_keeps_falling_however_far_out_a_row_is(model):
    far = readings(1, 2).iloc[[0] * 8].assign(flow=[200, 400, 1e3, 1e4, 1e6, 1e12, 1e50, 1e300])
    scores = model.decision_function(far)
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < 0).all()
    assert scores[0] < 0


@pytest.mark.parametrize(("column", "value"), [("wear", 90), ("pressure", -3), ("errors", 50)])
def test_the_column_at_fault_is_named(model, column, value):
    broken = readings(3, 3).assign(**{column: value})
    assert (model.predict(broken) == -1).all()
    for position in range(3):
        assert model.explain(broken, position).columns[0].column == column


def test_a_new_category_is_less_normal_than_a_known_one(model):
    known = readings(50, 4)
    assert (model.score_samples(known.assign(mode="jam")) < model.score_samples(known)).mean() > 0.9


def test_later_days_and_new_entities_are_no_anomalies():
    X = readings(1200, 0).assign(day=pd.date_range("2020-01-01", periods=1200))
    X["user_id"] = np.arange(1200) // 4
    model = wm.AutoOneClassSVM(false_alarms=0.05).fit(X[:800])
    assert np.mean(model.predict(X[800:]) == -1) < 0.12


def test_it_is_saved_whole(model, tmp_path):
    wm.save(model, tmp_path / "model")
    again, new = wm.load(tmp_path / "model"), readings(30, 1)
    assert_allclose(again.decision_function(new), model.decision_function(new))
    assert again.false_alarms == 0.05


@pytest.mark.parametrize("n_rows", [2, 30])
def test_too_few_rows_for_the_share_are_said_to_be(n_rows):
    model = wm.AutoOneClassSVM().fit(readings(n_rows, 0))
    assert f"about 1 in {n_rows + 1}" in model.summary.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"false_alarms": 5}, "between 0 and 1"), ({"C": 1}, "Anomaly detection has no use for C")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        wm.train(readings(30, 0), task="anomaly", **options)


def test_anomalies_among_the_training_rows_are_found():
    X = readings(600, 0)
    X.loc[[5, 50, 500], "flow"] = [300, -100, 170]
    assert {5, 50, 500} <= set(np.flatnonzero(wm.AutoOneClassSVM().fit_predict(X) == -1))
