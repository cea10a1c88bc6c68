"""The CPU engines against NumPy, on data that sends columns to each part of a tile."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from tests.engines.contract import KERNELS, as_coefficients, assert_contract, rows_for_any_kernel
from tests.estimators.family import each_storage
from widemargin import kernels
from widemargin.engines import PRECOMPUTED, LocalData


def normal(random, width):
    return random.normal(size=(300, width))


def thinned(random, width, density):
    return normal(random, width) * (random.uniform(size=(300, width)) < density)


DATA = {
    "one column": lambda random: normal(random, 1),
    "narrow": lambda random: normal(random, 7),
    "wide": lambda random: normal(random, 700),
    "positive": lambda random: 3 + normal(random, 300) / 10,
    "uneven": lambda random: normal(random, 20) * np.geomspace(1e-3, 30, 20),
    "mostly zeros": lambda random: thinned(random, 100, 0.1),
    "mostly tenths": lambda random: 0.1 + thinned(random, 100, 0.1),
    "rare columns": lambda random: thinned(random, 3000, 0.003),
    "every density": lambda random: thinned(random, 1500, 3 / np.arange(1, 1501)),
    "few large entries": lambda random: (
        np.round(thinned(random, 60, 0.05)) * 1e3 + thinned(random, 60, 0.05)
    ),
    "timestamps": lambda random: np.c_[
        np.round(3 * normal(random, 1)) + 1.7e9, thinned(random, 40, 0.1)
    ],
    "zeros": lambda random: np.zeros((300, 20)),
}


def kernel_and_formula(name, X):
    gamma = 1 / (np.median(cdist(X[:20], X[:20], "sqeuclidean")) or 1)
    if name in ("rbf", "sharp rbf"):
        gamma *= 1 if name == "rbf" else 100
        return kernels.RBF(gamma=gamma), lambda A, B: np.exp(-gamma * cdist(A, B, "sqeuclidean"))
    if name == "poly":
        kernel = kernels.Polynomial(degree=4, gamma=gamma, coef0=-0.5)
        return kernel, lambda A, B: (gamma * dot(A, B) - 0.5) ** 4
    return kernels.Linear(), dot


def dot(A, B):
    return sp.csr_array(A.astype(np.longdouble)) @ B.T


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("name", ["rbf", "sharp rbf", "poly", "linear"])
@each_storage
def test_rounding_bounds_the_error_of_a_product(data, name, store):
    random = np.random.default_rng(0)
    X = DATA[data](random)
    kernel, formula = kernel_and_formula(name, X)
    engine, rows = LocalData(store(X)).engine(kernel), random.permutation(len(X))[:131]
    # With one centre no errors average out, and with equal signs they add up.
    for centres in rows[:1], rows[:3], random.permutation(len(X))[:70]:
        coefficients = random.uniform(1, 2, len(centres))
        K = formula(X[rows], X[centres])
        slack = 4 * np.finfo(K.dtype).eps * np.abs(K).max()  # the formula rounds too
        for float64 in True, False:
            bound = engine.error_bound(float64)
            if np.isfinite(bound):
                error = np.abs(
                    engine.matvec(rows, centres, coefficients, float64) - K @ coefficients
                )
                assert error.max() <= (bound + slack) * coefficients.sum()
    assert engine.error_bound(True) <= 1e-10 * engine.magnitude


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("name", ["rbf", "poly"])
@each_storage
@pytest.mark.parametrize("store_new", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
def test_new_rows_may_use_columns_that_the_centres_do_not(data, name, store, store_new):
    X = DATA[data](np.random.default_rng(0))
    kernel, formula = kernel_and_formula(name, X)
    engine, centres = LocalData(store(X[:100])).engine(kernel), np.arange(100)
    for n_rows in 1, 5, 67:
        new = X[100 : 100 + n_rows].copy()
        new[0, -1] += 0.5
        K, new_rows = formula(new, X[:100]).astype(float), engine.with_rows(store_new(new))
        found = new_rows.submatrix(np.arange(n_rows), centres)
        np.testing.assert_allclose(found, K, rtol=0, atol=1e-10 * np.abs(K).max())
        for float64 in True, False:
            if np.isfinite(bound := new_rows.error_bound(float64)):
                sums = new_rows.matvec(np.arange(n_rows), centres, np.ones(100), float64)
                assert np.abs(sums - K.sum(axis=1)).max() <= 100 * (bound + 1e-15 * np.abs(K).max())


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: type(kernel).__name__)
@pytest.mark.parametrize("n_rows", [1, 65, 1100])
@each_storage
def test_contract(kernel, n_rows, store):
    X = rows_for_any_kernel(200)
    assert_contract(LocalData(store(X)).engine(kernel), kernel(X, X), n_rows)


@pytest.mark.parametrize("n_rows", [1, 65, 1100])
def test_contract_of_given_values(n_rows):
    X = rows_for_any_kernel(200)
    assert_contract(LocalData(X @ X.T).engine(PRECOMPUTED), X @ X.T, n_rows)
    assert_contract(LocalData(X).engine(lambda A, B: A @ B.T), X @ X.T, n_rows)


@each_storage
@pytest.mark.parametrize("width", [3, 40])
def test_only_rows_with_equal_features_and_label_are_duplicates(store, width):
    random = np.random.default_rng(0)
    X = 1.0 * (random.uniform(size=(500, width)) < 1 / width)
    labels = random.integers(2, size=500)
    _, first, inverse = np.unique(np.c_[X, labels], axis=0, return_index=True, return_inverse=True)
    found = LocalData(store(X)).engine(kernels.RBF()).find_duplicates(labels)
    np.testing.assert_array_equal(found, first[inverse.ravel()])


@pytest.mark.parametrize("data", DATA)
@each_storage
def test_variance_is_that_of_the_repeated_rows(data, store):
    random = np.random.default_rng(0)
    X, counts = DATA[data](random), random.integers(3, size=300)
    found = LocalData(store(X)).variance(counts * 1.0)
    assert found == pytest.approx(np.repeat(X, counts, axis=0).var(), rel=1e-9)


@pytest.mark.parametrize("data", ["narrow", "wide", "mostly zeros", "every density"])
@pytest.mark.parametrize(
    "kernel", [kernels.RBF(gamma=0.01), kernels.Exponential(gamma=0.1)], ids=["fused", "mapped"]
)
@pytest.mark.parametrize("float64", [True, False])
def test_few_rows_meet_centres_that_stay_packed(data, kernel, float64):
    random = np.random.default_rng(0)
    X = DATA[data](random)
    engine, K = LocalData(sp.csr_array(X[:250])).engine(kernel), kernel(X[:250], X)
    matrix = sp.random_array((250, 3), density=0.5, format="csc", random_state=random)
    terms = as_coefficients(matrix)
    # The first call packs the centres, the next ones reuse them, and another order must not.
    for centres in *[engine.all_rows] * 3, random.permutation(250):
        new = 250 + random.permutation(50)[: random.integers(1, 9)]
        new_rows = engine.with_rows(X[new])
        sums = new_rows.matmat(np.arange(len(new)), centres, terms, float64).T
        bound = (new_rows.error_bound(float64) + 1e-14) * matrix.sum(axis=0).max()
        assert np.abs(sums - matrix.T @ K[np.ix_(centres, new)]).max() <= bound < 0.1


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("name", ["rbf", "sharp rbf", "poly"])
@pytest.mark.parametrize("n_centres", [1, 200])
def test_each_row_has_a_bound_of_its_own(data, name, n_centres):
    random = np.random.default_rng(0)
    X = DATA[data](random)
    kernel, formula = kernel_and_formula(name, X)
    # Rows at every distance from a centre, so that the kernel's values have every size.
    new = X[0] + (X[200:] - X[0]) * np.geomspace(1e-2, 3, 100)[:, None]
    engine, K = LocalData(X[:n_centres]).engine(kernel), formula(new, X[:n_centres])
    new_rows = engine.with_rows(new)
    for coefficients in random.normal(size=n_centres), random.uniform(1, 2, n_centres):
        worst = new_rows.error_bound(False) * np.abs(coefficients).sum()
        found = new_rows.bounded_matvec(np.arange(100), engine.all_rows, coefficients)
        if worst > 1e-3 * np.abs(coefficients).sum():
            assert not (np.abs(found[0] - K @ coefficients) > found[1]).any()
            continue
        assert (np.abs(found[0] - K @ coefficients) <= found[1]).all()
        assert found[1].max() <= 1.03 * worst
        assert found[1].min() < 0.5 * worst or name == "rbf" or data in ("zeros", "positive")
