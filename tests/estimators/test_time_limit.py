"""A fit that runs out of time keeps the model of a subsample. The clock counts kernel values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from tests.estimators.family import each_estimator, make, problem, values
from widemargin.runtime import clock

SECONDS_PER_VALUE = 1e-6


def advance(seconds):
    """Move the stopped clock on."""
    clock.lost -= seconds
    clock.stopped_at += seconds


def slow_kernel(A, B):
    advance(SECONDS_PER_VALUE * len(A) * len(B))
    return rbf_kernel(A, B, gamma=0.1)


def timed_fit(model, X, y):
    """Fit while the clock moves only with `slow_kernel`, and return the seconds taken."""
    with clock.stopped():
        start = clock()
        model.set_params(kernel=slow_kernel, n_jobs=1).fit(X, y)
        return clock() - start


class SlowToRead:
    """Rows whose conversion to an array takes a second."""

    def __init__(self, X):
        self.X = X

    def __array__(self, dtype=None, copy=None):
        advance(1)
        return self.X


def ten_classes(n_rows, seed=0):
    means = np.random.default_rng(9).normal(size=(10, 8))
    y = np.sort(np.arange(n_rows) % 10)
    return means[y] + 0.6 * np.random.default_rng(seed).normal(size=(n_rows, 8)), y


@each_estimator
def test_with_time_to_finish_nothing_changes(kind):
    X, y = problem(kind, 900)
    limited, plain = (
        make(kind, max_time=limit, probability=True, random_state=np.random.RandomState(1))
        for limit in (1e6, None)
    )
    assert_array_equal(values(limited.fit(X, y), X), values(plain.fit(X, y), X))
    assert_array_equal(getattr(limited, "probA_", 0), getattr(plain, "probA_", 0))


@pytest.mark.parametrize("kind", [wm.SVC, wm.NuSVC, wm.LandmarkSVC])
@pytest.mark.parametrize(("n_rows", "share"), [(210, 0.7), (2500, 0.45), (2500, 0.7)])
def test_every_class_is_predicted_as_well_as_by_a_subsample(kind, n_rows, share, recwarn):
    X, y = ten_classes(n_rows)
    X_new, y_new = ten_classes(1000, seed=1)
    seconds = share * timed_fit(make(kind), X, y)
    subsample = make(kind)
    assert timed_fit(subsample, X[::7], y[::7]) < seconds
    model = make(kind, max_time=seconds)
    timed_fit(model, X, y)
    assert ["max_time" in str(warning.message) for warning in recwarn] == [True] * model.fit_status_
    assert model.fit_status_ or n_rows < 300, "only a tiny fit may outrun the clock"
    assert len(set(model.predict(X_new))) == 10
    assert model.score(X_new, y_new) > subsample.score(X_new, y_new) - 0.04


def test_half_as_much_time_again_as_needed_gives_the_exact_model():
    X, y = ten_classes(2500)
    model = wm.SVC(max_time=1.5 * timed_fit(wm.SVC(), X, y))
    timed_fit(model, X, y)
    assert model.fit_status_ == 0


@pytest.mark.parametrize("kind", [wm.SVC, wm.SVR, wm.NuSVR, wm.OneClassSVM])
def test_even_the_least_limit_leaves_a_whole_model(kind, tmp_path):
    X, y = problem(kind, 1800, width=2, n_classes=3)
    rows = np.r_[:1800, :100]
    X, y = X[rows], None if y is None else y[rows]
    with clock.stopped(), pytest.warns(ConvergenceWarning, match="max_time.*of the rows"):
        model = make(kind, max_time=1e-3).fit(SlowToRead(X), y)
    assert (model.fit_status_, model.kkt_violation_) == (1, np.inf)
    assert_array_equal(model.support_vectors_, X[model.support_])
    if y is None:
        assert np.mean(model.predict(X) < 0) == pytest.approx(model.nu, abs=0.15)
    else:
        assert model.score(X, y) > make(kind).fit(X, y).score(X, y) - 0.1
    wm.save(model, tmp_path / "model")
    assert_array_equal(wm.load(tmp_path / "model").predict(X), model.predict(X))
