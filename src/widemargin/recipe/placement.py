"""Moving the work to a device or a Dask cluster. The estimators follow their data there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import joblib
import numpy as np
from scipy import sparse

from widemargin.runtime.cluster import large_graphs
from widemargin.tables import Matrix

Place = Callable[[Matrix], Any]

CONNECT_SECONDS = 10


@contextmanager
def workplace(device: str | None, scheduler: str | None, n_classes: int) -> Iterator[Place]:
    """Connect, before any work is done, and yield the function that moves features there.

    On a cluster, searches and class pairs are spread whole. A single problem has its rows spread.
    """
    if device not in (None, "cpu"):
        yield partial(_on_device, _mover(str(device)))
    elif scheduler:
        with (
            _connect(scheduler) as client,
            joblib.parallel_config(backend="dask"),
            large_graphs(),
        ):
            yield partial(_on_cluster, client) if n_classes <= 2 else _here
    else:
        yield _here


def _here(features: Matrix) -> Matrix:
    return features


def _mover(device: str) -> Place:
    """CuPy for a CUDA device if it is installed, since it starts faster; else PyTorch."""
    kind, _, number = device.partition(":")
    library = "cupy" if kind == "cuda" and find_spec("cupy") else "torch"
    if not find_spec(library):
        raise ImportError(f"The device {device!r} needs CuPy (for cuda) or PyTorch.")
    arrays = import_module(library)

    def move(features: Any) -> Any:
        if library == "torch":
            return arrays.asarray(features, device=device)
        arrays.cuda.Device(int(number or 0)).use()
        return arrays.asarray(features)

    try:
        move(np.zeros(1))  # In float64, which the solver needs and Apple's mps lacks.
    except Exception as error:  # Each library and driver has its own.
        raise ValueError(f"The device {device!r} cannot be used: {error}") from None
    return move


def _on_device(move: Place, features: Matrix) -> Any:
    return move(features.toarray() if sparse.issparse(features) else features)


def _connect(scheduler: str) -> Any:
    if not find_spec("distributed"):
        raise ImportError("A scheduler needs Dask: pip install 'widemargin[dask]'.")
    from distributed import Client

    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {scheduler!r}: {error}") from None
    try:
        client.wait_for_workers(1, timeout=CONNECT_SECONDS)
    except TimeoutError:
        client.close()
        raise ValueError(f"The Dask scheduler at {scheduler!r} has no workers.") from None
    return client


def _on_cluster(client: Any, features: Matrix) -> Any:
    import dask.array

    rows = -(-features.shape[0] // len(client.nthreads()))
    return dask.array.from_array(features, chunks=(rows, -1), name=False, asarray=False)
