"""The last, optional step of a solve."""

import numpy as np

from tests.solver.problems import draw
from widemargin.compiled.state import COEF
from widemargin.solver import Route
from widemargin.solver.driver import Descent
from widemargin.solver.polish import polish
from widemargin.solver.stopping import Goal


def roughly_solved(case, **options):
    variables = case.at_zero(tol=0.1, **options)
    descent = Descent(variables.budget)
    return variables, descent.minimise(variables, Goal(0.1)), descent


def test_it_goes_on_to_nearly_machine_precision():
    case = draw(60)
    variables, kkt, descent = roughly_solved(case, polish=True)
    assert case.violation(variables.state[COEF]) > 1e-3
    polish(variables, kkt, descent.minimise, descent.newton)
    assert case.violation(variables.state[COEF]) < 1e-9


def test_a_worse_result_is_undone():
    case = draw(60)
    variables, kkt, descent = roughly_solved(case, polish=True)
    before = variables.state.copy()

    def spoil(active, goal):
        active.state[:] = case.at_zero().state

    assert polish(variables, kkt, spoil, descent.newton) == kkt
    assert Route.POLISH in variables.budget.routes
    np.testing.assert_array_equal(variables.state, before)
