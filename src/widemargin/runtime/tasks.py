"""Cut a range of work into tasks. The cuts depend on the thread count, so none may split a sum."""

from __future__ import annotations

from itertools import pairwise

from widemargin.runtime.threads import available_threads

# Waking a thread and hearing back from it take about this many nanoseconds, so no task is shorter.
SHORTEST_TASK = 100e3
# The caller's task is longer by this much. It starts first, and if it ends last it never sleeps.
HEAD_START = 75e3
# Tasks of this length are short enough to even out unequal cores, and long enough to hide Python.
TYPICAL_TASK = 2e6
TASKS_PER_THREAD = 16
# Compiled code cannot see Ctrl-C, so no task is longer than this.
LONGEST_TASK = 50e6


def spans(count: int, cost: float, multiple: int = 1) -> list[tuple[int, int]]:
    """Cut ``range(count)``, which takes about `cost` nanoseconds in all, for `parallel_map`."""
    if cost < 2 * SHORTEST_TASK:
        return [(0, count)]
    threads = available_threads()
    rounds = min(TASKS_PER_THREAD, 1 + int(cost / TYPICAL_TASK / threads)) if threads > 1 else 1
    n_tasks = max(min(threads * rounds, int(cost / SHORTEST_TASK)), int(cost / LONGEST_TASK) + 1)
    ahead = count * HEAD_START / (cost + HEAD_START) if threads > 1 else 0
    size = (count - ahead) / n_tasks
    cuts = (round((ahead + size * task) / multiple) * multiple for task in range(1, n_tasks))
    return list(pairwise(sorted({0, count, *(cut for cut in cuts if cut < count)})))
