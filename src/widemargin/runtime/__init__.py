"""What every layer needs from the process: threads, scratch memory and a clock."""

from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.distribute import Broadcast, distributed_map
from widemargin.runtime.scratch import aligned, scratch
from widemargin.runtime.tasks import LONGEST_TASK, spans
from widemargin.runtime.threads import (
    Standby,
    checkpoint,
    parallel_map,
    thread_budget,
    thread_count,
)
from widemargin.runtime.undo import undone_on_failure
from widemargin.runtime.watch import Watch, clock

__all__ = [
    "LONGEST_TASK",
    "Broadcast",
    "Standby",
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
