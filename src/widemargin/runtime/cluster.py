"""Find the Dask cluster.

Dask is imported only once the user has brought it in, so a local fit never pays for it.
"""

from __future__ import annotations

from functools import cache
from typing import Any

# Dask always serves its health checks, and by default does so on every interface.
_LOOPBACK = "127.0.0.1:0"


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
