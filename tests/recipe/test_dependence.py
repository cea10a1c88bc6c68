"""Related rows change the split, and tables that only look like them do not."""

import numpy as np
import pandas as pd
import pytest

import widemargin as wm

FIXED = {"C": 8.0, "gamma": 0.3, "scale": "standard"}


def scores_of(model):
    by_split = model.summary.scores_by_split
    return {label: scores.metrics[scores.metric] for label, scores in by_split.items()}


def replicates(seed, n_samples=80, spread=0.05):
    rng = np.random.default_rng(seed)
    sample = np.repeat(np.arange(n_samples), 3)
    X = rng.normal(size=(n_samples, 8))[sample] + rng.normal(0, spread, (len(sample), 8))
    return X, rng.integers(2, size=n_samples)[sample]


@pytest.mark.parametrize("shuffled", [False, True])
def test_replicates_without_a_name_are_scored_as_new_samples(shuffled):
    X, y = replicates(0)
    order = np.random.default_rng(0).permutation(len(y)) if shuffled else slice(None)
    model = wm.train(X[order], y[order], **FIXED)
    headline, random = scores_of(model).items()
    assert headline[1] < 0.68
    assert random[0] == "random"
    assert random[1] > 0.9
    assert "overestimates" in model.summary.notes[0]


def test_a_recording_is_scored_on_runs_of_consecutive_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 6)).cumsum(axis=0) + rng.normal(0, 0.7, (600, 6))
    scores = scores_of(wm.train(X, np.arange(600) // 40 % 2, **FIXED | {"gamma": 1.0}))
    assert list(scores) == ["consecutive rows", "random"]
    assert scores["consecutive rows"] < scores["random"] - 0.2


def test_the_new_levels_of_a_category_are_no_headline():
    rng = np.random.default_rng(0)
    make = rng.integers(40, size=480)
    X = pd.DataFrame({"make": [f"m{chr(97 + m // 26)}{chr(97 + m % 26)}" for m in make]})
    X["age"] = rng.uniform(0, 10, 480)
    price = rng.normal(0, 3, 40)[make] - X.age / 5 + rng.normal(0, 0.3, 480)
    scores = scores_of(wm.train(X, price, **FIXED))
    assert list(scores) == ["random", "new make"]
    assert scores["random"] > 0.9
    assert scores["new make"] < 0.3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sorted_by", ["nothing", "feature", "quantity", "class"])
def test_a_sorted_file_of_independent_rows_keeps_the_random_split(sorted_by, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 4))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(0, 0.3, 300)
    keys = {"nothing": np.arange(300), "feature": X[:, 0], "quantity": y, "class": y > 0}
    order = np.argsort(keys[sorted_by], kind="stable")
    model = wm.train(X[order], (y > 0 if sorted_by == "class" else y)[order], **FIXED)
    assert list(scores_of(model)) == ["random"]
    assert model.summary.notes == []


def test_hourly_timestamps_alone_give_a_model_and_a_score():
    hours = pd.date_range("2024-01-01", periods=1000, freq="h")
    load = np.sin(2 * np.pi * hours.hour / 24) + np.random.default_rng(0).normal(0, 0.2, 1000)
    assert next(iter(scores_of(wm.train({"time": hours}, load, kernel="rbf")).values())) > 0.8


def visits(rng, n_patients):
    """Six visits of each patient, who has no id but can be recognised by age and height."""
    patient = np.repeat(np.arange(n_patients), 6)
    age, height = rng.integers(20, 80, n_patients), rng.normal(170, 9, n_patients).round(1)
    X = pd.DataFrame(
        {"age": age[patient], "height": height[patient], "pulse": rng.normal(70, 8, len(patient))}
    )
    return X, (0.6 * age + rng.normal(0, 8, n_patients))[patient] + rng.normal(size=len(patient))


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_repeated_measurement_stands_for_its_subject(shuffled):
    rng = np.random.default_rng(0)
    X, y = visits(rng, 100)
    order = rng.permutation(len(y)) if shuffled else np.arange(len(y))
    model = wm.train(X.iloc[order], y[order])
    assert next(iter(scores_of(model))) == "new height"
    assert model.score(*visits(rng, 500)) > model.summary.scores.interval[0]


@pytest.mark.parametrize("is_sorted", [False, True])
def test_list_prices_keep_the_effects_of_their_products(is_sorted):
    rng = np.random.default_rng(0)
    prices, effects = np.sort(rng.choice(60, 30, replace=False)) + 0.99, rng.normal(size=30)
    products, x = rng.integers(30, size=1400), rng.normal(size=1400)
    if is_sorted:
        products[:900].sort()
    X = pd.DataFrame({"price": prices[products], "x": x})
    y = effects[products] + 0.3 * x + 0.2 * rng.normal(size=1400)
    model = wm.train(X[:900], y[:900])
    assert model.score(X[900:], y[900:]) > 0.9
    assert max(scores_of(model).values()) > 0.9
