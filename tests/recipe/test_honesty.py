"""The printed score is the one that the next rows get."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.preprocessing import LabelEncoder, normalize

import widemargin as wm

FIXED = {"C": 8.0, "gamma": 0.5, "scale": "standard"}


def printed(model):
    return model.summary.scores.metrics[model.summary.metric]


def headline(model):
    return next(iter(model.summary.scores_by_split))


def noise(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=list("abcd"))
    return X, rng.integers(2, size=n_rows)


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray, sparse.csr_array])
def test_copies_of_rows_do_not_inflate_the_score(form):
    X, y = noise(150)
    rows = np.repeat(np.arange(150), 3)
    model = wm.train(form(X.iloc[rows]), y[rows], C=100, gamma=1.5, scale="standard")
    assert printed(model) < 0.7
    assert "300 of 450 rows repeat" in model.summary.notes[0]
    held_out = model.holdout_.test_set.positions
    assert not set(rows[held_out]) & set(np.delete(rows, held_out))


def test_copies_with_ids_of_their_own_or_later_in_the_file_are_still_copies():
    X, y = noise(100)
    twice = pd.concat([X, X]).assign(id=[f"R{row}" for row in range(200)])
    for order in (None, True):
        model = wm.train(twice, np.tile(y, 2), order=order, C=100, gamma=1.5, scale="standard")
        assert model.summary.scores is None if order else printed(model) < 0.75


def comments(n_rows, seed=0):
    words = np.array([f"w{letter}{other}" for letter in "abcdef" for other in "ghijkl"])
    return [" ".join(row) for row in np.random.default_rng(seed).choice(words, (n_rows, 6))]


def test_copies_with_comments_of_their_own_are_still_copies():
    X, y = noise(120)
    rows = np.repeat(np.arange(120), 3)
    table = X.iloc[rows].assign(comment=comments(len(rows)))
    held_out = wm.train(table, y[rows], **FIXED).holdout_.test_set.positions
    assert not set(rows[held_out]) & set(np.delete(rows, held_out))


def test_texts_that_only_share_a_number_are_no_copies():
    _, y = noise(360)
    table = {"length": np.repeat(np.linspace(0.5, 9.5, 120), 3), "comment": comments(360)}
    assert not any("repeat" in note for note in wm.train(table, y, **FIXED).summary.notes)


def test_rows_that_repeat_by_chance_are_split_freely():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.choice(["p", "q"], 200), "b": rng.choice(["r", "s"], 200)})
    assert printed(wm.train(X, (X.a == "p") ^ (X.b == "r"), **FIXED)) == 1


def visits(name="patient_id", spell=int, n_patients=60, seed=0):
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(n_patients), 6)
    X = pd.DataFrame({name: [spell(1000 + each) for each in patient]})
    X["height"] = rng.normal(size=n_patients)[patient] + rng.normal(0, 0.01, len(X))
    X["weight"] = rng.normal(size=n_patients)[patient] + rng.normal(0, 0.01, len(X))
    return X, rng.integers(2, size=n_patients)[patient]


@pytest.mark.parametrize(
    ("name", "spell"), [("patient_id", int), ("Subject", int), ("mrn", "A{}".format)]
)
def test_an_entity_that_inflates_the_score_is_kept_on_one_side(name, spell):
    X, y = visits(name, spell)
    model = wm.train(X, y, **FIXED)
    assert list(model.summary.scores_by_split) == [f"new {name}", "random"]
    assert printed(model) < 0.8 < model.summary.scores_by_split["random"].metrics["accuracy"]
    assert repr(name) in model.summary.notes[0]
    assert "split='random'" in model.summary.notes[0]
    low, high = model.summary.scores.interval
    assert high - low > 0.2  # It is that of 60 patients. 360 independent rows would give 0.1.


def test_the_user_can_overrule_the_split():
    X, y = visits()
    assert printed(wm.train(X, y, split="random", **FIXED)) > 0.9


def test_a_store_and_an_id_that_does_not_matter_leave_the_split_alone():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"store_id": rng.integers(8, size=300), "x": rng.normal(size=300)})
    X["customer_id"] = rng.integers(100, size=300)
    X["date"] = pd.date_range("2024-01-01", periods=300)
    model = wm.train(X, X.x + 3 * (X.store_id % 2) + rng.normal(0, 0.3, 300), C=4, gamma=0.05)
    assert list(model.summary.scores_by_split) == ["random"]
    assert "store_id" in model.feature_sources
    assert printed(model) > 0.8


def test_a_random_walk_is_scored_on_later_days():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"date": pd.date_range("2022-01-01", periods=400)})
    walk = rng.normal(size=400).cumsum()
    shuffled = rng.permutation(400)
    model = wm.train(X.iloc[shuffled], walk[shuffled], **FIXED)
    assert model.summary.scored_on == "held-out later rows"
    assert shuffled[model.holdout_.test_set.positions].min() == 320
    assert printed(model) < 0.1


@pytest.mark.parametrize("times", [1.7e12 + 6e4 * np.arange(300), 1960 + np.arange(300) // 5])
def test_a_time_is_known_by_its_values_under_any_name(times):
    walk = np.random.default_rng(0).normal(size=300).cumsum()
    assert wm.train({"czas": times}, walk, **FIXED).summary.scored_on == "held-out later rows"


@pytest.mark.parametrize(
    ("spell", "order"), [(lambda days: days, None), (lambda days: days.year, "when")]
)
def test_the_passing_of_time_does_not_spoil_later_predictions(spell, order):
    X, _ = noise(200)
    days = pd.date_range("2018-01-01", periods=200, freq="W")
    y = X.a * X.b > 0
    model = wm.train(X[["a", "b"]].assign(when=spell(days)), y, order=order, **FIXED)
    assert model.score(X.assign(when=spell(days + pd.Timedelta(weeks=520))), y) > 0.8


def test_an_entity_or_a_time_may_be_the_index_of_a_frame():
    X, y = visits()
    model = wm.train(X.set_index("patient_id"), y, **FIXED)
    assert headline(model).startswith("new ")
    walks = noise(300)[0].cumsum().set_index(pd.date_range("2022-01-01", periods=300))
    assert wm.train(walks, "a", **FIXED).summary.scored_on == "held-out later rows"


def test_a_real_trend_stays_a_feature():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"date": pd.date_range("2022-01-01", periods=360), "x": rng.normal(size=360)})
    y = np.arange(360) / 40 + X.x + rng.normal(0, 0.1, 360)
    model = wm.train(X[:300], y[:300], scale="standard")
    assert model.score(X[300:], y[300:]) > 0.7


def species(n_rows=90):
    X, _ = noise(n_rows)
    return X, pd.Series(np.resize(["owl", "wren", "tit"], n_rows), name="bird")


@pytest.mark.parametrize(
    "spell",
    [
        lambda y: y,
        lambda y: y.to_numpy(),
        lambda y: LabelEncoder().fit_transform(y),
        lambda y: y.astype("category").cat.codes,
        lambda y: y.str.upper().tolist(),
    ],
)
def test_the_target_is_left_out_in_any_spelling(spell):
    X, y = species()
    X = X.assign(bird=y, code=y.map({"owl": 7, "wren": 2, "tit": 4}), letter=y.str[0])
    model = wm.train(X, spell(y), **FIXED)
    assert set(model.feature_sources) == set("abcd")
    assert printed(model) < 0.7


def test_a_quantity_is_left_out_in_other_units_unless_declared():
    X, _ = noise(60)
    price = np.exp(np.random.default_rng(1).normal(10, 1, 60))
    X = X.assign(cents=100 * price, logarithm=np.log(price))
    assert set(wm.train(X, price, **FIXED).feature_sources) == set("abcd")
    assert "cents" in wm.train(X, price, columns={"cents": "number"}, **FIXED).feature_sources


@pytest.mark.parametrize("drop_first", [False, True])
def test_a_one_hot_copy_of_the_classes_is_left_out_but_one_telling_flag_is_not(drop_first):
    X, y = species()
    with_copy = X.join(pd.get_dummies(y, drop_first=drop_first))
    assert set(wm.train(with_copy, y, **FIXED).feature_sources) == set("abcd")
    assert "nocturnal" in wm.train(X.assign(nocturnal=y == "owl"), y, **FIXED).feature_sources


def test_a_column_in_the_order_of_a_long_tailed_quantity_is_named():
    price = np.random.default_rng(1).lognormal(10, 2, 100)
    model = wm.train(noise(100)[0].assign(root=np.sqrt(price)), price, **FIXED)
    assert "'root' alone predicts" in model.summary.notes[0]


def test_a_flag_that_repeats_the_labels_is_left_out_with_a_note_unless_declared():
    X, y = noise(80)
    X["is_spam"] = y == 1
    for labels in (y, np.where(y, "spam", "ham")):
        model = wm.train(X, labels, **FIXED)
        assert "is_spam" not in model.feature_sources
        assert "columns={'is_spam': 'category'}" in model.summary.notes[0]
    assert printed(wm.train(X, y, columns={"is_spam": "category"}, **FIXED)) > 0.9


@pytest.mark.parametrize("leak", ["amount", "gap", "level"])
def test_a_column_that_alone_predicts_is_named(leak):
    X, y = noise(200)
    rng = np.random.default_rng(1)
    X["refund"] = {
        "amount": y * rng.uniform(5, 90, 200),
        "gap": np.where(y, rng.normal(size=200), np.nan),
        "level": np.where(y, rng.choice(["lost", "late"], 200), "kept"),
    }[leak]
    (note,) = wm.train(X, y, **FIXED).summary.notes
    assert note.startswith("'refund' alone predicts")
    assert wm.train(X.drop(columns="refund"), y, **FIXED).summary.notes == []


def test_rows_of_unit_length_are_not_rescaled():
    counts = np.random.default_rng(0).poisson(2 / np.arange(1, 61), (100, 60)) + np.eye(1, 60)
    X = sparse.csr_array(normalize(counts))
    model = wm.train(X, counts[:, 1] > 0, C=1, gamma=1)
    assert (model.transform(X) != X).nnz == 0


def test_training_in_threads_leaves_the_warning_filters_alone():
    X, y = noise(60)
    y[:2] = 2  # A class that some folds lack is what scikit-learn's tools warn of.

    def train(seed):
        return wm.train(X, y, probability=True, random_state=seed, **FIXED)

    train(0)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(train, range(8)))
    assert warnings.filters == filters


def test_an_id_is_refused_as_the_target_of_an_evaluation():
    model = wm.train(*noise(40), **FIXED)
    with pytest.raises(ValueError, match="none of the model's classes"):
        model.evaluate(noise(600)[0], [f"P{row}" for row in range(600)])


def test_the_target_is_left_out_of_a_matrix_too():
    X, y = noise(80)
    for target in (y, np.random.default_rng(1).normal(size=80)):
        model = wm.train(np.column_stack([X, target]), target, **FIXED)
        assert printed(model) < 0.75
        assert "'column5' is the target" in model.summary.notes[0]


@pytest.mark.parametrize("seed", range(3))
def test_a_date_that_does_not_matter_leaves_the_split_alone(seed):
    X, _ = noise(400, seed)
    y = X.a + np.random.default_rng(9).normal(size=400)
    model = wm.train(X.assign(date=pd.date_range("2024-01-01", periods=400)), y, **FIXED)
    assert list(model.summary.scores_by_split) == ["random"]


def test_a_category_that_is_mostly_missing_is_no_entity():
    X, y = noise(400)
    X["outcome"] = np.where(np.arange(400) < 280, None, np.where(y, "success", "failure"))
    assert "outcome" in wm.train(X, y, **FIXED).feature_sources


@pytest.mark.parametrize("spell", [int, lambda number: number**2 * 7919 % 9_000_001])
def test_an_entity_is_known_by_its_values_in_a_shuffled_table(spell):
    X, y = visits("household", spell)
    order = np.random.default_rng(0).permutation(len(y))
    model = wm.train(X.iloc[order], y[order], **FIXED)
    assert headline(model).startswith("new ")


def test_a_measurement_is_no_entity_for_a_word_in_its_name():
    rng = np.random.default_rng(0)
    price = rng.integers(40, size=300)
    model = wm.train({"unit_price": price, "x": rng.normal(size=300)}, np.sin(price / 2), **FIXED)
    assert list(model.summary.scores_by_split) == ["random"]
    assert "unit_price" in model.feature_sources


def stepped(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (n_rows, 5))
    y = np.sin(X[:, 0]) + (X[:, 1] > 6) + X[:, 2] / 4 + 0.1 * rng.normal(size=n_rows)
    return X, y


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("kernel", "column"), [("auto", 1), ("auto", 4), ("rbf", 1)])
def test_a_mistyped_number_in_a_held_out_row_does_not_spoil_the_final_model(form, kernel, column):
    (X, y), (fresh, truth) = stepped(300, 0), stepped(1000, 1)
    clean = wm.train(form(X), y, kernel=kernel)
    X[clean.holdout_.test_set.positions[0], column] = 9999
    model = wm.train(form(X), y, kernel=kernel)
    assert model.summary.n_rows == 300
    assert model.score(form(fresh), truth) > clean.score(form(fresh), truth) - 0.02


@pytest.mark.parametrize("seed", range(4))
def test_a_mistyped_number_in_a_later_row_gets_no_wild_prediction(seed):
    X, y = stepped(300, seed)
    later = X[:100].copy()
    later[range(5), range(5)] = 9999
    assert np.abs(wm.train(X, y).predict(later) - y.mean()).max() < 10 * np.ptp(y)


def test_columns_of_ranks_are_not_selected_by_the_target():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({f"gene{j}": rng.permutation(80) + 1 for j in range(600)})
    X["age"] = rng.normal(size=80)
    model = wm.train(X, rng.integers(2, size=80), C=1, kernel="linear", scale="standard")
    assert model.summary.n_features == 601
    assert model.summary.scores.interval[0] < 0.5


def test_a_split_that_was_scored_on_a_sample_can_give_the_headline(monkeypatch):
    monkeypatch.setattr("widemargin.recipe.training.OTHER_SPLIT_ROWS", 2500)
    rng = np.random.default_rng(0)
    sites, times = rng.integers(150, size=3000), np.sort(rng.random(3000))
    positions = rng.normal(size=(150, 3))[sites] + 0.02 * rng.normal(size=(3000, 3))
    X = pd.DataFrame(positions, columns=list("abc")).assign(
        site=[f"s{site}" for site in sites],
        when=pd.Timestamp("2020-01-01") + pd.to_timedelta((1000 * times).astype(int), "D"),
    )
    y = rng.normal(size=150)[sites] + 4 * (times > 0.85) + 0.1 * rng.normal(size=3000)
    model = wm.train(X, y, C=1, gamma=0.3, epsilon=0.3, scale="standard", n_permutations=3)
    assert list(model.summary.scores_by_split)[:2] == ["later rows", "new site"]
    assert 0 < model.summary.p_value <= 1
