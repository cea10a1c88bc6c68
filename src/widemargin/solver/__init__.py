"""The dual problem and its solver. Start reading at `problem.py`, and then `driver.py`.

The solver sees neither labels nor data, only an engine that gives kernel values.
"""

from widemargin.compiled.kkt import BY_MARGIN
from widemargin.solver.batch import ProblemBatch, solve_batch
from widemargin.solver.budget import needs_float64
from widemargin.solver.driver import solve, solve_hard_margin
from widemargin.solver.gram import problems_at_once
from widemargin.solver.pair_plan import PairPlan
from widemargin.solver.problem import (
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
    "Status",
    "needs_float64",
    "problems_at_once",
    "solve",
    "solve_batch",
    "solve_hard_margin",
]
