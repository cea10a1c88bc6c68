"""Every start is feasible, has the right gradient, and is of some use."""

import numpy as np
import pytest

from tests.solver.problems import draw, each_grouping, settings
from widemargin.compiled.state import COEF, ERROR, NEG_GRAD
from widemargin.solver import Route, solve
from widemargin.solver.driver import Descent
from widemargin.solver.start import start


def started(case, guess=None, warm=None, **thresholds):
    variables = case.at_zero(**thresholds)
    start(variables, guess, warm, Descent(variables.budget).minimise)
    b = variables.state[COEF]
    case.violation(b)
    exact = -(case.K @ b + case.problem.linear)
    assert (np.abs(variables.state[NEG_GRAD] - exact) <= variables.state[ERROR] + 1e-10).all()
    return b, variables.budget.routes


def test_a_sum_is_reached_with_one_free_variable_in_each_group():
    case = draw(600, n_groups=2)
    b, _ = started(case)
    assert np.count_nonzero((case.problem.lower < b) & (b < case.problem.upper)) == 2


@each_grouping
def test_a_wild_guess_leads_to_the_optimum(n_groups):
    case, guess = draw(600, n_groups), np.linspace(-50, 50, 600)
    assert Route.WARM_START in started(case, guess)[1]
    assert case.violation(solve(case.engine, case.problem, settings(), guess).coefficients) <= 1e-3


@each_grouping
@pytest.mark.parametrize("factor", [0.8, 1, 1.25])
def test_a_solution_for_other_bounds_saves_steps(n_groups, factor):
    case = engine, _, problem = draw(600, n_groups)
    warm = solve(engine, problem.scaled(factor), settings())
    started(case, warm=warm)
    cold, again = (solve(engine, problem, settings(), warm=each) for each in (None, warm))
    assert case.violation(again.coefficients) <= 1e-3
    assert again.steps < cold.steps
    assert factor != 1 or again.steps == 0


def test_a_fold_that_lowers_a_few_bounds_leaves_the_other_variables_on_theirs():
    case = engine, _, problem = draw(600)
    warm = solve(engine, problem, settings())
    at_bound = (warm.coefficients != 0) & (warm.coefficients == problem.lower + problem.upper)
    factors = np.ones(600)
    factors[np.flatnonzero(at_bound)[:3]] = 0.5  # One of two duplicates is held out.
    b, _ = started(case._replace(problem=problem.scaled(factors)), warm=warm)
    assert np.mean(b[at_bound] == warm.coefficients[at_bound]) > 0.9


@each_grouping
@pytest.mark.parametrize("noise", [0, 1])
def test_a_subsample_puts_most_variables_at_the_right_bound(n_groups, noise):
    case = draw(2000, n_groups, gamma=0.05, noise=noise)
    b, routes = started(case, subsample_start_from=1000)
    optimum = solve(case.engine, case.problem, settings()).coefficients
    assert Route.SUBSAMPLE_START in routes
    assert np.mean(b == optimum) > 0.85
    assert np.mean(b[optimum != 0] != 0) > 0.7
