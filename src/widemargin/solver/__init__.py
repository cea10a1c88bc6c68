"""One dual problem and its solution. The solver sees neither labels nor the data."""

from widemargin.solver.batches import SMALL_LONE, Batch, Solutions
from widemargin.solver.driver import solve
from widemargin.solver.problem import CUT_SHORT, Problem, Settings, Solution, Status
from widemargin.solver.smo_rounds import solves_at_once
from widemargin.solver.squares import largest_small

__all__ = [
    "CUT_SHORT",
    "SMALL_LONE",
    "Batch",
    "Problem",
    "Settings",
    "Solution",
    "Solutions",
    "Status",
    "largest_small",
    "solve",
    "solves_at_once",
]
