"""The memory in which SMO works: Gram blocks, within `cache_size`, and its workspace.

Both lie in the calling thread's scratch buffers, so each is valid until that thread requests
another.
"""

from __future__ import annotations

import math

import numpy as np

from widemargin.compiled.gram import (
    N_TABLE_ROWS,
    ROWS_AT_ONCE,
    GramBlock,
    SmoBuffers,
    extend_block,
    multiply_rows,
    no_source,
)
from widemargin.compiled.parallel import prepare_job
from widemargin.engines import Engine, padded, staggered, tiler_of
from widemargin.engines.cpu.tiler import Tiler
from widemargin.runtime import scratch
from widemargin.solver import cost_model
from widemargin.solver.problem import DualProblem, Settings, distinct_rows


def max_block_size(settings: Settings) -> int:
    """Return the most variables of a Gram block, which may take half of the cache in float64."""
    heuristics = settings.heuristics
    fitting = max(int((settings.cache_bytes / 16) ** 0.5), heuristics.working_set_size)
    return min(fitting, heuristics.whole_set_up_to)


def problems_at_once(engine: Engine, n_variables: int, settings: Settings) -> int:
    """Return how many problems of this size may be solved side by side within the cache.

    A large one may take half of it for a kernel cache or a Newton step.
    """
    each = min(8 * n_variables**2, settings.cache_bytes / 2)
    each = max(each, 8 * min(n_variables, max_block_size(settings)) ** 2)
    return max(int(settings.cache_bytes / each), 1) if engine.thread_safe else 1


def complete_block(engine: Engine, rows: np.ndarray, float64: bool) -> GramBlock:
    """Return K[rows, rows], computed now and on all threads."""
    values = _values(len(rows), float64)
    values[:, len(rows) :] = 0
    engine.submatrix(rows, rows, values)
    diagonal = values.diagonal().astype(np.float64)
    return GramBlock(values, np.arange(len(rows) + 1), diagonal, rows, no_source(values.dtype))


def lazy_tiler(engine: Engine, size: int) -> Tiler | None:
    """Return the tiles with which SMO can compute the kernel rows of `size` variables, if any."""
    tiler = tiler_of(engine)
    return tiler if tiler and size <= tiler.max_lazy_rows else None


def lazy_block(engine: Engine, rows: np.ndarray, float64: bool) -> GramBlock:
    """Return K[rows, rows] with no kernel rows yet, for SMO to compute as it goes.

    If the engine cannot do that, the block is complete.
    """
    if (tiler := lazy_tiler(engine, len(rows))) is None:
        return complete_block(engine, rows, float64)
    slots = np.full(len(rows) + 1, -1)
    slots[-1] = 0
    source = tiler.row_source(rows, len(rows), float64)
    values = _values(len(rows), float64)
    return GramBlock(values, slots, engine.diagonal(rows), rows, source)


def block_buffer(tiler: Tiler | None, size: int, float64: bool) -> GramBlock:
    """Return a buffer for the lazy block of any `size` rows or, with no `tiler`, for a copy."""
    values = _values(size, float64)
    if tiler is None:
        values[:] = 0
        source = no_source(values.dtype)
    else:
        source = tiler.row_source(np.arange(len(tiler.training_rows)), size, float64)
    return GramBlock(values, np.empty(size + 1, np.intp), np.empty(0), np.empty(0, np.intp), source)


def smo_buffers(block: GramBlock) -> SmoBuffers:
    """Return SMO's buffers for a block of this size and precision."""
    size = len(block.slots) - 1
    exact = scratch("smo moves", (4, padded(size)), np.float64)
    return SmoBuffers(
        table=scratch("smo table", (N_TABLE_ROWS, staggered(size)), block.values.dtype),
        changes=exact[0, :size],
        velocity=exact[1],
        weights=exact[2],
        product=exact[3:],
        listed=np.empty(size + 1, np.uint32),
        wanted=np.empty(ROWS_AT_ONCE, np.intp),
    )


def _values(size: int, float64: bool) -> np.ndarray:
    shape = size, staggered(size)
    return scratch("gram block", shape, np.float64 if float64 else np.float32)


# ---- The kernel cache, for problems whose kernel values are costly
#
# Working sets compute each row's kernel against each support vector three or four times. Here a
# variable's kernel row is computed once. LIBSVM fetches one row at a time, which leaves the CPU
# waiting for memory and the other threads idle. So this cache grows by many rows at once, and the
# variables whose rows it has are the working set. It evicts nothing: once it is full, it is given
# up.


class KernelCache:
    """Kernel rows in float32, over the rows of a problem. Its folds and Cs can share it.

    It takes half of `cache_size`, in the scratch memory of the thread that made it.

    Attributes
    ----------
    variables : ndarray
        The variables whose rows are cached, in the order in which they were added.
    is_given_up : bool
        Whether the problem has turned out to need more rows than fit.
    """

    def __init__(self, engine: Engine, rows: np.ndarray, settings: Settings) -> None:
        self.engine = engine
        self.variables = rows[:0]
        self.is_given_up = False
        self._rows = rows
        self._diagonal = engine.diagonal(rows)
        centres, columns = distinct_rows(rows)  # twins share a column
        self._n_columns = n = len(centres)
        self._columns = np.arange(n)[columns]
        tiler = tiler_of(engine)
        self._write = (
            tiler.against(centres)
            if tiler
            else lambda rows, out: engine.submatrix(rows, centres, out)
        )
        # Each cached variable has a row of n values, and one in the working set's Gram block.
        capacity = min(int((math.sqrt(n * n + settings.cache_bytes / 2) - n) / 2), len(rows))
        self._values = scratch("kernel cache", (capacity, staggered(n)), np.float32)
        self._block = scratch("cached block", (capacity, staggered(capacity)), np.float32)

    @classmethod
    def for_problem(
        cls, engine: Engine, problem: DualProblem, settings: Settings
    ) -> KernelCache | None:
        """Return a cache if the problem is large enough to need one, and its values are costly."""
        heuristics, n = settings.heuristics, len(problem.rows)
        if n <= heuristics.whole_set_up_to:
            return None
        cost = cost_model.kernel_value(engine, False)
        suits = engine.has_float32 and not engine.remote and cost >= heuristics.kernel_cache_from
        return cls(engine, problem.rows, settings) if suits else None

    def fits(self, count: float) -> bool:
        """Return whether `count` more rows fit."""
        return len(self.variables) + count <= len(self._block)

    def fits_or_gives_up(self, count: float) -> bool:
        """Abandon the cache unless `count` more rows fit, and return whether it is still in use."""
        self.is_given_up |= not self.fits(count)
        return not self.is_given_up

    def add(self, variables: np.ndarray) -> float:
        """Compute the kernel rows of some uncached variables, and return the effort."""
        if len(variables) == 0:
            return 0.0
        first = len(self.variables)
        self._write(self._rows[variables], self._values[first:])
        self.variables = np.concatenate([self.variables, variables])
        job = prepare_job(2 * cost_model.COPY * len(variables) * len(self.variables))
        extend_block(job, self._block, self._values, self._columns[self.variables], first)
        return self.engine.cost(len(variables), self._n_columns, False)

    def gram_block(self) -> GramBlock:
        """Return the Gram block of the cached variables."""
        slots = np.arange(len(self.variables) + 1)
        diagonal, rows = self._diagonal[self.variables], self._rows[self.variables]
        return GramBlock(self._block, slots, diagonal, rows, no_source(self._block.dtype))

    def kernel_sums(self, weights: np.ndarray) -> np.ndarray:
        """Return K[all variables, cached variables] @ weights."""
        n, slots = self._n_columns, weights.nonzero()[0].astype(np.uint32)
        sums = np.empty((1, padded(n)))
        job = prepare_job(cost_model.READ * n * len(slots))
        multiply_rows(job, self._values, slots, weights[slots], sums)
        return sums[0, :n] if n == len(self._rows) else sums[0, self._columns]
