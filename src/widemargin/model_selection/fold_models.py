"""The models of one path of Cs, for some folds, as predictions on the rows of a study.

Throughout, `fold` is a row of `fold_weights`, and `c` is a position in `Cs`. Both kinds say
how many Cs they `reached` on every fold, at which of them all were `exact`, and their `effort`.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from widemargin.engines import Coefficients, Engine
from widemargin.estimators import formulations, pairs
from widemargin.estimators.formulations import PairBatches
from widemargin.estimators.weighted_rows import WeightedRows
from widemargin.runtime import parallel_map
from widemargin.solver import BatchSolution, ProblemBatch, Settings, Status, solve_batch


def _progress(solution: BatchSolution) -> tuple[int, np.ndarray]:
    """Return how many Cs every fold and problem reached, and at which all met the tolerance."""
    given_up = (solution.status == Status.MAX_TIME) | (solution.status == Status.MAX_EFFORT)
    reached = int(np.append(given_up.any(axis=(0, 2)), True).argmax())
    return reached, (solution.status == Status.CONVERGED).all(axis=(0, 2))


class RegressorModels:
    """Held-out rows are variables with both bounds at 0, so the solver has their predictions."""

    def __init__(
        self,
        engine: Engine,
        training: WeightedRows,
        fold_weights: np.ndarray,
        Cs: np.ndarray,
        epsilon: float,
        settings: Settings,
    ) -> None:
        self.rows = training.rows
        y, offset = training.centred_targets()
        problem = formulations.epsilon_svr(self.rows, y, epsilon)
        solution = solve_batch(engine, ProblemBatch.of(problem, fold_weights, Cs), settings)
        self.values = solution.decision_values()[..., ::2] + offset
        self.reached, self.exact = _progress(solution)
        self.effort = solution.effort

    def predict(self, fold: int, c: int, rows: np.ndarray) -> np.ndarray:
        return self.values[fold, c, np.searchsorted(self.rows, rows)]

    decide = predict


class _SolvedPairs:
    """What is kept of one batch's solution: little, since a search may have thousands of pairs.

    A *model* is one fold at one C, and models are numbered by fold and then by C.
    """

    def __init__(self, solution: BatchSolution, codes: np.ndarray, keep_decisions: bool) -> None:
        self.reached, self.exact = _progress(solution)
        self.effort = solution.effort
        rows, starts = solution.rows, solution.starts
        decisions = solution.decision_values().reshape(-1, len(rows))
        self.decisions = decisions if keep_decisions else np.empty(0)
        self.intercepts = solution.bias.reshape(len(decisions), -1)  # (models, pairs)
        if keep_decisions:
            return

        # These are the models and rows where a row's own class loses a pair.
        in_first_class = codes[rows] == codes[rows[starts[:-1]]].repeat(np.diff(starts))
        lost = np.flatnonzero(decisions * (2 * in_first_class - 1) <= 0)
        self.losses = lost // len(rows), rows[lost % len(rows)]

        support = np.flatnonzero(solution.coefficients != 0)
        cuts = len(rows) * np.arange(len(decisions))[:, None] + starts
        self.counts = np.diff(support.searchsorted(cuts))  # (models, pairs)
        self.rows = rows[support % len(rows)]
        self.coefficients = solution.coefficients.ravel()[support]


class ClassifierModels:
    """A row whose own class wins all its pairs is predicted right, whatever the other pairs say.

    The solver has the decision values for those pairs. Only the remaining rows need the other
    pairs' values, and so any kernel work.
    """

    def __init__(
        self,
        engine: Engine,
        training: WeightedRows,
        fold_weights: np.ndarray,
        Cs: np.ndarray,
        n_classes: int,
        settings: Settings,
    ) -> None:
        self.engine = engine
        self.codes = training.targets
        self.n_classes = n_classes
        self.n_pairs = n_classes * (n_classes - 1) // 2
        self.n_Cs = len(Cs)
        self.n_models = len(fold_weights) * len(Cs)
        members = pairs.class_members(training.rows, self.codes, n_classes)
        self.by_class = np.concatenate(members)
        self.position = np.zeros(len(self.codes), np.intp)
        self.position[self.by_class] = np.arange(len(self.by_class))

        pair_indices = np.arange(self.n_pairs)
        batches = PairBatches(formulations.c_svc, members, pair_indices, fold_weights, Cs)
        at_once = batches.plan_tasks(engine, settings)

        def solve(task: np.ndarray) -> _SolvedPairs:
            solution = solve_batch(engine, batches.batch(task), settings)
            return _SolvedPairs(solution, self.codes, keep_decisions=n_classes == 2)

        self.tasks = batches.tasks
        self.parts = parallel_map(solve, self.tasks, at_once)
        self.reached = min(part.reached for part in self.parts)
        self.exact = np.logical_and.reduce([part.exact for part in self.parts])
        self.effort = sum(part.effort for part in self.parts)

    def predict(self, fold: int, c: int, rows: np.ndarray) -> np.ndarray:
        if self.n_classes == 2:
            return pairs.vote(self.decide(fold, c, rows), 2)
        predicted = self.codes[rows]
        if len(unsure := np.flatnonzero(~self._unbeaten[fold * self.n_Cs + c, rows])):
            predicted[unsure] = pairs.vote(self.decide(fold, c, rows[unsure]), self.n_classes)
        return predicted

    def decide(self, fold: int, c: int, rows: np.ndarray) -> np.ndarray:
        """Return the decision values, of shape (pairs, rows)."""
        model = fold * self.n_Cs + c
        if self.n_classes == 2:
            return self.parts[0].decisions[model, self.position[rows]][None]
        everything, intercepts = self._all_models
        indptr = everything.indptr[model * self.n_pairs : (model + 1) * self.n_pairs + 1]
        span = slice(indptr[0], indptr[-1])
        is_support = np.zeros(len(self.by_class), bool)
        is_support[everything.indices[span]] = True
        indices = (np.cumsum(is_support) - 1)[everything.indices[span]]
        own = Coefficients(indptr - indptr[0], indices, everything.data[span])
        sums = self.engine.matmat(rows, self.by_class[is_support], own)
        return sums.T + intercepts[model, :, None]

    @cached_property
    def _unbeaten(self) -> np.ndarray:
        unbeaten = np.ones((self.n_models, len(self.codes)), bool)
        for part in self.parts:
            unbeaten[part.losses] = False
        return unbeaten

    @cached_property
    def _all_models(self) -> tuple[Coefficients, np.ndarray]:
        """The coefficients of `by_class`, with a column for each model and pair; the intercepts."""
        counts = np.empty((self.n_models, self.n_pairs), np.intp)
        intercepts = np.empty(counts.shape)
        for task, part in zip(self.tasks, self.parts, strict=True):
            counts[:, task] = part.counts
            intercepts[:, task] = part.intercepts
        indptr = np.append(0, np.cumsum(counts))
        indices, data = np.empty(indptr[-1], np.intp), np.empty(indptr[-1])
        for task, part in zip(self.tasks, self.parts, strict=True):
            ends = indptr[1:].reshape(counts.shape)[:, task].ravel()
            places = (ends - part.counts.cumsum()).repeat(part.counts.ravel())
            places += np.arange(len(places))
            indices[places] = self.position[part.rows]
            data[places] = part.coefficients
        return Coefficients(indptr, indices, data), intercepts
