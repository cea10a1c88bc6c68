"""Train/test and cross-validation splits, which keep related rows on one side.

A join that fanned out, or an oversampled class, repeats rows. If a row is validated while its
duplicate is trained on, a model that memorises scores perfectly, and a search chooses it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv

from widemargin.engines import LocalData
from widemargin.kernels import Linear
from widemargin.rules import InvalidParameterError
from widemargin.solver.sampling import Subsampler, class_strata

# The indices of the training rows and of the validation rows.
Split = tuple[np.ndarray, np.ndarray]

# With more distinct rows than this, a fold can spare some even if they repeat only by chance.
FEW_DISTINCT_ROWS = 100
# A few rows repeat by chance if they cover this share of the combinations of their columns' values.
# Two continuous columns cover less from 34 rows on, and three crossed one-hot categories more.
CHANCE_COVERAGE = 0.03
# The test set is one of this many folds.
TEST_FOLDS = 5
# With this few rows a choice follows the luck of the folds, so they are repeated this many times.
FEW_ROWS = 500
REPEATS = 3
# Folds in time order train on at least this fraction of the rows. A model of less has often not
# seen a whole season, and says little about the final one.
MIN_PAST = 0.4


@dataclass(frozen=True)
class Splitter:
    """Splits that keep classes in proportion, groups together, or the past before the future.

    Attributes
    ----------
    classes : ndarray of shape (n_rows,) or None
        The position of each row's class.
    groups : ndarray of shape (n_rows,)
        Rows with one number, such as duplicates or one patient's visits, are never on both sides.
    times : ndarray of shape (n_rows,) or None
    seed : int
    repeats : int
        How often `repeated_folds` repeats the folds of few rows.
    """

    classes: np.ndarray | None
    groups: np.ndarray
    times: np.ndarray | None = None
    seed: int = 0
    repeats: int = REPEATS

    def __getitem__(self, rows: np.ndarray) -> Splitter:
        classes, times = (
            None if each is None else each[rows] for each in (self.classes, self.times)
        )
        return replace(self, classes=classes, groups=self.groups[rows], times=times)

    def test_folds(self) -> list[Split]:
        """Return folds that each test about a fifth of the rows. In time order there is one."""
        if len(self.groups) < 2 * TEST_FOLDS:
            return []
        if self.times is None:
            return self.folds(TEST_FOLDS)
        return self._usable(_forward_folds(self.groups, self.times, [1 - 1 / TEST_FOLDS]))

    def folds(self, count: int) -> list[Split]:
        """Return up to `count` folds. No training set has only one class."""
        if self.times is None:
            return self._usable(_random_folds(self.groups, self.classes, count, self.seed))
        starts = np.linspace(MIN_PAST, 1, count, endpoint=False).tolist()
        return self._usable(_forward_folds(self.groups, self.times, starts))

    def repeated_folds(self, count: int) -> list[Split]:
        """Return `folds`, repeated with other seeds if the rows are few and the folds random."""
        repeats = self.repeats if len(self.groups) <= FEW_ROWS and self.times is None else 1
        splitters = (replace(self, seed=(self.seed + at) % 2**32) for at in range(repeats))
        return [fold for splitter in splitters for fold in splitter.folds(count)]

    def sample(self, size: int) -> np.ndarray:
        """Return about `size` of the rows, with enough of each class to be in every fold."""
        subsampler = Subsampler(np.ones(len(self.groups)), self.seed)
        if self.classes is None:
            return subsampler.take(size)
        least = max(size // (10 * len(np.unique(self.classes))), 2 * TEST_FOLDS)
        return subsampler.take(size, class_strata(self.classes, least))

    def _usable(self, folds: list[Split]) -> list[Split]:
        classes = self.classes
        return [
            (train, test)
            for train, test in folds
            if len(train) and len(test) and (classes is None or np.ptp(classes[train]) > 0)
        ]


def make_splits(
    cv: Any, y: np.ndarray, groups: Any, classifier: bool, weighted: np.ndarray
) -> list[Split]:
    """Return the splits that a search's `cv` describes, as row indices.

    `weighted` marks the rows of positive weight. The other rows are in no split, and a split that
    is left with an empty side is dropped.
    """
    if groups is not None and isinstance(cv, Integral):
        cv = (StratifiedGroupKFold if classifier else GroupKFold)(cv)
    elif isinstance(cv, tuple | list | np.ndarray) and len(cv):
        if np.isscalar(first := next(iter(cv))):
            raise InvalidParameterError(
                "The 'cv' parameter must list (train, validation) pairs. For a fold number "
                "for each row, use sklearn.model_selection.PredefinedSplit."
            )
        is_one_pair = np.isscalar(next(iter(first), 0))
        cv = [cv] if is_one_pair else cv
    splitter = check_cv(cv, y, classifier=classifier)
    rows = np.arange(len(y))
    splits = [
        (rows[train, ...], rows[test, ...])
        for train, test in splitter.split(rows[:, None], y, groups)
    ]
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise ValueError("cv must give at least one split, with rows on both of its sides.")
    splits = [(train[weighted[train]], test[weighted[test]]) for train, test in splits]
    if not (splits := [(train, test) for train, test in splits if len(train) and len(test)]):
        raise ValueError("No split of cv has a positive sample_weight on both of its sides.")
    return splits


def folds_without_duplicates(
    features: Any,
    rows: np.ndarray,
    n_rows: int,
    groups: Any,
    classes: np.ndarray | None,
    n_folds: int,
) -> list[Split]:
    """Return folds that keep equal rows together, or none if the usual folds will do.

    Only the given `rows` are compared, and `features` holds just those. `groups` and `classes`,
    which may be None, have an entry for each of the `n_rows`.
    """
    numbers = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    joined = duplicate_groups(features, numbers[rows])
    if joined is None or len(np.unique(joined)) == len(np.unique(numbers[rows])):
        return []
    renumbered = np.arange(numbers.max() + 1)
    renumbered[numbers[rows]] = len(renumbered) + joined
    return grouped_folds(renumbered[numbers], classes, n_folds)


def duplicate_groups(X: Any, groups: np.ndarray | None = None) -> np.ndarray | None:
    """Number the rows so that those which must share a side of a split have the same number.

    Parameters
    ----------
    X : float array without NaN, or canonical CSR matrix
    groups : ndarray of shape (n_rows,), optional
        Rows that belong together for another reason. Groups that share a row are joined, unless
        that would put most rows in one group.

    Returns
    -------
    ndarray of shape (n_rows,), or None
        `groups` itself if no row has a duplicate, or if the rows are a few combinations of levels.
        Future rows will then be the same combinations, so a model should have seen them all.
    """
    first = LocalData(X).engine(Linear()).find_duplicates(np.zeros(X.shape[0]))
    if first is None or _repeat_by_chance(X, np.unique(first)):
        return groups
    return first if groups is None else join_groups(groups, first)


def join_groups(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Merge the `groups` that share one of the `others`, unless most rows would end in one."""
    codes = np.unique(groups, return_inverse=True)[1]
    _, leaders, other_codes = np.unique(others, return_index=True, return_inverse=True)
    pairs = codes, codes[leaders[other_codes]]
    links = sp.coo_array((np.ones(len(codes)), pairs), (codes.max() + 1,) * 2)
    joined = connected_components(links, directed=False)[1][codes]
    inevitable = max(np.bincount(other_codes).max(), len(codes) / 2)
    return joined if np.bincount(joined).max() <= inevitable else groups


def grouped_folds(
    groups: np.ndarray, classes: np.ndarray | None, n_folds: int, random_state: int | None = None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return up to `n_folds` pairs of training and validation rows that split no group.

    Every fold gets its share of the groups, and of each class if `classes` gives each row's. Given
    no `random_state`, it takes a run of neighbouring groups, as in KFold. This suits many small
    groups, on which StratifiedGroupKFold is slow.
    """
    _, leaders, group_of = np.unique(groups, return_index=True, return_inverse=True)
    n_folds = min(n_folds, len(leaders))
    if n_folds < 2:
        return []
    if random_state is None:
        order = np.argsort(leaders)
    else:
        order = np.random.default_rng(random_state).permutation(len(leaders))
    strata = np.zeros(len(leaders), int) if classes is None else classes[leaders]
    order = order[np.argsort(strata[order], kind="stable")]
    turns = np.arange(len(leaders)) % n_folds
    folds = np.empty(len(leaders), int)
    folds[order] = turns[np.lexsort((turns, strata[order]))]
    folds = folds[group_of]
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)]


def _random_folds(
    groups: np.ndarray, classes: np.ndarray | None, count: int, seed: int
) -> list[Split]:
    folds = grouped_folds(groups, classes, count, seed)
    if classes is None:
        return folds
    # A class that lies within one group can be learned, but could never be predicted if held out.
    codes = np.unique(groups, return_inverse=True)[1]
    class_of_pair = np.unique(classes * len(codes) + codes) // len(codes)
    is_confined = np.bincount(class_of_pair)[classes] == 1
    kept = np.flatnonzero(np.isin(groups, groups[is_confined]))
    if not len(kept):
        return folds
    return [(np.union1d(train, kept), np.setdiff1d(test, kept)) for train, test in folds]


def _forward_folds(groups: np.ndarray, times: np.ndarray, fractions: list[float]) -> list[Split]:
    """Each fold trains on a fraction of the rows, and tests on the next. A moment is not split."""
    starts = np.unique(np.quantile(times, fractions, method="higher"))
    folds = []
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        is_earlier = times < start
        is_new = ~np.isin(groups, groups[is_earlier])
        folds.append((np.flatnonzero(is_earlier), np.flatnonzero(is_new & (times < end))))
    return folds


def _repeat_by_chance(X: Any, distinct: np.ndarray) -> bool:
    """Whether independent columns, with the values that these have, would repeat rows too."""
    if len(distinct) > FEW_DISTINCT_ROWS:
        return False
    rows = X[distinct]
    if sp.issparse(rows):
        used, columns = np.unique(rows.indices, return_inverse=True)
        rows = sp.csr_array((rows.data, columns, rows.indptr), (len(distinct), len(used))).toarray()
    probabilities = [(rows == row).mean(axis=0).prod() for row in rows]
    return bool(sum(probabilities) >= CHANCE_COVERAGE)
