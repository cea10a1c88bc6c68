"""What a fit on landmarks is asked to do."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from widemargin.engines import Engine
from widemargin.solver.problem import Problem, Settings


@dataclass(frozen=True)
class Task:
    """A problem whose coefficients sum to 0, to be solved on at most `n_landmarks` of its rows."""

    engine: Engine
    problem: Problem
    settings: Settings
    n_landmarks: int
    unit: float  # how much the function should vary: 1 for a margin, or the spread of the targets
    random: np.random.Generator
    guess: np.ndarray | None = None  # each variable's coefficient in an earlier function
