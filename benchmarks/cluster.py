"""One exact fit on a cluster of one worker process and of two, over the loopback interface.

The rows are generated on the workers, each of which has one thread. The driver and the scheduler
share this process. Traffic is all that the machine's network interfaces carried meanwhile.
"""

from __future__ import annotations

import argparse
import os
import threading
from typing import Any
from unittest import mock

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait

import widemargin as wm
from benchmarks import optimality
from benchmarks.measure import timed, watch_memory
from widemargin.engines.dask.shards import Shards

N_BLOCKS = 4
N_CAUSES = 8  # hidden variables behind the features
WARM_UP_ROWS = 12_000  # enough to make the workers load their compiled code


def generate(n_rows: int, n_features: int) -> tuple[da.Array, da.Array]:
    """Dense features that mix a few hidden variables, and a curved, noisy boundary in those."""
    random, size = da.random.default_rng(0), -(-n_rows // N_BLOCKS)
    causes = random.standard_normal((n_rows, N_CAUSES), chunks=(size, -1))
    mixing = np.random.default_rng(0).standard_normal((N_CAUSES, n_features)) / N_CAUSES**0.5
    noise = random.standard_normal((n_rows, n_features + 1), chunks=(size, -1))
    signal = causes[:, 0] * causes[:, 1] + causes[:, 2] + 0.2 * noise[:, 0]
    return causes @ mixing + 0.1 * noise[:, 1:], signal > 0


def fit_on(
    n_workers: int, n_rows: int, n_features: int, kill_after: float | None = None
) -> tuple[float, Any]:
    """Fit on a fresh cluster, print what that took, and return the seconds and the model."""
    options = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(
            n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", silence_logs=60, **options
        ) as cluster,
        Client(cluster) as client,
    ):
        wm.SVC(n_jobs=1).fit(*generate(WARM_UP_ROWS, n_features))
        X, y = client.persist(generate(n_rows, n_features))
        wait([X, y])
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        if kill_after:
            threading.Timer(kill_after, workers[0].kill).start()
            return timed(lambda: wm.SVC(n_jobs=1).fit(X, y))

        steps, step = [], Shards.map

        def timed_step(*arguments: Any) -> Any:
            took, result = timed(lambda: step(*arguments))
            steps.append(took)
            return result

        sent, peak = psutil.net_io_counters().bytes_sent, watch_memory()
        with mock.patch.object(Shards, "map", timed_step):
            seconds, model = timed(lambda: wm.SVC(n_jobs=1).fit(X, y))
        sent = psutil.net_io_counters().bytes_sent - sent
        print(
            f"{n_workers} worker(s): {seconds:.1f} s, of which {sum(steps):.1f} s in {len(steps)} "
            f"steps on the cluster; {sent / len(steps) / 1e6:.1f} MB sent for each step; "
            f"the driver grew by {peak():.0f} MB, for {X.nbytes / 2**20:.0f} MB of rows; "
            f"{len(model.support_):,} support vectors, violation {model.kkt_violation_:.2g}",
            flush=True,
        )
    return seconds, model


def _same(first: Any, second: Any) -> bool:
    names = "support_", "dual_coef_", "intercept_"
    return all(np.array_equal(getattr(first, name), getattr(second, name)) for name in names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=250_000)
    parser.add_argument("--features", type=int, default=200)
    parser.add_argument(
        "--check",
        action="store_true",
        help="also kill a worker in mid-fit, fit locally, and check optimality independently",
    )
    arguments = parser.parse_args()
    shape = arguments.rows, arguments.features
    (slow, one), (fast, two) = fit_on(1, *shape), fit_on(2, *shape)
    print(f"Two workers are {slow / fast:.2f}x as fast. Same bits: {_same(one, two)}")
    if arguments.check:
        seconds, disturbed = fit_on(2, *shape, kill_after=fast / 3)
        print(
            f"With a worker killed in mid-fit: {seconds:.1f} s. Same bits: {_same(two, disturbed)}"
        )
        X, y = dask.compute(*generate(*shape))
        seconds, local = timed(lambda: wm.SVC(n_jobs=1).fit(X, y))
        print(f"Without a cluster, on one thread: {seconds:.1f} s")
        for name, model in ("cluster", two), ("local", local):
            print(f"Independent violation, {name}: {optimality.violation(model, X, y):.2g}")


if __name__ == "__main__":
    main()
