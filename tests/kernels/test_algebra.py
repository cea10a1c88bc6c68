"""Parameters, and kernels made of kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from tests.kernels.catalogue import Wave
from widemargin import kernels as k

X = np.random.default_rng(0).normal(size=(6, 3))


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (k.RBF, "gamma", -1),
        (k.RBF, "gamma", "scale"),
        (k.RBF, "sigma", 0),
        (k.Laplacian, "gamma", np.nan),
        (k.Polynomial, "degree", 2.5),
        (k.Polynomial, "degree", -1),
        (k.Sigmoid, "coef0", np.inf),
        (k.GammaExponential, "g", 1.5),
        (k.RationalQuadratic, "beta", 0),
        (k.Matern, "nu", 0),
        (k.Periodic, "period", -2),
        (k.Power, "g", 0),
        (k.Log, "g", 2),
    ],
)
def test_parameters_are_refused_by_name_however_they_are_set(kind, name, value):
    for attempt in (
        lambda: kind(**{name: value}),
        lambda: kind().set_params(**{name: value}),
        lambda: setattr(kind(), name, value),
        lambda: (k.Linear() + kind()).set_params(**{f"k2__{name}": value}),
    ):
        with pytest.raises(ValueError, match=f"'{name}' parameter of {kind.__name__}"):
            attempt()


@pytest.mark.parametrize(
    ("attempt", "name"),
    [
        (lambda: -1 * k.RBF(), "factor"),
        (lambda: k.RBF().with_length_scale([1, 0]), "length_scale"),
        (lambda: k.RBF().with_length_scale([1, 2])(X), "length_scale"),
        (lambda: k.RBF().on(["age"]), "columns"),
        (lambda: k.RBF().on([True, False, True]), "columns"),
        (lambda: k.RBF().on([]), "columns"),
        (lambda: k.RBF().on([3])(X), "columns"),
        (lambda: k.Sum(k.RBF(), "rbf"), "k2"),
        (lambda: k.RBF(gamma=1, sigma=1), "sigma"),
        (lambda: (k.Linear() + k.Power()).set_params(gamma=1), "gamma"),
    ],
)
def test_bad_combinations_are_refused_by_name(attempt, name):
    with pytest.raises(ValueError, match=f"'{name}'"):
        attempt()


def test_width_and_gamma_are_one_parameter():
    assert k.RBF(gamma=0.5) == k.RBF(sigma=1) == clone(k.RBF(sigma=1))
    assert k.RBF(sigma=1).set_params(gamma=2).sigma == 0.5
    assert k.RBF(gamma=9).set_params(sigma=0.5).get_params() == {"gamma": 2}
    assert k.RBF(0.5) != k.Laplacian(0.5)
    assert k.RBF() != "rbf"


def test_a_plain_name_reaches_every_part_that_has_it():
    kernel = (2 * k.RBF().on([0]) + k.Linear()) * k.Matern() + Wave()
    kernel.set_params(gamma=3, width=5, k1__k2__nu=2.5)
    assert kernel == (2 * k.RBF(3).on([0]) + k.Linear()) * k.Matern(3, 2.5) + Wave(5)


def test_parts_are_independent_of_their_operands():
    base = k.RBF()
    assert (base + base).set_params(k1__gamma=2) == k.RBF(2) + k.RBF(1)
    assert base == k.RBF()


def test_numpy_numbers_become_plain_ones():
    kernel = np.float32(2) * k.Polynomial(np.int64(2))
    assert (type(kernel.factor), type(kernel.kernel.degree)) == (float, int)


@pytest.mark.parametrize("conditional", [k.Power(), 2 * k.Log().on([0]) + k.RBF()])
def test_conditional_kernels_are_never_multiplied(conditional):
    for attempt in (
        lambda: conditional * k.RBF(),
        lambda: k.RBF() * conditional,
        lambda: ((k.RBF() + k.RBF()) * k.RBF()).set_params(k1__k2=conditional),
    ):
        with pytest.raises(ValueError, match="conditionally positive definite"):
            attempt()


def test_sources_follow_columns_through_views():
    (leaf,) = k.Periodic().on([1, 0]).with_length_scale(2).on([-1, 0, 1]).leaves()
    assert_array_equal(leaf.sources(5), [0, 4, 0, 4])


def test_a_new_map_replaces_its_parents_compiled_one():
    class Squared(k.RBF):
        def map(self, values, xp):
            return super().map(values, xp) ** 2

    assert_allclose(Squared(0.1)(X), k.RBF(0.2)(X))
