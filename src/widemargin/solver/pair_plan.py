"""Which pairs of classes are solved together, and where they get their kernel values.

A pair that computes its own kernel rows repeats the work of others: each value between two classes
is computed twice, and each within a class once for every other class. That is still least where
values are cheap or few rows are support vectors. Otherwise each class's own block is stored once,
the values between classes are computed a strip at a time, and each pair's block is copied from
both.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from widemargin.compiled.batch import ClassBlocks
from widemargin.compiled.gram import GramBlock
from widemargin.engines import Engine, padded, staggered, tiler_of
from widemargin.runtime import parallel_map, scratch
from widemargin.solver import cost_model, gram
from widemargin.solver.problem import Settings

# A strip has about this many rows. With fewer, packing the other side costs much beside the values.
_STRIP_ROWS = 512
# Tasks of up to this many nanoseconds outweigh Python's overhead, and still balance the threads.
_MAX_TASK_COST = 5e6
# A short fit is cut into this many tasks, each of at least that fraction of `_MAX_TASK_COST`.
_MIN_TASKS = 8
# With fewer pairs, a class is in too few of them for its stored block to save anything.
_MIN_PAIRS_FOR_BLOCKS = 4
# The columns of `ClassBlocks.places`.
_SIZE, _START, _WIDTH, _TOP, _LEFT = range(5)

_NO_PLACES = np.empty((0, 0), np.intp)
NO_CLASS_BLOCKS = {
    float64: ClassBlocks(np.empty(0, dtype), np.empty((0, 0), dtype), _NO_PLACES, _NO_PLACES)
    for float64, dtype in ((True, np.float64), (False, np.float32))
}


def max_batched_size(settings: Settings) -> float:
    """Return the most variables of a problem that goes through the compiled loop."""
    return min(settings.heuristics.batch_up_to, gram.max_block_size(settings))


class PairPlan:
    """A plan for some `pairs` of classes, of shape (n_pairs, 2) and sorted by their first class.

    `members` has the rows of each class, and `float64` is the precision that the pairs start in.
    Each pair is solved for `n_folds` folds.

    Attributes
    ----------
    tasks : list of ndarray
        The positions of the pairs of each batch. They do not depend on the number of threads.
    at_once : int
        How many tasks may run side by side within the cache.
    """

    def __init__(
        self,
        engine: Engine,
        members: list[np.ndarray],
        pairs: np.ndarray,
        settings: Settings,
        float64: bool,
        n_folds: int,
    ) -> None:
        self.engine = engine
        self.n_folds = n_folds
        self.members = members
        self.float64 = float64
        self.class_sizes = np.array([len(rows) for rows in members])
        self.stores_blocks = False
        self._within: dict[bool, tuple[np.ndarray, np.ndarray]] = {}

        sizes = self.class_sizes[pairs].sum(axis=1)
        self.at_once = gram.problems_at_once(engine, int(sizes.max()), settings)
        is_small = sizes <= max_batched_size(settings)
        self.tasks = list((~is_small).nonzero()[0][:, None])  # the longest go first
        if len(small := is_small.nonzero()[0]):
            labels = self._label_tasks(pairs[small], sizes[small], settings)
            cuts = (labels[1:] != labels[:-1]).nonzero()[0] + 1
            self.tasks += [small[a:b] for a, b in pairwise([0, *cuts.tolist(), len(small)])]
        if self.stores_blocks:
            self._within_blocks(float64)  # now, while all threads are free for it

    def _label_tasks(self, pairs: np.ndarray, sizes: np.ndarray, settings: Settings) -> np.ndarray:
        """Decide whether to store class blocks, and return the task of each small pair."""
        engine = self.engine
        lazy = gram.lazy_tiler(engine, sizes.max()) is not None
        saved = cost_model.saved_by_class_blocks(engine, sizes, self.float64)
        overhead = settings.heuristics.class_blocks_from * len(self.members)
        pays = len(pairs) >= _MIN_PAIRS_FOR_BLOCKS and saved > overhead
        if pays or not lazy:
            labels = self._label_strips(pairs, int(sizes.max()), settings.cache_bytes)
            if labels is not None:
                return labels
        if not lazy:
            return np.arange(len(pairs))
        one_fold = cost_model.small_problems(engine, sizes, self.float64, settings.polish)
        costs = self.n_folds * one_fold.cumsum()
        return costs // min(max(costs[-1], _MAX_TASK_COST) / _MIN_TASKS, _MAX_TASK_COST)

    def _label_strips(
        self, pairs: np.ndarray, longest: int, cache_bytes: float
    ) -> np.ndarray | None:
        """Return the strip of each pair, or None if the class blocks do not fit the cache."""
        used = np.bincount(pairs.ravel(), minlength=len(self.members)) > 0
        sizes = self.class_sizes * used
        n_rows = sizes.sum()
        height = max(min(_STRIP_ROWS, cache_bytes // (64 * n_rows)), 1)
        within_bytes = (4 + 8) * sizes @ (sizes + padded(1))  # both precisions may be needed
        task_bytes = 8 * ((height + sizes.max()) * n_rows + longest**2)
        if within_bytes + 2 * task_bytes > cache_bytes:
            return None
        self.stores_blocks = True
        self.class_sizes = sizes
        self.at_once = min(self.at_once, int((cache_bytes - within_bytes) / task_bytes))
        return (sizes.cumsum() // height)[pairs[:, 0]]

    def gram_blocks(
        self, pairs: np.ndarray, longest: int, float64: bool
    ) -> tuple[GramBlock, ClassBlocks]:
        """Return the buffer for a task's Gram blocks, and what they may be copied from."""
        if not self.stores_blocks:
            buffer = gram.block_buffer(tiler_of(self.engine), longest, float64)
            return buffer, NO_CLASS_BLOCKS[float64]
        within, places = self._within_blocks(float64)
        places = places.copy()
        sides = []
        for column, classes in (_TOP, np.unique(pairs[:, 0])), (_LEFT, np.unique(pairs[:, 1])):
            sizes = self.class_sizes[classes]
            places[classes, column] = np.cumsum(sizes) - sizes
            sides.append(np.concatenate([self.members[each] for each in classes]))
        between = scratch("strip", (len(sides[0]), staggered(len(sides[1]))), within.dtype)
        self.engine.submatrix(sides[0], sides[1], between)
        buffer = gram.block_buffer(None, longest, float64)
        return buffer, ClassBlocks(within, between, places, pairs)

    def _within_blocks(self, float64: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each class's own block, and their places. Two threads may both make the same."""
        if float64 not in self._within:
            places = np.zeros((len(self.members), 5), np.intp)
            places[:, _SIZE] = self.class_sizes
            places[:, _WIDTH] = [padded(size) for size in self.class_sizes.tolist()]
            ends = np.cumsum(places[:, _SIZE] * places[:, _WIDTH])
            places[1:, _START] = ends[:-1]
            within = np.empty(ends[-1], np.float64 if float64 else np.float32)

            def write(each: int) -> None:
                rows = self.members[each]
                block = within[places[each, _START] : ends[each]].reshape(len(rows), -1)
                self.engine.submatrix(rows, rows, block)

            used = np.flatnonzero(self.class_sizes).tolist()
            parallel_map(write, used, None if self.engine.thread_safe else 1)
            self._within[float64] = within, places
        return self._within[float64]
