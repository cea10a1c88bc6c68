"""One thread budget, and a parallel map for the loops that release the GIL.

Numba's `prange` is not used: its OpenMP layer kills forked children and spins against other
processes, and its fallback layer aborts under concurrent callers.
"""

from __future__ import annotations

import contextvars
import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

import joblib

from widemargin.runtime.blas import single_threaded_blas

# ---- Groups of threads, which borrow their workers from one pool
#
# A thread that has a job requests workers, and never waits for one that has not started, so jobs
# can nest without deadlock. All the jobs within one map use the same group, whose idle threads
# serve the requests in order.

# Windows cannot interrupt a wait, so a waiting caller wakes after this many seconds.
WAKE_SECONDS = 0.1


class Job(ABC):
    """Work for which the calling thread requests workers."""

    def __init__(self, parent: Any, threads: int) -> None:
        self.parent = parent  # The map whose task the caller is in, or None.
        self.threads = threads
        same_budget = parent is not None and parent.threads == threads
        self.group: ThreadGroup = parent.group if same_budget else ThreadGroup(threads)
        self.n_working = 0  # The group's lock guards this count of workers.

    @abstractmethod
    def run_as_worker(self) -> None:
        """Do the work in a thread other than its caller's."""

    @abstractmethod
    def on_worker_done(self) -> None:
        """Record that a worker has finished. The group's lock is held."""

    def lineage(self) -> Iterator[Job]:
        """Yield this job and the maps that enclose it."""
        work: Job | None = self
        while work is not None:
            yield work
            work = work.parent


class ThreadGroup:
    """The threads of one budget. It borrows at most ``threads - 1`` from the pool at a time."""

    def __init__(self, threads: int) -> None:
        self.size = self.n_available = threads - 1
        self.lock = threading.Lock()
        self.requests: deque[Job] = deque()  # A job is listed once for each worker it wants.
        self.waiting: list[SimpleQueue[None]] = []  # These wake the callers that are in `wait`.
        self.n_asleep = 0  # How many of those callers have found nothing to do.

    def request(self, job: Job, count: int) -> None:
        """Ask for `count` workers, which start if and when they are idle."""
        with self.lock:
            self.requests.extend([job] * count)
            n_borrowed = min(count, self.n_available)
            self.n_available -= n_borrowed
            for wake in self.waiting:
                wake.put(None)
        _pool().lend(self.serve, n_borrowed, self.size)

    def cancel(self, job: Job) -> None:
        """Cancel the requests that no worker has taken yet."""
        with self.lock:
            self.requests = deque(other for other in self.requests if other is not job)

    def wait(self, job: Job, wake: SimpleQueue[None]) -> None:
        """Wait for the job's workers, and meanwhile work on the maps that they start.

        Other jobs are left alone, since they might overwrite this thread's scratch buffers.
        """
        self.cancel(job)
        with self.lock:
            self.waiting.append(wake)
        try:
            while job.n_working:
                if not self._serve_one(within=job):
                    self._sleep(wake)
        finally:
            with self.lock:
                self.waiting.remove(wake)

    def _sleep(self, wake: SimpleQueue[None]) -> None:
        with self.lock:
            self.n_asleep += 1
        with suppress(Empty):
            wake.get(timeout=WAKE_SECONDS)
        with self.lock:
            self.n_asleep -= 1

    def serve(self) -> None:
        """Serve requests as a thread of the pool, until none is left."""
        while self._serve_one(within=None):
            pass

    def _serve_one(self, within: Job | None) -> bool:
        with self.lock:
            wanted = (job for job in self.requests if within is None or within in job.lineage())
            job = next(wanted, None)
            if job is None:
                self.n_available += within is None
                return False
            self.requests.remove(job)
            job.n_working += 1
        try:
            job.run_as_worker()
        finally:
            with self.lock:
                job.n_working -= 1
                job.on_worker_done()
        return True


class _Pool:
    """The process's worker threads. There are as many as the largest group has wanted."""

    def __init__(self) -> None:
        self.requests: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.size = 0
        self.lock = threading.Lock()

    def lend(self, serve: Callable[[], None], count: int, group_size: int) -> None:
        """Have `count` threads call `serve`, as soon as they are idle."""
        with self.lock:
            while self.size < group_size:
                threading.Thread(target=self._serve, name="widemargin", daemon=True).start()
                self.size += 1
        for _ in range(count):
            self.requests.put(serve)

    def _serve(self) -> None:
        while True:
            self.requests.get()()


_pool = cache(_Pool)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


# ---- The thread budget and the parallel map
#
# The caller of `parallel_map` works too, with the idle threads of its group. Those may also stand
# by for the parallel loops of compiled code (`compiled/parallel.py`).

Item = TypeVar("Item")
Result = TypeVar("Result")


class _ThreadState(threading.local):
    threads: int | None = None
    job: _MapJob | None = None
    standby: Any = None


class _MapJob(Job):
    """One call of `parallel_map`: threads claim its items until none is left."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], at_once: int) -> None:
        super().__init__(_state.job, thread_count())
        self.function = function
        self.items = items
        self.results: list[Any] = [None] * len(items)
        self.unclaimed = iter(range(len(items)))
        self.error: BaseException | None = None
        self.n_workers = min(self.threads, len(items), at_once) - 1
        # Workers inherit the caller's context variables and its limit on BLAS threads.
        self.context = contextvars.copy_context()
        self.holds_blas = single_threaded_blas().is_held_here
        self.wake_caller: SimpleQueue[None] = SimpleQueue()

    def run(self) -> None:
        """Run the job on this thread and on workers, and return when all have finished."""
        try:
            self.group.request(self, self.n_workers)
            self.work()
            self.group.wait(self, self.wake_caller)
        except BaseException as error:
            self.error = error  # Workers stop at their next checkpoint.
            raise

    def work(self) -> None:
        _release_standby()
        outer = _state.job, _state.threads
        _state.job, _state.threads = self, self.threads
        try:
            for index in self.unclaimed:
                checkpoint()
                self.results[index] = self.function(self.items[index])
        except BaseException as error:
            self.error = self.error or error
        finally:
            _release_standby()
            _state.job, _state.threads = outer

    def run_as_worker(self) -> None:
        with single_threaded_blas() if self.holds_blas else nullcontext():
            self.context.copy().run(self.work)

    def on_worker_done(self) -> None:
        self.wake_caller.put(None)


class StandbyWorkers(Job):
    """Workers that wait for one thread's compiled loops, until it starts or ends a map.

    Attributes
    ----------
    n_requested : int
        The workers that are waiting, or on their way.
    is_in_budget : bool
        Whether a `thread_budget` or a map encloses the calls, and will release the workers.
    """

    def __init__(self) -> None:
        super().__init__(_state.job, thread_count())
        self.n_requested = 0
        self.is_in_budget = _state.threads is not None

    @classmethod
    def of_this_thread(cls) -> Self:
        """Return the calling thread's instance, which is replaced after each release."""
        if _state.standby is None or _state.standby.threads != thread_count():
            _release_standby()
            _state.standby = cls()
        return _state.standby

    @abstractmethod
    def release(self) -> None:
        """Make every call of `run_as_worker` return."""

    def request(self, count: int) -> None:
        """Bring the number of workers up to `count`, as far as the group has idle ones."""
        group = self.group
        if (wanted := min(count - self.n_requested, group.n_available + group.n_asleep)) > 0:
            with group.lock:
                self.n_requested += wanted
            group.request(self, wanted)

    def on_worker_done(self) -> None:
        self.n_requested -= 1


_state = _ThreadState()
_core_count = cache(joblib.cpu_count)  # It respects affinity and container quotas.


def _allowed_threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(_core_count(), int(limit)) if limit.isdecimal() and int(limit) else _core_count()


def thread_count() -> int:
    """Return how many threads the current call may use."""
    return _state.threads or _allowed_threads()


@contextmanager
def thread_budget(n_jobs: int | None) -> Iterator[None]:
    """Limit the threads of the enclosed calls. None and -1 mean all; -2, all but one."""
    _release_standby()
    outer = _state.threads
    if n_jobs is not None and n_jobs > 0:
        _state.threads = n_jobs
    else:
        _state.threads = max(1, thread_count() + 1 + (n_jobs or -1))
    try:
        yield
    finally:
        _release_standby()
        _state.threads = outer


def checkpoint() -> None:
    """Abandon the current task if a map that encloses it has failed or been interrupted."""
    job = _state.job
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
    job = _MapJob(function, items, at_once or len(items))
    if job.n_workers > 0:
        job.run()
    else:
        job.work()
    if job.error is not None:
        raise job.error
    return job.results


def _release_standby() -> None:
    if _state.standby is not None:
        _state.standby.release()
        _state.standby.group.cancel(_state.standby)
        _state.standby = None


def _forget_threads() -> None:
    _core_count.cache_clear()
    _state.job = _state.standby = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


# ---- Cutting a range of work into tasks

# Waking a thread and getting its result take about this many nanoseconds, so no task is shorter.
MIN_TASK_COST = 100e3
# Tasks of this length balance unequal cores, and still outweigh their overhead in Python.
TYPICAL_TASK_COST = 2e6


def spans(count: int, cost: float, multiple: int = 1) -> list[tuple[int, int]]:
    """Cut ``range(count)``, which takes about `cost` nanoseconds in all, for `parallel_map`.

    The cuts depend on the number of threads, so they must not split a sum.
    """
    if cost < 2 * MIN_TASK_COST or count == 0:
        return [(0, count)]
    threads = thread_count()
    n_tasks = min(
        int(cost / MIN_TASK_COST), threads * (1 + int(cost / TYPICAL_TASK_COST / threads))
    )
    size = -(-count // (n_tasks * multiple)) * multiple
    return [(start, min(start + size, count)) for start in range(0, count, size)]
