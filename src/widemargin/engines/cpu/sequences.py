"""The engine for the gapped k-mer kernel. `compiled.kmers` describes its two algorithms."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from widemargin.compiled import kmers
from widemargin.compiled.products import Coefficients, gather
from widemargin.engines import costs
from widemargin.engines.base import Engine, Indices, as_sparse
from widemargin.kernels.sequences import GappedKmer, encode, krawtchouk
from widemargin.runtime import checkpoint, parallel_map, spans

# An index lists at most this many sequences, so that a row of sums stays in the first-level cache.
INDEXED_SEQUENCES = 2048
# The words that are near a word are collected from up to this many groups before they are added.
FOUND_GROUPS = 256
# A Gram block of one row in this many shows that a fit will need every kernel value several times.
# The whole matrix is then stored, up to this many rows, which take 72 MB.
STORED_RATIO, MAX_STORED_ROWS = 8, 3000
# A fitted model keeps its tables between predictions if they take no more bytes than this.
KEPT_BYTES = 200 * 2**20
# This bounds the rounding of the two transforms, and of the sums over words.
ERROR = 2.0**-45


class SequenceRows:
    """Encoded sequences, and for each the factor that makes its kernel with itself 1."""

    def __init__(self, X: np.ndarray, kernel: GappedKmer, weights: np.ndarray) -> None:
        self.sequences = kmers.Sequences(*encode(X), kernel.length, 1 + kernel.reverse_complement)
        self.lengths = np.diff(self.sequences.starts)
        self._longest = int(self.lengths.max(initial=0))
        rows, sums = np.arange(len(X)), np.empty(len(X))

        def add_up(span: tuple[int, int]) -> None:
            part, counted = slice(*span), (weights, kernel.max_mismatches)
            kmers.sum_with_itself(self.sequences, rows[part], *counted, self.buffer(), sums[part])

        parallel_map(add_up, spans(len(X), costs.WORD_PAIR * np.square(self.lengths).sum()))
        self.scales = sums**-0.5
        # The centres and coefficients of the last prediction against these rows, and their tables.
        self.kept: tuple[Any, Any, Iterable[np.ndarray]] = None, None, []

    def buffer(self) -> np.ndarray:
        """Return a buffer for the words of any one sequence."""
        return np.empty((2, 2 * self._longest + kmers.GROUP), np.uint16)

    def index(self, rows: Indices) -> kmers.Index:
        """Return the inverted index of some rows."""
        _, _, length, n_strands = self.sequences
        size = 2 * n_strands * int(self.lengths[rows].sum()) + kmers.GROUP
        starts = np.zeros(2 * 4 ** (length - length // 2) + 1, np.intp)
        index = kmers.Index(starts, np.empty((3, size), np.uint16))
        kmers.build_index(self.sequences, rows, self.buffer(), index)
        return index

    def share_among_bases(self, row: int, table: np.ndarray) -> np.ndarray:
        """Look up each word of a row in an engine's `table`, and divide that among its bases."""
        codes, starts, length, _ = self.sequences
        words = sliding_window_view(codes[starts[row] : starts[row + 1]], length)
        places = 1 << np.arange(length)[::-1]
        entries = ((words >> 1 & 1) @ places) << length | (words & 1) @ places
        terms = np.where((words == kmers.UNKNOWN).any(axis=1), 0, table[entries])
        return np.convolve(terms, np.full(length, self.scales[row] / length))


class SequenceEngine(Engine):
    """The engine for `GappedKmer`, on an array of checked strings."""

    row_data: SequenceRows
    centre_data: SequenceRows
    magnitude = 1.0
    _stored: np.ndarray | None = None

    def __init__(self, X: np.ndarray, kernel: GappedKmer) -> None:
        self.kernel = kernel
        self.n_rows = len(X)
        self._X = X
        self._weights = kernel.mismatch_weights()
        self._probes = _probes(kernel.length, kernel.max_mismatches)
        self.row_data = self.centre_data = self._prepare(X)
        self._mean_length = float(self.row_data.lengths.mean())
        shares = 4.0 ** -np.where(self._probes[:, 0], -(-kernel.length // 2), kernel.length // 2)
        n_pairs = self._mean_length**2 * (1 + kernel.reverse_complement)
        self._value_cost = costs.INDEXED_WORD_PAIR * float(shares.sum()) * n_pairs

    def _prepare(self, X: np.ndarray) -> SequenceRows:
        return SequenceRows(X, self.kernel, self._weights)

    def _write(self, rows: Indices, centres: Indices, out: np.ndarray) -> None:
        is_large = self.n_rows <= min(STORED_RATIO * len(rows), MAX_STORED_ROWS)
        if not (is_large and self._original is None and np.array_equal(rows, centres)):
            return self._compute(rows, centres, out)
        if self._stored is None:
            matrix = np.empty((self.n_rows, self.n_rows))
            self._compute(self.all_rows, self.all_rows, matrix)
            self._stored = matrix  # Only now may other threads read it.
        gather(self._stored, rows, centres, out)

    def _compute(self, rows: Indices, centres: Indices, out: np.ndarray) -> None:
        X, Z, out = self.row_data, self.centre_data, out[: len(rows), : len(centres)]
        if len(rows) > len(centres):  # Indexing a word costs far less than looking one up.
            X, rows, Z, centres, out = Z, centres, X, rows, out.T
        is_symmetric = X is Z and np.array_equal(rows, centres)
        for left in range(0, len(centres), INDEXED_SEQUENCES):
            columns, top = slice(left, left + INDEXED_SEQUENCES), left * is_symmetric
            self._write_strip(X, rows[top:], Z, centres[columns], is_symmetric, out[top:, columns])
        for i in range(len(rows) if is_symmetric else 0):
            out[:i, i] = out[i, :i]

    def _write_strip(
        self,
        X: SequenceRows,
        rows: Indices,
        Z: SequenceRows,
        centres: Indices,
        is_lower_triangle: bool,
        out: np.ndarray,
    ) -> None:
        index = Z.index(centres)
        last = np.arange(len(rows)) if is_lower_triangle else np.full(len(rows), len(centres))
        counted = self._probes, self._weights, self.kernel.max_mismatches

        def write(span: tuple[int, int]) -> None:
            part = slice(*span)
            some, sums = rows[part], np.zeros(out[part].shape)
            buffers = X.buffer(), np.empty((FOUND_GROUPS, 2), np.intp)
            kmers.add_similar_words(X.sequences, some, index, last[part], *counted, *buffers, sums)
            out[part] = sums * np.outer(X.scales[some], Z.scales[centres])

        parallel_map(write, spans(len(rows), self._value_cost * out.size))

    def matmat(
        self, rows: Indices, centres: Indices, coefficients: Coefficients, float64: bool = True
    ) -> np.ndarray:
        rows, n_outputs = np.ascontiguousarray(rows), len(coefficients.indptr) - 1
        indexing = costs.INDEXED_WORD * self._mean_length * max(len(rows), len(centres))
        by_values = indexing + self.cost(len(rows), len(centres), True)
        if self._original is not None and 8 * 4**self.kernel.length * n_outputs <= KEPT_BYTES:
            # A fitted model passes the same two objects each time.
            last_centres, last_coefficients, tables = self.centre_data.kept
            if centres is not last_centres or coefficients is not last_coefficients:
                tables = [self.table(*terms) for terms in _outputs(centres, coefficients)]
                self.centre_data.kept = centres, coefficients, tables
        elif by_values < n_outputs * self._table_cost(len(rows) + len(centres)):
            return self.submatrix(rows, centres) @ as_sparse(coefficients, len(centres))
        else:
            tables = (self.table(*terms) for terms in _outputs(centres, coefficients))
        return np.column_stack([self._sum_entries(rows, table) for table in tables])

    def table(self, centres: Indices, coefficients: np.ndarray) -> np.ndarray:
        """Return what each possible word adds to a row's product, before the row is normalised."""
        checkpoint()
        Z, length = self.centre_data, self.kernel.length
        table = np.zeros(4**length)
        kmers.count_words(Z.sequences, centres, coefficients * Z.scales[centres], Z.buffer(), table)
        spectrum = self._weights @ krawtchouk(length).astype(np.float64) / len(table)
        kmers.convolve(table, length, spectrum)
        return table

    def _sum_entries(self, rows: Indices, table: np.ndarray) -> np.ndarray:
        X, sums = self.row_data, np.empty(len(rows))

        def add_up(span: tuple[int, int]) -> None:
            part = slice(*span)
            kmers.sum_entries(X.sequences, rows[part], table, X.buffer(), sums[part])

        parallel_map(add_up, spans(len(rows), costs.TABLE_ACCESS * self._mean_length * len(rows)))
        return sums * X.scales[rows]

    def diagonal(self, rows: Indices) -> np.ndarray:
        return np.ones(len(rows))

    def error_bound(self, float64: bool) -> float:
        return ERROR

    def cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        return self._value_cost * n_rows * n_centres

    def product_cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        return min(self.cost(n_rows, n_centres, True), self._table_cost(n_rows + n_centres))

    def _table_cost(self, n_rows: int) -> float:
        accesses = costs.TABLE_ACCESS * self._mean_length * n_rows
        return costs.TABLE_ENTRY * 4**self.kernel.length + accesses

    def find_duplicates(self, labels: np.ndarray) -> np.ndarray | None:
        seen: dict[tuple[str, Any], int] = {}
        keys = zip(self._X.tolist(), labels.tolist(), strict=True)
        first = [seen.setdefault(key, row) for row, key in enumerate(keys)]
        return None if len(seen) == len(first) else np.array(first, np.intp)


def _outputs(centres: Indices, coefficients: Coefficients) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each output's own centres, and their coefficients."""
    indptr, indices, data = coefficients
    return [(centres[indices[start:stop]], data[start:stop]) for start, stop in pairwise(indptr)]


def _probes(length: int, most: int) -> np.ndarray:
    """Return the `probes` of `add_similar_words`, for words with at most so many mismatches."""
    probes = []
    for half, size in enumerate((length // 2, length - length // 2)):
        for flip in range(4**size):
            changed = ((flip >> size | flip) % 2**size).bit_count()
            least = changed + half * (most // 2 + 1)
            if least <= (most if half else most // 2):
                probes.append((half, flip, least))
    return np.array(probes, np.intp)
