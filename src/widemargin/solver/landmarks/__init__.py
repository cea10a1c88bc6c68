"""The one problem, restricted to the functions that a limited number of landmarks span."""

from widemargin.solver.landmarks.stages import refit, solve_on_landmarks
from widemargin.solver.landmarks.task import Task

__all__ = ["Task", "refit", "solve_on_landmarks"]
