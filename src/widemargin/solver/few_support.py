"""Where an exact fit has few enough support vectors, they are the best landmarks there are."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from widemargin.runtime import single_threaded_blas
from widemargin.solver.driver import solve
from widemargin.solver.landmarks.loss import Variables
from widemargin.solver.landmarks.subsamples import Subsamples
from widemargin.solver.landmarks.task import Task
from widemargin.solver.problem import Problem, Settings, Solution, Status

FIRST_ROWS = 4  # per landmark: noisy data shows at this size that it has too many support vectors
FEWEST_ROWS = 200  # in a subsample, so that both classes are in it
GROWTH = 4
PATIENCE = 20  # passes over rows × landmarks: about what the landmark fit would cost
FINEST = 1e-9  # of the tolerance: float64 resolves no finer gap


def solve_if_sparse(task: Task) -> Solution | None:
    """Return the exact solution, or None as soon as a subsample has too many support vectors.

    The solution's `violation` is its relative duality gap, as for a fit on landmarks.
    """
    subsamples = Subsamples(task.problem, task.random)
    settings = replace(task.settings, tol=task.settings.tol * task.unit)
    if subsamples.n_rows <= task.n_landmarks:  # there cannot be too many
        return _solve_whole(task, settings, may_give_up=False)
    settings = replace(settings, max_steps=math.inf, watch=settings.watch.silent())
    size = max(FIRST_ROWS * task.n_landmarks, FEWEST_ROWS)
    while True:
        part = subsamples.take(size, weighted=False)
        passes = PATIENCE * task.engine.cost(len(part.rows), task.n_landmarks, True)
        settings.max_effort = passes + task.n_landmarks**3 + 1e7
        if part is task.problem:
            return _solve_whole(task, settings, may_give_up=True)
        if not _is_sparse(solve(task.engine, part, settings), task):
            return None
        size *= GROWTH


def _solve_whole(task: Task, settings: Settings, may_give_up: bool) -> Solution | None:
    """Tighten the exact solver's tolerance until the duality gap is within the task's."""
    tol = task.settings.tol
    solution = solve(task.engine, task.problem, settings, task.guess)
    while not may_give_up or _is_sparse(solution, task):
        solution.violation = _relative_gap(task.problem, solution, task.unit)
        if solution.violation <= tol:
            return replace(solution, status=Status.CONVERGED)
        if solution.status is not Status.CONVERGED:
            return solution
        settings.tol /= 10
        if settings.tol < FINEST * tol * task.unit:
            return replace(solution, status=Status.ROUNDING)
        solution = solve(task.engine, task.problem, settings, None, solution)
    return None


def _is_sparse(solution: Solution, task: Task) -> bool:
    finished = solution.status is Status.CONVERGED
    return finished and bool(np.count_nonzero(solution.coefficients) <= task.n_landmarks)


def _relative_gap(problem: Problem, solution: Solution, unit: float) -> float:
    lower = np.asarray(problem.lower)
    coefficients = solution.coefficients
    residual = -problem.linear - solution.kernel_sums - solution.bias
    variables = Variables.at_zero(problem.rows, lower, np.asarray(problem.upper), residual)
    variables.share = (coefficients - lower) / variables.span
    with single_threaded_blas():
        objective = abs(coefficients @ solution.kernel_sums) / 2 + variables.loss(unit)
        slack = variables.slack()
    return slack / max(objective, slack) if slack > 0 else 0.0
