"""What every layer needs from the process: threads, scratch memory, time limits and progress."""

from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.cluster import Broadcast, distributed_map
from widemargin.runtime.progress import Deadline, ProgressBar, Steps, clock
from widemargin.runtime.scratch import aligned, scratch, workspace
from widemargin.runtime.threads import (
    StandbyWorkers,
    checkpoint,
    parallel_map,
    spans,
    thread_budget,
    thread_count,
)
from widemargin.runtime.undo import undone_on_failure

__all__ = [
    "Broadcast",
    "Deadline",
    "ProgressBar",
    "StandbyWorkers",
    "Steps",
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
    "workspace",
]
