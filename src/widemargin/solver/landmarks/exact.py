"""Where an exact fit has few enough support vectors, they are the best landmarks there are."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from widemargin.engines import Engine
from widemargin.runtime import single_threaded_blas
from widemargin.solver.driver import solve
from widemargin.solver.landmarks.loss import Variables
from widemargin.solver.landmarks.subsamples import Subsamples
from widemargin.solver.problem import Problem, Settings, Solution, Status

FIRST_ROWS = 4  # per landmark: noisy data shows at this size that it has too many support vectors
FEWEST_ROWS = 200  # in a subsample, so that both classes are in it
GROWTH = 4
PATIENCE = 20  # passes over rows × landmarks: about what the landmark fit would cost
FINEST = 1e-9  # of the tolerance: float64 resolves no finer gap


def solve_if_sparse(
    engine: Engine,
    problem: Problem,
    settings: Settings,
    n_landmarks: int,
    unit: float,
    random: np.random.Generator,
    guess: np.ndarray | None = None,
) -> Solution | None:
    """Return the exact solution, or None as soon as a subsample has too many support vectors.

    The solution's `violation` is its relative duality gap, as for a fit on landmarks.
    """
    subsamples = Subsamples(problem, random)
    size, certain = max(FIRST_ROWS * n_landmarks, FEWEST_ROWS), subsamples.n_rows <= n_landmarks
    trial = replace(settings, tol=settings.tol * unit)
    if not certain:
        trial = replace(trial, max_steps=math.inf, watch=settings.watch.silent())
    while True:
        part, solution = subsamples.take(size, weighted=False), None
        if not certain:
            passes = PATIENCE * engine.cost(len(part.rows), n_landmarks, True)
            trial.max_effort = passes + n_landmarks**3 + 1e7
        while solution is None or (part is problem and solution.violation > settings.tol):
            start = guess if part is problem and solution is None else None
            solution = solve(engine, part, trial, start, solution)
            unfinished = solution.status is not Status.CONVERGED
            if not certain and (
                unfinished or np.count_nonzero(solution.coefficients) > n_landmarks
            ):
                return None
            solution.violation = _relative_gap(part, solution, unit)
            if solution.violation <= settings.tol:
                solution.status = Status.CONVERGED
            elif unfinished:
                return solution
            elif part is problem:
                trial.tol /= 10
                if trial.tol < FINEST * settings.tol * unit:
                    return replace(solution, status=Status.ROUNDING)
        if part is problem:
            return solution
        size *= GROWTH


def _relative_gap(problem: Problem, solution: Solution, unit: float) -> float:
    lower, coefficients = np.asarray(problem.lower), solution.coefficients
    residual = solution.pulls - solution.levels[0]
    variables = Variables.at_zero(problem.rows, lower, np.asarray(problem.upper), residual)
    variables.share = (coefficients - lower) / variables.span
    with single_threaded_blas():
        objective = abs(coefficients @ (solution.pulls + problem.linear)) / 2 + variables.loss(unit)
        slack = variables.slack()
    return slack / max(objective, slack) if slack > 0 else 0.0
