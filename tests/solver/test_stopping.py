"""A solve that cannot meet the stopping rule ends soon."""

import numpy as np
import pytest

from tests.solver.problems import draw
from widemargin.compiled.state import COEF
from widemargin.engines import LocalData
from widemargin.estimators.formulations import nu_svc
from widemargin.kernels import RBF
from widemargin.solver import Route, Settings, Status, solve
from widemargin.solver.driver import Descent
from widemargin.solver.stopping import Goal, polish


@pytest.mark.parametrize(("n_rows", "width"), [(40, 1), (300, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_a_margin_of_zero_is_found_in_a_tenth_of_a_second(n_rows, width, seed):
    random = np.random.default_rng(seed)
    engine = LocalData(random.random((n_rows, width))).engine(RBF(0.5))
    problem = nu_svc(np.arange(n_rows), random.choice([-1.0, 1.0], n_rows), nu=0.1)
    solution = solve(engine, problem, Settings(polish=True))
    assert solution.status is Status.ROUNDING
    assert solution.violation > 1
    assert solution.effort < 1e8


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
