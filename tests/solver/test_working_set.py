"""A narrow kernel with many free variables is solved by neighbourhoods."""

import numpy as np
import pytest

import widemargin as wm
from tests.reference import violation
from widemargin.solver import smo_rounds, working_set


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name, value in {"BLOCK": 128, "WHOLE": 128, "WHOLE_MOST": 128}.items():
        monkeypatch.setattr(smo_rounds, name, value)


@pytest.mark.parametrize("estimator", [wm.SVR, wm.NuSVR])
def test_neighbourhoods_reach_the_optimum_in_fewer_steps(estimator, monkeypatch):
    random = np.random.default_rng(0)
    X = random.uniform(size=(1500, 2))
    y = np.sin(9 * X.prod(axis=1)) + 0.3 * random.normal(size=len(X))
    local = estimator(C=10, gamma=1500).fit(X, y)
    monkeypatch.setattr(working_set, "MANY_FREE", np.inf)
    scattered = estimator(C=10, gamma=1500).fit(X, y)
    assert violation(local, X, y) <= local.tol
    assert local.n_iter_ < scattered.n_iter_
