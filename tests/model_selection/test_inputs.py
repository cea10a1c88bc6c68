"""Weights, scales, splits and preprocessing as users bring them."""

import threading
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context, svm
from sklearn.datasets import make_blobs, make_moons
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError
from sklearn.metrics import get_scorer, make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import widemargin as wm
from widemargin.kernels import RBF, Linear, Polynomial
from widemargin.model_selection import search as search_module

X, LABELS = make_moons(400, noise=0.2, random_state=0)
VALUES = np.sin(2 * X[:, 0]) + X[:, 1]


@pytest.mark.parametrize("preprocess", [None, StandardScaler()])
@pytest.mark.parametrize(("search", "y"), [(wm.SVCCV, LABELS), (wm.SVRCV, VALUES)])
def test_rows_of_no_weight_may_hold_anything(search, y, preprocess):
    kept = np.arange(400) % 4 > 0
    dirty = np.where(kept[:, None], X, 1e30), np.where(kept, y, 1e30 if y is VALUES else 1)
    options = {"cv": KFold(4), "preprocess": preprocess}
    weighted = search(**options).fit(*dirty, sample_weight=kept)
    clean = search(**options).fit(X[kept], y[kept])
    assert weighted.best_score_ == pytest.approx(clean.best_score_, abs=1e-3)
    np.testing.assert_allclose(weighted.predict(X[kept]), clean.predict(X[kept]), atol=0.02)


def test_a_fold_with_no_weight_is_left_out():
    search = wm.SVRCV([1], [1]).fit(X, VALUES, np.arange(400) < 320)
    assert search.n_splits_ == 4
    assert search.best_score_ == pytest.approx(
        wm.SVRCV([1], [1], 4).fit(X[:320], VALUES[:320]).best_score_, abs=1e-3
    )


def test_the_automatic_search_follows_the_scale_of_weights_and_kernels():
    plain = wm.SVCCV().fit(X, LABELS).best_score_
    for weight in 2.0**-30, 2.0**20:
        assert wm.SVCCV().fit(X, LABELS, np.full(400, weight)).best_score_ == pytest.approx(plain)
    scaled = wm.SVCCV(kernel=1e-9 * RBF()).fit(X, LABELS)
    given = wm.SVCCV(kernel="precomputed").fit(1e-9 * rbf_kernel(X, gamma=4), LABELS)
    assert min(scaled.best_score_, given.best_score_) > plain - 0.006


def f1_by_hand(weights, scores_are_weighted):
    scores = []
    for train, test in KFold(3).split(X):
        model = wm.SVC(gamma=0.1).fit(X[train], LABELS[train], weights[train])
        extra = {"sample_weight": weights[test]} if scores_are_weighted else {}
        scores.append(get_scorer("f1")(model, X[test], LABELS[test], **extra))
    return np.mean(scores)


UNEVEN = np.where(X[:, 0] > 0.5, 5.0, 0.5)


def test_a_named_scorer_gets_the_weights():
    search = wm.SVCCV([1], [0.1], KFold(3), "f1").fit(X, LABELS, UNEVEN)
    assert abs(f1_by_hand(UNEVEN, True) - f1_by_hand(UNEVEN, False)) > 0.03
    assert search.best_score_ == pytest.approx(f1_by_hand(UNEVEN, True), abs=0.005)


def test_a_metric_that_takes_no_weights_gets_none():
    scoring = make_scorer(lambda y, predicted: np.mean(y == predicted))
    assert wm.SVCCV([1], [1], scoring=scoring).fit(X, LABELS, UNEVEN).best_score_ > 0.8


@pytest.mark.parametrize("requested", [False, True])
def test_a_scorer_s_request_for_weights_is_followed(requested):
    with config_context(enable_metadata_routing=True):
        scoring = get_scorer("f1").set_score_request(sample_weight=requested)
        search = wm.SVCCV([1], [0.1], KFold(3), scoring).fit(X, LABELS, UNEVEN)
    assert search.best_score_ == pytest.approx(f1_by_hand(UNEVEN, requested), abs=0.005)


def test_with_routing_a_scorer_must_say_whether_it_wants_weights():
    with config_context(enable_metadata_routing=True):
        scoring = get_scorer("f1").set_score_request(sample_weight=None)
        with pytest.raises(UnsetMetadataPassedError):
            wm.SVCCV([1], [1], scoring=scoring).fit(X, LABELS, UNEVEN)


def test_targets_smaller_than_the_tolerance():
    search = wm.SVRCV().fit(X, VALUES * 1e-6)
    assert min(search.best_score_, search.score(X, VALUES * 1e-6)) > 0.999


def test_gammas_of_a_sum_keep_their_ratio():
    search = wm.SVCCV([1], [2], kernel=RBF(0.1) + RBF(10)).fit(X, LABELS)
    assert search.best_estimator_.kernel == RBF(2) + RBF(200)


def test_the_range_of_gamma_comes_from_a_part_that_has_one():
    kernel = Linear() + RBF()
    plain, viewed = (
        wm.SVCCV([1], kernel=k).fit(X + 50, LABELS) for k in (kernel, kernel.on([0, 1]))
    )
    assert plain.best_params_ == viewed.best_params_


@pytest.mark.parametrize("pair", [list, tuple, np.array])
@pytest.mark.parametrize("side", [list, tuple, np.array, lambda rows: pd.Series(rows, index=rows)])
def test_one_split_in_any_container(pair, side):
    split = np.arange(200), np.arange(200, 400)
    expected = cross_val_score(svm.SVC(gamma=1), X, LABELS, cv=[split])
    for cv in pair([side(rows) for rows in split]), pair([split]):
        assert wm.SVCCV([1], [1], cv).fit(X, LABELS).best_score_ == pytest.approx(expected[0])


def test_fold_numbers_are_refused_with_the_remedy():
    with pytest.raises(ValueError, match="PredefinedSplit"):
        wm.SVCCV(cv=np.arange(400) % 5).fit(X, LABELS)


def test_a_subsample_keeps_every_one_of_many_small_folds(monkeypatch):
    monkeypatch.setattr(search_module, "MAX_FIRST_ROWS", 300)
    monkeypatch.setattr(search_module, "SUBSAMPLE_ROWS", 50)
    groups = np.r_[np.arange(380) % 21, 21 + np.arange(20)]
    search = wm.SVCCV(gammas=[2], cv=LeaveOneGroupOut()).fit(X, LABELS, groups=groups)
    assert np.isfinite(search.subsample_results_[0]["mean_test_score"]).all()


class Jitter(FunctionTransformer):
    """Treats its training rows in its own way, as a target encoder does."""

    def fit_transform(self, X, y=None):
        return self.fit(X).transform(X) + 0.5


def test_training_rows_are_preprocessed_as_in_a_pipeline():
    search = wm.SVCCV([1], [1], preprocess=Jitter()).fit(X, LABELS)
    expected = cross_val_score(make_pipeline(Jitter(), svm.SVC(gamma=1)), X, LABELS).mean()
    assert search.best_score_ == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_scorer_sees_the_columns_of_a_frame(frame):
    def by_size(model, rows, y):
        return np.average(model.predict(rows) == y, weights=np.abs(rows["a"].to_numpy()))

    table = frame({"a": X[:, 0], "b": X[:, 1]})
    search = wm.SVCCV([1], [1], scoring=by_size).fit(table, LABELS)
    expected = cross_val_score(svm.SVC(gamma=1), table, LABELS, scoring=by_size).mean()
    assert search.best_score_ == pytest.approx(expected, abs=0.003)
    assert list(search.feature_names_in_) == ["a", "b"]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
def test_a_failing_scorer_leaves_the_last_result(failure):
    def scoring(model, X, y):
        raise failure

    search = wm.SVCCV([1], [1, 2]).fit(X, LABELS)
    model = search.best_estimator_
    with pytest.raises(failure):
        search.set_params(scoring=scoring).fit(X, LABELS)
    assert search.best_estimator_ is model


def test_an_interrupted_refit_names_the_chosen_candidate(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(wm.SVC, "fit", interrupt)
    with pytest.raises(KeyboardInterrupt, match="'C': 3"):
        wm.SVCCV([3], [1]).fit(X, LABELS)


def test_the_best_model_shares_nothing_with_the_search():
    search = wm.SVCCV([1], kernel=2 * Linear()).fit(X, LABELS)
    search.best_estimator_.set_params(kernel__factor=3)
    assert search.kernel.factor == 2
    with pytest.raises(NotFittedError, match="refit=False"):
        wm.SVCCV([1], [1], kernel=Polynomial(), refit=False).fit(X, LABELS).score(X, LABELS)


def test_a_kernel_function_is_called_from_one_thread_at_a_time():
    lock = threading.Lock()

    def kernel(A, B):
        assert lock.acquire(blocking=False)
        values = rbf_kernel(A, B)
        lock.release()
        return values

    search = wm.SVRCV([1], epsilons=[0.05, 0.1, 0.2, 0.4], kernel=kernel, n_jobs=4)
    assert search.fit(X, VALUES).best_score_ > 0.9


def test_many_classes_and_folds_stay_near_the_cache_size():
    rows, labels = make_blobs(400, centers=10, cluster_std=5, random_state=0)
    options = {"Cs": np.geomspace(0.01, 1, 10), "gammas": [1], "cv": 20, "refit": False}
    expected = wm.SVCCV(**options).fit(rows, labels).cv_results_["mean_test_score"]
    tracemalloc.start()
    search = wm.SVCCV(**options, cache_size=5).fit(rows, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * 2**20
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected, atol=0.005)
