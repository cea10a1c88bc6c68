"""The stopping rule and the bias, against their definitions."""

import numpy as np
import pytest

from widemargin.compiled.kkt import BY_MARGIN, measure
from widemargin.compiled.state import (
    COEF,
    ERROR,
    GROUP,
    LOWER,
    N_FIELDS,
    NEG_GRAD,
    ROW_SCALE,
    UPPER,
)


def state_of(neg_grad, coef, bounds, n_groups=1):
    state = np.zeros((N_FIELDS, len(coef)))
    state[NEG_GRAD], state[COEF], state[ROW_SCALE] = neg_grad, coef, 1
    state[LOWER], state[UPPER] = np.minimum(bounds, 0), np.maximum(bounds, 0)
    state[GROUP] = (state[LOWER] < 0) * (n_groups == 2)
    return state


def test_the_bias_is_the_mean_of_the_free_variables():
    state = state_of([0.1, 0.2, 0.6, -5, 9, 99], [0.5, 0.5, -0.5, 0, 1, 0], [1, 1, -1, 1, 1, 0])
    kkt = measure(state, 1, 1.0, 0.51, 0.0)
    assert (kkt.violation, kkt.bias, kkt.n_free) == pytest.approx((0.5, 0.3, 3))
    assert kkt.converged


@pytest.mark.parametrize(("bounds", "bias"), [([1, -1], 2), ([1, 0], 1), ([0, -1], 3), ([0, 0], 0)])
def test_with_no_free_variable_the_bias_is_in_the_middle_of_its_range(bounds, bias):
    kkt = measure(state_of([1, 3], [0, 0], bounds), 1, 1.0, 1e-3, 0.0)
    assert (kkt.violation, kkt.bias) == (0, bias)


def test_rounding_errors_count_against_the_tolerance():
    state = state_of([0.1, 0.2], [0.5, -0.5], [1, -1])
    state[ERROR], state[ROW_SCALE] = [0.01, 0], [1, 3]
    kkt = measure(state, 1, 2.0, 0.055, 1e-3)  # float64's error is 1e-3 × Σ |b| × scale
    assert kkt.violation == pytest.approx(0.1)
    assert kkt.scaled_violation == pytest.approx((0.1 + 0.012 + 3 * 0.002) / 2)
    assert not kkt.converged


def test_two_groups_are_judged_in_units_of_their_margin():
    state = state_of([-4.1, -3.9, 6, 6.1], [0.5, 0.5, -0.5, -0.5], [1, 1, -1, -1], n_groups=2)
    kkt = measure(state, 2, BY_MARGIN, 0.04, 0.0)
    assert (kkt.margin, kkt.bias, kkt.scaled_violation) == pytest.approx(
        (5.025, 1.025, 0.2 / 5.025)
    )
    assert kkt.converged
    state[NEG_GRAD] *= -1
    assert measure(state, 2, BY_MARGIN, 0.04, 0.0).scaled_violation == np.inf
