"""The engine for rows that stay on the workers of a Dask cluster.

In a round of the solver, the *driver* (the process that called `fit`) fetches the working set's
rows and solves their Gram block. The workers copy those rows from one another, and each returns
K[its rows, working set] @ changes, computed by the CPU engine of each of its blocks.

Once shrinking leaves so few rows that a product is quicker than a round trip, the driver fetches
those and goes on alone. No choice depends on the workers, so their number changes no bit.
"""

from __future__ import annotations

from functools import cache, partial
from typing import Any
from uuid import uuid4

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import sample_step
from widemargin.compiled.products import Coefficients
from widemargin.engines import costs
from widemargin.engines.base import Engine, Indices, Matvec, one_output
from widemargin.engines.dask.shards import Block, RowSelection, Shards, rows_in
from widemargin.engines.data import LocalData
from widemargin.engines.heuristics import EngineHeuristics

# The driver works alone on at most this many bytes of rows, and on at most this fraction of them.
FETCHED_BYTES = 1 << 28
FETCHED_FRACTION = 1 / 4
# A stored value takes this many bytes, in float64 and in float32.
VALUE_BYTES = 12
# Each block bounds its error against a sample. This factor covers the rows of the other blocks.
SAFETY = 2


class FetchedRows:
    """Rows that the driver has fetched, their engine, and their copy on the cluster."""

    def __init__(self, shards: Shards, factory: EngineFactory, rows: Indices) -> None:
        selection = shards.select(rows)
        self.rows = selection.rows
        self.future = shards.fetch(selection)
        self.engine = factory.build(self.future.result())
        self.float32_error = self.engine.error_bound(False)

    def find(self, rows: Indices) -> np.ndarray:
        """Return the index of each row among those fetched."""
        return np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)

    def has(self, rows: Indices) -> bool:
        return len(rows) == 0 or bool((self.rows[self.find(rows)] == rows).all())


class ClusterEngine(Engine):
    """The engine for a kernel object or a callable, on the blocks of a Dask collection."""

    thread_safe = False
    remote = True

    def __init__(
        self, shards: Shards, kernel: Any, shift: bool, heuristics: EngineHeuristics
    ) -> None:
        self.shards = shards
        self.n_rows = shards.shape[0]
        sample = shards.take(np.arange(0, self.n_rows, sample_step(self.n_rows)))
        self._typical = LocalData(sample).engine(kernel, shift)
        self.origin = self._typical.origin
        self.has_float32 = self._typical.has_float32
        if self._typical.rank < np.inf:  # The sample may lack some columns.
            self.rank = shards.shape[1]
        self.factory = EngineFactory(kernel, self.origin)

        everywhere = dict.fromkeys(range(len(shards.blocks)))
        described = shards.map(partial(describe, self.factory, sample), everywhere)
        diagonals, root_bounds, bounds = zip(*described, strict=True)
        self._diagonal = np.concatenate(diagonals)
        self.magnitude, float32_error, float64_error = np.max(bounds, axis=0).tolist()
        self._error_bounds = {False: SAFETY * float32_error, True: SAFETY * float64_error}
        if self._typical.row_scales is not None and self.magnitude < np.inf:
            self.row_scales = np.concatenate(root_bounds) / self.magnitude**0.5

        self._few_rows = heuristics.driver_rows
        self._row_bytes = VALUE_BYTES * sample.size / sample.shape[0] + 1
        limit = min(FETCHED_BYTES / self._row_bytes, FETCHED_FRACTION * self.n_rows)
        self._max_fetched = max(int(limit), self._few_rows)
        self._fetched: FetchedRows | None = None

    def _prepare(self, X: Any) -> Any:
        raise TypeError("Only a fitted function can be evaluated on rows outside the cluster.")

    def _write(self, rows: Indices, centres: Indices, out: np.ndarray) -> None:
        target = out[: len(rows), : len(centres)]
        if len(rows) == len(centres) or max(len(rows), len(centres)) <= self._max_fetched:
            fetched = self._fetch(rows, centres)
            found_rows, found_centres = fetched.find(rows), fetched.find(centres)
            if out.dtype == np.float64 or fetched.float32_error <= self._allowed_error(False):
                fetched.engine.submatrix(found_rows, found_centres, out)
            else:
                target[:] = fetched.engine.submatrix(found_rows, found_centres)
        elif len(rows) < len(centres):
            target[:] = self._submatrix_on_workers(rows, centres)
        else:
            target[:] = self._submatrix_on_workers(centres, rows).T

    def _submatrix_on_workers(self, few: np.ndarray, many: np.ndarray) -> np.ndarray:
        selection = self.shards.select(many)
        future, indices = self._publish(few)
        task = partial(block_submatrix, self.factory, indices)
        return np.hstack(self.shards.map(task, selection.masks, future))[:, selection.order]

    def matmat(
        self, rows: Indices, centres: Indices, coefficients: Coefficients, float64: bool = True
    ) -> np.ndarray:
        return self._matmat_on_workers(self.shards.select(rows), centres, coefficients, float64)

    def _matmat_on_workers(
        self, selection: RowSelection, centres: Indices, coefficients: Coefficients, float64: bool
    ) -> np.ndarray:
        if len(selection.rows) == 0 or len(centres) == 0:
            return np.zeros((len(selection.order), len(coefficients.indptr) - 1))
        future, indices = self._publish(centres)
        arguments = self.factory, indices, coefficients, self._allowed_error(float64)
        task = partial(product_for_own_rows, *arguments)
        return np.concatenate(self.shards.map(task, selection.masks, future))[selection.order]

    def matvec(
        self, rows: Indices, centres: Indices, coefficients: np.ndarray, float64: bool = True
    ) -> np.ndarray:
        is_lopsided = 0 < len(rows) <= 2 * self._few_rows < len(centres)
        if not is_lopsided or self._has_fetched(rows, centres):
            return self.restrict(rows)(centres, coefficients, float64)
        # The few rows travel instead of the many centres, and each block sums over its own.
        selection = self.shards.select(centres)
        future, indices = self._publish(rows)
        merged = np.bincount(selection.order, coefficients)
        cuts = np.searchsorted(selection.rows, self.shards.bounds)
        items = {b: (mask, merged[cuts[b] : cuts[b + 1]]) for b, mask in selection.masks.items()}
        arguments = self.factory, indices, self._allowed_error(float64)
        task = partial(product_over_own_centres, *arguments)
        return np.sum(self.shards.map(task, items, future), axis=0)

    def restrict(self, rows: Indices) -> Matvec:
        """Compute on the driver, once the round trips so far have cost as much as a fetch."""
        selection = cache(partial(self.shards.select, rows))
        fetched: FetchedRows | None = None
        local: Any = None
        waited = 0.0

        def matvec(centres: Indices, coefficients: np.ndarray, float64: bool) -> np.ndarray:
            nonlocal fetched, local, waited
            if len(rows) and len(centres) and self._is_quick(len(rows), len(centres), float64):
                waited += costs.ROUND_TRIP
                if fetched is None or not fetched.has(centres):
                    fetching = costs.FETCHED_BYTE * self._row_bytes * (len(rows) + len(centres))
                    pays = waited >= fetching or self._has_fetched(rows, centres)
                    fetched = self._fetch(rows, centres) if pays else None
                    local = fetched and fetched.engine.restrict(fetched.find(rows))
                if fetched is not None:
                    self._fetched = fetched  # The next working set will be among these rows.
                    float64 = not fetched.float32_error <= self._allowed_error(float64)
                    return local(fetched.find(centres), coefficients, float64)
            return self._matmat_on_workers(selection(), centres, one_output(coefficients), float64)[
                :, 0
            ]

        return matvec

    def prefetch(self, rows: Indices, centres: Indices) -> None:
        if 0 < len(rows) <= self._max_fetched:
            self._fetch(rows, centres)

    def error_bound(self, float64: bool) -> float:
        return self._error_bounds[bool(float64)]

    def cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        waiting = 0.0 if self._is_quick(n_rows, n_centres, float64) else costs.ROUND_TRIP
        return waiting + self._typical.cost(n_rows, n_centres, float64)

    def _is_quick(self, n_rows: int, n_centres: int, float64: bool) -> bool:
        """Whether the driver could hold the rows of a product, and finish before the workers."""
        fits = max(n_rows, n_centres) <= self._max_fetched
        return fits and self._typical.cost(n_rows, n_centres, float64) < 2 * costs.ROUND_TRIP

    def _allowed_error(self, float64: bool) -> float:
        """Return the error within which the engine of some rows may use float32."""
        return -1.0 if float64 else self.error_bound(False)

    def _has_fetched(self, *wanted: np.ndarray) -> bool:
        return self._fetched is not None and all(map(self._fetched.has, wanted))

    def _fetch(self, *wanted: np.ndarray) -> FetchedRows:
        if self._fetched is None or not self._has_fetched(*wanted):
            self._fetched = FetchedRows(self.shards, self.factory, np.concatenate(wanted))
        return self._fetched

    def _publish(self, rows: Indices) -> tuple[Any, np.ndarray]:
        """Return a future of data that includes the rows, and their indices in it."""
        fetched = self._fetched
        if fetched is not None and len(fetched.rows) <= self._few_rows and fetched.has(rows):
            return fetched.future, fetched.find(rows)
        selection = self.shards.select(rows)
        return self.shards.fetch(selection), selection.order


# ---- What runs on the workers of a cluster. Each block of rows has a CPU engine of its own.


class EngineFactory:
    """A factory that builds the same engine on any rows, on the driver or on a worker."""

    def __init__(self, kernel: Any, origin: tuple[np.ndarray, np.ndarray] | None) -> None:
        self.kernel = kernel
        self.origin = origin
        self.token = uuid4().hex

    def shifted(self, X: Any) -> Any:
        """Move rows to the linear kernel's origin, on which all blocks must agree."""
        if self.origin is None:
            return X
        columns, amounts = self.origin
        if isinstance(X, np.ndarray):
            return X - np.bincount(columns, amounts, X.shape[1])
        n_rows = X.shape[0]
        indptr = np.arange(n_rows + 1) * len(columns)
        parts = np.tile(amounts, n_rows), np.tile(columns, n_rows), indptr
        return X - sp.csr_array(parts, X.shape)

    def build(self, X: Any) -> Engine:
        return LocalData(self.shifted(X)).engine(self.kernel)

    def of_block(self, block: Block) -> Engine:
        """Return the block's engine, which is built once."""
        engine = block.prepared.get(self.token)
        if engine is None:
            engine = self.build(block.X)
            block.prepared = {self.token: engine}
        return engine


# Each of these is mapped over blocks. `published` are rows that every worker has copied, and
# `indices` those among them that are meant. Float32 is used if its error is within `allowed`.


def describe(factory: EngineFactory, sample: Any, block: Block, _: None) -> tuple[Any, ...]:
    """Return the block's diagonal, the root of each row's bound, and three bounds for all rows."""
    engine = factory.of_block(block)
    against = engine.with_rows(factory.shifted(sample))
    scales = np.ones(engine.n_rows) if engine.row_scales is None else engine.row_scales
    bounds = engine.magnitude, against.error_bound(False), against.error_bound(True)
    return engine.diagonal(engine.all_rows), scales * engine.magnitude**0.5, bounds


def block_submatrix(
    factory: EngineFactory, indices: np.ndarray, block: Block, mask: np.ndarray, published: Any
) -> np.ndarray:
    """Return K[published rows, the block's centres]."""
    engine = factory.of_block(block).with_rows(factory.shifted(published[indices]))
    return engine.submatrix(np.arange(len(indices)), rows_in(mask))


def product_for_own_rows(
    factory: EngineFactory,
    indices: np.ndarray,
    coefficients: Coefficients,
    allowed: float,
    block: Block,
    mask: np.ndarray,
    published: Any,
) -> np.ndarray:
    """Return K[the block's rows, published centres] @ coefficients."""
    engine = factory.of_block(block).with_centres(factory.shifted(published[indices]))
    float64 = not engine.error_bound(False) <= allowed
    return engine.matmat(rows_in(mask), np.arange(len(indices)), coefficients, float64)


def product_over_own_centres(
    factory: EngineFactory,
    indices: np.ndarray,
    allowed: float,
    block: Block,
    item: tuple[np.ndarray, np.ndarray],
    published: Any,
) -> np.ndarray:
    """Return K[published rows, the block's centres] @ their coefficients."""
    mask, coefficients = item
    engine = factory.of_block(block).with_rows(factory.shifted(published[indices]))
    float64 = not engine.error_bound(False) <= allowed
    return engine.matvec(np.arange(len(indices)), rows_in(mask), coefficients, float64)
