"""Every start is feasible, has the right gradient, and is of some use."""

import numpy as np
import pytest
from sklearn.base import is_classifier

import widemargin as wm
from tests.reference import violation
from tests.solver.problems import draw, each_grouping, settings
from widemargin.compiled.state import COEF, ERROR, NEG_GRAD
from widemargin.solver import Route, heuristics, solve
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


def draw_rows(n_rows=6000):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 6))
    return X, X @ random.normal(size=6) + random.normal(size=n_rows)


@pytest.mark.parametrize("C", [0.01, 1, 300])
@pytest.mark.parametrize("scales", [1, np.logspace(0, 2, 6)], ids=["even", "uneven"])
def test_few_steps_are_left_for_smo(C, scales):
    X, y = draw_rows()
    X, weights = X * scales, np.random.default_rng(1).uniform(0.5, 2, len(y))
    for estimator, targets in (wm.SVC, y > 0.5), (wm.SVR, y):
        model = estimator(kernel="linear", C=C).fit(X, targets, weights)
        assert violation(model, X, targets, weights) <= model.tol
        assert Route.PRIMAL_START in model._routes
        assert np.sum(model.n_iter_) < len(y) / 2


@pytest.mark.parametrize("extra", ["copy", "constant", "rare"])
def test_columns_that_add_little(extra):
    X, y = draw_rows()
    column = {"copy": X[:, 0], "constant": np.ones(len(y)), "rare": np.arange(len(y)) < 3}[extra]
    X = np.c_[X, column]
    model = wm.SVC(kernel="linear").fit(X, y > 0)
    assert violation(model, X, y > 0) <= model.tol
    assert (Route.PRIMAL_START in model._routes) == (extra != "rare")


def test_held_out_rows_get_their_decisions():
    X, y = draw_rows(7000)
    search = wm.SVCCV(kernel="linear", Cs=[1.0], cv=[(np.arange(6000), np.arange(6000, 7000))])
    expected = wm.SVC(kernel="linear").fit(X[:6000], y[:6000] > 0).score(X[6000:], y[6000:] > 0)
    assert search.fit(X, y > 0).best_score_ == pytest.approx(expected)


def fit_as_if_large(model, width):
    """Fit noisy rows with thresholds that a few thousand of them pass."""
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, size=(4000, width))
    y = np.sin(3 * X[:, 0]) * X[:, 1] + 0.3 * random.normal(size=len(X))
    y = y > 0 if is_classifier(model) else y
    weights = random.uniform(-0.2, 2, len(X))
    thresholds = {"subsample_start_from": 2000, "low_rank_start_from": 500, "support_per_rank": 8}
    with heuristics.override(**thresholds):
        model.fit(X, y, weights)
    assert violation(model, X, y, weights) - 1e-9 <= model.kkt_violation_ <= model.tol
    return model


@pytest.mark.parametrize("kind", [wm.SVC, wm.SVR])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("C", [0.1, 30])
def test_a_smooth_kernel_on_two_features_starts_from_the_primal(kind, kernel, C):
    model = fit_as_if_large(kind(kernel=kernel, gamma=1, coef0=1, C=C), width=2)
    assert Route.LOW_RANK_START in model._routes


@pytest.mark.parametrize(
    ("model", "width"),
    [(wm.SVC(), 12), (wm.SVC(kernel="sigmoid", gamma=0.3), 2), (wm.NuSVR(), 2)],
    ids=["high rank", "indefinite", "two groups"],
)
def test_other_problems_start_from_their_subsample(model, width):
    routes = fit_as_if_large(model, width)._routes
    assert Route.LOW_RANK_START not in routes
    assert Route.SUBSAMPLE_START in routes
