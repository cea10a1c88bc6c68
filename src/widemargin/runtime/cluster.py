"""Find the Dask cluster, and spread independent problems over it.

Dask is imported only once the user has brought it in, so a local fit never pays for it.
"""

from __future__ import annotations

import contextlib
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from joblib.parallel import get_active_backend

from widemargin.runtime.threads import parallel_map, thread_budget

Item = TypeVar("Item")
Result = TypeVar("Result")

_LOOPBACK = "127.0.0.1:0"  # Dask always serves its health checks, by default on every interface


def spread_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    at_once: int | None = None,
    *,
    portable: bool = True,
    progress: Callable[[int, Result], None] = lambda index, result: None,
) -> list[Result]:
    """`parallel_map`, but on the cluster under ``joblib.parallel_config(backend="dask")``.

    There `function` goes to each worker once, with all the data that it refers to, and an item is
    one task. It must therefore return whatever it finds out, and change nothing outside itself.

    Parameters
    ----------
    at_once : int, optional
        The most items that run side by side in one process.
    portable : bool
        Whether the function's data can be sent at all. Rows on a device or a cluster cannot.
    progress : callable
        Is given each item's position and result as it finishes: in this process, one at a time.
    """
    client = _backend_client() if portable and len(items) > 1 else None
    if client is not None:
        return _map_on(client, function, items, at_once, progress)
    lock = threading.Lock()

    def reported(index: int) -> Result:
        result = function(items[index])
        with lock:
            progress(index, result)
        return result

    return parallel_map(reported, range(len(items)), at_once)


def current_client() -> tuple[Any, bool]:
    """Return the user's Dask client or else the embedded one, and whether it is the latter."""
    import distributed

    if _in_task():
        # A task that waits for other tasks must give up its slot, or all slots may end up waiting.
        with contextlib.suppress(KeyError):  # it has already
            distributed.secede()
    try:
        return distributed.get_client(), False
    except ValueError:
        return _embedded_client(), True


@cache
def _embedded_client() -> Any:
    """Start a cluster inside this process. Dask closes it at exit."""
    import distributed

    cluster = distributed.LocalCluster(
        n_workers=1,
        processes=False,
        dashboard_address=_LOOPBACK,
        worker_dashboard_address=_LOOPBACK,
        scheduler_kwargs={"dashboard": False},
    )
    return distributed.Client(cluster, set_as_default=False)


def _in_task() -> bool:
    import distributed

    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True


def _backend_client() -> Any:
    """Return the client of joblib's active backend, unless an outer search fills its cluster."""
    if "distributed" not in sys.modules or _in_task():
        return None
    return getattr(get_active_backend()[0], "client", None)


def _map_on(
    client: Any,
    function: Callable[[Item], Result],
    items: Sequence[Item],
    at_once: int | None,
    progress: Callable[[int, Result], None],
) -> list[Result]:
    import cloudpickle
    import distributed

    parcel = _Parcel(cloudpickle.dumps(function), at_once or len(items))
    (sent,) = client.scatter([parcel], broadcast=True, hash=False)
    # Items are wrapped so that Dask takes none of them for a task or a key.
    pickled = [cloudpickle.dumps(item) for item in items]
    futures = client.map(_run, pickled, parcel=sent, key="widemargin-item", pure=False)
    positions, results = {future.key: index for index, future in enumerate(futures)}, {}
    try:
        for future in distributed.as_completed(futures, loop=client.loop):
            index = positions[future.key]
            results[index] = future.result()
            progress(index, results[index])
        return [results[index] for index in range(len(items))]
    except BaseException:
        client.cancel(futures)  # the traceback would keep them running
        raise


class _Parcel:
    """A pickled function, which each worker unpickles once."""

    def __init__(self, pickled: bytes, at_once: int) -> None:
        self.pickled, self.at_once = pickled, at_once
        self.slots, self._lock = threading.Semaphore(at_once), threading.Lock()
        self._function: Any = None

    def open(self) -> Callable[[Any], Any]:
        with self._lock:
            self._function = self._function or pickle.loads(self.pickled)
        return self._function

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self.pickled, self.at_once)

    def __sizeof__(self) -> int:
        return 2 * len(self.pickled)


def _run(item: bytes, parcel: _Parcel) -> Any:
    import distributed

    threads = distributed.get_worker().state.nthreads
    with parcel.slots, thread_budget(max(threads // parcel.at_once, 1)):
        return parcel.open()(pickle.loads(item))
