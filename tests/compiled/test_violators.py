"""The choice of violators, against sorting."""

import numpy as np
import pytest

from tests.solver.problems import draw, each_grouping
from widemargin.compiled.state import COEF, GROUP, LOWER, NEG_GRAD, UPPER
from widemargin.solver import working_set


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
