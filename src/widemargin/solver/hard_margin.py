"""An infinite C, reached by raising a finite one until no coefficient is at its bound."""

from __future__ import annotations

import numpy as np

from widemargin.engines import Engine
from widemargin.solver.driver import solve
from widemargin.solver.problem import CUT_SHORT, DualProblem, Settings, Solution, Status

# C starts here, in units of the largest kernel value's inverse, which suffices for a wide margin.
_FIRST_C = 100
# It grows by this factor, which keeps the solves few and each a good start for the next.
_GROWTH = 30
# Past this, float64 has no digit left for the margin.
_LAST_C = 1e15


def solve_hard_margin(
    engine: Engine,
    problem: DualProblem,
    settings: Settings,
    guess: np.ndarray | None = None,
    warm: Solution | None = None,
) -> Solution | None:
    """`solve` with the non-zero bounds made infinite. Return None if there is no solution."""
    magnitude = engine.magnitude or 1
    C = _FIRST_C / magnitude
    while True:
        bounded = problem.scaled(C)
        solution = solve(engine, bounded, settings, guess, warm)
        limits = bounded.upper - bounded.lower
        at_bound = (np.abs(solution.coefficients) >= limits) & (limits > 0)
        if solution.status in CUT_SHORT or not at_bound.any():
            return solution
        if solution.status is not Status.CONVERGED or C * magnitude > _LAST_C:
            return None
        C *= _GROWTH
        guess, warm = None, solution
