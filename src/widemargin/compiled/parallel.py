"""A parallel loop within compiled code.

Waking a Python thread takes up to a quarter of a millisecond, and the solver's products are often
no longer than that. So after a loop its workers stay in compiled code for a moment, and poll a
shared array, the *job descriptor*. The next loop is posted there, and they join it at once.

Each thread that joins gets an index, which selects its buffers, and claims the loop's items one by
one. The caller is thread 0, and waits only for workers that have joined. So a worker that is late
never delays a loop, and one that has lost its core delays only the item that it has claimed.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from widemargin.compiled.jit import Array1D, inner, loop
from widemargin.compiled.jit.internals import call_function, emit_bound_call, item_pointer
from widemargin.compiled.jit.levels import IS_X86
from widemargin.runtime import StandbyWorkers, checkpoint, thread_count

# The fields of a job descriptor. The first five are set from Python.
N_THREADS = 0  # how many threads the next loop may use
COST = 1  # how many nanoseconds each of them will take
RELEASED = 2  # whether the workers should stop polling and return
YIELD = 3  # the address of the system's function that offers the core to other threads
MAX_POLLS = 4  # how many times a worker polls for the next loop before it goes to sleep
N_WANTED = 5  # a worker that lowers this from a positive number takes that number as its index
FUNCTION, ARGUMENTS, N_ITEMS = 6, 7, 8
N_FINISHED = 9  # the workers that are done with this loop
FAILED = 10
NEXT_ITEM = 24  # has a cache line to itself, since every thread writes it

# Compiled code cannot see Ctrl-C, so no thread stays in it for more nanoseconds than this.
MAX_TASK_COST = 50e6
# Within a `thread_budget`, such as a fit's, workers poll for as long as a round of SMO may take.
# They are released when it ends.
_POLLS_IN_A_BUDGET = 2000
# Outside one, as in a server's calls of `predict`, nothing releases them and the next loop may be
# far off. They then poll only for about as long as waking them would take.
_POLLS_OTHERWISE = 50
# On an idle core, a poll takes about this many nanoseconds.
_POLL_COST = 1000
# Each thread gets at least this many nanoseconds of a loop, which outweighs moving its data.
_MIN_COST_PER_THREAD = 20e3
# A sleeping worker is woken only for this many nanoseconds of work.
_MIN_COST_TO_WAKE = 50e3

JobDescriptor = Array1D[np.int64]


def _new_job() -> JobDescriptor:
    job = np.zeros(NEXT_ITEM + 16, np.int64)
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    job[N_THREADS] = 1
    job[YIELD] = ctypes.c_ssize_t.from_buffer_copy(function).value
    return job


# A loop with one thread writes nothing to its descriptor, so any thread may use this one.
SERIAL = _new_job()


class _LoopWorkers(StandbyWorkers):
    """The workers of one calling thread."""

    def __init__(self) -> None:
        super().__init__()
        self.job = SERIAL.copy()
        self.job[MAX_POLLS] = _POLLS_IN_A_BUDGET if self.is_in_budget else _POLLS_OTHERWISE
        wait_for_loops(self.job, 0)  # Load the code now, since a worker would be late doing so.

    def run_as_worker(self) -> None:
        # A loop may have been posted while this thread was waiting for the GIL.
        while wait_for_loops(self.job, MAX_TASK_COST) or self.job[N_WANTED] > 0:
            pass

    def release(self) -> None:
        self.job[RELEASED] = 1


def prepare_job(cost: float) -> JobDescriptor:
    """Return the descriptor for this thread's next loop, which takes about `cost` nanoseconds."""
    if cost < 2 * _MIN_COST_PER_THREAD or (threads := thread_count()) == 1:
        return SERIAL
    workers = _LoopWorkers.of_this_thread()
    workers.request(int(min(threads, cost / _MIN_COST_TO_WAKE)) - 1)
    workers.job[N_THREADS] = n_threads = int(
        min(1 + workers.n_requested, cost / _MIN_COST_PER_THREAD)
    )
    workers.job[COST] = min(cost / n_threads, MAX_TASK_COST)
    return workers.job


def interruptible_jobs(
    count: int, cost: float, multiple: int
) -> Iterator[tuple[JobDescriptor, int, int]]:
    """Cut ``range(count)`` into loops between which Ctrl-C is seen.

    Yield each one's descriptor, start and stop. The whole takes about `cost` nanoseconds, and the
    cuts fall on a `multiple`.
    """
    start = 0
    while start < count:
        job, size = prepare_job(cost * (count - start) / count), count
        if cost > MAX_TASK_COST:
            checkpoint()
            each = (int(count * MAX_TASK_COST / cost) // multiple + 1) * multiple
            size = int(job[N_THREADS]) * each
        yield job, start, min(start + size, count)
        start += size


def loop_body(function: Callable[..., None]) -> Any:
    """Compile ``function(item, thread, arguments)`` as the body of a parallel loop.

    Called with the tuple of `arguments`, the result gives the `body` of `parallel_for`.
    """
    compiled = inner(function)

    @intrinsic
    def bind(_: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return emit_bound_call(context, builder, compiled, arguments, values[0])

        return types.UniTuple(types.int64, 2)(arguments), emit

    return bind


@inner
def parallel_for(job: np.ndarray, n_items: int, body: tuple[int, int]) -> None:
    """Run `body` on each item of ``range(n_items)``, in any order, and return when all are done."""
    n_workers = min(job[N_THREADS], n_items) - 1
    failed = 0
    if n_workers <= 0:
        for item in range(n_items):
            failed |= call_address(body[0], (body[1], item, 0))
    else:
        job[FUNCTION], job[ARGUMENTS], job[N_ITEMS] = body[0], body[1], n_items
        job[NEXT_ITEM] = job[N_FINISHED] = job[FAILED] = 0
        exchange(job, N_WANTED, n_workers)
        _work(job, np.int64(0))
        n_joined = n_workers - max(exchange(job, N_WANTED, 0), 0)
        while read(job, N_FINISHED) < n_joined:
            _yield_core(job)
        failed = job[FAILED]
    if failed:  # The loops raise nothing else, and this only if NUMBA_BOUNDSCHECK is set.
        raise IndexError("index is out of bounds")


@loop()
def wait_for_loops(job: JobDescriptor, max_work: float) -> bool:
    """Join each loop that is posted, and return False when none comes for a while.

    Return True after `max_work` nanoseconds, since the worker may be the thread that sees Ctrl-C.
    """
    n_polls = work = 0
    while work < max_work:
        if n_polls == job[MAX_POLLS] or read(job, RELEASED):
            return False
        thread = add(job, N_WANTED, -1) if read(job, N_WANTED) > 0 else 0
        if thread > 0:
            work += job[COST]
            _work(job, thread)
            add(job, N_FINISHED, 1)
            n_polls = 0
        else:
            _yield_core(job)
            work += _POLL_COST
            n_polls += 1
    return True


@inner
def _work(job: np.ndarray, thread: int) -> None:
    function, arguments, n_items = job[FUNCTION], job[ARGUMENTS], job[N_ITEMS]
    item = add(job, NEXT_ITEM, 1)
    while item < n_items:
        if call_address(function, (arguments, item, thread)):
            add(job, FAILED, 1)
        item = add(job, NEXT_ITEM, 1)


@inner
def _yield_core(job: np.ndarray) -> None:
    """Wait for about a microsecond, and let any thread run that needs this core."""
    for _ in range(16):
        pause()
    call_address(job[YIELD], ())


# ---- Atomic operations and indirect calls, which Numba does not offer
#
# Those on an item of an int64 array are sequentially consistent: what a thread wrote before one of
# them is visible to another thread that sees its effect.


def _read_and_modify(operation: str) -> Any:
    @intrinsic
    def modify(_: Any, array: Any, index: Any, operand: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            item = item_pointer(context, builder, array, arguments[0], [arguments[1]])
            return builder.atomic_rmw(operation, item, arguments[2], "seq_cst")

        return types.int64(array, types.intp, types.int64), emit

    return modify


# Each takes an array, an index and a number, and returns the item as it was before.
add = _read_and_modify("add")
exchange = _read_and_modify("xchg")


@intrinsic
def read(_: Any, array: Any, index: Any) -> Any:
    """``array[index]``, as it is now."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        item = item_pointer(context, builder, array, arguments[0], [arguments[1]])
        return builder.load_atomic(item, "seq_cst", 8)

    return types.int64(array, types.intp), emit


@intrinsic
def pause(_: Any) -> Any:
    """Tell an x86 core that this thread only waits, so that it favours its other hyperthread."""

    def emit(_: Any, builder: Any, *__: Any) -> None:
        if IS_X86:
            call_function(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])

    return types.void(), emit


@intrinsic
def call_address(_: Any, address: Any, integers: Any) -> Any:
    """Call the C function at `address`, with a tuple's 64-bit integers. It returns an int."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        operands = [builder.extract_value(arguments[1], i) for i in range(len(integers))]
        kind = ir.FunctionType(ir.IntType(32), [operand.type for operand in operands])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), operands)

    return types.int32(types.int64, integers), emit
