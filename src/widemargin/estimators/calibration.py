"""Platt scaling of one pair of classes, on decision values of rows that were held out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from widemargin.compiled.platt import fit_sigmoid
from widemargin.engines import Engine
from widemargin.estimators.formulations import Output
from widemargin.solver import Problem, Settings, Solution, solve

N_FOLDS = 5  # as in LIBSVM


def assign_folds(members: list[np.ndarray], n_rows: int, random_state: Any) -> np.ndarray:
    """Deal each class's rows out to the folds at random."""
    random, folds = check_random_state(random_state), np.zeros(n_rows, np.intp)
    dealt = np.concatenate([random.permutation(rows) for rows in members])
    folds[dealt] = np.arange(len(dealt)) % N_FOLDS
    return folds


def held_out_decisions(
    engine: Engine,
    build: Callable[[np.ndarray], Problem],
    folds: np.ndarray,
    signs: np.ndarray,
    whole: Solution,
    settings: Settings,
) -> np.ndarray:
    """Refit without each fold, starting from the solution on all rows.

    `build` makes the problem from a mask of the rows that train.
    """
    decisions = np.zeros(len(folds))
    for fold in range(N_FOLDS):
        training = folds != fold
        if abs(balance := signs[training].sum()) == training.sum():  # one class, or none, is left
            decisions[~training] = np.sign(balance)
            continue
        problem = build(training)
        solution = solve(engine, problem, settings, known=whole)
        if solution.unit > 0:
            output = Output.of(problem, solution)
            decisions[~training] = output.sums[~training] + output.intercept
    return decisions


def sigmoid(
    decisions: np.ndarray, positive: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Return A and B. Targets are drawn in from 0 and 1, as if by one more row of each class."""
    n_positive, n_negative = weights[positive].sum(), weights[~positive].sum()
    targets = np.where(positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    return fit_sigmoid(decisions, targets, weights, math.log((n_negative + 1) / (n_positive + 1)))
