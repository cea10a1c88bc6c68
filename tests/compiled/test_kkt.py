"""The stopping rule and the bias, against their definitions."""

import numpy as np
import pytest

from tests.solver.problems import draw, each_grouping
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
from widemargin.solver import working_set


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


def test_two_groups_are_measured_in_units_of_their_margin():
    state = state_of([-4.1, -3.9, 6, 6.1], [0.5, 0.5, -0.5, -0.5], [1, 1, -1, -1], n_groups=2)
    kkt = measure(state, 2, BY_MARGIN, 0.04, 0.0)
    assert (kkt.margin, kkt.bias, kkt.scaled_violation) == pytest.approx(
        (5.025, 1.025, 0.2 / 5.025)
    )
    assert kkt.converged
    state[NEG_GRAD] *= -1
    assert measure(state, 2, BY_MARGIN, 0.04, 0.0).scaled_violation == np.inf


def at_random(n_groups, seed):
    """Return variables at their bounds or between them, with a gradient of heavy tails."""
    variables, random = draw(2000, n_groups).at_zero(), np.random.default_rng(seed)
    state = variables.state
    state[COEF] = random.choice([0, 0.5, 1], len(variables)) * (state[LOWER] + state[UPPER])
    state[NEG_GRAD] = random.standard_t(3, len(variables)) * 10.0 ** random.integers(-9, 9)
    return variables


@each_grouping
@pytest.mark.parametrize("seed", range(4))
def test_the_cache_gets_the_worst_of_each_side_to_within_a_bin(n_groups, seed):
    variables, cached = at_random(n_groups, seed), np.arange(0, 2000, 7)
    kkt, state = variables.measure(), variables.state
    chosen = np.isin(np.arange(2000), working_set.uncached_violators(variables, kkt, cached, 80))
    assert chosen.sum() == 80
    assert not chosen[cached].any()
    for group in range(n_groups):
        for sign, bound in (1, UPPER), (-1, LOWER):
            excess = sign * (state[NEG_GRAD] - kkt.biases[group])
            side = (state[GROUP] == group) & (state[COEF] != state[bound]) & (excess > 0)
            side[cached] = False
            assert (side & chosen).sum() == 80 // (2 * n_groups)
            assert excess[side & ~chosen].max() <= 9 / 8 * excess[side & chosen].min()


def test_equal_violators_are_taken_from_all_over_the_data():
    variables = draw(2000).at_zero()
    variables.state[NEG_GRAD] = np.sign(variables.state[NEG_GRAD])
    chosen = working_set.uncached_violators(variables, variables.measure(), np.arange(0), 200)
    assert np.bincount(chosen // 500).min() > 40
