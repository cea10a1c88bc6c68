"""The one problem that every formulation reduces to, and its solution.

    minimise    ½ b'Kb + p'b
    subject to  lower ≤ b ≤ upper,  and a fixed sum of b within each of one or two groups.

The coefficients b are signed: in LIBSVM's notation they are y α. At the optimum, the free variables
of a group share one value of the negative gradient −(Kb + p), which is the group's *bias*.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from enum import IntEnum, StrEnum
from typing import Any

import numpy as np

from widemargin.runtime import Deadline, ProgressBar
from widemargin.solver import heuristics
from widemargin.solver.heuristics import Heuristics


@dataclass
class DualProblem:
    """A dual problem. Its arrays have an item for each variable.

    Each variable has one bound at 0. If both are 0, it takes no part, but its gradient is still
    kept up to date: that is how a fold is held out and predicted at once.
    """

    rows: np.ndarray  # of the engine's data
    linear: np.ndarray  # p
    lower: np.ndarray
    upper: np.ndarray
    # With two groups, the variables that can be negative are the second, as in LIBSVM's ν solver.
    n_groups: int = 1
    # The sums are as large as this fraction of the bounds; two groups' sums are opposite.
    fill: float = 0.0
    twins: bool = False  # whether two neighbouring variables may share a row, as in regression
    unit: float = 1.0  # `tol` is meant in this unit of the gradient, or BY_MARGIN

    def scaled(self, factors: np.ndarray | float) -> DualProblem:
        """Return the problem with its bounds, and so its sums, multiplied by `factors`."""
        return self._with(self.rows, self.linear, self.lower * factors, self.upper * factors)

    def part(self, variables: np.ndarray | slice) -> DualProblem:
        """Return the problem on some of its variables."""
        arrays = self.rows, self.linear, self.lower, self.upper
        return self._with(*(array[variables] for array in arrays))

    def _with(self, *arrays: np.ndarray) -> DualProblem:
        rows, linear, lower, upper = arrays
        return DualProblem(
            rows, linear, lower, upper, self.n_groups, self.fill, self.twins, self.unit
        )


@dataclass
class Settings:
    """The tolerance and the limits of a solve."""

    tol: float = 1e-3
    cache_bytes: float = 200 * 2**20
    max_steps: float = math.inf
    max_effort: float = math.inf  # in the nanoseconds of `cost_model`
    polish: bool = False  # whether to go on to nearly machine precision, where that is quick
    deadline: Deadline = field(default_factory=Deadline)
    progress: ProgressBar = field(default_factory=ProgressBar)
    heuristics: Heuristics = field(default_factory=heuristics.current)

    def silent(self, **changes: Any) -> Settings:
        """Return a copy without the progress bar, for one part of the work."""
        return replace(self, progress=ProgressBar(), **changes)


class Status(IntEnum):
    """The reason why the solver stopped on a problem."""

    UNFINISHED = 0  # the compiled loop has left the problem for the driver
    CONVERGED = 1
    MAX_ITER = 2
    MAX_TIME = 3
    MAX_EFFORT = 4
    ROUNDING = 5  # float64 cannot resolve the tolerance
    STALLED = 6  # far more work was done than any solvable problem has needed
    UNBOUNDED = 7  # C is infinite, and no function makes no errors


# These statuses come from a limit that the caller set.
CUT_SHORT = Status.MAX_ITER, Status.MAX_TIME, Status.MAX_EFFORT


class Route(StrEnum):
    """The optional parts of the solver, which `docs/solver.md` draws. A solution lists its own."""

    BATCH = "batch"
    CLASS_BLOCKS = "stored class blocks"
    PRIMAL_START = "primal start"
    LOW_RANK_START = "low-rank start"
    SUBSAMPLE_START = "subsample start"
    WARM_START = "warm start"
    WHOLE_SET = "whole active set"
    KERNEL_CACHE = "kernel cache"
    WORKING_SETS = "working sets"
    NEIGHBOURHOODS = "neighbourhoods"
    SHRINKING = "shrinking"
    NEWTON = "Newton steps"
    FLOAT32 = "float32"
    ROW_BOUNDS = "row bounds"
    FLOAT64_CHECK = "float64 check"
    POLISH = "polish"


@dataclass
class Solution:
    """The result of one problem. Its decision function is (`kernel_sums` + `bias`) / `margin`."""

    # These have an item for each variable.
    rows: np.ndarray
    coefficients: np.ndarray  # b
    kernel_sums: np.ndarray  # K b
    errors: np.ndarray  # bounds on the rounding errors of K b, per unit of the row's scale

    bias: float
    highest_bias: float  # the highest optimal bias, which puts every free variable inside
    margin: float  # 1, unless the problem's unit is BY_MARGIN
    violation: float  # an upper bound on the float64 violation, in the problem's unit
    steps: int
    status: Status
    effort: float = 0.0
    routes: frozenset[Route] = frozenset()


_PER_VARIABLE = "coefficients", "kernel_sums", "errors"
_PER_PROBLEM = "bias", "highest_bias", "margin", "violation", "steps", "status"


@dataclass
class BatchSolution:
    """The results of a batch of problems, as arrays. `Solution` describes the fields."""

    rows: np.ndarray  # of the problems' variables, which lie end to end
    starts: np.ndarray  # where each problem's variables start, and the last one's end
    # These have the shape (n_folds, n_Cs, n_variables).
    coefficients: np.ndarray
    kernel_sums: np.ndarray
    errors: np.ndarray
    # These have the shape (n_folds, n_Cs, n_problems).
    bias: np.ndarray
    highest_bias: np.ndarray
    margin: np.ndarray
    violation: np.ndarray
    steps: np.ndarray
    status: np.ndarray
    # These cover all the problems.
    effort: float = 0.0
    routes: frozenset[Route] = frozenset()

    @classmethod
    def unfinished(
        cls, rows: np.ndarray, starts: np.ndarray, n_folds: int, n_Cs: int
    ) -> BatchSolution:
        """Return the solution before any work, with every coefficient at 0."""
        coefficients, kernel_sums, errors = np.zeros((3, n_folds, n_Cs, len(rows)))
        shape = n_folds, n_Cs, len(starts) - 1
        bias, highest_bias, violation = np.zeros((3, *shape))
        steps, status = np.zeros((2, *shape), np.intp)
        numbers = bias, highest_bias, np.ones(shape), violation, steps, status
        return cls(rows, starts, coefficients, kernel_sums, errors, *numbers)

    def get(self, fold: int, c: int, k: int) -> Solution:
        """Return the solution of problem k, for one fold and one position in the Cs."""
        span = slice(*self.starts[k : k + 2])
        fields = {name: getattr(self, name)[fold, c, span] for name in _PER_VARIABLE}
        fields |= {name: getattr(self, name).item(fold, c, k) for name in _PER_PROBLEM}
        fields["status"] = Status(fields["status"])
        return Solution(self.rows[span], **fields)

    def put(self, fold: int, c: int, k: int, solved: Solution) -> None:
        """Store the solution of problem k, for one fold and one position in the Cs."""
        for name in _PER_VARIABLE:
            getattr(self, name)[fold, c, slice(*self.starts[k : k + 2])] = getattr(solved, name)
        for name in _PER_PROBLEM:
            getattr(self, name)[fold, c, k] = getattr(solved, name)

    def decision_values(self) -> np.ndarray:
        """Return the decision function at each variable's row, in the shape of `kernel_sums`."""
        lengths = self.starts[1:] - self.starts[:-1]
        values = self.kernel_sums + self.bias.repeat(lengths, axis=-1)
        return values if (self.margin == 1).all() else values / self.margin.repeat(lengths, axis=-1)


# ---- Twins: the two variables of one row in regression, which are adjacent in every array
#
# Kernel values belong to rows, so each is computed once for both twins.


def starts_a_row(rows: np.ndarray) -> np.ndarray:
    """Return whether each variable is the first of their row, given each variable's row."""
    is_first = np.ones(len(rows), bool)
    is_first[1:] = rows[1:] != rows[:-1]
    return is_first


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """Return each row once, and an index that gives every variable its row's item."""
    is_first = starts_a_row(rows)
    if is_first.all():
        return rows, slice(None)
    return rows[is_first], is_first.cumsum() - 1


def merge_twins(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add up the weights of a row's two variables, and drop the rows of weight 0."""
    starts = np.flatnonzero(starts_a_row(rows))
    if len(starts) < len(rows):
        rows = rows[starts]
        weights = np.add.reduceat(weights, starts)
    kept = np.flatnonzero(weights)
    return rows[kept], weights[kept]
