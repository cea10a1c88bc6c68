"""The base class of the feature maps, which checks their parameters, input and size."""

from __future__ import annotations

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import psutil
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from widemargin.arrays import canonical
from widemargin.kernels import Kernel
from widemargin.rules import Rule, enforce
from widemargin.runtime import undone_on_failure

# Up to this many bytes are allocated without checking the free memory.
MIN_CHECKED_BYTES = 1 << 26
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class MapTooLargeError(ValueError, MemoryError):
    """Error for an explicit feature map that would not fit in memory."""


def free_memory() -> float:
    """Return the bytes that are available, within a container's limit if there is one."""
    limit = math.inf
    with contextlib.suppress(OSError, ValueError):  # There is no container, or no limit.
        limit = int(_CONTAINER_LIMIT.read_text())
    return min(limit, psutil.virtual_memory().available)


def _rounded(count: int) -> str:
    return f"{count:,}" if count < 10**15 else f"{Decimal(count):.2e}"  # It may exceed a float.


class FeatureMap(TransformerMixin, BaseEstimator, ABC):
    """Base class of the transformers whose dot products give or approximate `kernel_`."""

    rules: ClassVar[Mapping[str, Rule]]
    kernel_: Kernel
    n_features_out_: int

    @abstractmethod
    def _fit(self, X: Any, n_rows: int) -> None:
        """Fit on checked rows, if `n_rows` of them can then be mapped."""

    @abstractmethod
    def _transform(self, X: Any) -> Any:
        """Map checked rows."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Prepare the map. If that fails, the transformer stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        self
        """
        self._prepare(X, whole=False)
        return self

    def transform(self, X: Any) -> Any:
        """Map rows to the feature space.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        float64 array or CSR matrix of shape (n_samples, n_features_out)
        """
        check_is_fitted(self)
        return self._transform(self._checked(X, reset=False))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit on X and map it. A result too large for memory is refused before any work."""
        return self._transform(self._prepare(X, whole=True))

    def _prepare(self, X: Any, whole: bool) -> Any:
        for name, rule in self.rules.items():
            enforce(self, name, getattr(self, name), rule)
        with undone_on_failure(self):
            X = self._checked(X, reset=True)
            self._fit(X, X.shape[0] if whole else 1)
        return X

    def _checked(self, X: Any, reset: bool) -> Any:
        return canonical(validate_data(self, X, reset=reset, accept_sparse="csr", dtype=np.float64))

    def _require(self, n_bytes: int, n_rows: int, n_columns: int) -> None:
        """Refuse a map that needs more memory than is free."""
        if n_bytes > MIN_CHECKED_BYTES and n_bytes > (free := free_memory()):
            raise MapTooLargeError(
                f"{type(self).__name__} would make {_rounded(n_columns)} features, which for "
                f"{n_rows:,} row{'s' * (n_rows != 1)} need {_rounded(-(-n_bytes // 10**6))} MB; "
                f"{free / 1e6:,.0f} MB are free. The kernel works in that space without building "
                f"it: use SVC(kernel=widemargin.kernels.{self.kernel_!r})."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
