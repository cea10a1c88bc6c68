"""Where an exact fit has few enough support vectors, they are the best landmarks there are."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from widemargin.runtime import single_threaded_blas
from widemargin.solver import cost_model
from widemargin.solver.driver import solve
from widemargin.solver.landmarks.loss import Variables
from widemargin.solver.landmarks.stages import Task
from widemargin.solver.problem import DualProblem, Settings, Solution, Status
from widemargin.solver.sampling import ProblemSubsampler

# The first subsample has this many rows for each landmark, where noisy data already shows too many
# support vectors. It has at least the second number, and each later one grows by the third.
ROWS_PER_LANDMARK = 4
FEWEST_ROWS = 200
GROWTH = 4
# The exact solver's tolerance is cut by this factor until the duality gap is met, but not below
# the second share of it, which float64 cannot resolve.
TIGHTENING = 10
FINEST = 1e-9


def solve_if_few_support_vectors(task: Task) -> Solution | None:
    """Return the exact solution, or None as soon as a subsample has too many support vectors.

    The solution's `violation` is its relative duality gap, as for a fit on landmarks.
    """
    subsampler = ProblemSubsampler(task.problem, task.random)
    settings = replace(task.settings, tol=task.settings.tol * task.unit)
    if subsampler.n_rows <= task.n_landmarks:
        return _solve_whole(task, settings, may_give_up=False)
    settings = settings.silent(max_steps=math.inf)
    size = max(ROWS_PER_LANDMARK * task.n_landmarks, FEWEST_ROWS)
    while True:
        part = subsampler.take(size, reweighted=False)
        # An exact fit is given up once it has cost as much as a fit on landmarks would.
        settings.max_effort = cost_model.landmark_fit(task.engine, len(part.rows), task.n_landmarks)
        if part is task.problem:
            return _solve_whole(task, settings, may_give_up=True)
        if not _has_few_support_vectors(solve(task.engine, part, settings), task):
            return None
        size *= GROWTH


def _solve_whole(task: Task, settings: Settings, may_give_up: bool) -> Solution | None:
    """Tighten the exact solver's tolerance until the duality gap is within the task's."""
    tol = task.settings.tol
    solution = solve(task.engine, task.problem, settings, task.guess)
    while not may_give_up or _has_few_support_vectors(solution, task):
        solution.violation = _relative_gap(task.problem, solution, task.unit)
        if solution.violation <= tol:
            return replace(solution, status=Status.CONVERGED)
        if solution.status is not Status.CONVERGED:
            return solution
        settings.tol /= TIGHTENING
        if settings.tol < FINEST * tol * task.unit:
            return replace(solution, status=Status.ROUNDING)
        solution = solve(task.engine, task.problem, settings, warm=solution)
    return None


def _has_few_support_vectors(solution: Solution, task: Task) -> bool:
    finished = solution.status is Status.CONVERGED
    return finished and bool(np.count_nonzero(solution.coefficients) <= task.n_landmarks)


def _relative_gap(problem: DualProblem, solution: Solution, unit: float) -> float:
    residual = -problem.linear - solution.kernel_sums - solution.bias
    variables = Variables.of(problem, residual, solution.coefficients)
    with single_threaded_blas():
        objective = abs(solution.coefficients @ solution.kernel_sums) / 2 + variables.loss(unit)
        gap = variables.complementarity()
    return gap / max(objective, gap) if gap > 0 else 0.0
