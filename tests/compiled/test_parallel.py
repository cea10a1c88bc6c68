"""A parallel loop does each item once, within its seats and its budget, whoever comes to help."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from widemargin.compiled.parallel import (
    ALONE,
    DISMISSED,
    N_SEATS,
    add,
    enlist,
    for_each,
    loop_body,
    read,
    short_loops,
)
from widemargin.runtime import LONGEST_TASK, parallel_map, thread_budget

LONG = 1e9


@loop_body
def _visit(item, seat, arguments):
    visits, in_seat, clashes = arguments
    add(clashes, 0, add(in_seat, seat, 1))
    add(visits, item, 1)
    add(in_seat, seat, -1)
    if len(visits) == 13:
        raise IndexError


@numba.njit(nogil=True)
def visit_all(board, visits, in_seat, clashes):
    for_each(board, len(visits), _visit((visits, in_seat, clashes)))


@loop_body
def _meet(item, seat, arguments):
    arrived, seats = arguments
    seats[item] = seat
    add(arrived, 0, 1)
    for _ in range(10**8):  # This ends after a moment, should no helper come.
        if read(arrived, 0) == len(seats):
            return


@numba.njit(nogil=True)
def meet_all(board, arrived, seats):
    for_each(board, len(seats), _meet((arrived, seats)))


def visits_are_right(n_items, cost=LONG):
    board = enlist(cost)
    visits, in_seat, clashes = (np.zeros(size, np.int64) for size in (n_items, board[N_SEATS], 1))
    visit_all(board, visits, in_seat, clashes)
    return (visits == 1).all() and not clashes[0]


def seats_of_a_meeting(count):
    """Return the seats of `count` items that wait for each other. A helper may miss one loop."""
    seats, deadline = np.zeros(count, np.int64), time.monotonic() + 60
    while len(set(seats)) < count and time.monotonic() < deadline:
        meet_all(enlist(LONG), np.zeros(1, np.int64), seats)
    return sorted(seats)


@pytest.mark.parametrize("n_jobs", [1, 2, 5])
def test_each_item_is_done_once_and_no_two_threads_share_a_seat(n_jobs):
    sizes = np.random.default_rng(0).choice([0, 1, 2, 3, 50, 5000], 300)
    with thread_budget(n_jobs):
        assert all(visits_are_right(size) for size in sizes)


def test_helpers_join_also_after_they_have_slept():
    with thread_budget(3):
        assert seats_of_a_meeting(3) == [0, 1, 2]
        time.sleep(0.05)
        assert seats_of_a_meeting(3) == [0, 1, 2]


def test_the_seats_follow_the_budget_and_the_cost():
    with thread_budget(4):
        assert enlist(100) is ALONE
        assert enlist(LONG)[N_SEATS] == 4
        with thread_budget(2):
            assert enlist(LONG)[N_SEATS] == 2
        with thread_budget(1):
            assert enlist(LONG) is ALONE


def test_a_map_or_the_end_of_the_budget_dismisses_the_helpers():
    meeting = threading.Barrier(2, timeout=30)
    with thread_budget(2):
        before = enlist(LONG)
        assert sorted(parallel_map(lambda _: meeting.wait(), range(2))) == [0, 1]
        after = enlist(LONG)
        assert (before[DISMISSED], after[DISMISSED]) == (1, 0)
    assert after[DISMISSED]


def test_an_idle_thread_of_a_map_helps_with_the_last_task():
    with thread_budget(2):
        found = parallel_map(lambda last: seats_of_a_meeting(2) if last else [], [False, True])
    assert found == [[], [0, 1]]


def test_busy_threads_get_no_seat_and_make_no_loop_longer():
    meeting = threading.Barrier(6, timeout=30)

    def plan(_):
        meeting.wait()
        loops = [
            (board[N_SEATS], stop - start) for board, start, stop in short_loops(1000, LONG, 1)
        ]
        meeting.wait()
        return loops

    with thread_budget(6):
        seats, sizes = np.concatenate(parallel_map(plan, range(6))).T
    assert seats.max() == 1
    assert sizes.max() <= 1000 * LONGEST_TASK / LONG + 1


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
