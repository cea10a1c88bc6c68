"""Check a search's input, split it, and preprocess each fold."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import validate_data

from widemargin.engines import PRECOMPUTED, LocalData, count_rows
from widemargin.estimators.rehearsal import LEAST_PER_CLASS
from widemargin.estimators.sample import overwrite_unweighted
from widemargin.estimators.validation import (
    check_features,
    check_labels,
    check_targets,
    check_weights,
)
from widemargin.rules import InvalidParameterError
from widemargin.tuning.study import Split, Study

FEW_SPLITS = 20  # a subsample keeps as many rows of each side as of a rare class; past here, fewer


class Inputs:
    """The studies of a search: one for all folds or, with preprocessing, one for each.

    Rows of weight 0 are in no split, and no sentinel that they hold reaches the solver.
    """

    def __init__(self, search: Any, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        if search.preprocess is None:
            data = check_features(search, X, reset=True)
            self.n_rows = data.n_rows
        elif search.kernel == PRECOMPUTED:
            raise InvalidParameterError("preprocess cannot be used with a precomputed kernel.")
        else:
            self.n_rows = count_rows(validate_data(search, X, skip_check_array=True))
        self.weights = weights = check_weights(sample_weight, self.n_rows)
        self.weighed = np.ones(self.n_rows, bool) if weights is None else weights > 0
        order = check_random_state(search.random_state).permutation(self.n_rows)
        self.order = order[np.argsort(~self.weighed[order], kind="stable")]
        self.classes, self.spread = None, 1.0
        if is_classifier(search):
            self.classes, self.targets = check_labels(search, y, self.n_rows)
            search.classes_, self.labels = self.classes, self.classes[self.targets]
        else:
            self.labels = check_targets(search, y, self.n_rows)
            self.targets = np.where(self.weighed, self.labels, self.labels[self.weighed.argmax()])
            deviations = self.targets - np.average(self.targets, weights=weights)
            varies = np.ptp(self.targets) > 0  # the mean of equal numbers may be rounded
            self.spread = float(np.average(deviations**2, weights=weights)) ** 0.5 * varies or 1.0
        self.splits = self._split(search.cv, groups)
        common = self.targets, self.classes, weights
        if search.preprocess is None:
            data = overwrite_unweighted(data, weights, search.kernel)
            self.studies = [Study(data, *common, self.splits, _frame(X))]
        else:
            self.studies = [
                Study(self._preprocessed(search, X, *split), *common, [split])
                for split in self.splits
            ]
        self.n_features = getattr(self.studies[0].data.X, "shape", (1,))[-1]

    def _split(self, cv: Any, groups: Any) -> list[Split]:
        if groups is not None and (cv is None or isinstance(cv, Integral)):
            cv = (GroupKFold if self.classes is None else StratifiedGroupKFold)(cv or 5)
        elif isinstance(cv, tuple | list | np.ndarray) and len(cv):
            if np.isscalar(first := next(iter(cv))):
                raise InvalidParameterError(
                    "The 'cv' parameter must list (train, validation) pairs. For a fold number "
                    "for each row, use sklearn.model_selection.PredefinedSplit."
                )
            cv = [cv] if np.isscalar(next(iter(first), 0)) else cv  # one pair
        splitter = check_cv(cv, self.labels, classifier=self.classes is not None)
        rows = np.arange(self.n_rows)
        splits = [
            (rows[train, ...], rows[test, ...])
            for train, test in splitter.split(rows[:, None], self.labels, groups)
        ]
        if not splits or not all(len(train) and len(test) for train, test in splits):
            raise ValueError("cv must give at least one split, with rows on both of its sides.")
        splits = [(train[self.weighed[train]], test[self.weighed[test]]) for train, test in splits]
        if not (splits := [(train, test) for train, test in splits if len(train) and len(test)]):
            raise ValueError("No split of cv has a positive sample_weight on both of its sides.")
        return splits

    def _preprocessed(self, search: Any, X: Any, train: np.ndarray, test: np.ndarray) -> LocalData:
        """Transform one split as a Pipeline would. Rows outside it become copies of those in it.

        `fit_transform` need not equal `transform`: that is how a target encoder avoids a leak.
        """
        preprocess = clone(search.preprocess)
        sides = (
            preprocess.fit_transform(_safe_indexing(X, train), self.labels[train]),
            preprocess.transform(_safe_indexing(X, test)),
        )
        parts = [check_features(search._template(), side, reset=True).X for side in sides]
        stacked = sp.vstack(parts, "csr") if sp.issparse(parts[0]) else np.concatenate(parts)
        positions = np.arange(self.n_rows) % stacked.shape[0]
        positions[test] = len(train) + np.arange(len(test))
        positions[train] = np.arange(len(train))
        return LocalData(stacked[positions])

    def subsample(self, size: int) -> np.ndarray:
        """Return the first `size` rows of `order`, and some of each class and split, sorted."""
        order, rank = self.order, np.argsort(self.order)
        n_classes = 0 if self.classes is None else len(self.classes)
        per_side = max(LEAST_PER_CLASS * FEW_SPLITS // max(len(self.splits), FEW_SPLITS), 2)
        strata = [(self.targets == code, LEAST_PER_CLASS) for code in range(n_classes)]
        strata += [(side, per_side) for split in self.splits for side in split]
        extra = [order[np.sort(rank[rows])[:least]] for rows, least in strata]
        return np.unique(np.concatenate([order[:size], *extra]))

    def typical_weight(self) -> float:
        """The mean weight, which multiplies every C; or 1 if the weights may be counts of rows."""
        mean = 1.0 if self.weights is None else float(self.weights[self.weighed].mean())
        return 1.0 if 1 <= mean <= 8 else mean


def _frame(X: Any) -> Any:
    """A data frame in memory is kept, since a scorer may want its columns."""
    return X if hasattr(X, "columns") and not hasattr(X, "dask") else None
