"""Teams of threads, which borrow their helpers from one pool.

A thread that has work *invites* helpers, and never waits for one that has not come. Work can
therefore nest without deadlock. All the work within one map shares a team, and an idle member of
the team follows whichever invitation is first.
"""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

# Windows cannot interrupt a wait, so a waiting caller wakes after this many seconds.
WAKE_SECONDS = 0.1


class Work(ABC):
    """Something that the calling thread wants help with."""

    def __init__(self, parent: Any, threads: int) -> None:
        self.parent = parent  # The map whose task the caller is in, or None.
        self.threads = threads
        same_budget = parent is not None and parent.threads == threads
        self.team: Team = parent.team if same_budget else Team(threads)
        self.n_working = 0  # The helpers at work. The team's lock guards it.

    @abstractmethod
    def help(self) -> None:
        """Do the work in a thread other than its caller's."""

    @abstractmethod
    def on_leaving(self) -> None:
        """Take note that a helper is done. The team's lock is held."""

    def lineage(self) -> Iterator[Work]:
        """Yield this work and the maps that enclose it."""
        work: Work | None = self
        while work is not None:
            yield work
            work = work.parent


class Team:
    """The threads of one budget. It borrows at most ``threads - 1`` from the pool at a time."""

    def __init__(self, threads: int) -> None:
        self.size = self.vacancies = threads - 1
        self.lock = threading.Lock()
        self.invitations: deque[Work] = deque()  # Work stands here once for each helper it wants.
        self.waiting: list[SimpleQueue[None]] = []  # These wake the callers that are in `wait`.
        self.n_asleep = 0  # So many of those have found nothing to help with.

    def invite(self, job: Work, count: int) -> None:
        """Ask for `count` helpers, who come if and when they are idle."""
        with self.lock:
            self.invitations.extend([job] * count)
            n_borrowed = min(count, self.vacancies)
            self.vacancies -= n_borrowed
            for wake in self.waiting:
                wake.put(None)
        _pool().lend(self.serve, n_borrowed, self.size)

    def withdraw(self, job: Work) -> None:
        """Take back the invitations that no helper has followed."""
        with self.lock:
            self.invitations = deque(other for other in self.invitations if other is not job)

    def wait(self, job: Work, wake: SimpleQueue[None]) -> None:
        """Wait for the job's helpers, and meanwhile help with the maps that they start.

        Other jobs are left alone, since they might overwrite this thread's scratch buffers.
        """
        self.withdraw(job)
        with self.lock:
            self.waiting.append(wake)
        try:
            while job.n_working:
                if not self._help_one(within=job):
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
        """Work as a thread of the pool, until no job wants help."""
        while self._help_one(within=None):
            pass

    def _help_one(self, within: Work | None) -> bool:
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
                job.on_leaving()
        return True


class _Pool:
    """The process's helper threads. There are as many as the largest team has wanted."""

    def __init__(self) -> None:
        self.requests: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.size = 0
        self.lock = threading.Lock()

    def lend(self, serve: Callable[[], None], count: int, team_size: int) -> None:
        """Have `count` threads call `serve`, as soon as they are idle."""
        with self.lock:
            while self.size < team_size:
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
