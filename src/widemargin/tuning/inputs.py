"""Check a search's input, split it, and preprocess each fold."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from widemargin.engines import PRECOMPUTED, count_rows
from widemargin.estimators.validation import (
    check_features,
    check_labels,
    check_targets,
    check_weights,
)
from widemargin.kernels.rules import InvalidParameterError
from widemargin.tuning.study import Split, Study


class Inputs:
    """The studies of a search: one for all folds or, with preprocessing, one for each."""

    def __init__(self, search: Any, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        if search.preprocess is None:
            data = check_features(search, X, reset=True)
            self.n_rows = data.n_rows
        elif search.kernel == PRECOMPUTED:
            raise InvalidParameterError("preprocess cannot be used with a precomputed kernel.")
        else:
            self.n_rows = count_rows(validate_data(search, X, skip_check_array=True))
        weights = check_weights(sample_weight, self.n_rows)
        self.classes, self.spread = None, 1.0
        if is_classifier(search):
            self.classes, self.targets = check_labels(search, y, self.n_rows)
            search.classes_, labels = self.classes, self.classes[self.targets]
        else:
            labels = self.targets = check_targets(search, y, self.n_rows)
            deviations = self.targets - np.average(self.targets, weights=weights)
            self.spread = float(np.average(deviations**2, weights=weights)) ** 0.5 or 1.0
        self.splits = self._split(search, labels, groups)
        common = self.targets, self.classes, weights
        if search.preprocess is None:
            self.studies = [Study(data, *common, self.splits, _frame(X))]
        else:
            self.studies = []
            for split in self.splits:
                fitted = clone(search.preprocess).fit(_safe_indexing(X, split[0]), labels[split[0]])
                features = fitted.transform(X)
                data = check_features(search._template(), features, reset=True)
                self.studies.append(Study(data, *common, [split], _frame(features)))
        self.n_features = getattr(self.studies[0].data.X, "shape", (1,))[-1]

    def _split(self, search: Any, labels: np.ndarray, groups: Any) -> list[Split]:
        cv = search.cv
        if groups is not None and (cv is None or isinstance(cv, Integral)):
            cv = (GroupKFold if self.classes is None else StratifiedGroupKFold)(cv or 5)
        elif (
            isinstance(cv, tuple)
            and len(cv) == 2
            and all(np.isscalar(side[0]) for side in cv if len(side))
        ):
            cv = [cv]  # one split
        splitter, rows = (
            check_cv(cv, labels, classifier=self.classes is not None),
            np.arange(self.n_rows),
        )
        splits = [
            (rows[train], rows[test])
            for train, test in splitter.split(rows[:, None], labels, groups)
        ]
        if not splits or not all(len(train) and len(test) for train, test in splits):
            raise ValueError("cv must give at least one split, with rows on both of its sides.")
        return splits

    def strata(self) -> list[np.ndarray]:
        """Sets of rows that a subsample must not lose: each class, and each side of each split."""
        n_classes = 0 if self.classes is None else len(self.classes)
        by_class = [np.flatnonzero(self.targets == code) for code in range(n_classes)]
        return [*by_class, *(side for split in self.splits[:20] for side in split)]


def _frame(X: Any) -> Any:
    """A pandas frame is kept, since a scorer may want its columns."""
    return X if hasattr(X, "iloc") and not hasattr(X, "dask") else None
