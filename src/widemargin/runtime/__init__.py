"""What every layer needs from the process: threads, scratch memory and a clock."""

from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.distribute import Broadcast, distributed_map
from widemargin.runtime.scratch import aligned, scratch
from widemargin.runtime.tasks import LONGEST_TASK, interruptible, spans
from widemargin.runtime.threads import (
    Standby,
    available_threads,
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
    "available_threads",
    "checkpoint",
    "clock",
    "distributed_map",
    "interruptible",
    "parallel_map",
    "scratch",
    "single_threaded_blas",
    "spans",
    "thread_budget",
    "thread_count",
    "undone_on_failure",
]
