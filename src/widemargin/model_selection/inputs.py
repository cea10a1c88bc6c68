"""Check a search's input, split it, and preprocess each fold."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.validation import validate_data

from widemargin.arrays import count_rows, take_rows
from widemargin.engines import PRECOMPUTED, Data, LocalData
from widemargin.estimators.parameters import is_function
from widemargin.estimators.validation import (
    check_features,
    check_labels,
    check_targets,
    check_weights,
)
from widemargin.estimators.weighted_rows import overwrite_unweighted
from widemargin.model_selection.pattern_search import MOST_ROWS
from widemargin.model_selection.splitters import Split, folds_without_duplicates, make_splits
from widemargin.model_selection.study import Study
from widemargin.rules import InvalidParameterError
from widemargin.solver.sampling import MIN_PER_CLASS, Subsampler, class_strata

# A subsample keeps as many rows of each side of a split as of a rare class. With more splits than
# this it keeps fewer, or the extra rows would outnumber the subsample.
FEW_SPLITS = 20


class Inputs:
    """The studies of a search: one for all folds or, with preprocessing, one for each.

    Rows of weight 0 are in no split, and no sentinel that they hold reaches the solver.
    """

    def __init__(
        self, search: Any, X: Any, y: Any, sample_weight: Any, groups: Any, automatic: bool
    ) -> None:
        data = None
        if search.preprocess is None:
            data = check_features(search, X, reset=True)
            self.n_rows = data.n_rows
        elif search.kernel == PRECOMPUTED:
            raise InvalidParameterError("preprocess cannot be used with a precomputed kernel.")
        else:
            self.n_rows = count_rows(validate_data(search, X, skip_check_array=True))
        self.weights = weights = check_weights(sample_weight, self.n_rows)
        self.weighed = np.ones(self.n_rows, bool) if weights is None else weights > 0
        self._sampler = Subsampler(self.weighed, check_random_state(search.random_state))
        self._read_targets(search, y)

        cv = 5 if search.cv is None else search.cv
        if automatic and isinstance(cv, Integral) and int(cv) > 1:
            cv = self._folds_without_duplicates(search, X, data, groups, int(cv)) or cv
        self.splits = make_splits(cv, self.labels, groups, self.classes is not None, self.weighed)

        common = self.targets, self.classes, weights
        if data is None:
            self.studies = [
                Study(self._preprocessed(search, X, *split), *common, [split])
                for split in self.splits
            ]
        else:
            data = overwrite_unweighted(data, weights, search.kernel)
            self.studies = [Study(data, *common, self.splits, _frame(X))]
        self.n_features = getattr(self.studies[0].data.X, "shape", (1,))[-1]

    def _read_targets(self, search: Any, y: Any) -> None:
        """Set the labels as given, the targets as the solver takes them, and their spread."""
        self.classes: np.ndarray | None = None
        self.spread = 1.0
        if is_classifier(search):
            self.classes, self.targets = check_labels(search, y, self.n_rows)
            self.labels = self.classes[self.targets]
            search.classes_ = self.classes
            return
        self.labels = check_targets(search, y, self.n_rows)
        self.targets = np.where(self.weighed, self.labels, self.labels[self.weighed.argmax()])
        # The mean of equal numbers may be rounded, so their deviations need not be 0.
        if np.ptp(self.targets) > 0:
            deviations = self.targets - np.average(self.targets, weights=self.weights)
            self.spread = float(np.average(deviations**2, weights=self.weights)) ** 0.5 or 1.0

    def _folds_without_duplicates(
        self, search: Any, X: Any, data: Data | None, groups: Any, n_folds: int
    ) -> list[Split]:
        """Return folds that keep equal rows together, or none if the usual folds will do."""
        # A search reads no more than MOST_ROWS from a cluster or a device.
        elsewhere = data is not None and not isinstance(data, LocalData)
        rows = self._sampler.take(MOST_ROWS if elsewhere else self.n_rows)
        if data is None:
            given = take_rows(X, rows)
            transformed = clone(search.preprocess).fit(given, self.labels[rows]).transform(given)
            features = check_features(search._template(), transformed, reset=True).X
        else:
            whole = not elsewhere and len(rows) == self.n_rows
            features = data.X if whole else data.take(rows)
        if is_function(search.kernel) and getattr(features, "dtype", object) != np.float64:
            return []  # A kernel function may take any objects, which cannot be compared.
        classes = None if self.classes is None else self.targets
        check_consistent_length(self.labels, groups)
        return folds_without_duplicates(features, rows, self.n_rows, groups, classes, n_folds)

    def _preprocessed(self, search: Any, X: Any, train: np.ndarray, test: np.ndarray) -> LocalData:
        """Transform one split as a Pipeline would. Rows outside it become copies of those in it.

        `fit_transform` need not equal `transform`: that is how a target encoder avoids a leak.
        """
        preprocess = clone(search.preprocess)
        sides = (
            preprocess.fit_transform(take_rows(X, train), self.labels[train]),
            preprocess.transform(take_rows(X, test)),
        )
        parts = [check_features(search._template(), side, reset=True).X for side in sides]
        stacked = sp.vstack(parts, "csr") if sp.issparse(parts[0]) else np.concatenate(parts)
        positions = np.arange(self.n_rows) % stacked.shape[0]
        positions[test] = len(train) + np.arange(len(test))
        positions[train] = np.arange(len(train))
        return LocalData(stacked[positions])

    def whole(self, search: Any, X: Any, size: int) -> tuple[Any, np.ndarray, np.ndarray | None]:
        """Return a subsample's features, as the refit will have them, its labels and weights."""
        rows = self.subsample(size)
        if search.preprocess is None:
            features = self.studies[0].data.take(rows)
        else:
            weighed = np.flatnonzero(self.weighed)
            preprocess = clone(search.preprocess)
            transformed = preprocess.fit_transform(take_rows(X, weighed), self.labels[weighed])
            data = check_features(search._template(), transformed, reset=True)
            features = data.take(np.searchsorted(weighed, rows))
        return features, self.labels[rows], None if self.weights is None else self.weights[rows]

    def subsample(self, size: int) -> np.ndarray:
        """Return `size` rows, and some more of each class and each side of a split, sorted."""
        per_side = max(MIN_PER_CLASS * FEW_SPLITS // max(len(self.splits), FEW_SPLITS), 2)
        strata = [(side, per_side) for split in self.splits for side in split]
        if self.classes is not None:
            strata += class_strata(self.targets)
        return self._sampler.take(size, strata)

    def typical_weight(self) -> float:
        """The mean weight, which multiplies every C; or 1 if the weights may be counts of rows."""
        mean = 1.0 if self.weights is None else float(self.weights[self.weighed].mean())
        return 1.0 if 1 <= mean <= 8 else mean


def _frame(X: Any) -> Any:
    """A data frame in memory is kept, since a scorer may want its columns."""
    return X if hasattr(X, "columns") and not hasattr(X, "dask") else None
