"""What every layer needs from the process: threads, scratch memory and a clock."""

from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.distribute import Broadcast, distributed_map
from widemargin.runtime.scratch import aligned, scratch
from widemargin.runtime.threads import (
    checkpoint,
    parallel_map,
    spans,
    thread_budget,
    thread_count,
)
from widemargin.runtime.undo import undone_on_failure
from widemargin.runtime.watch import Watch, clock

__all__ = [
    "Broadcast",
    "Watch",
    "aligned",
    "checkpoint",
    "clock",
    "distributed_map",
    "parallel_map",
    "scratch",
    "single_threaded_blas",
    "spans",
    "thread_budget",
    "thread_count",
    "undone_on_failure",
]
