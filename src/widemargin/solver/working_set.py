"""Choose the variables that move together, when a level is too large to be one block.

The worst violators always take part. They are held back by the free variables that they are coupled
to, so those join them: the last block's or, under a narrow kernel, their neighbours. A scattered
block of a narrow kernel would be nearly diagonal, and solving it would settle nothing.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled import state as variables
from widemargin.runtime import scratch
from widemargin.solver.active_set import KKT, ActiveSet

CARRIED_SHARE = 0.6  # of a block may be free variables of the last one; with none, fits zigzag
NEIGHBOURHOOD = 1400  # variables: a larger square is mostly zeros, and leaves the cache
NEIGHBOUR_SHARE = 0.95  # the other variables carry the sum from one region to another
MANY_FREE = 2  # times a block's size: with fewer, the last block holds enough of them
WEAK = 0.1  # of the largest kernel value: a neighbourhood with more at its edge is cut too small
BLOCK_GAP = 0.2  # a working set is solved to this share of the gap: the rest would be undone
NEIGHBOURHOOD_GAP = 0.03  # ... but little from outside undoes a neighbourhood's solution


def choose(level: ActiveSet, survey: KKT, size: int) -> tuple[np.ndarray, float]:
    """Return up to `size` variables, and the gap to which they are worth solving."""
    company, share = None, NEIGHBOURHOOD_GAP
    if level.local and survey.n_free > MANY_FREE * size:
        size = min(size, NEIGHBOURHOOD) if level.engine.working_set is None else size
        company = _neighbours(level, survey, int(NEIGHBOUR_SHARE * size))
    if company is None:
        company, share = level.free(level.last_block)[-int(CARRIED_SHARE * size) :], BLOCK_GAP
    level.last_block = _with_worst(level, survey, company, size)
    return level.last_block, share * survey.gap


def _with_worst(level: ActiveSet, survey: KKT, company: np.ndarray, size: int) -> np.ndarray:
    """Fill up to `size` with the worst violators, equally from both sides of each group."""
    parts, taken = [company], np.zeros(len(level), bool)
    scores = scratch("scores", (len(level),), np.float64)
    found = scratch("violators", (len(level),), np.intp)
    share = (size - len(company)) // (2 * level.n_groups)
    for group in range(level.n_groups):
        for side, threshold in (1.0, survey.bottoms[group]), (-1.0, survey.tops[group]):
            taken[parts[-1]] = True
            n = variables.violators(level.state, group, side, threshold, taken, scores, found)
            parts.append(found[_largest(scores[:n], share)])
    return np.concatenate(parts)


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of up to `count` of the largest values, the same on any CPU."""
    if len(values) <= count:
        return np.arange(len(values))
    edge = np.partition(values, -count)[-count]
    chosen = (values >= edge).nonzero()[0]
    if len(chosen) > count:
        chosen = chosen[np.argsort(values[chosen] == edge, kind="stable")[:count]]
    return chosen


def _neighbours(level: ActiveSet, survey: KKT, size: int) -> np.ndarray | None:
    """Return the unsettled variables nearest to the very worst, or None if the kernel is wide."""
    unsettled = np.flatnonzero(level.slack(survey.middles) <= 0)
    worst = level.rows[_with_worst(level, survey, unsettled[:0], 2 * level.n_groups)]
    ones, float64 = np.ones(len(worst)), level.budget.float64
    nearness = np.abs(level.engine.product(level.rows[unsettled], worst, ones, float64))
    near = nearness.nonzero()[0]  # partitioning is slow among many equal values
    near = near[_largest(nearness[near], size)]
    level.local = len(near) < size or nearness[near].min() < WEAK * level.engine.magnitude
    return unsettled[near] if level.local else None
