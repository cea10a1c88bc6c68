"""A data set with its cross-validation splits, and its subsamples and preprocessed copies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

from widemargin.arrays import divide_columns, take_rows
from widemargin.engines import Data, LocalData, with_gram_matrix
from widemargin.estimators.validation import check_features
from widemargin.model_selection.splitters import Split
from widemargin.solver.sampling import MIN_PER_CLASS, Subsampler, class_strata

# A subsample keeps as many rows of each side of a split as of a rare class. With more splits than
# this it keeps fewer, or the extra rows would outnumber the subsample.
FEW_SPLITS = 20


@dataclass(frozen=True)
class FoldData:
    """Checked features, targets and weights, and the splits that share those features.

    A cross-validation is a list of these. It has a single one with all the splits, unless each
    fold has its own features, as it does after preprocessing.

    Attributes
    ----------
    data : Data
    targets : ndarray of shape (n_rows,)
        The values of a regression, or positions among `classes`.
    classes : ndarray of shape (n_classes,), or None for a regression
    weights : ndarray of shape (n_rows,), or None
    splits : list of (train, test) row indices
    precomputed : bool
        Whether the data is a kernel matrix.
    original : array-like, optional
        The rows as the user passed them, such as a data frame, for the user's scorer.
    source_rows : ndarray of shape (n_rows,), optional
        In a subsample, each row's index in the whole data set.
    """

    data: Data
    targets: np.ndarray
    classes: np.ndarray | None = None
    weights: np.ndarray | None = None
    splits: Sequence[Split] = ()
    precomputed: bool = False
    original: Any = None
    source_rows: np.ndarray | None = None

    @property
    def n_rows(self) -> int:
        return self.data.n_rows

    @property
    def n_classes(self) -> int:
        """The number of classes, or 0 for a regression."""
        return 0 if self.classes is None else len(self.classes)

    @property
    def n_outputs(self) -> int:
        """The number of a model's outputs: one for each pair of classes, or the prediction."""
        return max(self.n_classes * (self.n_classes - 1) // 2, 1)

    @property
    def weighted_rows(self) -> np.ndarray:
        """A mask of the rows whose weight is positive."""
        return np.ones(self.n_rows, bool) if self.weights is None else self.weights > 0

    def labels(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return y as an estimator takes it."""
        return self.targets[rows] if self.classes is None else self.classes[self.targets[rows]]

    def features(self, rows: np.ndarray, train: np.ndarray) -> Any:
        """Return some rows of X, as an estimator that is fitted on the rows `train` takes them."""
        X = self.data.take(rows) if self.original is None else take_rows(self.original, rows)
        return np.asarray(X)[:, train] if self.precomputed else X

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]

    def subsample_rows(self, sampler: Subsampler, size: int, splits: Sequence[Split]) -> np.ndarray:
        """Return `size` rows, and more where a class or a side of a split would be short."""
        per_side = max(MIN_PER_CLASS * FEW_SPLITS // max(len(splits), FEW_SPLITS), 2)
        strata = [(side, per_side) for split in splits for side in split]
        if self.classes is not None:
            strata += class_strata(self.targets)
        return sampler.take(size, strata)

    def subset(self, rows: np.ndarray) -> FoldData:
        """Return the data set of some rows, given in ascending order, in this machine's memory."""
        position = np.full(self.n_rows, -1)
        position[rows] = np.arange(len(rows))
        splits = [(position[train], position[test]) for train, test in self.splits]
        X = self.data.take(rows)
        return replace(
            self,
            data=LocalData(X[:, rows] if self.precomputed else X),
            targets=self.targets[rows],
            weights=self.weights_of(rows),
            splits=[(train[train >= 0], test[test >= 0]) for train, test in splits],
            original=None if self.original is None else take_rows(self.original, rows),
            source_rows=rows if self.source_rows is None else self.source_rows[rows],
        )

    def scaled(self, scales: np.ndarray) -> FoldData:
        """Return the data set with each feature multiplied by its scale."""
        data = with_gram_matrix(LocalData(divide_columns(self.data.X, 1 / scales)))
        return replace(self, data=data, original=None)

    def preprocessed(self, transformer: Any, split: Split, estimator: Any) -> FoldData:
        """Return the data set of one split, transformed as in a Pipeline that ends in `estimator`.

        Rows keep their indices, and those outside the split become copies of others. The training
        rows go through `fit_transform`, which need not equal `transform`: that is how a target
        encoder avoids leakage.
        """
        train, test = split
        transformer = clone(transformer)
        sides = [transformer.fit_transform(self.features(train, train), self.labels(train))]
        if len(test):
            sides.append(transformer.transform(self.features(test, train)))
        parts = [check_features(clone(estimator), side, reset=True).X for side in sides]
        stacked = sp.vstack(parts, "csr") if sp.issparse(parts[0]) else np.concatenate(parts)
        positions = np.arange(self.n_rows) % stacked.shape[0]
        positions[test] = len(train) + np.arange(len(test))
        positions[train] = np.arange(len(train))
        data = with_gram_matrix(LocalData(stacked[positions]))
        return replace(self, data=data, splits=[split], original=None)


def one_for_each_fold(datasets: Sequence[FoldData]) -> list[FoldData]:
    """Return the same cross-validation, with a data set for each split."""
    return [replace(dataset, splits=[split]) for dataset in datasets for split in dataset.splits]


def all_splits(datasets: Sequence[FoldData]) -> list[Split]:
    return [split for dataset in datasets for split in dataset.splits]


def last_folds(datasets: Sequence[FoldData], count: int) -> list[FoldData]:
    """Return the cross-validation of the last `count` folds."""
    return [replace(dataset, splits=dataset.splits[-count:]) for dataset in datasets[-count:]]
