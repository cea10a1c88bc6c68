"""The dual problem and its solver. Start reading at `problem.py`, and then `driver.py`.

The solver sees neither labels nor data, only an engine that gives kernel values.
"""

from widemargin.solver.batch import ProblemBatch, Solver, solve_batch
from widemargin.solver.driver import solve
from widemargin.solver.gram import problems_at_once
from widemargin.solver.hard_margin import solve_hard_margin
from widemargin.solver.pair_plan import PairPlan
from widemargin.solver.precision import needs_float64
from widemargin.solver.problem import (
    BY_MARGIN,
    CUT_SHORT,
    BatchSolution,
    DualProblem,
    Route,
    Settings,
    Solution,
    Status,
)

__all__ = [
    "BY_MARGIN",
    "CUT_SHORT",
    "BatchSolution",
    "DualProblem",
    "PairPlan",
    "ProblemBatch",
    "Route",
    "Settings",
    "Solution",
    "Solver",
    "Status",
    "needs_float64",
    "problems_at_once",
    "solve",
    "solve_batch",
    "solve_hard_margin",
]
