"""A kernel of low rank on many rows starts from the primal, and ends at the same optimum."""

import numpy as np
import pytest
from sklearn.base import is_classifier

import widemargin as wm
from tests.reference import violation
from widemargin.solver import Route, heuristics


def draw(n_rows=6000):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 6))
    return X, X @ random.normal(size=6) + random.normal(size=n_rows)


@pytest.mark.parametrize("C", [0.01, 1, 300])
@pytest.mark.parametrize("scales", [1, np.logspace(0, 2, 6)], ids=["even", "uneven"])
def test_few_steps_are_left_for_smo(C, scales):
    X, y = draw()
    X, weights = X * scales, np.random.default_rng(1).uniform(0.5, 2, len(y))
    for estimator, targets in (wm.SVC, y > 0.5), (wm.SVR, y):
        model = estimator(kernel="linear", C=C).fit(X, targets, weights)
        assert violation(model, X, targets, weights) <= model.tol
        assert Route.PRIMAL_START in model._routes
        assert np.sum(model.n_iter_) < len(y) / 2


@pytest.mark.parametrize("extra", ["copy", "constant", "rare"])
def test_columns_that_add_little(extra):
    X, y = draw()
    column = {"copy": X[:, 0], "constant": np.ones(len(y)), "rare": np.arange(len(y)) < 3}[extra]
    X = np.c_[X, column]
    model = wm.SVC(kernel="linear").fit(X, y > 0)
    assert violation(model, X, y > 0) <= model.tol
    assert (Route.PRIMAL_START in model._routes) == (extra != "rare")


def test_held_out_rows_get_their_decisions():
    X, y = draw(7000)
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
