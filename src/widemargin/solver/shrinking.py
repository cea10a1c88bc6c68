"""Shrinking (Joachims, 1999): solve only the variables that may still move.

Unlike LIBSVM's, it nests. A shrunk active set may shrink in turn, and the variables that it left
out are updated once, with its net change, when it is merged back.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.kkt import KKT
from widemargin.compiled.state import FAR
from widemargin.solver import cost_model
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.problem import Route
from widemargin.solver.stopping import Goal

# A variable stays active if its clearance is under this fraction of the violation.
_REACH = 0.35
# Once a subset's violation has fallen to this fraction, the variables outside it are out of date.
_STALE_AT = 0.1
# It may still go on until it has spent this many times the cost of updating them.
_PATIENCE = 3.0


def shrink(active: ActiveSet, kkt: KKT) -> ActiveSet | None:
    """Return the variables that may still move, if they are few enough to be solved alone."""
    heuristics = active.budget.heuristics
    # With a kernel cache, a subset would only compute its kernel values again.
    if len(active) < heuristics.shrinking_from or not active.has_moved or active.usable_cache:
        return None
    clearances = active.clearances(kkt.biases)
    if active.engine.row_scales is not None:
        clearances /= active.mobilities
    n_kept = int(heuristics.shrink_at_most_to * len(active))
    reach = _REACH * kkt.violation
    n_near = np.count_nonzero(clearances <= reach)
    if n_near >= heuristics.shrink_below * len(active):
        return None
    if n_near < n_kept:
        # A held-out variable has a clearance of about FAR, and is never kept.
        reach = min(np.partition(clearances, n_kept)[n_kept], FAR**0.5)
    kept = (clearances <= reach).nonzero()[0]
    if len(kept) >= heuristics.shrink_below * len(active):
        return None
    active.budget.routes.add(Route.SHRINKING)
    return active.subset(kept)


def goal(active: ActiveSet, subset: ActiveSet, kkt: KKT, target: float) -> Goal:
    """Return how far a subset is worth solving before it is merged back."""
    budget = active.budget
    merging = budget.cost(len(active) - len(subset), kkt.n_free) + cost_model.SHRINKING
    return Goal(target, _STALE_AT * kkt.violation, budget.effort + _PATIENCE * merging)
