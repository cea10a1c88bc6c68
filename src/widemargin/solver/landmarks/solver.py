"""The solver of one output on landmarks, in the form that a batch of problems calls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from widemargin.solver.driver import solve
from widemargin.solver.landmarks.exact_first import solve_if_few_support_vectors
from widemargin.solver.landmarks.primal import Primal
from widemargin.solver.landmarks.stages import Task, refit, solve_on_landmarks
from widemargin.solver.problem import DualProblem, Settings, Solution


class LandmarkSolver:
    """Fits one output: exactly if that needs few enough support vectors, else on landmarks.

    Later calls, which pass that solution as `warm`, fit its folds in the same way.
    """

    def __init__(self, make_task: Callable[[DualProblem, Settings], Task]) -> None:
        self.make_task = make_task
        self.primal: Primal | None = None

    def __call__(self, problem: DualProblem, settings: Settings, warm: Solution | None) -> Solution:
        if warm is None:
            task = self.make_task(problem, settings)
            self.engine = task.engine
            if (solution := solve_if_few_support_vectors(task)) is not None:
                return solution
            self.primal = solve_on_landmarks(task)
            return _as_solution(self.primal, problem)
        if self.primal is None:
            return solve(self.engine, problem, settings, warm=warm)
        if not (problem.lower.any() and problem.upper.any()):  # The fold lacks a class.
            return warm
        fold = refit(self.primal, problem)
        values = fold.basis.values(problem.rows, fold.weights)
        return replace(warm, kernel_sums=values, bias=0.0, status=fold.status)


def _as_solution(primal: Primal, problem: DualProblem) -> Solution:
    """Return a function of landmarks as coefficients of the problem's variables."""
    rows, basis = problem.rows, primal.basis
    variable_of_row = np.empty(rows.max() + 1, np.intp)
    variable_of_row[rows] = np.arange(len(rows))
    coefficients = np.zeros(len(rows))
    coefficients[variable_of_row[basis.landmarks]] = basis.coefficients(primal.weights)
    if primal.problem is problem:
        values = -problem.linear - primal.variables.residual
    else:  # A limit ended the fit on a subsample.
        values = basis.values(rows, primal.weights)
    bias = float(primal.weights[0])
    vectors = coefficients, values - bias, np.zeros(len(rows))
    return Solution(rows, *vectors, bias, bias, 1.0, primal.gap, primal.steps, primal.status)
