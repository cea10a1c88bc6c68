"""One thread budget, and a parallel map for the loops that release the GIL.

Numba's `prange` is not used: its OpenMP layer kills forked children and spins against other
processes, and its fallback layer aborts under concurrent callers.

The caller of `parallel_map` works too, with the idle threads of its team (`team.py`). Those may
also stand by for the parallel loops of compiled code (`compiled/crew.py`).
"""

from __future__ import annotations

import contextvars
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from functools import cache
from operator import length_hint
from queue import SimpleQueue
from typing import Any, Self, TypeVar

import joblib

from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.team import Work

Item = TypeVar("Item")
Result = TypeVar("Result")


class _ThreadState(threading.local):
    threads: int | None = None
    job: _Job | None = None
    standby: Any = None


class _Job(Work):
    """One call of `parallel_map`: threads claim its items until none is left."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], at_once: int) -> None:
        super().__init__(_state.job, thread_count())
        self.function = function
        self.items = items
        self.results: list[Any] = [None] * len(items)
        self.unclaimed = iter(range(len(items)))
        self.error: BaseException | None = None
        self.n_helpers = min(self.threads, len(items), at_once) - 1
        # Helpers take on the caller's context variables, and its hold on BLAS.
        self.context = contextvars.copy_context()
        self.holds_blas = single_threaded_blas().is_held_here
        self.wake_caller: SimpleQueue[None] = SimpleQueue()

    def run(self) -> None:
        """Work on the job with helpers, and return when all have finished."""
        try:
            self.team.invite(self, self.n_helpers)
            self.work()
            self.team.wait(self, self.wake_caller)
        except BaseException as error:
            self.error = error  # Helpers stop at their next checkpoint.
            raise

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
        with single_threaded_blas() if self.holds_blas else nullcontext():
            self.context.copy().run(self.work)

    def on_leaving(self) -> None:
        self.wake_caller.put(None)


class Standby(Work):
    """Helpers that wait for one thread's compiled loops, until it starts or ends a map.

    Attributes
    ----------
    n_invited : int
        The helpers that are waiting, or on their way.
    """

    def __init__(self) -> None:
        super().__init__(_state.job, thread_count())
        self.n_invited = 0

    @classmethod
    def of_this_thread(cls) -> Self:
        """Return the calling thread's, which is new after each dismissal."""
        if _state.standby is None or _state.standby.threads != thread_count():
            _dismiss_standby()
            _state.standby = cls()
        return _state.standby

    @abstractmethod
    def dismiss(self) -> None:
        """Make every call of `help` return."""

    def invite(self, count: int) -> None:
        """Ask for as many helpers as are missing from `count`, as far as the team has idle ones."""
        team = self.team
        if (wanted := min(count - self.n_invited, team.vacancies + team.n_asleep)) > 0:
            with team.lock:
                self.n_invited += wanted
            team.invite(self, wanted)

    def on_leaving(self) -> None:
        self.n_invited -= 1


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
        job.run()
    else:
        job.work()
    if job.error is not None:
        raise job.error
    return job.results


def available_threads() -> int:
    """Return `thread_count`, or 1 while a map that encloses this task has work for all the rest."""
    job = _state.job
    while job is not None:
        if job.n_helpers == job.threads - 1 <= length_hint(job.unclaimed):
            return 1
        job = job.parent
    return thread_count()


def _dismiss_standby() -> None:
    if _state.standby is not None:
        _state.standby.dismiss()
        _state.standby.team.withdraw(_state.standby)
        _state.standby = None


def _forget_threads() -> None:
    _core_count.cache_clear()
    _state.job = _state.standby = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
