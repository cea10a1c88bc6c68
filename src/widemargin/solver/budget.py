"""The work counts and limits of one solve, and the precision that it works in."""

from __future__ import annotations

import math

import numpy as np

from widemargin.compiled.kkt import BY_MARGIN
from widemargin.engines import Engine
from widemargin.runtime import checkpoint
from widemargin.solver import cost_model
from widemargin.solver.problem import DualProblem, Route, Settings, Status


class Budget:
    """The engine and limits of one solve, the precision that it works in, and its counts."""

    def __init__(self, engine: Engine, problem: DualProblem, settings: Settings) -> None:
        self.engine = engine
        self.settings = settings
        self.heuristics = settings.heuristics
        self.allowance = cost_model.allowance(len(problem.rows))
        self.float64 = needs_float64(engine, problem, settings)
        self.float64_error_bound = engine.error_bound(True)
        self.error_bound = engine.error_bound(self.float64)  # in the current precision
        self.steps = 0
        self.effort = 0.0
        self.smo_effort = 0.0  # SMO's effort since the last Newton step
        self.routes: set[Route] = set() if self.float64 else {Route.FLOAT32}
        self._first_violation = 2 * settings.tol

    def cost(self, n_rows: int, n_centres: int) -> float:
        """Estimate the effort of so many kernel values in the current precision."""
        return self.engine.cost(n_rows, n_centres, self.float64)

    def switch_to_float64(self) -> bool:
        """Use float64 from now on, and return whether that is a change."""
        changed = not self.float64
        self.float64 = True
        self.error_bound = self.float64_error_bound
        return changed

    def limit_reached(self) -> Status | None:
        """Return the limit that has been reached, if any."""
        checkpoint()
        if self.steps >= self.settings.max_steps:
            return Status.MAX_ITER
        if self.settings.deadline.expired():
            return Status.MAX_TIME
        if self.effort > self.settings.max_effort:
            return Status.MAX_EFFORT
        return Status.STALLED if self.effort > self.allowance else None

    def show_progress(self, violation: float, n_active: int) -> None:
        """Show the violation's progress towards the tolerance, on a logarithmic scale."""
        if self.settings.progress.label and violation > 0:
            first = self._first_violation = max(self._first_violation, violation)
            done = math.log(first / violation) / math.log(first / self.settings.tol)
            note = f"violation {violation:.2g} in {n_active:,} variables"
            self.settings.progress.update(min(done, 0.99), note)


# ---- The precision of kernel values (coefficients and gradients are always float64)
#
# float32 is twice as fast, and its rounding cannot make a result wrong, since the stopping rule
# counts a bound on it. The choice is only about speed: a solve that float32 fails goes on in
# float64.

# A result that will be checked may use float32 while one coefficient's rounding is under this
# fraction of the gradient's spread, since SMO then still converges.
_FRACTION_OF_SPREAD = 0.05
# One that will not be checked needs that rounding under this fraction of the tolerance.
_FRACTION_OF_TOL = 0.1
# In a tiny problem, the rounding of all its coefficients can be estimated, as most are about 1 or
# at their bound. It must be under this fraction of the tolerance.
_TOTAL_FRACTION_OF_TOL = 0.25
# Gradients outside this range would underflow or overflow when SMO squares them in float32.
_MIN_SPREAD, _MAX_SPREAD = 1e-8, 1e10


def is_worth_checking(n_variables: float, settings: Settings) -> bool:
    """Return whether a doubtful float32 result is checked in float64, rather than solved again."""
    return n_variables >= settings.heuristics.float64_check_from


def needs_float64(
    engine: Engine,
    problem: DualProblem,
    settings: Settings,
    n_Cs: int = 1,
    pair_size: float | None = None,
    dual_sum: float | None = None,
) -> bool:
    """Return whether to start in float64.

    A compiled path of `n_Cs` values needs it, as the rounding of all its solves would add up. With
    a `pair_size`, `problem` stands for many problems of about that size, which should pass without
    a check: there are too many to check one by one. `dual_sum` is their typical Σ|b|, if an earlier
    fit has shown it.
    """
    if settings.polish or n_Cs > 1 or not (engine.has_float32 and settings.heuristics.float32):
        return True
    spread = np.abs(problem.linear).max(initial=0) or 1.0
    if not _MIN_SPREAD < spread < _MAX_SPREAD:
        return True
    row_scale = 1.0 if engine.row_scales is None else engine.row_scales[problem.rows].mean()
    error_bound = engine.error_bound(False) * row_scale**2
    bound = (problem.upper.sum() - problem.lower.sum()) / len(problem.rows)
    size = pair_size or len(problem.rows)
    tolerance = settings.tol * (1.0 if problem.unit == BY_MARGIN else problem.unit)

    if not is_worth_checking(size, settings):
        # Twice the typical sum covers the moves from there, and most of the other problems.
        total = 2 * dual_sum if dual_sum else size * min(bound, 1)
        if not total * error_bound < _TOTAL_FRACTION_OF_TOL * tolerance:
            return True
    elif pair_size is None:
        return not error_bound * bound < _FRACTION_OF_SPREAD * spread
    return not error_bound * bound < _FRACTION_OF_TOL * tolerance
