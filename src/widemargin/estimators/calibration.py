"""Platt scaling of each pair of classes, on decision values of rows that were held out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from widemargin.compiled.platt import fit_sigmoids
from widemargin.engines import Engine
from widemargin.estimators.formulations import Output
from widemargin.estimators.pairs import class_members
from widemargin.estimators.sample import Sample
from widemargin.runtime import parallel_map
from widemargin.solver import CUT_SHORT, Problem, Settings, Solution, Status, solve

N_FOLDS = 5  # as in LIBSVM

# From the weights that train to the decision value of every row.
Refit = Callable[[np.ndarray], tuple[np.ndarray | float, Status]]


def exact_refit(
    engine: Engine, build: Callable[[np.ndarray], Problem], whole: Solution, settings: Settings
) -> Refit:
    """Refit from the solution on all rows. `build` makes a problem from the weights that train.

    A refit that a limit cuts short is worthless, so the solution on all rows stands in for it.
    """
    settings = replace(settings, polish=False, watch=settings.watch.silent())

    def refit(weights: np.ndarray) -> tuple[np.ndarray | float, Status]:
        problem = build(weights)
        solution = solve(engine, problem, settings, warm=whole)
        used = whole if solution.status in CUT_SHORT else solution
        if used.unit <= 0:
            return 0.0, solution.status
        output = Output.of(problem, used)
        return output.sums + output.intercept, solution.status

    return refit


class Folds:
    """The rows, dealt into folds. Sigmoids come as an array of A and B, of shape (pairs, 2).

    Each class's rows are dealt at random, and copies one by one. Were they held out together, data
    with few distinct rows would train each fold on the opposite of what it then predicts.
    """

    def __init__(self, sample: Sample, class_weights: np.ndarray, random_state: Any) -> None:
        self.codes = codes = sample.targets
        dealt = check_random_state(random_state).permutation(sample.own_weights.nonzero()[0])
        dealt = np.concatenate(class_members(dealt, codes, len(class_weights)))
        shares = np.zeros((N_FOLDS, len(codes)))
        shares[np.arange(len(dealt)) % N_FOLDS, dealt] = sample.own_weights[dealt]
        shares = np.array([sample.merge(share) for share in shares])
        self.training = np.einsum("fg,gi->fi", 1 - np.eye(N_FOLDS), shares)
        # Class weights move the boundary, but do not change how often each class occurs.
        self.held = shares / np.where(class_weights > 0, class_weights, 1)[codes]

    def calibrate(
        self, rows: np.ndarray, signs: np.ndarray, output: Output, refit: Refit, at_once: int
    ) -> np.ndarray:
        """Return one pair's sigmoid. If a limit cuts a fold short, `output` takes that status."""
        decisions = np.zeros((N_FOLDS, len(rows)))

        def hold_out(fold: int) -> None:
            weights = self.training[fold, rows]
            left = signs[weights > 0]
            if abs(left.sum()) == len(left):  # one class, or none
                decisions[fold] = np.sign(left.sum())
                return
            decisions[fold], status = refit(weights)
            if status in CUT_SHORT:
                output.status = status

        parallel_map(hold_out, range(N_FOLDS), at_once)
        return self.sigmoids(rows, np.array([0, len(rows)]), decisions * signs[0])

    def sigmoids(self, rows: np.ndarray, starts: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """Fit the pairs whose rows lie between `starts`. The first class is the positive one."""
        out, room = np.empty((len(starts) - 1, 2)), np.empty((3, N_FOLDS * np.diff(starts).max()))
        fit_sigmoids(decisions, rows, starts, self.codes, self.held, room, out)
        return out
