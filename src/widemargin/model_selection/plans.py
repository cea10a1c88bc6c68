"""Fit an SVM, a Pipeline or a GridSearchCV to many folds, sharing all that the folds may share.

A *plan* is such an estimator, taken apart. It fits a list of data sets that have the same features,
and differ in their targets and splits, as the permutations of a test do. All of their folds share
one kernel matrix, except where something is learned from the training rows: a pipeline's earlier
steps, ``gamma="scale"``, or a search's choice. Those are learned anew for each split.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.base import clone, is_classifier
from sklearn.model_selection import (
    GridSearchCV,
    LeaveOneOut,
    ParameterGrid,
    StratifiedKFold,
    check_cv,
)
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state

from widemargin.arrays import is_dense
from widemargin.engines import PRECOMPUTED, Data, Engine, LocalData, WideData, with_gram_matrix
from widemargin.estimators import SVC, SVR, NuSVC, NuSVR
from widemargin.estimators.diagnosis import refuse_overflow
from widemargin.estimators.parameters import USES_GAMMA, check_parameters, resolve_gamma
from widemargin.model_selection.datasets import FoldData, all_splits
from widemargin.model_selection.fold_models import FoldModels, fit_folds, fit_folds_on, kernel_of
from widemargin.model_selection.scoring import FoldPredictions, Scoring
from widemargin.model_selection.separate_folds import SeparateFolds
from widemargin.model_selection.splitters import Split
from widemargin.model_selection.stacking import Scaling, can_stack, learns_gamma, stacked_engine
from widemargin.rules import is_whole
from widemargin.solver import Settings

# Up to this many rows times outputs, a fold takes less time to solve than to set up in Python.
MAX_SMALL_VARIABLES = 1000
# These transformers ignore y, so one fit serves every permutation of it.
SCALERS = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.Normalizer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)

# For each path of Cs, the models of each data set.
Fitted = list[list[FoldModels]]


class Unsupported(Exception):
    """The estimator or one of its folds needs real fits, for their results, warnings or errors."""


def make_plan(estimator: Any) -> EstimatorPlan:
    """Take an estimator apart, or raise `Unsupported`."""
    transformer, last = _split_pipeline(estimator)
    plan = GridPlan.of(last) if type(last) is GridSearchCV else SVMPlan([Path.of([last])])
    return plan if transformer is None else PipelinePlan(transformer, plan)


@dataclass(frozen=True)
class Path:
    """An SVM, and the ascending values of C at which to fit it."""

    svm: Any
    Cs: np.ndarray
    settings: Settings

    @classmethod
    def of(cls, svms: Sequence[Any]) -> Path:
        """Return the path of estimators that differ only in C, or raise `Unsupported`."""
        for svm in svms:
            if type(svm) not in (SVC, SVR, NuSVC, NuSVR):
                raise Unsupported
            check_parameters(svm)
        Cs = np.unique([_C(svm) for svm in svms])
        weights = getattr(svm, "class_weight", None)
        if (
            math.isinf(Cs[-1])
            or svm.max_time is not None
            or getattr(svm, "break_ties", False)
            or getattr(svm, "decision_function_shape", "ovr") != "ovr"
            or (isinstance(weights, dict) and min(weights.values(), default=1) <= 0)
        ):
            raise Unsupported
        max_steps = math.inf if svm.max_iter < 0 else svm.max_iter
        return cls(svm, Cs, Settings(float(svm.tol), svm.cache_size * 2**20, max_steps))

    def fit(self, datasets: Sequence[FoldData]) -> list[FoldModels]:
        """Return the models of each data set."""
        if not learns_gamma(self.svm):
            return self._fit_one_kernel(datasets)
        if self.can_stack(datasets):
            return self.fit_stacked(datasets, None)
        return _by_split(datasets, lambda same: [self._fit_one_kernel(same)])[0]

    def can_stack(self, datasets: Sequence[FoldData]) -> bool:
        """Return whether the folds are so small that a block for each costs less than Python."""
        first, trains = datasets[0], {train.tobytes() for train, _ in all_splits(datasets)}
        return (
            is_small(first)
            and is_dense(first.data.X)
            and can_stack(first.data, self.svm, len(trains))
        )

    def fit_stacked(self, datasets: Sequence[FoldData], scaler: Any) -> list[FoldModels]:
        """Give each distinct training set its own block of one engine, and solve all in a batch."""
        self.check_folds(datasets)
        first, trains = datasets[0], [train for train, _ in all_splits(datasets)]
        numbers: dict[bytes, int] = {}
        blocks = np.array([numbers.setdefault(train.tobytes(), len(numbers)) for train in trains])
        counts = _counts(first, [trains[i] for i in np.unique(blocks, return_index=True)[1]])
        engine = stacked_engine(first.data, counts, scaler, self.svm)
        refuse_overflow(engine, None)
        problems = SeparateFolds(datasets, self.svm, self.Cs, blocks)
        return converged(problems.fit(engine, self.settings))

    def check_folds(self, datasets: Sequence[FoldData]) -> None:
        """Raise if a training fold lacks a class, or if it makes `nu` infeasible."""
        n_classes = datasets[0].n_classes
        for dataset in datasets if n_classes else ():
            for train, _ in dataset.splits:
                if np.count_nonzero(np.bincount(dataset.targets[train])) < n_classes:
                    raise Unsupported
                if type(self.svm) is NuSVC:
                    weights = dataset.weights_of(train)
                    copy(self.svm)._targets(dataset.labels(train), len(train), weights)

    def _fit_one_kernel(self, datasets: Sequence[FoldData]) -> list[FoldModels]:
        self.check_folds(datasets)
        first = datasets[0]
        svm = self._with_numeric_gamma(first, _counts(first, [first.splits[0][0]])[0])
        if len(datasets) > 1 and is_small(first):
            problems = SeparateFolds(datasets, svm, self.Cs)
            return converged(problems.fit(_engine(first.data, svm), self.settings))
        is_wide = isinstance(first.data, WideData)
        fit = partial(fit_folds_on, _engine(first.data, svm)) if is_wide else fit_folds
        return converged([fit(each, svm, self.Cs, self.settings) for each in datasets])

    def _with_numeric_gamma(self, dataset: FoldData, weights: np.ndarray | None) -> Any:
        svm = copy(self.svm)
        if svm.kernel in USES_GAMMA:
            svm.n_features_in_ = dataset.data.X.shape[1]
            svm.gamma = resolve_gamma(svm, dataset.data, weights)
        return svm


def converged(models: list[FoldModels]) -> list[FoldModels]:
    """Return the models, unless one did not converge: a real fit then explains why."""
    if not all(each.converged.all() for each in models):
        raise Unsupported
    return models


def _engine(data: Data, svm: Any) -> Engine:
    """Return an engine that rescales no column. If one needs that, real fits will take over."""
    engine = data.engine(kernel := kernel_of(svm), shift=True)
    refuse_overflow(engine, kernel)
    return engine


def is_small(dataset: FoldData) -> bool:
    """Return whether a fold takes less time to solve than to set up on its own."""
    return dataset.n_rows * dataset.n_outputs <= MAX_SMALL_VARIABLES


def _counts(dataset: FoldData, trains: Sequence[np.ndarray]) -> np.ndarray:
    """Return each row's sample weight in each training set, of shape (n_sets, n_rows)."""
    counts = [np.bincount(train, dataset.weights_of(train), dataset.n_rows) for train in trains]
    return np.array(counts, float)


@dataclass(frozen=True)
class SVMPlan:
    """One SVM, or the paths of a grid that share their preprocessing."""

    paths: Sequence[Path]
    # Whether X must be a numeric matrix. Otherwise it goes to a transformer as the user gave it.
    reads_numbers = True

    def fit(self, datasets: Sequence[FoldData]) -> Fitted:
        return [path.fit(datasets) for path in self.paths]


@dataclass(frozen=True)
class PipelinePlan:
    """A transformer, which is fitted on each training fold, and the plan of what follows it."""

    transformer: Any
    final: EstimatorPlan

    def __post_init__(self) -> None:
        if any(path.svm.kernel == PRECOMPUTED for path in self.paths):
            raise Unsupported

    @property
    def reads_numbers(self) -> bool:
        return type(self.transformer) is preprocessing.StandardScaler

    @property
    def paths(self) -> Sequence[Path]:
        return self.final.paths

    def fit(self, datasets: Sequence[FoldData]) -> Fitted:
        is_scaled_svm = self.reads_numbers and isinstance(self.final, SVMPlan)
        if is_scaled_svm and all(path.can_stack(datasets) for path in self.paths):
            return [path.fit_stacked(datasets, self.transformer) for path in self.paths]
        return _by_split(datasets, self._fit_split, type(self.transformer) in SCALERS)

    def _fit_split(self, datasets: Sequence[FoldData]) -> Fitted:
        first, split = datasets[0], datasets[0].splits[0]
        if self.reads_numbers and is_dense(first.data.X):
            scaling = Scaling.of(self.transformer, first.data.X, _counts(first, [split[0]]))
            data = with_gram_matrix(LocalData(scaling.apply(first.data.X, 0)))
        else:
            data = first.preprocessed(self.transformer, split, self.paths[0].svm).data
        return self.final.fit([replace(each, data=data, original=None) for each in datasets])


@dataclass(frozen=True)
class GridPlan:
    """A GridSearchCV: it chooses a candidate on each training fold, and fits that to the fold.

    Attributes
    ----------
    candidates : list of estimator
    plans : list of EstimatorPlan
        One for each setting of the steps before the SVM. Together they fit every candidate.
    members : list of list of int
        The candidates of each of those plans' paths.
    """

    search: GridSearchCV
    candidates: Sequence[Any]
    plans: Sequence[EstimatorPlan]
    members: Sequence[Sequence[int]]

    @classmethod
    def of(cls, search: GridSearchCV) -> GridPlan:
        search._validate_params()
        if search.refit is not True or isinstance(search.scoring, list | tuple | set | dict):
            raise Unsupported
        is_pipeline = type(search.estimator) is Pipeline
        prefix = f"{search.estimator.steps[-1][0]}__" if is_pipeline else ""
        grid, C = list(ParameterGrid(search.param_grid)), f"{prefix}C"
        candidates: list[Any] = [None] * len(grid)
        plans: list[EstimatorPlan] = []
        members = []
        for group in _equal_but_for(lambda name: name.startswith(prefix), grid, range(len(grid))):
            paths = _equal_but_for(lambda name: name == C, grid, group)
            for path in paths:
                fixed = {name: value for name, value in grid[path[0]].items() if name != C}
                first = clone(search.estimator).set_params(**clone(fixed, safe=False))
                for i in path:
                    candidates[i] = _with_C(first, grid[i][C]) if C in grid[i] else first
            svms = [[_split_pipeline(candidates[i])[1] for i in path] for path in paths]
            plan, transformer = SVMPlan(list(map(Path.of, svms))), _split_pipeline(first)[0]
            plans.append(plan if transformer is None else PipelinePlan(transformer, plan))
            members += paths
        return cls(search, candidates, plans, members)

    @property
    def paths(self) -> Sequence[Path]:
        return [path for plan in self.plans for path in plan.paths]

    @property
    def reads_numbers(self) -> bool:
        return any(plan.reads_numbers for plan in self.plans)

    def fit(self, datasets: Sequence[FoldData]) -> Fitted:
        return _by_split(datasets, self._fit_split, share=False)

    def _fit_split(self, datasets: Sequence[FoldData]) -> Fitted:
        inner = self._inner_folds(*datasets)
        fitted = [models for plan in self.plans for (models,) in plan.fit([inner])]
        scoring = Scoring({"score": self.search.scoring}, self.candidates[0])
        means = np.empty(len(self.candidates))
        for path, models, members in zip(self.paths, fitted, self.members, strict=True):
            for i in members:
                c = path.Cs.searchsorted(_C(_split_pipeline(self.candidates[i])[1]))
                means[i] = scoring(
                    FoldPredictions(models, int(c), inner, self.candidates[i])
                ).mean()
        if not np.isfinite(means).all():
            raise Unsupported
        return make_plan(self.candidates[int(np.argmax(means))]).fit(datasets)

    def _inner_folds(self, dataset: FoldData) -> FoldData:
        train, cv = dataset.splits[0][0], clone(self.search.cv, safe=False)
        if dataset.n_classes and (cv is None or is_whole(cv)):
            cv = StratifiedKFold(5 if cv is None else cv)
        if splits := direct_splits(cv, dataset, train):
            return replace(dataset, splits=list(splits))
        X, y = dataset.features(train, train), dataset.labels(train)
        cv = check_cv(cv, y, classifier=is_classifier(self.search))
        return replace(dataset, splits=[(train[a], train[b]) for a, b in cv.split(X, y)])


EstimatorPlan = SVMPlan | PipelinePlan | GridPlan


def direct_splits(cv: Any, dataset: FoldData, rows: np.ndarray) -> Iterator[Split] | None:
    """Return the splits that `cv` would make of some rows, if they are simple and warn of nothing.

    scikit-learn's splitters take longer to check their input than small folds take to fit.
    """
    if type(cv) is LeaveOneOut and len(rows) > 1:
        folds, n_folds = np.arange(len(rows)), len(rows)
    elif type(cv) is StratifiedKFold and dataset.n_classes:
        targets, n_folds = dataset.targets[rows], cv.n_splits
        if np.bincount(targets).min() < n_folds:
            return None
        # The classes, in the order of their first rows, deal their places to the folds in turn.
        random = check_random_state(cv.random_state) if cv.shuffle else None
        folds, n_dealt = np.empty(len(rows), np.intp), 0
        for code in dict.fromkeys(targets.tolist()):
            (members,) = (targets == code).nonzero()
            places = np.sort(np.arange(n_dealt, n_dealt + len(members)) % n_folds)
            folds[members] = places if random is None else random.permutation(places)
            n_dealt += len(members)
    else:
        return None
    return ((rows[folds != fold], rows[folds == fold]) for fold in range(n_folds))


def _with_C(estimator: Any, C: Any) -> Any:
    """Return a shallow copy of an SVM or its Pipeline with another C, far sooner than `clone`."""
    estimator = copy(estimator)
    if type(estimator) is Pipeline:
        name, svm = estimator.steps[-1]
        estimator.steps = [*estimator.steps[:-1], (name, _with_C(svm, C))]
    elif hasattr(estimator, "C"):
        estimator.C = C
    else:
        raise Unsupported
    return estimator


def _split_pipeline(estimator: Any) -> tuple[Any, Any]:
    """Return the steps before the last as one transformer, or None, and the last step."""
    if type(estimator) is not Pipeline:
        return None, estimator
    *earlier, last = (step for _, step in estimator.steps)
    if len(earlier) == 1 and hasattr(earlier[0], "fit_transform"):
        return earlier[0], last
    return (estimator[:-1] if earlier else None), last


def _C(svm: Any) -> float:
    return float(getattr(svm, "C", 1))  # NuSVC has none.


def _equal_but_for(
    is_free: Callable[[str], bool], grid: list[dict[str, Any]], positions: Sequence[int]
) -> list[list[int]]:
    """Group those of a grid's candidates whose parameters are equal, apart from the free ones."""

    def key(value: Any) -> Any:
        return repr(value) if np.isscalar(value) else id(value)

    groups = defaultdict(list)
    for i in positions:
        fixed = ((name, key(value)) for name, value in grid[i].items() if not is_free(name))
        groups[frozenset(fixed)].append(i)
    return list(groups.values())


def _by_split(
    datasets: Sequence[FoldData], fit: Callable[[list[FoldData]], Fitted], share: bool = True
) -> Fitted:
    """Call `fit` for each split on its own, and put each data set's folds together again.

    With `share`, data sets that have the same split go to `fit` together.
    """
    groups = defaultdict(list)
    for index, dataset in enumerate(datasets):
        for fold, (train, test) in enumerate(dataset.splits):
            groups[train.tobytes(), test.tobytes(), share or (index,)].append((index, fold))
    parts: dict[tuple[int, int], Sequence[FoldModels]] = {}
    for members in groups.values():
        fitted = fit(
            [replace(datasets[i], splits=[datasets[i].splits[fold]]) for i, fold in members]
        )
        parts.update(zip(members, zip(*fitted, strict=True), strict=True))
    return [
        [
            _SeparateModels([parts[index, fold][path] for fold in range(len(dataset.splits))])
            for index, dataset in enumerate(datasets)
        ]
        for path in range(len(fitted))
    ]


class _SeparateModels(FoldModels):
    """The models of folds that were fitted one by one."""

    def __init__(self, parts: list[FoldModels]) -> None:
        self._parts = parts

    def decision_values(self, c: int, fold: int, rows: np.ndarray) -> np.ndarray:
        return self._parts[fold].decision_values(c, 0, rows)

    def predict(self, c: int, folds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        cuts, zeros = folds.searchsorted(np.arange(len(self._parts) + 1)), np.zeros_like(folds)
        spans = zip(self._parts, map(slice, cuts, cuts[1:]), strict=False)
        return np.concatenate([part.predict(c, zeros[span], rows[span]) for part, span in spans])
