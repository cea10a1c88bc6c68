"""What each piece of work costs, in estimated nanoseconds on one core. A sum of these is *effort*.

Every decision of the solver rests on effort, and never on a clock or the number of threads, so a
fit repeats bit for bit. The figures need only be right within a factor of two. The cost of kernel
values is the engine's to say.
"""

from __future__ import annotations

import numpy as np

from widemargin.engines import Engine, tiler_of

# The Python around one round of SMO takes this long.
ROUND = 40e3
# The Python of shrinking an active set and merging it back takes this long.
SHRINKING = 4 * ROUND
# Compiled code cannot see Ctrl-C or the deadline, so no call of it is given more than this to do.
LONGEST_CALL = 1e8
# Reading a stored kernel value from memory takes this long.
READ = 0.3
# Copying a stored kernel value into a Gram block takes this long.
COPY = 0.6
# The Python around one Newton step on landmarks takes this long.
PRIMAL_STEP = 3e5


def smo_step(n_variables: int, float64: bool) -> float:
    """A step makes two passes over the variables, and a large block comes from a slower cache."""
    words = n_variables * (2 if float64 else 1)
    return 100 + words * (0.25 + words / 10_000)


def newton_step(engine: Engine, n_active: int, n_free: int) -> float:
    """A step builds and factorises the free variables' block, and updates the gradient."""
    algebra = 5 * ROUND + 8 * n_free**2 + n_free**3 / 100
    return algebra + engine.cost(n_active + n_free, n_free, True)


def merge(n_variables: int) -> float:
    """Taking a shrunk active set back copies the state a few times, besides the kernel values."""
    return ROUND + 20 * n_variables


def kernel_value(engine: Engine, float64: bool) -> float:
    """One value of a large block."""
    return engine.cost(1024, 1024, float64) / 1024**2


def kernel_rows_needed(engine: Engine, sizes: np.ndarray) -> np.ndarray:
    """Guess how many rows of their Gram blocks small problems use. Wide sparse ones use all."""
    tiler = tiler_of(engine)
    return sizes if tiler and tiler.layout.n_rare else np.minimum(sizes, 60 + sizes / 8)


def small_problems(engine: Engine, sizes: np.ndarray, float64: bool, polish: bool) -> np.ndarray:
    """A small problem computes the kernel rows that it needs, and takes a few steps for each."""
    steps = (4 if polish else 2) * (100 + sizes / 4)
    return kernel_rows_needed(engine, sizes) * (steps + sizes * kernel_value(engine, float64))


def saved_by_class_blocks(engine: Engine, sizes: np.ndarray, float64: bool) -> float:
    """With stored class blocks, a pair computes a quarter of its values and copies them all."""
    value = kernel_value(engine, float64)
    return float(sizes @ (kernel_rows_needed(engine, sizes) * value - sizes * (value / 4 + COPY)))


def primal_pass(engine: Engine, n_variables: int, n_landmarks: int) -> float:
    """A step on landmarks evaluates its direction at each variable, and then searches along it."""
    return engine.cost(n_variables, n_landmarks, True) + 40 * n_variables


def primal_direction(n_landmarks: int) -> float:
    """Finding that direction factorises the Hessian, however few the variables are."""
    return 0.005 * n_landmarks**3 + PRIMAL_STEP


def landmark_fit(engine: Engine, n_variables: int, n_landmarks: int) -> float:
    """A whole fit on landmarks takes about twenty passes, its factorisations and its Python."""
    return 20 * engine.cost(n_variables, n_landmarks, True) + n_landmarks**3 + 1e7


def allowance(n_variables: int) -> float:
    """This is far beyond what any convex problem has needed, yet only seconds for a small one."""
    return 3e9 + 3e3 * n_variables**2
