"""Grow the landmarks in stages, each chosen for what the last stage's function lacks.

Early stages see a weighted subsample, which grows with them, so that few steps pass over all rows.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from widemargin.runtime import single_threaded_blas
from widemargin.solver.landmarks.basis import Basis
from widemargin.solver.landmarks.primal import Primal
from widemargin.solver.landmarks.selection import choose, draw
from widemargin.solver.landmarks.subsamples import Subsamples, part_of
from widemargin.solver.landmarks.task import Task
from widemargin.solver.problem import CUT_SHORT, Problem, Status

FIRST_LANDMARKS = 32  # at most; they are drawn at random
GROWTH = 2.0  # of the landmarks, from one stage to the next
MOST_NEW = 1000  # landmarks in one stage: choosing takes memory by the square of their number
ROWS_PER_LANDMARK = 64  # in a stage's subsample: with fewer, landmarks are chosen to fit its noise
FEWEST_ROWS = 4000  # a step on fewer costs little more than its Python
ROW_GROWTH = 4  # of the subsample, once the landmarks are complete
STAGE_TOL = 3e-3  # of the objective: a stage only has to show what is lacking


def solve_on_landmarks(task: Task) -> Primal:
    """Solve a task. If the rows of its guess are few enough, they are the first landmarks."""
    problem = task.problem
    settings = task.settings
    random = task.random
    subsamples = Subsamples(problem, random)
    sizes = [min(task.n_landmarks, subsamples.n_rows)]  # of the stages, from the last to the first
    while sizes[-1] > min(FIRST_LANDMARKS, max(sizes[0] // 4, 2)):
        sizes.append(max(int(sizes[-1] / GROWTH), sizes[-1] - MOST_NEW, 2))
    with single_threaded_blas():
        primal = _resume(task)
        if primal is None:
            first = np.unique(problem.rows[draw(subsamples.shares, sizes.pop(), random)])
            primal = Primal(Basis(task.engine, first), task.unit, settings)
        for size in reversed(sizes):
            if size > (have := len(primal.basis)):
                settings.watch.show(have / sizes[0] / 2, f"{have:,} landmarks")
                if not _approach(primal, subsamples, ROWS_PER_LANDMARK * min(size, 2 * have)):
                    return primal
                primal.basis.extend(choose(primal, min(size - have, MOST_NEW, 4 * have), random))
        settings.watch.show(0.5, f"{len(primal.basis):,} landmarks")
        solve_on_basis(primal, subsamples)
    return primal


def solve_on_basis(primal: Primal, subsamples: Subsamples) -> None:
    """Solve on the landmarks that `primal` has, by way of growing subsamples."""
    n_rows = max(ROWS_PER_LANDMARK * len(primal.basis), FEWEST_ROWS)
    while not subsamples.whole(n_rows):
        if not _approach(primal, subsamples, n_rows):
            return
        n_rows *= ROW_GROWTH
    primal.load(subsamples.problem)
    primal.converge()


def _approach(primal: Primal, subsamples: Subsamples, n_rows: int) -> bool:
    """Fit a subsample roughly, and return whether the limits allow going on."""
    primal.load(subsamples.take(max(n_rows, FEWEST_ROWS), weighted=True))
    primal.approach(STAGE_TOL)
    return primal.status not in CUT_SHORT


def refit(primal: Primal, problem: Problem) -> tuple[np.ndarray, Status]:
    """Solve another problem on the same landmarks, and return f at the row of each variable.

    A variable whose bounds are both 0 is held out.
    """
    settings = replace(primal.settings, watch=primal.settings.watch.silent())
    other = Primal(primal.basis, primal.unit, settings)
    other.point = primal.point
    with single_threaded_blas():
        other.load(part_of(problem, np.flatnonzero(problem.upper > problem.lower)))
        other.converge()
        return other.basis.values(problem.rows, other.point), other.status


def _resume(task: Task) -> Primal | None:
    guess = task.guess
    if guess is None:
        return None
    rows, first = np.unique(task.problem.rows[guess != 0], return_index=True)
    if not 2 <= len(rows) <= task.n_landmarks:
        return None
    primal = Primal(Basis(task.engine, rows), task.unit, task.settings)
    primal.point = primal.basis.feature_sums(rows, guess[guess != 0][first])
    primal.point[0] = 0  # the first steps find the intercept again
    return primal
