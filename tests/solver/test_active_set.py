"""An active set's gradient stays within its error bound, whatever is done to it."""

import numpy as np
import pytest

from tests.solver.problems import draw
from widemargin.compiled.state import COEF, ERROR, NEG_GRAD
from widemargin.solver import cost_model


def assert_gradient_is_within_its_bound(case, variables):
    exact = -(case.K @ variables.state[COEF] + case.problem.linear)
    assert (np.abs(variables.state[NEG_GRAD] - exact) <= variables.state[ERROR] + 1e-11).all()


def move(variables, seed):
    changes = np.random.default_rng(seed).normal(size=len(variables))
    variables.state[COEF] += changes
    variables.update_gradient(variables, changes)


@pytest.mark.parametrize("float32", [True, False])
def test_merging_a_subset_updates_the_other_variables(float32):
    case = draw(500)
    variables = case.at_zero(float32=float32)
    move(variables, 0)
    subset = variables.subset(np.arange(0, 500, 3))
    move(subset, 1)
    variables.merge(subset)
    np.testing.assert_array_equal(variables.state[COEF, ::3], subset.state[COEF])
    assert_gradient_is_within_its_bound(case, variables)
    assert variables.state[ERROR].max() < (1e-2 if float32 else 1e-10)


@pytest.mark.parametrize("action", ["update", "recompute"])
def test_what_the_deadline_cuts_off_stays_in_the_error_bound(action, monkeypatch):
    case = draw(2500)
    variables = case.at_zero()
    move(variables, 0)
    monkeypatch.setattr(cost_model, "MAX_CALL_COST", 1)
    monkeypatch.setattr(variables.budget.settings.deadline, "expired", iter([False, True]).__next__)
    if action == "update":
        move(variables, 1)
        assert variables.state[ERROR].min() > 1
    else:
        variables.recompute_gradient(np.arange(2500), float64=True)
        assert 0 < np.count_nonzero(variables.state[ERROR]) < 2500
    assert_gradient_is_within_its_bound(case, variables)
