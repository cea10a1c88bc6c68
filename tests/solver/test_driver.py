"""`solve` on bare problems, checked against the definition of optimality and against SciPy."""

import math

import numpy as np
import pytest
from scipy.optimize import minimize

from tests.solver.problems import draw, each_grouping, settings
from widemargin.engines import LocalData
from widemargin.estimators.formulations import c_svc
from widemargin.kernels import Linear
from widemargin.solver import Route, Settings, Status, solve, solve_hard_margin


@each_grouping
def test_a_polished_solution_is_scipys(n_groups):
    case = engine, K, problem = draw(30, n_groups)
    groups, totals = case.constraints()
    expected = minimize(
        lambda b: (case.objective(b), K @ b + problem.linear),
        np.zeros(30),
        jac=True,
        bounds=np.c_[problem.lower, problem.upper],
        constraints={"type": "eq", "fun": lambda b: groups @ b - totals},
        tol=1e-14,
    )
    solution = solve(engine, problem, settings(polish=True))
    np.testing.assert_allclose(solution.coefficients, expected.x, atol=1e-4)
    assert solution.violation < 1e-9
    assert Route.POLISH in solution.routes


@each_grouping
@pytest.mark.parametrize(("n", "cache_bytes"), [(63, 2e8), (900, 2e8), (900, 1), (2500, 2e8)])
@pytest.mark.parametrize("tol", [1e-2, 1e-8])
def test_the_reported_violation_bounds_the_real_one(n_groups, n, cache_bytes, tol):
    case = draw(n, n_groups)
    solution = solve(case.engine, case.problem, settings(tol, cache_bytes))
    assert solution.status is Status.CONVERGED
    assert case.violation(solution.coefficients) - 1e-12 <= solution.violation <= tol


def test_held_out_variables_get_their_kernel_sums():
    engine, K, problem = draw(2500)
    solution = solve(engine, problem, Settings())
    held_out = problem.lower == problem.upper
    expected = K[held_out] @ solution.coefficients
    np.testing.assert_allclose(solution.kernel_sums[held_out], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ({"max_steps": 10}, Status.MAX_ITER),
        ({"max_effort": 1}, Status.MAX_EFFORT),
        ({"tol": 1e-20}, Status.ROUNDING),
    ],
)
def test_an_early_end_is_feasible_and_says_why(limit, status):
    case = draw(900, C=300, gamma=0.1)
    solution = solve(case.engine, case.problem, Settings(**limit))
    assert solution.status is status
    assert case.violation(solution.coefficients) <= solution.violation + 1e-12


@each_grouping
@pytest.mark.parametrize(
    ("route", "on", "off"),
    [
        (Route.SHRINKING, {}, {"shrinking_from": math.inf}),
        (Route.NEWTON, {"newton_after": 0.1}, {"newton_after": math.inf}),
        (Route.FLOAT32, {}, {"float32": False}),
        (Route.FLOAT64_CHECK, {"tol": 1e-5}, {"float32": False}),
        (Route.ROW_BOUNDS, {"row_bounds_from": 0}, {"row_bounds_from": math.inf}),
        (Route.WORKING_SETS, {"whole_set_up_to": 128}, {}),
        (Route.SUBSAMPLE_START, {"subsample_start_from": 500}, {}),
    ],
)
def test_a_threshold_switches_a_route_and_both_ways_are_optimal(n_groups, route, on, off):
    case = draw(1000, n_groups, C=300, gamma=0.1, width=3)
    for thresholds in on, off:
        chosen = settings(working_set_size=128, **thresholds)
        solution = solve(case.engine, case.problem, chosen)
        assert (route in solution.routes) == (thresholds is on)
        assert case.violation(solution.coefficients) <= chosen.tol


def solved(x, signs):
    engine = LocalData(np.array(x)[:, None]).engine(Linear())
    return solve_hard_margin(engine, c_svc(np.arange(len(x)), np.array(signs)), settings(tol=1e-6))


@pytest.mark.parametrize("margin", [0.5, 1e-3])
def test_c_grows_as_far_as_the_margin_needs(margin):
    solution = solved([-1, -margin, margin, 1], [-1.0, -1, 1, 1])
    expected = np.array([0, -1, 1, 0]) / (2 * margin**2)
    np.testing.assert_allclose(solution.coefficients, expected, rtol=1e-5)


def test_classes_that_overlap_have_no_solution():
    assert solved([-1.0, 0, 1], [1.0, -1, 1]).status is Status.UNBOUNDED
