"""Recursive feature elimination (Guyon, Weston, Barnhill and Vapnik, 2002) on one Gram matrix.

A linear kernel is a sum over the features, so removing some is a subtraction from its matrix, and
each step solves a problem whose size does not depend on the number of features.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import feature_selection
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils.validation import validate_data

from widemargin.engines import MAX_GRAM_ROWS
from widemargin.engines.cpu.precomputed import MatrixEngine
from widemargin.model_selection.cross_validation import FAILURES, make_dataset
from widemargin.model_selection.datasets import FoldData
from widemargin.model_selection.plans import Path, SVMPlan, Unsupported, converged
from widemargin.model_selection.scoring import FoldPredictions, Scoring
from widemargin.model_selection.separate_folds import SeparateFolds
from widemargin.model_selection.splitters import Split
from widemargin.runtime import (
    checkpoint,
    distributed_map,
    single_threaded_blas,
    thread_budget,
    undone_on_failure,
    workspace,
)


class RFE(feature_selection.RFE):
    """Feature ranking by recursive feature elimination, as `sklearn.feature_selection.RFE`.

    The steps share one kernel matrix if the estimator is one of widemargin's SVMs with
    ``kernel="linear"``, and X is dense. The parameters and attributes are scikit-learn's, and so
    is the code that runs in any other case.
    """

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """Rank the features, and fit the estimator to the selected ones."""
        with suppress(*FAILURES), undone_on_failure(self):
            path, dataset = _check_input(self, X, y, fit_params)
            n_features, wanted = dataset.data.X.shape[1], self.n_features_to_select
            if not isinstance(wanted, Integral):
                wanted = int(n_features * (0.5 if wanted is None else wanted))
            with thread_budget(path.svm.n_jobs):
                _select(self, path, dataset, wanted)
            return self
        return super().fit(X, y, **fit_params)


class RFECV(feature_selection.RFECV):
    """Recursive feature elimination with cross-validation, as `sklearn.feature_selection.RFECV`.

    See `RFE` for what is shared. Then `n_jobs` counts threads, by default those of the SVM.
    """

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Choose the number of features, and fit the estimator to the selected ones."""
        # An iterator of splits would be used up if scikit-learn had to start over.
        if params.keys() <= {"groups"} and not isinstance(self.cv, Iterator):
            with suppress(*FAILURES), undone_on_failure(self):
                return self._fit_shared(X, y, **params)
        return super().fit(X, y, **params)

    def _fit_shared(self, X: Any, y: Any, groups: Any = None) -> Self:
        path, dataset = _check_input(self, X, y, {})
        X, y, rows = dataset.data.X, dataset.labels(), np.arange(dataset.n_rows)
        cv = check_cv(deepcopy(self.cv), y, classifier=is_classifier(self.estimator))
        splits = [(rows[train], rows[test]) for train, test in cv.split(X, y, groups)]
        sizes = _sizes(X.shape[1], self.min_features_to_select, self.step)
        scoring, verbose = Scoring({"score": self.scoring}, self.estimator), self.verbose

        def run(split: Split) -> tuple[np.ndarray, list[float]]:
            return _eliminate(path, replace(dataset, splits=[split]), sizes, verbose, scoring)

        with thread_budget(self.estimator.n_jobs if self.n_jobs is None else self.n_jobs):
            results = distributed_map(run, splits)
        # The results begin with the fewest features, which so win a tie.
        scores = np.array([by_step[::-1] for _, by_step in results])
        if np.isnan(scores).any():
            raise Unsupported
        _select(self, path, dataset, sizes[::-1][scores.sum(axis=0).argmax()])
        steps = np.arange(len(sizes))[::-1, None]
        rankings = [1 + np.maximum(steps - last_steps, 0) for last_steps, _ in results]
        self.cv_results_ = {
            "mean_test_score": scores.mean(axis=0),
            "std_test_score": scores.std(axis=0),
            **{f"split{fold}_test_score": each for fold, each in enumerate(scores)},
            **{f"split{fold}_ranking": each for fold, each in enumerate(rankings)},
            **{f"split{fold}_support": each == 1 for fold, each in enumerate(rankings)},
            "n_features": np.array(sizes[::-1]),
        }
        return self


def _check_input(selector: Any, X: Any, y: Any, params: dict[str, Any]) -> tuple[Path, FoldData]:
    """Check the selector's parameters and input, or raise `Unsupported`."""
    selector._validate_params()
    path = Path.of([selector.estimator])
    if path.svm.kernel != "linear" or selector.importance_getter not in ("auto", "coef_"):
        raise Unsupported
    X, y = validate_data(selector, X, y, ensure_min_features=2)
    dataset = make_dataset(SVMPlan([path]), X, y, params)
    if dataset.n_rows**2 * dataset.n_outputs > MAX_GRAM_ROWS**2:
        raise Unsupported
    return path, dataset


def _sizes(n_features: int, wanted: int, step: float) -> list[int]:
    """Return the number of features at each step."""
    if not 0 < wanted <= n_features:
        raise Unsupported
    step = int(max(1, step * n_features) if step < 1 else step)
    return [*range(n_features, wanted, -step), wanted]


def _select(selector: Any, path: Path, dataset: FoldData, wanted: int) -> None:
    """Eliminate features on all the rows, and set the selector's attributes."""
    X, rows = dataset.data.X, np.arange(dataset.n_rows)
    sizes = _sizes(X.shape[1], wanted, selector.step)
    last_steps, _ = _eliminate(
        path, replace(dataset, splits=[(rows, rows)]), sizes, selector.verbose
    )
    selector.ranking_ = len(sizes) - last_steps
    selector.support_ = selector.ranking_ == 1
    selector.n_features_ = selector.support_.sum()
    model = clone(selector.estimator)
    selector.estimator_ = model.fit(X[:, selector.support_], dataset.labels(), dataset.weights)


def _eliminate(
    path: Path, dataset: FoldData, sizes: list[int], verbose: int, scoring: Scoring | None = None
) -> tuple[np.ndarray, list[float]]:
    """Eliminate on one split. Return the last step that has each feature, and each step's score."""
    path.check_folds([dataset])
    problem, X = SeparateFolds([dataset], path.svm, path.Cs), dataset.data.X
    # A ranking turns on small differences, so the solves are as precise as single fits are.
    settings = replace(path.settings, polish=len(X) <= path.settings.heuristics.polished_rows)
    last_steps, scores = np.full(X.shape[1], len(sizes) - 1), []
    features = np.arange(X.shape[1])
    columns = np.ascontiguousarray((X - X.mean(axis=0, dtype=np.float64)).T)
    alive = features.copy()  # the positions of `features` among `columns`
    gram, full_trace = np.zeros((1, 1)), np.inf
    with workspace(), single_threaded_blas():
        for step, size in enumerate(sizes):
            checkpoint()
            if verbose and size > sizes[-1]:
                print(f"Fitting estimator with {size} features.")
            # Starting afresh drops the removed columns, and the rounding that subtraction leaves.
            if 2 * size < len(columns) or 2 * gram.trace() < full_trace:
                columns, alive = columns[alive], np.arange(size)
                gram = columns.T @ columns
                full_trace = gram.trace()
            engine = MatrixEngine(gram)
            engine.magnitude = float(gram.diagonal().max())  # No inner product is larger.
            (models,) = converged(problem.fit(engine, settings))
            if scoring is not None:
                at_step = replace(dataset, original=_Columns(X, features))
                scores.append(scoring(FoldPredictions(models, 0, at_step, path.svm)).item())
            if size > sizes[-1]:
                importances = np.square(problem.coefficients[0, 0] @ columns.T).sum(axis=0)[alive]
                removed = _smallest(importances, size - sizes[step + 1])
                last_steps[features[removed]] = step
                gone = columns[alive[removed]]
                gram -= gone.T @ gone
                features, alive = features[~removed], alive[~removed]
    return last_steps, scores


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Mark the `count` smallest values, and the earliest of equal ones, without a full sort."""
    threshold = np.partition(values, count - 1)[count - 1]
    marked = values < threshold
    marked[np.flatnonzero(values == threshold)[: count - marked.sum()]] = True
    return marked


class _Columns:
    """Some columns of X, which are copied only if a scorer asks for their rows."""

    def __init__(self, X: np.ndarray, columns: np.ndarray) -> None:
        self._X, self._columns = X, columns
        self.shape = len(X), len(columns)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._X[np.ix_(rows, self._columns)]
