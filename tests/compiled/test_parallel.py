"""A parallel loop does each item once, within its budget, whichever workers join."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from widemargin.compiled.parallel import (
    MAX_POLLS,
    MAX_TASK_COST,
    N_THREADS,
    RELEASED,
    SERIAL,
    add,
    interruptible_jobs,
    loop_body,
    parallel_for,
    prepare_job,
    read,
)
from widemargin.runtime import parallel_map, thread_budget, threads

LONG = 1e9


@loop_body
def _visit(item, thread, arguments):
    visits, in_use, clashes = arguments
    add(clashes, 0, add(in_use, thread, 1))
    add(visits, item, 1)
    add(in_use, thread, -1)
    if len(visits) == 13:
        raise IndexError


@numba.njit(nogil=True)
def visit_all(job, visits, in_use, clashes):
    parallel_for(job, len(visits), _visit((visits, in_use, clashes)))


@loop_body
def _meet(item, thread, arguments):
    arrived, indices = arguments
    indices[item] = thread
    add(arrived, 0, 1)
    for _ in range(10**8):  # This ends after a moment, should no worker come.
        if read(arrived, 0) == len(indices):
            return


@numba.njit(nogil=True)
def meet_all(job, arrived, indices):
    parallel_for(job, len(indices), _meet((arrived, indices)))


def visits_are_right(n_items, cost=LONG):
    job = prepare_job(cost)
    visits, in_use, clashes = (np.zeros(size, np.int64) for size in (n_items, job[N_THREADS], 1))
    visit_all(job, visits, in_use, clashes)
    return (visits == 1).all() and not clashes[0]


def indices_of_a_meeting(count):
    """Return the indices of `count` items that wait for each other. A worker may miss one loop."""
    indices, deadline = np.zeros(count, np.int64), time.monotonic() + 60
    while len(set(indices)) < count and time.monotonic() < deadline:
        meet_all(prepare_job(LONG), np.zeros(1, np.int64), indices)
    return sorted(indices)


@pytest.mark.parametrize("n_jobs", [1, 2, 5])
def test_each_item_is_done_once_and_no_two_threads_share_an_index(n_jobs):
    sizes = np.random.default_rng(0).choice([0, 1, 2, 3, 50, 5000], 300)
    with thread_budget(n_jobs):
        assert all(visits_are_right(size) for size in sizes)


def test_workers_join_also_after_they_have_slept():
    with thread_budget(3):
        assert indices_of_a_meeting(3) == [0, 1, 2]
        time.sleep(0.05)
        assert indices_of_a_meeting(3) == [0, 1, 2]


def test_the_threads_follow_the_budget_and_the_cost():
    with thread_budget(4):
        assert prepare_job(100) is SERIAL
        assert prepare_job(LONG)[N_THREADS] == 4
        with thread_budget(2):
            assert prepare_job(LONG)[N_THREADS] == 2
        with thread_budget(1):
            assert prepare_job(LONG) is SERIAL


def test_a_map_or_the_end_of_the_budget_releases_the_workers():
    meeting = threading.Barrier(2, timeout=30)
    with thread_budget(2):
        before = prepare_job(LONG)
        assert sorted(parallel_map(lambda _: meeting.wait(), range(2))) == [0, 1]
        after = prepare_job(LONG)
        assert (before[RELEASED], after[RELEASED]) == (1, 0)
    assert after[RELEASED]


def test_workers_that_nothing_will_release_soon_stop_polling(monkeypatch):
    monkeypatch.setattr(threads, "_allowed_threads", lambda: 2)
    before = prepare_job(LONG)[MAX_POLLS]
    assert visits_are_right(5000)
    with thread_budget(None):
        within = prepare_job(LONG)[MAX_POLLS]
    assert prepare_job(LONG)[MAX_POLLS] == before < within / 10


def test_an_idle_thread_of_a_map_helps_with_the_last_task():
    with thread_budget(2):
        found = parallel_map(lambda last: indices_of_a_meeting(2) if last else [], [False, True])
    assert found == [[], [0, 1]]


def test_busy_threads_do_not_join_and_make_no_loop_longer():
    meeting = threading.Barrier(6, timeout=30)

    def plan(_):
        meeting.wait()
        loops = [
            (job[N_THREADS], stop - start) for job, start, stop in interruptible_jobs(1000, LONG, 1)
        ]
        meeting.wait()
        return loops

    with thread_budget(6):
        indices, sizes = np.concatenate(parallel_map(plan, range(6))).T
    assert indices.max() == 1
    assert sizes.max() <= 1000 * MAX_TASK_COST / LONG + 1


def test_callers_on_several_threads_do_not_disturb_each_other():
    def work(_):
        with thread_budget(3):
            return all(parallel_map(visits_are_right, [2000] * 40))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(work, range(6)))


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_an_error_in_an_item_reaches_the_caller(n_jobs):
    with thread_budget(n_jobs):
        with pytest.raises(IndexError):
            visits_are_right(13)
        assert visits_are_right(14)
