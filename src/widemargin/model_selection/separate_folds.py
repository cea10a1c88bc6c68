"""Solve many small folds in one batch, although they differ in their targets or their features.

`fit_folds` needs a call for each permutation of the targets, and for each fold with its own
features, and for a hundred rows that call takes longer than the solver does. Here every output of
every fold is a problem of its own, with a variable for each row. Held-out rows, and those outside a
pair of classes, have both bounds at 0, so the solver returns every decision value.

Folds with their own features are *blocks* of one engine: row i of block b is its row b n + i.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from widemargin.engines import Engine
from widemargin.estimators import pairs
from widemargin.model_selection.datasets import FoldData
from widemargin.model_selection.fold_models import (
    FoldModels,
    TabulatedModels,
    is_leave_one_out,
    training_weights,
)
from widemargin.solver import PairPlan, ProblemBatch, Settings, needs_float64, solve_batch

# A block's kernel matrix is stored if this many problems use it. Otherwise each computes its own.
MIN_PROBLEMS_TO_STORE = 4


class SeparateFolds:
    """The problems of all the folds of some data sets, which have the same rows and classes.

    `blocks` has the block of each fold, and by default they all have the first.

    Attributes
    ----------
    coefficients : ndarray of shape (n_folds, n_Cs, n_outputs, n_rows)
        The dual coefficients of the last `fit`.
    """

    def __init__(
        self,
        datasets: Sequence[FoldData],
        estimator: Any,
        Cs: np.ndarray,
        blocks: np.ndarray | None = None,
    ) -> None:
        self._first = first = datasets[0]
        self._Cs = Cs
        self._n_folds = [len(dataset.splits) for dataset in datasets]
        targets = np.repeat([dataset.targets for dataset in datasets], self._n_folds, axis=0)
        weights = [each for dataset in datasets for each in training_weights(dataset, estimator)]
        self._are_alike = len(datasets) == 1 and is_leave_one_out(np.array(weights))
        blocks = np.zeros(len(targets), np.intp) if blocks is None else blocks
        self._blocks = blocks.repeat(first.n_outputs)
        if first.n_classes:
            one, other = pairs.class_pairs(first.n_classes)[:, :, None]
            signs = (targets[:, None] == one) * 1.0 - (targets[:, None] == other)
            self._offset, y = 0.0, pairs.first_class_sign(first.n_classes) * signs
        else:
            self._offset = float(np.median(first.targets))  # It would only cost digits.
            y = targets - self._offset
        rows = first.n_rows * self._blocks[:, None] + np.arange(first.n_rows)
        problems = estimator._problem(rows.ravel(), y.ravel())
        self._per_row = 1 + problems.twins
        self._problems = problems.scaled(
            np.repeat(weights, first.n_outputs, 0).repeat(self._per_row)
        )

    def fit(self, engine: Engine, settings: Settings) -> list[FoldModels]:
        """Return the models of each data set."""
        n_rows, n_problems, n_Cs = self._first.n_rows, len(self._blocks), len(self._Cs)
        length = self._per_row * n_rows
        plan, as_pairs = self._plan(engine, settings, length)
        values, coefficients = np.empty((2, n_Cs, n_problems, n_rows))
        statuses = np.empty((n_Cs, n_problems), np.intp)
        guess = self._first_fold(engine, settings, length) if self._are_alike else None
        # The plan's tasks limit the values between classes that it stores, and here there are none.
        for task in plan.tasks if plan and not plan.stores_blocks else [np.arange(n_problems)]:
            problems = self._problems.part(slice(task[0] * length, (task[-1] + 1) * length))
            starts, weights = length * np.arange(len(task) + 1), np.ones((1, engine.n_rows))
            near = None if guess is None else guess[task % len(guess)].ravel()
            batch = ProblemBatch(
                problems, starts, weights, self._Cs, near, plan=plan, pairs=as_pairs[task]
            )
            solution = solve_batch(engine, batch, settings)
            shape = n_Cs, len(task), n_rows, self._per_row
            with np.errstate(divide="ignore", invalid="ignore"):  # A margin of 0 has its status.
                values[:, task] = solution.decision_values().reshape(shape)[..., 0] + self._offset
                sums = solution.coefficients.reshape(shape).sum(axis=-1)
                coefficients[:, task] = sums / solution.margin[0, :, :, None]
            statuses[:, task] = solution.status[0]

        by_fold = n_Cs, -1, self._first.n_outputs
        values = values.reshape(*by_fold, n_rows).swapaxes(0, 1)
        self.coefficients = coefficients.reshape(*by_fold, n_rows).swapaxes(0, 1)
        ends = statuses.reshape(by_fold).swapaxes(0, 1)
        spans = (slice(*span) for span in pairwise(accumulate(self._n_folds, initial=0)))
        return [TabulatedModels(values[s], self._first.n_classes, ends[s]) for s in spans]

    def _first_fold(self, engine: Engine, settings: Settings, length: int) -> np.ndarray:
        """Return the first fold's solution for each output. In leave-one-out, all lie near it."""
        weights, solutions = np.ones((1, engine.n_rows)), []
        for k in range(self._first.n_outputs):
            problem = self._problems.part(slice(k * length, (k + 1) * length))
            batch = ProblemBatch.of(problem, weights, self._Cs[:1])
            solutions.append(solve_batch(engine, batch, settings).coefficients[0, 0])
        return np.array(solutions)

    def _plan(
        self, engine: Engine, settings: Settings, length: int
    ) -> tuple[PairPlan | None, np.ndarray]:
        """Describe each problem to the solver as a pair of classes: its block, and an empty one."""
        n_blocks, n_rows = int(self._blocks.max()) + 1, self._first.n_rows
        as_pairs = np.column_stack([self._blocks, np.full_like(self._blocks, n_blocks)])
        if len(as_pairs) == 1:
            return None, as_pairs
        members = np.arange(n_blocks * n_rows).repeat(self._per_row).reshape(n_blocks, length)
        typical = self._problems.part(slice(length)).scaled(self._Cs[0])
        float64 = needs_float64(engine, typical, settings, len(self._Cs), length)
        if len(as_pairs) < MIN_PROBLEMS_TO_STORE * n_blocks:
            heuristics = replace(settings.heuristics, class_blocks_from=math.inf)
            settings = replace(settings, heuristics=heuristics)
        return PairPlan(
            engine, [*members, members[0, :0]], as_pairs, settings, float64, 1
        ), as_pairs
