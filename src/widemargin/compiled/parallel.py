"""A parallel loop within compiled code.

Waking a Python thread takes up to a quarter of a millisecond, and the solver's products are often
no longer than that. So after a loop its helpers, the caller's *crew*, stay in compiled code for a
moment and watch a shared array, the *board*. The next loop is posted there, and they join at once.

Each thread at work has a *seat*, which names its buffers, and claims the loop's items one by one.
The caller takes seat 0, and waits only for helpers that have taken one. So a loop is never held up
by a helper that is late, and by one that has lost its core only for the item that it has claimed.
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
from widemargin.runtime import LONGEST_TASK, Standby, checkpoint, thread_count

# The fields of a board. The first four are set from Python.
N_SEATS = 0  # how many threads the next loop may use
COST = 1  # how many nanoseconds each of them will take
DISMISSED = 2  # whether the helpers are wanted elsewhere
YIELD = 3  # the address of the system's function that offers the core to other threads
FREE_SEATS = 4  # a helper that lowers this from a positive number has that seat
FUNCTION, ARGUMENTS, N_ITEMS = 5, 6, 7
N_FINISHED = 8  # the helpers that are done with this loop
FAILED = 9
NEXT_ITEM = 24  # has a cache line to itself, since every thread writes it

# A helper looks at the board this many times before it goes to sleep. On an idle core, each look
# takes about so many nanoseconds.
_LOOKS, _LOOK = 2000, 1000
# A share of a loop takes at least this many nanoseconds, which hides moving its data between cores.
_SHORTEST_SHARE = 20e3
# A sleeping helper is woken for a share of this many nanoseconds.
_WORTH_WAKING = 50e3

Board = Array1D[np.int64]


def _new_board() -> Board:
    board = np.zeros(NEXT_ITEM + 16, np.int64)
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    board[N_SEATS] = 1
    board[YIELD] = ctypes.c_ssize_t.from_buffer_copy(function).value
    return board


# A loop with one seat writes nothing to its board, so any thread may use this one.
ALONE = _new_board()


class _Crew(Standby):
    """The helpers of one calling thread."""

    def __init__(self) -> None:
        super().__init__()
        self.board = ALONE.copy()
        wait_for_loops(self.board, 0)  # This loads its code, which no helper should be caught at.

    def help(self) -> None:
        # A loop may have been posted while this thread was waiting for the GIL.
        while wait_for_loops(self.board, LONGEST_TASK) or self.board[FREE_SEATS] > 0:
            pass

    def dismiss(self) -> None:
        self.board[DISMISSED] = 1


def enlist(cost: float) -> Board:
    """Return the board for this thread's next loop, which takes about `cost` nanoseconds."""
    if cost < 2 * _SHORTEST_SHARE or (threads := thread_count()) == 1:
        return ALONE
    crew = _Crew.of_this_thread()
    crew.invite(int(min(threads, cost / _WORTH_WAKING)) - 1)
    crew.board[N_SEATS] = n_seats = int(min(1 + crew.n_invited, cost / _SHORTEST_SHARE))
    crew.board[COST] = min(cost / n_seats, LONGEST_TASK)
    return crew.board


def short_loops(count: int, cost: float, multiple: int) -> Iterator[tuple[Board, int, int]]:
    """Cut ``range(count)`` into loops between which Ctrl-C is seen.

    Yield each one's board, start and stop. The whole takes about `cost` nanoseconds, and the cuts
    fall on a `multiple`.
    """
    start = 0
    while start < count:
        board, size = enlist(cost * (count - start) / count), count
        if cost > LONGEST_TASK:
            checkpoint()
            each = (int(count * LONGEST_TASK / cost) // multiple + 1) * multiple
            size = int(board[N_SEATS]) * each
        yield board, start, min(start + size, count)
        start += size


def loop_body(function: Callable[..., None]) -> Any:
    """Compile ``function(item, seat, arguments)`` as the body of a parallel loop.

    Called with the tuple of `arguments`, the result gives the `body` of `for_each`.
    """
    compiled = inner(function)

    @intrinsic
    def bind(_: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return emit_bound_call(context, builder, compiled, arguments, values[0])

        return types.UniTuple(types.int64, 2)(arguments), emit

    return bind


@inner
def for_each(board: np.ndarray, n_items: int, body: tuple[int, int]) -> None:
    """Run `body` on each item of ``range(n_items)``, in any order, and return when all are done."""
    n_helpers = min(board[N_SEATS], n_items) - 1
    failed = 0
    if n_helpers <= 0:
        for item in range(n_items):
            failed |= call_address(body[0], (body[1], item, 0))
    else:
        board[FUNCTION], board[ARGUMENTS], board[N_ITEMS] = body[0], body[1], n_items
        board[NEXT_ITEM] = board[N_FINISHED] = board[FAILED] = 0
        exchange(board, FREE_SEATS, n_helpers)
        _work(board, np.int64(0))
        n_seated = n_helpers - max(exchange(board, FREE_SEATS, 0), 0)
        while read(board, N_FINISHED) < n_seated:
            _give_way(board)
        failed = board[FAILED]
    if failed:  # The loops raise nothing else, and this only if NUMBA_BOUNDSCHECK is set.
        raise IndexError("index is out of bounds")


@loop()
def wait_for_loops(board: Board, most_work: float) -> bool:
    """Take a seat in each loop that is posted, and return False when none comes for a while.

    Return True after `most_work` nanoseconds, since the helper may be the thread that sees Ctrl-C.
    """
    n_looks = work = 0
    while work < most_work:
        if n_looks == _LOOKS or read(board, DISMISSED):
            return False
        seat = add(board, FREE_SEATS, -1) if read(board, FREE_SEATS) > 0 else 0
        if seat > 0:
            work += board[COST]
            _work(board, seat)
            add(board, N_FINISHED, 1)
            n_looks = 0
        else:
            _give_way(board)
            work += _LOOK
            n_looks += 1
    return True


@inner
def _work(board: np.ndarray, seat: int) -> None:
    function, arguments, n_items = board[FUNCTION], board[ARGUMENTS], board[N_ITEMS]
    item = add(board, NEXT_ITEM, 1)
    while item < n_items:
        if call_address(function, (arguments, item, seat)):
            add(board, FAILED, 1)
        item = add(board, NEXT_ITEM, 1)


@inner
def _give_way(board: np.ndarray) -> None:
    """Wait for about a microsecond, and let any thread run that needs this core."""
    for _ in range(16):
        pause()
    call_address(board[YIELD], ())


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
