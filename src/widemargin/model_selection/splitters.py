"""Cross-validation splits, and keeping duplicate rows on one side of them.

A join that fanned out, or an oversampled class, repeats rows. If a row is validated while its
duplicate is trained on, a model that memorises scores perfectly, and a search chooses it.
"""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv

from widemargin.engines import LocalData
from widemargin.kernels import Linear
from widemargin.rules import InvalidParameterError

# The indices of the training rows and of the validation rows.
Split = tuple[np.ndarray, np.ndarray]

# With more distinct rows than this, a fold can spare some even if they repeat only by chance.
FEW_DISTINCT_ROWS = 100
# A few rows repeat by chance if they cover this share of the combinations of their columns' values.
# Two continuous columns cover less from 34 rows on, and three crossed one-hot categories more.
CHANCE_COVERAGE = 0.03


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
    if groups is None:
        return first
    codes = np.unique(groups, return_inverse=True)[1]
    links = sp.coo_array((np.ones(len(codes)), (codes, codes[first])), (codes.max() + 1,) * 2)
    joined = connected_components(links, directed=False)[1][codes]
    largest = np.bincount(joined).max()
    inevitable = max(np.bincount(first).max(), len(first) / 2)
    return joined if largest <= inevitable else groups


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


def _repeat_by_chance(X: Any, distinct: np.ndarray) -> bool:
    """Whether independent columns, with the values that these have, would repeat rows too."""
    if len(distinct) > FEW_DISTINCT_ROWS:
        return False
    rows = X[distinct]
    if sp.issparse(rows):
        used, columns = np.unique(rows.indices, return_inverse=True)
        rows = sp.csr_array((rows.data, columns, rows.indptr), (len(distinct), len(used))).toarray()
    chances = [(rows == row).mean(axis=0).prod() for row in rows]
    return bool(sum(chances) >= CHANCE_COVERAGE)
