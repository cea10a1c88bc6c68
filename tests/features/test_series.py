"""The polynomial and Taylor maps, against the kernels that they spell out."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures

from widemargin.features import PolynomialMap, TaylorMap

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 5)) * (RANDOM.random((40, 5)) < 0.5)
X[3] = 0
DOSAGES = [[2.5], [4]]


def test_squared_dosages():
    assert_array_equal(PolynomialMap(degree=2, coef0=0).fit_transform(DOSAGES), [[6.25], [16]])


def test_a_dosage_with_an_offset():
    features = PolynomialMap(degree=2, coef0=0.5).fit_transform(DOSAGES)
    assert_allclose(features, [[0.5, 2.5, 6.25], [0.5, 4, 16]])


@pytest.mark.parametrize("degree", [0, 1, 2, 5])
@pytest.mark.parametrize("coef0", [0, 1e-200, 0.5, 3])
def test_dot_products_are_the_polynomial_kernel(degree, coef0):
    Z = PolynomialMap(degree, 0.7, coef0).fit_transform(X)
    assert_allclose(Z @ Z.T, (0.7 * X @ X.T + coef0) ** degree, rtol=1e-11, atol=1e-11)


def test_monomials_are_those_of_scikit_learn():
    ours, theirs = PolynomialMap(3, coef0=1).fit(X), PolynomialFeatures(3).fit(X)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    weights = ours.transform(np.ones((1, 5)))
    assert_allclose(ours.transform(X), weights * theirs.transform(X))


@pytest.mark.parametrize(
    "transformer", [PolynomialMap(0), PolynomialMap(4), PolynomialMap(3, 2, 1), TaylorMap(0.3, 4)]
)
def test_sparse_equals_dense(transformer):
    sparse = transformer.fit_transform(sp.coo_matrix(X))
    assert sp.issparse(sparse)
    assert_allclose(sparse.toarray(), transformer.transform(X), atol=1e-14)


def test_taylor_features_in_one_dimension():
    expected = [math.exp(-0.5 * 1.5**2) * 1.5**k / math.factorial(k) ** 0.5 for k in range(5)]
    assert_allclose(TaylorMap(0.5, 4).fit_transform([[1.5]]), [expected])


@pytest.mark.parametrize("degree", [0, 2, 5, 12])
def test_the_error_bound_holds_and_is_met(degree):
    taylor = TaylorMap(0.1, degree)
    Z = taylor.fit_transform(X)
    errors = abs(Z @ Z.T - rbf_kernel(X, gamma=0.1))
    assert errors.max() == pytest.approx(taylor.error_bound(X), abs=1e-14)
    assert errors[:5, 5:].max() <= taylor.error_bound(X[:5], X[5:]) < taylor.error_bound(X) + 1e-15


def test_a_long_series_far_from_the_origin_does_not_overflow():
    far = np.array([[30.0], [30.5], [-30.0]])
    Z = TaylorMap(1, 2400).fit_transform(far)
    assert_allclose(Z @ Z.T, rbf_kernel(far, gamma=1), atol=1e-10)


def test_overflow_is_an_error():
    with pytest.raises(ValueError, match="lower degree and gamma"):
        PolynomialMap(400).fit_transform([[1e3]])


def test_a_sparse_map_may_have_billions_of_columns():
    words = sp.csr_array(([1.0, 2, 3], [7, 99_999, 99_999], [0, 2, 3]), shape=(2, 100_000))
    Z = PolynomialMap(2).fit_transform(words)
    assert Z.shape == (2, 5_000_050_000)
    assert_allclose(Z.data, [1, 2 * 2**0.5, 4, 9])
    assert_array_equal(Z.indices[2:], Z.shape[1] - 1)
