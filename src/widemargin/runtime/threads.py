"""One thread budget and one pool for the loops that release the GIL.

Numba's `prange` is not used: its OpenMP layer kills forked children and spins against other
processes, and its fallback layer aborts under concurrent callers.

The caller of `parallel_map` works too, and never waits for a helper that has not started. Maps
can therefore nest without deadlock, and an idle thread joins whichever map has work left.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from operator import length_hint
from queue import SimpleQueue
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_SHORTEST_TASK = 100e3  # ns: waking a thread and hearing back from it take about as long
_HEAD_START = 75e3  # ns more for the caller: it starts first, and if it ends last it never sleeps
_TYPICAL_TASK = 2e6  # ns: short enough to even out unequal cores, long enough to hide Python
_LONGEST_TASK = 50e6  # ns: compiled code cannot see Ctrl-C
_TASKS_PER_THREAD = 16


class _Context(threading.local):
    threads: int | None = None
    job: _Job | None = None


class _Job:
    """One call of `parallel_map`: threads claim its items until none is left."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.function, self.items = function, items
        self.results: list[Any] = [None] * len(items)
        self.unclaimed = iter(range(len(items)))
        self.error: BaseException | None = None
        self.everyone = False  # whether all the threads were invited
        self.parent, self.threads = _context.job, thread_count()

    def work(self) -> None:
        outer = _context.job, _context.threads
        _context.job, _context.threads = self, self.threads
        try:
            for index in self.unclaimed:
                checkpoint()
                self.results[index] = self.function(self.items[index])
        except BaseException as error:
            self.error = self.error or error
        finally:
            _context.job, _context.threads = outer


class _Pool:
    """Helper threads. An invitation is a job and a lock, held by whoever takes it up first."""

    def __init__(self, size: int) -> None:
        self.invitations: SimpleQueue[tuple[list[_Job], threading.Lock]] = SimpleQueue()
        for _ in range(size):
            threading.Thread(target=self._serve, name="widemargin", daemon=True).start()

    def _serve(self) -> None:
        while True:
            jobs, claim = self.invitations.get()
            if claim.acquire(blocking=False):
                jobs[0].work()
                claim.release()

    def run(self, job: _Job, n_helpers: int) -> None:
        jobs, claims = [job], [threading.Lock() for _ in range(n_helpers)]
        try:
            for claim in claims:
                self.invitations.put((jobs, claim))
            job.work()
            for claim in claims:
                while not claim.acquire(timeout=0.1):  # Windows cannot interrupt a plain wait
                    pass
        except BaseException as error:
            job.error = error  # helpers stop at their next checkpoint
            raise
        jobs.clear()  # an invitation still in the queue must not keep the data alive


_context = _Context()
_pool = cache(_Pool)
_core_count = cache(joblib.cpu_count)  # respects affinity and container quotas


def _allowed_threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(_core_count(), int(limit)) if limit.isdecimal() and int(limit) else _core_count()


def thread_count() -> int:
    """Return how many threads the current call may use."""
    return _context.threads or _allowed_threads()


@contextmanager
def thread_budget(n_jobs: int | None) -> Iterator[None]:
    """Limit the threads of the enclosed calls. None and -1 mean all; -2, all but one."""
    outer = _context.threads
    if n_jobs is not None and n_jobs > 0:
        _context.threads = n_jobs
    else:
        _context.threads = max(1, thread_count() + 1 + (n_jobs or -1))
    try:
        yield
    finally:
        _context.threads = outer


def checkpoint() -> None:
    """Abandon the current task if a map that encloses it has failed or been interrupted."""
    job = _context.job
    while job is not None:
        if job.error is not None:
            raise CancelledError
        job = job.parent


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], at_once: int | None = None
) -> list[Result]:
    """Return ``[function(item) for item in items]``, running at most `at_once` at a time."""
    if len(items) == 1:
        return [function(items[0])]
    job = _Job(function, items)
    n_helpers = min(job.threads, len(items), at_once or len(items)) - 1
    job.everyone = n_helpers == job.threads - 1
    if n_helpers > 0:
        _pool(job.threads - 1).run(job, n_helpers)
    else:
        job.work()
    if job.error is not None:
        raise job.error
    return job.results


def _all_busy() -> bool:
    """Whether a map that encloses the current task has more left for every other thread."""
    job = _context.job
    while job is not None and not (job.everyone and length_hint(job.unclaimed) >= job.threads - 1):
        job = job.parent
    return job is not None


def spans(count: int, cost: float, multiple: int = 1) -> list[tuple[int, int]]:
    """Cut ``range(count)``, which takes about `cost` nanoseconds in all, into tasks.

    The cuts depend on the thread count, so they must never split a sum.
    """
    if cost < 2 * _SHORTEST_TASK:
        return [(0, count)]
    threads = 1 if _all_busy() else thread_count()
    rounds = min(_TASKS_PER_THREAD, 1 + int(cost / _TYPICAL_TASK / threads)) if threads > 1 else 1
    n_tasks = max(min(threads * rounds, int(cost / _SHORTEST_TASK)), int(cost / _LONGEST_TASK) + 1)
    ahead = count * _HEAD_START / (cost + _HEAD_START) if threads > 1 else 0
    size = (count - ahead) / n_tasks
    inner = (round((ahead + size * task) / multiple) * multiple for task in range(1, n_tasks))
    return list(pairwise(sorted({0, count, *(cut for cut in inner if cut < count)})))


class _BlasHold:
    """Counts its users, because the limit is process-wide and fits may run in several threads."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.limit: Any = None

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self.limit = _blas_libraries().limit(limits=1)
                _yield_blas_control()
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.limit.restore_original_limits()
                _yield_blas_control()


def _yield_blas_control() -> None:
    """Let other threads set OpenBLAS's limit, since the last user of a hold may not be its first.

    threadpoolctl ignores them from one thread's first limit until that thread ends a `with` block.
    """
    with _blas_libraries().select(user_api=[]).limit():
        pass


@cache
def _blas_libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found)

    return ThreadpoolController().select(user_api="blas")


_blas_hold = _BlasHold()


def single_threaded_blas() -> _BlasHold:
    """Hold BLAS to one thread in a `with` block: its rounding depends on its thread count."""
    return _blas_hold


def _forget_threads() -> None:
    _pool.cache_clear()
    _core_count.cache_clear()
    _blas_hold.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
