"""Few rows with many columns, whose kernel values come from one Gram matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import widemargin as wm
from tests import reference
from tests.engines.contract import assert_contract
from tests.estimators.family import FAMILY, assert_same, problem, tight
from widemargin import kernels as k
from widemargin.engines import EngineHeuristics, LocalData, WideData, with_gram_matrix
from widemargin.engines.wide import GramEngine
from widemargin.estimators import large_columns
from widemargin.solver import heuristics


def wide_rows(n_rows=50, width=2500):
    random = np.random.default_rng(0)
    return random.normal(size=(n_rows, width)) * random.uniform(0.3, 1, (n_rows, 1))


def by_tiles():
    return heuristics.override(engine=EngineHeuristics(gram_matrix_up_to=0))


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, np.float32, lambda X: X[::-1, ::2]]
)
@pytest.mark.parametrize("kernel", [k.Linear(), k.RBF(1e-3), k.Polynomial(2, 1e-3, -0.1)], ids=str)
def test_the_engine_keeps_the_contract(kernel, form):
    X = form(wide_rows())
    engine = with_gram_matrix(LocalData(X)).engine(kernel)
    assert isinstance(engine, GramEngine)
    assert_contract(engine, kernel(X), 70)


def test_only_dense_rows_that_are_few_and_wide_use_their_gram_matrix():
    X = wide_rows()
    assert isinstance(with_gram_matrix(LocalData(X)), WideData)
    for data, max_rows in (LocalData(X), 49), (LocalData(X.T), 10**4), (LocalData(["ab"]), 50):
        assert with_gram_matrix(data, max_rows) is data


@pytest.mark.parametrize("outlier", [0, 1e3])
def test_distances_keep_their_digits_far_from_the_origin(outlier):
    X = wide_rows(width=200) + 1e8
    X[0] += outlier
    engine = WideData(X).engine(k.RBF(1e-2))
    expected = np.exp(-1e-2 * cdist(X, X, "sqeuclidean"))
    assert_allclose(engine.submatrix(engine.all_rows, engine.all_rows), expected, atol=1e-13)


@pytest.mark.parametrize("offset", [0, 1, 1e9])
def test_the_variance_is_that_of_the_weighted_entries(offset):
    X, counts = wide_rows() + offset, np.arange(50) % 3
    assert_allclose(WideData(X).variance(None), X.var(), rtol=1e-12)
    assert_allclose(WideData(X).variance(counts / 2), X.repeat(counts, 0).var(), rtol=1e-12)
    assert WideData(np.full((3, 7), 0.1 + offset)).variance(None) == 0


def test_duplicates_have_equal_entries_and_labels():
    X, labels = wide_rows()[[0, 1, 0, 0, 1, 0, 0]], np.array([0, 0, 0, 1, 0, 1, 0])
    X[6, 0] += 1e-9
    found = WideData(X).engine(k.Linear()).find_duplicates(labels)
    assert_array_equal(found, [0, 1, 0, 3, 1, 3, 6])
    assert WideData(X).engine(k.Linear()).find_duplicates(np.arange(7)) is None


@pytest.mark.parametrize("kind", FAMILY)
@pytest.mark.parametrize(
    ("kernel", "offset"), [("linear", 1), ("linear", 100), ("rbf", 1e6), ("poly", 0)]
)
def test_a_fit_is_optimal_and_equals_that_of_the_tiles(kind, kernel, offset):
    X, y = problem(kind, 60, 90, n_classes=3)
    X += offset
    model = tight(kind, kernel=kernel, tol=1e-7).fit(X, y)
    with by_tiles():
        expected = tight(kind, kernel=kernel, tol=1e-7).fit(X, y)
    assert reference.violation(model, X, y) <= model.tol + reference.rounding(model, X)
    assert_allclose(
        reference.decisions(model, X, X), reference.decisions(expected, X, X), 1e-6, 1e-5
    )


def test_the_number_of_threads_changes_no_bit():
    X, y = problem(wm.SVC, 100, 5000)
    one, three = (wm.SVC(kernel="linear", n_jobs=n).fit(X, y) for n in (1, 3))
    assert_array_equal(one.dual_coef_, three.dual_coef_)


def test_large_raw_values_are_fitted_without_measuring_the_columns(monkeypatch):
    X, y = problem(wm.SVC, 40, 300)
    expected = tight(wm.SVC, kernel="linear", C=1e8).fit(X, y)
    monkeypatch.delattr(large_columns, "_column_spreads")
    assert_same(tight(wm.SVC, kernel="linear").fit(1e4 * X, y), expected, 1e4 * X, X)


def test_a_timestamp_among_wide_rows_is_still_rescaled():
    X, y = problem(wm.SVC, 40, 300)
    X[:, 7] = 1.7e12 + 1e10 * X[:, 7]
    model = wm.SVC(kernel="linear").fit(X, y)
    assert model.fit_status_ == 0
    assert_allclose(np.abs(model.decision_function(X)).min(), 1, atol=1e-3)
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_an_overflow_is_refused(kernel):
    X, y = problem(wm.SVC, 10, 30)
    with pytest.raises(ValueError, match="not finite"):
        wm.SVC(kernel=kernel, gamma=1).fit(1e160 * X, y)
