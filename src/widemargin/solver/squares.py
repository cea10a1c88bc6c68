"""Where the problems of a batch get their kernel values, and which are solved together.

A pair of classes that computes its own lines repeats the work of others: each value between two
classes is computed twice, and each within a class once for every other class. That is still least
where values are cheap or few rows are support vectors. Otherwise each class's square is stored
once, the values between classes a strip at a time, and each pair's square is copied from those.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from widemargin.compiled.batches import Stored
from widemargin.compiled.smo import Square
from widemargin.engines import Engine
from widemargin.engines.cpu.buffers import finished_square, padded, square_room, staggered
from widemargin.runtime import parallel_map, scratch
from widemargin.solver.problem import Settings
from widemargin.solver.smo_rounds import largest_square, solves_at_once

SMALL = 2048  # variables: beyond, shrinking saves more than Python costs
FEWEST_LINES = 100  # a problem needs about so many of its lines, and a quarter of them more
COPYING = 0.6  # ns to copy a value into a square
SEGMENT = 60e3  # ns of Python to store a segment's square
STRIP = 512  # lines: with fewer, packing the rows costs much beside the values
TASK = 5e6  # ns: long enough to hide Python, short enough to keep the threads even
_NOTHING = {
    float64: Stored(np.empty(0, dtype), np.empty((0, 0), dtype), np.empty((0, 4), np.intp))
    for float64, dtype in ((True, np.float64), (False, np.float32))
}


def largest_small(settings: Settings) -> int:
    """Return the most variables of a problem that is solved in compiled code."""
    return min(SMALL, largest_square(settings))


class Squares:
    """The squares of problems that each join two segments of `rows`, listed by their first.

    Attributes
    ----------
    tasks : list of ndarray
        Runs of problems. They do not depend on the number of threads.
    at_once : int
    stored : bool
        Whether squares are copied from stored values.
    """

    def __init__(
        self,
        engine: Engine,
        rows: np.ndarray,
        cuts: np.ndarray,
        sides: np.ndarray,
        settings: Settings,
        float64: bool,
    ) -> None:
        self.engine, self.rows, self.cuts, self.stored = engine, rows, cuts, False
        self._own: dict[bool, tuple[np.ndarray, np.ndarray]] = {}
        self.tasks, self.at_once = [np.arange(len(sides))], 1
        if len(sides) == 1:
            return
        self.lengths = cuts[1:] - cuts[:-1]
        sizes = self.lengths[sides].sum(axis=1)
        self.at_once = solves_at_once(engine, int(sizes.max()), settings)
        small = sizes <= largest_small(settings)
        self.tasks = list((~small).nonzero()[0][:, None])  # the longest go first
        if len(chosen := small.nonzero()[0]):
            marks = self._plan(sides[chosen], sizes[chosen], settings, float64)
            ends = (marks[1:] != marks[:-1]).nonzero()[0] + 1
            self.tasks += [chosen[a:b] for a, b in pairwise([0, *ends.tolist(), len(chosen)])]

    def _plan(
        self, sides: np.ndarray, sizes: np.ndarray, settings: Settings, float64: bool
    ) -> np.ndarray:
        """Decide whether to store values, and return a number for each problem's task."""
        engine, per_value = self.engine, self.engine.cost(1024, 1024, float64) / 1024**2
        cache_bytes = settings.cache_bytes
        lazy = engine.shared_square(self.rows[:1], int(sizes.max()), float64) is not None
        # Among wide sparse rows, nearly all are support vectors.
        lines = sizes if engine.longest_square else np.minimum(sizes, FEWEST_LINES + sizes / 4)
        saved = sizes @ (lines * per_value - sizes * (per_value / 4 + COPYING))
        if engine.portable and (
            not lazy or (saved > SEGMENT * len(self.lengths) and len(sides) > 3)
        ):
            lengths = self.lengths * (np.bincount(sides.ravel(), None, len(self.lengths)) > 0)
            height = max(min(STRIP, cache_bytes // (64 * lengths.sum())), 1)
            own = 12 * lengths @ (lengths + padded(1))  # bytes, should both precisions be needed
            each = 8 * ((height + lengths.max()) * lengths.sum() + sizes.max() ** 2)
            if own + 2 * each <= cache_bytes:
                self.stored, self.lengths = True, lengths
                self.at_once = min(self.at_once, int((cache_bytes - own) / each))
                return (lengths.cumsum() // height)[sides[:, 0]]
        if not lazy:
            return np.arange(len(sides))
        steps = lines * (4 if settings.polish else 2)
        costs = (steps * (100 + sizes / 4) + lines * sizes * per_value).cumsum()
        return costs // min(max(costs[-1] / 8, TASK / 8), TASK)

    def room(self, sides: np.ndarray, longest: int, float64: bool) -> Square:
        """Return the square of a lone problem, or room for each of a task's."""
        if len(sides) == 1:
            return self.engine.square(self._rows_of(sides[0]), float64, longest)
        if self.stored:
            values = square_room(longest, float64)
            values[:] = 0
            return finished_square(values, np.empty(longest, np.intp))
        shared = self.engine.shared_square(self.rows, longest, float64)
        assert shared is not None
        return shared

    def values(self, sides: np.ndarray, float64: bool) -> Stored:
        """Return what a task's squares are copied from, until this thread asks again."""
        if len(sides) == 1 or not self.stored:
            return _NOTHING[float64]
        own, places = self.own_squares(float64)
        places, firsts, seconds = places.copy(), np.unique(sides[:, 0]), np.unique(sides[:, 1])
        for column, segments in (2, firsts), (3, seconds):
            places[segments, column] = np.cumsum(self.lengths[segments]) - self.lengths[segments]
        centres, rows = self._rows_of(firsts), self._rows_of(seconds)
        cross = scratch("strip", (len(centres), staggered(len(rows))), own.dtype)
        self.engine.block(rows, centres, cross)
        return Stored(own, cross, places)

    def _rows_of(self, segments: np.ndarray) -> np.ndarray:
        return np.concatenate([self.rows[self.cuts[at] : self.cuts[at + 1]] for at in segments])

    def own_squares(self, float64: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each segment's square, and its places. Two threads may both make the same."""
        if float64 not in self._own:
            places = np.zeros((len(self.lengths), 4), np.intp)
            places[:, 1] = widths = [padded(length) for length in self.lengths.tolist()]
            ends = np.cumsum(self.lengths * widths)
            places[1:, 0] = ends[:-1]
            own = np.empty(ends[-1], np.float64 if float64 else np.float32)

            def write(at: int) -> None:
                rows = self.rows[self.cuts[at] : self.cuts[at + 1]]
                self.engine.block(rows, rows, own[places[at, 0] : ends[at]].reshape(len(rows), -1))

            used = np.flatnonzero(self.lengths).tolist()
            parallel_map(write, used, None if self.engine.concurrent else 1)
            self._own[float64] = own, places
        return self._own[float64]
