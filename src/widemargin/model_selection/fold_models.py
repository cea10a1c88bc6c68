"""Fit the models of all folds together, for one kernel and ascending values of C.

Every fold solves on the same rows, with its held-out rows at weight 0. So the folds share their
kernel values, and the held-out decision values are read from the solver's gradient, with no
prediction. Each C starts from the solution at the one before.

Throughout, `fold` is a position among the data set's splits, and `c` is a position in `Cs`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from widemargin.engines import Coefficients, Engine, stored_if_cheaper
from widemargin.estimators import diagnosis, large_columns, pairs
from widemargin.estimators.formulations import PairBatches
from widemargin.estimators.parameters import resolve_kernel
from widemargin.estimators.validation import class_weights
from widemargin.estimators.weighted_rows import WeightedRows
from widemargin.model_selection.datasets import Dataset
from widemargin.runtime import parallel_map
from widemargin.solver import BatchSolution, ProblemBatch, Settings, Status, solve_batch

# On so few rows, candidates have nearly equal scores. They are solved to machine precision, so that
# the choice among them does not depend on `tol`.
MAX_POLISHED_ROWS = 50
# From this many rows for each class, the pairs of classes share kernel values among themselves.
ROWS_PER_CLASS = 100


def fit_folds(
    dataset: Dataset,
    estimator: Any,
    Cs: np.ndarray,
    settings: Settings,
    engine: Engine | None = None,
) -> FoldModels:
    """Fit `estimator` to the training rows of each split, at each of the ascending `Cs`.

    Its gamma must be a number. A caller that has the kernel values already passes their `engine`.
    """
    engine = engine or make_engine(dataset, estimator, Cs[-1], settings)
    training = WeightedRows(engine, dataset.targets, None)
    weights = np.array([training.merge(each) for each in training_weights(dataset, estimator)])
    settings = replace(settings, polish=len(training.rows) <= MAX_POLISHED_ROWS)
    n_classes = 0 if dataset.classes is None else len(dataset.classes)
    if n_classes <= 2 or len(training.rows) < ROWS_PER_CLASS * n_classes:
        engine = stored_if_cheaper(engine, settings.cache_bytes)

    if n_classes == 0:
        y, offset = training.centred_targets()
        batch = ProblemBatch.of(estimator._problem(training.rows, y), weights, Cs)
        return _RegressionModels(solve_batch(engine, batch, settings), training, offset)
    members = pairs.class_members(training.rows, training.targets, n_classes)
    every_pair = np.arange(n_classes * (n_classes - 1) // 2)
    batches = PairBatches(estimator._problem, members, every_pair, weights, Cs)
    if n_classes == 2:
        return _BinaryModels(solve_batch(engine, batches.batch(every_pair), settings), training)

    def solve(task: np.ndarray) -> _SolvedPairs:
        return _SolvedPairs(solve_batch(engine, batches.batch(task), settings), training.targets)

    at_once = batches.plan_tasks(engine, settings)
    return _MulticlassModels(parallel_map(solve, batches.tasks, at_once), batches, training, engine)


def make_engine(dataset: Dataset, estimator: Any, max_C: float, settings: Settings) -> Engine:
    """Return the engine of the estimator's kernel, precise enough for any C up to `max_C`."""
    kernel = kernel_of(estimator)
    unit = float(np.ptp(dataset.targets)) if dataset.classes is None else 1.0
    total = max_C * (dataset.n_rows if dataset.weights is None else dataset.weights.sum())
    engine = large_columns.engine_for(dataset.data, kernel, total, unit, settings.tol)
    diagnosis.refuse_overflow(engine, kernel)
    return engine


def kernel_of(estimator: Any) -> Any:
    """Return the kernel of an estimator whose gamma is a number, or is not used."""
    return resolve_kernel(estimator, 0.0 if isinstance(estimator.gamma, str) else estimator.gamma)


def training_weights(dataset: Dataset, estimator: Any) -> list[np.ndarray]:
    """Return each row's weight in each fold. "balanced" class weights are the fold's own."""
    folds = []
    for train, _ in dataset.splits:
        weights = np.bincount(train, dataset.weights_of(train), dataset.n_rows).astype(float)
        if dataset.classes is not None and (option := estimator.class_weight) is not None:
            factors = class_weights(option, dataset.classes, dataset.targets, weights)
            weights *= factors[dataset.targets]
        folds.append(weights)
    return folds


class FoldModels(ABC):
    """The fitted models of some folds and Cs, which predict the rows of their data set.

    Attributes
    ----------
    n_solved : int
        How many of the Cs were solved on every fold before time or effort ran out.
    converged : ndarray of bool, of shape (n_Cs,)
        Whether every fold reached `tol`.
    effort : float
        The work that the solver counted.
    """

    def __init__(self, statuses: np.ndarray, effort: float) -> None:
        """`statuses` has the shape (n_folds, n_Cs, n_problems)."""
        self.converged = (statuses == int(Status.CONVERGED)).all(axis=(0, 2))
        self.n_solved = len(self.converged)
        if not self.converged.all():
            given_up = np.isin(statuses, (Status.MAX_TIME, Status.MAX_EFFORT)).any(axis=(0, 2))
            self.n_solved = int(np.append(given_up, True).argmax())
        self.effort = effort

    @abstractmethod
    def decision_values(self, c: int, fold: int, rows: np.ndarray) -> np.ndarray:
        """Return one model's outputs, of shape (n_outputs, n_rows): one for each class pair."""

    @abstractmethod
    def predict(self, c: int, folds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Predict each of `rows` with the model of its entry in `folds`, in the form of targets."""


class _SingleOutputModels(FoldModels):
    """Models with one problem. Every row is among its variables, so the solver has its value."""

    def __init__(self, solution: BatchSolution, training: WeightedRows, offset: float = 0) -> None:
        super().__init__(solution.status, solution.effort)
        self._values = solution.decision_values() + offset
        variable = np.zeros(len(training.targets), np.intp)
        variable[solution.rows[::-1]] = np.arange(len(solution.rows))[::-1]  # the first of twins
        self._variable = variable[training.firsts(np.arange(len(variable)))]

    def decision_values(self, c: int, fold: int, rows: np.ndarray) -> np.ndarray:
        return self._values[fold, c, self._variable[rows]][None]


class _RegressionModels(_SingleOutputModels):
    def predict(self, c: int, folds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._values[folds, c, self._variable[rows]]


class _BinaryModels(_SingleOutputModels):
    def predict(self, c: int, folds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return pairs.vote(self._values[folds, c, self._variable[rows]][None], 2)


class _SolvedPairs:
    """The little that is kept of one batch of class pairs, since there may be thousands of them.

    A *model* is one fold at one C, and models are numbered by fold and then by C.
    """

    def __init__(self, solution: BatchSolution, codes: np.ndarray) -> None:
        self.statuses, self.effort = solution.status.astype(np.int8), solution.effort
        rows, starts = solution.rows, solution.starts
        decisions = solution.decision_values().reshape(-1, len(rows))
        self.intercepts = solution.bias.reshape(len(decisions), -1)  # (models, pairs)

        # These are the models and rows where a row's own class loses a pair.
        in_first_class = codes[rows] == codes[rows[starts[:-1]]].repeat(np.diff(starts))
        lost = np.flatnonzero(decisions * (2 * in_first_class - 1) <= 0)
        self.losses = lost // len(rows), rows[lost % len(rows)]

        support = np.flatnonzero(solution.coefficients != 0)
        cuts = len(rows) * np.arange(len(decisions))[:, None] + starts
        self.counts = np.diff(support.searchsorted(cuts))  # (models, pairs)
        self.rows = rows[support % len(rows)]
        self.coefficients = solution.coefficients.ravel()[support]


class _MulticlassModels(FoldModels):
    """One-versus-one models.

    A row whose own class wins all its pairs is predicted correctly, whatever the other pairs say,
    and the solver has the decision values of those pairs. Only the remaining rows need the other
    pairs' values, and so any kernel values.
    """

    def __init__(
        self,
        parts: list[_SolvedPairs],
        batches: PairBatches,
        training: WeightedRows,
        engine: Engine,
    ) -> None:
        statuses = np.concatenate([part.statuses for part in parts], axis=2)
        super().__init__(statuses, sum(part.effort for part in parts))
        self._n_folds, self._n_Cs, self._n_pairs = statuses.shape
        self._parts = parts
        self._tasks = batches.tasks
        self._n_classes = len(batches.members)
        self._by_class = np.concatenate(batches.members)
        self._training = training
        self._engine = engine

    def predict(self, c: int, folds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        predicted = self._training.targets[rows]
        unsure = np.flatnonzero(self._beaten[folds * self._n_Cs + c, self._training.firsts(rows)])
        for fold in np.unique(folds[unsure]).tolist():
            own = unsure[folds[unsure] == fold]
            predicted[own] = pairs.vote(self.decision_values(c, fold, rows[own]), self._n_classes)
        return predicted

    def decision_values(self, c: int, fold: int, rows: np.ndarray) -> np.ndarray:
        model = fold * self._n_Cs + c
        everything, intercepts = self._all_models
        indptr = everything.indptr[model * self._n_pairs : (model + 1) * self._n_pairs + 1]
        span = slice(indptr[0], indptr[-1])
        is_support = np.zeros(len(self._by_class), bool)
        is_support[everything.indices[span]] = True
        indices = (np.cumsum(is_support) - 1)[everything.indices[span]]
        own = Coefficients(indptr - indptr[0], indices, everything.data[span])
        sums = self._engine.matmat(self._training.firsts(rows), self._by_class[is_support], own)
        return sums.T + intercepts[model, :, None]

    @cached_property
    def _beaten(self) -> np.ndarray:
        """Whether a row's own class loses a pair, of shape (models, rows)."""
        beaten = np.zeros((self._n_folds * self._n_Cs, len(self._training.targets)), bool)
        for part in self._parts:
            beaten[part.losses] = True
        return beaten

    @cached_property
    def _all_models(self) -> tuple[Coefficients, np.ndarray]:
        """The coefficients of `_by_class`, by model and pair, and the intercepts."""
        position = np.zeros(len(self._training.targets), np.intp)
        position[self._by_class] = np.arange(len(self._by_class))
        counts = np.empty((self._n_folds * self._n_Cs, self._n_pairs), np.intp)
        intercepts = np.empty(counts.shape)
        for task, part in zip(self._tasks, self._parts, strict=True):
            counts[:, task] = part.counts
            intercepts[:, task] = part.intercepts
        indptr = np.append(0, np.cumsum(counts))
        indices, data = np.empty(indptr[-1], np.intp), np.empty(indptr[-1])
        for task, part in zip(self._tasks, self._parts, strict=True):
            ends = indptr[1:].reshape(counts.shape)[:, task].ravel()
            places = (ends - part.counts.cumsum()).repeat(part.counts.ravel())
            places += np.arange(len(places))
            indices[places] = position[part.rows]
            data[places] = part.coefficients
        return Coefficients(indptr, indices, data), intercepts
