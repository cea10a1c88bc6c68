"""Bare dual problems with their kernel matrices, and the definition of optimality."""

from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import rbf_kernel

from widemargin.engines import Engine, LocalData
from widemargin.kernels import RBF
from widemargin.solver import DualProblem, Settings
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.budget import Budget
from widemargin.solver.heuristics import Heuristics

each_grouping = pytest.mark.parametrize("n_groups", [1, 2])


class Case(NamedTuple):
    engine: Engine
    K: np.ndarray  # among the variables
    problem: DualProblem

    def at_zero(self, **options):
        return ActiveSet.at_zero(
            self.problem, Budget(self.engine, self.problem, settings(**options))
        )

    def objective(self, b):
        return b @ self.K @ b / 2 + self.problem.linear @ b

    def constraints(self):
        """Return which variables each group has, and what they must sum to."""
        lower, upper, fill = self.problem.lower, self.problem.upper, self.problem.fill
        if self.problem.n_groups == 1:
            return np.ones((1, len(lower)), bool), np.array([fill * upper.sum()])
        total = min(fill * (upper - lower).sum() / 2, upper.sum(), -lower.sum())
        return np.array([lower == 0, lower < 0]), np.array([total, -total])

    def violation(self, b):
        """Return m − M in float64, and assert that the coefficients are feasible."""
        lower, upper = self.problem.lower, self.problem.upper
        groups, totals = self.constraints()
        assert ((lower <= b) & (b <= upper)).all()
        np.testing.assert_allclose(groups @ b, totals, rtol=0, atol=1e-10 * (1 + np.abs(b).sum()))
        neg_grad = -(self.K @ b + self.problem.linear)
        return max(
            neg_grad[g & (b < upper)].max() - neg_grad[g & (b > lower)].min() for g in groups
        )


def settings(tol=1e-3, cache_bytes=2e8, polish=False, **thresholds):
    return Settings(tol, cache_bytes, polish=polish, heuristics=Heuristics(**thresholds))


def draw(n, n_groups=1, C=2.5, gamma=0.3, width=5, noise=1.0, sparse=False):
    """Return a noisy classification on some of an engine's rows, with a tenth of them held out."""
    random = np.random.default_rng(n)
    X = random.normal(size=(n + 9, width))
    if sparse:
        X = sp.csr_array(X * (random.random(X.shape) < 0.02))
    rows = random.permutation(n + 9)[:n]
    signs = np.sign((X @ np.ones(width))[rows] + noise * random.normal(size=n))
    bounds = signs * random.uniform(0, 2 * C, n) * (random.random(n) < 0.9)
    linear = -signs * (1 + 0.1 * random.normal(size=n))
    fill = 0.3 if n_groups == 2 else 0.0
    problem = DualProblem(
        rows, linear, np.minimum(bounds, 0), np.maximum(bounds, 0), n_groups, fill
    )
    return Case(LocalData(X).engine(RBF(gamma=gamma)), rbf_kernel(X[rows], gamma=gamma), problem)
