"""Blocks of rows that stay on the workers of a Dask cluster.

Every step is an ordinary task, whose inputs Dask can compute again from the user's graph. Losing a
worker therefore costs time and changes no bit. Each block has an owner, and a step sends one task
to each worker for all the blocks that it owns, so small blocks do not multiply the overhead.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import dask
import distributed
import numpy as np
import scipy.sparse as sp

from widemargin.runtime import thread_budget, thread_count
from widemargin.runtime.cluster import current_client, large_graphs


class Block:
    """Checked rows on a worker, and whatever an engine has prepared from them."""

    def __init__(self, X: Any) -> None:
        self.X = X
        self.prepared: dict[str, Any] = {}
        arrays = [X] if isinstance(X, np.ndarray) else [X.data, X.indices, X.indptr]
        self.n_bytes = sum(array.nbytes for array in arrays)
        self.checksum = 0
        for array in arrays if X.shape[0] else []:
            self.checksum = zlib.crc32(np.ascontiguousarray(array).data, self.checksum)

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.X,)

    def __sizeof__(self) -> int:
        return int(2.5 * self.n_bytes)  # This counts an engine's copies in both precisions.


class RowSelection:
    """A set of rows, as one bit for each row of the blocks that hold any of them."""

    def __init__(self, bounds: np.ndarray, rows: np.ndarray) -> None:
        chosen = np.zeros(bounds[-1], bool)
        chosen[rows] = True
        self.rows = np.flatnonzero(chosen)
        self.order = np.searchsorted(self.rows, rows)  # From the blocks' order to the caller's.
        used = np.flatnonzero(np.diff(np.searchsorted(self.rows, bounds))).tolist()
        self.masks = {at: np.packbits(chosen[bounds[at] : bounds[at + 1]]) for at in used}


def rows_in(mask: np.ndarray) -> np.ndarray:
    """Return the rows of a block that one mask of a `RowSelection` names."""
    return np.flatnonzero(np.unpackbits(mask))


class Shards:
    """The blocks of one matrix, computed and checked on the cluster."""

    def __init__(self, parts: Sequence[Any], check: Callable[[Any], Any], width: int) -> None:
        self.client, self.embedded = current_client()
        make = dask.delayed(partial(_make_block, check), name=_key("block"), pure=False)
        blocks = self.client.compute([make(part) for part in parts])
        seen = self.client.gather(self.client.map(_describe, blocks, pure=False))
        kept = [at for at, (n_rows, _) in enumerate(seen) if n_rows]
        self.blocks = [blocks[at] for at in kept]
        self.checksums = [seen[at][1] for at in kept]
        self.bounds = np.cumsum([0] + [seen[at][0] for at in kept])
        self.shape = int(self.bounds[-1]), width
        holders = self.client.who_has(blocks)
        self.owners = [next(iter(holders.get(block.key, ())), "") for block in self.blocks]
        self.workers: dict[str, int] = {}

    def select(self, rows: np.ndarray) -> RowSelection:
        return RowSelection(self.bounds, rows)

    def fetch(self, selection: RowSelection) -> distributed.Future:
        """Join the selected rows on one worker, in ascending order, for others to copy."""
        picked = self._submit(_pick, selection.masks, ())
        return self.client.submit(_join, *picked, key=_key("rows"))

    def take(self, rows: np.ndarray) -> Any:
        """Return rows in this machine's memory."""
        if len(rows) == 0:
            return self.take(np.zeros(1, np.intp))[:0]
        selection = self.select(rows)
        return self.fetch(selection).result()[selection.order]

    def map(
        self, function: Callable[..., Any], items: Mapping[int, Any], *shared: Any
    ) -> list[Any]:
        """Return ``function(block, item, *shared)`` for the blocks that have an item, in order.

        A future among `shared` goes from worker to worker, and arrives as its result.
        """
        return _in_order(self.client.gather(self._submit(function, items, shared)))

    def _submit(
        self, function: Callable[..., Any], items: Mapping[int, Any], shared: tuple[Any, ...]
    ) -> list[distributed.Future]:
        self._rebalance()
        blocks_by_worker: dict[str, list[int]] = {}
        for at in items:
            blocks_by_worker.setdefault(self.owners[at], []).append(at)
        futures = []
        for worker, own_blocks in blocks_by_worker.items():
            threads = thread_count() if self.embedded else self.workers.get(worker, 1)
            jobs = [(at, self.checksums[at], items[at]) for at in own_blocks]
            task = partial(_work, function, jobs, threads)
            blocks = [self.blocks[at] for at in own_blocks]
            futures.append(self._submit_at(worker, "step", task, *blocks, *shared))
        return futures

    def _submit_at(self, worker: str, name: str, *call: Any) -> distributed.Future:
        with large_graphs():  # Weights and coefficients go with their task.
            return self.client.submit(
                *call, key=_key(name), workers=[worker], allow_other_workers=True
            )

    def _rebalance(self) -> None:
        """Even out the blocks, at the start and whenever a worker has come or gone."""
        workers = self.client.nthreads()
        if not workers or workers == self.workers:
            return
        self.workers = workers
        for at, owner in enumerate(balance(np.diff(self.bounds).tolist(), self.owners, workers)):
            if owner != self.owners[at]:
                self.owners[at] = owner
                self.blocks[at] = self._submit_at(owner, "block", _moved, self.blocks[at])


def balance(sizes: Sequence[int], owners: Sequence[str], threads: Mapping[str, int]) -> list[str]:
    """Give each worker rows in proportion to its threads, moving few blocks."""
    per_thread = sum(sizes) / sum(threads.values())
    spare = {worker: per_thread * count for worker, count in threads.items()}
    settled, unassigned = list(owners), []
    for at in sorted(range(len(sizes)), key=lambda at: -sizes[at]):
        if spare.get(owners[at], 0) > sizes[at] / 2:
            spare[owners[at]] -= sizes[at]
        else:
            unassigned.append(at)
    for at in unassigned:
        settled[at] = max(spare, key=lambda worker: (spare[worker], worker == owners[at]))
        spare[settled[at]] -= sizes[at]
    return settled


def _key(name: str) -> str:
    return f"widemargin-{name}-{uuid4().hex}"


def _in_order(answers: Sequence[dict[int, Any]]) -> list[Any]:
    merged = {at: result for answer in answers for at, result in answer.items()}
    return [merged[at] for at in sorted(merged)]


# What follows runs on the workers.


def _make_block(check: Callable[[Any], Any], part: Any) -> Block:
    return Block(check(part) if part.shape[0] else np.empty(part.shape))


def _describe(block: Block) -> tuple[int, int]:
    return block.X.shape[0], block.checksum


def _moved(block: Block) -> Block:
    return block


def _work(
    function: Callable[..., Any], jobs: list[tuple[int, int, Any]], threads: int, *inputs: Any
) -> dict[int, Any]:
    blocks = inputs[: len(jobs)]
    shared = inputs[len(jobs) :]
    results = {}
    with thread_budget(threads):
        for block, (at, checksum, item) in zip(blocks, jobs, strict=True):
            if block.checksum != checksum:
                raise RuntimeError(
                    "A block of X was lost with its worker, and computing it again gave other "
                    "rows. Seed the random steps that make X, or store X and read it back."
                )
            results[at] = function(block, item, *shared)
    return results


def _pick(block: Block, mask: np.ndarray) -> Any:
    return block.X[rows_in(mask)]


def _join(*answers: dict[int, Any]) -> Any:
    parts = _in_order(answers)
    if any(map(sp.issparse, parts)):
        return sp.vstack([sp.csr_array(part, dtype=np.float64) for part in parts], format="csr")
    return np.concatenate(parts)
