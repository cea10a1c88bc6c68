"""Moving the work to a device or a Dask cluster. The estimators follow their data there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import joblib

from widemargin.engines.array_api.device import open_device
from widemargin.messages import warn
from widemargin.recipe.dataset import Dataset
from widemargin.runtime.cluster import large_graphs
from widemargin.tables import Matrix

# A function that moves features to where the SVM is to be fitted.
Backend = Callable[[Matrix], Any]

# A scheduler answers at once, but a cloud can take minutes to start a worker.
CONNECT_SECONDS = 10
WORKER_SECONDS = 300


@contextmanager
def open_backend(dataset: Dataset) -> Iterator[Backend]:
    """Connect, before any work is done, and yield the function that moves features there.

    On a cluster, searches and class pairs are spread whole. A single problem has its rows spread.
    """
    device, scheduler = dataset.options.device, dataset.options.scheduler
    if device not in (None, "cpu"):
        n_levels = sum(
            len(words.levels) for words in dataset.rows.words.values() if not words.texts
        )
        yield open_device(str(device), (len(dataset.y), dataset.schema.width + n_levels)).put
    elif scheduler:
        with (
            _connect(scheduler) as client,
            joblib.parallel_config(backend="dask"),
            large_graphs(),
        ):
            yield partial(_on_cluster, client) if len(dataset.target.classes) <= 2 else _here
    else:
        yield _here


def _here(features: Matrix) -> Matrix:
    return features


def _connect(scheduler: str) -> Any:
    if not find_spec("distributed"):
        raise ImportError("A scheduler needs Dask: pip install 'widemargin[dask]'.")
    from distributed import Client

    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {scheduler!r}: {error}") from None
    # Only a task makes an adaptive cluster start its first worker.
    first_task = client.submit(int, pure=False)
    if not _finishes(first_task, CONNECT_SECONDS):
        warn(f"The Dask scheduler at {scheduler!r} has no worker yet. Waiting for one.")
        if not _finishes(first_task, WORKER_SECONDS):
            client.close()
            raise ValueError(f"The Dask scheduler at {scheduler!r} has no workers.")
    return client


def _finishes(task: Any, seconds: float) -> bool:
    try:
        task.result(timeout=seconds)
    except TimeoutError:
        return False
    return True


def _on_cluster(client: Any, features: Matrix) -> Any:
    import dask.array

    rows = -(-features.shape[0] // max(len(client.nthreads()), 1))  # Idle workers may retire.
    return dask.array.from_array(features, chunks=(rows, -1), name=False, asarray=False)
