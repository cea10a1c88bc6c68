"""Platt scaling of each pair of classes, on the decision values of rows that were held out.

The folds are solved in the same batch as the model, which is their first row of weights.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from widemargin.compiled.pairs import fit_sigmoids
from widemargin.estimators.pairs import class_members, first_class_sign
from widemargin.estimators.weighted_rows import WeightedRows
from widemargin.solver import CUT_SHORT, BatchSolution

N_FOLDS = 5  # as in LIBSVM


class Folds:
    """The stratified folds on which Platt's sigmoids are fitted.

    Duplicate rows are assigned to folds one by one. If they were held out together,
    data with few distinct rows would train each fold on the opposite of what it then predicts.

    Attributes
    ----------
    weights : ndarray of shape (1 + N_FOLDS, n_rows)
        The training weights of the model itself, and then of each fold.
    """

    def __init__(
        self, training: WeightedRows, class_weights: np.ndarray, random_state: Any
    ) -> None:
        self.codes = codes = training.targets
        self.n_classes = len(class_weights)
        shuffled = check_random_state(random_state).permutation(
            training.unmerged_weights.nonzero()[0]
        )
        shuffled = np.concatenate(class_members(shuffled, codes, self.n_classes))
        in_fold = np.zeros((N_FOLDS, len(codes)))
        in_fold[np.arange(len(shuffled)) % N_FOLDS, shuffled] = training.unmerged_weights[shuffled]
        in_fold = np.array([training.merge(weights) for weights in in_fold])
        kept = np.einsum("fg,gi->fi", 1 - np.eye(N_FOLDS), in_fold)
        self.weights = np.vstack([training.weights, kept])
        # Class weights move the boundary, but do not change how often each class occurs.
        self.held_out = in_fold / np.where(class_weights > 0, class_weights, 1)[codes]
        self.has_class = np.array([np.bincount(codes, w, self.n_classes) > 0 for w in kept])

    def statuses(self, solution: BatchSolution) -> np.ndarray:
        """Return each pair's status: its model's, unless a limit cut one of its folds short."""
        statuses = solution.status[0, 0].copy()
        for status in CUT_SHORT:
            statuses[(solution.status[1:, 0] == status).any(axis=0)] = status
        return statuses

    def sigmoids(self, solution: BatchSolution) -> np.ndarray:
        """Return Platt's A and B, of shape (pairs, 2).

        A fold is unusable if a limit cut it short, if it lacks a class, or if it found no margin.
        The model's own decision values then stand in for the fold's.
        """
        rows, starts = solution.rows, solution.starts
        usable = np.isfinite(solution.violation[1:, 0])
        for end in starts[:-1], starts[1:] - 1:
            usable &= self.has_class[:, self.codes[rows[end]]]
        for status in CUT_SHORT:
            usable &= solution.status[1:, 0] != status

        decisions = solution.decision_values()[:, 0] * first_class_sign(self.n_classes)
        lengths = starts[1:] - starts[:-1]
        if not usable.all():
            decisions[1:] = np.where(usable.repeat(lengths, axis=1), decisions[1:], decisions[0])
        buffer, out = np.empty((3, N_FOLDS * lengths.max())), np.empty((len(lengths), 2))
        fit_sigmoids(decisions[1:], rows, starts, self.codes, self.held_out, buffer, out)
        return out
