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
from widemargin.panels import finished_square, padded, square_room
from widemargin.runtime import parallel_map, scratch
from widemargin.solver.blocks import largest_square, solves_at_once
from widemargin.solver.problem import Settings

SMALL = 2048  # variables: beyond, shrinking saves more than Python costs
COPYING = 1.0  # ns a value that storing must save before it pays ...
SEGMENT = 60e3  # ... and ns of Python for each segment
SHORT = 200  # variables of a typical segment: up to here most of them need their lines
STRIP = 512  # lines: with fewer, packing the rows costs much beside the values
TASK = 5e6  # ns: long enough to hide Python, short enough to keep the threads even
_NOTHING = {
    precise: Stored(np.empty(0, dtype), np.empty((0, 0), dtype), np.empty((0, 4), np.intp))
    for precise, dtype in ((True, np.float64), (False, np.float32))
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
        precise: bool,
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
            marks = self._plan(sides[chosen], sizes[chosen], settings.cache_bytes, precise)
            ends = (marks[1:] != marks[:-1]).nonzero()[0] + 1
            self.tasks += [chosen[a:b] for a, b in pairwise([0, *ends.tolist(), len(chosen)])]

    def _plan(
        self, sides: np.ndarray, sizes: np.ndarray, cache_bytes: float, precise: bool
    ) -> np.ndarray:
        """Decide whether to store values, and return a number for each problem's task."""
        engine, per_value = self.engine, self.engine.cost(1024, 1024, precise) / 1024**2
        lazy = engine.shared_square(self.rows[:1], int(sizes.max()), precise) is not None
        crowded = sizes.sum() <= 2 * SHORT * len(sizes) or engine.longest_square > 0
        pays = (sizes @ sizes) * (per_value - COPYING) > SEGMENT * len(self.lengths)
        if engine.portable and (not lazy or (crowded and pays and len(sides) > 3)):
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
        lines = np.minimum(sizes, 100 + sizes / 4)  # and about as many steps
        costs = (lines * (150 + sizes * (0.5 + per_value))).cumsum()
        return costs // min(max(costs[-1] / 8, TASK / 8), TASK)

    def room(self, sides: np.ndarray, longest: int, precise: bool) -> tuple[Square, Stored]:
        """Return the square of a lone problem, or room for each and what to fill it from."""
        if len(sides) == 1:
            square = self.engine.square(self._rows_of(sides[0]), precise, longest)
            return square, _NOTHING[precise]
        if not self.stored:
            shared = self.engine.shared_square(self.rows, longest, precise)
            assert shared is not None
            return shared, _NOTHING[precise]
        own, places = self.own_squares(precise)
        places, firsts, seconds = places.copy(), np.unique(sides[:, 0]), np.unique(sides[:, 1])
        for column, segments in (2, firsts), (3, seconds):
            places[segments, column] = np.cumsum(self.lengths[segments]) - self.lengths[segments]
        centres, rows = self._rows_of(firsts), self._rows_of(seconds)
        cross = scratch("strip", (len(centres), padded(len(rows)) + 16), own.dtype)
        self.engine.block(rows, centres, cross)
        values = square_room(longest, precise)
        values[:] = 0
        return finished_square(values, np.empty(longest, np.intp)), Stored(own, cross, places)

    def _rows_of(self, segments: np.ndarray) -> np.ndarray:
        return np.concatenate([self.rows[self.cuts[at] : self.cuts[at + 1]] for at in segments])

    def own_squares(self, precise: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each segment's square, and its places. Two threads may both make the same."""
        if precise not in self._own:
            places = np.zeros((len(self.lengths), 4), np.intp)
            places[:, 1] = widths = [padded(length) for length in self.lengths.tolist()]
            ends = np.cumsum(self.lengths * widths)
            places[1:, 0] = ends[:-1]
            own = np.empty(ends[-1], np.float64 if precise else np.float32)

            def write(at: int) -> None:
                rows = self.rows[self.cuts[at] : self.cuts[at + 1]]
                self.engine.block(rows, rows, own[places[at, 0] : ends[at]].reshape(len(rows), -1))

            used = np.flatnonzero(self.lengths).tolist()
            parallel_map(write, used, None if self.engine.concurrent else 1)
            self._own[precise] = own, places
        return self._own[precise]
