"""One dual problem and its solution. The solver sees neither labels nor the data."""

from widemargin.solver.blocks import solves_at_once
from widemargin.solver.driver import solve
from widemargin.solver.paths import quick_refit, solve_paths
from widemargin.solver.problem import Problem, Settings, Solution, Status

__all__ = [
    "Problem",
    "Settings",
    "Solution",
    "Status",
    "quick_refit",
    "solve",
    "solve_paths",
    "solves_at_once",
]
