"""Find the Dask cluster, and run independent problems on it if joblib is told to.

Dask is imported only once the user has brought it in, so a local fit never pays for it.

Tasks go straight to the client of joblib's backend. `joblib.Parallel` would send the function
again with every task, and scatter its arrays, which the loss of a worker then destroys.
"""

from __future__ import annotations

import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, TypeVar
from uuid import uuid4

from joblib.parallel import get_active_backend

from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.threads import parallel_map, thread_budget

# Dask always serves its health checks, and by default does so on every interface.
_LOOPBACK = "127.0.0.1:0"

Result = TypeVar("Result")


def current_client() -> tuple[Any, bool]:
    """Return the user's Dask client or else the embedded one, and whether it is the latter."""
    import distributed

    if in_task():  # Tasks that wait for other tasks can end up filling every slot.
        raise TypeError(
            "A Dask collection cannot be fitted or scored inside a Dask task. Pass rows that are "
            "in memory, or search with SVCCV or SVRCV, which take Dask collections."
        )
    try:
        return distributed.get_client(), False
    except ValueError:
        return _embedded_client(), True


def large_graphs() -> Any:
    """Let a `with` block put data in graphs, from where the scheduler can replace a lost copy."""
    import dask

    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"})


@cache
def _embedded_client() -> Any:
    """Start a cluster inside this process. Dask closes it at exit."""
    import distributed

    cluster = distributed.LocalCluster(
        n_workers=1,
        processes=False,
        # A worker pauses at 80% of its limit, and this one would count the whole process.
        memory_limit=0,
        dashboard_address=_LOOPBACK,
        worker_dashboard_address=_LOOPBACK,
        scheduler_kwargs={"dashboard": False},
    )
    return distributed.Client(cluster, set_as_default=False)


def in_task() -> bool:
    """Return whether this thread is running a Dask task."""
    import distributed

    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True


class Broadcast:
    """A value that goes to each worker of a cluster once, however many tasks use it.

    It must not change while it is in use.
    """

    def __init__(self, value: Any) -> None:
        self.value = value
        self._future: Any = None

    def future(self, client: Any) -> Any:
        import cloudpickle

        if self._future is None:
            # As a task, and not scattered, it outlives the worker that holds it.
            key = f"widemargin-data-{uuid4().hex}"
            with large_graphs():
                self._future = client.submit(_Pickled, cloudpickle.dumps(self.value), key=key)
        return self._future


def distributed_map(
    function: Callable[..., Result],
    items: Sequence[Any],
    at_once: int | None = None,
    *,
    portable: bool = True,
    shared: Broadcast | None = None,
    progress: Callable[[int, Result], None] = lambda index, result: None,
) -> list[Result]:
    """`parallel_map`, but on the cluster under ``joblib.parallel_config(backend="dask")``.

    There `function` goes to each worker once, with all the data that it refers to, and an item is
    one task. It must therefore return its results, and have no side effects.

    Parameters
    ----------
    at_once : int, optional
        The most items that run side by side in one process.
    portable : bool
        Whether the function's data can be sent at all. Rows on a device or a cluster cannot.
    shared : Broadcast, optional
        Data for several maps. Its value is passed to `function` ahead of the item.
    progress : callable
        Is given each item's position and result as it finishes: in this process, one at a time.
    """
    client = _backend_client() if portable and len(items) > 1 else None
    if client is not None:
        return _map_on(client, function, items, at_once or len(items), shared, progress)
    call = function if shared is None else partial(function, shared.value)
    lock = threading.Lock()

    def reported(index: int) -> Result:
        result = call(items[index])
        with lock:
            progress(index, result)
        return result

    # Inside a user's own `threadpool_limits`, only the calling thread can limit BLAS.
    with single_threaded_blas() if len(items) > 1 and at_once != 1 else nullcontext():
        return parallel_map(reported, range(len(items)), at_once)


def _backend_client() -> Any:
    """Return the client of joblib's active backend, unless an outer search fills its cluster."""
    if "distributed" not in sys.modules or in_task():
        return None
    return getattr(get_active_backend()[0], "client", None)


def _map_on(
    client: Any,
    function: Callable[..., Result],
    items: Sequence[Any],
    at_once: int,
    shared: Broadcast | None,
    progress: Callable[[int, Result], None],
) -> list[Result]:
    import distributed

    # The items travel with the function, so that Dask cannot mistake one for a task or a key.
    work = Broadcast(_Work(function, items, at_once)).future(client)
    data = shared and shared.future(client)
    indices = range(len(items))
    futures = client.map(_run, indices, work=work, data=data, key="widemargin-item", pure=False)
    index_of = {future.key: index for index, future in enumerate(futures)}
    results = {}
    try:
        for future in distributed.as_completed(futures, loop=client.loop):
            index = index_of[future.key]
            results[index] = future.result()
            progress(index, results[index])
        return [results[index] for index in indices]
    except BaseException:
        client.cancel(futures)  # The traceback would keep them running.
        raise


# What follows runs on the workers.


class _Pickled:
    """A value that passes between workers as it was sent.

    Dask would pickle the live value for another worker, while running tasks fill its caches.
    """

    def __init__(self, pickled: bytes) -> None:
        self.pickled = pickled
        self._lock = threading.Lock()
        self._value: Any = None

    def value(self) -> Any:
        with self._lock:
            if self._value is None:
                self._value = pickle.loads(self.pickled)
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return _Pickled, (self.pickled,)

    def __sizeof__(self) -> int:
        return 2 * len(self.pickled)


class _Work:
    """A function, its items, and the limit on how many one worker runs side by side."""

    def __init__(self, function: Callable[..., Any], items: Sequence[Any], at_once: int) -> None:
        self.function, self.items, self.at_once = function, items, at_once
        self.slots = threading.Semaphore(at_once)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Work, (self.function, self.items, self.at_once)


def _run(index: int, work: _Pickled, data: _Pickled | None) -> Any:
    import distributed

    own: _Work = work.value()
    shared = [] if data is None else [data.value()]
    threads = distributed.get_worker().state.nthreads
    with own.slots, thread_budget(max(threads // own.at_once, 1)):
        return own.function(*shared, own.items[index])
