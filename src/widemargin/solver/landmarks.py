"""The SVM problem in the primal, over the functions that some chosen rows span.

The rows are called landmarks, as in the Nyström method, and the model is also known as a
reduced-set SVM. The method follows Keerthi, Chapelle and DeCoste, "Building support vector machines
with reduced classifier complexity" (2006): landmarks are added greedily, between Newton steps.

`basis.py` makes the landmarks orthonormal, and `primal.py` minimises the objective over them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from widemargin.engines import Engine
from widemargin.runtime import checkpoint, single_threaded_blas
from widemargin.solver import cost_model
from widemargin.solver.basis import Basis
from widemargin.solver.batch import ProblemBatch
from widemargin.solver.driver import solve
from widemargin.solver.primal import (
    ROWS_PER_LANDMARK,
    Primal,
    Variables,
    fit_subsample,
    solve_on_basis,
)
from widemargin.solver.problem import BatchSolution, DualProblem, Settings, Solution, Status
from widemargin.solver.sampling import ProblemSubsampler, Subsampler, subsample_sizes


def solve_on_landmarks(
    engine: Engine,
    batch: ProblemBatch,
    settings: Settings,
    n_landmarks: int,
    unit: float,
    random: np.random.Generator,
) -> BatchSolution:
    """`solve_batch` for one problem and one C, with at most `n_landmarks` support vectors.

    The fit is exact if that needs few enough support vectors. The folds after the first are solved
    in the same way as the first, and on its landmarks.
    """
    problem = batch.problem(0, 0, 0)
    task = LandmarkTask(engine, problem, settings, n_landmarks, unit, random, batch.guess)
    primal = None
    if (model := solve_if_few_support_vectors(task)) is None:
        primal = grow_landmarks(task)
        model = _as_solution(primal, problem)

    n_folds = len(batch.fold_weights)
    solution = BatchSolution.unfinished(problem.rows, batch.starts, n_folds, 1)
    solution.put(0, 0, 0, model)
    solution.effort, solution.routes = model.effort, model.routes
    for fold in range(1, n_folds):
        problem = batch.problem(0, fold, 0)
        if settings.deadline.expired():
            solution.status[fold] = Status.MAX_TIME
        elif primal is None:
            solved = solve(engine, problem, settings.silent(polish=False), warm=model)
            solution.put(fold, 0, 0, solved)
        else:
            solution.put(fold, 0, 0, _solve_fold(primal, problem, model))
    return solution


def _solve_fold(primal: Primal, problem: DualProblem, model: Solution) -> Solution:
    """Return `model` with the decision values of one fold, solved on the same landmarks."""
    if not (problem.lower.any() and problem.upper.any()):  # The fold lacks a class.
        return model
    fold = Primal(primal.basis, primal.unit, primal.settings.silent())
    fold.weights = primal.weights
    with single_threaded_blas():
        fold.load(problem.part(np.flatnonzero(problem.upper > problem.lower)))
        fold.converge()
    values = fold.basis.values(problem.rows, fold.weights)
    return replace(model, kernel_sums=values, bias=0.0, status=fold.status)


def _as_solution(primal: Primal, problem: DualProblem) -> Solution:
    """Return a function of landmarks as coefficients of the problem's variables."""
    rows, basis = problem.rows, primal.basis
    variable_of_row = np.empty(rows.max() + 1, np.intp)
    variable_of_row[rows] = np.arange(len(rows))
    coefficients = np.zeros(len(rows))
    coefficients[variable_of_row[basis.landmarks]] = basis.coefficients(primal.weights)
    if primal.problem is problem:
        values = -problem.linear - primal.variables.residual
    else:  # A limit ended the fit on a subsample.
        values = basis.values(rows, primal.weights)
    bias = float(primal.weights[0])
    vectors = coefficients, values - bias, np.zeros(len(rows))
    return Solution(rows, *vectors, bias, bias, 1.0, primal.gap, primal.steps, primal.status)


# ---- Trying an exact fit first: if its support vectors are few, they are the best landmarks

# The first subsample has this many rows for each landmark, where noisy data already shows too many
# support vectors.
EXACT_ROWS_PER_LANDMARK = 4
MIN_EXACT_ROWS = 200
# The exact solver's tolerance is cut by this factor until the duality gap is met.
TIGHTENING = 10
# It is not cut below this fraction of `tol`, which float64 cannot resolve.
MIN_TOL_FRACTION = 1e-9


def solve_if_few_support_vectors(task: LandmarkTask) -> Solution | None:
    """Return the exact solution, or None as soon as a subsample has too many support vectors.

    The solution's `violation` is its relative duality gap, as for a fit on landmarks.
    """
    subsampler = ProblemSubsampler(task.problem, task.random)
    settings = replace(task.settings, tol=task.settings.tol * task.unit)
    if subsampler.n_rows <= task.n_landmarks:
        return _solve_whole(task, settings, may_give_up=False)
    settings = settings.silent(max_steps=math.inf)
    first = max(EXACT_ROWS_PER_LANDMARK * task.n_landmarks, MIN_EXACT_ROWS)
    for size in subsample_sizes(first, subsampler.n_rows):
        part = subsampler.take(size, reweighted=False)
        # An exact fit is given up once it has cost as much as a fit on landmarks would.
        settings.max_effort = cost_model.landmark_fit(task.engine, len(part.rows), task.n_landmarks)
        is_subsample = part is not task.problem
        if is_subsample and not _has_few_support_vectors(solve(task.engine, part, settings), task):
            return None
    return _solve_whole(task, settings, may_give_up=True)


def _solve_whole(task: LandmarkTask, settings: Settings, may_give_up: bool) -> Solution | None:
    """Tighten the exact solver's tolerance until the duality gap is within the task's."""
    tol = task.settings.tol
    solution = solve(task.engine, task.problem, settings, task.guess)
    while not may_give_up or _has_few_support_vectors(solution, task):
        solution.violation = _relative_gap(task.problem, solution, task.unit)
        if solution.violation <= tol:
            return replace(solution, status=Status.CONVERGED)
        if solution.status is not Status.CONVERGED:
            return solution
        settings.tol /= TIGHTENING
        if settings.tol < MIN_TOL_FRACTION * tol * task.unit:
            return replace(solution, status=Status.ROUNDING)
        solution = solve(task.engine, task.problem, settings, warm=solution)
    return None


def _has_few_support_vectors(solution: Solution, task: LandmarkTask) -> bool:
    finished = solution.status is Status.CONVERGED
    return finished and bool(np.count_nonzero(solution.coefficients) <= task.n_landmarks)


def _relative_gap(problem: DualProblem, solution: Solution, unit: float) -> float:
    residual = -problem.linear - solution.kernel_sums - solution.bias
    variables = Variables.of(problem, residual, solution.coefficients)
    with single_threaded_blas():
        objective = abs(solution.coefficients @ solution.kernel_sums) / 2 + variables.loss(unit)
        gap = variables.complementarity()
    return gap / max(objective, gap) if gap > 0 else 0.0


# ---- Growing the landmarks in stages
#
# Each stage's landmarks are chosen for what the last stage's function lacks. Early stages see a
# weighted subsample, which grows with them, so that few steps pass over all rows.

# At most this many landmarks, and this fraction of all, are drawn at random. The others are chosen.
FIRST_LANDMARKS = 32
FIRST_FRACTION = 0.25
# Each stage doubles the landmarks, but adds at most this many: choosing takes memory by the square.
MAX_NEW = 1000


@dataclass(frozen=True)
class LandmarkTask:
    """A problem whose coefficients sum to 0, to be solved on at most `n_landmarks` of its rows.

    `unit` is that of `Primal`, and `guess` holds each variable's coefficient in an earlier fit.
    """

    engine: Engine
    problem: DualProblem
    settings: Settings
    n_landmarks: int
    unit: float
    random: np.random.Generator
    guess: np.ndarray | None = None


def grow_landmarks(task: LandmarkTask) -> Primal:
    """Solve a task. If the rows of its guess are few enough, they are the first landmarks."""
    subsampler = ProblemSubsampler(task.problem, task.random)
    first, *sizes = _stage_sizes(min(task.n_landmarks, subsampler.n_rows))
    with single_threaded_blas():
        primal = _resume(task)
        if primal is None:
            primal = Primal(Basis(task.engine, subsampler.rows(first)), task.unit, task.settings)
        for size in sizes:
            have = len(primal.basis)
            if size <= have:
                continue
            task.settings.progress.update(have / sizes[-1] / 2, f"{have:,} landmarks")
            if not fit_subsample(primal, subsampler, ROWS_PER_LANDMARK * min(size, 2 * have)):
                return primal
            # After a stage that found few, the next may catch up, by at most two doublings.
            count = min(size - have, MAX_NEW, 4 * have)
            primal.basis.extend(choose_landmarks(primal, count, task.random))
        solve_on_basis(primal, subsampler)
    return primal


def _stage_sizes(n_landmarks: int) -> list[int]:
    sizes = [n_landmarks]
    while sizes[-1] > max(min(FIRST_LANDMARKS, FIRST_FRACTION * n_landmarks), 2):
        sizes.append(max(sizes[-1] // 2, sizes[-1] - MAX_NEW, 2))
    return sizes[::-1]


def _resume(task: LandmarkTask) -> Primal | None:
    if task.guess is None:
        return None
    used = task.guess != 0
    rows, first = np.unique(task.problem.rows[used], return_index=True)
    if not 2 <= len(rows) <= task.n_landmarks:
        return None
    primal = Primal(Basis(task.engine, rows), task.unit, task.settings)
    primal.weights = primal.basis.feature_sums(rows, task.guess[used][first])
    primal.weights[0] = 0  # The first steps find the bias again.
    return primal


# ---- Choosing landmarks by how much of the objective's gradient each would capture
#
# Over all functions, the gradient is  f − Σ bᵢ k(rowᵢ, ·),  and an exact fit makes it 0. Candidates
# are drawn among the rows that have a coefficient. As in orthogonal least squares (Chen, Cowan and
# Grant, 1991), the one whose new direction takes the largest part of the gradient is chosen, the
# others are made orthogonal to it, and so on.

# This many candidates are drawn for each landmark, and at least as many as cost one Newton step.
CANDIDATES_PER_LANDMARK = 3
MIN_CANDIDATES = 256
# A landmark that gains less than this fraction of the tolerated gap would only slow prediction.
MIN_GAIN = 0.01


def choose_landmarks(primal: Primal, count: int, random: np.random.Generator) -> np.ndarray:
    """Return up to `count` rows that are worth adding to the basis of `primal`."""
    basis = primal.basis
    rows = primal.variables.rows
    b = primal.variables.coefficients()
    subsampler = Subsampler(np.abs(b) * ~np.isin(rows, basis.landmarks), random)
    drawn = subsampler.take(max(CANDIDATES_PER_LANDMARK * count, MIN_CANDIDATES))
    candidates = np.unique(rows[drawn])
    if len(candidates) == 0:
        return candidates
    projections, schur = basis.project(candidates)
    sums = basis.kernel_sums(np.append(candidates, basis.landmarks[0]), rows, b)
    slopes = sums[:-1] - sums[-1] - primal.feature_sums @ projections
    min_gain = MIN_GAIN * primal.settings.tol * primal.objective()
    return candidates[_best_pivots(schur, slopes, count, basis.min_pivot, min_gain)]


def _best_pivots(
    schur: np.ndarray, slopes: np.ndarray, count: int, min_pivot: float, min_gain: float
) -> list[int]:
    """Run a Cholesky factorisation that pivots on the largest gain, slope² / (2 pivot)."""
    pivots = schur.diagonal().copy()
    factor = np.empty((count, len(slopes)))
    chosen = []
    for step in range(count):
        checkpoint()
        usable = pivots > min_pivot
        gains = np.divide(slopes**2, 2 * pivots, out=np.zeros(len(pivots)), where=usable)
        best = int(gains.argmax())
        if gains[best] <= min_gain:
            break
        column = np.append(schur[best, :best], schur[best:, best])
        length = pivots[best] ** 0.5
        factor[step] = (column - factor[:step, best] @ factor[:step]) / length
        slopes = slopes - factor[step] * (slopes[best] / length)
        pivots -= factor[step] ** 2
        pivots[best] = 0
        chosen.append(best)
    return chosen
