"""Keep equal rows on one side of a split.

A join that fanned out, or an oversampled class, repeats rows. If a row is validated while its
duplicate is trained on, a model that memorises scores perfectly, and a search chooses it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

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
