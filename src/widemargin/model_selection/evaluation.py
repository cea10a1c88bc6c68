"""Cross-validate candidates: parameters and folds go in, and scores come out.

Candidates that differ only in C form a *path*, which `fit_folds` solves in one go. A task is one
path on some of the folds. Tasks run on the cores or on a Dask cluster, and since their division
does not depend on the number of threads, neither does any result.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from widemargin.engines import LocalData, stored_bytes
from widemargin.estimators.parameters import is_function
from widemargin.kernels import Kernel
from widemargin.model_selection.datasets import FoldData
from widemargin.model_selection.fold_models import fit_folds, kernel_of
from widemargin.model_selection.scoring import FoldPredictions, Scoring
from widemargin.model_selection.space import with_gamma
from widemargin.runtime import Broadcast, distributed_map
from widemargin.solver import Settings

# From this many rows each fold is a task, since a whole path would occupy one core for too long.
MIN_ROWS_FOR_SINGLE_FOLDS = 8000
# One fold at one C keeps up to this many bytes for each variable.
BYTES_PER_VARIABLE = 40


class Candidate(NamedTuple):
    """The parameters of one model, with None for those that do not apply."""

    gamma: Any
    C: float
    epsilon: Any = None

    def parameters(self) -> dict[str, float]:
        named = {"C": self.C, "epsilon": self.epsilon, "gamma": self.gamma}
        return {name: value for name, value in named.items() if value is not None}

    def applied_to(self, estimator: Any) -> Any:
        """Return a shallow copy of an unfitted estimator, with these parameters."""
        parameters: dict[str, Any] = self.parameters()
        if isinstance(estimator.kernel, Kernel) and "gamma" in parameters:
            parameters["kernel"] = with_gamma(estimator.kernel, parameters.pop("gamma"))
        estimator = copy(estimator)  # `clone` and `set_params` take longer than a small fit.
        vars(estimator).update(parameters)
        return estimator


class OutOfFold(NamedTuple):
    """The outputs of models on rows that they were not fitted to.

    Attributes
    ----------
    rows : ndarray of shape (n_validated,)
        Indices into X, fold after fold. A row may occur several times, or not at all.
    values : ndarray of shape (n_validated, n_outputs)
        As a model's `expansion_` gives them: the prediction, or a value for each pair of classes.
    """

    rows: np.ndarray
    values: np.ndarray


@dataclass
class Evaluation:
    """The result of one candidate.

    Attributes
    ----------
    scores : ndarray of shape (n_folds, n_sides, n_scorers)
        The first side is the validation rows, and the second, if asked for, the training rows.
    converged : bool
        Whether every fold reached `tol`.
    out_of_fold : OutOfFold or None
        If asked for, and if the model has one output. More would cost kernel values.
    """

    scores: np.ndarray
    converged: bool = True
    out_of_fold: OutOfFold | None = None

    @classmethod
    def joined(cls, parts: Sequence[Evaluation]) -> Evaluation:
        """Return the evaluation on all the folds of some parts."""
        scores = np.concatenate([part.scores for part in parts])
        evaluation = cls(scores, all(part.converged for part in parts))
        known = [part.out_of_fold for part in parts if part.out_of_fold is not None]
        if len(known) == len(parts):
            evaluation.out_of_fold = OutOfFold(*map(np.concatenate, zip(*known, strict=True)))
        return evaluation


class _Task(NamedTuple):
    path: list[Candidate]
    dataset: int
    folds: slice


@dataclass(frozen=True)
class Evaluator:
    """Scores an estimator's candidates on fixed folds.

    Attributes
    ----------
    datasets : list of FoldData
    estimator : SVC or SVR
        Unfitted, with every parameter that the candidates do not set.
    scoring : Scoring
    settings : Settings
        The solver's tolerance, cache and deadline.
    train_scores, out_of_fold : bool
        Whether to score the training rows too, and to return the out-of-fold decision values.
    """

    datasets: Sequence[FoldData]
    estimator: Any
    scoring: Scoring
    settings: Settings
    train_scores: bool = False
    out_of_fold: bool = False

    def evaluate(
        self,
        candidates: Iterable[Candidate],
        report: Callable[[Candidate, Evaluation], None],
        max_effort: float = math.inf,
    ) -> float:
        """Pass each candidate's evaluation to `report` once it is ready. Return the total effort.

        A solve that exceeds `max_effort` or the deadline is given up, with the larger Cs of its
        path, and those candidates are not reported. Calls of `report` never overlap.
        """
        paths: dict[Candidate, list[Candidate]] = defaultdict(list)
        for candidate in sorted(set(candidates)):
            paths[candidate._replace(C=0)].append(candidate)
        # Large gammas take longest, so they go first, unless time may run out before the rest.
        order = sorted(paths.values(), reverse=self.settings.deadline.end == math.inf)
        groups, at_once = self._plan_tasks(max(order, key=len))
        tasks = [_Task(path, *group) for path in order for group in groups]
        finished: dict[int, dict[int, list[Evaluation]]] = defaultdict(dict)

        def collect(index: int, result: tuple[list[Evaluation], float]) -> None:
            parts = finished[index // len(groups)]
            parts[index] = result[0]
            if len(parts) == len(groups):
                by_C = zip(*(parts[each] for each in sorted(parts)), strict=False)
                for candidate, evaluations in zip(tasks[index].path, by_C, strict=False):
                    report(candidate, Evaluation.joined(evaluations))
                for part in parts.values():
                    part.clear()  # The caller decides which decision values stay in memory.

        # The data sets go to a cluster's workers once, and not with the function of every call.
        worker = replace(self, datasets=(), settings=self.settings.silent(max_effort=max_effort))
        results = distributed_map(
            partial(Evaluator._run, worker),
            tasks,
            at_once,
            portable=self._is_local,
            shared=self._broadcast,
            progress=collect,
        )
        return sum(effort for _, effort in results)

    def _run(self, datasets: Sequence[FoldData], task: _Task) -> tuple[list[Evaluation], float]:
        """Return the evaluations of the candidates that one task solves, and its effort."""
        if self.settings.deadline.expired():
            return [], 0.0
        dataset = datasets[task.dataset]
        dataset = replace(dataset, splits=dataset.splits[task.folds])
        estimator = task.path[0].applied_to(self.estimator)
        Cs = np.array([candidate.C for candidate in task.path], float)
        models = fit_folds(dataset, estimator, Cs, self.settings)
        evaluations = []
        for c in range(models.n_solved):
            at_C = Candidate(None, Cs[c]).applied_to(estimator)
            test = FoldPredictions(models, c, dataset, at_C)
            scores = [self.scoring(test)]
            if self.train_scores:
                scores.append(
                    self.scoring(FoldPredictions(models, c, dataset, at_C, training=True))
                )
            evaluation = Evaluation(np.stack(scores, axis=1), bool(models.converged[c]))
            if self.out_of_fold and dataset.n_outputs == 1:
                folds = range(len(dataset.splits))
                values = np.concatenate([test.decision_values(fold).T for fold in folds])
                rows = test.rows if dataset.source_rows is None else dataset.source_rows[test.rows]
                evaluation.out_of_fold = OutOfFold(rows, values)
            evaluations.append(evaluation)
        return evaluations, models.effort

    def _plan_tasks(self, path: list[Candidate]) -> tuple[list[tuple[int, slice]], int]:
        """Return the data set and folds of each task of a path, and how many may run at once."""
        estimator = path[0].applied_to(self.estimator)
        first = self.datasets[0]
        size, at_once = plan_folds(first, len(first.splits), estimator, len(path), self.settings)
        cache = self.settings.cache_bytes
        if (
            at_once > 1
            and self.settings.heuristics.whole_set_up_to**2 < first.n_rows**2 <= cache / 8
        ):
            # A task may hold the whole kernel matrix, which is larger than a Gram block.
            stored = stored_bytes(first.data.engine(kernel_of(estimator), True), cache)
            at_once = min(at_once, int(cache / max(stored, 1)))
        groups = [
            (position, slice(start, start + size))
            for position, dataset in enumerate(self.datasets)
            for start in range(0, len(dataset.splits), size)
        ]
        return groups, at_once

    @property
    def _is_local(self) -> bool:
        return isinstance(self.datasets[0].data, LocalData)

    @cached_property
    def _broadcast(self) -> Broadcast:
        return Broadcast(self.datasets)


def plan_folds(
    dataset: FoldData, n_folds: int, estimator: Any, n_Cs: int, settings: Settings
) -> tuple[int, int]:
    """Return how many of `n_folds` one task solves, and how many such tasks fit in the cache."""
    n_rows, cache = dataset.n_rows, settings.cache_bytes
    variables_per_row = 2 if dataset.classes is None else len(dataset.classes) - 1
    fold_bytes = n_Cs * BYTES_PER_VARIABLE * variables_per_row * n_rows
    size = 1 if n_rows >= MIN_ROWS_FOR_SINGLE_FOLDS else int(cache / 2 / fold_bytes)
    size = min(max(size, 1), n_folds)
    # One task fills a device or a cluster, and a user's function need not be thread-safe.
    if not isinstance(dataset.data, LocalData) or is_function(estimator.kernel):
        return size, 1
    block_bytes = 8 * min(n_rows, settings.heuristics.whole_set_up_to) ** 2
    return size, max(int(cache / max(block_bytes, size * fold_bytes)), 1)
