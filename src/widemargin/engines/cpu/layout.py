"""Decide how each column is stored, whether the caller's matrix is dense or sparse.

Columns are first shifted by their median, where the metric allows it. That keeps timestamps from
cancelling, and turns a column that mostly holds one value into one that mostly holds zeros. Then
each becomes a dense, a frequent or a rare column of a `HybridMatrix`, by its fraction of non-zeros.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import column_medians, sample_of
from widemargin.compiled.duplicates import find_duplicates
from widemargin.compiled.hybrid import (
    ColumnPlan,
    HybridMatrix,
    convert_dense,
    convert_sparse,
    shift_dense,
)
from widemargin.compiled.metrics import CODES, JACCARD
from widemargin.engines import costs
from widemargin.engines.cpu.int16_rows import Int16Rows
from widemargin.engines.heuristics import EngineHeuristics
from widemargin.runtime import parallel_map, spans

# A dense matrix with no more columns than this cannot gain by dropping its zeros.
MAX_ALWAYS_DENSE_COLUMNS = 12
# The shifts of a few very wide rows are the medians of about this many of them.
FEW_MEDIAN_ROWS = 9
# Sparse storage must save this many operations for each column, which pays for converting to it.
MIN_SAVING = 0.1
# Panels of up to this many columns stay in cache, so an inverted index would gain nothing.
PANEL_COLUMNS = 512
# ‖x‖² + ‖z‖² − 2 x·z loses digits in proportion to the norms times the kernel's steepness. Where
# that product passes this value, the columns with the largest values are stored densely.
MAX_SCALED_NORM = 1e4
# At most this many columns of a sparse matrix are made dense for that reason.
MAX_HEAVY_COLUMNS = 256
# A table of the positions of this many columns is small, however few rows will use it.
TABLED_COLUMNS = 1 << 18
# Input in float32 or in column order is copied, at most this many values at a time.
COPIED_VALUES = 1 << 20

_NO_POSITIONS = np.empty(0, np.uint32)


class ColumnStatistics(NamedTuple):
    """What a layout is planned from. For a sparse matrix it covers only the `used` columns."""

    used: np.ndarray | None
    shifts: np.ndarray
    density: np.ndarray | None  # It is None if every column will be dense.


def plan_layout(
    X: Any, metric: str, shift: bool, steepness: float, heuristics: EngineHeuristics
) -> tuple[Layout, PreparedRows]:
    """Return the layout that suits X, and X in that layout.

    Parameters
    ----------
    X : float array, or float64 CSR matrix with sorted indices and no repeats
    metric : str
        One of `compiled.metrics.CODES`.
    shift : bool
        Whether columns may be shifted.
    steepness : float
        How much an error in the distance matters. For an RBF kernel it is gamma.
    """
    describe = _describe_dense if isinstance(X, np.ndarray) else _describe_sparse
    statistics = describe(X, shift)
    is_dense = _choose_dense(statistics, heuristics.sparse_density)
    layout = Layout(X.shape[1], metric, statistics, is_dense, heuristics)
    prepared = layout.prepare(X)
    may_cancel = layout.sparse and metric not in ("dot", *JACCARD) and steepness > 0
    if may_cancel and prepared.largest_sparse_norm > MAX_SCALED_NORM / steepness:
        is_dense = is_dense | _heavy_columns(layout, prepared.float64)
        layout = Layout(X.shape[1], metric, statistics, is_dense, heuristics)
        prepared = layout.prepare(X)
    return layout, prepared


def _describe_dense(X: np.ndarray, shift: bool) -> ColumnStatistics:
    sample = sample_of(X)
    # With so few rows that the sample has them all, sorting it would take longer than their fit.
    step = len(X) // FEW_MEDIAN_ROWS + 1 if len(sample) == len(X) < X.shape[1] / 8 else 1
    shifts = column_medians(sample[::step]) if shift else np.zeros(X.shape[1])
    if X.shape[1] <= MAX_ALWAYS_DENSE_COLUMNS:
        return ColumnStatistics(None, shifts, None)
    # Half a row more keeps a column that is empty in the sample from seeming empty in X.
    density = (np.count_nonzero(sample != shifts, axis=0) + 0.5) / (len(sample) + 0.5)
    return ColumnStatistics(None, shifts, density)


def _describe_sparse(X: Any, shift: bool) -> ColumnStatistics:
    if X.shape[1] <= X.nnz:
        counts = np.bincount(X.indices, minlength=X.shape[1])
        used = np.flatnonzero(counts)
        counts = counts[used]
    else:  # Hashed features may have billions of columns.
        used, counts = np.unique(X.indices, return_counts=True)
    density = counts / X.shape[0]
    shifts = np.zeros(len(used))
    mostly_filled = np.flatnonzero(density > 0.5)
    if shift and len(mostly_filled):
        sample = sample_of(X)
        parts = sample.data, np.searchsorted(used, sample.indices), sample.indptr
        compact = sp.csr_array(parts, shape=(sample.shape[0], len(used)))
        shifts[mostly_filled] = column_medians(compact[:, mostly_filled].toarray())
    return ColumnStatistics(used, shifts, density)


def _choose_dense(statistics: ColumnStatistics, sparse_density: float) -> np.ndarray:
    """Return which columns are faster dense: all of them, if the others would save too little."""
    density = statistics.density
    if density is None:
        return np.ones(len(statistics.shifts), bool)
    is_dense = density > sparse_density
    saving = (1 - density[~is_dense] * costs.SPARSE_ENTRY).sum()
    return is_dense | (saving < costs.SPARSE_OPERATIONS + MIN_SAVING * len(density))


def _heavy_columns(layout: Layout, matrix: HybridMatrix) -> np.ndarray:
    """Return which columns have the largest values. For dense input, that is all of them."""
    is_heavy = np.full(len(layout.positions), layout.used is None)
    largest = np.zeros(len(layout.positions))
    np.maximum.at(largest, matrix.positions, np.abs(matrix.values))
    is_heavy[np.argsort(-largest[layout.positions], kind="stable")[:MAX_HEAVY_COLUMNS]] = True
    return is_heavy


class Layout:
    """The position and shift of each column, planned from one matrix and applied to any.

    Attributes
    ----------
    used : ndarray or None
        The columns in which the planned matrix has anything, if it was sparse.
    positions : ndarray
        The position of each used column in a `HybridMatrix`.
    n_dense, first_rare, n_rare : int
    sparse : bool
        Whether any column is not dense.
    mean_frequent_entries : float
        The mean number of a row's entries in frequent columns.
    mean_rare_matches : float
        The mean number of rare columns that two rows share.
    """

    def __init__(
        self,
        width: int,
        metric: str,
        statistics: ColumnStatistics,
        is_dense: np.ndarray,
        heuristics: EngineHeuristics,
    ) -> None:
        self.width = width
        self.metric = metric
        self.used, self._column_shifts, density = statistics
        n_columns = len(is_dense)
        self.n_dense = int(np.count_nonzero(is_dense))
        self.sparse = self.n_dense < width
        self.positions = np.arange(n_columns)
        self.n_rare = 0
        self.mean_frequent_entries = self.mean_rare_matches = 0.0
        shifts = self._column_shifts
        if density is not None and self.sparse:
            is_wide = n_columns - self.n_dense > PANEL_COLUMNS
            is_rare = ~is_dense & (density < heuristics.rare_density) & is_wide
            self.n_rare = int(np.count_nonzero(is_rare))
            self.mean_frequent_entries = float(density[~is_dense & ~is_rare].sum())
            self.mean_rare_matches = float(np.square(density[is_rare]).sum())
            order = np.lexsort((is_rare, ~is_dense))
            self.positions[order] = np.arange(n_columns)
            shifts = shifts[order]
        self.first_rare = n_columns - self.n_rare
        self._plan = ColumnPlan(shifts, self.first_rare, CODES[metric])

    @property
    def n_terms(self) -> float:
        """The mean number of non-zero terms in the metric between two rows."""
        return self.n_dense + self.mean_frequent_entries + self.mean_rare_matches

    def origin(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns that are shifted, and by how much."""
        shifted = np.flatnonzero(self._column_shifts)
        columns = shifted if self.used is None else self.used[shifted]
        return columns, self._column_shifts[shifted]

    def positions_of(self, columns: np.ndarray) -> np.ndarray:
        """Return the position of each column, or -1 if the planned matrix had nothing in it."""
        keys, position_of = self._lookup(columns)
        return position_of[keys]

    def _lookup(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a key for each column, and a table of the positions by key."""
        if self.used is None or self.width <= max(8 * len(columns), TABLED_COLUMNS):
            return np.ascontiguousarray(columns, np.int32), self._position_by_column
        keys = np.searchsorted(self.used, columns).astype(np.int32)
        if len(self.used):
            keys[self.used.take(keys, mode="clip") != columns] = len(self.used)
        return keys, self._position_by_rank

    def prepare(self, X: Any) -> PreparedRows:
        """Convert a matrix of the planned width to this layout."""
        prepared = self._convert(X)
        if self.metric in JACCARD:  # These take their norms over the dense columns too.
            dense, *_, norms = prepared.float64
            with np.errstate(over="ignore"):
                is_minmax = self.metric == "minmax"
                norms += dense.sum(axis=1) if is_minmax else np.einsum("ij,ij->i", dense, dense)
        return prepared

    def _convert(self, X: Any) -> PreparedRows:
        shifts_zeros = self.used is None and self.sparse and self._plan.shifts[self.n_dense :].any()
        if shifts_zeros and not isinstance(X, np.ndarray):
            X = X.toarray()
        n_rows = X.shape[0]
        dense, norms = np.empty((n_rows, self.n_dense)), np.zeros(n_rows)
        indptr = np.zeros(2 * n_rows + 1, np.intp)
        matrix = HybridMatrix(dense, indptr, _NO_POSITIONS, norms[:0], norms)
        if isinstance(X, np.ndarray) and not self.sparse:
            return self._shift(X, matrix)

        if isinstance(X, np.ndarray):
            tasks = _dense_tasks(X)

            def convert(start: int, stop: int, count_only: bool) -> None:
                part = np.ascontiguousarray(X[start:stop], np.float64)
                convert_dense(part, self._dense_order, self._plan, count_only, matrix, start)
        else:
            tasks = spans(n_rows, costs.CONVERTED_ENTRY * X.nnz)
            data = np.ascontiguousarray(X.data)
            csr = data, *self._lookup(X.indices), X.indptr.astype(np.intp)

            def convert(start: int, stop: int, count_only: bool) -> None:
                convert_sparse(*csr, self._plan, count_only, matrix, start, stop)

        parallel_map(lambda span: convert(*span, True), tasks)
        size = np.add.accumulate(indptr, out=indptr)[-1]
        matrix = HybridMatrix(dense, indptr, np.empty(size, np.uint32), np.empty(size), norms)
        parallel_map(lambda span: convert(*span, False), tasks)
        return PreparedRows(matrix, self.metric)

    def _shift(self, X: np.ndarray, matrix: HybridMatrix) -> PreparedRows:
        """Fill a matrix whose columns are all dense."""
        prepared = PreparedRows(matrix, self.metric)
        prepared.dense_float32 = singles = np.empty(X.shape, np.float32)
        prepared.squared_lengths = lengths = np.empty(len(X))

        def shift(span: tuple[int, int]) -> None:
            rows = slice(*span)
            part = np.ascontiguousarray(X[rows], np.float64)
            shift_dense(part, self._column_shifts, matrix.dense[rows], singles[rows], lengths[rows])

        parallel_map(shift, _dense_tasks(X))
        return prepared

    @cached_property
    def _position_by_column(self) -> np.ndarray:
        table = np.full(self.width, -1, np.int32)
        table[slice(None) if self.used is None else self.used] = self.positions
        return table

    @cached_property
    def _position_by_rank(self) -> np.ndarray:
        """The positions of the used columns, and last a -1 for all others."""
        return np.append(self.positions, -1).astype(np.int32)

    @cached_property
    def _dense_order(self) -> np.ndarray:
        """The column at each position, and then those that have none."""
        positions = self.positions_of(np.arange(self.width))
        positions = np.where(positions < 0, self.width, positions)
        return np.argsort(positions, kind="stable").astype(np.uint32)


def _dense_tasks(X: np.ndarray) -> list[tuple[int, int]]:
    """Cut the rows of X into tasks that are short enough to be copied, if X has another form."""
    if X.size <= COPIED_VALUES:
        return spans(len(X), costs.CONVERTED_VALUE * X.size)
    step = COPIED_VALUES // X.shape[1] // 2 + 1
    return [(start, min(start + step, len(X))) for start in range(0, len(X), step)]


# ---- Rows converted to a layout


class PreparedRows:
    """The shifted rows of one matrix. `float64` holds them as they were computed."""

    def __init__(self, matrix: HybridMatrix, metric: str) -> None:
        self.float64 = matrix
        self.metric = metric
        self._matrices = {(True, False): matrix}
        # The tiler keeps their int16 forms here, by precision and by whether rounding is allowed.
        self.int16_forms: dict[tuple[bool, bool], Int16Rows | None] = {}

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

    @cached_property
    def smallest_norm(self) -> float:
        """The smallest norm that is not 0."""
        norms = self.float64.norms
        return float(norms.min(initial=np.inf, where=norms > 0))

    def metric_with_itself(self) -> np.ndarray:
        """Return the metric between each row and itself."""
        return self.squared_lengths if self.metric == "dot" else np.zeros(len(self))

    def max_rare_entries(self, rows: np.ndarray, count: int) -> int:
        """Bound the rare entries in any `count` of the `rows`."""
        counts, largest = self._rare_counts
        return min(int(counts[rows].sum()), count * largest)

    def max_rare_entries_per_chunk(self, rows: np.ndarray, size: int) -> int:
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
