"""Select the variables that move together, when an active set is too large to be one working set.

The worst violators always take part. They are held back by the free variables that they are coupled
to, so those join them: the last working set's (Serafini and Zanni, 2005) or, under a narrow kernel,
their neighbours. A scattered block of a narrow kernel would be nearly diagonal, and solving it
would settle nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from widemargin.compiled.kkt import KKT, violators
from widemargin.runtime import scratch
from widemargin.solver import gram
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.problem import Route

# A working set is solved to this share of the violation. The next would undo anything finer.
_WORTHWHILE = 0.2
# Little from outside undoes a neighbourhood's solution, so that is solved to this share.
_WORTHWHILE_IN_NEIGHBOURHOOD = 0.03
# This share of a neighbourhood is neighbours. The rest carry the sum from one region to another.
_NEIGHBOUR_SHARE = 0.95
# The kernel is narrow if it falls under this share of its largest value within a neighbourhood.
_NARROW = 0.1


def select(active: ActiveSet, kkt: KKT) -> tuple[np.ndarray, float]:
    """Return the positions of a working set, and the violation to which it is worth solving."""
    budget, heuristics = active.budget, active.budget.heuristics
    size = _size(active, kkt)
    companions = None
    if active.kernel_is_narrow and kkt.n_free > heuristics.neighbourhoods_from * size:
        if not active.engine.remote:
            size = min(size, heuristics.largest_neighbourhood)
        companions = _neighbours(active, kkt, int(_NEIGHBOUR_SHARE * size))
    if companions is None:
        budget.routes.add(Route.WORKING_SETS)
        carried = active.free(active.last_working_set)
        companions = carried[max(len(carried) - int(heuristics.carried_share * size), 0) :]
        worthwhile = _WORTHWHILE
    else:
        budget.routes.add(Route.NEIGHBOURHOODS)
        worthwhile = _WORTHWHILE_IN_NEIGHBOURHOOD
    active.last_working_set = _with_worst_violators(active, kkt, companions, size)
    return active.last_working_set, worthwhile * kkt.violation


def _size(active: ActiveSet, kkt: KKT) -> int:
    """A device or a cluster is slow to call, so it always gets the largest working set."""
    heuristics = active.budget.heuristics
    wanted = max(heuristics.smallest_working_set, heuristics.working_set_per_free * kkt.n_free)
    largest = gram.largest_block(active.budget.settings)
    return largest if active.engine.remote else int(min(wanted, largest))


def uncached_violators(
    active: ActiveSet, kkt: KKT, is_cached: np.ndarray, count: int
) -> np.ndarray:
    """Return up to `count` of the uncached variables that lie furthest beyond their bias."""
    return _worst(active, kkt.biases, kkt.biases, is_cached, count)


def _with_worst_violators(
    active: ActiveSet, kkt: KKT, companions: np.ndarray, size: int
) -> np.ndarray:
    """Fill up to `size` with the worst of the variables that are in some violating pair."""
    taken = np.zeros(len(active), bool)
    taken[companions] = True
    worst = _worst(active, kkt.low_min, kkt.up_max, taken, size - len(companions))
    return np.concatenate([companions, worst])


def _worst(
    active: ActiveSet,
    floors: Sequence[float],
    ceilings: Sequence[float],
    taken: np.ndarray,
    count: int,
) -> np.ndarray:
    """Take equally from each group's I_up above its floor, and from its I_low below its ceiling."""
    n_groups = active.problem.n_groups
    scores = scratch("scores", (len(active),), np.float64)
    found = scratch("violators", (len(active),), np.intp)
    parts = []
    for group in range(n_groups):
        for side, threshold in (1.0, floors[group]), (-1.0, ceilings[group]):
            n_found = violators(active.state, group, side, threshold, taken, scores, found)
            parts.append(found[_largest(scores[:n_found], count // (2 * n_groups))])
            taken[parts[-1]] = True
    return np.concatenate(parts)


def _neighbours(active: ActiveSet, kkt: KKT, size: int) -> np.ndarray | None:
    """Return the unsettled variables nearest to the very worst, or None if the kernel is wide."""
    engine = active.engine
    unsettled = np.flatnonzero(active.clearances(kkt) <= 0)
    worst = _with_worst_violators(active, kkt, unsettled[:0], 2 * active.problem.n_groups)
    rows, centres = active.rows[unsettled], active.rows[worst]
    nearness = np.abs(engine.matvec(rows, centres, np.ones(len(worst)), active.budget.float64))
    near = nearness.nonzero()[0]  # partitioning is slow among many equal values
    near = near[_largest(nearness[near], size)]
    active.kernel_is_narrow = len(near) < size or nearness[near].min() < _NARROW * engine.magnitude
    return unsettled[near] if active.kernel_is_narrow else None


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of up to `count` of the largest values, the same on any CPU."""
    if len(values) <= count:
        return np.arange(len(values))
    edge = np.partition(values, -count)[-count]
    chosen = (values >= edge).nonzero()[0]
    if len(chosen) > count:
        chosen = chosen[np.argsort(values[chosen] == edge, kind="stable")[:count]]
    return chosen
