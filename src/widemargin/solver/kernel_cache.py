"""A cache of kernel rows, as in LIBSVM, for problems whose kernel values are costly.

Working sets compute each row's kernel against each support vector three or four times. Here every
value is computed once. LIBSVM fetches one kernel row at a time, which leaves the CPU waiting for
memory and the other threads idle. So this cache grows by many rows at once, and the variables whose
rows it has are the working set.
"""

from __future__ import annotations

import math

import numpy as np

from widemargin.compiled.gram import GramBlock, extend_block, pack, update_gradient, write_rows
from widemargin.compiled.kernel_rows import ROWS_AT_ONCE
from widemargin.engines import Engine, staggered
from widemargin.runtime import parallel_map, scratch, spans
from widemargin.solver import cost_model, gram
from widemargin.solver.problem import Problem, Settings


class KernelCache:
    """Kernel rows in float32, over all the variables of a problem. Its folds and Cs can share it.

    It takes half of `cache_size`, in the scratch memory of the thread that made it.

    Attributes
    ----------
    variables : ndarray
        Those whose rows it has, in the order in which they came.
    """

    def __init__(self, engine: Engine, rows: np.ndarray, settings: Settings) -> None:
        n = len(rows)
        # Each cached variable has a row of n values, and one in the working set's Gram block.
        capacity = min(int((math.sqrt(n * n + settings.cache_bytes / 2) - n) / 2), n)
        values = scratch("kernel cache", (capacity, staggered(n)), np.float32)
        source = engine.row_source(rows, n, False)
        self.engine = engine
        self.variables = rows[:0]
        self._rows = GramBlock(values, np.full(n + 1, -1), engine.diagonal(rows), rows, source)
        self._rows.slots[n] = 0
        self._block = scratch("cached block", (capacity, staggered(capacity)), np.float32)

    @classmethod
    def for_problem(
        cls, engine: Engine, problem: Problem, settings: Settings
    ) -> KernelCache | None:
        """Return a cache if the problem is large enough to need one, and small enough for it."""
        heuristics, n = settings.heuristics, len(problem.rows)
        if not heuristics.whole_set_up_to < n <= heuristics.kernel_cache_up_to:
            return None
        cost = cost_model.kernel_value(engine, False) / (1 + problem.twins)  # twins store it twice
        suits = engine.has_float32 and engine.max_lazy_rows and cost >= heuristics.kernel_cache_from
        return cls(engine, problem.rows, settings) if suits else None

    def has(self) -> np.ndarray:
        """Tell for each variable whether its row is cached."""
        return self._rows.slots[:-1] >= 0

    def fits(self, count: int) -> bool:
        """Tell whether so many more rows fit."""
        return len(self.variables) + count <= len(self._block)

    def prepare(self) -> None:
        """Get ready to `add` rows. Any other use of the engine undoes this."""
        pack(self._rows)

    def add(self, variables: np.ndarray) -> float:
        """Compute the kernel rows of some uncached variables, and return the effort."""
        if len(variables) == 0:
            return 0.0
        first, rows = len(self.variables), self._rows.rows[variables]
        cost = self.engine.cost(len(rows), len(self._rows.rows), False)

        # An inverted index adds into the rows at random, so only a few stay in the CPU's cache.
        at_once = ROWS_AT_ONCE if self.engine.has_rare_features else len(rows)

        def write(span: tuple[int, int]) -> None:
            write_rows(self._rows, rows[span[0] : span[1]], first + span[0], at_once)

        parallel_map(write, spans(len(rows), cost, ROWS_AT_ONCE))
        self._rows.slots[variables] = np.arange(first, first + len(rows))
        self.variables = np.concatenate([self.variables, variables])
        extend_block(self._block, self._rows.values, self.variables, first)
        return cost

    def gram_block(self) -> GramBlock:
        """Return the Gram block of the cached variables."""
        whole, slots = self._rows, np.arange(len(self.variables) + 1)
        diagonal, rows = whole.diagonal[self.variables], whole.rows[self.variables]
        return GramBlock(self._block, slots, diagonal, rows, whole.source)

    def update_gradient(self, state: np.ndarray, changes: np.ndarray) -> None:
        """Apply to the whole problem's gradient the `changes` of the cached variables."""
        changes = changes.copy()  # they may lie in the workspace
        workspace = gram.workspace_for(self._rows)
        workspace.changes[:] = 0
        workspace.changes[self.variables] = changes
        update_gradient(self._rows, state, workspace, self.engine.error_bound(False))
