"""Where kernel values are costly, their rows are cached until `cache_size` is used up."""

import numpy as np
import pytest

import widemargin as wm
from tests.reference import violation
from tests.solver.problems import draw, each_grouping, settings
from widemargin.kernels import RBF, Laplacian
from widemargin.runtime import thread_budget
from widemargin.solver import ProblemBatch, Route, heuristics, solve, solve_batch
from widemargin.solver.gram import KernelCache

SMALL = {"working_set_size": 128, "whole_set_up_to": 128, "kernel_cache_from": 0}


@each_grouping
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("cache_bytes", [1e6, 2e8])
def test_optimal_with_and_without_room_for_every_kernel_row(n_groups, sparse, cache_bytes):
    case = draw(1000, n_groups, gamma=0.1 if sparse else 0.002, width=700, sparse=sparse)
    chosen = settings(1e-3, cache_bytes, **SMALL)
    solution = solve(case.engine, case.problem, chosen)
    assert Route.KERNEL_CACHE in solution.routes or (n_groups, cache_bytes) == (2, 1e6)
    assert (Route.WORKING_SETS in solution.routes) == (cache_bytes == 1e6)
    assert case.violation(solution.coefficients) <= 1e-3


@pytest.mark.parametrize(("noise", "fits"), [(0, True), (30, False)])
def test_a_subsample_foretells_whether_the_support_vectors_will_fit(noise, fits):
    case = draw(3000, C=30, gamma=0.05, width=2, noise=noise)
    chosen = settings(1e-3, 2e7, **SMALL, subsample_start_from=1000)
    solution = solve(case.engine, case.problem, chosen)
    assert (Route.KERNEL_CACHE in solution.routes) == fits
    assert (Route.SUBSAMPLE_START in solution.routes) != fits
    assert case.violation(solution.coefficients) <= 1e-3


@pytest.mark.parametrize("estimator", [wm.SVR, wm.NuSVR])
def test_twins_share_their_kernel_values(estimator):
    X = np.random.default_rng(0).normal(size=(500, 4))
    y = np.sin(X.sum(axis=1))
    with heuristics.override(**SMALL):
        model = estimator(C=10).fit(X, y)
    assert Route.KERNEL_CACHE in model._routes
    assert violation(model, X, y) <= model.tol


def test_any_local_engine_can_fill_it():
    X = np.random.default_rng(0).normal(size=(600, 4))
    y = X[:, 0] * X[:, 1] > 0
    for kernel in RBF(0.3) + Laplacian(0.1), RBF(0.3) * Laplacian(0.1):
        with heuristics.override(**SMALL):
            model = wm.SVC(kernel=kernel).fit(X, y)
        assert Route.KERNEL_CACHE in model._routes
        assert violation(model, X, y) <= model.tol


def test_folds_and_Cs_share_a_cache_and_threads_change_no_bit(monkeypatch):
    case, added, add = draw(800, gamma=0.01, width=100), [], KernelCache.add
    monkeypatch.setattr(KernelCache, "add", lambda cache, new: added.extend(new) or add(cache, new))
    weights = np.arange(case.engine.n_rows) % 3 != np.arange(3)[:, None]
    batch = ProblemBatch.of(case.problem, weights.astype(float), np.array([1.0, 4.0]))
    found = []
    for n_jobs in 1, 3:
        added.clear()
        with thread_budget(n_jobs):
            found.append(solve_batch(case.engine, batch, settings(**SMALL)).coefficients)
        assert 0 < len(added) == len(set(added))
    np.testing.assert_array_equal(*found)
    for fold, c in np.ndindex(3, 2):
        assert case._replace(problem=batch.problem(0, fold, c)).violation(found[0][fold, c]) <= 1e-3
