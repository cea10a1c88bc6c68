"""One Newton step, from where a little SMO has left the variables."""

import math

import numpy as np
import pytest

from tests.solver.problems import draw, each_grouping
from widemargin.compiled.state import COEF, NEG_GRAD
from widemargin.solver import start
from widemargin.solver.driver import Descent
from widemargin.solver.newton import Newton
from widemargin.solver.stopping import Goal


def roughly_solved(case, violation):
    variables = case.at_zero(float32=False, newton_after=math.inf)
    start.near_zero(variables)
    Descent(variables.budget).minimise(variables, Goal(violation))
    return variables


@each_grouping
def test_with_the_right_free_variables_a_step_lands_on_the_optimum(n_groups):
    case = draw(200, n_groups)
    variables = roughly_solved(case, 1e-5)
    Newton(variables.budget).step(variables)
    assert case.violation(variables.state[COEF]) < 1e-9


@each_grouping
@pytest.mark.parametrize("gamma", [1e-3, 0.1])  # the first makes the Hessian nearly singular
def test_a_step_that_meets_bounds_stays_feasible_and_descends(n_groups, gamma):
    case = draw(300, n_groups, C=1000, gamma=gamma, width=3)
    variables = roughly_solved(case, 1.0)
    before, n_free = variables.state[COEF].copy(), variables.measure().n_free
    Newton(variables.budget).step(variables)
    b = variables.state[COEF]
    case.violation(b)
    assert case.objective(b) < case.objective(before)
    assert variables.measure().n_free < n_free
    exact = -(case.K @ b + case.problem.linear)
    np.testing.assert_allclose(variables.state[NEG_GRAD], exact, atol=1e-7)


def test_a_step_that_fails_changes_nothing_and_puts_off_the_next():
    case = draw(200)
    variables = roughly_solved(case, 0.1)
    newton, kkt, before = Newton(variables.budget), variables.measure(), variables.state.copy()
    newton.ridge = -10  # no factorisation survives this
    newton.step(variables)
    np.testing.assert_array_equal(variables.state, before)
    assert newton.backoff == 2
    assert newton.cost(variables, kkt.n_free) < newton.cost(variables, 1) == math.inf
