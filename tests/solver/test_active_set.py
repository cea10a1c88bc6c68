"""The float64 check of a large problem looks at the deadline as it goes."""

import numpy as np

from widemargin.compiled.state import COEF, ERROR, NEG_GRAD
from widemargin.engines import LocalData
from widemargin.kernels import RBF
from widemargin.solver import Problem, Settings, active_set
from widemargin.solver.budget import Budget


def test_rows_that_were_not_reached_keep_their_drift(monkeypatch):
    monkeypatch.setattr(active_set, "LONGEST_UPDATE", 1)
    X, rows = np.random.default_rng(0).normal(size=(9000, 2)), np.arange(9000)
    problem, settings = Problem(rows, np.ones(9000), 0.0, 1.0), Settings()
    root = active_set.ActiveSet.of(problem, Budget(LocalData(X).engine(RBF(1)), problem, settings))
    root.state[COEF, 0], root.state[ERROR] = 1, 1
    monkeypatch.setattr(settings.watch, "expired", iter([False, True]).__next__)
    root.recompute(rows, problem.linear)
    reached = root.state[ERROR] == 0
    assert 0 < reached.sum() < 9000
    expected = -1 - np.exp(-np.square(X - X[0]).sum(axis=1))
    np.testing.assert_allclose(root.state[NEG_GRAD], np.where(reached, expected, -1))
