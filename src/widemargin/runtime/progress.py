"""The time limit and the progress bar of a fit or a search."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, NamedTuple, Self

BAR_WIDTH = 20
# A step whose duration is unknown gets this fraction of the rest of the bar.
UNKNOWN_STEP = 0.3
# Another bar may follow within the same step, so each gets this fraction of what the step has left.
INNER_BAR = 0.8
# A step that outlasts its estimate is expected to take this many times as long as it has so far.
OVERRUN = 1.25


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
    """A progress bar on standard error, shown inside a `with` block if it has a `label`.

    It never moves back. Within a block of `Steps` it is not shown, and moves their bar instead.
    """

    def __init__(self, label: str | None = None) -> None:
        self.label = label
        self.fraction, self.note = 0.0, ""
        self._outer: Steps | None = None
        self._display: Any = None

    def update(self, fraction: float, note: str = "") -> None:
        """Report that a `fraction` of the work is finished."""
        self.fraction, self.note = max(self.fraction, fraction), note
        if self._outer is not None:
            self._outer.update(self._start + INNER_BAR * (1 - self._start) * fraction)

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgressBar, ()  # A copy on a worker shows nothing.

    def __enter__(self) -> Self:
        if self.label is not None:
            self._outer = _steps.get()
            if self._outer is None:
                self._display = _start_display(lambda: (self.label, self.fraction, self.note))
            else:
                self._start = self._outer.fraction
        return self

    def __exit__(self, *_: object) -> None:
        if self._display is not None:
            self._display.stop()
        self._display = self._outer = None


class Steps:
    """The numbered steps of a long job, reported on standard error inside a `with` block.

    A terminal shows one bar for all of them, and a log gets a line for each. The time left is never
    more than that of the `deadline`.
    """

    def __init__(self, names: Sequence[str], deadline: Deadline, *, shown: bool) -> None:
        self.names, self.deadline, self.shown = names, deadline, shown
        self.fraction = 0.0  # of the current step
        self._step = _Step("", clock(), 0.0, 0.0, None, 0.0)
        self._display: Any = None

    def start(self, name: str, seconds: float | None = None, later: float = 0.0) -> None:
        """Begin a step that should take `seconds`, if that is known, and `later` seconds after."""
        begin = self._step.end
        share = seconds / (seconds + later) if seconds else UNKNOWN_STEP
        title = f"Step {self.names.index(name) + 1} of {len(self.names)}: {name}"
        self.fraction = 0.0
        self._step = _Step(title, clock(), begin, begin + share * (1 - begin), seconds, later)
        if self.shown and self._display is None:
            _, _, note = self.status()
            print(f"{title} ({note})" if note else title, file=sys.stderr, flush=True)

    def update(self, fraction: float) -> None:
        """Report that a `fraction` of the step is finished, unless its duration is known."""
        self.fraction = max(self.fraction, fraction)

    def status(self) -> tuple[str, float, str]:
        """Return the step's title, the position of the bar, and the time left if that is known."""
        step, fraction, note = self._step, self.fraction, ""
        if step.seconds:
            elapsed = clock() - step.started
            expected = max(step.seconds, OVERRUN * elapsed)
            fraction = elapsed / expected
            left = expected - elapsed + step.later * expected / step.seconds
            note = f"about {_rounded(min(left, self.deadline.remaining()))} left"
        return step.title, step.begin + fraction * (step.end - step.begin), note

    def __enter__(self) -> Self:
        if self.shown:
            from rich.console import Console

            self._token = _steps.set(self)
            if (console := Console(stderr=True)).is_interactive or console.is_jupyter:
                self._display = _start_display(self.status, transient=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self._display is not None:
            self._display.stop()
        if self.shown:
            _steps.reset(self._token)


class _Step(NamedTuple):
    """A step, with its part of the bar from `begin` to `end`."""

    title: str
    started: float
    begin: float
    end: float
    seconds: float | None
    later: float


_steps: ContextVar[Steps | None] = ContextVar("steps", default=None)


def _start_display(status: Callable[[], tuple[Any, float, str]], transient: bool = False) -> Any:
    """Keep drawing a title, a bar, the elapsed time and a note, until the result is stopped."""
    from rich import console, live, progress_bar, table, text

    started = time.monotonic()

    def draw() -> table.Table:
        title, fraction, note = status()
        elapsed = str(timedelta(seconds=int(time.monotonic() - started)))
        bar = progress_bar.ProgressBar(1, fraction, BAR_WIDTH)
        row = table.Table.grid(padding=(0, 1))
        row.add_row(bar, elapsed, text.Text(f"{title}, {note}" if note else title))
        return row

    stderr = console.Console(stderr=True)
    display = live.Live(
        console=stderr, get_renderable=draw, transient=transient, redirect_stdout=False
    )
    display.start()
    return display


def _rounded(seconds: float) -> str:
    """Write a duration with no more precision than an estimate has."""
    if seconds < 100:
        return f"{max(round(seconds), 1) if seconds < 10 else 5 * round(seconds / 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.0f} h"
