"""The five rules of the table model, as properties of generated tables."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import widemargin as wm
from widemargin.recipe.prediction import UNFAMILIAR
from widemargin.tables import Table

QUICK = {"C": 4.0, "gamma": 0.05, "scale": "standard"}
SEEDS = range(6)
COLUMNS = {
    "normal": lambda rng, n: rng.normal(50, 9, n),
    "skewed": lambda rng, n: rng.lognormal(3, 2, n).round(2),
    "counts": lambda rng, n: rng.poisson(0.3, n),
    "gaps": lambda rng, n: np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)),
    "commas": lambda rng, n: [f"{value:.2f}".replace(".", ",") for value in rng.uniform(1, 90, n)],
    "level": lambda rng, n: rng.choice(["red", "green", "blue", None], n, p=[0.6, 0.2, 0.1, 0.1]),
    "tail": lambda rng, n: [f"town {chr(97 + code % 26)}" for code in rng.zipf(1.6, n)],
    "day": lambda rng, n: [f"{day}/03/2024" for day in rng.integers(1, 29, n)],
    "flag": lambda rng, n: rng.random(n) < 0.05,
}
TYPOS = ["1,234.5", "03/25/2024", "Total", '"', "", "1e99", "12 kg", "-"]


def generate(seed, n_rows=500):
    """Return a table of some random kinds of columns, and a quantity or labels."""
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(list(COLUMNS))[:6]
    X = pd.DataFrame({"x": rng.normal(size=n_rows), **{k: COLUMNS[k](rng, n_rows) for k in kinds}})
    y = X.x.to_numpy() + rng.normal(0, 0.5, n_rows)
    return X, y if seed % 2 else np.where(y > 0, "up", "down")


@pytest.fixture(scope="module", params=SEEDS)
def trained(request):
    X, y = generate(request.param)
    return wm.train(X[:200], y[:200], **QUICK), X[:200], X[200:]


def answers(model, *batches):
    """Return each row's number and note."""
    output = Table.concatenate(list(model.predict_batches(batches)))
    numbers = output["score" if model.target.classes else "prediction"]
    return np.asarray(numbers, float), output["note"].to_list()


def test_a_rows_answer_depends_only_on_that_row(trained):
    model, _, new = trained
    rng = np.random.default_rng(0)
    new = new[:60].astype(object).reset_index(drop=True)
    expected, notes = answers(model, new)
    spoiled = new.copy()
    for row in range(0, 60, 4):
        spoiled.iloc[row, rng.integers(new.shape[1])] = rng.choice(TYPOS)
    order = rng.permutation(60)
    shuffled = spoiled.iloc[order]
    found, found_notes = answers(model, shuffled[:1], shuffled[1:23], shuffled[23:])
    assert len(found) == 60
    for place, row in enumerate(order):
        if row % 4:
            assert found[place] == pytest.approx(expected[row], abs=1e-9)
            assert found_notes[place] == notes[row]


def test_no_subset_of_the_training_rows_is_refused_or_marked(trained):
    model, X, _ = trained
    subsets = [X, X.iloc[[0] * 30]]
    for name in X:
        ordered = X.sort_values(name, na_position="first")
        subsets += [ordered[:25], ordered[-25:]]
    for subset in subsets:
        assert not any(answers(model, subset)[1])
        assert len(model.predict(subset)) == len(subset)  # A warning would be an error here.


def test_new_rows_from_the_same_source_are_seldom_marked(trained):
    model, _, new = trained
    notes = answers(model, new)[1]
    assert np.mean([note is not None for note in notes]) < 0.06
    assert notes.count(UNFAMILIAR) <= model.is_unfamiliar(new).sum() <= 0.03 * len(new)


def test_the_marks_do_not_grow_with_the_number_of_columns():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(260, 1000))
    model = wm.train(X[:60], np.arange(60) % 2, C=1, gamma=1e-3, scale="standard")
    assert np.mean([note is not None for note in answers(model, X[60:])[1]]) < 0.08


SUSPICIOUS_VALUES = {
    "years": lambda rng, n: rng.integers(1900, 2030, n),
    "timestamps": lambda rng, n: rng.integers(1.4e9, 1.7e9, n),
    "counter": lambda rng, n: 18 + np.arange(n),
    "shuffled counter": lambda rng, n: 1 + rng.permutation(n),
    "codes": lambda rng, n: rng.integers(40, size=n),
}


@pytest.mark.parametrize("name", ["area", "time", "year", "sensor (NO2)", "index", "patient"])
@pytest.mark.parametrize("values", SUSPICIOUS_VALUES)
def test_a_column_that_helps_is_not_dropped_on_one_sign(name, values):
    rng = np.random.default_rng(0)
    column = SUSPICIOUS_VALUES[values](rng, 150)
    X = pd.DataFrame({name: column, "x": rng.normal(size=150)})
    y = (column - column.mean()) / column.std() + X.x / 2 + rng.normal(0, 0.2, 150)
    model = wm.train(X, y.to_numpy(), **QUICK)
    if (name, values) == ("index", "counter"):  # It has two signs, so a note gives the remedy.
        assert "columns={'index': 'number'}" in model.summary.notes[0]
        return
    assert model.score(X, y) > 0.9
    higher = X.assign(**{name: column.max() + np.ptp(column) // 5})
    with warnings.catch_warnings(action="ignore"):
        assert (model.predict(higher) > model.predict(X.assign(**{name: column.max()}))).all()


def visits(seed, name="patient"):
    """Return rows that tell their subject, whose label has nothing else to do with them."""
    rng = np.random.default_rng(seed)
    subject = rng.permutation(np.repeat(np.arange(50), 6))
    X = pd.DataFrame(rng.normal(size=(50, 3))[subject] + rng.normal(0, 0.2, (300, 3)))
    X[name] = [f"s{chr(97 + each // 26)}{chr(97 + each % 26)}" for each in subject]
    X["seen"] = pd.date_range("2024-01-01", periods=300)
    return X, rng.integers(2, size=50)[subject]


@pytest.mark.parametrize("seed", range(3))
def test_a_split_decides_the_scores_and_never_the_columns(seed):
    X, y = visits(seed)
    splits = [{}, {"split": "random"}, {"groups": "patient"}, {"order": "seen"}, {"order": True}]
    models = [wm.train(X, y, **split, **QUICK) for split in splits]
    for model in models[1:]:
        assert_allclose(model.decision_function(X), models[0].decision_function(X), atol=1e-9)
    scores = {
        name: one.metrics["accuracy"] for name, one in models[0].summary.scores_by_split.items()
    }
    assert scores["new patient"] < 0.7 < 0.9 < scores["random"]


@pytest.mark.parametrize("seed", range(3))
def test_related_rows_are_found_by_their_values_under_any_name(seed):
    found = [wm.train(*visits(seed, name), **QUICK) for name in ("patient", "kuh", "q")]
    scores = [list(model.summary.scores_by_split.values()) for model in found]
    assert len(scores[0]) > 1
    assert scores[0] == scores[1] == scores[2]
