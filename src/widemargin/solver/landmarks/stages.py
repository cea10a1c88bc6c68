"""Grow the landmarks in stages, each chosen for what the last stage's function lacks.

Early stages see a weighted subsample, which grows with them, so that few steps pass over all rows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from widemargin.engines import Engine
from widemargin.runtime import single_threaded_blas
from widemargin.solver.landmarks.basis import Basis
from widemargin.solver.landmarks.primal import Primal
from widemargin.solver.landmarks.selection import choose_landmarks
from widemargin.solver.problem import CUT_SHORT, DualProblem, Settings
from widemargin.solver.sampling import ProblemSubsampler

# At most this many landmarks, and this share of all, are drawn at random. The others are chosen.
FIRST_LANDMARKS = 32
FIRST_SHARE = 0.25
# Each stage doubles the landmarks, but adds at most this many: choosing takes memory by the square.
MOST_NEW = 1000
# A stage's subsample has this many rows for each landmark. With fewer, they would fit its noise.
ROWS_PER_LANDMARK = 64
# A step on fewer rows than this costs little more than its Python.
FEWEST_ROWS = 4000
# Once the landmarks are complete, each subsample is this many times the last.
ROW_GROWTH = 4
# A stage is solved to this share of its objective, since it only has to show what is lacking.
STAGE_TOL = 3e-3


@dataclass(frozen=True)
class Task:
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


def solve_on_landmarks(task: Task) -> Primal:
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
            if not _approach(primal, subsampler, ROWS_PER_LANDMARK * min(size, 2 * have)):
                return primal
            # After a stage that found few, the next may catch up, by at most two doublings.
            count = min(size - have, MOST_NEW, 4 * have)
            primal.basis.extend(choose_landmarks(primal, count, task.random))
        solve_on_basis(primal, subsampler)
    return primal


def solve_on_basis(primal: Primal, subsampler: ProblemSubsampler) -> None:
    """Solve on the landmarks that `primal` has, by way of growing subsamples."""
    n_rows = max(ROWS_PER_LANDMARK * len(primal.basis), FEWEST_ROWS)
    while not subsampler.is_whole(n_rows):
        if not _approach(primal, subsampler, n_rows):
            return
        n_rows *= ROW_GROWTH
    problem = subsampler.problem
    del subsampler  # Its keys would add to the peak of memory, which comes next.
    primal.load(problem)
    primal.converge()


def refit(primal: Primal, problem: DualProblem) -> Primal:
    """Solve another problem on the same landmarks. Variables with both bounds 0 are held out."""
    other = Primal(primal.basis, primal.unit, primal.settings.silent())
    other.weights = primal.weights
    with single_threaded_blas():
        other.load(problem.part(np.flatnonzero(problem.upper > problem.lower)))
        other.converge()
    return other


def _stage_sizes(n_landmarks: int) -> list[int]:
    sizes = [n_landmarks]
    while sizes[-1] > max(min(FIRST_LANDMARKS, FIRST_SHARE * n_landmarks), 2):
        sizes.append(max(sizes[-1] // 2, sizes[-1] - MOST_NEW, 2))
    return sizes[::-1]


def _approach(primal: Primal, subsampler: ProblemSubsampler, n_rows: int) -> bool:
    """Fit a subsample roughly, and return whether the limits allow going on."""
    primal.load(subsampler.take(max(n_rows, FEWEST_ROWS)))
    primal.approach(STAGE_TOL)
    return primal.status not in CUT_SHORT


def _resume(task: Task) -> Primal | None:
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
