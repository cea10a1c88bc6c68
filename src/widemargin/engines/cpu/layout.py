"""Decide how each column is stored, whether the caller's matrix is dense or sparse.

Columns are first shifted by their median, where the metric allows it. That keeps timestamps from
cancelling, and turns a column that mostly holds one value into one that mostly holds zeros. Then
each goes, by its share of non-zeros, to the part of a tile that handles it fastest.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from widemargin.compiled.copies import first_copies
from widemargin.compiled.metrics import CODES
from widemargin.compiled.stores import Plan, Store, split_dense, split_sparse
from widemargin.runtime import parallel_map, spans

SAMPLE_ROWS = 127  # enough to find a column's usual value and to estimate its density
SPARSE_ENTRY_COST = 2.2  # in direct columns: no load is shared between centres
SPARSE_FIXED_COST = 3.0  # in direct columns: the norms and the loop's branches
RARE_DENSITY = 1 / 16  # postings cost the density squared, a panel line the density over 16
PANEL_COLUMNS = 512  # up to this many, panels stay in cache and postings gain nothing
LARGEST_EXPANDED = 1e4  # ‖x‖² + ‖z‖² − 2x·z loses digits in proportion to the scaled norms
MOST_HEAVY_COLUMNS = 256  # of a sparse matrix that may be stored densely to avoid that loss
TABLED_COLUMNS = 1 << 18  # a table of this many places is small, however few rows use it

_NO_PLACES = np.empty(0, np.uint32)


class Rows:
    """A matrix in a layout, in float64 and on demand in float32."""

    def __init__(self, store: Store, metric: str) -> None:
        self.double = store
        self._stores = {(True, False): store}
        self.metric = metric

    def __len__(self) -> int:
        return len(self.double.norms)

    def store(self, precise: bool, expanded: bool = False) -> Store:
        """Return the rows; if `expanded`, with norms that count the direct columns too."""
        key = precise, expanded
        if key not in self._stores:
            direct, starts, columns, values, norms = (
                self.store(precise) if expanded else self.double
            )
            norms = self.squared_lengths if expanded else norms
            if not precise:
                with np.errstate(over="ignore"):
                    parts = direct, values, norms
                    direct, values, norms = (part.astype(np.float32, copy=False) for part in parts)
            self._stores[key] = Store(direct, starts, columns, values, norms)
        return self._stores[key]

    @cached_property
    def squared_lengths(self) -> np.ndarray:
        """Each shifted row's squared Euclidean length, over the columns that have a place."""
        direct, starts, _, values, norms = self.double
        with np.errstate(over="ignore"):
            lengths = np.einsum("ij,ij->i", direct, direct)
            if self.metric == "sqeuclidean":
                lengths += norms
            elif len(values):
                filled = np.flatnonzero(np.diff(starts[::2]))
                lengths[filled] += np.add.reduceat(values * values, starts[2 * filled])
        return lengths

    def self_metric(self) -> np.ndarray:
        """The metric between each row and itself."""
        return self.squared_lengths if self.metric == "dot" else np.zeros(len(self))

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The largest squared length, and the largest norm outside the direct columns."""
        return float(self.squared_lengths.max(initial=0)), float(self.double.norms.max(initial=0))

    @cached_property
    def _rare_counts(self) -> tuple[np.ndarray, int]:
        counts = self.double.starts[2::2] - self.double.starts[1::2]
        return counts, int(counts.max(initial=0))

    def most_rare_entries(self, which: np.ndarray, count: int) -> int:
        """Bound the rare entries in any `count` of the rows `which`."""
        counts, largest = self._rare_counts
        return min(int(counts[which].sum()), count * largest)

    def first_copies(self, labels: np.ndarray) -> np.ndarray | None:
        """Return for each row the first with equal features and label, or None if all differ."""
        direct, starts, columns, values, _ = self.double
        table = np.full(2 << len(self).bit_length(), -1, np.int32)
        first = np.empty(len(self), np.intp)
        labels = (labels + 0.0).view(np.uint64)  # adding 0.0 also turns -0.0 into 0.0
        bits = direct.view(np.uint64), starts, columns, values.view(np.uint64)
        return None if first_copies(*bits, labels, table, first) == len(self) else first


class Layout:
    """The place and shift of each column, planned from one matrix and applied to any.

    Parameters
    ----------
    X : float64 array, or CSR matrix with sorted indices and no repeats
    metric : {"dot", "sqeuclidean", "manhattan", "chi2"}
    shift : bool
        Whether columns may be shifted.
    sharpness : float
        How much an error in the distance matters; gamma for an RBF kernel.
    """

    def __init__(self, X: Any, metric: str, shift: bool, sharpness: float = 0.0) -> None:
        self.metric, self.width = metric, X.shape[1]
        self.used: np.ndarray | None = None  # of a sparse matrix, the columns that hold anything
        if isinstance(X, np.ndarray):
            medians, density = self._survey_dense(X, shift)
        else:
            medians, density = self._survey_sparse(X, shift)
        self.medians = medians
        self._assign(
            np.ones(len(medians), bool) if density is None else self._direct(density), density
        )
        self.rows = self.arrange(X)
        if (
            self.sparse
            and metric != "dot"
            and self.rows.extent[1] > LARGEST_EXPANDED / max(sharpness, 1e-300)
        ):
            self._assign(self._direct_or_heavy(), density)
            self.rows = self.arrange(X)

    def _survey_dense(self, X: np.ndarray, shift: bool) -> tuple[np.ndarray, np.ndarray | None]:
        sample = X[:: len(X) // SAMPLE_ROWS + 1]
        medians = _medians(sample) if shift else np.zeros(self.width)
        if self.width <= 4 * SPARSE_FIXED_COST:
            return medians, None
        return medians, (np.count_nonzero(sample != medians, axis=0) + 0.5) / (len(sample) + 0.5)

    def _survey_sparse(self, X: Any, shift: bool) -> tuple[np.ndarray, np.ndarray]:
        if self.width <= X.nnz:
            counts = np.bincount(X.indices, minlength=self.width)
            self.used = np.flatnonzero(counts)
            counts = counts[self.used]
        else:
            self.used, counts = np.unique(X.indices, return_counts=True)
        density = counts / X.shape[0]
        medians = np.zeros(len(self.used))
        full = np.flatnonzero(density > 0.5)
        if shift and len(full):
            sample = X[:: X.shape[0] // SAMPLE_ROWS + 1]
            parts = sample.data, np.searchsorted(self.used, sample.indices), sample.indptr
            compact = sp.csr_array(parts, shape=(sample.shape[0], len(self.used)))
            medians[full] = _medians(compact[:, full].toarray())
        return medians, density

    @staticmethod
    def _direct(density: np.ndarray) -> np.ndarray:
        direct = density * SPARSE_ENTRY_COST > 1
        saved = (1 - density[~direct] * SPARSE_ENTRY_COST).sum()
        return direct | (saved < SPARSE_FIXED_COST + 0.1 * len(density))

    def _direct_or_heavy(self) -> np.ndarray:
        """Add the columns with the largest values to the direct ones, where nothing cancels."""
        if self.used is None:
            return np.ones(self.width, bool)
        sizes = np.zeros(len(self.places))
        np.maximum.at(sizes, self.rows.double.columns, np.abs(self.rows.double.values))
        direct = self.places < self.n_direct
        direct[np.argsort(-sizes[self.places], kind="stable")[:MOST_HEAVY_COLUMNS]] = True
        return direct

    def _assign(self, direct: np.ndarray, density: np.ndarray | None) -> None:
        for stale in "_table", "_dense_order":
            vars(self).pop(stale, None)
        n_columns = self.n_panel = len(direct)
        self.n_direct = int(np.count_nonzero(direct))
        self.sparse = self.n_direct < self.width
        self.entries = 0.0  # per row, in frequent columns
        self.matches = 0.0  # per pair of rows, in rare columns
        if density is None or not self.sparse:
            self.places, self.shifts, self.n_rare = (
                np.arange(n_columns),
                np.append(self.medians, 0),
                0,
            )
            return
        rare = ~direct & (density < RARE_DENSITY) & (n_columns - self.n_direct > PANEL_COLUMNS)
        self.n_rare = int(np.count_nonzero(rare))
        self.n_panel -= self.n_rare
        self.entries = float(density[~direct & ~rare].sum())
        self.matches = float(np.square(density[rare]).sum())
        order = np.lexsort((rare, ~direct))
        self.places = np.empty(n_columns, np.intp)
        self.places[order] = np.arange(n_columns)
        self.shifts = np.append(self.medians[order], 0)  # the last serves columns with no place

    def origin(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns that are shifted, and by how much."""
        shifted = np.flatnonzero(self.medians)
        return shifted if self.used is None else self.used[shifted], self.medians[shifted]

    @cached_property
    def _table(self) -> np.ndarray:
        table = np.full(self.width, -1)
        table[self.used] = self.places
        return table

    def places_of(self, columns: np.ndarray) -> np.ndarray:
        """Return the place of each column, or -1 if the planned matrix had nothing in it."""
        if self.used is None:
            return self.places[columns]
        if self.width <= max(8 * len(columns), TABLED_COLUMNS):
            return self._table.take(columns)
        if len(self.used) == 0:
            return np.full(len(columns), -1)
        found = np.minimum(np.searchsorted(self.used, columns), len(self.used) - 1)
        return np.where(self.used[found] == columns, self.places[found], -1)

    def arrange(self, X: Any) -> Rows:
        """Store a matrix of the planned width."""
        n_rows = X.shape[0]
        if (
            not isinstance(X, np.ndarray)
            and self.used is None
            and self.shifts[self.n_direct :].any()
        ):
            X = X.toarray()  # its zeros are not zeros after the shift
        dense = isinstance(X, np.ndarray)
        starts, norms = np.zeros(2 * n_rows + 1, np.intp), np.zeros(n_rows)
        direct = np.empty((n_rows, self.n_direct))
        store = Store(direct, starts, _NO_PLACES, norms[:0], norms)
        if dense and not self.sparse:
            np.subtract(X, self.medians, out=direct)
            return Rows(store, self.metric)
        if dense:
            plan = self._plan(self.places[:0], self._dense_order)
        else:
            plan = self._plan(self.places_of(X.indices), _NO_PLACES)
            entries = _read_only(X.data), X.indptr.astype(np.intp)

        def split(span: tuple[int, int], count: bool) -> None:
            if dense:  # a block at a time, since X may have another order or dtype
                split_dense(_read_only(X[slice(*span)], np.float64), plan, store, span[0], count)
            else:
                split_sparse(*entries, plan, store, *span, count)

        tasks = spans(n_rows, 1.0 * X.size if dense else 3.0 * len(plan.places))
        parallel_map(lambda span: split(span, True), tasks)
        size = np.add.accumulate(starts, out=starts)[-1]
        store = Store(direct, starts, np.empty(size, np.uint32), np.empty(size), norms)
        parallel_map(lambda span: split(span, False), tasks)
        return Rows(store, self.metric)

    def _plan(self, places: np.ndarray, order: np.ndarray) -> Plan:
        return Plan(places, order, self.shifts, self.n_panel, CODES[self.metric])

    @cached_property
    def _dense_order(self) -> np.ndarray:
        """The column at each place, and then those with none."""
        places = self.places_of(np.arange(self.width))
        return np.argsort(np.where(places < 0, self.width, places), kind="stable").astype(np.uint32)


def _read_only(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return a contiguous view or copy, so that all callers share one compiled signature."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def _medians(sample: np.ndarray) -> np.ndarray:
    """Column medians that are values of the column, so that subtracting them gives exact zeros."""
    return np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
