"""Where a solve begins: at feasible coefficients, with their gradient."""

from __future__ import annotations

import numpy as np

from widemargin.compiled.kkt import BY_MARGIN, KKT
from widemargin.compiled.state import (
    COEF,
    ERROR,
    GROUP,
    LOWER,
    NEG_GRAD,
    ROW_SCALE,
    UPPER,
    group_total,
    make_feasible,
    rescale,
)
from widemargin.engines import Engine
from widemargin.runtime import single_threaded_blas
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.basis import JITTER, Basis
from widemargin.solver.budget import Budget
from widemargin.solver.primal import Primal, solve_on_basis
from widemargin.solver.problem import DualProblem, Route, Solution, Status
from widemargin.solver.sampling import ProblemSubsampler, golden_keys
from widemargin.solver.stopping import AIM, Goal, Minimise


def start(
    variables: ActiveSet, guess: np.ndarray | None, warm: Solution | None, minimise: Minimise
) -> None:
    """Move `variables` from zero to the best available start."""
    budget = variables.budget
    if warm is not None and warm.status is Status.UNFINISHED:
        resume(variables, warm)
    elif guess is not None:
        budget.routes.add(Route.WARM_START)
        near_guess(variables, guess)
    elif start_if_linear(variables):
        return
    elif warm is not None:
        budget.routes.add(Route.WARM_START)
        near_solution(variables, warm)
    elif (coarse := _draw_subsample(variables)) is not None:
        start(coarse, None, None, minimise)
        _start_from_subsample(coarse, variables, minimise)
    else:
        near_zero(variables)


# ---- Feasible starts near given coefficients


def near_zero(variables: ActiveSet) -> None:
    """Fill as few variables as the sums need."""
    if variables.problem.fill:
        variables.apply_changes(restore_feasibility(variables))


def near_guess(variables: ActiveSet, guess: np.ndarray) -> None:
    """Start near the best multiple of `guess`."""
    state = variables.state
    right_sign = guess * (state[LOWER] + state[UPPER]) > 0
    state[COEF] = np.where(right_sign, guess, 0)
    variables.apply_changes(state[COEF])
    _rescale_and_restore(variables)


def near_solution(variables: ActiveSet, warm: Solution) -> None:
    """Start near the best multiple of a solution, whose gradient costs no kernel value."""
    _copy(variables, warm)
    _rescale_and_restore(variables)


def resume(variables: ActiveSet, unfinished: Solution) -> None:
    """Resume exactly where the compiled loop left the same problem."""
    _copy(variables, unfinished)
    variables.budget.steps = unfinished.steps


def restore_feasibility(variables: ActiveSet) -> np.ndarray:
    """Make the coefficients feasible, and return their changes. The gradient stays as it was.

    The variables that the gradient favours most move first.
    """
    state, n_groups = variables.state, variables.problem.n_groups
    total, before, changes = _total(variables), state[COEF].copy(), np.empty(len(variables))
    # Along a path of C the sums hold already, and sorting would take longer than all the rest.
    if not make_feasible(state, n_groups, total, variables.rows[:0], changes):
        order = np.argsort(-state[NEG_GRAD]) if state[NEG_GRAD].any() else scattered(len(variables))
        make_feasible(state, n_groups, total, order, changes)
    return state[COEF] - before


def scattered(count: int) -> np.ndarray:
    """Return an order whose first items are spread evenly, however the rows are sorted."""
    return np.argsort(golden_keys(np.arange(count)))


def _total(variables: ActiveSet) -> float:
    return group_total(variables.state, variables.problem.n_groups, variables.problem.fill)


def _copy(variables: ActiveSet, solution: Solution) -> None:
    variables.state[COEF] = solution.coefficients
    variables.state[NEG_GRAD] = -solution.kernel_sums - variables.problem.linear
    variables.state[ERROR] = solution.errors
    variables.has_moved = True


def _rescale_and_restore(variables: ActiveSet) -> None:
    rescale(variables.state, variables.problem.linear, _total(variables))
    variables.apply_changes(restore_feasibility(variables))


# ---- The subsample start
#
# From zero, an easy problem computes each row's kernel against each support vector about three
# times before shrinking takes effect. The model of a subsample already tells which rows lie far
# from the margin. The others are solved alone, and the far ones are looked at once, when that is
# done.

# The subsample has one row in this many, so that solving it costs a few percent of the whole.
_RATIO = 8
# It is solved to this fraction of the gradient's spread, since its model is no more accurate.
_COARSE_VIOLATION = 0.1
# The first active set is solved to this many times the subsample's violation. The rows that it
# leaves out would undo anything finer.
_FIRST_VIOLATION = 5.0
# The subsample's free variables are those within its own error of the margin. The fraction of
# undecided variables is this multiple of their fraction, clipped to a range.
_UNDECIDED_PER_FREE, _MIN_UNDECIDED, _MAX_UNDECIDED = 2, 0.02, 0.2
# Where most support vectors are free, it is instead a multiple of the fraction inside the margin.
_UNDECIDED_PER_INSIDE, _MIN_INSIDE = 1.1, 0.1
# Of this fraction of the variables nearest the margin, those that start at a bound are active too.
_NEAR = 0.3
# A subsample's model is uninformative if nearly all its support vectors are free (`_ALL_FREE`) and
# they are a large fraction of its rows (`_CROWDED`).
_ALL_FREE, _CROWDED = 0.9, 0.2
# With a kernel cache no value is computed twice, so this start is needless if the support vectors
# will fit. That is assumed, with no subsample, if the cache holds this fraction of the variables.
_AMPLE_CACHE = 1 / 3
# Otherwise the cache must hold this many times the subsample's support vectors.
_SUPPORT_GROWTH = 4


def _draw_subsample(variables: ActiveSet) -> ActiveSet | None:
    """Return the problem on a weighted subsample, if it is worth solving first."""
    problem, budget = variables.problem, variables.budget
    if len(variables) < budget.heuristics.subsample_start_from:
        return None
    if (cache := variables.usable_cache) and cache.fits(_AMPLE_CACHE * len(variables)):
        return None
    sampler = ProblemSubsampler(problem, balanced=False)
    sample = sampler.take(sampler.n_rows // _RATIO)
    has_both_groups = problem.n_groups == 1 or (sample.lower.any() and sample.upper.any())
    return ActiveSet.at_zero(sample, budget) if len(sample.rows) and has_both_groups else None


def _start_from_subsample(coarse: ActiveSet, variables: ActiveSet, minimise: Minimise) -> None:
    """Solve `coarse` roughly, and then those of `variables` that its model leaves undecided."""
    budget, state = variables.budget, variables.state
    kkt = minimise(coarse, Goal(_COARSE_VIOLATION * _spread(coarse)))
    n_support = max(int(np.count_nonzero(coarse.state[COEF])), 1)
    if start_if_low_rank(variables, _RATIO * n_support):
        return
    cache = variables.usable_cache
    fits_cache = cache is not None and cache.fits_or_gives_up(_SUPPORT_GROWTH * n_support)
    if fits_cache or kkt.n_free > _ALL_FREE * n_support > _ALL_FREE * _CROWDED * len(coarse):
        near_zero(variables)
        return
    budget.routes.add(Route.SUBSAMPLE_START)

    # The coarse model's gradient stands in for a moment, to place the variables.
    variables.update_gradient(coarse, coarse.state[COEF])
    active = _place(variables, kkt, kkt.n_free / n_support, kkt.n_free / len(coarse))
    state[NEG_GRAD] = -variables.problem.linear
    state[ERROR] = 0

    pending = state[COEF].copy()
    subset = variables.subset(active)
    subset.update_gradient(variables, pending)
    subset.has_moved = False
    target = max(AIM * budget.settings.tol * kkt.unit, _FIRST_VIOLATION * kkt.violation)
    minimise(subset, Goal(target))
    variables.merge(subset, pending)


def _place(
    variables: ActiveSet, kkt: KKT, free_of_support: float, free_of_all: float
) -> np.ndarray:
    """Put the undecided variables at 0 and the others at a bound. Return those that are active."""
    state = variables.state
    excess = state[NEG_GRAD] - np.take(kkt.biases, state[GROUP].astype(np.intp))
    if free_of_support > variables.budget.heuristics.mostly_free:
        distance = np.where(state[UPPER] > 0, -excess, excess)  # it is negative inside the margin
        fraction = max(_UNDECIDED_PER_INSIDE * float(np.mean(distance < 0)), _MIN_INSIDE)
    else:
        distance = np.abs(excess)
        fraction = min(max(_UNDECIDED_PER_FREE * free_of_all, _MIN_UNDECIDED), _MAX_UNDECIDED)
    distance /= variables.mobilities
    ranks = [min(int(part * len(variables)), len(variables) - 1) for part in (fraction, _NEAR)]
    undecided, near = distance <= np.partition(distance, ranks)[ranks, None]
    state[COEF] = np.where(undecided, 0, np.where(excess > 0, state[UPPER], state[LOWER]))
    near &= state[COEF] != 0
    moved = restore_feasibility(variables) != 0
    return np.flatnonzero(undecided | near | moved)


def _spread(coarse: ActiveSet) -> float:
    """Guess how much the gradient will vary at the optimum."""
    problem = coarse.problem
    if problem.linear.any():
        return 2 * float(np.std(problem.linear))
    kkt = coarse.measure()
    size = kkt.margin if problem.unit == BY_MARGIN else abs(kkt.bias)
    return 0.1 * size + coarse.budget.settings.tol


# ---- The primal start, for many rows and a kernel matrix of low rank
#
# A linear kernel has the rank of its columns, and a smooth kernel on two or three features has a
# numerical rank of a few hundred. As many landmarks then span every function there is, so the fit
# on landmarks is the exact problem. Each of its Newton steps moves thousands of variables, and a
# few dozen steps do at any C.

# A step's time grows with the rank. SMO is so quick on a linear kernel that it wins beyond this.
_MAX_LINEAR_RANK = 150
# For other kernels, this rank keeps the primal's matrices within 60 MB.
_MAX_RANK = 1000
# Landmarks are sought in random batches, whose size grows with the maximum rank.
_DRAWN_PER_RANK, _DRAWN_EXTRA = 2, 50
# The landmarks are complete once fewer than this fraction of a batch add to them.
_MIN_NEW = 0.01
# A row within the span keeps a few times the jitter as its pivot. A landmark needs this many.
_MIN_JITTERS = 50
# For a smooth kernel, a landmark's pivot times Σ|b| must reach this fraction of the margin. The
# bound on the gradient's error is then about a tenth of that, which leaves few rows in doubt.
_MIN_EFFECT = 0.2
# A linear basis must reproduce a random function to this fraction of its range.
_SPANNED = 1e-5
# These relative duality gaps leave SMO little to do. On a linear kernel it would zigzag for long.
_LINEAR_GAP, _GAP = 1e-8, 1e-5
# The primal is used if it reaches this gap within so many steps.
_USEFUL_GAP, _MAX_STEPS = 1e-4, 100


def start_if_linear(variables: ActiveSet) -> bool:
    """Start a linear kernel from the primal if that pays, and return whether it did."""
    problem, budget = variables.problem, variables.budget
    rank, heuristics = budget.engine.rank, budget.heuristics
    min_size = max(heuristics.primal_start_from, heuristics.primal_rows_per_rank * rank)
    if rank > _MAX_LINEAR_RANK or len(variables) < min_size:
        return False
    with single_threaded_blas():
        primal = _solve_primal(problem, budget, int(rank) + 1, 0, _LINEAR_GAP)
        if primal is None or _neglected(primal) > _USEFUL_GAP * primal.objective():
            return False
    budget.routes.add(Route.PRIMAL_START)
    near_guess(variables, _coefficients(primal, problem))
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
    if not budget.engine.is_positive_definite:  # The bound on the error holds only then.
        return False
    max_rank = min(n_support // heuristics.support_per_rank, _MAX_RANK)
    total = n_support * float(np.mean(problem.upper - problem.lower))
    min_pivot = _MIN_EFFECT * _unit(problem) / total
    with single_threaded_blas():
        primal = _solve_primal(problem, budget, max_rank, min_pivot, _GAP)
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
    variables.update_gradient(variables, restore_feasibility(variables))
    return True


def _solve_primal(
    problem: DualProblem, budget: Budget, max_rank: int, min_pivot: float, gap: float
) -> Primal | None:
    """Return the solved primal, or None if it does not suit the problem."""
    if problem.fill or not (problem.upper.any() and problem.lower.any()):
        return None
    takes_part = problem.upper > problem.lower
    part = problem if takes_part.all() else problem.part(np.flatnonzero(takes_part))
    random = np.random.default_rng(0)
    basis = _spanning_basis(budget.engine, part.rows, max_rank, min_pivot, random)
    if basis is None:
        return None
    settings = budget.settings.silent(tol=gap, max_steps=_MAX_STEPS)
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
    max_rank: int,
    min_pivot: float,
    random: np.random.Generator,
) -> Basis | None:
    """Return a basis that spans nearly all the rows, or None if that takes too many landmarks."""
    size = min(_DRAWN_PER_RANK * max_rank + _DRAWN_EXTRA, _MAX_RANK)
    min_pivot = max(min_pivot, _MIN_JITTERS * JITTER * engine.magnitude)
    basis = Basis(engine, np.unique(random.choice(rows, size)), min_pivot)
    n_before = 0
    while len(basis) - n_before > _MIN_NEW * size:
        if len(basis) > max_rank:
            return None
        n_before = len(basis)
        basis.extend(np.unique(random.choice(rows, size)))
    return basis if engine.rank == np.inf or _spans_all(basis, rows, random) else None


def _spans_all(basis: Basis, rows: np.ndarray, random: np.random.Generator) -> bool:
    """Return whether a linear basis reproduces a random function of all the rows.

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
