"""Spread independent problems over the cores or, if joblib is told to, over a Dask cluster."""

from __future__ import annotations

import io
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar
from uuid import uuid4

from joblib.parallel import get_active_backend

from widemargin.runtime.cluster import in_task, large_graphs
from widemargin.runtime.threads import parallel_map, single_threaded_blas, thread_budget

Item = TypeVar("Item")
Result = TypeVar("Result")


class Cargo:
    """Data that the functions of several calls of `spread_map` refer to, and is sent only once."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.sent: Any = None


def spread_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    at_once: int | None = None,
    *,
    portable: bool = True,
    cargo: Cargo | None = None,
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
    cargo : Cargo, optional
        Stays on the cluster for as long as the caller keeps it, and must not change meanwhile.
    progress : callable
        Is given each item's position and result as it finishes: in this process, one at a time.
    """
    client = _backend_client() if portable and len(items) > 1 else None
    if client is not None:
        return _map_on(client, function, items, at_once, cargo, progress)
    lock = threading.Lock()

    def reported(index: int) -> Result:
        result = function(items[index])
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
    function: Callable[[Item], Result],
    items: Sequence[Item],
    at_once: int | None,
    cargo: Cargo | None,
    progress: Callable[[int, Result], None],
) -> list[Result]:
    import cloudpickle
    import distributed

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> str | None:
            return "cargo" if cargo and part is cargo.value else None

    def send(pickled: bytes) -> Any:
        # In the graph rather than scattered, so that it outlives the worker that holds it.
        key = f"widemargin-data-{uuid4().hex}"
        return client.submit(_Parcel, pickled, at_once or len(items), key=key)

    Pickler(file := io.BytesIO()).dump(function)
    with large_graphs():
        if cargo and cargo.sent is None:
            cargo.sent = send(cloudpickle.dumps(cargo.value))
        parcels = {"parcel": send(file.getvalue()), "cargo": cargo and cargo.sent}
    # Items are wrapped so that Dask takes none of them for a task or a key.
    pickled = [cloudpickle.dumps(item) for item in items]
    futures = client.map(_run, pickled, **parcels, key="widemargin-item", pure=False)
    positions = {future.key: index for index, future in enumerate(futures)}
    results = {}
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
    """A pickled function or cargo, which each worker unpickles once."""

    def __init__(self, pickled: bytes, at_once: int) -> None:
        self.pickled, self.at_once = pickled, at_once
        self.slots = threading.Semaphore(at_once)
        self._lock = threading.Lock()
        self._content: Any = None

    def open(self, cargo: _Parcel | None = None) -> Any:
        class Unpickler(pickle.Unpickler):
            def persistent_load(self, _: Any) -> Any:
                return cargo and cargo.open()

        with self._lock:
            if self._content is None:
                self._content = Unpickler(io.BytesIO(self.pickled)).load()
        return self._content

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self.pickled, self.at_once)

    def __sizeof__(self) -> int:
        return 2 * len(self.pickled)


def _run(item: bytes, parcel: _Parcel, cargo: _Parcel | None) -> Any:
    import distributed

    threads = distributed.get_worker().state.nthreads
    with parcel.slots, thread_budget(max(threads // parcel.at_once, 1)):
        return parcel.open(cargo)(pickle.loads(item))
