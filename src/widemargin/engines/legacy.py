"""The engine's old names, until the last caller has left them."""

from __future__ import annotations

from typing import Any

import numpy as np

from widemargin.compiled.kernel_rows import no_source
from widemargin.compiled.products import Coefficients
from widemargin.engines.padding import staggered
from widemargin.runtime import scratch


def square_room(size: int, precise: bool, n_lines: int | None = None) -> np.ndarray:
    return scratch("square", (n_lines or size, staggered(size)), "f8" if precise else "f4")


def finished_square(values: np.ndarray, rows: np.ndarray) -> Any:
    from widemargin.compiled.smo import Square

    diagonal = values.diagonal().astype(np.float64)
    return Square(values, np.arange(len(rows) + 1), diagonal, rows, *no_source(values.dtype))


class OldNames:
    own = None
    sizes = property(lambda self: self.row_scales)
    concurrent = property(lambda self: self.thread_safe)
    portable = property(lambda self: not self.remote)
    longest_square = property(lambda self: self.max_lazy_rows * self.has_rare_features)
    working_set = property(lambda self: 2047 if self.remote else None)

    def values(self: Any, _: Any, rows: Any, centres: Any) -> Any:
        return self.submatrix(centres, rows)

    def block(self: Any, rows: Any, centres: Any, out: Any) -> None:
        self.submatrix(centres, rows, out)

    def reduce(self: Any, _: Any, rows: Any, centres: Any, terms: Any, precise: bool) -> Any:
        return self.matmat(rows, centres, Coefficients(*terms), precise).T

    def product(self: Any, *arguments: Any) -> Any:
        return self.matvec(*arguments)

    def rounding(self: Any, precise: bool) -> Any:
        return self.error_bound(precise)

    def first_copies(self: Any, labels: Any) -> Any:
        return self.find_duplicates(labels)

    def expect(self: Any, rows: Any, centres: Any) -> None:
        self.prefetch(rows, centres)

    def square(self: Any, rows: Any, precise: bool, lazy: int = 0) -> Any:
        if lazy and len(rows) <= self.max_lazy_rows:
            return self._lazy(rows, self.diagonal(rows), precise, lazy, len(rows))
        values = square_room(len(rows), precise)
        values[:, len(rows) :] = 0
        self.submatrix(rows, rows, values)
        return finished_square(values, rows)

    def shared_square(self: Any, rows: Any, size: int, precise: bool) -> Any:
        if size > self.max_lazy_rows:
            return None
        square = self._lazy(rows, np.empty(size), precise, size, size)
        return square._replace(rows=np.empty(size, np.intp))

    def _lazy(self: Any, rows: Any, diagonal: Any, precise: bool, n: int, size: int) -> Any:
        from widemargin.compiled.smo import Square

        lines = np.full(size + 1, -1)
        lines[-1] = 0
        source = self.row_source(rows, size, precise)
        return Square(square_room(size, precise, n), lines, diagonal, rows, *source)
