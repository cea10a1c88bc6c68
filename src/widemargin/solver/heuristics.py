"""The thresholds that choose among the solver's routes. None of them changes the optimum.

`benchmarks/ablate.py` switches each route off and measures what it gains. Constants that only tune
one route stand beside its code.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from widemargin.engines import EngineHeuristics


@dataclass(frozen=True)
class Heuristics:
    """The solver's thresholds. Sizes count variables, of which regression has two per row."""

    # The engines keep their own, which choose how kernel values are computed.
    engine: EngineHeuristics = field(default_factory=EngineHeuristics)

    # ---- Batches

    # Problems up to this size go through the compiled loop. Beyond it, shrinking saves more time
    # than the driver's Python costs.
    batch_up_to: float = 2048
    # The compiled loop gives a problem two steps for each variable and this many nanoseconds more,
    # which is about what the driver's first Newton step would take.
    batch_patience: float = 5e5
    # Class pairs share stored kernel values if that saves this many nanoseconds for each class,
    # which is what storing one costs in Python.
    class_blocks_from: float = 60e3

    # ---- Precision

    # Fits of up to this many rows are polished, since reaching machine precision then costs less
    # than checking the input did.
    polished_rows: int = 300
    # From this size, float32 saves more than a check of its result in float64 costs.
    float64_check_from: float = 400
    # If this fraction of the variables in doubt lies off the margin, the check first sums those
    # again in float32, with a bound for each row.
    row_bounds_from: float = 1 / 3
    # float32 is used at all only if this is true.
    float32: bool = True

    # ---- Starts

    # A linear kernel starts from the primal at this size. Below it, SMO finishes first.
    primal_start_from: float = 5000
    # The primal start also needs this many variables for each dimension of the rows.
    primal_rows_per_rank: float = 100
    # From this many expected support vectors, a kernel of low rank starts from the primal.
    low_rank_start_from: float = 50_000
    # It needs this many support vectors for each landmark, since it passes over those many times.
    support_per_rank: int = 80
    # From this size, solving a subsample first costs less than it saves.
    subsample_start_from: float = 6000
    # If more than this fraction of the subsample's support vectors is free, a row inside its margin
    # may well not end at a bound, so all such rows start from zero.
    mostly_free: float = 0.6

    # ---- Working sets

    # An active set up to this size is one working set, and no working set is larger. Beyond it,
    # SMO's passes over the variables cost more than choosing among them.
    whole_set_up_to: int = 2048
    # Kernel rows are cached if a value takes this many nanoseconds, as with 90 dense features.
    kernel_cache_from: float = 2.0
    # A working set has this size. With fewer variables the Python overhead would matter, and the
    # Gram block of more would not stay in the CPU's cache.
    working_set_size: int = 896
    # Up to this fraction of it is free variables of the last working set. With none, fits zigzag.
    carried_fraction: float = 0.6
    # Once the free variables would fill this fraction of it, each working set is a neighbourhood.
    neighbourhoods_from: float = 0.8
    # SMO takes at least this many steps between momentum steps, each of which costs a few of them.
    momentum_interval: int = 16

    # ---- Shrinking and Newton steps

    # Below this size, the Python overhead of shrinking costs more than shrinking saves.
    shrinking_from: float = 256
    # An active set shrinks only to under this fraction, or updating the rest would not pay.
    shrink_below: float = 0.7
    # It keeps at least this fraction. With fewer, each variable that came back would need them all.
    shrink_at_most_to: float = 0.15
    # A Newton step is taken once SMO has spent this many times its cost.
    newton_after: float = 3.0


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
