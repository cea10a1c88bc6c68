"""Data rows as the compiled loops read them, and the loops that go row by row.

Columns are of three kinds. *Direct* columns are mostly non-zero and kept as a matrix. The others
are kept row by row without their zeros: the *frequent* ones first, then the *rare* ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.compiled.hints import keep_loops_as_written, prefetch
from widemargin.compiled.jit import inner, loop
from widemargin.compiled.metrics import DOT, SQEUCLIDEAN
from widemargin.compiled.vectors import CACHE_LINE

READ_AHEAD = 256  # values: a row is read out of order, which the CPU cannot foresee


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


class Plan(NamedTuple):
    """Where the columns of a matrix go in a store."""

    places: np.ndarray  # if sparse, of each value; -1 counts only in the norm
    order: np.ndarray  # if dense, the column at each place, and then those with none
    shifts: np.ndarray  # by place, and last a 0 for the columns with none
    n_panel: int
    metric: int


@inner
def _norm_term(metric: int, value: float) -> float:
    return value * value if metric == SQEUCLIDEAN else 0.0 if metric == DOT else abs(value)


@loop()
def split_dense(X: np.ndarray, plan: Plan, store: Store, first: int, count: bool) -> None:
    """Distribute the rows of X, less each column's shift, into `store` from its row `first` on.

    With `count`, only the numbers of entries are written, into ``store.starts[1:]``. Zeros come
    at random, so no branch depends on them.
    """
    keep_loops_as_written()
    _, order, shifts, n_panel, metric = plan
    direct, starts, columns, values, norms = store
    n_direct, n_places = direct.shape[1], len(shifts) - 1
    for i in range(len(X)):
        row, x = first + i, X[i]
        for column in range(0, len(x), CACHE_LINE // X.itemsize):
            prefetch(x, column + max(len(x), READ_AHEAD))
        if count:
            for half, (low, high) in enumerate(((n_direct, n_panel), (n_panel, n_places))):
                total = 0
                for place in range(low, high):
                    total += x[order[np.uintp(place)]] != shifts[np.uintp(place)]
                starts[2 * row + 1 + half] = total
            continue
        for place in range(n_direct):
            direct[np.uintp(row), place] = x[order[place]] - shifts[place]
        entry, end, place, norm = starts[2 * row], starts[2 * row + 2], n_direct, 0.0
        while entry < end and place < n_places:
            value = x[order[np.uintp(place)]] - shifts[np.uintp(place)]
            columns[np.uintp(entry)], values[np.uintp(entry)] = place, value
            entry, place = entry + (value != 0), place + 1
        for entry in range(starts[2 * row], end):
            norm += _norm_term(metric, values[np.uintp(entry)])
        for column in order[n_places:]:
            norm += _norm_term(metric, x[column])
        norms[row] = norm


@loop()
def split_sparse(
    data: np.ndarray,
    bounds: np.ndarray,
    plan: Plan,
    store: Store,
    first: int,
    last: int,
    count: bool,
) -> None:
    """Like `split_dense`, for some rows of a CSR matrix. Only its direct columns are shifted."""
    places, _, shifts, n_panel, metric = plan
    direct, starts, columns, values, norms = store
    n_direct = direct.shape[1]
    for row in range(first, last):
        if count:
            kept = rare = 0
            for index in range(bounds[row], bounds[row + 1]):
                place, filled = places[np.uintp(index)], data[np.uintp(index)] != 0
                kept, rare = (
                    kept + (filled & (place >= n_direct)),
                    rare + (filled & (place >= n_panel)),
                )
            starts[2 * row + 1], starts[2 * row + 2] = kept - rare, rare
            continue
        for place in range(n_direct):
            direct[row, place] = -shifts[place]
        frequent, rare, norm = starts[2 * row], starts[2 * row + 1], 0.0
        for index in range(bounds[row], bounds[row + 1]):
            place, value = places[np.uintp(index)], np.float64(data[np.uintp(index)])
            if 0 <= place < n_direct:
                direct[row, place] = value - shifts[place]
                continue
            norm += _norm_term(metric, value)
            if (place >= 0) & (value != 0):
                is_rare = place >= n_panel
                entry = np.uintp(frequent + (rare - frequent) * is_rare)
                columns[entry], values[entry] = place, value
                frequent, rare = frequent + 1 - is_rare, rare + is_rare
        norms[row] = norm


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
