"""scikit-learn's cross-validation functions, with folds that share their work (see `plans.py`).

Each function lets scikit-learn's own check the arguments, and then tries the shared route. If that
does not support the estimator, or if anything fails, scikit-learn's function does the whole job. So
every error, and the meaning of `error_score`, is scikit-learn's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain, count, islice
from typing import Any

import numpy as np
from sklearn import get_config, model_selection
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, LeaveOneOut
from sklearn.utils import check_random_state, indexable

from widemargin.arrays import is_dense
from widemargin.engines import PRECOMPUTED, LocalData, is_dask, is_on_device, with_gram_matrix
from widemargin.estimators.parameters import check_parameter
from widemargin.estimators.validation import (
    check_features,
    check_labels,
    check_targets,
    check_weights,
)
from widemargin.model_selection.datasets import FoldData
from widemargin.model_selection.evaluation import plan_folds
from widemargin.model_selection.plans import (
    EstimatorPlan,
    GridPlan,
    PipelinePlan,
    SVMPlan,
    Unsupported,
    direct_splits,
    is_small,
    make_plan,
)
from widemargin.model_selection.scoring import FoldPredictions, Scoring
from widemargin.model_selection.splitters import Split
from widemargin.model_selection.stacking import learns_gamma, max_blocks
from widemargin.rules import is_whole
from widemargin.runtime import (
    Broadcast,
    ProgressBar,
    distributed_map,
    single_threaded_blas,
    thread_budget,
    workspace,
)

# A task takes folds until their rows add up to this many: enough to share most kernel values.
ROWS_PER_TASK = 80_000
# A short run is cut into this many tasks, to keep the cores busy.
MIN_TASKS = 8
# Splits are made for this many tasks at a time, since those of all permutations may fill memory.
TASKS_PER_ROUND = 64
# These splitters give every permutation of y the same splits, unless they shuffle without a seed.
IGNORE_TARGETS = KFold, GroupKFold, LeaveOneOut, LeaveOneGroupOut
# After one of these, scikit-learn starts over. A transformer or a scorer may raise any error.
FAILURES: tuple[type[Exception], ...] = (Exception,)


def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: Any = "2*n_jobs",
    error_score: Any = np.nan,
) -> np.ndarray:
    """Score an estimator by cross-validation, as `sklearn.model_selection.cross_val_score` does.

    The folds share kernel values if the estimator is one of widemargin's SVMs, or a Pipeline or a
    GridSearchCV around one. Then `n_jobs` counts threads, by default those of the SVM, and
    `verbose` shows a progress bar. The other parameters are scikit-learn's.

    Returns
    -------
    ndarray of shape (n_splits,)
    """
    options = {"groups": groups, "n_jobs": n_jobs, "verbose": verbose, "params": params}
    theirs = partial(model_selection.cross_val_score, estimator, X, y, **options)
    theirs = partial(theirs, scoring=scoring, pre_dispatch=pre_dispatch, error_score=error_score)
    cv, theirs = _check_arguments(theirs, cv)
    with suppress(*FAILURES):
        validation = CrossValidation(estimator, X, y, cv, **options)
        return validation.scores(scoring, [validation.dataset.targets], 1)[0]
    return theirs()


def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: Any = "2*n_jobs",
    method: str = "predict",
) -> np.ndarray:
    """Return out-of-fold predictions, as `sklearn.model_selection.cross_val_predict` does.

    See `cross_val_score` for what the folds share. Probabilities need a real fit for each fold.

    Returns
    -------
    ndarray of shape (n_samples,) or (n_samples, n_classes)
    """
    options = {"groups": groups, "n_jobs": n_jobs, "verbose": verbose, "params": params}
    theirs = partial(model_selection.cross_val_predict, estimator, X, y, **options)
    theirs = partial(theirs, pre_dispatch=pre_dispatch, method=method)
    cv, theirs = _check_arguments(theirs, cv)
    with suppress(*FAILURES):
        if method == "predict":
            return CrossValidation(estimator, X, y, cv, **options).outputs(FoldPredictions.labels)
        if method == "decision_function" and hasattr(estimator, method):
            codes = np.unique(y, return_inverse=True)[1]  # scikit-learn fits to these here.
            validation = CrossValidation(estimator, X, codes, cv, **options)
            return validation.outputs(FoldPredictions.decision_function)
    return theirs()


def permutation_test_score(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: dict[str, Any] | None = None,
) -> tuple[float, np.ndarray, float]:
    """Test a score against chance, as `sklearn.model_selection.permutation_test_score` does.

    The same `random_state` gives the same permutations. They share kernel values as the folds do:
    see `cross_val_score`.

    Returns
    -------
    score : float
    permutation_scores : ndarray of shape (n_permutations,)
    pvalue : float
    """
    options = {"groups": groups, "n_jobs": n_jobs, "verbose": verbose, "params": params}
    theirs = partial(model_selection.permutation_test_score, estimator, X, y, **options)
    theirs = partial(theirs, n_permutations=n_permutations, scoring=scoring)
    cv, theirs = _check_arguments(theirs, cv, random_state=random_state)
    with suppress(*FAILURES):
        validation = CrossValidation(estimator, X, y, cv, **options)
        targets = validation.dataset.targets
        orders = _permutations(len(targets), groups, check_random_state(random_state))
        permuted = (targets[rows] for rows in orders)
        all_targets = chain([targets], islice(permuted, n_permutations))
        by_fold = validation.scores(scoring, all_targets, 1 + n_permutations)
        scores = np.array([each.mean() for each in by_fold])
        return scores[0], scores[1:], (scores >= scores[0]).sum() / len(scores)
    return theirs()


class _Probe(BaseException):
    """A splitter that raises itself, once scikit-learn's function has checked its arguments."""

    def split(self, *_: Any, **__: Any) -> None:
        raise self

    get_n_splits = split


def _check_arguments(theirs: partial[Any], cv: Any, **random: Any) -> tuple[Any, partial[Any]]:
    """Raise scikit-learn's error for any bad argument. Return `cv`, and the call to fall back on.

    That call has its own copies of what the shared route may use up: splits and random numbers.
    """
    if not get_config()["enable_metadata_routing"]:  # The probe would not request any metadata.
        with suppress(_Probe):
            theirs(cv=_Probe(), **random)
    cv = list(cv) if isinstance(cv, Iterator) else cv
    return cv, partial(theirs, **deepcopy({"cv": cv, **random}))


def _permutations(n_rows: int, groups: Any, random: np.random.RandomState) -> Iterator[np.ndarray]:
    """Yield scikit-learn's permutations, which keep each row in its group."""
    codes = np.zeros(n_rows) if groups is None else np.asarray(groups)
    members = [np.flatnonzero(codes == group) for group in np.unique(codes)]
    while True:
        rows = np.empty(n_rows, np.intp)
        for group in members:
            rows[group] = random.permutation(group)
        yield rows


class CrossValidation:
    """An estimator's plan with checked input, to be cross-validated on any targets.

    The arguments are those of `cross_val_score`. Any method may raise `Unsupported`.
    """

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        cv: Any,
        groups: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        params: dict[str, Any] | None = None,
    ) -> None:
        self.estimator = estimator
        self.plan = make_plan(estimator)
        self.X, y, self.groups = indexable(X, y, groups)
        self.dataset = make_dataset(self.plan, self.X, y, params or {})
        self.cv = model_selection.check_cv(cv, y, classifier=is_classifier(estimator))
        self.n_splits = self.cv.get_n_splits(self.X, y, self.groups)
        self.n_jobs = self.plan.paths[0].svm.n_jobs if n_jobs is None else n_jobs
        check_parameter(self, "n_jobs", self.n_jobs)
        self.verbose = verbose

    def scores(
        self, scoring: Any, all_targets: Iterable[np.ndarray], n_targets: int
    ) -> list[np.ndarray]:
        """Return the score of each fold, for each of `n_targets` versions of the targets."""
        last = self.plan.final if isinstance(self.plan, PipelinePlan) else self.plan
        if scoring is None and isinstance(last, GridPlan):
            scoring = last.search.scoring
        scores = self._run(Scoring({"score": scoring}, self.estimator), all_targets, n_targets)
        by_fold = [np.concatenate(parts)[:, 0] for parts in scores]
        if any(np.isnan(each).any() for each in by_fold):
            raise Unsupported  # scikit-learn's metric says why.
        return by_fold

    def outputs(self, method: Callable[[FoldPredictions, int], np.ndarray]) -> np.ndarray:
        """Return what a method of `FoldPredictions` gives for each row, when it is held out."""

        def measure(predictions: FoldPredictions) -> tuple[np.ndarray, np.ndarray]:
            folds = range(len(predictions.fold_rows))
            return predictions.rows, np.concatenate([method(predictions, fold) for fold in folds])

        (parts,) = self._run(measure, [self.dataset.targets], 1)
        rows, values = map(np.concatenate, zip(*parts, strict=True))
        if not np.array_equal(np.sort(rows), np.arange(self.dataset.n_rows)):
            raise Unsupported
        return values[rows.argsort()]

    def _run(
        self,
        measure: Callable[[FoldPredictions], Any],
        all_targets: Iterable[np.ndarray],
        n_targets: int,
    ) -> list[list[Any]]:
        """Return for each version of the targets what `measure` gives for each run of its folds."""
        n_folds = n_targets * self.n_splits
        size = min(math.ceil(ROWS_PER_TASK / self.dataset.n_rows), math.ceil(n_folds / MIN_TASKS))
        common_splits = self._common_splits() if n_targets > 1 else None
        if self._has_kernel_per_split() and (most := max_blocks(self.dataset.data)):
            size = size if common_splits and len(common_splits) <= most else min(size, most)
        at_once = TASKS_PER_ROUND
        for path in self.plan.paths:
            size, fitting = plan_folds(self.dataset, size, path.svm, len(path.Cs), path.settings)
            at_once = min(at_once, fitting)
        tasks = self._tasks(all_targets, common_splits, size)
        shared = Broadcast((self.plan, self.dataset, self.estimator, measure))
        results: list[list[Any]] = [[] for _ in range(n_targets)]
        finished = count(1)
        with (
            thread_budget(self.n_jobs),
            workspace(),
            single_threaded_blas(),
            ProgressBar("Cross-validating" if self.verbose else None) as progress,
        ):

            def show(*_: Any) -> None:
                progress.update(next(finished) / math.ceil(n_folds / size))

            while some := list(islice(tasks, TASKS_PER_ROUND)):
                done = distributed_map(_run_task, some, at_once, shared=shared, progress=show)
                for index, result in chain.from_iterable(done):
                    results[index].append(result)
        return results

    def _has_kernel_per_split(self) -> bool:
        """Return whether a task may stack a block for each of its splits: see `stacking.py`."""
        learns = isinstance(self.plan, PipelinePlan) or learns_gamma(self.plan.paths[0].svm)
        return learns and is_small(self.dataset) and is_dense(self.dataset.data.X)

    def _tasks(
        self, all_targets: Iterable[np.ndarray], common_splits: list[Split] | None, size: int
    ) -> Iterator[_Task]:
        """Yield tasks of `size` folds."""
        task: _Task = {}
        n_folds = 0
        for index, targets in enumerate(all_targets):
            for split in common_splits or self._splits(targets):
                task.setdefault(index, (targets, []))[1].append(split)
                if (n_folds := n_folds + 1) % size == 0:
                    yield task
                    task = {}
        if task:
            yield task

    def _common_splits(self) -> list[Split] | None:
        """Return the splits of all versions of the targets, if they are the same and small."""
        if type(self.cv) not in IGNORE_TARGETS or not is_small(self.dataset):
            return None
        is_random = getattr(self.cv, "shuffle", False) and not is_whole(self.cv.random_state)
        return None if is_random else list(self._splits(self.dataset.targets))

    def _splits(self, targets: np.ndarray) -> Iterator[Split]:
        dataset, rows = replace(self.dataset, targets=targets), np.arange(len(targets))
        if self.groups is None and (splits := direct_splits(self.cv, dataset, rows)):
            yield from splits
            return
        for train, test in self.cv.split(self.X, dataset.labels(), self.groups):
            split = rows[train], rows[test]
            if not (split[0].size and split[1].size):
                raise Unsupported
            yield split


# For the position of each version of the targets: those targets, and some of their splits.
_Task = dict[int, tuple[np.ndarray, list[Split]]]


def _run_task(
    shared: tuple[EstimatorPlan, FoldData, Any, Any], task: _Task
) -> list[tuple[int, Any]]:
    plan, dataset, estimator, measure = shared
    datasets = [replace(dataset, targets=y, splits=splits) for y, splits in task.values()]
    (fitted,) = plan.fit(datasets)
    each = zip(task, fitted, datasets, strict=True)
    return [
        (index, measure(FoldPredictions(models, 0, own, estimator))) for index, models, own in each
    ]


def make_dataset(plan: EstimatorPlan, X: Any, y: Any, params: dict[str, Any]) -> FoldData:
    """Check the input of a plan, and the `params` of its fit."""
    if get_config()["enable_metadata_routing"] or is_dask(X) or is_on_device(X):
        raise Unsupported
    svm = clone(plan.paths[0].svm)
    precomputed = svm.kernel == PRECOMPUTED
    if any((path.svm.kernel == PRECOMPUTED) != precomputed for path in plan.paths):
        raise Unsupported
    if precomputed and not hasattr(X, "shape"):
        raise Unsupported
    data = check_features(svm, X, reset=True) if plan.reads_numbers else LocalData(X)
    weights = check_weights(params.get("sample_weight"), data.n_rows)
    takes_weights = isinstance(plan, SVMPlan) and weights is not None and weights.all()
    if params and not (takes_weights and len(params) == 1):
        raise Unsupported
    classes = None
    if is_classifier(svm):
        classes, targets = check_labels(svm, y, data.n_rows)
    else:
        targets = check_targets(svm, y, data.n_rows)
    return FoldData(with_gram_matrix(data), targets, classes, weights, (), precomputed, X)
