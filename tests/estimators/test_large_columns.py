"""A linear kernel beside a price or a timestamp gives the optimum's predictions."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

import widemargin as wm
from tests import reference
from tests.estimators.family import each_storage, make, targets, values

# At this scale the dual is still accurate, and a column's weight already costs next to nothing.
MODERATE = 200
COLUMNS = {
    "price": lambda X, scale: np.c_[X[:, :3], scale(4e5) * np.exp(X[:, 3])],
    "timestamp": lambda X, scale: np.c_[X[:, :3], scale(2e10) * (90 + X[:, 3])],
    "two": lambda X, scale: X * [1, 1, scale(1e6), scale(1e17)],
    "mostly zero": lambda X, scale: np.c_[X[:, :3], scale(1e8) * (X[:, 3] > 0.8)],
    "all": lambda X, scale: X * scale(1e9),
}


def draw(kind, n_rows, n_classes=2):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 4))
    signal = X[:, 0] - X[:, 1] + X[:, 3] + 0.7 * random.normal(size=n_rows)
    return X, targets(kind, signal, n_classes)


@pytest.mark.parametrize(
    "kind", [wm.SVC, wm.NuSVC, wm.SVR, wm.NuSVR, wm.LandmarkSVC, wm.LandmarkSVR]
)
@pytest.mark.parametrize(("n_rows", "store"), [(45, np.asarray), (401, sp.csr_array)])
@pytest.mark.parametrize("columns", COLUMNS)
def test_the_scale_of_a_large_column_changes_no_prediction(kind, n_rows, store, columns):
    X, y = draw(kind, n_rows)
    large = store(COLUMNS[columns](X, lambda scale: scale))
    moderate = COLUMNS[columns](X, lambda _: MODERATE)
    model = make(kind, kernel="linear", tol=1e-4).fit(large, y)
    expected = make(kind, kernel="linear", tol=1e-4).fit(moderate, y)
    np.testing.assert_allclose(values(model, large), values(expected, moderate), atol=0.01)


@pytest.mark.parametrize("n_rows", [200, 6000])
def test_the_objective_is_no_higher_than_without_the_column(n_rows):
    X, y = draw(wm.SVC, n_rows)
    X[:, 2] = 1.7e12 + 1e10 * X[:, 2]

    def objective(rows):
        model = wm.SVC(kernel="linear").fit(rows, y)
        margins = (2 * y - 1) * (rows @ model.coef_[0] + model.intercept_)
        return np.square(model.coef_).sum() / 2 + np.maximum(1 - margins, 0).sum()

    without = objective(X[:, [0, 1, 3]])
    assert 0.95 * without < objective(X) < without * (1 + 1e-5)


def test_a_duration_between_two_timestamps_is_found():
    X, y = draw(wm.SVC, 500)
    start = 1.7e9 + 3e7 * X[:, 2]
    times = np.c_[X[:, :2], start, start + 600 * X[:, 3]]
    moderate = X * [1, 1, MODERATE, MODERATE]
    expected = wm.SVC(kernel="linear").fit(moderate, y).decision_function(moderate)
    found = wm.SVC(kernel="linear").fit(times, y).decision_function(times)
    np.testing.assert_allclose(found, expected, atol=0.05)


def test_equal_rows_have_no_margin_and_nothing_to_rescale():
    with pytest.raises(ValueError, match=r"margin between classes 0 and 1 is zero"):
        wm.NuSVC(kernel="linear").fit(np.zeros((4, 1)), [0, 1, 0, 1])


def test_a_hard_margin_keeps_the_columns_as_they_are():
    X, _ = draw(wm.SVC, 100)
    X, y = X * [1e5, 3e6, 1e5, 1], X[:, 0] + X[:, 1] > 0
    model = wm.SVC(kernel="linear").fit(X, y)
    expected = wm.SVC(kernel="linear", C=np.inf).fit(X / 1e5, y).decision_function(X / 1e5)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)


def best_loss(X, y, regression):
    """The least sum of hinge or absolute errors of any linear function."""
    A, slack = np.c_[X, np.ones(len(X))], -np.eye(len(X))
    if regression:
        rows, limits = np.block([[A, slack], [-A, slack]]), np.r_[y, -y]
    else:
        rows, limits = np.c_[-y[:, None] * A, slack], -np.ones(len(X))
    bounds = [(None, None)] * A.shape[1] + [(0, None)] * len(X)
    return linprog(np.r_[np.zeros(A.shape[1]), np.ones(len(X))], rows, limits, bounds=bounds).fun


@pytest.mark.parametrize("kind", [wm.SVC, wm.SVR])
@pytest.mark.parametrize("n_rows", [40, 400])
@pytest.mark.parametrize("C", [1e6, 1e8, 1e10, 1e18])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_huge_C_reaches_the_linear_programme(kind, n_rows, C, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 2 + seed))
    y = np.sign(X[:, 0] + random.normal(size=n_rows))
    f = values(make(kind, kernel="linear", C=C, epsilon=0).fit(X, y), X)
    loss = np.abs(y - f) if kind is wm.SVR else np.maximum(1 - y * f, 0)
    assert loss.sum() == pytest.approx(best_loss(X, y, kind is wm.SVR), rel=1e-3)


@pytest.mark.parametrize("kind", [wm.SVC, wm.NuSVC, wm.SVR, wm.NuSVR])
@each_storage
@pytest.mark.parametrize("factor", [2e4, 1e6])
def test_the_dual_attributes_are_those_of_the_rows_as_given(kind, store, factor):
    X, y = draw(kind, 301, n_classes=3)
    X[:, 2] *= factor
    model = make(kind, kernel="linear").fit(store(X), y)
    np.testing.assert_array_equal(reference.dense(model.support_vectors_), X[model.support_])
    assert reference.violation(model, X, y) <= model.tol + reference.rounding(model, X)


@pytest.mark.parametrize("kind", [wm.SVC, wm.SVR])
@each_storage
def test_files_and_conversions_keep_the_function(kind, store, tmp_path):
    X, y = draw(kind, 200, n_classes=3)
    X = store(COLUMNS["price"](X, lambda scale: scale))
    model = make(kind, kernel="linear").fit(X, y)
    wm.save(model, tmp_path / "model")
    loaded = wm.load(tmp_path / "model")
    np.testing.assert_array_equal(values(loaded, X), values(model, X))
    for name in "support_vectors_", "dual_coef_":
        np.testing.assert_array_equal(*(reference.dense(getattr(m, name)) for m in (loaded, model)))
    np.testing.assert_allclose(values(wm.io.to_sklearn(model), X), values(model, X), atol=1e-4)


@pytest.mark.parametrize(("search", "kind"), [(wm.SVCCV, wm.SVC), (wm.SVRCV, wm.SVR)])
@pytest.mark.parametrize("columns", ["timestamp", "two"])
@pytest.mark.parametrize("Cs", [None, [0.01, 1, 10]])
def test_a_search_scores_as_on_scaled_columns(search, kind, columns, Cs):
    X, y = draw(kind, 150)
    large = COLUMNS[columns](X, lambda scale: scale)
    scaled = COLUMNS[columns](X, lambda _: 1)
    found, expected = (search(Cs, cv=3, kernel="linear").fit(rows, y) for rows in (large, scaled))
    assert found.best_score_ == pytest.approx(expected.best_score_, abs=0.02)
    assert found.score(large, y) == pytest.approx(expected.score(scaled, y), abs=0.02)
