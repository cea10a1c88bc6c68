import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar

import numpy as np
import pytest

from widemargin.runtime import (
    checkpoint,
    parallel_map,
    scratch,
    spans,
    thread_budget,
    thread_count,
    workspace,
)
from widemargin.runtime.scratch import MAX_KEPT_BYTES, MAX_SPARE_BYTES


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_nested_maps_keep_their_order_and_budget(n_jobs):
    with thread_budget(n_jobs):
        table = parallel_map(
            lambda i: parallel_map(lambda j: (i * j, thread_count()), range(i)), range(20)
        )
    assert table == [[(i * j, n_jobs) for j in range(i)] for i in range(20)]


def test_threads_work_side_by_side_up_to_the_limit():
    meeting = threading.Barrier(2, timeout=30)

    def meet(_):
        meeting.wait()
        return threading.get_ident()

    with thread_budget(4):
        assert len(set(parallel_map(meet, range(8), at_once=2))) == 2


def test_nested_maps_stay_within_their_budget_in_a_larger_pool():
    def nested(_):
        return parallel_map(lambda _: count_busy(), range(4))

    def count_busy():
        busy.append(None)
        time.sleep(0.002)
        count = len(busy)
        busy.pop()
        return count

    busy = []
    with thread_budget(6):
        parallel_map(abs, range(6))
    with thread_budget(2):
        assert np.max(parallel_map(nested, range(6))) <= 2


def test_every_budget_shares_one_pool():
    with thread_budget(12):
        parallel_map(abs, range(12))
    before = threading.active_count()
    for n_jobs in range(2, 12):
        with thread_budget(n_jobs):
            parallel_map(abs, range(12))
    assert threading.active_count() <= before


def test_a_waiting_caller_helps_with_its_workers_maps():
    caller, both_started = threading.get_ident(), threading.Barrier(2, timeout=30)
    meeting = threading.Barrier(2, timeout=30)

    def task(_):
        both_started.wait()
        if threading.get_ident() != caller:
            return parallel_map(lambda _: meeting.wait(), range(2))
        return []

    with thread_budget(2):
        assert sorted(np.concatenate(parallel_map(task, range(2)))) == [0, 1]


def test_workers_see_the_callers_context_variables():
    variable, meeting = ContextVar("variable", default=0), threading.Barrier(2, timeout=30)
    variable.set(1)
    with thread_budget(2):
        assert parallel_map(lambda _: (meeting.wait(), variable.get())[1], range(2)) == [1, 1]


def test_an_error_stops_the_other_tasks_and_reaches_the_caller():
    started = threading.Event()

    def task(item):
        if item == 0:
            assert started.wait(30)
            raise KeyError("first")
        started.set()
        while True:
            checkpoint()

    with thread_budget(2):
        with pytest.raises(KeyError, match="first"):
            parallel_map(task, range(5))
        assert parallel_map(abs, [-1, -2]) == [1, 2]


def test_the_budget_follows_n_jobs_and_the_environment(monkeypatch):
    every = thread_count()
    for n_jobs, expected in (None, every), (-1, every), (-2, max(every - 1, 1)), (-999, 1), (5, 5):
        with thread_budget(n_jobs):
            assert thread_count() == expected
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert thread_count() == 1


@pytest.mark.parametrize("count", [1, 63, 64, 1000, 10**6])
@pytest.mark.parametrize("cost", [0, 1e6, 1e12])
def test_spans_cover_the_range_in_whole_multiples(count, cost):
    with thread_budget(3):
        starts, ends = zip(*spans(count, cost, 64), strict=True)
    assert (0, *ends) == (*starts, count)
    assert all(start % 64 == 0 and start < count for start in starts)


def test_work_is_cut_for_every_thread_unless_it_is_short():
    with thread_budget(3):
        assert [len(spans(900, cost)) for cost in (1e5, 1e6, 1e7)] == [1, 3, 6]


def test_scratch_is_aligned_reused_and_private_to_a_thread():
    first = scratch("test", (100, 3), np.float64)
    assert first.ctypes.data % 64 == 0
    assert np.shares_memory(first, scratch("test", (7,), np.float32))
    assert not np.shares_memory(first, scratch("another test", (7,), np.float32))
    with ThreadPoolExecutor(1) as other:
        assert not np.shares_memory(first, other.submit(scratch, "test", (7,), float).result())


@pytest.mark.parametrize(
    ("size", "n_spare"),
    [(MAX_KEPT_BYTES + 1, 2), (MAX_SPARE_BYTES // 2, 1), (MAX_SPARE_BYTES + 1, 0)],
)
def test_large_buffers_are_reused_within_a_workspace_and_freed_with_it(size, n_spare):
    meeting = threading.Barrier(2, timeout=30)

    def ask(_):
        meeting.wait()
        first, second = (scratch("test", (size,), np.uint8) for _ in range(2))
        assert np.shares_memory(first, second)
        return weakref.ref(first.base)

    with thread_budget(2), workspace():
        buffers = parallel_map(ask, range(2))
        assert not np.shares_memory(*(buffer() for buffer in buffers))
    assert sum(buffer() is not None for buffer in buffers) == n_spare


def test_a_spare_buffer_serves_the_next_workspace_unless_its_own_failed():
    def ask():
        return scratch("spare", (MAX_KEPT_BYTES + 1,), np.uint8)

    with workspace():
        first = ask()
    with suppress(KeyError), workspace():
        assert np.shares_memory(first, ask())
        raise KeyError
    with workspace():
        assert not np.shares_memory(first, ask())
