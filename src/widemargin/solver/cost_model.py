"""What each piece of work costs, in estimated nanoseconds on one core. A sum of these is *effort*.

Every decision of the solver is based on effort, and never on a clock or the number of threads, so a
fit repeats bit for bit. The figures need only be right within a factor of two. The engine estimates
the cost of kernel values.
"""

from __future__ import annotations

import numpy as np

from widemargin.engines import Engine, tiler_of

# The Python overhead of one round of SMO.
ROUND = 40e3
# The Python overhead of shrinking an active set and merging it back.
SHRINKING = 4 * ROUND
# Compiled code cannot see Ctrl-C or the deadline, so no call of it is given more work than this.
MAX_CALL_COST = 1e8
# Reading one stored kernel value from memory.
READ = 0.3
# Copying one stored kernel value into a Gram block.
COPY = 0.6
# The Python overhead of one Newton step on landmarks.
PRIMAL_STEP = 3e5


def smo_step(n_variables: int, float64: bool) -> float:
    """One SMO step: two passes over the variables, from a slower cache for a large block."""
    words = n_variables * (2 if float64 else 1)
    return 100 + words * (0.25 + words / 10_000)


def newton_step(engine: Engine, n_active: int, n_free: int) -> float:
    """One Newton step: building and factorising the free block, and updating the gradient."""
    algebra = 5 * ROUND + 8 * n_free**2 + n_free**3 / 100
    return algebra + engine.cost(n_active + n_free, n_free, True)


def merge(n_variables: int) -> float:
    """Merging a shrunk active set: a few copies of the state, without the kernel values."""
    return ROUND + 20 * n_variables


def kernel_value(engine: Engine, float64: bool) -> float:
    """One kernel value of a large block."""
    return engine.cost(1024, 1024, float64) / 1024**2


def kernel_rows_needed(engine: Engine, sizes: np.ndarray) -> np.ndarray:
    """Guess how many rows of their Gram blocks small problems use. Wide sparse ones use all."""
    tiler = tiler_of(engine)
    return sizes if tiler and tiler.layout.n_rare else np.minimum(sizes, 60 + sizes / 8)


def small_problems(engine: Engine, sizes: np.ndarray, float64: bool, polish: bool) -> np.ndarray:
    """Each small problem: the kernel rows that it needs, and a few steps for each."""
    steps = (4 if polish else 2) * (100 + sizes / 4)
    return kernel_rows_needed(engine, sizes) * (steps + sizes * kernel_value(engine, float64))


def saved_by_class_blocks(engine: Engine, sizes: np.ndarray, float64: bool) -> float:
    """The saving if each pair computes only a quarter of its values, and copies them all."""
    value = kernel_value(engine, float64)
    return float(sizes @ (kernel_rows_needed(engine, sizes) * value - sizes * (value / 4 + COPY)))


def primal_pass(engine: Engine, n_variables: int, n_landmarks: int) -> float:
    """One pass on landmarks: evaluating a direction at each variable, and a line search."""
    return engine.cost(n_variables, n_landmarks, True) + 40 * n_variables


def primal_direction(n_landmarks: int) -> float:
    """One Newton direction on landmarks: factorising the Hessian."""
    return 0.005 * n_landmarks**3 + PRIMAL_STEP


def landmark_fit(engine: Engine, n_variables: int, n_landmarks: int) -> float:
    """A whole fit on landmarks: about twenty passes, the factorisations and the overhead."""
    return 20 * engine.cost(n_variables, n_landmarks, True) + n_landmarks**3 + 1e7


def allowance(n_variables: int) -> float:
    """The effort at which a solve counts as stalled: far more than any convex problem needed."""
    return 3e9 + 3e3 * n_variables**2
