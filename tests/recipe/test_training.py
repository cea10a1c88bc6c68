"""The recipe from end to end."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn import metrics, svm
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin.io.model_file import objects
from widemargin.io.model_file.archive import decode, encode
from widemargin.recipe import search, training

FIXED = {"C": 4.0, "gamma": 0.2, "scale": "standard"}


def patients(n_rows=200, seed=0):
    """The drug cures at middle doses, except on one ward."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"id": [f"P{i}" for i in range(n_rows)], "dose": rng.uniform(0, 20, n_rows)})
    X["age"] = np.where(rng.random(n_rows) < 0.1, np.nan, rng.uniform(20, 80, n_rows))
    X["ward"] = rng.choice(["north", "south", "east", "west"], n_rows)
    y = np.where((abs(X.dose - 10) < 6) & (X.ward != "west"), "yes", "no")
    return X, pd.Series(y, name="cured")


@pytest.fixture(scope="module")
def model():
    return wm.train(*patients())


def test_the_defaults_learn_a_table(model):
    X, y = patients(seed=1)
    assert np.mean(model.predict(X) == y) == model.score(X, y) > 0.9
    assert model.summary.tuned == ["C", "gamma"]
    assert (model.summary.n_rows, model.summary.scores.n_rows) == (200, 200)
    assert [use.kind for use in model.summary.columns] == ["id", "number", "number", "category"]


def test_the_same_seed_gives_the_same_model_on_any_threads(model):
    again = wm.train(*patients(), n_jobs=1)
    assert again.summary == model.summary
    assert_array_equal(again.estimator.dual_coef_, model.estimator.dual_coef_)


def test_the_held_out_rows_reach_neither_the_preparation_nor_the_search():
    X, y = patients(600)
    first = wm.train(X, y).holdout_
    X.loc[first.test_set.positions, ["age", "ward"]] = [np.nan, "annex"]
    X.loc[first.test_set.positions, "dose"] += 0.5
    second = wm.train(X, y, split="random").holdout_
    assert first.search.best_params_ == second.search.best_params_
    features = (each.state.transformer.transform(X) for each in (first, second))
    assert_array_equal(*features)
    assert_array_equal(first.state.estimator.dual_coef_, second.state.estimator.dual_coef_)


def test_nested_cross_validation_does_not_reward_tuning_on_noise():
    rng = np.random.default_rng(0)
    models = [wm.train(rng.normal(size=(40, 30)), np.arange(40) % 2) for _ in range(6)]
    assert np.mean([model.summary.validation_score for model in models]) > 0.5
    assert np.mean([model.summary.scores.metrics["accuracy"] for model in models]) < 0.58


def test_fixed_choices_give_scikit_learns_model_and_scores():
    rng = np.random.default_rng(0)
    X, X_test = rng.normal(size=(2, 150, 3)) * [1, 50, 0.1]
    y, y_test = (np.sign(rows[:, 0] + rng.normal(0.5, 1, 150)) for rows in (X, X_test))
    model = wm.train(X, y, test=(X_test, y_test), **FIXED)
    scaler = StandardScaler().fit(X)
    reference = svm.SVC(C=4, gamma=0.2).fit(scaler.transform(X), y)
    expected = reference.predict(scaler.transform(X_test))
    decisions = reference.decision_function(scaler.transform(X_test))
    scores = model.summary.scores
    assert_array_equal(model.predict(X_test), expected)
    assert scores.confusion == metrics.confusion_matrix(y_test, expected).tolist()
    assert scores.baseline["accuracy"] == np.mean(y_test == 1)
    assert scores.metrics["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(y_test, decisions), abs=2e-3
    )
    thin = wm.train(sparse.csr_matrix(X), y, test=(X_test, y_test), **FIXED)
    assert thin.summary.scores.confusion == scores.confusion


def test_a_quantity_is_learned_in_any_units():
    X, _ = patients(120)
    y = np.sin(X.dose / 3)
    small, large = wm.train(X, y), wm.train(X, 5e6 + 1e5 * y, metric="r2")
    assert small.summary.scores.metrics["r2"] > 0.9 > 0 >= small.summary.scores.baseline["r2"]
    assert_allclose((large.predict(X) - 5e6) / 1e5, small.predict(X), atol=0.02)


@pytest.mark.parametrize("given", [{}, {"C": 1e-4}, {"C": 1e-4, "gamma": 0.1}])
def test_a_tiny_quantity_is_learned_without_scaling(given):
    dose = patients(120)[0][["dose"]]
    model = wm.train(dose, 1e-5 * np.sin(dose.dose.to_numpy() / 3), scale="none", **given)
    assert model.summary.scores.metrics["r2"] > 0.95


def test_the_target_is_never_among_the_features():
    X, y = patients()
    whole = X.assign(cured=y)
    expected = wm.train(X, y, **FIXED).summary.scores
    for target in (y, y.to_numpy(), "cured"):
        assert wm.train(whole, target, **FIXED).summary.scores == expected
    assert "cured" not in wm.train(whole, y == "yes", **FIXED).feature_sources
    unclear = wm.train(X, X.dose.shift(-1), **FIXED)
    assert "dose" in unclear.feature_sources
    assert "the target's name" in unclear.summary.notes[0]


def test_a_table_for_scoring_may_hold_its_target():
    X, y = patients(seed=1)
    table = X.assign(cured=y)
    for test in (table, (table, "cured")):
        model = wm.train(*patients(), test=test, order=False, **FIXED)
        assert model.summary.scores == model.evaluate(X, y) == model.evaluate(table, "cured")


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_hard_margin_leaves_the_rest_to_be_tuned(kernel):
    X = patients(40)[0][["dose"]]
    y = X.dose.to_numpy() > 10
    model = wm.train(X, y, C=np.inf, kernel=kernel)
    assert (model.estimator.C, model.score(X, y)) == (np.inf, 1)


def test_a_vague_word_is_a_level_if_training_had_it_and_else_missing():
    model = wm.train({"drinks": ["none", None, "daily"] * 9}, [0, 1, 1] * 9, **FIXED)
    assert model.predict({"drinks": ["None", "", "unknown"]}).tolist() == [0, 1, 1]
    assert_array_equal(*model.transform({"drinks": ["", "unknown"]}))


def test_an_unknown_option_is_named():
    with pytest.raises(TypeError, match=r"train has no option 'seed'.*'random_state'"):
        wm.train(*patients(), seed=1)


def test_the_scaling_suits_the_data():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(150, 2))
    y = np.hypot(*signal.T) > 1.2
    faint_noise = np.hstack([signal, 1e-3 * rng.normal(size=(150, 20))])
    assert wm.train(faint_noise, y).transformer.scale == "shared"
    mixed_units = wm.train(signal * [1, 1e4], y)
    assert mixed_units.transformer.scale != "shared"
    assert mixed_units.summary.scores.metrics["accuracy"] > 0.85


@pytest.mark.parametrize(("share", "shift"), [(0.06, 1.5), (0.25, 0.6)])
def test_a_weakly_marked_minority_is_still_found(share, shift):
    rng = np.random.default_rng(0)
    y = rng.random(2400) < share
    X = rng.normal(size=(2400, 2)) + np.outer(y, [shift, 0])
    model = wm.train(X[:400], y[:400], scale="standard")
    assert model.summary.metric == "balanced_accuracy"
    assert model.predict(X[400:])[y[400:]].mean() > 0.4


def test_free_text_is_used_where_it_helps():
    rng = np.random.default_rng(0)
    y = rng.choice(["good", "bad"], 120)
    words = [f"a {label} one w{rng.integers(30)} w{rng.integers(30)}" for label in y]
    for table in ({"review": words}, {"review": words, "stars": rng.normal(size=120)}):
        assert wm.train(table, y, C=10, gamma=0.5).score(table, y) == 1


def test_groups_stop_a_model_from_scoring_by_recognising_them():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(50), 5)
    traits = rng.normal(size=(50, 4))[person] + rng.normal(0, 0.01, (250, 4))
    X = pd.DataFrame(traits).assign(person=person)
    y = rng.integers(2, size=50)[person]
    assert wm.train(X, y, split="random", **FIXED).summary.scores.metrics["accuracy"] > 0.8
    grouped = wm.train(X, y, groups="person", **FIXED)
    assert grouped.summary.scores.metrics["accuracy"] < 0.75
    assert list(grouped.summary.scores_by_split) == ["new person"]


def test_in_time_order_the_latest_rows_are_scored():
    X, y = patients()
    X["seen"] = pd.date_range("2024-01-01", periods=200)[::-1].strftime("%d.%m.%Y")
    assert_array_equal(wm.train(X, y, order="seen", **FIXED).holdout_.test_set.positions, range(40))
    assert_array_equal(
        wm.train(X, y, order=True, **FIXED).holdout_.test_set.positions, range(160, 200)
    )


def test_the_probabilities_of_several_classes_are_calibrated():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=3000)
    X = rng.normal(size=(3000, 3)) + 1.5 * np.eye(3)[y]
    found = wm.train(X[:600], y[:600], probability=True, **FIXED).predict_proba(X[600:])
    assert_allclose(found.sum(axis=1), 1)
    assert np.abs(found - softmax(1.5 * X[600:], axis=1)).mean() < 0.08


def test_scikit_learn_can_score_the_model_and_tell_what_it_offers():
    X, y = patients()
    plain, calibrated = (wm.train(X, y, probability=p, **FIXED) for p in (False, True))
    assert not hasattr(plain, "predict_proba")
    assert is_classifier(plain)
    assert get_scorer("accuracy")(plain, X, y) == pytest.approx(plain.score(X, y))
    assert get_scorer("roc_auc")(calibrated, X, y) > 0.9


def test_float32_labels_come_back_as_they_were():
    X, y = patients()
    y = np.where(y == "yes", 0.1, 0.7).astype(np.float32)
    assert np.mean(wm.train(X, y, **FIXED).predict(X) == y) > 0.8


def test_class_weights_are_given_by_label():
    X, y = patients()
    model = wm.train(X, y, class_weight={"yes": 1e-3}, **FIXED)
    assert set(model.predict(X)) == {"no"}


def test_unlabelled_rows_are_left_out_and_support_rows_still_index_the_input():
    X, y = patients()
    y[:50] = None
    model = wm.train(X.assign(cured=y), "cured", **FIXED)
    assert "50 of 200 rows" in model.summary.notes[0]
    assert_allclose(model.transform(X.iloc[model.support_rows]), model.estimator.support_vectors_)


@pytest.mark.parametrize("n_rows", [2, 3, 5, 11])
def test_a_handful_of_rows_gives_a_model(n_rows):
    X = np.arange(n_rows)[:, None] * 1.5
    model = wm.train(X, X[:, 0] > n_rows / 2)
    assert model.predict(X).dtype == bool
    assert (model.summary.scores is None) == (n_rows < 10)


def test_a_search_with_no_time_gives_a_model_and_no_score_of_its_own(monkeypatch):
    monkeypatch.setattr(search, "time_limit", lambda deadline, fraction: 1e-9)
    model = wm.train(*patients(), max_time=60)
    assert (model.summary.validation_score, model.holdout_.search) == (None, None)
    assert "cut the search short" in model.summary.notes[0]
    assert model.summary.scores.metrics["accuracy"] > 0.7


def test_when_time_runs_out_the_scored_model_is_kept(monkeypatch):
    monkeypatch.setattr(training, "time_limit", lambda _, fraction: 60 if fraction < 1 else 1e-9)
    model = wm.train(*patients(), max_time=60, **FIXED)
    assert model.summary.n_rows == 160
    assert "No time was left" in model.summary.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": -1}, "C must be a positive"),
        ({"gamma": float("nan")}, "gamma must be a positive"),
        ({"folds": 1}, "folds must be"),
        ({"landmarks": False, "n_landmarks": 9}, "exact fit has no landmarks"),
        ({"scale": "minmax"}, "scale must be one of"),
        ({"metric": "r2"}, "classification, which has no use for the metric r2"),
        ({"task": "regression"}, "row 1 has 'yes'"),
        ({"class_weight": {"maybe": 2}}, "class_weight names 'maybe'"),
        ({"columns": {"dose": "float"}}, "cannot be 'float'"),
        ({"groups": "clinic"}, "no column 'clinic'"),
        ({"order": "age"}, "no date or number"),
        ({"test": ({"dose": [1]}, ["no"])}, "In the test data: There is no column 'age'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        wm.train(*patients(), **options)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.ones((0, 2)), [], "no rows"),
        (np.ones(3), [0, 1, 0], "rows and columns"),
        ("patients.csv", "cured", "read_data reads a file"),
        ({"cured": [0, 1]}, "cured", "no column other than the target"),
        (np.eye(3), [0, 1], "3 rows"),
        (np.diag([1, np.inf, 1]), [0, 1, 0], "Row 2 holds infinity"),
        (sparse.csr_array(np.diag([1, 1, np.nan])), [0, 1, 0], "Row 3 holds NaN"),
        ({"t": [f"a{i} b{i} c{i}" for i in range(40)]}, [0, 1] * 20, "no two rows share a word"),
        ({"site": ["a"] * 3}, [0, 1, 0], "No column can be learned from"),
    ],
)
def test_bad_data_is_named(X, y, message):
    with pytest.raises(ValueError, match=message):
        wm.train(X, y)


def test_a_saved_model_is_the_same_estimator(model, tmp_path):
    wm.save(model, tmp_path / "model")
    again = wm.load(tmp_path / "model")
    X, _ = patients(seed=1)
    assert (type(again), again.get_params()) == (wm.AutoSVC, model.get_params())
    assert (again.summary, again.rule) == (model.summary, model.rule)
    assert_array_equal(again.decision_function(X), model.decision_function(X))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("schema",), None),
        (("schema", "columns", 1, "kind"), "ignore"),
        (("schema", "columns", 3, "kind"), "colour"),
        (("encoder", "fill"), np.zeros(7)),
        (("encoder", "flagged"), [9]),
        (("encoder", "scaling", "factor"), np.array([1, np.nan])),
        (("encoder", "scaling", "shift"), [0, 0]),
        (("encoder", "vocabularies", 0, "column"), "dose"),
        (("encoder", "vocabularies", 0, "terms"), ["a", "a", "b", "c"]),
        (("target", "classes"), ["no"]),
        (("target", "task"), "regression"),
        (("summary", "trivial"), 5.0),
        (("background", "indptr"), np.array([0, 10**6])),
        (("rule", "costs"), [1.0, -1.0]),
        (("rule",), None),
        (("support_rows",), np.arange(1)),
    ],
)
def test_damaged_parts_are_refused(model, path, value):
    arrays = {}
    plain = encode(model, arrays, objects.describe)
    place = plain["$object"]["fit"]["parts"]
    if path[0] in ("schema", "encoder"):
        place = place["transformer"]["$object"]["fit"]
    for step in path[:-1]:
        place = place[step]
    assert path[-1] in place
    place[path[-1]] = encode(value, arrays, objects.describe)
    with pytest.raises((ValueError, TypeError)):  # `load` reports both as damage.
        decode(plain, arrays, objects.BUILDERS)
