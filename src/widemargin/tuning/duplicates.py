"""Keep equal rows on one side of a split.

A join that fanned out, or an oversampled class, repeats rows. If a row is validated while its
duplicate is trained on, a model that memorises scores perfectly, and a search chooses it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import KFold, StratifiedKFold

from widemargin.engines import LocalData
from widemargin.kernels import Linear

# With more distinct rows than this, a fold can spare some even if they repeat only by chance.
FEW_DISTINCT_ROWS = 100
# A few rows repeat by chance if they cover this share of the combinations of their columns' values.
# Two continuous columns cover less from 34 rows on, and three crossed one-hot categories more.
CHANCE_COVERAGE = 0.03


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

    The first row of each group is dealt as KFold or, given `classes`, StratifiedKFold would deal
    it, and the rest follow. That suits many small groups, on which StratifiedGroupKFold is slow.
    Without a `random_state` the rows are not shuffled.
    """
    _, leaders, group_of = np.unique(groups, return_index=True, return_inverse=True)
    in_order = np.sort(leaders)
    strata = np.zeros(len(leaders), int) if classes is None else classes[in_order]
    n_folds = min(n_folds, np.bincount(strata).max())
    if n_folds < 2:
        return []
    kind = KFold if classes is None else StratifiedKFold
    splitter = kind(n_folds, shuffle=random_state is not None, random_state=random_state)
    folds = np.empty(len(groups), int)
    for fold, (_, held_out) in enumerate(splitter.split(in_order, strata)):
        folds[in_order[held_out]] = fold
    folds = folds[leaders[group_of]]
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
