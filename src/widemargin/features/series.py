"""Feature maps of kernels that are power series in the dot product:

    k(x, z) = Σₖ wₖ(x) wₖ(z) (u(x)·u(z))^k,   with u(x) a multiple of x.

The features are the monomials of u(x), those of degree k times wₖ(x).
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from scipy.special import gammainc, gammaln, xlogy
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.extmath import row_norms
from sklearn.utils.validation import check_is_fitted

from widemargin.arrays import with_entries
from widemargin.features import monomials
from widemargin.features.base import FeatureMap
from widemargin.kernels import RBF, Polynomial
from widemargin.rules import DEGREE, NOT_NEGATIVE
from widemargin.runtime import parallel_map

# This many features are made at once, so that they stay in the cache.
BATCH_VALUES = 1 << 16
# These are the peak bytes for listing one monomial, for spelling its name, and for making one
# stored feature of a sparse result.
PLAN_BYTES = 80
NAME_BYTES = 300
SPARSE_BYTES = 120


class SeriesMap(FeatureMap):
    """Base class of the maps to monomials whose degrees are in `degrees_`, weighted by degree."""

    kernel_: Any
    degrees_: range

    @abstractmethod
    def _series(self) -> tuple[Any, range]:
        """Return the kernel, and the degrees that are kept of its series."""

    @abstractmethod
    def _weights(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return u(x) / x, of shape (n_rows,), and w(x), of shape (n_rows, len(degrees_))."""

    def _fit(self, X: Any, n_rows: int) -> None:
        self.kernel_, self.degrees_ = self._series()
        self.n_features_out_ = monomials.count(X.shape[1], self.degrees_)
        self._require(self._size(X[:n_rows]), n_rows, self.n_features_out_)

    def _size(self, X: Any) -> int:
        """Estimate the peak bytes of mapping X."""
        width = X.shape[1]
        every = range(self.degrees_.stop)
        if not sp.issparse(X):
            return PLAN_BYTES * monomials.count(width, every) + 8 * len(X) * self.n_features_out_
        lengths, n_rows = np.unique(np.diff(X.indptr), return_counts=True)
        pairs = zip(lengths.tolist(), n_rows.tolist(), strict=True)
        stored = sum(n * monomials.count(length, every) for length, n in pairs)
        return PLAN_BYTES * monomials.count(width, every[:-1] or every) + SPARSE_BYTES * stored

    def _transform(self, X: Any) -> Any:
        self._require(self._size(X), X.shape[0], self.n_features_out_)
        if sp.issparse(X):
            blocks = self._blocks(X, partial(monomials.of_sparse, degree=self.degrees_[-1]))
            return sp.hstack(blocks, format="csr")
        family = monomials.of_full_row(X.shape[1], self.degrees_[-1])
        expand = partial(monomials.of_dense, family=family)
        out = np.empty((len(X), self.n_features_out_))
        step = BATCH_VALUES // self.n_features_out_ + 1

        def write(start: int) -> None:
            span = slice(start, start + step)
            np.concatenate(self._blocks(X[span], expand), axis=1, out=out[span])

        parallel_map(write, range(0, len(X), step))
        return out

    def _blocks(self, X: Any, expand: Callable[[Any], Iterator[Any]]) -> list[Any]:
        """Return the features of each degree."""
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            scales, weights = self._weights(X)
            kept = islice(expand(_scale_rows(X, scales)), self.degrees_[0], None)
            blocks = [_scale_rows(*pair) for pair in zip(kept, weights.T, strict=True)]
        if not all(np.isfinite(b.data if sp.issparse(b) else b).all() for b in blocks):
            raise ValueError(
                "The features are not finite in float64. Scale the input, for example with "
                "StandardScaler, or lower degree and gamma."
            )
        return blocks

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the name of the monomial in each output column, such as "x0^2 x1"."""
        inputs = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        self._require(NAME_BYTES * self.n_features_out_, 1, self.n_features_out_)
        kept = islice(monomials.names(inputs, self.degrees_[-1]), self.degrees_[0], None)
        return np.array([name for names in kept for name in names], dtype=object)


def _scale_rows(X: Any, scales: np.ndarray) -> Any:
    if not sp.issparse(X):
        return X * scales[:, None]
    return with_entries(X, X.data * np.repeat(scales, np.diff(X.indptr)))


class PolynomialMap(SeriesMap):
    """Feature map of the polynomial kernel, (gamma x·z + coef0) ** degree: weighted monomials.

    Sparse input gives sparse output.

    Parameters
    ----------
    degree : int, default=3
    gamma : float, default=1.0
    coef0 : float, default=0.0
        At 0 there are only the monomials of exactly `degree`; above, the lower ones too.

    Attributes
    ----------
    kernel_ : Polynomial
    degrees_ : range
    n_features_out_ : int
    """

    rules: ClassVar = {"degree": DEGREE, "gamma": NOT_NEGATIVE, "coef0": NOT_NEGATIVE}

    def __init__(self, degree: int = 3, gamma: float = 1.0, coef0: float = 0.0) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    def _series(self) -> tuple[Polynomial, range]:
        kernel = Polynomial(self.degree, self.gamma, self.coef0)
        return kernel, range(0 if kernel.coef0 else kernel.degree, kernel.degree + 1)

    def _weights(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        k = np.array(self.degrees_)
        degree = self.kernel_.degree
        binomials = gammaln(degree + 1) - gammaln(k + 1) - gammaln(degree - k + 1)
        weights = np.exp((binomials + xlogy(degree - k, self.kernel_.coef0)) / 2)
        n_rows = X.shape[0]
        return np.full(n_rows, self.kernel_.gamma**0.5), np.broadcast_to(weights, (n_rows, len(k)))


class TaylorMap(SeriesMap):
    """Feature map of the RBF kernel, from its Taylor series truncated at a degree.

    exp(−gamma ‖x − z‖²) = exp(−gamma ‖x‖²) exp(−gamma ‖z‖²) Σₖ (2 gamma x·z)^k / k!

    The series is taken about the origin, so centre the data first. Sparse input gives sparse
    output.

    Parameters
    ----------
    gamma : float, default=1.0
    degree : int, default=3

    Attributes
    ----------
    kernel_ : RBF
    degrees_ : range
    n_features_out_ : int
    """

    rules: ClassVar = {"gamma": NOT_NEGATIVE, "degree": DEGREE}

    def __init__(self, gamma: float = 1.0, degree: int = 3) -> None:
        self.gamma = gamma
        self.degree = degree

    def _series(self) -> tuple[RBF, range]:
        return RBF(self.gamma), range(self.degree + 1)

    def _weights(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        # With unit rows for u, wₖ² is Poisson's probability of k: no factor can overflow.
        k = np.array(self.degrees_)
        lengths = row_norms(X)
        means = 2 * self.kernel_.gamma * lengths[:, None] ** 2
        weights = np.exp((xlogy(k, means) - means - gammaln(k + 1)) / 2)
        return 1 / np.where(lengths > 0, lengths, 1), weights

    def error_bound(self, X: Any, Y: Any = None) -> float:
        """Bound how far a dot product of mapped rows of X and Y is from the RBF kernel.

        The features that are cut from a row have the squared length P(N > degree), for a Poisson
        variable N of mean 2 gamma ‖x‖², and the Cauchy–Schwarz inequality does the rest. The
        longest row of X, against itself, meets the bound.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows_X, n_features)
        Y : array-like or sparse matrix of shape (n_rows_Y, n_features), default=X

        Returns
        -------
        float
        """
        check_is_fitted(self)

        def cut_length(rows: Any) -> float:
            longest = row_norms(self._checked(rows, reset=False), squared=True).max()
            return float(gammainc(self.degrees_.stop, 2 * self.kernel_.gamma * longest)) ** 0.5

        return cut_length(X) ** 2 if Y is None else cut_length(X) * cut_length(Y)
