"""Threads, forks and Ctrl-C."""

import multiprocessing
import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import widemargin as wm
from tests.estimators.family import FAMILY, make, problem, values
from widemargin.runtime import Deadline
from widemargin.solver import Route


def fit_and_predict(kind):
    X, y = problem(kind, 2500, n_classes=3)
    return values(make(kind, n_jobs=2).fit(X, y), X)


def test_fits_in_several_threads_give_the_serial_result():
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fit_and_predict, FAMILY * 2))
    np.testing.assert_equal(found, [fit_and_predict(kind) for kind in FAMILY] * 2)


def test_fits_leave_the_limits_of_blas_as_they_were():
    def limits():
        return [library["num_threads"] for library in threadpool_info()]

    with threadpool_limits(2):
        before = limits()
        expected = fit_and_predict(wm.SVC)
        assert limits() == before
    with ThreadPoolExecutor(2) as pool:
        before = limits()
        np.testing.assert_equal(list(pool.map(fit_and_predict, [wm.SVC] * 2)), [expected] * 2)
        assert limits() == before
        with threadpool_limits(1):
            assert set(limits()) == {1}


def test_one_model_predicts_in_several_threads():
    X, y = problem(wm.SVC, 2000, n_classes=3)
    model = wm.SVC().fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model.decision_function, [X] * 8))
    np.testing.assert_equal(found, [model.decision_function(X)] * 8)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_fit_after_a_fork_gives_the_serial_result():
    expected = [fit_and_predict(kind) for kind in FAMILY]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        np.testing.assert_equal(pool.map_async(fit_and_predict, FAMILY).get(120), expected)


@pytest.mark.parametrize(("kind", "n_classes"), [(wm.SVC, 2), (wm.SVC, 4), (wm.NuSVR, 2)])
def test_ctrl_c_stops_a_long_fit_and_keeps_the_last_model(kind, n_classes, monkeypatch, request):
    X, y = problem(kind, 30_000, 10, n_classes)
    model = make(kind, n_jobs=2).fit(X[:400], y[:400])
    expected = values(model, X[:400])
    looks = []

    def press_at_the_fifth_look(_):
        looks.append(None)
        if len(looks) == 5:
            signal.raise_signal(signal.SIGINT)
        return False

    # A shell starts a background job with SIGINT ignored.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(Deadline, "expired", press_at_the_fifth_look)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    assert len(looks) < 50  # the whole fit looks at the clock hundreds of times
    np.testing.assert_array_equal(values(model, X[:400]), expected)
    np.testing.assert_array_equal(values(model.fit(X[:400], y[:400]), X[:400]), expected)


def test_a_large_kernel_cache_is_freed_when_the_fit_ends():
    X, y = problem(wm.SVC, 6000, 120)
    tracemalloc.start()
    try:
        model = wm.SVC(cache_size=2000).fit(X, y)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert Route.KERNEL_CACHE in model._routes
    assert held < 100e6 < 8 * len(X) ** 2 < peak
