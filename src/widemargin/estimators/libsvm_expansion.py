"""A fitted function that was read from a LIBSVM model file, and predicts as LIBSVM does.

Such a file does not say how many features there are, and a feature that a row or a support vector
lacks is zero. Its labels come in an order of their own, which decides tied votes.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import pad_columns
from widemargin.estimators import pairs
from widemargin.expansion import Expansion, Precision, Rule

# If this many support vectors should have a feature, the chance that none has it is e⁻⁵ or 0.7%.
MIN_EXPECTED_COUNT = 5


@dataclass(frozen=True, eq=False)
class LibsvmExpansion(Expansion):
    """An expansion together with the other details of its LIBSVM model file.

    Attributes
    ----------
    any_width : bool
        Whether rows may be narrower or wider than the centres.
    zero_based : bool or None
        Whether the first column is the file's index 0, rather than 1. It is None if neither the
        file nor the caller said. The centres then start at index 1.
    label_order : ndarray of shape (n_classes,)
        The position among the sorted classes of each of the file's labels.
    noise_model : ndarray
        A regressor's ``probA`` or a one-class model's ``prob_density_marks``, to be written back.
    """

    any_width: bool
    zero_based: bool | None
    label_order: np.ndarray
    noise_model: np.ndarray

    @property
    def accepts_any_width(self) -> bool:
        return self.any_width

    def columns(self, X: Any) -> Any:
        """Return the rows of a LIBSVM data file as a matrix in the model's base; other X as is."""
        matrix: Any = getattr(X, "by_index", None)  # The rows that `wm.io.read_data` gives.
        if not sp.issparse(matrix):
            if self.zero_based is None:
                self._require_first_index_one(X)
            return X
        if self.centres.ndim == 1:  # With a precomputed kernel, index 0 is the row's number.
            return matrix[:, 1:].toarray()
        if self.zero_based:
            return matrix
        width = max(matrix.shape[1] - 1, self.centres.shape[1])
        at_zero = matrix.indices == 0  # The model never saw this feature, so it goes last.
        parts = matrix.data, np.where(at_zero, width, matrix.indices - 1), matrix.indptr
        return sp.csr_array(parts, (matrix.shape[0], width + int(at_zero.any())))

    def _require_first_index_one(self, X: Any) -> None:
        """Refuse a matrix that may as well start at index 0, as scikit-learn's files do.

        It starts at 1 if it ends at the model's highest index. It also does if its first column
        is so often filled that, were that index 0, several support vectors would have it.
        """
        shape = np.shape(X)
        if len(shape) != 2 or 0 in shape or self._highest_index in (0, shape[1]):
            return
        first = sp.csr_array(X)[:, [0]].toarray() if sp.issparse(X) else np.asarray(X)[:, 0]
        filled_fraction = np.count_nonzero(first) / shape[0]
        if filled_fraction * self.centres.shape[0] < MIN_EXPECTED_COUNT:
            raise ValueError(
                f"X has {shape[1]} columns and the LIBSVM model's highest index is "
                f"{self._highest_index}, so the first column could be index 0 or index 1. Say "
                "which with read_libsvm_model(path, zero_based=True or False), or pass the rows "
                "that widemargin.io.read_data gives."
            )

    @cached_property
    def _highest_index(self) -> int:
        """The highest index that a support vector has, or 0 if they have none."""
        return int(self.centres.nonzero()[1].max(initial=-1)) + 1

    def evaluate(
        self, X: Any, coarsest: Precision = Precision.FLOAT64
    ) -> tuple[np.ndarray, np.ndarray | None]:
        expansion, X = self._matched(X, None)
        return expansion.evaluate(X, coarsest)

    def decide(self, X: Any, rule: Rule) -> np.ndarray:
        expansion, X = self._matched(X, None)
        return expansion.decide(X, rule)

    def similarities(self, X: Any) -> np.ndarray:
        expansion, X = self._matched(X, None)
        return expansion.similarities(X)

    def for_voting(self, X: Any) -> tuple[Expansion, Any, np.ndarray | None]:
        return *self._matched(X, self.label_order), self.label_order

    def _matched(self, X: Any, order: np.ndarray | None) -> tuple[Expansion, Any]:
        """Return a plain expansion and X, the narrower of them padded with zeros."""
        centres, width = self.centres, X.shape[1]
        if centres.ndim == 2:
            width = max(width, centres.shape[1])
            X, centres = pad_columns(X, width), pad_columns(centres, width)
        elif width <= centres.max(initial=-1):
            raise ValueError(
                f"X has {width} columns, but the precomputed kernel needs {centres.max() + 1} "
                "or more: one for each training row."
            )
        known_width, expansion = self._recent.get(order is None, (0, None))
        if expansion is None or known_width != width:
            coefficients, intercept = self.coefficients, self.intercept
            if order is not None:
                sources, signs = pairs.reorder_pairs(order)
                coefficients = sp.csc_array(coefficients[:, sources] * signs).sorted_indices()
                intercept = intercept[sources] * signs
            expansion = Expansion(self.kernel, centres, coefficients, intercept)
            self._recent[order is None] = width, expansion
        return expansion, X

    @cached_property
    def _recent(self) -> dict[bool, tuple[int, Expansion]]:
        """The last expansion for values and the last for votes, whose engines are ready."""
        return {}
