"""Every use of Numba's private interfaces. Other modules use only what Numba documents.

This file works with Numba 0.61 to 0.68, the range in ``pyproject.toml``, and CI runs both ends.
To admit a newer Numba, check what is imported and overridden here, run the tests with it, and
raise both ceilings in that file.
"""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

from llvmlite import ir
from numba import types
from numba.core import caching, cgutils, codegen, serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.misc.appdirs import AppDirs

# Without reference counting, loops compile and start faster, but they cannot allocate arrays.
NO_ALLOCATION = {"_nrt": False, "no_cfunc_wrapper": True}
# A function that Python never calls needs no code to unpack Python's objects.
NO_WRAPPER = {"no_cpython_wrapper": True}

compiler_lock = global_compiler_lock


def host_features() -> str:
    """Return this CPU's features, as in ``"+avx2,-avx512f"``, or nothing if LLVM cannot tell."""
    return codegen.get_host_cpu_features()


def user_cache_folder() -> Path:
    """Return the folder in which Numba keeps code for packages that it cannot write to."""
    return Path(AppDirs(appname="numba", appauthor=False).user_cache_dir)


class CodeStore(Protocol):
    """Where a dispatcher keeps the machine code of each signature."""

    def load(self, signature: tuple[Any, ...]) -> bytes | None: ...

    def save(self, signature: tuple[Any, ...], code: bytes) -> None: ...


class Dispatcher(CPUDispatcher):
    """What `numba.njit` returns, with our own cache and our own choice of signature."""

    def __init__(
        self, function: Callable[..., Any], cache: CodeStore, options: dict[str, Any]
    ) -> None:
        super().__init__(function, targetoptions={"nopython": True, **options})
        self._cache = _CacheAdapter(cache)
        self._aliases: set[tuple[Any, ...]] = set()

    def signature_for(self, given: tuple[Any, ...]) -> tuple[Any, ...]:
        raise NotImplementedError

    def _compile_for_args(self, *arguments: Any) -> Any:
        """Return the code for these arguments. Numba asks only when their types are new to it."""
        given = tuple(self.typeof_pyval(argument) for argument in arguments)
        main = threading.main_thread()
        if threading.current_thread() is not main or not main.is_alive():  # It is not, at exit.
            return self._code_for(given)
        # Loading and compiling import modules of Numba that register themselves, and that cannot
        # be imported again if Ctrl-C stops them halfway. Only the main thread is ever interrupted,
        # so it waits for another, which then finishes the work in any case.
        executor = ThreadPoolExecutor(1, "widemargin-jit")
        future = executor.submit(self._code_for, given)
        executor.shutdown(wait=False)
        return future.result()

    def _code_for(self, given: tuple[Any, ...]) -> Any:
        with compiler_lock:
            signature = self.signature_for(given)
            code = self.compile(signature)
            if signature != given and given not in self._aliases:
                # Later calls with these types go straight to the same code. Numba would find a
                # second entry for them ambiguous, so two threads must not both insert one.
                self._aliases.add(given)
                self._insert([kind._code for kind in given], code, False)
        return code


class _CacheAdapter(caching.NullCache):
    """Turns Numba's compiled functions into bytes for a `CodeStore`, and back."""

    def __init__(self, cache: CodeStore) -> None:
        self.cache = cache

    def load_overload(self, signature: Any, context: Any) -> Any:
        content = self.cache.load(signature)
        return content and CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        self.cache.save(signature, serialize.dumps(result._reduce()))


# The rest is for intrinsics, which write LLVM's instructions themselves.


def call_function(
    builder: Any, name: str, result: Any, operands: Sequence[Any], **flags: Any
) -> Any:
    """Emit a call of the LLVM function `name`, which returns the LLVM type `result`."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, operands, **flags)


def emit_bound_call(context: Any, builder: Any, function: Any, kind: Any, arguments: Any) -> Any:
    """Emit the addresses of a C function, and of a tuple of `arguments` on the caller's stack.

    The C function takes that second address and two integers a and b. It calls the compiled
    ``function(a, b, arguments)``, and returns 1 if that raised an exception.
    """
    integer = ir.IntType(64)
    compiled = function.get_compile_result(types.none(types.int64, types.int64, kind))
    context.add_linking_libs([compiled.library])
    name = builder.module.get_unique_name("bound_call")
    entry = ir.Function(builder.module, ir.FunctionType(ir.IntType(32), [integer] * 3), name)
    entry.linkage = "internal"

    body = ir.IRBuilder(entry.append_basic_block())
    stored = body.load(body.inttoptr(entry.args[0], arguments.type.as_pointer()))
    operands = [*entry.args[1:], stored]
    status, _ = context.call_internal_no_propagate(
        body, compiled.fndesc, compiled.signature, operands
    )
    body.ret(body.zext(status.is_error, ir.IntType(32)))

    pointers = entry, cgutils.alloca_once_value(builder, arguments)
    return cgutils.pack_array(builder, [builder.ptrtoint(each, integer) for each in pointers])


def item_pointer(context: Any, builder: Any, kind: Any, array: Any, index: Sequence[Any]) -> Any:
    """Point at ``array[index]``, which is checked if NUMBA_BOUNDSCHECK is set."""
    fields = context.make_array(kind)(context, builder, array)
    checked = context.enable_boundscheck
    return cgutils.get_item_pointer(context, builder, kind, fields, index, boundscheck=checked)


def vector_pointer(
    context: Any, builder: Any, kind: Any, array: Any, index: Sequence[Any], lanes: int
) -> Any:
    """Point at the vector of `lanes` items that starts at ``array[index]``."""
    if context.enable_boundscheck:
        last = builder.add(index[-1], index[-1].type(lanes - 1))
        item_pointer(context, builder, kind, array, [*index[:-1], last])
    first = item_pointer(context, builder, kind, array, index)
    vector = ir.VectorType(context.get_value_type(kind.dtype), lanes)
    return builder.bitcast(first, vector.as_pointer())


def emit_prefetch(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> None:
    """Emit a request that ``array.flat[offset]`` be brought into the cache."""
    data = context.make_array(kind)(context, builder, array).data
    address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
    to_read, into_every_level, as_data = (cgutils.int32_t(option) for option in (0, 3, 1))
    operands = [address, to_read, into_every_level, as_data]
    call_function(builder, "llvm.prefetch.p0", ir.VoidType(), operands)


def stack_matrix(
    context: Any, builder: Any, kind: Any, shape: tuple[int, int], alignment: int
) -> Any:
    """Emit an uninitialised C-ordered matrix that lives on the calling function's stack."""
    # Only the compiler needs this module, which is slow to import.
    from numba.np.arrayobj import populate_array

    height, width = shape
    item_size = kind.dtype.bitwidth // 8
    data = cgutils.alloca_once(builder, context.get_value_type(kind.dtype), height * width)
    data.align = alignment
    sizes = [cgutils.intp_t(height), cgutils.intp_t(width)]
    strides = [cgutils.intp_t(width * item_size), cgutils.intp_t(item_size)]
    fields = context.make_array(kind)(context, builder)
    populate_array(fields, data, sizes, strides, item_size, None)
    return fields._getvalue()
