"""What one solve has spent, and what it may still spend.

Every decision of the solver rests on counted work, never on a clock or the number of threads, so a
fit repeats bit for bit. The *effort* is that count, in estimated nanoseconds on one core.
"""

from __future__ import annotations

import math

import numpy as np

from widemargin.engines import Engine
from widemargin.runtime import checkpoint
from widemargin.solver.problem import Problem, Settings, Status

ROUND_COST = 40e3  # ns of Python around each block
SINGLE_FROM = 400  # variables: with fewer, the float64 check costs as much as float32 saves
SINGLE_NOISE = 0.05  # float32 serves while one variable's error is under this share of the neg_grad


class Budget:
    """The engine and limits of one solve, the precision that it works in, and its counts."""

    def __init__(self, engine: Engine, problem: Problem, settings: Settings) -> None:
        self.engine, self.settings = engine, settings
        self.steps, self.effort, self.first_gap = 0, 0.0, 0.0
        self.stepping = 0.0  # effort since the last Newton step that another might have spared
        # Far beyond what any convex problem has needed, yet seconds for a small one.
        self.allowance = min(settings.max_effort, 3e9 + 3e3 * len(problem.rows) ** 2)
        self.resolution = engine.rounding(True)
        self.float64 = settings.polish or not engine.has_float32 or len(problem.rows) < SINGLE_FROM
        if not self.float64:
            spread = np.abs(problem.linear).max() or 1.0
            size = 1 if engine.sizes is None else engine.sizes[problem.rows].mean()
            noise = engine.rounding(False) * np.mean(problem.upper - problem.lower) * size**2
            self.float64 = not (noise < SINGLE_NOISE * spread and 1e-8 < spread < 1e10)

    def cost(self, n_rows: int, n_centres: int) -> float:
        """Estimate a product's effort in the current precision."""
        return self.engine.cost(n_rows, n_centres, self.float64)

    def spent(self) -> Status | None:
        """Return the limit that has been reached, if any."""
        checkpoint()
        if self.steps >= self.settings.max_steps:
            return Status.MAX_ITER
        if self.settings.watch.expired():
            return Status.MAX_TIME
        return Status.STALLED if self.effort > self.allowance else None

    def show(self, gap: float, n_variables: int) -> None:
        """Report the gap's way down to the tolerance, on a logarithmic scale."""
        if self.settings.watch.label and gap > 0:
            self.first_gap = max(self.first_gap, gap, 2 * self.settings.tol)
            done = math.log(self.first_gap / gap) / math.log(self.first_gap / self.settings.tol)
            self.settings.watch.show(min(done, 0.99), f"gap {gap:.2g} in {n_variables:,} variables")
