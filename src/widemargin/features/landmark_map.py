"""Features that are similarities to a few fixed rows."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, clone
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from widemargin.arrays import canonical
from widemargin.engines import LocalData
from widemargin.features.base import FeatureMap
from widemargin.features.landmarks import (
    BATCH_VALUES,
    CUTOFF,
    METHODS,
    choose_landmarks,
    whitening,
)
from widemargin.kernels import RBF, Kernel
from widemargin.rules import is_real, is_whole

# Whitening holds this many square matrices: the kernel's, its eigenvectors and LAPACK's workspace.
MATRICES_TO_WHITEN = 4


class LandmarkMap(ClassNamePrefixFeaturesOutMixin, FeatureMap):
    """Map each row to its similarities to landmarks, raw or whitened.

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
        Whitening drops the directions whose eigenvalue is under this share of the largest.
    random_state : int, RandomState or None, default=None

    Attributes
    ----------
    kernel_ : Kernel
    landmarks_ : array or CSR matrix of shape (n_landmarks, n_features)
    whitening_ : ndarray of shape (n_landmarks, n_features_out_), or None for raw similarities
    n_features_out_ : int
    """

    rules: ClassVar = {
        "kernel": (lambda v: v is None or isinstance(v, Kernel), "None or a kernel object"),
        "landmarks": (
            lambda v: v in METHODS if isinstance(v, str) else hasattr(v, "__len__"),
            "'sample', 'kmeans' or a matrix of rows",
        ),
        "n_landmarks": (lambda v: is_whole(v) and v > 0, "an integer above 0"),
        "whiten": (lambda v: isinstance(v, bool | np.bool_), "True or False"),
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
