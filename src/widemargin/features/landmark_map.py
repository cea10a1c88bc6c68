"""Features that are similarities to a few fixed rows."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from sklearn.base import ClassNamePrefixFeaturesOutMixin, clone
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import validate_data

from widemargin.arrays import canonical
from widemargin.engines import LocalData
from widemargin.features.base import FeatureMap
from widemargin.kernels import RBF, Kernel, Power
from widemargin.rules import FLAG, is_real, is_whole
from widemargin.runtime import single_threaded_blas

# Whitening holds this many square matrices: the kernel's, its eigenvectors and LAPACK's workspace.
MATRICES_TO_WHITEN = 4
METHODS = "sample", "kmeans"
# Eigenvalues under this fraction of the largest are dropped, since they are mostly rounding.
CUTOFF = 1e-10
# K-means sees this many rows for each landmark. It should spread the landmarks, not find clusters.
ROWS_PER_LANDMARK = 20
# Later rounds of k-means hardly move the landmarks.
ROUNDS = 8
# This many similarities, or 16 MB, are held at once.
BATCH_VALUES = 1 << 21


class LandmarkMap(ClassNamePrefixFeaturesOutMixin, FeatureMap):
    """Feature map of a row's similarities to landmarks, raw or whitened (Nyström features).

    Parameters
    ----------
    kernel : Kernel, default=None
        None is RBF with the gamma that ``gamma="scale"`` gives an SVM.
    landmarks : {"sample", "kmeans"} or array-like of shape (n_landmarks, n_features)
        Distinct rows drawn at random (the default), the means of clusters, or the given rows.
    n_landmarks : int, default=100
        How many to choose; fewer if X has fewer distinct rows. Given landmarks are all used.
    whiten : bool, default=False
        Whether to return Nyström features, whose dot products approximate the kernel, and equal it
        where either row is a landmark. An indefinite kernel keeps only its positive directions.
    cutoff : float, default=1e-10
        Whitening drops the directions whose eigenvalue is under this fraction of the largest.
    random_state : int, RandomState or None, default=None

    Attributes
    ----------
    kernel_ : Kernel
    landmarks_ : array or CSR matrix of shape (n_landmarks, n_features)
    whitening_ : ndarray of shape (n_landmarks, n_features_out), or None for raw similarities
    n_features_out_ : int
    """

    rules: ClassVar = {
        "kernel": (lambda v: v is None or isinstance(v, Kernel), "None or a kernel object"),
        "landmarks": (
            lambda v: v in METHODS if isinstance(v, str) else hasattr(v, "__len__"),
            "'sample', 'kmeans' or a matrix of rows",
        ),
        "n_landmarks": (lambda v: is_whole(v) and v > 0, "an integer above 0"),
        "whiten": FLAG,
        "cutoff": (lambda v: is_real(v) and 0 < v < 1, "a number between 0 and 1"),
    }

    def __init__(
        self,
        kernel: Kernel | None = None,
        landmarks: Any = "sample",
        n_landmarks: int = 100,
        *,
        whiten: bool = False,
        cutoff: float = CUTOFF,
        random_state: Any = None,
    ) -> None:
        self.kernel = kernel
        self.landmarks = landmarks
        self.n_landmarks = n_landmarks
        self.whiten = whiten
        self.cutoff = cutoff
        self.random_state = random_state

    def _fit(self, X: Any, n_rows: int) -> None:
        if self.kernel is None:
            variance = LocalData(X).variance(None)
            self.kernel_ = RBF(1 / (X.shape[1] * variance) if variance > 0 else 1.0)
        else:
            self.kernel_ = clone(self.kernel)
        if self.whiten and self.kernel_.needs_intercept:
            raise ValueError(
                f"{self.kernel_!r} is only conditionally positive definite, so it cannot be "
                "whitened. Use it in an exact SVM, or choose a positive definite kernel such as "
                "Exponential."
            )
        given = None if isinstance(self.landmarks, str) else self._given(X.shape[1])
        count = min(int(self.n_landmarks), X.shape[0]) if given is None else given.shape[0]
        n_held = max(n_rows, MATRICES_TO_WHITEN * count if self.whiten else 0)
        self._require(8 * n_held * count, n_rows, count)
        if given is None:
            self.landmarks_ = choose_landmarks(X, count, self.landmarks, self.random_state)
        else:
            self.landmarks_ = given
        if self.whiten:
            self.whitening_: Any = whitening(self.kernel_, self.landmarks_, self.cutoff)
            self.n_features_out_ = self.whitening_.shape[1]
        else:
            self.kernel_(self.landmarks_[:1])  # A kernel that does not suit the columns fails now.
            self.whitening_ = None
            self.n_features_out_ = self.landmarks_.shape[0]

    def _given(self, n_features: int) -> Any:
        rows = check_array(
            self.landmarks, accept_sparse="csr", dtype=np.float64, copy=True, input_name="landmarks"
        )
        if rows.shape[1] != n_features:
            raise ValueError(
                f"The landmarks have {rows.shape[1]} features, but X has {n_features}."
            )
        if hasattr(self.landmarks, "columns") and hasattr(self, "feature_names_in_"):
            validate_data(self, self.landmarks, reset=False, skip_check_array=True)
        return canonical(rows)

    def _transform(self, X: Any) -> np.ndarray:
        n_rows = X.shape[0]
        self._require(8 * n_rows * self.n_features_out_, n_rows, self.n_features_out_)
        if self.whitening_ is None:
            return self.kernel_(X, self.landmarks_)
        out = np.empty((n_rows, self.n_features_out_))
        step = BATCH_VALUES // len(self.whitening_) + 1
        for start in range(0, n_rows, step):
            span = slice(start, start + step)
            np.matmul(self.kernel_(X[span], self.landmarks_), self.whitening_, out=out[span])
        return out

    @property
    def _n_features_out(self) -> int:
        return self.n_features_out_


# ---- Choosing landmarks, and whitening the similarities to them


def choose_landmarks(X: Any, count: int, method: str, random_state: Any) -> Any:
    """Return `count` distinct landmarks in float64, or all distinct rows if there are no more."""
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
        averaging = sp.csr_array(
            (1 / sizes[nearest], (nearest, np.arange(n_rows))), (count, n_rows)
        )
        unmoved = sp.diags_array(1.0 * (sizes == 0))  # A landmark with no rows stays where it is.
        landmarks = averaging @ X + unmoved @ landmarks
    return sp.csr_array(landmarks).sorted_indices() if sp.issparse(landmarks) else landmarks


def whitening(kernel: Kernel, landmarks: Any, cutoff: float) -> np.ndarray:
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
