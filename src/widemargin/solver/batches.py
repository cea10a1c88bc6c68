"""Many tiny problems at once: each takes less time than a call of `solve` spends in Python."""

from __future__ import annotations

import numpy as np

from widemargin.compiled.batches import solve_each
from widemargin.engines import Engine
from widemargin.solver.blocks import workspace
from widemargin.solver.driver import AIM, POLISHED
from widemargin.solver.problem import Problem, Settings

TINY = 400  # variables: a larger problem gains more from float32 than it loses to Python
STEPS = 30  # per variable: a problem that needs more is better off with Newton steps


def solve_batch(
    engine: Engine, problem: Problem, starts: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray] | None:
    """Solve, in float64, the problems that lie between the `starts` of `problem`'s variables.

    Each has one group with a sum of 0, and variables of both signs. Returns the state, and for each
    problem its level, violation and steps; the violation is infinite if it is left to `solve`.
    Returns None if the engine cannot compute lines in compiled code.
    """
    largest = int(np.diff(starts).max())
    if (shared := engine.shared_square(problem.rows, largest)) is None:
        return None
    state, results = problem.state(engine.sizes), np.empty((len(starts) - 1, 4))
    aim = min(POLISHED if settings.polish else np.inf, AIM * settings.tol)
    room = workspace(largest, np.float64, whole=True)
    solve_each(shared, state, starts, np.arange(starts[-1]), aim, STEPS, *room, results)
    gaps, levels, masses, steps = results.T
    violations = np.maximum(gaps, 0) + 2 * engine.rounding(True) * masses
    violations[~((gaps <= aim) & (violations <= settings.tol))] = np.inf
    return state, np.column_stack([levels, violations, steps])
