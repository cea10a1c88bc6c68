"""Compiled SMO alone, on problems where plain SMO zigzags."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import widemargin as wm
from widemargin.compiled.smo import smo
from widemargin.compiled.state import COEF
from widemargin.engines.cpu.buffers import finished_square, padded
from widemargin.solver import Problem
from widemargin.solver.smo_rounds import workspace

N = 300


def plain_steps(K, signs, lower, upper):
    """Count the steps of LIBSVM's second-order SMO."""
    b, pulls, steps = np.zeros(N), signs.copy(), 0
    while True:
        i = np.where(b < upper, pulls, -np.inf).argmax()
        rise = np.where(b > lower, np.maximum(pulls[i] - pulls, 0), 0)
        if rise.max() <= 1e-3:
            return steps
        curvature = np.maximum(2 - 2 * K[i], 1e-12)
        j = (rise**2 / curvature).argmax()
        step = min(rise[j] / curvature[j], upper[i] - b[i], b[j] - lower[j])
        b[i], b[j] = min(b[i] + step, upper[i]), max(b[j] - step, lower[j])
        pulls -= step * (K[i] - K[j])
        steps += 1


@pytest.mark.parametrize("seed", range(3))
def test_momentum_keeps_the_constraints_and_saves_most_steps(seed):
    random = np.random.default_rng(seed)
    X, rows = random.normal(size=(N, 4)), np.arange(N)
    signs = np.sign(X[:, 0] + random.normal(size=N))
    K = np.exp(-0.1 * cdist(X, X, "sqeuclidean"))
    lower, upper = np.minimum(1000 * signs, 0), np.maximum(1000 * signs, 0)
    square = finished_square(np.pad(K, [(0, 0), (0, padded(N) - N)]), rows)
    state = Problem(rows, -signs, lower, upper).state(None)

    steps = smo(square, state, rows, 1, 1e-3, 10**6, *workspace(N, np.float64, whole=True))

    b = state[COEF]
    pulls = signs - K @ b
    assert ((lower <= b) & (b <= upper)).all()
    assert b.sum() == pytest.approx(0, abs=1e-7)
    assert pulls[b < upper].max() - pulls[b > lower].min() < 1.001e-3
    assert steps < plain_steps(K, signs, lower, upper) / 3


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
