"""Time and memory of a call."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

_STATUS = Path("/proc/self/status")


def best_time(call: Callable[[], Any], seconds: float, first: float | None = None) -> float:
    """Repeat `call` until `seconds` are spent, and return its best time.

    `first` is the time of a call that was already made; without it, at least one is.
    """
    best, spent = (math.inf, 0.0) if first is None else (first, first)
    while spent < seconds:
        took = timed(call)[0]
        best, spent = min(best, took), spent + took
    return best


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds that one call takes, and its result."""
    start = perf_counter()
    result = call()
    return perf_counter() - start, result


def watch_memory() -> Callable[[], float]:
    """Return a function that gives the peak megabytes of this process, beyond what it holds now.

    Only Linux lets a process reset its peak, so elsewhere the answer is NaN.
    """
    if sys.platform != "linux":
        return lambda: math.nan
    Path("/proc/self/clear_refs").write_text("5")
    before = _megabytes("VmRSS")
    return lambda: _megabytes("VmHWM") - before


def peak_memory() -> float:
    """Return the most megabytes that this whole process has held, on Linux; elsewhere NaN."""
    return _megabytes("VmHWM") if sys.platform == "linux" else math.nan


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", _STATUS.read_text())[0]) / 1024
