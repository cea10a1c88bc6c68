"""Choose a block of variables, and run the compiled SMO on it."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from widemargin.compiled.smo import Square, smo
from widemargin.compiled.tiles import GROUP
from widemargin.compiled.workspace import CHANGE, EFFECT, WORK_LINES
from widemargin.engines import Engine
from widemargin.engines.cpu.buffers import padded, staggered
from widemargin.runtime import scratch
from widemargin.solver import working_set
from widemargin.solver.active_set import KKT, ActiveSet
from widemargin.solver.budget import ROUND_COST, Budget
from widemargin.solver.problem import Settings

WHOLE = 2048  # variables that are solved as one block; beyond, SMO's passes cost more than choosing
CROWDED = 1.5  # a level is also one block if it is at most this many times its free variables ...
WHOLE_MOST = 4096  # ... up to here, where its lines come from memory as slowly as from the kernel
LONGEST = 12_000  # variables in one block, if the engine's lines cost more than SMO's passes
BLOCK = 1024  # variables in a working set, at least
BLOCK_SHARE = 1.3  # times the free variables: they hold each other back, so they move best together
BLOCK_STEPS = 4  # per variable, before a block returns to be shrunk or chosen anew ...
LONGEST_TURN = 1e8  # ... or after so many ns, for Ctrl-C and the deadline


def solves_at_once(engine: Engine, n_variables: int, settings: Settings) -> int:
    """Return how many problems of this size may be solved side by side within the cache."""
    each = 8 * min(n_variables, largest_square(settings)) ** 2
    return max(int(settings.cache_bytes / each), 1) if engine.concurrent else 1


def largest_square(settings: Settings) -> int:
    """The side of a float64 square that takes half of the cache; Newton steps get the rest."""
    return max(min(int((settings.cache_bytes / 16) ** 0.5), WHOLE_MOST), BLOCK)


def step_cost(n_variables: int, float64: bool) -> float:
    words = n_variables * (2 if float64 else 1)
    return 100 + words * (0.25 + words / 10_000)  # lines of large squares come from slower caches


def workspace(
    size: int, dtype: DTypeLike, whole: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the last three arguments of `smo`. A `whole` level gets its gradient too."""
    width = padded(size)
    work = scratch("smo", (WORK_LINES, staggered(size)), dtype)
    return work, np.empty(GROUP, np.intp), np.zeros((2 + whole, width))


class Blocks:
    """Optimises blocks for one solve, and keeps the last whole level's square for its next turn."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.largest = budget, largest_square(budget.settings)
        self.longest = min(LONGEST, budget.engine.longest_square)
        self.kept: tuple[ActiveSet, bool, Square] | None = None

    def optimise(self, level: ActiveSet, survey: KKT, aim: float, wait: float) -> int:
        """Work on the whole level if it is small, else on a working set; return the steps.

        The turn ends by the effort `wait`, when a Newton step may be due.
        """
        budget, float64 = self.budget, self.budget.float64
        largest = self.largest if float64 else min(1.4 * self.largest, WHOLE_MOST)
        whole = len(level) <= min(max(WHOLE, CROWDED * survey.n_free), largest)
        if whole := whole or (len(level) <= self.longest and not float64):
            chosen, tol, square = np.arange(len(level)), 0.9 * aim, self._whole_square(level)
        else:
            size = min(max(BLOCK, int(BLOCK_SHARE * survey.n_free)), WHOLE)
            size = min(max(budget.engine.working_set or 0, size), self.largest)
            chosen, enough = working_set.choose(level, survey, size)
            tol = max(0.5 * aim, enough)
            square, self.kept = budget.engine.square(level.rows[chosen], float64), None
        n, (work, wanted, moves) = len(chosen), workspace(len(chosen), square.values.dtype, whole)
        most = max(min(BLOCK_STEPS * n, min(wait, LONGEST_TURN) / step_cost(n, float64)), 1000)
        most = int(min(most, budget.settings.max_steps - budget.steps))
        n_lines = square.lines[-1] if whole else 0
        steps = smo(square, level.state, chosen, level.n_groups, tol, most, work, wanted, moves)
        budget.steps += steps
        effort = ROUND_COST + steps * step_cost(n, float64)
        budget.stepping += effort
        budget.effort += effort + budget.cost(n, int(square.lines[-1] - n_lines))
        if whole:
            level.absorb(moves[EFFECT, :n], level.rows, moves[CHANGE, :n], float64)
        else:
            level.update(square.rows, moves[CHANGE, :n])
        if len(square.values) < min(n, square.lines[-1] + 2 * GROUP):
            self.longest = 0  # the cache is full
            return steps or self.optimise(level, survey, aim, wait)
        return steps

    def _whole_square(self, level: ActiveSet) -> Square:
        float64 = self.budget.float64
        if self.kept is None or self.kept[0] is not level or self.kept[1] != float64:
            n_lines = min(len(level), 2 * self.largest**2 // len(level))
            self.kept = level, float64, self.budget.engine.square(level.rows, float64, n_lines)
        return self.kept[2]
