"""How far to minimise, and what to do if the result does not pass the stopping rule.

The rule itself is in `compiled/kkt.py`: the violation is at most `tol`, even at the worst that the
gradient's rounding errors allow.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widemargin.compiled.kkt import BY_MARGIN, KKT
from widemargin.compiled.state import ERROR, ROW_SCALE
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.budget import Budget
from widemargin.solver.newton import Newton
from widemargin.solver.problem import Route, Status

# The solver aims at this fraction of the tolerance, which leaves the rest for rounding.
AIM = 0.9
# No target is under this fraction of the bound on float64's noise, which is about the real noise.
_REAL_NOISE = 1 / 8
# In each precision, this many checks in a row may fail to halve the violation.
_MAX_SETBACKS = 3
# A margin whose tolerance is under this many times float64's error can never pass the rule.
_UNRESOLVED = 4
# The search for such a margin gets this fraction of the allowance of work. After that, a violation
# of this many times float64's error is enough to call the margin zero.
_ZERO_MARGIN_FRACTION, _ZERO_MARGIN_VIOLATION = 0.01, 50


class Goal(NamedTuple):
    """A violation to reach. Once the effort passes `relaxed_from`, the `relaxed` one will do."""

    violation: float
    relaxed: float = 0.0
    relaxed_from: float = 0.0

    def target(self, kkt: KKT, budget: Budget) -> float:
        """Return the violation that suffices now."""
        relaxed = self.relaxed if budget.effort >= self.relaxed_from else 0.0
        return max(self.violation, relaxed, _REAL_NOISE * kkt.noise)


Minimise = Callable[[ActiveSet, Goal], KKT]


class Stopping:
    """The stopping rule of one solve, with its float64 check."""

    def __init__(self, variables: ActiveSet) -> None:
        self.variables = variables
        self.budget = variables.budget
        self.best_violation = math.inf
        self.n_setbacks = 0

    def goal(self, kkt: KKT) -> Goal:
        """Return the next goal. It tightens in stages while the margin is unknown."""
        tolerance = self.budget.settings.tol * kkt.unit
        by_margin = self.variables.problem.unit == BY_MARGIN
        if by_margin and tolerance < _UNRESOLVED * kkt.float64_error:
            relaxed = _ZERO_MARGIN_VIOLATION * kkt.float64_error
            return Goal(AIM * tolerance, relaxed, _ZERO_MARGIN_FRACTION * self.budget.allowance)
        return Goal(AIM * tolerance)

    def check_in_float64(self, kkt: KKT) -> KKT:
        """Recompute each gradient whose rounding error could hide a violation."""
        if kkt.converged or self.budget.settings.deadline.expired():
            return kkt
        variables, budget = self.variables, self.budget
        doubtful = _doubtful(variables, kkt)
        if len(doubtful) == 0:
            return kkt
        budget.routes.add(Route.FLOAT64_CHECK)
        # Errors have added up over many updates, under one bound for all rows. If that leaves many
        # in doubt off the margin, a fresh float32 sum with a bound for each row clears most of
        # them.
        off_margin = doubtful[variables.clearances(kkt.middles)[doubtful] > kkt.violation]
        many = len(off_margin) > budget.heuristics.row_bounds_from * len(doubtful)
        if many and not budget.float64:
            budget.routes.add(Route.ROW_BOUNDS)
            variables.recompute_gradient(off_margin, float64=False)
            doubtful = _doubtful(variables, kkt)
        variables.recompute_gradient(doubtful, float64=True)
        return variables.measure()

    def final_status(self, kkt: KKT) -> Status | None:
        """Return the final status after a check, or None if it goes on."""
        if kkt.converged:
            return Status.CONVERGED
        if limit := self.budget.limit_reached():
            return limit
        improved = kkt.worst_violation < self.best_violation / 2
        self.best_violation = min(self.best_violation, kkt.worst_violation)
        self.n_setbacks = 0 if improved else self.n_setbacks + 1
        if self.n_setbacks < _MAX_SETBACKS:
            return None
        self.n_setbacks = 0
        return None if self.budget.switch_to_float64() else Status.ROUNDING


def _doubtful(variables: ActiveSet, kkt: KKT) -> np.ndarray:
    """Return the variables whose rounding error reaches as far as their clearance."""
    errors = variables.state[ERROR] * variables.state[ROW_SCALE]
    return ((variables.clearances(kkt.middles) <= errors) & (errors > 0)).nonzero()[0]


# ---- Polishing: continuing towards machine precision, where that is cheap
#
# With a kernel of low rank, a model can be ten times `tol` from the optimum while its violation is
# under `tol`.

# Polishing aims at this violation, which float64 resolves in most problems.
POLISHED_TOL = 1e-11
# Where the settings ask for it, it may double the effort and add this many nanoseconds.
_EXTRA_EFFORT = 5e6
# Elsewhere it is one Newton step, if that adds less than this fraction to the effort.
_NEWTON_FRACTION = 0.2


def polish(variables: ActiveSet, kkt: KKT, minimise: Minimise, newton: Newton) -> KKT:
    """Try to lower the violation further. If it rises instead, put the variables back."""
    budget = variables.budget
    cheap = budget.float64 and newton.cost(variables, kkt.n_free) < _NEWTON_FRACTION * budget.effort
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
