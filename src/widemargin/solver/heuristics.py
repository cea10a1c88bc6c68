"""Every threshold that chooses a route through the solver. None of them changes the optimum."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Heuristics:
    """The thresholds. Sizes count variables, of which a regression has two for each row."""

    # A linear kernel starts from the primal at this size. Below it, SMO finishes first.
    primal_start_from: float = 5000
    # The primal start also needs this many variables for each dimension of the rows.
    primal_rows_per_rank: float = 100


_current = ContextVar("heuristics", default=Heuristics())  # noqa: B039  (it is frozen)


def current() -> Heuristics:
    """Return the thresholds for a fit that starts now."""
    return _current.get()


@contextmanager
def override(**changes: Any) -> Iterator[None]:
    """Change some thresholds for the fits that this thread starts, as tests and ablations do."""
    token = _current.set(replace(current(), **changes))
    try:
        yield
    finally:
        _current.reset(token)
