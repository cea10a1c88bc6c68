"""Platt scaling of one pair of classes, on decision values of rows that were held out."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from widemargin.compiled.platt import fit_sigmoid
from widemargin.engines import Engine
from widemargin.estimators.formulations import Output
from widemargin.estimators.sample import Sample
from widemargin.runtime import parallel_map
from widemargin.solver import Problem, Settings, Solution, Status, quick_refit, solve

N_FOLDS = 5  # as in LIBSVM

# From the weights that train to the decision value of every row.
Refit = Callable[[np.ndarray], tuple[np.ndarray | float, Status]]


def deal_folds(sample: Sample, random_state: Any) -> np.ndarray:
    """Return the weight that each fold holds of each distinct row, of shape (folds, n_rows).

    Each class's rows are dealt at random, and copies one by one. Were they held out together, data
    with few distinct rows would train each fold on the opposite of what it then predicts.
    """
    dealt = check_random_state(random_state).permutation(sample.own_weights.nonzero()[0])
    dealt = dealt[np.argsort(sample.targets[dealt], kind="stable")]
    shares = np.zeros((N_FOLDS, len(sample.targets)))
    shares[np.arange(len(dealt)) % N_FOLDS, dealt] = sample.own_weights[dealt]
    return np.array([sample.merge(share) for share in shares])


def exact_refit(
    engine: Engine, build: Callable[[np.ndarray], Problem], whole: Solution, settings: Settings
) -> Refit:
    """Refit from the solution on all rows. `build` makes a problem from the weights that train."""
    settings = replace(settings, polish=False, watch=settings.watch.silent())

    quick = cache(lambda: quick_refit(engine, build(np.ones(len(whole.pulls))), whole, settings))

    def refit(weights: np.ndarray) -> tuple[np.ndarray | float, Status]:
        problem = build(weights)
        if quickly := quick():
            return quickly(problem), Status.CONVERGED
        solution = solve(engine, problem, settings, known=whole)
        if solution.unit <= 0:
            return 0.0, solution.status
        output = Output.of(problem, solution)
        return output.sums + output.intercept, solution.status

    return refit


def held_out_decisions(
    refit: Refit, shares: np.ndarray, signs: np.ndarray, status: Status, at_once: int
) -> tuple[np.ndarray, Status]:
    """Refit without each fold.

    Returns each fold's decision values, shaped like `shares`, and `status` unless a limit cut a
    fold short.
    """
    decisions = np.zeros(shares.shape)

    def hold_out(fold: int) -> Status:
        weights = shares[np.arange(N_FOLDS) != fold].sum(axis=0)
        left = signs[weights > 0]
        if abs(left.sum()) == len(left):  # one class, or none
            decisions[fold], ended = np.sign(left.sum()), status
        else:
            decisions[fold], ended = refit(weights)
        return ended

    for ended in parallel_map(hold_out, range(N_FOLDS), at_once):
        if ended in (Status.MAX_ITER, Status.MAX_TIME):
            status = ended
    return decisions, status


def sigmoid(decisions: np.ndarray, positive: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Return A and B. Targets are drawn in from 0 and 1, as if by one more row of each class.

    `decisions` and `counts` have one line for each fold.
    """
    held = counts.nonzero()
    decisions, positive, counts = decisions[held], positive[held[1]], counts[held]
    counts /= min(counts.mean(), 1)  # weights that sum to 1 must not drown in those two rows
    n_positive, n_negative = counts[positive].sum(), counts[~positive].sum()
    targets = np.where(positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    return fit_sigmoid(decisions, targets, counts, math.log((n_negative + 1) / (n_positive + 1)))
