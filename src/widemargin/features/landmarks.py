"""Choose landmarks among rows, and whiten the similarities to them."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from sklearn.utils import check_random_state

from widemargin.engines import LocalData
from widemargin.kernels import Kernel, Power
from widemargin.runtime import single_threaded_blas

METHODS = "sample", "kmeans"
# Eigenvalues under this share of the largest are dropped, since rounding swamps their directions.
CUTOFF = 1e-10
# K-means sees this many rows for each landmark. It should spread the landmarks, not find clusters.
ROWS_PER_LANDMARK = 20
# Later rounds of k-means hardly move the landmarks.
ROUNDS = 8
# This many similarities, or 16 MB, are held at once.
BATCH_VALUES = 1 << 21


def choose_landmarks(X: Any, count: int, method: str, random_state: Any) -> Any:
    """Return `count` distinct landmarks, or all distinct rows if there are no more.

    Parameters
    ----------
    X : float array or canonical CSR matrix of shape (n_rows, n_features)
    count : int
    method : {"sample", "kmeans"}
    random_state : int, RandomState or None

    Returns
    -------
    float64 array or CSR matrix, like X, of shape (at most count, n_features)
    """
    order = check_random_state(random_state).permutation(X.shape[0])
    landmarks = _first_distinct(X, order, count)
    if method == "sample" or landmarks.shape[0] < count:
        return landmarks
    rows = np.sort(order[: ROWS_PER_LANDMARK * count])
    return _k_means(landmarks, X[rows].astype(np.float64, copy=False))


def _first_distinct(X: Any, order: np.ndarray, count: int) -> Any:
    """Return the first `count` rows in `order` that differ, looking at few more than that."""
    seen = count
    while True:
        rows = X[order[:seen]].astype(np.float64, copy=False)
        first = LocalData(rows).engine(Power(1)).find_duplicates(np.zeros(rows.shape[0]))
        distinct = np.arange(rows.shape[0]) if first is None else np.unique(first)
        if len(distinct) >= count or seen >= len(order):
            return rows[distinct[:count]]
        seen *= 2


def _k_means(landmarks: Any, X: Any) -> Any:
    """Run Lloyd's k-means from the given landmarks.

    Unlike scikit-learn's, it keeps sparse means sparse. It also uses no OpenMP, which hangs in
    forked children and rounds by the number of threads.
    """
    n_rows, count = X.shape[0], landmarks.shape[0]
    step = BATCH_VALUES // count + 1
    closeness = Power(1)  # This kernel is minus the squared distance.
    previous = None
    for _ in range(ROUNDS):
        batches = (X[start : start + step] for start in range(0, n_rows, step))
        nearest = np.concatenate([closeness(batch, landmarks).argmax(axis=1) for batch in batches])
        if previous is not None and np.array_equal(nearest, previous):
            break
        previous = nearest
        sizes = np.bincount(nearest, minlength=count)
        shares = sp.csr_array((1 / sizes[nearest], (nearest, np.arange(n_rows))), (count, n_rows))
        unmoved = sp.diags_array(1.0 * (sizes == 0))  # A landmark with no rows stays where it is.
        landmarks = shares @ X + unmoved @ landmarks
    return sp.csr_array(landmarks).sorted_indices() if sp.issparse(landmarks) else landmarks


def whitening(kernel: Kernel, landmarks: Any, cutoff: float = CUTOFF) -> np.ndarray:
    """Return W, of shape (n_landmarks, rank), with W' k(landmarks, landmarks) W = I.

    The rows of k(X, landmarks) W are the Nyström features (Williams and Seeger, 2001). Directions
    come in order of falling eigenvalue. Those at or under `cutoff` times the largest are dropped.
    """
    similarities = kernel(landmarks)
    with single_threaded_blas():
        values, vectors = scipy.linalg.eigh(
            similarities.T, overwrite_a=True, check_finite=False, driver="evd"
        )
    if not values[-1] > 0:
        raise ValueError(
            f"{kernel!r} has no positive eigenvalue on these landmarks, so it cannot be whitened."
        )
    kept = np.flatnonzero(values > cutoff * values[-1])[::-1]
    return vectors[:, kept] / np.sqrt(values[kept])
