"""A start from the primal, where the kernel matrix has a low rank and the rows are many.

A linear kernel has the rank of its columns, and a smooth kernel on two or three features has a
numerical rank of a few hundred. As many landmarks then span every function there is, so the fit on
landmarks is the exact problem. Each of its Newton steps moves thousands of variables, and a few
dozen steps do at any C.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.state import COEF, ERROR, NEG_GRAD, ROW_SCALE
from widemargin.engines import Engine
from widemargin.runtime import single_threaded_blas
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.budget import Budget
from widemargin.solver.landmarks.basis import JITTER, Basis
from widemargin.solver.landmarks.primal import Primal
from widemargin.solver.landmarks.stages import solve_on_basis
from widemargin.solver.problem import DualProblem, Route
from widemargin.solver.sampling import ProblemSubsampler
from widemargin.solver.start import feasible

# A step takes time by the rank's square and its cube. SMO is so quick on a linear kernel that the
# primal wins only up to the first rank. The second keeps the primal's matrices within 60 MB.
_HIGHEST_LINEAR_RANK = 150
_HIGHEST_RANK = 1000
# Landmarks are sought among batches of this many rows for each that there may be, and so many more.
_DRAWN_PER_RANK, _DRAWN_EXTRA = 2, 50
# The landmarks are complete once fewer than this share of a batch add to them.
_LEAST_NEW = 0.01
# A row within the span keeps a few times the jitter as its pivot. A landmark needs this many.
_LEAST_JITTERS = 50
# For a smooth kernel, a landmark's pivot times Σ|b| must reach this share of the margin. The bound
# on the gradient's error is then about a tenth of that, which leaves few rows in doubt.
_LEAST_EFFECT = 0.2
# A linear basis must reproduce a random function to this share of its range.
_SPANNED = 1e-5
# These relative duality gaps leave SMO little to do. On a linear kernel it would zigzag for long.
_LINEAR_GAP, _GAP = 1e-8, 1e-5
# The primal is used if it reaches this gap within so many steps.
_USEFUL_GAP, _MOST_STEPS = 1e-4, 100


def start_if_linear(variables: ActiveSet) -> bool:
    """Start a linear kernel from the primal if that pays, and return whether it did."""
    problem, budget = variables.problem, variables.budget
    rank, heuristics = budget.engine.rank, budget.heuristics
    fewest = max(heuristics.primal_start_from, heuristics.primal_rows_per_rank * rank)
    if rank > _HIGHEST_LINEAR_RANK or len(variables) < fewest:
        return False
    with single_threaded_blas():
        primal = _solve(problem, budget, int(rank) + 1, 0, _LINEAR_GAP)
        if primal is None or _neglected(primal) > _USEFUL_GAP * primal.objective():
            return False
    budget.routes.add(Route.PRIMAL_START)
    feasible.near_guess(variables, _coefficients(primal, problem))
    return True


def start_if_low_rank(variables: ActiveSet, n_support: int) -> bool:
    """Start from the primal if the rank is far below the support vectors that are expected.

    The gradient comes from the landmarks too, with a bound on its error. So no product of all rows
    and all support vectors is needed: the final check recomputes just the rows near the margin.
    """
    problem, budget = variables.problem, variables.budget
    heuristics = budget.heuristics
    if n_support < heuristics.low_rank_start_from or budget.engine.rank < np.inf:
        return False
    if not _is_positive_definite(budget.engine):
        return False
    highest_rank = min(n_support // heuristics.support_per_rank, _HIGHEST_RANK)
    total = n_support * float(np.mean(problem.upper - problem.lower))
    least_pivot = _LEAST_EFFECT * _unit(problem) / total
    with single_threaded_blas():
        primal = _solve(problem, budget, highest_rank, least_pivot, _GAP)
        if primal is None:
            return False
        basis, b = primal.basis, _coefficients(primal, problem)
        del primal  # Its vectors take as much memory as the solver's own.
        sums, errors = basis.approximate_product(problem.rows, b)
    budget.routes.add(Route.LOW_RANK_START)
    state = variables.state
    state[COEF] = b
    state[NEG_GRAD] = -sums - problem.linear
    state[ERROR] = errors / np.maximum(state[ROW_SCALE], np.finfo(float).tiny ** 0.5)
    variables.update_gradient(variables, feasible.restore(variables))
    return True


def _solve(
    problem: DualProblem, budget: Budget, highest_rank: int, least_pivot: float, gap: float
) -> Primal | None:
    """Return the solved primal, or None if it does not suit the problem."""
    if problem.fill or not (problem.upper.any() and problem.lower.any()):
        return None
    takes_part = problem.upper > problem.lower
    part = problem if takes_part.all() else problem.part(np.flatnonzero(takes_part))
    random = np.random.default_rng(0)
    basis = _spanning_basis(budget.engine, part.rows, highest_rank, least_pivot, random)
    if basis is None:
        return None
    settings = budget.settings.silent(tol=gap, max_steps=_MOST_STEPS)
    primal = Primal(basis, _unit(part), settings)
    solve_on_basis(primal, ProblemSubsampler(part, random))
    budget.effort += primal.effort
    return primal if primal.gap <= _USEFUL_GAP else None


def _unit(problem: DualProblem) -> float:
    """Return how much the function should vary: about 1 for classes, or the targets' spread."""
    return float(np.std(problem.linear)) or 1.0


def _coefficients(primal: Primal, problem: DualProblem) -> np.ndarray:
    coefficients = np.zeros(len(problem.rows))
    coefficients[problem.upper > problem.lower] = primal.variables.coefficients()
    return coefficients


def _spanning_basis(
    engine: Engine,
    rows: np.ndarray,
    highest_rank: int,
    least_pivot: float,
    random: np.random.Generator,
) -> Basis | None:
    """Return a basis that spans nearly all the rows, or None if that takes too many landmarks."""
    size = min(_DRAWN_PER_RANK * highest_rank + _DRAWN_EXTRA, _HIGHEST_RANK)
    least_pivot = max(least_pivot, _LEAST_JITTERS * JITTER * engine.magnitude)
    basis = Basis(engine, np.unique(random.choice(rows, size)), least_pivot)
    n_before = 0
    while len(basis) - n_before > _LEAST_NEW * size:
        if len(basis) > highest_rank:
            return None
        n_before = len(basis)
        basis.extend(np.unique(random.choice(rows, size)))
    return basis if engine.rank == np.inf or _spans_all(basis, rows, random) else None


def _spans_all(basis: Basis, rows: np.ndarray, random: np.random.Generator) -> bool:
    """Tell whether a linear basis reproduces a random function of all the rows.

    If not, some columns are rare. Few variables hold those, and they cut each Newton step short.
    """
    b = random.standard_normal(len(rows))
    b -= b.mean()
    function = basis.kernel_sums(rows, rows, b)
    residual = function - basis.values(rows, basis.feature_sums(rows, b))
    return bool(np.ptp(residual) < _SPANNED * np.ptp(function))


def _neglected(primal: Primal) -> float:
    """Return the part of ‖w‖² outside the basis, which loses columns far smaller than others."""
    rows, b = primal.variables.rows, primal.variables.coefficients()
    within = primal.feature_sums[1:]
    return float(b @ primal.basis.kernel_sums(rows, rows, b) - within @ within)


def _is_positive_definite(engine: Engine) -> bool:
    """The bound on the gradient's error holds only then, and only a kernel object can say so."""
    kernel = getattr(engine, "kernel", None)
    return not engine.remote and getattr(kernel, "is_positive_definite", False)
