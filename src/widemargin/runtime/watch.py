"""The clock and the progress bar of one fit or search."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Clock:
    """Seconds that stand still while code compiles, lest a first fit spend `max_time` on that."""

    def __init__(self) -> None:
        self.lost, self.stopped_at = 0.0, math.inf

    def __call__(self) -> float:
        return min(time.monotonic() - self.lost, self.stopped_at)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Calls may nest, but must not overlap in different threads."""
        outer, self.stopped_at = self.stopped_at, self()
        try:
            yield
        finally:
            self.lost = time.monotonic() - self.stopped_at
            self.stopped_at = outer


clock = _Clock()


class Watch:
    """Tells whether time is up and, inside a `with` block, shows progress on standard error."""

    def __init__(self, max_time: float | None = None, label: str | None = None) -> None:
        self.deadline = math.inf if max_time is None else clock() + max_time
        self.label = label
        self._bar: Any = None

    def expired(self) -> bool:
        return clock() > self.deadline

    def left(self) -> float:
        return self.deadline - clock()

    def silent(self) -> Watch:
        """Return a watch with the same deadline and no bar, for one part of the work."""
        part = Watch()
        part.deadline = self.deadline
        return part

    def show(self, done: float, note: str = "") -> None:
        """Report that the fraction `done` of the work is finished."""
        if self._bar is not None:
            self._bar.update(self._task, completed=done, note=note)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another machine has another clock, and no part in the bar.
        return Watch, (self.left(),)

    def __enter__(self) -> Watch:
        if self.label is not None:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.fields[note]}", markup=False),
                console=console.Console(stderr=True),
                redirect_stdout=False,
            )
            self._task = self._bar.add_task(self.label, total=1, note="")
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
