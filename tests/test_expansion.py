"""The fitted function where float32 is too coarse, and where float64 overflows."""

import numpy as np
import pytest
import scipy.sparse as sp

from widemargin import kernels
from widemargin.expansion import Expansion, Precision


@pytest.mark.parametrize(
    "kernel", [kernels.RBF(gamma=4.0), kernels.Polynomial(degree=3, gamma=0.1, coef0=1.0)], ids=str
)
def test_large_coefficients_leave_few_signs_in_doubt(kernel):
    random = np.random.default_rng(0)
    centres, X = random.normal(size=(2, 1500, 4))
    centres[0] = 15  # one far row loosens the bound that all rows would share
    coefficients = random.choice([-100.0, 100.0], size=(1500, 1))
    coefficients[0] = 1
    exact = kernel(X, centres) @ coefficients[:, 0]
    intercept = 1e-7 - exact[:1]  # the first row's sign is beyond float32
    expansion = Expansion(kernel, centres, sp.csc_array(coefficients), intercept)
    (values,), (errors,) = expansion.evaluate(X, Precision.FLOAT32)
    assert (np.abs(values - exact - intercept) <= errors).all()
    assert np.median(errors) < 0.5
    np.testing.assert_array_equal(expansion.not_negative(X), exact + intercept >= 0)


def test_a_row_whose_products_overflow_is_far_from_every_centre():
    centres = 10 * sp.random_array((200, 60), density=0.05, format="csr", random_state=0)
    expansion = Expansion(
        kernels.RBF(gamma=0.01), centres, sp.csc_array(np.ones((200, 1))), np.zeros(1)
    )
    np.testing.assert_array_equal(expansion(np.full((20, 60), 1e308)), 0)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
def test_a_linear_model_with_many_outputs_is_exact_by_either_route(store, offset):
    random = np.random.default_rng(0)
    X = random.integers(1, 5, (90, 40)) * (random.random((90, 40)) < 0.3) * 1.0
    coefficients = random.integers(-3, 4, (60, 200)) / 7
    coefficients[0] -= coefficients.sum(axis=0)
    expected = X[60:] @ X[:60].T @ coefficients
    X = np.c_[X, np.full(90, offset)]  # Kernel values would lose everything beside this column.
    expansion = Expansion(
        kernels.Linear(), store(X[:60]), sp.csc_array(coefficients), np.zeros(200)
    )
    assert expansion._prefers_weights == (store is np.asarray or offset > 0)
    np.testing.assert_allclose(expansion(store(X[60:])), expected, atol=1e-10)


def test_each_precision_decides_the_signs_that_the_one_before_left_in_doubt(monkeypatch):
    random = np.random.default_rng(0)
    kernel, (centres, X) = kernels.RBF(gamma=0.005), random.normal(size=(2, 3000, 100))
    coefficients = random.normal(size=(800, 1))
    centres = centres[:800]
    exact = kernel(X, centres) @ coefficients[:, 0]
    intercept = 1e-9 - np.sort(exact)[1500:1501]  # one row's sign is beyond float32
    expansion, sizes = Expansion(kernel, centres, sp.csc_array(coefficients), intercept), {}
    evaluate = Expansion.evaluate

    def recorded(self, rows, precision):
        sizes[precision] = len(rows)
        return evaluate(self, rows, precision)

    monkeypatch.setattr(Expansion, "evaluate", recorded)
    np.testing.assert_array_equal(expansion.not_negative(X), exact + intercept >= 0)
    assert list(sizes) == list(Precision)
    assert 3000 == sizes[Precision.INT16] > 5 * sizes[Precision.FLOAT32]
    assert sizes[Precision.FLOAT32] > 5 * sizes[Precision.FLOAT64]
