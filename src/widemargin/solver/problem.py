"""The one problem that every formulation reduces to:

    minimise    ½ b'Kb + p'b
    subject to  lower ≤ b ≤ upper,  and a fixed sum of b within each of one or two groups.

At the optimum, the free variables of a group share one value of the pull −(Kb + p): its *level*.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from widemargin.compiled.state import COEF, GROUP, LOWER, N_FIELDS, NEG_GRAD, ROW_SCALE, UPPER
from widemargin.runtime import Watch
from widemargin.solver import heuristics
from widemargin.solver.heuristics import Heuristics


@dataclass
class Problem:
    """A dual problem over rows of an engine's data.

    Each variable has a row, and variables that share a row are neighbours. A variable whose bounds
    are both 0 takes no part, but its pull is kept up to date: that is how a fold is held out.
    """

    rows: np.ndarray
    linear: np.ndarray | float  # p
    lower: np.ndarray | float
    upper: np.ndarray | float
    totals: tuple[float, ...] = (0.0,)
    group: np.ndarray | int = 0
    shared_rows: bool = False
    # The user's decision function is K b divided by this, or with None by half the distance
    # between the two biases. Tolerances are meant on that function.
    unit: float | None = 1.0

    def state(self, sizes: np.ndarray | None) -> np.ndarray:
        """Return the state with every coefficient at 0, given the engine's `sizes`."""
        state = np.zeros((N_FIELDS, len(self.rows)))
        state[NEG_GRAD] -= self.linear
        state[ROW_SCALE] = 1 if sizes is None else sizes[self.rows]
        state[LOWER], state[UPPER], state[GROUP] = self.lower, self.upper, self.group
        return state


class Status(Enum):
    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    MAX_TIME = "max_time"
    ROUNDING = "rounding"  # float64 cannot resolve the tolerance
    STALLED = "stalled"  # a generous allowance of work ran out


CUT_SHORT = Status.MAX_ITER, Status.MAX_TIME  # by a limit that the user set


@dataclass
class Settings:
    """How far to solve, and within which limits."""

    tol: float = 1e-3
    cache_bytes: float = 200 * 2**20
    max_steps: float = math.inf
    max_effort: float = math.inf  # estimated nanoseconds: counts work, and reads no clock
    polish: bool = False  # go on to near machine precision, where that is quick
    watch: Watch = field(default_factory=Watch)
    heuristics: Heuristics = field(default_factory=heuristics.current)


@dataclass
class Solution:
    """Where the solver ended."""

    state: np.ndarray
    biases: Sequence[float] = ()
    top: float = math.inf  # bounds the pull of each variable of the first group that can rise
    unit: float = 1.0
    violation: float = math.inf  # bounds the float64 gap, on the user's scale
    steps: int = 0
    effort: float = 0.0
    status: Status = Status.STALLED

    @property
    def coefficients(self) -> np.ndarray:
        return self.state[COEF]

    @property
    def neg_grad(self) -> np.ndarray:
        return self.state[NEG_GRAD]
