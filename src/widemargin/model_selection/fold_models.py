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
from widemargin.kernels import Linear
from widemargin.model_selection.datasets import FoldData
from widemargin.model_selection.log_loss import margins_of
from widemargin.runtime import parallel_map
from widemargin.solver import BatchSolution, ProblemBatch, Settings, Status, solve_batch

# On so few rows, candidates have nearly equal scores. They are solved to machine precision, so that
# the choice among them does not depend on `tol`.
MAX_POLISHED_ROWS = 50
# From this many rows for each class, the pairs of classes share kernel values among themselves.
ROWS_PER_CLASS = 100
# From this many folds that hold out a row or two each, a fit to all the rows spares more of them
# than it costs.
MIN_LEAVE_ONE_OUT_FOLDS = 8


def fit_folds(dataset: FoldData, estimator: Any, Cs: np.ndarray, settings: Settings) -> FoldModels:
    """Fit `estimator`, whose gamma is a number, to each split's training rows at ascending `Cs`.

    As in a single fit, a linear kernel may rescale huge columns, by an amount that suits Σ|b|. That
    sum is first bounded and then measured, and the folds are solved again if it matters.
    """
    kernel = kernel_of(estimator)
    unit = float(np.ptp(dataset.targets)) if dataset.classes is None else 1.0
    total = Cs[-1] * (dataset.n_rows if dataset.weights is None else dataset.weights.sum())
    engine = large_columns.engine_for(dataset.data, kernel, total, unit, settings.tol)
    while True:
        diagnosis.refuse_overflow(engine, kernel)
        models = fit_folds_on(engine, dataset, estimator, Cs, settings)
        if not (
            isinstance(kernel, Linear) and 0 < models.dual_sum < total / large_columns.OVERESTIMATE
        ):
            return models
        total, magnitude = models.dual_sum, engine.magnitude
        engine = large_columns.engine_for(dataset.data, kernel, total, unit, settings.tol)
        if engine.magnitude == magnitude:
            return models


def fit_folds_on(
    engine: Engine, dataset: FoldData, estimator: Any, Cs: np.ndarray, settings: Settings
) -> FoldModels:
    """Act as `fit_folds`, on the kernel values of this engine."""
    training = WeightedRows(engine, dataset.targets, None)
    weights = np.array([training.merge(each) for each in training_weights(dataset, estimator)])
    if len(training.rows) <= MAX_POLISHED_ROWS:
        settings = replace(settings, polish=True)
    n_classes = dataset.n_classes
    if n_classes <= 2 or len(training.rows) < ROWS_PER_CLASS * n_classes:
        engine = stored_if_cheaper(engine, settings.cache_bytes)

    if n_classes == 0:
        y, offset = training.centred_targets()
        batch = ProblemBatch.of(estimator._problem(training.rows, y), weights, Cs)
        return _single_output_models(_solve(engine, batch, settings), training, 0, offset)
    members = pairs.class_members(training.rows, training.targets, n_classes)
    every_pair = np.arange(dataset.n_outputs)
    batches = PairBatches(estimator._problem, members, every_pair, weights, Cs)
    if n_classes == 2:
        solution = _solve(engine, batches.batch(every_pair), settings)
        return _single_output_models(solution, training, 2)

    def solve(task: np.ndarray) -> _SolvedPairs:
        solution = _solve(engine, batches.batch(task), settings)
        return _SolvedPairs(solution, training.targets, batches.pairs[task])

    at_once = batches.plan_tasks(engine, settings)
    return _MulticlassModels(parallel_map(solve, batches.tasks, at_once), batches, training, engine)


def _solve(engine: Engine, batch: ProblemBatch, settings: Settings) -> BatchSolution:
    """Call `solve_batch`. Leave-one-out refits only the folds that hold out a support vector.

    The other folds have the solution of all the rows, provided that a free support vector fixes
    its intercept, and that the sum of the coefficients does not follow the weights, as with ν.
    """
    weights, problems = batch.fold_weights, batch.problems
    if problems.fill or not is_leave_one_out(weights):
        return solve_batch(engine, batch, settings)
    all_rows = weights.max(axis=0)
    is_reduced = weights != all_rows
    whole = solve_batch(engine, replace(batch, fold_weights=all_rows[None]), settings)
    sizes = np.abs(whole.coefficients[0])
    bounds = np.outer(batch.Cs, all_rows[problems.rows] * (problems.upper - problems.lower))
    is_free = (sizes > 0) & (sizes < (1 - 1e-9) * bounds)
    needs_fit = is_reduced[:, problems.rows[sizes.any(axis=0)]].any(axis=1)
    needs_fit |= not np.logical_or.reduceat(is_free, batch.starts[:-1], axis=1).all()

    by_fold = [name for name, value in vars(whole).items() if np.ndim(value) == 3]
    solution = replace(
        whole, **{name: getattr(whole, name).repeat(len(weights), 0) for name in by_fold}
    )
    if needs_fit.any():
        others = replace(batch, fold_weights=weights[needs_fit], guess=whole.coefficients[0, 0])
        rest = solve_batch(engine, others, settings)
        solution.effort += rest.effort
        for name in by_fold:
            getattr(solution, name)[needs_fit] = getattr(rest, name)
    return solution


def is_leave_one_out(weights: np.ndarray) -> bool:
    """Return whether there are many folds, of these weights, that hold out a row or two each."""
    is_many = len(weights) >= MIN_LEAVE_ONE_OUT_FOLDS
    return is_many and bool(np.count_nonzero(weights != weights.max(axis=0)) <= 2 * len(weights))


def kernel_of(estimator: Any) -> Any:
    """Return the kernel of an estimator whose gamma is a number, or is not used."""
    return resolve_kernel(estimator, 0.0 if isinstance(estimator.gamma, str) else estimator.gamma)


def training_weights(dataset: FoldData, estimator: Any) -> list[np.ndarray]:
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
    dual_sum : float
        The largest Σ|b| of any one problem.
    """

    def __init__(self, statuses: np.ndarray, effort: float = 0.0, dual_sum: float = 0.0) -> None:
        """`statuses` has the shape (n_folds, n_Cs, n_problems)."""
        self.converged = (statuses == int(Status.CONVERGED)).all(axis=(0, 2))
        self.n_solved = len(self.converged)
        if not self.converged.all():
            given_up = np.isin(statuses, (Status.MAX_TIME, Status.MAX_EFFORT)).any(axis=(0, 2))
            self.n_solved = int(np.append(given_up, True).argmax())
        self.effort = effort
        self.dual_sum = dual_sum

    @abstractmethod
    def decision_values(self, c: int, fold: int, rows: np.ndarray) -> np.ndarray:
        """Return one model's outputs, of shape (n_outputs, n_rows): one for each class pair."""

    @abstractmethod
    def predict(self, c: int, folds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Predict each of `rows` with the model of its entry in `folds`, which is ascending.

        The predictions have the form of the data set's targets.
        """

    def margins(self, c: int, fold: int, rows: np.ndarray, dataset: FoldData) -> np.ndarray:
        """Return one classifier's values for the rows' own classes, as `margins_of` does."""
        values = self.decision_values(c, fold, rows).T
        return margins_of(values, dataset.targets[rows], dataset.n_classes)


class TabulatedModels(FoldModels):
    """Models whose outputs are known for every row, as `values[fold, c, output, row]`."""

    def __init__(
        self, values: np.ndarray, n_classes: int, statuses: np.ndarray, **totals: float
    ) -> None:
        super().__init__(statuses, **totals)
        self._values = values
        self._n_classes = n_classes

    def decision_values(self, c: int, fold: int, rows: np.ndarray) -> np.ndarray:
        return self._values[fold, c].take(rows, axis=1)

    def predict(self, c: int, folds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        values = self._values[folds, c, :, rows].T
        return pairs.vote(values, self._n_classes) if self._n_classes else values[0]


def _single_output_models(
    solution: BatchSolution, training: WeightedRows, n_classes: int, offset: float = 0.0
) -> FoldModels:
    """With one problem, every row is among the variables, so the solver has its value."""
    variable = np.zeros(len(training.targets), np.intp)
    variable[solution.rows[::-1]] = np.arange(len(solution.rows))[::-1]  # the first of twins
    values = solution.decision_values().take(
        variable[training.firsts(np.arange(len(variable)))], -1
    )
    totals = {"effort": solution.effort, "dual_sum": _dual_sum(solution)}
    return TabulatedModels(values[:, :, None] + offset, n_classes, solution.status, **totals)


def _dual_sum(solution: BatchSolution) -> float:
    return float(np.add.reduceat(np.abs(solution.coefficients), solution.starts[:-1], -1).max())


class _SolvedPairs:
    """The little that is kept of one batch of class pairs, since there may be thousands of them.

    A *model* is one fold at one C, and models are numbered by fold and then by C. `codes` has each
    row's class, and `classes` the two of each pair.
    """

    def __init__(self, solution: BatchSolution, codes: np.ndarray, classes: np.ndarray) -> None:
        self.statuses, self.effort = solution.status.astype(np.int8), solution.effort
        self.dual_sum = _dual_sum(solution)
        rows, starts = solution.rows, solution.starts
        decisions = solution.decision_values().reshape(-1, len(rows))
        margins = solution.margin.reshape(len(decisions), -1)  # (models, pairs); 1 except for ν
        self.intercepts = solution.bias.reshape(margins.shape) / margins

        # Each variable gives one margin of its row: that against the pair's other class.
        own = codes[rows]
        rival = classes.sum(axis=1).repeat(np.diff(starts)) - own
        self.places = rows, rival - (rival > own)
        self.own_margins = np.where(own < rival, decisions, -decisions).astype(np.float32)

        support = np.flatnonzero(solution.coefficients != 0)
        cuts = len(rows) * np.arange(len(decisions))[:, None] + starts
        self.counts = np.diff(support.searchsorted(cuts))  # (models, pairs)
        self.rows = rows[support % len(rows)]
        self.coefficients = solution.coefficients.ravel()[support] / margins.repeat(
            self.counts.ravel()
        )


class _MulticlassModels(FoldModels):
    """One-versus-one models.

    A row whose own class wins all its pairs is predicted correctly, whatever the other pairs say,
    and the solver has the decision values of those pairs, which are all that a log loss needs. Only
    the labels of the remaining rows need the other pairs' values, and so any kernel values.
    """

    def __init__(
        self,
        parts: list[_SolvedPairs],
        batches: PairBatches,
        training: WeightedRows,
        engine: Engine,
    ) -> None:
        statuses = np.concatenate([part.statuses for part in parts], axis=2)
        super().__init__(
            statuses, sum(part.effort for part in parts), max(part.dual_sum for part in parts)
        )
        self._n_folds, self._n_Cs, self._n_pairs = statuses.shape
        self._parts = parts
        self._tasks = batches.tasks
        self._n_classes = len(batches.members)
        self._by_class = np.concatenate(batches.members)
        self._training = training
        self._engine = engine

    def predict(self, c: int, folds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        predicted = self._training.targets[rows]
        margins = self._margins[folds * self._n_Cs + c, self._training.firsts(rows)]
        unsure = np.flatnonzero(margins.min(axis=1) <= 0)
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

    def margins(self, c: int, fold: int, rows: np.ndarray, dataset: FoldData) -> np.ndarray:
        return self._margins[fold * self._n_Cs + c, self._training.firsts(rows)]

    @cached_property
    def _margins(self) -> np.ndarray:
        """The values of each row's own class against the others: (models, rows, classes − 1)."""
        shape = self._n_folds * self._n_Cs, len(self._training.targets), self._n_classes - 1
        margins = np.zeros(shape, np.float32)
        for part in self._parts:
            margins[:, *part.places] = part.own_margins
        return margins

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
