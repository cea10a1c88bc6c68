"""One thread budget and one pool for the loops that release the GIL.

Numba's `prange` is not used: its OpenMP layer kills forked children and spins against other
processes, and its fallback layer aborts under concurrent callers.

The caller of `parallel_map` works too, and never waits for a helper that has not started. Maps
can therefore nest without deadlock. A map and those nested in it share one *team* of threads, and
an idle member of the team joins whichever of them has work left. An idle member may also stand by
for the parallel loops of compiled code: see `compiled/crew.py`.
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
from operator import length_hint
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

import joblib

from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.pool import Pool

Item = TypeVar("Item")
Result = TypeVar("Result")

# Windows cannot interrupt a wait, so a waiting caller wakes after this many seconds.
WAKE_SECONDS = 0.1


class _ThreadState(threading.local):
    threads: int | None = None
    job: _Job | None = None
    standby: Any = None


class _Job:
    """One call of `parallel_map`: threads claim its items until none is left."""

    def __init__(self, function: Callable[..., Any], items: Sequence[Any], at_once: int) -> None:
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
        _dismiss_standby()
        outer = _state.job, _state.threads
        _state.job, _state.threads = self, self.threads
        try:
            for index in self.unclaimed:
                checkpoint()
                self.results[index] = self.function(self.items[index])
        except BaseException as error:
            self.error = self.error or error
        finally:
            _dismiss_standby()
            _state.job, _state.threads = outer

    def help(self) -> None:
        """Work on the job in a thread other than its caller's."""
        with single_threaded_blas() if self.holds_blas else nullcontext():
            self.context.copy().run(self.work)

    def release(self) -> None:
        """Take note that a helper is done."""
        with self.team.lock:
            self.n_working -= 1
        self.wake_caller.put(None)

    def lineage(self) -> Iterator[_Job]:
        """Yield this job and those that enclose it."""
        job: _Job | None = self
        while job is not None:
            yield job
            job = job.parent


class Standby(_Job, ABC):
    """Helpers that wait for one thread's compiled loops, until it starts or ends a map.

    Attributes
    ----------
    n_invited : int
        The helpers that are waiting, or on their way.
    """

    def __init__(self) -> None:
        super().__init__(self.wait, (), 1)
        self.n_invited = 0

    @classmethod
    def of_this_thread(cls) -> Self:
        """Return the calling thread's, which is new after each dismissal."""
        if _state.standby is None or _state.standby.threads != thread_count():
            _dismiss_standby()
            _state.standby = cls()
        return _state.standby

    @abstractmethod
    def wait(self) -> None:
        """Work as a helper, and return when there has been no work for a moment."""

    @abstractmethod
    def dismiss(self) -> None:
        """Make every call of `wait` return."""

    def invite(self, count: int) -> None:
        """Ask for as many helpers as are missing from `count`."""
        if (missing := count - self.n_invited) > 0:
            with self.team.lock:
                self.n_invited += missing
            self.team.invite(self, missing)

    def help(self) -> None:
        self.wait()

    def release(self) -> None:
        with self.team.lock:
            self.n_working -= 1
            self.n_invited -= 1


class _Team:
    """The threads of one budget. It borrows at most ``threads - 1`` from the pool at a time."""

    def __init__(self, threads: int) -> None:
        self.size = self.vacancies = threads - 1
        self.lock = threading.Lock()
        self.invitations: deque[_Job] = deque()  # A job stands here once for each helper it wants.
        self.waiting: list[_Job] = []  # The callers of these have nothing left of their own.

    def invite(self, job: _Job, count: int) -> None:
        """Ask for `count` helpers, who come if and when they are idle."""
        with self.lock:
            self.invitations.extend([job] * count)
            n_borrowed = min(count, self.vacancies)
            self.vacancies -= n_borrowed
            for outer in self.waiting:
                outer.wake_caller.put(None)
        _pool().lend(self.serve, n_borrowed, self.size)

    def run(self, job: _Job) -> None:
        """Work on a job with helpers, and return when all have finished."""
        try:
            self.invite(job, job.n_helpers)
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
            job.release()
        return True


_state = _ThreadState()
_pool = cache(Pool)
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
        _dismiss_standby()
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


def available_threads() -> int:
    """Return `thread_count`, or 1 while a map that encloses this task has work for all the rest."""
    enclosing = _state.job.lineage() if _state.job else ()
    if any(job.n_helpers == job.threads - 1 <= length_hint(job.unclaimed) for job in enclosing):
        return 1
    return thread_count()


def _dismiss_standby() -> None:
    if _state.standby is not None:
        _state.standby.dismiss()
        _state.standby = None


def _forget_threads() -> None:
    _pool.cache_clear()
    _core_count.cache_clear()
    _state.job = _state.standby = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
