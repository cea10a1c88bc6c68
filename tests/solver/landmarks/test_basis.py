import numpy as np
import pytest

from widemargin.engines import LocalData
from widemargin.kernels import RBF, Linear, Polynomial
from widemargin.solver.landmarks.basis import Basis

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
    assert len(Basis(LocalData(X).engine(Linear()), ROWS[:50], least_pivot=1e-8)) == 3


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
