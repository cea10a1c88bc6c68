"""The memory in which SMO works: Gram blocks, within `cache_size`, and its workspace.

Both lie in the calling thread's scratch buffers, so each is valid until that thread makes another.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.gram import GramBlock
from widemargin.compiled.kernel_rows import ROWS_AT_ONCE, no_source
from widemargin.compiled.workspace import N_TABLE_ROWS, Workspace
from widemargin.engines import Engine, padded, staggered
from widemargin.runtime import scratch
from widemargin.solver.problem import Settings


def largest_block(settings: Settings) -> int:
    """Return the most variables of a Gram block, which may take half of the cache in float64."""
    heuristics = settings.heuristics
    fitting = max(int((settings.cache_bytes / 16) ** 0.5), heuristics.working_set_size)
    return min(fitting, heuristics.whole_set_up_to)


def problems_at_once(engine: Engine, n_variables: int, settings: Settings) -> int:
    """Return how many problems of this size may be solved side by side within the cache.

    A large one may take half of it for a kernel cache or a Newton step.
    """
    each = min(8 * n_variables**2, settings.cache_bytes / 2)
    each = max(each, 8 * min(n_variables, largest_block(settings)) ** 2)
    return max(int(settings.cache_bytes / each), 1) if engine.thread_safe else 1


def complete_block(engine: Engine, rows: np.ndarray, float64: bool) -> GramBlock:
    """Return K[rows, rows], computed now and on all threads."""
    values = _values(len(rows), float64)
    values[:, len(rows) :] = 0
    engine.submatrix(rows, rows, values)
    diagonal = values.diagonal().astype(np.float64)
    return GramBlock(values, np.arange(len(rows) + 1), diagonal, rows, no_source(values.dtype))


def lazy_block(engine: Engine, rows: np.ndarray, float64: bool) -> GramBlock:
    """Return K[rows, rows] with no kernel rows yet, for SMO to compute as it goes.

    If the engine cannot do that, the block is complete.
    """
    if len(rows) > engine.max_lazy_rows:
        return complete_block(engine, rows, float64)
    slots = np.full(len(rows) + 1, -1)
    slots[-1] = 0
    source = engine.row_source(rows, len(rows), float64)
    values = _values(len(rows), float64)
    return GramBlock(values, slots, engine.diagonal(rows), rows, source)


def block_buffer(engine: Engine, rows: np.ndarray | None, size: int, float64: bool) -> GramBlock:
    """Return a buffer for the lazy block of any `size` of the `rows`, or else for a copy."""
    values = _values(size, float64)
    if rows is None:
        values[:] = 0
    source = no_source(values.dtype) if rows is None else engine.row_source(rows, size, float64)
    return GramBlock(values, np.empty(size + 1, np.intp), np.empty(0), np.empty(0, np.intp), source)


def workspace_for(block: GramBlock) -> Workspace:
    """Return SMO's buffers for a block of this size and precision."""
    size = len(block.slots) - 1
    exact = scratch("smo moves", (4, padded(size)), np.float64)
    return Workspace(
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
