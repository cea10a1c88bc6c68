import threading
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info, threadpool_limits

from widemargin.runtime import (
    blas,
    distributed_map,
    parallel_map,
    single_threaded_blas,
    thread_budget,
)


def limits(*_):
    return {item["num_threads"] for item in threadpool_info() if item["user_api"] == "blas"}


def test_spread_problems_hold_blas_inside_a_user_s_own_limit():
    with threadpool_limits(2), thread_budget(2):
        assert all(seen <= {1} for seen in distributed_map(limits, range(4)))


def test_blas_is_held_until_the_last_thread_lets_go():
    with single_threaded_blas():  # loads every BLAS
        pass
    before = limits()
    with ThreadPoolExecutor(1) as other:
        other.submit(single_threaded_blas().__enter__).result()
        with single_threaded_blas():
            other.submit(single_threaded_blas().__exit__).result()
            assert limits() <= {1}
        assert limits() == before
        with threadpool_limits(1):
            assert limits() <= {1}


class PerThreadLibrary(threading.local):
    """Stands in for threadpoolctl's controller of MKL."""

    internal_api = "mkl"
    limit = 8

    def get_num_threads(self):
        return self.limit

    def set_num_threads(self, limit):
        self.limit = limit


def test_each_thread_sets_and_restores_its_own_limit():
    library = PerThreadLibrary()
    hold = blas.BlasHold(lambda: [library])
    with ThreadPoolExecutor(1) as other:
        with hold:
            other.submit(hold.__enter__).result()
            assert (library.limit, other.submit(library.get_num_threads).result()) == (1, 1)
        assert (library.limit, other.submit(library.get_num_threads).result()) == (8, 1)
        other.submit(hold.__exit__).result()
        assert other.submit(library.get_num_threads).result() == 8


def test_helpers_hold_blas_only_while_their_caller_does():
    meeting = threading.Barrier(2, timeout=30)

    def is_held(_):
        meeting.wait()
        return single_threaded_blas().is_held_here

    with thread_budget(2):
        with single_threaded_blas():
            assert parallel_map(is_held, range(2)) == [True, True]
        assert parallel_map(is_held, range(2)) == [False, False]
