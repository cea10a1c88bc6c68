"""Data rows in a layout, with their float32 copy and their lengths, each made when first needed."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from widemargin.compiled.duplicates import find_duplicates
from widemargin.compiled.hybrid import HybridMatrix


class PreparedRows:
    """The shifted rows of one matrix. `float64` holds them as they were computed."""

    def __init__(self, matrix: HybridMatrix, metric: str) -> None:
        self.float64 = matrix
        self.metric = metric
        self._matrices = {(True, False): matrix}

    def __len__(self) -> int:
        return len(self.float64.norms)

    def matrix(self, float64: bool, expanded: bool) -> HybridMatrix:
        """Return the rows in a precision. If `expanded`, norms count the dense columns too."""
        key = float64, expanded
        if key not in self._matrices:
            dense, indptr, positions, values, norms = self.float64
            if expanded:
                norms = self.squared_lengths
            if not float64:
                dense, values, norms = self.dense_float32, _float32(values), _float32(norms)
            self._matrices[key] = HybridMatrix(dense, indptr, positions, values, norms)
        return self._matrices[key]

    @cached_property
    def dense_float32(self) -> np.ndarray:
        return _float32(self.float64.dense)

    @cached_property
    def squared_lengths(self) -> np.ndarray:
        """Each row's squared Euclidean length."""
        dense, indptr, _, values, norms = self.float64
        with np.errstate(over="ignore"):
            lengths = np.einsum("ij,ij->i", dense, dense)
            if self.metric == "sqeuclidean":
                lengths += norms
            elif len(values):
                filled = np.flatnonzero(np.diff(indptr[::2]))
                lengths[filled] += np.add.reduceat(values * values, indptr[2 * filled])
        return lengths

    @cached_property
    def largest_squared_length(self) -> float:
        return float(self.squared_lengths.max(initial=0))

    @cached_property
    def largest_sparse_norm(self) -> float:
        """The largest norm of a row outside the dense columns."""
        return float(self.float64.norms.max(initial=0))

    def metric_with_itself(self) -> np.ndarray:
        """Return the metric between each row and itself."""
        return self.squared_lengths if self.metric == "dot" else np.zeros(len(self))

    def most_rare_entries(self, rows: np.ndarray, count: int) -> int:
        """Bound the rare entries in any `count` of the `rows`."""
        counts, largest = self._rare_counts
        return min(int(counts[rows].sum()), count * largest)

    def most_rare_entries_in_a_chunk(self, rows: np.ndarray, size: int) -> int:
        """Return the most rare entries in one of the chunks of `size` that `rows` are cut into."""
        return int(np.add.reduceat(self._rare_counts[0][rows], range(0, len(rows), size)).max())

    @cached_property
    def _rare_counts(self) -> tuple[np.ndarray, int]:
        counts = self.float64.indptr[2::2] - self.float64.indptr[1::2]
        return counts, int(counts.max(initial=0))

    def find_duplicates(self, labels: np.ndarray) -> np.ndarray | None:
        """Return for each row the first with equal features and label, or None if all differ."""
        dense, indptr, positions, values, _ = self.float64
        table = np.full(2 << len(self).bit_length(), -1, np.int32)
        first = np.empty(len(self), np.intp)
        labels = np.add(labels, 0.0, dtype=np.float64)  # Adding 0.0 also turns -0.0 into 0.0.
        bits = dense.view(np.uint64), indptr, positions, values.view(np.uint64)
        n_distinct = find_duplicates(*bits, labels.view(np.uint64), table, first)
        return None if n_distinct == len(self) else first


def _float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # The error bound is then infinite.
        return values.astype(np.float32)
