"""Searches that learn a scale for each feature, and choose the kernel."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import widemargin as wm
from widemargin.kernels import Laplacian
from widemargin.model_selection import search as search_module
from widemargin.runtime import Deadline, progress

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1200, 12))
VALUES = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2 + 0.1 * RANDOM.normal(size=len(X))
TRAIN, TEST = slice(250), slice(250, None)


def targets(n_classes):
    return np.argsort(np.argsort(VALUES)) * n_classes // len(X) if n_classes else VALUES


def searcher(n_classes, **options):
    return (wm.SVCCV if n_classes else wm.SVRCV)(cv=3, **{"learn_scales": True, **options})


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_useless_features_no_longer_drown_the_useful_ones(n_classes):
    y = targets(n_classes)
    learned, plain = (
        searcher(n_classes, learn_scales=learn).fit(X[TRAIN], y[TRAIN]) for learn in (True, False)
    )
    assert learned.score(X[TEST], y[TEST]) > plain.score(X[TEST], y[TEST]) + 0.1
    assert learned.best_score_ == pytest.approx(learned.score(X[TEST], y[TEST]), abs=0.1)
    assert learned.scales_[:2].min() > 3 * learned.scales_[2:].max()
    assert learned.relevance_[:2].sum() > 0.9
    assert not hasattr(plain, "scales_")


def test_a_curve_is_found_after_a_first_model_that_is_nearly_linear():
    rows = np.random.default_rng(0).uniform(-2, 2, (1400, 14))
    y = np.sin(2 * rows[:, 0]) > rows[:, 1]
    assert wm.SVCCV(learn_scales=True).fit(rows[:400], y[:400]).score(rows[400:], y[400:]) > 0.94


def test_the_result_is_the_exact_svm_on_scaled_features_and_is_saved(tmp_path):
    search = searcher(0, tol=1e-6).fit(X[TRAIN], VALUES[TRAIN])
    by_hand = wm.SVR(**search.best_params_, tol=1e-6).fit(X[TRAIN] * search.scales_, VALUES[TRAIN])
    expected = by_hand.predict(X[TEST] * search.scales_)
    np.testing.assert_allclose(search.predict(X[TEST]), expected, atol=1e-3)
    wm.save(search, tmp_path / "model")
    loaded = wm.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.scales_, search.scales_)
    np.testing.assert_array_equal(loaded.predict(X[TEST]), search.predict(X[TEST]))


def test_sparse_rows_give_the_scales_of_dense_ones():
    rows = X[TRAIN] * (np.abs(X[TRAIN]) > 0.5)
    rows[:, -1] = 0
    dense, sparse = (
        searcher(0, tol=1e-6).fit(kind(rows), VALUES[TRAIN]) for kind in (np.asarray, sp.csr_array)
    )
    np.testing.assert_allclose(sparse.scales_, dense.scales_, rtol=0.01)


@pytest.mark.filterwarnings("ignore:The kernel is nearly the identity")
def test_no_score_comes_from_rows_that_set_the_scales():
    wide = RANDOM.normal(size=(150, 300))
    assert searcher(2).fit(wide, np.arange(150) % 2).best_score_ < 0.63


def test_the_kernel_can_be_learned_again_from_other_rows():
    y = targets(3)
    search = searcher(3, refit=False).fit(X[TRAIN], y[TRAIN])
    learner = pickle.loads(pickle.dumps(search.kernel_learner_))
    same, other = (learner.learn(X[rows], y[rows]) for rows in (TRAIN, slice(250, 500)))
    np.testing.assert_allclose(same(X[:5]), search.best_kernel_(X[:5]))
    assert 3 * max(other.length_scale[:2]) < min(other.length_scale[2:])
    usable = np.arange(len(X)) < 250
    spoiled = learner.learn(np.where(usable[:, None], X, 1e9), y, usable=usable)
    np.testing.assert_allclose(spoiled.length_scale, same.length_scale)


def test_scales_are_refused_where_all_features_matter_alike():
    rows = X[:150, :10]
    search = searcher(0).fit(rows, rows.sum(axis=1) + RANDOM.normal(size=150))
    np.testing.assert_array_equal(search.scales_, 1)
    assert search.best_estimator_.kernel == "rbf"
    assert search.relevance_.sum() == pytest.approx(1)


def test_features_in_very_different_units_are_found():
    units = 10.0 ** np.arange(-4, 8)
    search = searcher(0).fit(X[TRAIN] * units, VALUES[TRAIN])
    assert search.score(X[TEST] * units, VALUES[TEST]) > 0.85


def test_sharp_thresholds_bring_in_the_laplacian_kernel():
    steps = (X[:, :3] > 0.3).sum(axis=1).astype(float)
    chosen, smooth = (
        searcher(0, kernel=kernel).fit(X[TRAIN, :5], steps[TRAIN]) for kernel in ("auto", "rbf")
    )
    assert "Laplacian" in repr(chosen.best_kernel_)
    assert chosen.score(X[TEST, :5], steps[TEST]) > smooth.score(X[TEST, :5], steps[TEST]) + 0.05


def test_a_given_kernel_keeps_its_kind():
    search = searcher(0, kernel=Laplacian()).fit(X[TRAIN], VALUES[TRAIN])
    assert search.best_estimator_.kernel.kernel == Laplacian(search.best_params_["gamma"])


def test_preprocessing_may_give_each_fold_other_features():
    table = pd.DataFrame(X).add_prefix("x").assign(kind=["rare"] + ["a", "b"] * 599 + ["a"])
    encoder = OneHotEncoder(handle_unknown="ignore")
    preprocess = make_column_transformer((encoder, ["kind"]), remainder=StandardScaler())
    search = searcher(0, preprocess=preprocess).fit(table[TRAIN], VALUES[TRAIN])
    assert search.scales_.shape == (15,)
    assert search.score(table[TEST], VALUES[TEST]) > 0.85


def test_large_data_learns_its_scales_on_a_subsample(monkeypatch):
    monkeypatch.setattr(search_module, "MAX_FIRST_ROWS", 250)
    monkeypatch.setattr(search_module, "REFINING_ROWS", 300)
    search = searcher(2).fit(X, targets(2))
    assert search.n_samples_searched_[0] < 400
    assert search.n_samples_searched_[1] == len(X)
    assert search.best_score_ > 0.9


def test_out_of_fold_rows_of_a_subsample_index_the_whole_data(monkeypatch):
    monkeypatch.setattr(search_module, "MAX_FIRST_ROWS", 700)
    search = searcher(0, refit=False).fit(X, VALUES)
    rows, values = search.out_of_fold_
    assert len(rows) == search.n_samples_searched_[-1] < len(X)
    r2 = 1 - np.mean((values[:, 0] - VALUES[rows]) ** 2) / VALUES[rows].var()
    assert r2 == pytest.approx(search.best_score_, abs=0.01)


def test_a_short_time_limit_compares_models_on_fewer_rows(monkeypatch):
    monkeypatch.setattr(progress, "clock", lambda: 0.0)
    search = searcher(2, max_time=0.5).fit(X, targets(2))
    assert search.n_samples_searched_[0] < 600
    assert search.n_samples_searched_[-1] == len(X)
    assert search.best_score_ > 0.9


def test_rows_of_no_weight_set_no_scale():
    kept = np.arange(250) % 5 > 0
    rows = np.where(kept[:, None], X[TRAIN], 1e30)
    assert searcher(0).fit(rows, VALUES[TRAIN], kept).score(X[TEST], VALUES[TEST]) > 0.85


def test_threads_change_nothing():
    one, three = (searcher(3, n_jobs=n).fit(X[TRAIN], targets(3)[TRAIN]) for n in (1, 3))
    np.testing.assert_array_equal(one.scales_, three.scales_)


@pytest.mark.parametrize("looks", [0, 30, 100])
def test_running_out_of_time_still_gives_a_model(monkeypatch, looks):
    count = iter(range(10**9))

    def expired(deadline):
        """Only the search's own deadline runs out, which has four fifths of the time."""
        return 4e5 < deadline.remaining() < 5e5 and next(count) >= looks

    monkeypatch.setattr(Deadline, "expired", expired)
    search = searcher(2, kernel="auto", max_time=6e5, n_jobs=1)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        search.fit(X[TRAIN], targets(2)[TRAIN])
    assert search.score(X[TEST], targets(2)[TEST]) > 0.55


def test_relevance_comes_from_a_model_even_with_no_time_at_all():
    rows = X[TRAIN] * np.r_[1, np.full(11, 1.5)]
    with pytest.warns(ConvergenceWarning, match="max_time"):
        search = searcher(0, max_time=1e-9, refit=False).fit(rows, rows[:, 0])
    assert search.relevance_[0] > 0.5


def test_no_feature_is_relevant_to_a_constant_target():
    assert not searcher(0, refit=False).fit(X[:60], np.ones(60)).relevance_.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learn_scales": "yes"}, "'learn_scales'"),
        ({"kernel": "precomputed"}, "learn_scales needs"),
        ({"kernel": "auto", "gammas": [1]}, "takes no gammas"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        clone(searcher(0, **options)).fit(X[:12], VALUES[:12])


@pytest.mark.parametrize("kind", ["embedding", "narrow", "proportions"])
def test_only_embeddings_keep_their_axes(kind):
    rows = np.random.default_rng(0).normal(size=(400, 20 if kind == "narrow" else 64))
    rows = np.abs(rows) if kind == "proportions" else rows
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    search = searcher(2, kernel="auto").fit(rows, rows[:, 0] > np.median(rows[:, 0]))
    assert bool(search.scale_rounds_) == (kind != "embedding")


def test_best_scores_cover_every_fold():
    search = wm.SVCCV(learn_scales=True, refit=False).fit(X, targets(2))
    assert search.best_scores_["score"] == pytest.approx(search.best_score_)
    assert list(search.best_scores_) == ["score", "neg_calibrated_log_loss"]
