"""Compiled SMO alone, with and without momentum."""

import numpy as np
import pytest

import widemargin as wm
from tests.solver.problems import draw, each_grouping
from widemargin.compiled.gram import pack, update_gradient
from widemargin.compiled.smo import smo
from widemargin.compiled.state import COEF, ERROR, NEG_GRAD
from widemargin.solver import gram, start

NEVER = 10**9


def run(case, momentum_interval, float64=True, max_steps=10**6):
    variables = case.at_zero(float32=False)
    start.near_zero(variables)
    block = gram.lazy_block(case.engine, variables.rows, float64)
    workspace, state = gram.smo_buffers(block), variables.state
    pack(block)
    steps = smo(block, state, workspace, case.problem.n_groups, 1e-3, max_steps, momentum_interval)
    update_gradient(block, state, workspace, case.engine.error_bound(float64))
    return state, steps, block


def libsvm(case, n_steps):
    """Take steps of LIBSVM's second-order SMO."""
    _, K, problem = case
    b, neg_grad = np.zeros(len(K)), -problem.linear
    for _ in range(n_steps):
        i = np.where(b < problem.upper, neg_grad, -np.inf).argmax()
        slope = np.where(b > problem.lower, np.maximum(neg_grad[i] - neg_grad, 0), 0)
        curvature = np.maximum(2 - 2 * K[i], 1e-12)
        j = (slope**2 / curvature).argmax()
        step = min(slope[j] / curvature[j], problem.upper[i] - b[i], b[j] - problem.lower[j])
        b[i], b[j] = min(b[i] + step, problem.upper[i]), max(b[j] - step, problem.lower[j])
        neg_grad = neg_grad - step * (K[i] - K[j])
    return b


def test_without_momentum_the_steps_are_libsvms():
    case = draw(300, C=0.1)
    np.testing.assert_allclose(run(case, NEVER, max_steps=30)[0][COEF], libsvm(case, 30), atol=1e-9)


@pytest.mark.parametrize("n", [298, 299, 300])
def test_momentum_keeps_the_constraints_and_saves_most_steps(n):
    case = draw(n, C=1000, gamma=0.1, width=4)
    state, steps, _ = run(case, 16)
    assert case.violation(state[COEF]) < 1.001e-3
    assert steps < run(case, NEVER)[1] / 3


@each_grouping
@pytest.mark.parametrize("float64", [True, False])
def test_only_needed_kernel_rows_are_computed_and_the_gradient_is_in_bounds(n_groups, float64):
    case = draw(500, n_groups, noise=0, gamma=0.05)
    state, _, block = run(case, 16, float64)
    exact = -(case.K @ state[COEF] + case.problem.linear)
    assert (np.abs(state[NEG_GRAD] - exact) <= state[ERROR] + 1e-11).all()
    assert case.violation(state[COEF]) < 2e-3
    assert block.slots[-1] < 0.8 * 500


@pytest.mark.parametrize("estimator", [wm.SVC, wm.NuSVC])
def test_rounding_leaves_no_coefficient_just_off_its_bound(estimator):
    """It would count as free, and set the intercept to one end of its interval."""
    for seed in range(150):
        random = np.random.default_rng(seed)
        X = random.normal(size=(80, 3))
        y = np.argsort(X[:, 0] + 0.4 * random.normal(size=80)).argsort() < 40
        sizes = np.abs(estimator(kernel="linear").fit(X, y).dual_coef_[0])
        assert sizes.min() > 1e-10 * sizes.max()
        assert not ((sizes > (1 - 1e-10) * sizes.max()) & (sizes < sizes.max())).any()
