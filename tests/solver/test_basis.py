import numpy as np
import pytest

from widemargin.engines import LocalData
from widemargin.kernels import RBF, Linear, Polynomial
from widemargin.solver.basis import (
    BLOCK_ROWS,
    Basis,
    add_gram,
    cholesky,
    lower_product,
    solve_factored,
)

X = np.random.default_rng(0).normal(size=(700, 2))
ROWS = np.arange(len(X))


@pytest.mark.parametrize("kernel", [RBF(2.0), Polynomial(degree=3, gamma=1, coef0=1)], ids=str)
def test_the_weights_measure_the_functions_norm(kernel):
    basis = Basis(LocalData(X).engine(kernel), ROWS[:4])
    basis.extend(ROWS[4:9])
    weights = np.random.default_rng(1).normal(size=len(basis))
    beta, landmarks = basis.coefficients(weights), X[basis.landmarks]
    assert beta.sum() == pytest.approx(0, abs=1e-8)
    assert beta @ kernel(landmarks) @ beta == pytest.approx(weights[1:] @ weights[1:], rel=1e-4)
    expected = kernel(X, landmarks) @ beta + weights[0]
    np.testing.assert_allclose(basis.values(ROWS, weights), expected, atol=1e-8)
    by_features = np.concatenate([weights @ features for _, features in basis.features(ROWS)])
    np.testing.assert_allclose(by_features, expected, atol=1e-8)


def test_landmarks_within_the_span_are_dropped():
    assert len(Basis(LocalData(X).engine(Linear()), ROWS[:50], min_pivot=1e-8)) == 3


@pytest.mark.parametrize("kernel", [RBF(0.5), Polynomial(degree=4, gamma=1, coef0=1)], ids=str)
@pytest.mark.parametrize("n_candidates", [5, 40, 700])
@pytest.mark.parametrize("twins", [1, 2])
def test_an_approximate_product_keeps_its_bound(kernel, n_candidates, twins):
    rows = ROWS.repeat(twins)
    b = 10 * np.sign(np.random.default_rng(1).normal(size=len(rows)) + X[rows, 0])
    b -= b.mean()
    basis = Basis(LocalData(X).engine(kernel), ROWS[:n_candidates])
    sums, errors = basis.approximate_product(rows, b)
    exact = kernel(X[rows]) @ b
    assert (np.abs(sums - exact) <= errors).all()
    assert n_candidates < len(X) or errors.max() < 1e-6 * np.abs(exact).max()


SIZES = pytest.mark.parametrize("size", [1, BLOCK_ROWS, 2 * BLOCK_ROWS + 5])


@SIZES
def test_products_match_numpy(size):
    random = np.random.default_rng(0)
    lower, vectors = np.tril(random.normal(size=(size, size))), random.normal(size=(size, 7))
    out, weights, total = np.empty((size, 7)), random.normal(size=7), lower.copy()
    lower_product(lower, vectors, out)
    np.testing.assert_allclose(out, lower @ vectors, atol=1e-11)
    add_gram(total, vectors, weights)
    expected = lower + vectors @ np.diag(weights) @ vectors.T
    np.testing.assert_allclose(np.tril(total), np.tril(expected), atol=1e-11)


@SIZES
def test_a_system_is_solved_from_its_lower_triangle(size):
    random = np.random.default_rng(0)
    root, vector = random.normal(size=(size, size + 3)), random.normal(size=size)
    matrix = root @ root.T
    factor = np.tril(matrix)
    assert cholesky(factor)
    np.testing.assert_allclose(solve_factored(factor, vector), np.linalg.solve(matrix, vector))
    matrix[-1, -1] = 0
    assert not cholesky(matrix)
