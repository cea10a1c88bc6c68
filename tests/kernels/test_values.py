"""Worked numbers, scikit-learn's values, and inputs that cancel."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import gammaln, kve
from sklearn.metrics import pairwise

from tests.kernels.catalogue import CATALOGUE, WIDTH, naive, rows
from widemargin import kernels as k


def test_the_similarity_of_two_dosages():
    assert k.RBF(gamma=1)([[2.5]], [[4]]).round(2) == 0.11
    assert k.RBF(gamma=2)([[2.5]], [[4]]).round(2) == 0.01


def test_homogeneous_kernels_add_up_to_stacked_powers():
    x = np.array([[2.5], [4], [-1]])
    powers = x ** [1, 2, 3]
    assert_allclose((k.Polynomial(1) + k.Polynomial(2) + k.Polynomial(3))(x), powers @ powers.T)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (700, 3, 5), (3, 700, 5), (300, 600, 90), (40, 30, 300)]
)
def test_agrees_with_scikit_learn_in_any_shape(shape):
    random = np.random.default_rng(0)
    X, Y = random.random((shape[0], shape[2])), random.random((shape[1], shape[2]))
    for kernel, name in (
        (k.Linear(), "linear"),
        (k.Polynomial(3, 0.1, 1), "poly"),
        (k.Sigmoid(0.1, -1), "sigmoid"),
        (k.RBF(0.1), "rbf"),
        (k.Laplacian(0.1), "laplacian"),
        (k.Chi2(0.1), "chi2"),
    ):
        expected = pairwise.pairwise_kernels(X, Y, name, **kernel.get_params())
        assert_allclose(K := kernel(X, Y), expected, rtol=1e-12, atol=1e-14)
        assert K.flags.c_contiguous


@pytest.mark.parametrize(("kernel", "formula"), CATALOGUE.values(), ids=CATALOGUE)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_small_distances_do_not_cancel(kernel, formula, form):
    X = rows(kernel, 30, 0.15)
    X[:, -2] = 0
    Y = X[:12] * (1 + np.r_[0, np.geomspace(1e-9, 1e-3, 11)])[:, None]
    Y[1:4, -2] = 1e-9  # in a column that X leaves empty
    assert_allclose(kernel(form(X), form(Y)), naive(formula, X, Y), rtol=1e-12, atol=1e-12)
    assert_allclose(kernel(form(Y), form(X)), naive(formula, Y, X), rtol=1e-12, atol=1e-12)


def test_small_distances_in_thousands_of_sparse_columns():
    X = 100 * sp.random_array((150, 3000), density=0.01, format="csr", rng=0)
    X = sp.vstack([X, X * (1 + 1e-10)], format="csr")
    assert_allclose(-k.Power()(X), cdist(X.toarray(), X.toarray()), rtol=1e-12)


@pytest.mark.parametrize("name", ["rbf", "laplacian", "exponential", "periodic-2", "power"])
def test_timestamps_do_not_cancel(name):
    kernel, X = CATALOGUE[name][0], np.random.default_rng(0).integers(0, 9, (20, WIDTH)) / 4
    assert_allclose(kernel(X + 1.7e9), kernel(X), rtol=1e-12)


def test_float32_input_is_computed_on_in_float64():
    kernel, X = k.Periodic().with_length_scale(3), rows(None, 9).astype(np.float32)
    assert_array_equal(kernel.leaves()[0].embed(X), kernel.leaves()[0].embed(X.astype(float)))


def test_repeated_sparse_entries_add_up_and_stay():
    X = sp.csr_array(([1.0, 2, 3, 4], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    assert_allclose(k.Laplacian()(X), k.Laplacian()([[2, 0, 4], [0, 4, 0]]))
    assert_array_equal(X.indices, [2, 0, 2, 1])


@pytest.mark.parametrize("nu", [0.001, 0.05, 0.7, 2, 3.5, 20])
def test_matern_is_the_bessel_formula_at_every_distance(nu):
    r = np.geomspace(1e-11, 3000, 200)
    t = np.sqrt(2 * nu) * r
    expected = np.exp((1 - nu) * np.log(2) - gammaln(nu) - t) * t**nu * kve(nu, t)
    assert_allclose(k.Matern(nu=nu).map(r * r, np), expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("nu", [1e9, 1e300])
def test_a_very_smooth_matern_is_gaussian(nu):
    X = rows(None, 9)
    assert_allclose(k.Matern(0.5, nu)(X), k.RBF(sigma=2)(X), atol=1e-9)


@pytest.mark.parametrize(
    ("X", "Y", "message"),
    [([[1, 2]], [[1]], "X has 2 features and Y has 1"), ([[1]], [[np.nan]], "Y contains NaN")],
)
def test_bad_rows_are_refused(X, Y, message):
    with pytest.raises(ValueError, match=message):
        k.RBF()(np.array(X, float), np.array(Y, float))


def test_tables_must_have_the_same_columns():
    table = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 5]})
    assert_array_equal(k.RBF()(table, table.copy()), k.RBF()(table.to_numpy()))
    with pytest.raises(ValueError, match="same column names"):
        k.RBF()(table, table[["b", "a"]])


def test_columns_are_chosen_among_billions():
    X = sp.csr_array(([3.0, 9, 4], [5, 6, 2**33], [0, 2, 3]), shape=(2, 2**34))
    assert_array_equal(k.Linear().on([2**33, 5, 5, 0])(X), [[18, 0], [0, 16]])


def test_a_warp_s_tables_must_match_its_columns():
    rows = np.zeros((2, 3))
    with pytest.raises(ValueError, match="one more slope than knots"):
        k.Warped(k.RBF(), [0], [[0.0]], [[1.0]])(rows)
    with pytest.raises(ValueError, match="ascending"):
        k.Warped(k.RBF(), [0], [[1.0, 0.0]], [[1.0, 2.0, 3.0]])(rows)
    with pytest.raises(ValueError, match="'knots'"):
        k.Warped(k.RBF(), [0], [[np.nan]], [[1.0, 1.0]])
