"""`solve` on bare problems, judged by the definition of optimality and by SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from widemargin.engines import LocalData
from widemargin.kernels import RBF
from widemargin.solver import Problem, Settings, Status, solve


def draw(n, n_groups):
    """Return an engine, the variables' kernel matrix, and a problem on some of its rows."""
    random = np.random.default_rng(n)
    X, rows = random.normal(size=(n + 9, 5)), random.permutation(n + 9)[:n]
    bounds = random.choice([-1, 1], n) * random.uniform(0, 5, n) * (random.uniform(size=n) < 0.9)
    group = np.arange(n) % n_groups
    totals = tuple(0.3 * bounds[group == g].sum() for g in range(n_groups))
    linear = -np.sign(bounds) * (1 + 0.3 * random.normal(size=n)) + X[rows, 0]
    problem = Problem(rows, linear, np.minimum(bounds, 0), np.maximum(bounds, 0), totals, group)
    K = np.exp(-0.3 * cdist(X[rows], X[rows], "sqeuclidean"))
    return LocalData(X).engine(RBF(gamma=0.3)), K, problem


def gap(K, problem, b):
    assert ((problem.lower <= b) & (b <= problem.upper)).all()
    pulls, gaps = -(K @ b + problem.linear), []
    for group, total in enumerate(problem.totals):
        members = problem.group == group
        assert b[members].sum() == pytest.approx(total, abs=1e-8)
        rising, falling = members & (b < problem.upper), members & (b > problem.lower)
        gaps.append(pulls[rising].max() - pulls[falling].min())
    return max(gaps)


@pytest.mark.parametrize("n_groups", [1, 2])
def test_a_polished_solution_is_scipys(n_groups):
    engine, K, problem = draw(30, n_groups)
    members = np.arange(n_groups)[:, None] == problem.group
    expected = minimize(
        lambda b: (b @ K @ b / 2 + problem.linear @ b, K @ b + problem.linear),
        np.zeros(30),
        jac=True,
        bounds=np.c_[problem.lower, problem.upper],
        constraints={"type": "eq", "fun": lambda b: members @ b - problem.totals},
        tol=1e-14,
    )
    solution = solve(engine, problem, Settings(polish=True))
    np.testing.assert_allclose(solution.coefficients, expected.x, atol=1e-4)
    assert solution.violation < 1e-9


@pytest.mark.parametrize("n_groups", [1, 2])
@pytest.mark.parametrize(("n", "cache_bytes"), [(63, 2e8), (900, 2e8), (900, 1), (2500, 2e8)])
@pytest.mark.parametrize("tol", [1e-2, 1e-8])
def test_the_violation_bounds_the_float64_gap(n_groups, n, cache_bytes, tol):
    engine, K, problem = draw(n, n_groups)
    solution = solve(engine, problem, Settings(tol, cache_bytes))
    assert solution.status is Status.CONVERGED
    assert gap(K, problem, solution.coefficients) - 1e-12 <= solution.violation <= tol


@pytest.mark.parametrize("n_groups", [1, 2])
def test_any_guess_or_known_solution_leads_to_the_optimum(n_groups):
    engine, K, problem = draw(600, n_groups)
    wider = replace(problem, lower=3 * problem.lower, upper=3 * problem.upper)
    starts = {"guess": np.linspace(-50, 50, 600)}, {"warm": solve(engine, wider, Settings())}
    for start in starts:
        assert gap(K, problem, solve(engine, problem, Settings(), **start).coefficients) <= 1e-3


def test_variables_without_room_get_their_pulls():
    engine, K, problem = draw(2500, 1)
    solution = solve(engine, problem, Settings())
    held_out, expected = (
        problem.lower == problem.upper,
        -(K @ solution.coefficients + problem.linear),
    )
    np.testing.assert_allclose(solution.neg_grad[held_out], expected[held_out], atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        (Settings(max_steps=10), Status.MAX_ITER),
        (Settings(max_effort=1), Status.STALLED),
        (Settings(tol=1e-20), Status.ROUNDING),
    ],
)
def test_an_early_end_is_feasible_and_says_why(settings, status):
    engine, K, problem = draw(900, 1)
    solution = solve(engine, problem, settings)
    assert solution.status is status
    assert gap(K, problem, solution.coefficients) <= solution.violation + 1e-12
