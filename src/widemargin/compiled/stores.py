"""Data rows as the compiled loops read them, and the loops that go row by row.

Columns are of three kinds. *Direct* columns are mostly non-zero and kept as a matrix. The others
are kept row by row without their zeros: the *frequent* ones first, then the *rare* ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.compiled.jit import loop
from widemargin.compiled.metrics import CHI2, MANHATTAN, SQEUCLIDEAN


class Store(NamedTuple):
    direct: np.ndarray  # (n_rows, n_direct)
    starts: np.ndarray  # row i's frequent entries start at [2i], its rare ones at [2i + 1]
    columns: np.ndarray  # each entry's place: direct columns count first, then frequent, then rare
    values: np.ndarray
    norms: np.ndarray  # each row's distance from zero over its entries; 0 for dot products

    def take(self, rows: np.ndarray) -> Store:
        """Return a copy of some rows."""
        halves = (2 * rows[:, None] + np.arange(2)).ravel()
        ends, starts = self.starts[halves + 1], np.zeros(len(halves) + 1, np.intp)
        sizes = ends - self.starts[halves]
        entries = np.repeat(ends - np.cumsum(sizes, out=starts[1:]), sizes) + np.arange(starts[-1])
        direct = self.direct.take(rows, axis=0)
        return Store(direct, starts, self.columns[entries], self.values[entries], self.norms[rows])


@loop()
def split_rows(
    values: np.ndarray,
    bounds: np.ndarray,
    places: np.ndarray,
    shifts: np.ndarray,
    dense: bool,
    n_panel: int,
    metric: int,
    store: Store,
    first: int,
    last: int,
    count: bool,
) -> None:
    """Distribute the rows `first` to `last` of a matrix into `store`, less each column's shift.

    Row i holds ``values[bounds[i]:bounds[i + 1]]``. `places` has one item per column if the matrix
    is `dense`, else one per value; -1 marks a column that counts only in the norm. With `count`,
    only the number of entries is written, into ``store.starts[1:]``.
    """
    direct, starts, columns, entries, norms = store
    n_direct = direct.shape[1]
    for row in range(first, last):
        frequent = 0 if count else starts[2 * row]
        rare = 0 if count else starts[2 * row + 1]
        offset = bounds[row] if dense else 0
        norm = 0.0
        if not (count or dense):
            for place in range(n_direct):
                direct[row, place] = -shifts[place]
        for index in range(bounds[row], bounds[row + 1]):
            place = places[np.uintp(index - offset)]
            value = values[np.uintp(index)] - shifts[place]
            if 0 <= place < n_direct:
                if not count:
                    direct[row, place] = value
            elif value != 0:
                norm += value * value if metric == SQEUCLIDEAN else abs(value)
                if place >= 0:
                    entry = frequent if place < n_panel else rare
                    frequent += place < n_panel
                    rare += place >= n_panel
                    if not count:
                        columns[entry], entries[entry] = place, value
        if count:
            starts[2 * row + 1], starts[2 * row + 2] = frequent, rare
        elif metric in (SQEUCLIDEAN, MANHATTAN, CHI2):
            norms[row] = norm


@loop()
def first_copies(
    direct: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    table: np.ndarray,
    first: np.ndarray,
) -> int:
    """Find for each row the first with the same features and label; return how many differ.

    The floats come viewed as uint64. `table` is a hash table of -1, a power of two in size.
    """
    mixer = np.uint64(0x9E3779B97F4A7C15)
    mask = len(table) - 1
    distinct = 0
    for row in range(len(first)):
        begin, size = starts[2 * row], starts[2 * row + 2] - starts[2 * row]
        key = labels[row]
        for k in range(direct.shape[1]):
            key = (key ^ (key >> np.uint64(29))) * mixer + direct[row, k]
        for entry in range(begin, begin + size):
            key = (key ^ (key >> np.uint64(29))) * mixer + values[entry] + columns[entry]
        key = (key ^ (key >> np.uint64(32))) * mixer
        slot = np.intp(key >> np.uint64(32)) & mask
        while table[slot] >= 0:
            other = table[slot]
            start = starts[2 * other]
            same = labels[other] == labels[row] and starts[2 * other + 2] - start == size
            k = 0
            while same and k < direct.shape[1]:
                same = direct[other, k] == direct[row, k]
                k += 1
            k = 0
            while same and k < size:
                same = (
                    values[start + k] == values[begin + k]
                    and columns[start + k] == columns[begin + k]
                )
                k += 1
            if same:
                break
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = row
            distinct += 1
        first[row] = table[slot]
    return distinct


@loop(nogil=False)
def sum_rows(store: Store, rows: np.ndarray, coefficients: np.ndarray, total: np.ndarray) -> None:
    """total += coefficients @ X[rows], by place."""
    direct, starts, columns, values, _ = store
    for i in range(len(rows)):
        row, coefficient = rows[i], coefficients[i]
        for place in range(direct.shape[1]):
            total[place] += coefficient * direct[row, place]
        for entry in range(starts[2 * row], starts[2 * row + 2]):
            total[columns[entry]] += coefficient * values[entry]


@loop(reorder=True)
def dot_rows(store: Store, rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """out = X[rows] @ weights, by place."""
    direct, starts, columns, values, _ = store
    for i in range(len(rows)):
        row, total = np.uintp(rows[i]), 0.0
        for place in range(direct.shape[1]):
            total += weights[place] * direct[row, place]
        if len(values):
            for entry in range(starts[2 * rows[i]], starts[2 * rows[i] + 2]):
                total += weights[columns[entry]] * values[entry]
        out[i] = total
