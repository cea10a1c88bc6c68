"""A linear kernel on many rows starts from the primal, and ends at the same optimum."""

import numpy as np
import pytest

import widemargin as wm
from tests.reference import violation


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
        assert np.sum(model.n_iter_) < len(y) / 2


@pytest.mark.parametrize("extra", ["copy", "constant", "rare"])
def test_columns_that_add_little(extra):
    X, y = draw()
    column = {"copy": X[:, 0], "constant": np.ones(len(y)), "rare": np.arange(len(y)) < 3}[extra]
    X = np.c_[X, column]
    assert violation(wm.SVC(kernel="linear").fit(X, y > 0), X, y > 0) <= 1e-3


def test_held_out_rows_get_their_decisions():
    X, y = draw(7000)
    search = wm.SVCCV(kernel="linear", Cs=[1.0], cv=[(np.arange(6000), np.arange(6000, 7000))])
    expected = wm.SVC(kernel="linear").fit(X[:6000], y[:6000] > 0).score(X[6000:], y[6000:] > 0)
    assert search.fit(X, y > 0).best_score_ == pytest.approx(expected)
