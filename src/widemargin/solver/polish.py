"""Go on from a converged solution towards machine precision, where that costs little.

With a kernel of low rank, a model can be ten times `tol` from the optimum while its violation is
under `tol`.
"""

from __future__ import annotations

import math

from widemargin.compiled.kkt import KKT
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.newton import Newton
from widemargin.solver.problem import Route
from widemargin.solver.stopping import Goal, Minimise

# Polishing aims at this violation, which float64 resolves in most problems.
POLISHED_TOL = 1e-11
# Where the settings ask for it, it may double the effort and add this many nanoseconds.
_EXTRA_EFFORT = 5e6
# Elsewhere it is one Newton step, if that adds less than this share to the effort.
_NEWTON_SHARE = 0.2


def polish(variables: ActiveSet, kkt: KKT, minimise: Minimise, newton: Newton) -> KKT:
    """Try to lower the violation further. If it rises instead, put the variables back."""
    budget = variables.budget
    cheap = budget.float64 and newton.cost(variables, kkt.n_free) < _NEWTON_SHARE * budget.effort
    if not (cheap or budget.settings.polish) or kkt.scaled_violation < 10 * POLISHED_TOL:
        return kkt
    budget.routes.add(Route.POLISH)
    before = variables.state.copy()
    if budget.settings.polish:
        goal = Goal(POLISHED_TOL * kkt.unit, math.inf, 2 * budget.effort + _EXTRA_EFFORT)
        minimise(variables, goal)
    else:
        newton.step(variables)
    polished = variables.measure()
    if polished.scaled_violation <= kkt.scaled_violation:
        return polished
    variables.state = before
    return kkt
