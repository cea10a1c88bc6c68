"""One thread budget and one pool for the loops that release the GIL.

Numba's `prange` is not used: its OpenMP layer kills forked children and spins against other
processes, and its fallback layer aborts under concurrent callers.

The caller of `parallel_map` works too, and never waits for a helper that has not started. Maps
can therefore nest without deadlock. A map and those nested in it share one *team* of threads, and
an idle member of the team joins whichever of them has work left.
"""

from __future__ import annotations

import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from itertools import pairwise
from operator import length_hint
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import joblib

from widemargin.runtime.blas import single_threaded_blas

Item = TypeVar("Item")
Result = TypeVar("Result")

# Waking a thread and hearing back from it take about this many nanoseconds, so no task is shorter.
SHORTEST_TASK = 100e3
# The caller's task is longer by this much. It starts first, and if it ends last it never sleeps.
HEAD_START = 75e3
# Tasks of this length are short enough to even out unequal cores, and long enough to hide Python.
TYPICAL_TASK = 2e6
TASKS_PER_THREAD = 16
# Compiled code cannot see Ctrl-C, so no task is longer than this.
LONGEST_TASK = 50e6
# Windows cannot interrupt a wait, so a waiting caller wakes after this many seconds.
WAKE_SECONDS = 0.1


class _ThreadState(threading.local):
    threads: int | None = None
    job: _Job | None = None


class _Job:
    """One call of `parallel_map`: threads claim its items until none is left."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], at_once: int) -> None:
        self.function = function
        self.items = items
        self.results: list[Any] = [None] * len(items)
        self.unclaimed = iter(range(len(items)))
        self.error: BaseException | None = None
        self.parent = _state.job
        self.threads = thread_count()
        self.n_helpers = min(self.threads, len(items), at_once) - 1
        same_budget = self.parent is not None and self.parent.threads == self.threads
        self.team: _Team = self.parent.team if self.parent and same_budget else _Team(self.threads)
        # Helpers take on the caller's context variables, and its hold on BLAS.
        self.context = contextvars.copy_context()
        self.holds_blas = single_threaded_blas().is_held_here
        self.n_working = 0  # The helpers at work. The team's lock guards it.
        self.wake_caller: SimpleQueue[None] = SimpleQueue()

    def work(self) -> None:
        outer = _state.job, _state.threads
        _state.job, _state.threads = self, self.threads
        try:
            for index in self.unclaimed:
                checkpoint()
                self.results[index] = self.function(self.items[index])
        except BaseException as error:
            self.error = self.error or error
        finally:
            _state.job, _state.threads = outer

    def help(self) -> None:
        """Work on the job in a thread other than its caller's."""
        with single_threaded_blas() if self.holds_blas else nullcontext():
            self.context.copy().run(self.work)

    def lineage(self) -> Iterator[_Job]:
        """Yield this job and those that enclose it."""
        job: _Job | None = self
        while job is not None:
            yield job
            job = job.parent


class _Team:
    """The threads of one budget. It borrows at most ``threads - 1`` from the pool at a time."""

    def __init__(self, threads: int) -> None:
        self.size = self.vacancies = threads - 1
        self.lock = threading.Lock()
        self.invitations: deque[_Job] = deque()  # A job stands here once for each helper it wants.
        self.waiting: list[_Job] = []  # The callers of these have nothing left of their own.

    def run(self, job: _Job) -> None:
        """Work on a job with helpers, and return when all have finished."""
        try:
            with self.lock:
                self.invitations.extend([job] * job.n_helpers)
                n_borrowed = min(job.n_helpers, self.vacancies)
                self.vacancies -= n_borrowed
                for outer in self.waiting:
                    outer.wake_caller.put(None)
            _pool().lend(self, n_borrowed)
            job.work()
            self._wait(job)
        except BaseException as error:
            job.error = error  # Helpers stop at their next checkpoint.
            raise

    def _wait(self, job: _Job) -> None:
        """Wait for the job's helpers, and meanwhile help with the maps that they start.

        Other jobs are left alone, since they might overwrite this thread's scratch buffers.
        """
        with self.lock:
            self.invitations = deque(other for other in self.invitations if other is not job)
            self.waiting.append(job)
        try:
            while job.n_working:
                if not self._help_one(within=job):
                    with suppress(Empty):
                        job.wake_caller.get(timeout=WAKE_SECONDS)
        finally:
            with self.lock:
                self.waiting.remove(job)

    def serve(self) -> None:
        """Work as a thread of the pool, until no job wants help."""
        while self._help_one(within=None):
            pass

    def _help_one(self, within: _Job | None) -> bool:
        with self.lock:
            wanted = (job for job in self.invitations if within is None or within in job.lineage())
            job = next(wanted, None)
            if job is None:
                self.vacancies += within is None
                return False
            self.invitations.remove(job)
            job.n_working += 1
        try:
            job.help()
        finally:
            with self.lock:
                job.n_working -= 1
            job.wake_caller.put(None)
        return True


class _Pool:
    """The process's helper threads. There are as many as the largest team has wanted."""

    def __init__(self) -> None:
        self.requests: SimpleQueue[_Team] = SimpleQueue()
        self.size = 0
        self.lock = threading.Lock()

    def lend(self, team: _Team, count: int) -> None:
        with self.lock:
            while self.size < team.size:
                threading.Thread(target=self._serve, name="widemargin", daemon=True).start()
                self.size += 1
        for _ in range(count):
            self.requests.put(team)

    def _serve(self) -> None:
        while True:
            self.requests.get().serve()


_state = _ThreadState()
_pool = cache(_Pool)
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
    outer = _state.threads
    if n_jobs is not None and n_jobs > 0:
        _state.threads = n_jobs
    else:
        _state.threads = max(1, thread_count() + 1 + (n_jobs or -1))
    try:
        yield
    finally:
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
    job = _Job(function, items, at_once or len(items))
    if job.n_helpers > 0:
        job.team.run(job)
    else:
        job.work()
    if job.error is not None:
        raise job.error
    return job.results


def _all_busy() -> bool:
    """Whether a map that encloses the current task has more left for every other thread."""
    return _state.job is not None and any(
        job.n_helpers == job.threads - 1 <= length_hint(job.unclaimed)
        for job in _state.job.lineage()
    )


def spans(count: int, cost: float, multiple: int = 1) -> list[tuple[int, int]]:
    """Cut ``range(count)``, which takes about `cost` nanoseconds in all, into tasks.

    The cuts depend on the thread count, so they must never split a sum.
    """
    if cost < 2 * SHORTEST_TASK:
        return [(0, count)]
    threads = 1 if _all_busy() else thread_count()
    rounds = min(TASKS_PER_THREAD, 1 + int(cost / TYPICAL_TASK / threads)) if threads > 1 else 1
    n_tasks = max(min(threads * rounds, int(cost / SHORTEST_TASK)), int(cost / LONGEST_TASK) + 1)
    ahead = count * HEAD_START / (cost + HEAD_START) if threads > 1 else 0
    size = (count - ahead) / n_tasks
    cuts = (round((ahead + size * task) / multiple) * multiple for task in range(1, n_tasks))
    return list(pairwise(sorted({0, count, *(cut for cut in cuts if cut < count)})))


def _forget_threads() -> None:
    _pool.cache_clear()
    _core_count.cache_clear()
    _state.job = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
