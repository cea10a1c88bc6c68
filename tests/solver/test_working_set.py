"""What a working set holds."""

import math

import numpy as np
import pytest

import widemargin as wm
from tests.reference import violation
from tests.solver.problems import draw, each_grouping
from widemargin.compiled.state import COEF, NEG_GRAD
from widemargin.kernels import RBF, Linear, Log, Power
from widemargin.solver import Route, heuristics, start, working_set
from widemargin.solver.driver import Descent
from widemargin.solver.stopping import Goal

SMALL_SETS = {"working_set_size": 128, "whole_set_up_to": 128}


@each_grouping
def test_it_has_the_worst_violators_and_free_variables_of_the_last(n_groups):
    case = draw(1000, n_groups)
    variables = case.at_zero(**SMALL_SETS, shrinking_from=math.inf, neighbourhoods_from=math.inf)
    start.near_zero(variables)
    kkt = Descent(variables.budget).minimise(variables, Goal(0.5))
    carried = variables.free(variables.last_working_set)
    chosen, _ = working_set.select(variables, kkt)

    assert len(set(chosen)) == len(chosen) <= 128
    assert len(np.intersect1d(chosen, carried)) >= min(len(carried), 128 // 2)
    b, neg_grad = variables.state[[COEF, NEG_GRAD]]
    for group in case.constraints()[0]:
        assert np.where(group & (b < case.problem.upper), neg_grad, -np.inf).argmax() in chosen
        assert np.where(group & (b > case.problem.lower), neg_grad, np.inf).argmin() in chosen


@pytest.mark.parametrize("estimator", [wm.SVR, wm.NuSVR])
def test_under_a_narrow_kernel_neighbourhoods_take_fewer_steps(estimator):
    random = np.random.default_rng(0)
    X = random.uniform(size=(1500, 2))
    y = np.sin(9 * X.prod(axis=1)) + 0.3 * random.normal(size=len(X))
    with heuristics.override(**SMALL_SETS):
        local = estimator(C=10, gamma=1500).fit(X, y)
        with heuristics.override(neighbourhoods_from=math.inf):
            scattered = estimator(C=10, gamma=1500).fit(X, y)
    assert Route.NEIGHBOURHOODS in local._routes - scattered._routes
    assert violation(local, X, y) <= local.tol
    assert local.n_iter_ < scattered.n_iter_


@pytest.mark.parametrize("kernel", [Power(), Log(), RBF(5) + Linear()], ids=repr)
def test_neighbourhoods_do_no_harm_where_kernel_values_are_negative(kernel):
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 4))
    y = np.sin(X.prod(axis=1)) + 0.3 * random.normal(size=len(X))
    with heuristics.override(**SMALL_SETS, newton_after=math.inf):
        local = wm.SVR(kernel=kernel).fit(X, y)
        with heuristics.override(neighbourhoods_from=math.inf):
            scattered = wm.SVR(kernel=kernel).fit(X, y)
    assert Route.NEIGHBOURHOODS in local._routes
    assert local.n_iter_ < 2 * scattered.n_iter_
