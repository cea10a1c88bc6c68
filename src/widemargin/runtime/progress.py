"""The time limit and the progress bar of a fit or a search."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Clock:
    """A monotonic clock that is paused during compilation, so that `max_time` excludes it."""

    def __init__(self) -> None:
        self.lost, self.stopped_at = 0.0, math.inf

    def __call__(self) -> float:
        return min(time.monotonic() - self.lost, self.stopped_at)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Pause the clock. Calls may nest, but must not overlap in different threads."""
        outer, self.stopped_at = self.stopped_at, self()
        try:
            yield
        finally:
            self.lost = time.monotonic() - self.stopped_at
            self.stopped_at = outer


clock = _Clock()


class Deadline:
    """A time limit that ends `seconds` from now, or never if that is None."""

    def __init__(self, seconds: float | None = None) -> None:
        self.end = math.inf if seconds is None else clock() + seconds

    def expired(self) -> bool:
        return clock() > self.end

    def remaining(self) -> float:
        """Return the seconds that are left: negative once expired, and infinite with no limit."""
        return self.end - clock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Deadline, (self.remaining(),)  # Another machine has another clock.


class ProgressBar:
    """A progress bar on standard error, shown inside a `with` block if it has a `label`."""

    def __init__(self, label: str | None = None) -> None:
        self.label = label
        self._bar: Any = None

    def update(self, fraction: float, note: str = "") -> None:
        """Report that a `fraction` of the work is finished."""
        if self._bar is not None:
            self._bar.update(self._task, completed=fraction, note=note)

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgressBar, ()  # A copy on a worker shows nothing.

    def __enter__(self) -> ProgressBar:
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
