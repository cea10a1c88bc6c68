"""The automatic search, limits, errors, and scikit-learn's contract."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm
from widemargin.model_selection import search as search_module
from widemargin.runtime import Deadline

WIDE = {"Cs": 2.0 ** np.arange(-5, 14, 2), "gammas": 2.0 ** np.arange(-9, 8, 2)}


def stripes(n_rows, frequency):
    X = np.random.default_rng(0).uniform(size=(n_rows, 2))
    return X, np.sin(frequency * X[:, 0]) + 0.3 * np.cos(3 * X[:, 1])


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([wm.SVCCV(cv=3), wm.SVRCV(cv=3), wm.SVCCV([1, 10], [0.1, 1], 3)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scale", [2.0**-20, 1, 2.0**20])
def test_matches_a_wide_grid_at_any_scale(scale):
    X, y = make_moons(400, noise=0.3, random_state=0)
    found = wm.SVCCV().fit(X * scale, y)
    assert found.best_score_ >= wm.SVCCV(**WIDE).fit(X, y).best_score_ - 0.01
    assert len(found.cv_results_["params"]) < 60


def test_widens_to_a_gamma_far_from_the_first_candidates():
    X, y = stripes(1000, 60)
    search = wm.SVCCV().fit(X, y > 0)
    assert search.best_params_["gamma"] >= 32
    around = wm.SVCCV(4.0 ** np.arange(1, 4), [128, 256, 512, 1024], refit=False).fit(X, y > 0)
    assert search.best_score_ > max(around.best_score_ - 0.01, 0.84)


def test_regression_follows_the_scale_of_the_targets():
    X, y = stripes(300, 8)
    plain, scaled = wm.SVRCV().fit(X, y), wm.SVRCV().fit(X, 1024 * y + 1e6)
    assert min(plain.best_score_, scaled.best_score_) > 0.999
    assert scaled.best_params_["epsilon"] > 100 * plain.best_params_["epsilon"]


@pytest.mark.parametrize(
    "kernel", ["linear", "poly", "sigmoid", wm.kernels.Exponential(), wm.kernels.Laplacian()]
)
def test_other_kernels_need_no_grid(kernel):
    X, y = load_digits(n_class=4, return_X_y=True)
    assert wm.SVCCV(cv=3, kernel=kernel, refit=False).fit(X, y).best_score_ > 0.9


@pytest.mark.parametrize("precomputed", [False, True])
def test_large_data_starts_on_a_subsample_that_keeps_rare_classes(monkeypatch, precomputed):
    monkeypatch.setattr(search_module, "MAX_FIRST_ROWS", 300)
    monkeypatch.setattr(search_module, "SUBSAMPLE_ROWS", 100)
    X, y = make_moons(900, noise=0.1, random_state=0)
    X[:10], y[:10] = X[:10] / 10 + 3, 2
    X, kernel = (rbf_kernel(X, gamma=2), "precomputed") if precomputed else (X, "rbf")
    search = wm.SVCCV(scoring="balanced_accuracy", kernel=kernel).fit(X, y)
    assert search.n_samples_searched_[0] < 450
    assert search.n_samples_searched_[-1] == 900
    assert search.subsample_results_[0]["mean_test_score"].max() > 0.95
    assert search.best_score_ > 0.95


@pytest.mark.parametrize("n_rows", [300, 2200])
def test_threads_change_nothing(n_rows):
    X, y = stripes(n_rows, 8)
    one, three = (wm.SVCCV(n_jobs=n).fit(X, np.digitize(y, [-0.8, 0.9])) for n in (1, 3))
    np.testing.assert_equal(one.cv_results_, three.cv_results_)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(one)).predict(X), three.predict(X))


def test_max_time_keeps_the_candidates_that_were_finished(monkeypatch):
    looks = iter(range(10**9))
    monkeypatch.setattr(Deadline, "expired", lambda self: self.end < np.inf and next(looks) > 25)
    X, y = make_moons(200, noise=0.3, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        search = wm.SVCCV(**WIDE, max_time=60, refit=False, n_jobs=1).fit(X, y)
    scores = search.cv_results_["mean_test_score"]
    assert 0 < np.isnan(scores).sum() < len(scores)
    assert search.best_score_ == pytest.approx(np.nanmax(scores))


def test_no_time_at_all_still_gives_a_model():
    X, y = make_moons(2000, noise=0.3, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        search = wm.SVCCV(max_time=1e-6).fit(X, y)
    assert search.predict(X).shape == y.shape


def test_the_refit_does_not_keep_the_time_limit():
    search = wm.SVCCV([10], [2], max_time=1e6).fit(*make_moons(300, noise=0.2, random_state=0))
    assert search.best_estimator_.max_time is None


def test_progress_names_the_best_score(capsys):
    search = wm.SVCCV(verbose=True, refit=False).fit(*make_moons(100, noise=0.2, random_state=0))
    assert f"best {search.best_score_:.4g}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": [1, -1]}, "'Cs'"),
        ({"Cs": []}, "'Cs'"),
        ({"Cs": 10}, "'Cs'"),
        ({"gammas": [np.nan]}, "'gammas'"),
        ({"cv": 1}, "n_splits"),
        ({"cv": [([0, 1], [])]}, "both of its sides"),
        ({"scoring": "acuracy"}, "scoring"),
        ({"scoring": ["accuracy", "f1"]}, "'refit'"),
        ({"kernel": "rfb"}, "'kernel'"),
        ({"Cs": range(1, 1001), "gammas": range(1000)}, "candidates"),
    ],
)
def test_bad_options_are_named_and_nothing_is_lost(options, message):
    X, y = make_moons(60, random_state=0)
    search = wm.SVCCV([1], [1]).fit(X, y)
    before = search.predict(X)
    with pytest.raises(ValueError, match=message):
        search.set_params(**options).fit(X, y)
    np.testing.assert_array_equal(search.predict(X), before)
