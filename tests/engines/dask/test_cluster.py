"""Everything that needs a Dask cluster, on two worker processes that all these tests share."""

import os
import subprocess
import sys
import time
from collections import Counter

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier, is_regressor

import widemargin as wm
from tests import reference
from tests.engines.contract import (
    KERNELS,
    assert_contract,
    assert_landmarks_match,
    assert_search_matches,
    problem,
    rows_for_any_kernel,
)
from widemargin.engines import EngineHeuristics, persist_together
from widemargin.runtime import distributed_map

distributed = pytest.importorskip("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402

from widemargin.engines.dask import shards  # noqa: E402
from widemargin.engines.dask.data import DaskData  # noqa: E402

# A few hundred rows are then too many for the driver.
SMALL_DRIVER = EngineHeuristics(driver_rows=64)


@pytest.fixture(scope="module", autouse=True)
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=60,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def blocks(X, n_blocks=3):
    return da.from_array(X, chunks=(len(X) // n_blocks + 1, *X.shape[1:]))


def data_for(X):
    return DaskData(X, lambda block: block)


def _dot(X, Y=None):
    return X @ (X if Y is None else Y).T


@pytest.mark.parametrize(
    "kernel", [*KERNELS[:3], KERNELS[6], KERNELS[-1], _dot], ids=lambda k: type(k).__name__
)
def test_contract_on_the_workers_and_on_the_driver(kernel):
    X = rows_for_any_kernel(200)
    engine = data_for(blocks(X)).engine(kernel, heuristics=SMALL_DRIVER)
    assert_contract(engine, kernel(X), 150)
    assert_contract(engine, kernel(X), 30)


@pytest.mark.parametrize("kernel", KERNELS[:2], ids=lambda k: type(k).__name__)
def test_sparse_blocks_with_different_columns(kernel):
    X = sp.random_array((200, 900), density=0.01, format="csr", random_state=0)
    parts = da.from_array(X, chunks=(70, -1), asarray=False)
    assert_contract(data_for(parts).engine(kernel, heuristics=SMALL_DRIVER), kernel(X), 150)


@pytest.mark.parametrize(
    "model",
    [wm.SVC(), wm.NuSVC(nu=0.2), wm.SVR(epsilon=0.4), wm.OneClassSVM(nu=0.05)],
    ids=lambda model: type(model).__name__,
)
def test_fits_match_the_local_ones(model):
    X, labels, targets = problem(3600)
    y = labels if is_classifier(model) else targets if is_regressor(model) else None
    weights = np.arange(len(X)) % 3 * 1.0
    model = clone(model).set_params(tol=1e-7)
    local = clone(model).fit(X, y, weights)
    model = clone(model).fit(blocks(X), y if y is None else blocks(y, 2), blocks(weights))
    assert reference.violation(model, X, y, weights) <= model.kkt_violation_ + 1e-12 <= model.tol
    assert model.gamma_ == pytest.approx(local.gamma_, rel=1e-12)
    assert model.shape_fit_ == X.shape
    assert_allclose(model.expansion_(X), local.expansion_(X), atol=1e-4)


def test_blocks_agree_on_a_linear_kernels_origin():
    X, y, _ = problem(200)
    engine = data_for(blocks(X + 1e5)).engine(wm.kernels.Linear(), True, SMALL_DRIVER)
    centred = X + 1e5 - engine.origin[1]
    assert_contract(engine, centred @ centred.T, 150)
    assert engine.rank == 4
    shifted = wm.SVC(kernel="linear").fit(blocks(X + 1e5), y).decision_function(X + 1e5)
    assert_allclose(shifted, wm.SVC(kernel="linear").fit(X, y).decision_function(X), atol=1e-4)


def test_landmarks_are_as_good_as_the_local_ones():
    assert_landmarks_match(blocks, lambda lazy: lazy.compute())


@pytest.mark.parametrize("density", [1, 0.05])
def test_train_works_on_the_cluster_as_it_does_here(client, density):
    X = sp.random_array((300, 200), density=density, format="csr", random_state=0)
    X, y = X.toarray() if density == 1 else X, X[:, :100].sum(axis=1) > X[:, 100:].sum(axis=1)
    options = {"C": 1, "gamma": 0.01, "scale": "none"}
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 kB"}):
        model = wm.train(X, y, scheduler=client.scheduler.address, **options)
    assert_array_equal(model.predict(X), wm.train(X, y, **options).predict(X))


def test_a_frame_with_unknown_and_empty_partitions():
    X, y, _ = problem(300, n_classes=3)
    table = pd.DataFrame(X, columns=list("abcd")).assign(label=np.array(list("xyz"))[y])
    table = table.assign(d=(table.d * 3).astype("int64").astype("Int64"), keep=table.index >= 100)
    frame = dd.from_pandas(table, npartitions=4)
    frame, table = frame[frame.keep], table[table.keep]
    features, local_features = frame[list("abcd")], table[list("abcd")]
    model = wm.SVC(probability=True, random_state=0, tol=1e-7).fit(features, frame.label)
    local = clone(model).fit(local_features, table.label)
    assert_array_equal(model.feature_names_in_, list("abcd"))
    assert_array_equal(model.predict(features).compute(), local.predict(local_features))
    probabilities = model.predict_proba(features).compute()
    assert_allclose(probabilities, local.predict_proba(local_features), atol=1e-4)
    assert model.score(features, frame.label) == local.score(local_features, table.label)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[list("bacd")])


def test_rows_keep_their_labels_through_a_shuffle_of_no_fixed_order():
    X = problem(400)[0]
    table = pd.DataFrame(X, columns=list("abcd")).assign(label=X[:, 0] > 0, key=np.arange(400) % 7)
    frame = dd.from_pandas(table, npartitions=4)
    frame = frame.map_partitions(_in_random_order, meta=table[:0])
    left_behind = persist_together(frame[list("abcd")], frame.label)[0]
    distributed.wait(left_behind)
    model = wm.SVC().fit(frame[list("abcd")], frame.label)
    assert model.score(table[list("abcd")], table.label) > 0.95
    assert model.score(frame[list("abcd")], frame.label) > 0.95


def _in_random_order(partition):
    return partition.sample(frac=1, random_state=time.perf_counter_ns() % 2**32)


def test_predictions_are_lazy_yet_belong_to_the_model_that_was_asked():
    X, y, _ = problem(200, n_classes=3)
    model = wm.SVC().fit(X, y)
    wanted, lazy = model.decision_function(X), model.decision_function(da.from_array(X, (64, 3)))
    model.fit(X, y[::-1])
    assert lazy.chunks == ((64, 64, 64, 8), (3,))
    assert_allclose(lazy.compute(), wanted, atol=1e-12)


def test_variance_joins_the_blocks():
    X, weights = problem(90)[0] + 1.7e9, np.r_[np.zeros(40), np.arange(50.0)]
    wanted = np.repeat(X, weights.astype(int), axis=0).var()
    assert data_for(blocks(X)).variance(weights) == pytest.approx(wanted, rel=1e-5)
    assert data_for(blocks(np.full((50, 3), 0.1))).variance(None) == 0


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.r_[np.ones((7, 2)), np.full((1, 2), np.nan)], {}, "contains NaN"),
        (np.ones(8), {}, "Expected 2D array"),
        (np.ones((0, 2)), {}, "0 sample"),
        (np.ones((9, 2)), {}, "inconsistent numbers of samples"),
        (np.eye(8), {"kernel": "precomputed"}, "must be in memory"),
    ],
)
def test_bad_input_is_named(X, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        wm.SVC(**options).fit(blocks(X), np.arange(8) % 2)


def test_balance_moves_only_what_it_must():
    assert shards.balance([5] * 4, list("aaab"), {"a": 1, "b": 1}) == list("aabb")
    assert shards.balance([5] * 4, list("abzz"), {"a": 1, "b": 3}) == list("abbb")
    assert shards.balance([5], ["c"], {"a": 1, "b": 1, "c": 1}) == ["c"]


class Traveller:
    """Tells in which process, and as which copy there, it is called."""

    def __call__(self, item):
        time.sleep(0.05)
        return item, os.getpid(), self.arrival

    def __reduce__(self):
        return Traveller, (), {}, None, None, _arrive


def _arrive(traveller, _):
    traveller.arrival = time.perf_counter_ns()


def test_a_spread_function_goes_to_each_worker_once(client):
    finished = []
    with joblib.parallel_config(backend="dask"):
        results = distributed_map(Traveller(), range(12), progress=lambda i, _: finished.append(i))
        assert distributed_map(lambda _: os.getpid(), range(2), portable=False) == [os.getpid()] * 2
        with pytest.raises(ZeroDivisionError):
            distributed_map(lambda item: 1 / item, range(3))
    assert [item for item, *_ in results] == list(range(12))
    assert sorted(finished) == list(range(12))
    copies = Counter(pid for pid, _ in {tuple(place) for _, *place in results})
    assert copies == dict.fromkeys(client.run(os.getpid).values(), 1)


def tasks_run(client, call):
    """Return the result of `call`, and the number of spread items that the workers ran for it."""

    def items(dask_scheduler):
        keys = {str(transition.key) for transition in dask_scheduler.transition_log}
        return {key for key in keys if key.startswith("widemargin-item")}

    before = client.run_on_scheduler(items)
    with joblib.parallel_config(backend="dask"):
        result = call()
    return result, len(client.run_on_scheduler(items) - before)


def test_class_pairs_spread_and_change_no_bit(client):
    X, y, _ = problem(1200, n_classes=4)
    local = wm.SVC(probability=True, random_state=0, max_time=100, verbose=True).fit(X, y)
    model, n_tasks = tasks_run(client, lambda: clone(local).fit(X, y))
    assert 1 < n_tasks <= 6
    assert_array_equal(model.predict_proba(X), local.predict_proba(X))


def test_a_search_spreads_and_its_rows_are_sent_once(client, monkeypatch):
    X, y, _ = problem(200, n_features=100)
    local, sizes, submit = wm.SVCCV(cv=3, random_state=0).fit(X, y), [], client.submit

    def measured(function, pickled, *others, **options):
        sizes.append(len(pickled))
        return submit(function, pickled, *others, **options)

    monkeypatch.setattr(client, "submit", measured)
    search, n_tasks = tasks_run(client, lambda: clone(local).fit(X, y))
    assert n_tasks > len(sizes) > 2
    assert sum(size > X.nbytes / 2 for size in sizes) == 1
    assert_array_equal(search.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])


def test_a_search_on_rows_that_stay_on_the_workers():
    assert_search_matches(blocks)


def test_an_outer_search_keeps_the_cluster_to_itself(client):
    X, y, _ = problem(150, n_classes=3)

    def fit_in_tasks(rows):
        fits = (joblib.delayed(wm.SVC(C=C).fit)(rows, y) for C in (1, 2))
        return joblib.Parallel(n_jobs=2, timeout=120)(fits)

    models, n_tasks = tasks_run(client, lambda: fit_in_tasks(X))
    assert n_tasks == 0
    assert_array_equal(models[0].dual_coef_, wm.SVC().fit(X, y).dual_coef_)
    with pytest.raises(TypeError, match="inside a Dask task"):
        client.submit(lambda: wm.SVC().fit(da.from_array(X), y)).result(timeout=120)


def test_a_block_that_comes_back_different_is_refused(client):
    data = data_for(blocks(np.ones((9, 2))).map_blocks(lambda b: b * time.time(), dtype=float))
    data.take(np.arange(9))
    data.X.blocks[0] = client.submit(shards.Block, np.ones((4, 2)))
    with pytest.raises(RuntimeError, match="gave other rows"):
        data.take(np.arange(9))


def test_killing_a_worker_changes_no_bit_and_the_driver_holds_few_rows(client, monkeypatch):
    X, y, _ = problem(12_000)
    fetch, fetched = shards.Shards.fetch, []
    undisturbed = wm.SVC().fit(blocks(X, 4), y)

    def fetch_and_kill(self, selection):
        fetched.append(len(selection.rows))
        future = fetch(self, selection)
        if len(fetched) == 3:
            victim = self.owners[0]
            os.kill(client.run(os.getpid, workers=[victim])[victim], 9)
        return future

    monkeypatch.setattr(shards.Shards, "fetch", fetch_and_kill)
    model = wm.SVC().fit(blocks(X, 4), y)
    assert len(fetched) > 4
    assert max(fetched) < len(X) / 2
    assert_array_equal(model.dual_coef_, undisturbed.dual_coef_)
    assert_array_equal(model.intercept_, undisturbed.intercept_)
    client.wait_for_workers(2)


def test_a_fit_waits_for_the_first_worker_of_an_adaptive_cluster():
    X, y, _ = problem(90)
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=0, processes=False, **loopback) as cluster,
        distributed.Client(cluster),
    ):
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=10**6)
        model = wm.SVC().fit(blocks(X), y)
    assert reference.violation(model, X, y) <= model.tol


def test_a_local_fit_imports_no_dask_and_a_collection_needs_no_client():
    script = """
import sys, numpy as np, psutil, widemargin as wm
X, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 3
local = wm.SVC().fit(X, y)
assert not {"dask", "distributed"} & set(sys.modules)
import dask.array as da
model = wm.SVC().fit(da.from_array(X, chunks=20), y)
assert np.allclose(model.decision_function(X), local.decision_function(X), atol=1e-6)
listening = {c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"}
assert listening <= {"127.0.0.1"}, listening
from widemargin.runtime.cluster import current_client
workers = current_client()[0].scheduler_info()["workers"].values()
assert not any(worker["memory_limit"] for worker in workers)  # At 80% of one, it would pause.
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")


def test_permutations_and_feature_elimination_spread(client):
    rows = np.random.default_rng(0).normal(size=(40, 60))
    labels, model = rows[:, 0] > 0, wm.SVC(kernel="linear")
    for study, expected_tasks in (
        (lambda: wm.permutation_test_score(model, rows, labels, n_permutations=15)[1], 8),
        (lambda: wm.RFECV(model, step=10, cv=3).fit(rows, labels).ranking_, 3),
    ):
        result, n_tasks = tasks_run(client, study)
        assert n_tasks == expected_tasks
        assert_array_equal(result, study())
