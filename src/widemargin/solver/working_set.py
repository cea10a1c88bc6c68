"""Select the variables that move together, when an active set is too large to be one working set.

Bad violators always take part. They are held back by the free variables that they are coupled to,
so those join them. While the free variables are few, they are those of the last working set
(Serafini and Zanni, 2005). Once they would fill a working set, it is made of the neighbours of the
very worst violators, as in Schwarz's method: a scattered choice would leave out most of what each
variable is coupled to, and solving it would settle little.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.kkt import KKT, N_KEYS, worst_violators
from widemargin.runtime import scratch
from widemargin.solver import gram
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.problem import Route

# A working set is solved to this fraction of the violation. The next would undo anything finer.
_VIOLATION_FRACTION = 0.2
# Little from outside undoes a neighbourhood's solution, so that is solved to this fraction.
_NEIGHBOURHOOD_VIOLATION_FRACTION = 0.05
# This fraction of a neighbourhood is neighbours. The rest carry the sum from one region to another.
_NEIGHBOUR_FRACTION = 0.92
# A smaller working set than this would zigzag, however little its Gram block costs.
_MIN_SIZE = 100


def select(active: ActiveSet, kkt: KKT) -> tuple[np.ndarray, float]:
    """Return the positions of a working set, and the violation to which it is worth solving."""
    budget, heuristics = active.budget, active.budget.heuristics
    size = gram.max_block_size(budget.settings)
    if not active.engine.remote:  # a device or a cluster is slow to call, so it gets the largest
        size = min(size, heuristics.working_set_size)
    # Where products need no kernel values, the Gram block is most of a round. It then shrinks to
    # about the cost of the product, and is spent on violators alone.
    update = active.engine.product_cost(len(active), size, budget.float64)
    is_block_costly = update < budget.cost(len(active), size)
    while is_block_costly and size >= 2 * _MIN_SIZE and budget.cost(size, size) > 2 * update:
        size //= 2
    if is_block_costly:
        budget.routes.add(Route.WORKING_SETS)
        companions, worthwhile = active.rows[:0], _VIOLATION_FRACTION
    elif kkt.n_free > heuristics.neighbourhoods_from * size:
        budget.routes.add(Route.NEIGHBOURHOODS)
        companions = _neighbours(active, kkt, int(_NEIGHBOUR_FRACTION * size))
        worthwhile = _NEIGHBOURHOOD_VIOLATION_FRACTION
    else:
        budget.routes.add(Route.WORKING_SETS)
        carried = active.free(active.last_working_set)
        companions = carried[max(len(carried) - int(heuristics.carried_fraction * size), 0) :]
        worthwhile = _VIOLATION_FRACTION
    worst = _worst(active, kkt, companions, size - len(companions))
    active.last_working_set = np.concatenate([companions, worst])
    return active.last_working_set, worthwhile * kkt.violation


def uncached_violators(active: ActiveSet, kkt: KKT, cached: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` of the uncached variables that lie far beyond their bias."""
    return _worst(active, kkt, cached, count, for_cache=True)


def _worst(
    active: ActiveSet, kkt: KKT, taken: np.ndarray, count: int, for_cache: bool = False
) -> np.ndarray:
    """Return up to `count` bad violators that are not `taken`."""
    keys = scratch("violators' keys", (len(active),), np.int32)
    histogram = scratch("histogram", (3, N_KEYS), np.int32)
    found = np.empty(count, np.intp)
    choice = active.problem.n_groups, taken, for_cache, active.budget.steps
    return found[: worst_violators(active.state, kkt, *choice, keys, histogram, found)]


def _neighbours(active: ActiveSet, kkt: KKT, size: int) -> np.ndarray:
    """Return the unsettled variables whose kernel values with the very worst violators are highest.

    The sign counts: under a kernel such as −‖x − z‖, the values of most size are the farthest rows.
    """
    unsettled = (active.clearances(kkt.biases) <= 0).nonzero()[0]
    worst = _worst(active, kkt, unsettled[:0], 2 * active.problem.n_groups)
    rows, centres = active.rows[unsettled], active.rows[worst]
    nearness = active.engine.matvec(rows, centres, np.ones(len(worst)), active.budget.float64)
    near = nearness.nonzero()[0]  # partitioning is slow among many equal values
    return unsettled[near[_largest(nearness[near], size)]]


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of up to `count` of the largest values, the same on any CPU."""
    if len(values) <= count:
        return np.arange(len(values))
    edge = np.partition(values, -count)[-count]
    chosen = (values >= edge).nonzero()[0]
    if len(chosen) > count:
        chosen = chosen[np.argsort(values[chosen] == edge, kind="stable")[:count]]
    return chosen
