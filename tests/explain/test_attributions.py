"""Shapley values against the sum over all subsets."""

import itertools
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler

import widemargin as wm
from widemargin.explain import UnsupportedKernelError, closed_forms, shapley
from widemargin.kernels import RBF, Chi2, Laplacian, Linear, Matern, Periodic


def brute_force(function, X, background, groups=None):
    """The definition, for arrays or data frames. `groups` lists each group's columns."""
    groups = groups or [[column] for column in range(X.shape[1])]
    d = len(groups)
    subsets = list(itertools.product([False, True], repeat=d))
    masks = np.zeros((len(subsets), X.shape[1]), bool)
    for group, columns in enumerate(groups):
        masks[:, columns] = np.array(subsets)[:, [group]]
    values = np.zeros((len(X), d))
    for at, row in enumerate(np.asarray(X)):
        mixed = np.where(masks[:, None], row, np.asarray(background)).reshape(-1, X.shape[1])
        if isinstance(X, pd.DataFrame):
            mixed = pd.DataFrame(mixed, columns=X.columns).astype(X.dtypes)
        means = function(mixed).reshape(len(subsets), -1).mean(axis=1)
        worth = dict(zip(subsets, means, strict=True))
        for subset, group in itertools.product(subsets, range(d)):
            if not subset[group]:
                joined = (*subset[:group], True, *subset[group + 1 :])
                weight = 1 / (d * math.comb(d - 1, sum(subset)))
                values[at, group] += weight * (worth[joined] - worth[subset])
    assert np.abs(values).max() > 1e-2
    return values


def assert_close(actual, expected, atol=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


@pytest.fixture(params=["quadrature", "subsets"])
def method(request, monkeypatch):
    """Make one of the two methods free, so that it is taken wherever it applies."""
    free = "_quadrature_cost" if request.param == "quadrature" else "_subset_cost"
    monkeypatch.setattr(closed_forms, free, lambda *_: 1)


@pytest.fixture
def data():
    X = np.random.default_rng(0).uniform(0, 2, (150, 8))
    return X, X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]) - 1


@pytest.mark.parametrize(
    "kernel",
    [
        RBF(0.3),
        RBF(20.0).with_length_scale([1, 2, 3, 4, 50, 60, 70, 80]),
        Laplacian(0.2),
        wm.kernels.Warped(RBF(0.3) + Laplacian(0.2), [2], [[0.5, 1.0]], [[0.1, 3.0, 1.0]]),
        Chi2(0.5),
        Periodic(0.4, period=3.0),
        Linear(),
        wm.kernels.Polynomial(degree=1, gamma=0.3, coef0=2.0),
        RBF(0.3) + 0.5 * Linear().on([0, 5]),
        (RBF(0.5).on([0, 1, 2]) + 2 * Laplacian(0.1)) * Periodic(0.3).on([2, 7]),
    ],
    ids=repr,
)
def test_equals_the_sum_over_subsets_at_eight_features(data, kernel, method):
    X, target = data
    model = wm.SVC(kernel=kernel, C=5).fit(X, target > 0)
    result = shapley(model, X[:3], X[2:9])
    assert_close(result.values, brute_force(model.decision_function, X[:3], X[2:9]))
    assert_close(result.base_values, model.decision_function(X[2:9]).mean())
    assert_close(result.decision, model.decision_function(X[:3]))


@pytest.mark.parametrize("model", [wm.NuSVC(), wm.SVR(), wm.NuSVR(), wm.OneClassSVM()], ids=repr)
def test_every_estimator(data, model):
    X, target = data
    model.fit(X, target > 0 if isinstance(model, wm.NuSVC) else target)
    function = getattr(model, "decision_function", model.predict)
    assert_close(shapley(model, X[:2], X[5:9]).values, brute_force(function, X[:2], X[5:9]))


def test_multiclass_explains_each_row_by_its_own_pair(data):
    X, target = data
    y = np.array(list("abcd"))[np.digitize(target, [-0.5, 0, 1])]
    model = wm.SVC(decision_function_shape="ovo").fit(X, y)
    result = shapley(model, X[:8], X[10:13])
    np.testing.assert_array_equal(result.classes[:, 0], model.predict(X[:8]))
    assert len(np.unique(result.classes, axis=0)) > 2
    pairs = list(itertools.combinations("abcd", 2))
    for at, (first, second) in enumerate(result.classes):
        pair, sign = pairs.index(tuple(sorted([first, second]))), 1 if first < second else -1
        expected = brute_force(
            lambda Z, pair=pair: model.decision_function(Z)[:, pair], X[[at]], X[10:13]
        )
        assert_close(result.values[at], sign * expected[0])
    assert_close(result.values.sum(axis=1) + result.base_values, result.decision)


@pytest.mark.parametrize("kernel", ["rbf", "linear", Laplacian(0.3), Chi2(0.3)], ids=repr)
def test_sparse_rows_and_columns_that_are_zero_throughout(data, kernel, method):
    X, target = data
    X = X * (np.random.default_rng(1).random(X.shape) < 0.5)
    X[:6, [1, 4]] = 0
    for store in (np.asarray, sp.csr_matrix):
        model = wm.SVR(kernel=kernel).fit(store(X), target)
        expected = brute_force(model.predict, X[:2], X[2:6])
        for rows, others in [(sp.csr_array(X[:2]), X[2:6]), (X[:2], sp.coo_matrix(X[2:6]))]:
            assert_close(shapley(model, rows, others).values, expected)
    assert not shapley(model, np.zeros((1, 8)), np.zeros((2, 8))).values.any()


@pytest.mark.parametrize("gamma", [0.002, 0.02, 0.2, 2.0])
def test_few_nodes_reach_the_tolerance_in_high_dimension(gamma, monkeypatch):
    X = np.random.default_rng(0).normal(size=(120, 90))
    model = wm.SVR(kernel=RBF(gamma) + 1e-3 * Linear(), C=100).fit(X, X[:, 0] * X[:, 1])
    rows, background = np.r_[X[:2], 3 * X[2:3]], X[1:6]
    result = shapley(model, rows, background)
    assert_close(result.values.sum(axis=1) + result.base_values, result.decision, 1e-8)
    nodes, weights = np.polynomial.legendre.leggauss(45)
    exact = np.array([0, 45]), (nodes + 1) / 2, weights / 2
    monkeypatch.setattr(closed_forms, "_rules", lambda _: exact)
    assert_close(result.values, shapley(model, rows, background).values, 1e-8)


@pytest.mark.parametrize("n_columns", [1, 2, 3, 7, 13])
def test_the_two_methods_agree_on_many_rows(n_columns, monkeypatch):
    X = np.random.default_rng(0).normal(size=(600, n_columns))
    X[:560, 0] = 1  # The column is constant in the background, and varies in some rows.
    model = wm.SVR().fit(X[-60:], np.sin(X[-60:]).sum(axis=1))
    together = shapley(model, X, X[:35]).values
    assert not together[:560, 0].any()
    monkeypatch.setattr(closed_forms, "MAX_SUBSET_GROUPS", 0)
    assert_close(together[::7], shapley(model, X[::7], X[:35]).values, 1e-8)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_centres_that_share_their_levels(store, method):
    random = np.random.default_rng(0)
    levels = np.eye(3)[random.choice(3, 200, p=[0.8, 0.19, 0.01])]
    X = np.c_[random.normal(size=(200, 3)), levels, random.integers(2, size=200)]
    model = wm.SVR(kernel=RBF(0.4) + Laplacian(0.1)).fit(store(X), np.sin(X @ np.arange(7)))
    found = shapley(model, store(X[:3]), store(X[3:9]), groups=list("abcddde"))
    groups = [[0], [1], [2], [3, 4, 5], [6]]
    assert_close(found.values, brute_force(model.predict, X[:3], X[3:9], groups))


def test_batches_and_threads_change_nothing(data, monkeypatch, method):
    X, target = data
    whole = shapley(wm.SVR().fit(X, target), X[:40], X[:70]).values
    monkeypatch.setattr(closed_forms, "TASK_OPERATIONS", 1)
    one, three = (shapley(wm.SVR(n_jobs=n).fit(X, target), X[:40], X[:70]).values for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    assert_close(one, whole)
    assert_close(one[39:], brute_force(wm.SVR().fit(X, target).predict, X[39:40], X[:70]))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_column_of_timestamps_changes_nothing(data, kernel, method):
    X, target = data
    X[:, 0] = np.round(X[:, 0] * 8) / 8
    shifted = X + 1.7e9 * (np.arange(8) == 0)
    plain, far = (
        shapley(wm.SVR(kernel=kernel, gamma=0.3).fit(Z, target), Z[:3], Z[3:9]).values
        for Z in (X, shifted)
    )
    assert_close(far, plain, 1e-5)


def test_groups_count_as_one_feature(data):
    X, target = data
    model = wm.SVR().fit(X, target)
    expected = brute_force(model.predict, X[:2], X[2:6], [[0, 3, 7], [1], [2], [4, 5], [6]])
    by_members = shapley(model, X[:2], X[2:6], groups={"a": [0, "x3", 7], "b": [4, 5]})
    by_column = shapley(model, X[:2], X[2:6], groups=list("apqabbra"))
    assert by_members.feature_names == ["a", "x1", "x2", "b", "x6"]
    assert_close(by_members.values, expected)
    assert_close(by_column.values, expected)
    np.testing.assert_array_equal(by_members.data[0], [np.nan, X[0, 1], X[0, 2], np.nan, X[0, 6]])


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["a", "b"], "2 names for 8 columns"),
        ({"a": ["age"]}, "'age', which is not a column"),
        ({"a": [8]}, "8, which is not a column"),
        ({"a": [0], "b": [0]}, "more than one group"),
        ({"x1": [0]}, "name of a column"),
    ],
)
def test_wrong_groups_are_named(data, groups, message):
    X, target = data
    with pytest.raises(ValueError, match=message):
        shapley(wm.SVR().fit(X, target), X[:1], X[:5], groups=groups)


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "dose": random.normal(size=120),
            "ward": random.choice(["north", "south", "east"], 120),
            "unused": random.normal(size=120),
            "age": np.where(random.random(120) < 0.2, np.nan, random.normal(50, 9, 120)),
            "ward_size": random.integers(5, 9, 120),
        },
        index=[f"patient {n}" for n in range(120)],
    )
    return frame, (frame["dose"] + (frame["ward"] == "east") > 0.4).to_numpy()


def prepared(sparse_threshold=0.0):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    return make_column_transformer(
        (OneHotEncoder(), ["ward"]),
        (numbers, ["age", "ward_size", "dose"]),
        sparse_threshold=sparse_threshold,
    )


@pytest.mark.parametrize("sparse_threshold", [0.0, 1.0])
def test_a_searched_pipeline_is_explained_by_the_users_columns(table, sparse_threshold):
    X, y = table
    pipeline = make_pipeline(prepared(sparse_threshold), wm.SVC())
    search = GridSearchCV(pipeline, {"svc__C": [1, 3]}, cv=2).fit(X, y)
    for rows, background in [(X[:3], X[3:9]), (X[:4], X[:4]), (X[:1], X[1:2])]:
        result = shapley(search, rows, background)
        expected = brute_force(search.decision_function, rows, background)
        pd.testing.assert_frame_equal(
            result.to_frame(), pd.DataFrame(expected, rows.index, X.columns), atol=1e-10
        )
    assert result.data[0, 1] == X["ward"].iloc[0]


def test_polars_frames(table):
    X, y = table
    frame = pl.DataFrame({name: X[name].tolist() for name in X})
    result = shapley(make_pipeline(prepared(), wm.SVC()).fit(frame, y), frame[:3], frame[3:9])
    expected = shapley(make_pipeline(prepared(), wm.SVC()).fit(X, y), X[:3], X[3:9])
    assert result.feature_names == list(X.columns)
    assert_close(result.values, expected.values)


@pytest.mark.parametrize(("step", "first"), [(PCA(3), "pca0"), (Normalizer(), "x0")])
def test_a_step_that_mixes_columns_is_explained_by_what_it_makes(data, step, first):
    X, target = data
    model = make_pipeline(step, wm.SVR()).fit(X, target)
    result = shapley(model, X[:2], X[2:6])
    made = model[0].transform(X[:6])
    assert result.feature_names[0] == first
    assert_close(result.values, brute_force(model[-1].predict, made[:2], made[2:]))


def test_texts_are_explained_by_words():
    texts = ["good fine film", "bad dull film", "good plot", "dull plot", "fine cast", "bad cast"]
    model = make_pipeline(TfidfVectorizer(), wm.SVC()).fit(texts, [1, 0, 1, 0, 1, 0])
    assert shapley(model, ["good film"], texts).to_frame().iloc[0].idxmax() == "good"


@pytest.mark.parametrize(
    "kernel",
    [
        "poly",
        wm.kernels.Sigmoid(0.02),
        wm.kernels.Exponentiated(0.1),
        Matern(),
        RBF() * Linear(),
        RBF() + Matern(),
        lambda a, b: a @ b.T,
    ],
)
def test_other_kernels_are_sent_to_shap(data, kernel):
    X, target = data
    with pytest.raises(UnsupportedKernelError, match="shap package"):
        shapley(wm.SVR(kernel=kernel).fit(X, target), X[:1], X[:5])


def test_a_model_without_support_vectors_credits_nothing(data):
    X, target = data
    with pytest.warns(UserWarning, match="the model is a constant"):
        model = wm.SVR(epsilon=100).fit(X, target)
    result = shapley(model, X[:2], X[:5])
    assert not result.values.any()
    assert_close(result.base_values, model.predict(X[:2]))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning", "ignore::DeprecationWarning")
def test_converts_to_an_explanation(data):
    shap = pytest.importorskip("shap")
    X, target = data
    result = shapley(wm.SVR().fit(X, target), X[:3], X[3:9])
    explanation = result.to_shap()
    assert isinstance(explanation, shap.Explanation)
    np.testing.assert_array_equal(explanation[:, "x2"].values, result.values[:, 2])
    np.testing.assert_array_equal(explanation[1].data, X[1])
    assert explanation[1].base_values == result.base_values[1]
