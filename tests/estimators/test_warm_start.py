"""Updating a model: what a warm start takes over, and that it never trusts what has changed."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import widemargin as wm
from tests import reference
from tests.estimators.family import each_estimator, each_storage, make, problem, subset
from widemargin.estimators.warm_start import WarmStart
from widemargin.solver import Route, heuristics


@pytest.fixture
def used_sums(monkeypatch):
    """Send small problems to the driver, and list whether each warm start had the kernel sums."""
    used, apply = [], WarmStart.apply

    def spy(self, batch, *others):
        apply(self, batch, *others)
        used.append(batch.warm is not None)

    monkeypatch.setattr(WarmStart, "apply", spy)
    with heuristics.override(batch_up_to=0, polished_rows=0):
        yield used


@each_estimator
@each_storage
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_appended_rows_take_over_the_kernel_sums(kind, store, kernel, used_sums):
    X, y = problem(kind, 400)
    rows = np.r_[:300, :20, 300:400, 10:30]
    X, y = store(X[rows]), subset(y, rows)
    model = make(kind, kernel=kernel, gamma=0.2, coef0=1, warm_start=True)
    for n_rows in 400, 410, 440:
        some = X[:n_rows], subset(y, slice(n_rows))
        model = pickle.loads(pickle.dumps(model)).fit(*some)
        assert reference.violation(model, *some) <= model.tol
    assert used_sums == [True, True]


CHANGES = {
    "a feature": lambda X, y, model: np.negative(X[17, :2], out=X[17, :2]),
    "a label": lambda X, y, model: y.put(model.support_[0], 1 - y[model.support_[0]]),
    "a third class": lambda X, y, model: y.put([-1, -2], 2),
    "the order": lambda X, y, model: np.copyto(X, X[::-1].copy()),
    "gamma": lambda X, y, model: model.set_params(gamma=0.21),
}


@each_storage
@pytest.mark.parametrize("change", CHANGES)
def test_the_sums_are_dropped_after_any_other_change(change, store, used_sums):
    X, y = problem(wm.SVC, 400)
    model = make(wm.SVC, gamma=0.2, warm_start=True).fit(store(X[:390]), y[:390])
    CHANGES[change](X, y, model)
    assert reference.violation(model.fit(store(X), y), X, y) <= model.tol
    assert set(used_sums) == {False}


@pytest.mark.parametrize("C", [0.1, 10])
def test_the_sums_serve_another_C_and_other_weights(C, used_sums):
    X, y = problem(wm.SVR, 300)
    weights = np.linspace(0.5, 2, 300)
    model = wm.SVR(gamma=0.2, warm_start=True).fit(X, y).set_params(C=C).fit(X, y, weights)
    assert reference.violation(model, X, y, weights) <= model.tol
    assert used_sums == [True]


def test_a_row_that_had_no_weight_gets_its_sum_once_a_duplicate_arrives(used_sums):
    X, y = problem(wm.SVC, 300)
    weights = np.r_[1, 0, np.ones(298)]
    # The row of weight 0 is replaced by a copy of the first, but keeps its own label.
    y[1] = y[-1] = 1 - y[0]
    X[-1] = X[0]
    model = wm.SVC(gamma=0.2, warm_start=True).fit(X[:-1], y[:-1], weights[:-1])
    assert reference.violation(model.fit(X, y, weights), X, y, weights) <= model.tol
    assert used_sums == [True]


@pytest.mark.parametrize("kind", [wm.SVC, wm.NuSVC])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_many_classes_are_updated_in_the_compiled_loop(kind, store):
    X, y = problem(kind, 612, n_classes=8)
    model = make(kind, gamma=0.2, warm_start=True).fit(store(X[:600]), y[:600])
    cold_steps = model.n_iter_.sum()
    assert reference.violation(model.fit(store(X), y), X, y) <= model.tol
    assert {Route.BATCH, Route.WARM_START} <= model._routes
    assert model.n_iter_.sum() < 0.7 * cold_steps


@pytest.mark.parametrize("C", [10, 1e4])
def test_pairs_that_are_too_coarse_in_float32_still_end_optimal(C):
    X, y = problem(wm.SVC, 900, width=40, n_classes=12)
    X[y > 1] += 3 * np.eye(12, 40)[y[y > 1]]  # Only the first two classes overlap much.
    model = make(wm.SVC, gamma=0.005, C=10, warm_start=True).fit(X[:880], y[:880])
    assert reference.violation(model.set_params(C=C).fit(X, y), X, y) <= model.tol
