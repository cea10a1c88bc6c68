"""Fit an SVM, a Pipeline or a GridSearchCV to many folds, sharing all that the folds may share.

A *plan* is such an estimator, taken apart. It fits a list of data sets that have the same features,
and differ in their targets and splits, as the permutations of a test do. All of their folds share
one kernel matrix, except where something is learned from the training rows: a pipeline's earlier
steps, ``gamma="scale"``, or a search's choice. Those are learned anew for each split.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.pipeline import Pipeline

from widemargin.engines import PRECOMPUTED, Data, Engine, LocalData, WideData, with_gram_matrix
from widemargin.estimators import SVC, SVR, NuSVC, NuSVR
from widemargin.estimators.diagnosis import refuse_overflow
from widemargin.estimators.parameters import USES_GAMMA, check_parameters, resolve_gamma
from widemargin.model_selection.datasets import Dataset, all_splits
from widemargin.model_selection.fold_models import FoldModels, fit_folds, fit_folds_on, kernel_of
from widemargin.model_selection.scoring import Predictions, Scoring
from widemargin.model_selection.separate_folds import SeparateFolds
from widemargin.solver import Settings

# Up to this many rows times outputs, a fold takes less time to solve than to set up in Python.
MAX_SMALL_VARIABLES = 1000
# The folds' copies of the rows are stacked if they have at most this many entries (32 MB), and
# this many features. With more, a fold's kernel values take longer than its set-up.
MAX_STACKED_VALUES = 1 << 22
MAX_STACKED_WIDTH = 150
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
# From the rows' weights in some training sets: each set's features, or all sets' common ones, and
# the `_row_moments` that set their gamma.
Features = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Unsupported(Exception):
    """The estimator or one of its folds needs real fits, for their results, warnings or errors."""


def make_plan(estimator: Any) -> Plan:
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

    def fit(self, datasets: Sequence[Dataset]) -> list[FoldModels]:
        """Return the models of each data set."""
        if not self._has_own_gamma:
            return self._fit_one_kernel(datasets)
        data = datasets[0].data
        if isinstance(data, WideData) and self.svm.kernel == "rbf":
            if _can_stack(datasets, data.n_rows):
                return self.fit_stacked(datasets, lambda _: (_rotated(data), data.moments()))
        elif _can_stack(datasets):
            return self.fit_stacked(datasets, lambda _: (data.X, _row_moments(data.X)))
        return _by_split(datasets, lambda same: [self._fit_one_kernel(same)])[0]

    def fit_stacked(self, datasets: Sequence[Dataset], features: Features) -> list[FoldModels]:
        """Give each distinct training set its own copy of the rows, and solve all in one batch."""
        self.check_folds(datasets)
        first, trains = datasets[0], [train for train, _ in all_splits(datasets)]
        numbers: dict[bytes, int] = {}
        blocks = np.array([numbers.setdefault(train.tobytes(), len(numbers)) for train in trains])
        counts = _counts(first, [trains[i] for i in np.unique(blocks, return_index=True)[1]])
        X, moments = features(counts)
        if self._has_own_gamma:  # A gamma acts as its square root does on the features.
            svm = copy(self.svm)
            svm.gamma = 1.0
            X = X / np.sqrt(first.data.X.shape[1] * _variances(moments, counts))[:, None, None]
        else:
            svm = self._with_numeric_gamma(first, None)
        engine = _engine(LocalData(X.reshape(-1, X.shape[-1])), svm)
        return converged(SeparateFolds(datasets, svm, self.Cs, blocks).fit(engine, self.settings))

    def check_folds(self, datasets: Sequence[Dataset]) -> None:
        """Raise if a training fold lacks a class, or if it makes `nu` infeasible."""
        for dataset in datasets:
            for train, _ in dataset.splits if dataset.n_classes else ():
                if not np.bincount(dataset.targets[train], minlength=dataset.n_classes).all():
                    raise Unsupported
                if type(self.svm) is NuSVC:
                    weights = dataset.weights_of(train)
                    copy(self.svm)._targets(dataset.labels(train), len(train), weights)

    def _fit_one_kernel(self, datasets: Sequence[Dataset]) -> list[FoldModels]:
        self.check_folds(datasets)
        first = datasets[0]
        svm = self._with_numeric_gamma(first, _counts(first, [first.splits[0][0]])[0])
        if len(datasets) > 1 and _is_small(first):
            problems = SeparateFolds(datasets, svm, self.Cs)
            return converged(problems.fit(_engine(first.data, svm), self.settings))
        is_wide = isinstance(first.data, WideData)
        fit = partial(fit_folds_on, _engine(first.data, svm)) if is_wide else fit_folds
        return converged([fit(each, svm, self.Cs, self.settings) for each in datasets])

    @property
    def _has_own_gamma(self) -> bool:
        return self.svm.kernel in USES_GAMMA and self.svm.gamma == "scale"

    def _with_numeric_gamma(self, dataset: Dataset, weights: np.ndarray | None) -> Any:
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


def _is_small(dataset: Dataset) -> bool:
    return dataset.n_rows * dataset.n_outputs <= MAX_SMALL_VARIABLES


def _can_stack(datasets: Sequence[Dataset], width: int | None = None) -> bool:
    """Whether the rows are so few and narrow that a copy for each fold costs less than Python."""
    X = datasets[0].data.X
    if not (_is_dense(X) and _is_small(datasets[0])):
        return False
    n_copies, width = (
        len({train.tobytes() for train, _ in all_splits(datasets)}),
        width or X.shape[1],
    )
    return (
        width <= min(len(X), MAX_STACKED_WIDTH) and n_copies * len(X) * width <= MAX_STACKED_VALUES
    )


def _is_dense(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f"


def _counts(dataset: Dataset, trains: Sequence[np.ndarray]) -> np.ndarray:
    """Return each row's sample weight in each training set, of shape (n_sets, n_rows)."""
    counts = [np.bincount(train, dataset.weights_of(train), dataset.n_rows) for train in trains]
    return np.array(counts, float)


@dataclass(frozen=True)
class SVMPlan:
    """One SVM, or the paths of a grid that share their preprocessing."""

    paths: Sequence[Path]
    # Whether X must be a numeric matrix. Otherwise it goes to a transformer as the user gave it.
    reads_numbers = True

    def fit(self, datasets: Sequence[Dataset]) -> Fitted:
        return [path.fit(datasets) for path in self.paths]


@dataclass(frozen=True)
class PipelinePlan:
    """A transformer, which is fitted on each training fold, and the plan of what follows it."""

    transformer: Any
    final: Plan

    def __post_init__(self) -> None:
        if any(path.svm.kernel == PRECOMPUTED for path in self.paths):
            raise Unsupported

    @property
    def reads_numbers(self) -> bool:
        return type(self.transformer) is preprocessing.StandardScaler

    @property
    def paths(self) -> Sequence[Path]:
        return self.final.paths

    def fit(self, datasets: Sequence[Dataset]) -> Fitted:
        def standardized(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            X = _standardized(self.transformer, datasets[0].data.X, counts)
            return X, _row_moments(X)

        if self.reads_numbers and isinstance(self.final, SVMPlan) and _can_stack(datasets):
            return [path.fit_stacked(datasets, standardized) for path in self.paths]
        return _by_split(datasets, self._fit_split, type(self.transformer) in SCALERS)

    def _fit_split(self, datasets: Sequence[Dataset]) -> Fitted:
        first, split = datasets[0], datasets[0].splits[0]
        if self.reads_numbers and _is_dense(first.data.X):
            X = _standardized(self.transformer, first.data.X, _counts(first, [split[0]]))[0]
            data = with_gram_matrix(LocalData(X))
        else:
            data = first.preprocessed(self.transformer, split, self.paths[0].svm).data
        return self.final.fit([replace(each, data=data, original=None) for each in datasets])


@dataclass(frozen=True)
class GridPlan:
    """A GridSearchCV: it chooses a candidate on each training fold, and fits that to the fold.

    Attributes
    ----------
    candidates : list of estimator
    plans : list of Plan
        One for each setting of the steps before the SVM. Together they fit every candidate.
    members : list of list of int
        The candidates of each of those plans' paths.
    """

    search: GridSearchCV
    candidates: Sequence[Any]
    plans: Sequence[Plan]
    members: Sequence[Sequence[int]]

    @classmethod
    def of(cls, search: GridSearchCV) -> GridPlan:
        search._validate_params()
        if search.refit is not True or isinstance(search.scoring, list | tuple | set | dict):
            raise Unsupported
        is_pipeline = type(search.estimator) is Pipeline
        prefix = f"{search.estimator.steps[-1][0]}__" if is_pipeline else ""
        grid = list(ParameterGrid(search.param_grid))
        candidates = [
            clone(search.estimator).set_params(**clone(each, safe=False)) for each in grid
        ]
        transformers, svms = zip(*map(_split_pipeline, candidates), strict=True)
        plans: list[Plan] = []
        members = []
        for group in _equal_but_for(lambda name: name.startswith(prefix), grid, range(len(grid))):
            paths = _equal_but_for(lambda name: name == f"{prefix}C", grid, group)
            plan = SVMPlan([Path.of([svms[i] for i in path]) for path in paths])
            transformer = transformers[group[0]]
            plans.append(plan if transformer is None else PipelinePlan(transformer, plan))
            members += paths
        return cls(search, candidates, plans, members)

    @property
    def paths(self) -> Sequence[Path]:
        return [path for plan in self.plans for path in plan.paths]

    @property
    def reads_numbers(self) -> bool:
        return any(plan.reads_numbers for plan in self.plans)

    def fit(self, datasets: Sequence[Dataset]) -> Fitted:
        return _by_split(datasets, self._fit_split, share=False)

    def _fit_split(self, datasets: Sequence[Dataset]) -> Fitted:
        inner = self._inner_folds(*datasets)
        fitted = [models for plan in self.plans for (models,) in plan.fit([inner])]
        scoring = Scoring({"score": self.search.scoring}, self.candidates[0])
        means = np.empty(len(self.candidates))
        for path, models, members in zip(self.paths, fitted, self.members, strict=True):
            for i in members:
                c = path.Cs.searchsorted(_C(_split_pipeline(self.candidates[i])[1]))
                means[i] = scoring(Predictions(models, int(c), inner, self.candidates[i])).mean()
        if not np.isfinite(means).all():
            raise Unsupported
        return make_plan(self.candidates[int(np.argmax(means))]).fit(datasets)

    def _inner_folds(self, dataset: Dataset) -> Dataset:
        train = dataset.splits[0][0]
        X, y = dataset.features(train, train), dataset.labels(train)
        cv = check_cv(clone(self.search.cv, safe=False), y, classifier=is_classifier(self.search))
        return replace(dataset, splits=[(train[a], train[b]) for a, b in cv.split(X, y)])


Plan = SVMPlan | PipelinePlan | GridPlan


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
    datasets: Sequence[Dataset], fit: Callable[[list[Dataset]], Fitted], share: bool = True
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


def _standardized(scaler: Any, X: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return X as a StandardScaler of each training set transforms it, stacked on a new axis.

    scikit-learn's own input checks would take longer than the SVM.
    """
    totals = counts.sum(axis=1, keepdims=True)
    means = counts @ X / totals
    deviations = X - means[:, None]
    variances = np.einsum("si,sij,sij->sj", counts, deviations, deviations) / totals
    if not np.isfinite(variances).all():
        raise Unsupported
    features = deviations if scaler.with_mean else np.tile(X.astype(float), (len(counts), 1, 1))
    if scaler.with_std:  # As in scikit-learn, a variance within the mean's rounding is none.
        is_constant = variances <= (totals * np.finfo(float).eps * means) ** 2
        features *= np.where(is_constant, 1, variances)[:, None] ** -0.5
    return features


def _row_moments(X: np.ndarray) -> np.ndarray:
    """Return the mean and the mean square of each row."""
    moments = np.einsum("...j->...", X, dtype=float), np.einsum("...j,...j->...", X, X, dtype=float)
    return np.array(moments) / X.shape[-1]


def _variances(moments: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the variance of all the entries of each training set, from its rows' moments."""
    means, squares = ((each * counts).sum(axis=-1) / counts.sum(axis=-1) for each in moments)
    if not np.all(squares - means**2 > 1e-8 * squares):  # The difference has lost its digits.
        raise Unsupported
    return squares - means**2


def _rotated(data: WideData) -> np.ndarray:
    """Return rows with the same distances, and only as many columns as there are rows."""
    values, vectors = np.linalg.eigh(data.gram(shift=True).products)
    return vectors * np.sqrt(np.maximum(values, 0))
