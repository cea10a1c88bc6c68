"""What one solve has spent, and what it may still spend."""

from __future__ import annotations

import math

from widemargin.engines import Engine
from widemargin.runtime import checkpoint
from widemargin.solver import cost_model, precision
from widemargin.solver.problem import DualProblem, Route, Settings, Status


class Budget:
    """The engine and limits of one solve, the precision that it works in, and its counts."""

    def __init__(self, engine: Engine, problem: DualProblem, settings: Settings) -> None:
        self.engine = engine
        self.settings = settings
        self.heuristics = settings.heuristics
        self.allowance = cost_model.allowance(len(problem.rows))
        self.float64 = precision.needs_float64(engine, problem, settings)
        self.float64_error_bound = engine.error_bound(True)
        self.error_bound = engine.error_bound(self.float64)  # in the current precision
        self.steps = 0
        self.effort = 0.0
        self.smo_effort = 0.0  # since the last Newton step, and which another might have spared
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
        """Show the violation's way down to the tolerance, on a logarithmic scale."""
        if self.settings.progress.label and violation > 0:
            first = self._first_violation = max(self._first_violation, violation)
            done = math.log(first / violation) / math.log(first / self.settings.tol)
            note = f"violation {violation:.2g} in {n_active:,} variables"
            self.settings.progress.update(min(done, 0.99), note)
