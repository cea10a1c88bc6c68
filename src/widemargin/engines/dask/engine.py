"""The engine for rows that stay on the workers of a Dask cluster.

In a round of the solver, the *driver* (the process that called `fit`) fetches the working set's
rows and solves their square. The workers copy those rows from one another, and each returns
K[its rows, working set] @ changes, computed by the CPU engine of each of its blocks.

Once shrinking leaves so few rows that a product is quicker than a round trip, the driver fetches
those and goes on alone. No choice depends on the workers, so their number changes no bit.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any
from uuid import uuid4

import numpy as np
import scipy.sparse as sp

from widemargin.compiled.tiles import Terms
from widemargin.engines.base import Engine
from widemargin.engines.dask.shards import Block, Selection, Shards, positions
from widemargin.engines.data import LocalData

ROUND_TRIP = 30e6  # ns, through the scheduler and back
FETCH_COST = 3  # ns a byte, to bring rows to the driver and lay them out
HELD_BYTES = 1 << 28  # of rows that the driver works on alone
HELD_SHARE = 1 / 4  # of the rows, likewise
SAMPLE_ROWS = 127
SLACK = 2  # on the rounding that the blocks report against a sample, to cover each other's rows


class Blueprint:
    """Builds the same engine on any rows, on the driver or on a worker."""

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
        starts = np.arange(n_rows + 1) * len(columns)
        parts = np.tile(amounts, n_rows), np.tile(columns, n_rows), starts
        return X - sp.csr_array(parts, X.shape)

    def build(self, X: Any) -> Engine:
        return LocalData(self.shifted(X)).engine(self.kernel)

    def meet(self, block: Block, others: Any) -> tuple[Engine, Any]:
        """Return the block's engine, which is built once, and other rows as it has adopted them."""
        engine = block.prepared.get(self.token)
        if engine is None:
            engine = self.build(block.X)
            block.prepared = {self.token: engine}
        return engine, engine.adopt(self.shifted(others))


class _Held:
    """Rows that the driver has fetched, and their copy on the cluster."""

    def __init__(self, shards: Shards, blueprint: Blueprint, rows: np.ndarray) -> None:
        selection = shards.select(rows)
        self.rows = selection.rows
        self.future = shards.fetch(selection)
        self.engine = blueprint.build(self.future.result())
        self.rounding = self.engine.rounding(False)

    def find(self, rows: np.ndarray) -> np.ndarray:
        return np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)

    def has(self, rows: np.ndarray) -> bool:
        return len(rows) == 0 or bool((self.rows[self.find(rows)] == rows).all())


class ClusterEngine(Engine):
    """A kernel object or a callable, on the blocks of a Dask collection."""

    concurrent = portable = False
    working_set = 2048
    own = None

    def __init__(self, shards: Shards, kernel: Any, shift: bool) -> None:
        self.shards = shards
        self.n_rows = shards.shape[0]
        sample = shards.take(np.arange(0, self.n_rows, self.n_rows // SAMPLE_ROWS + 1))
        self._typical = LocalData(sample).engine(kernel, shift)
        self.origin = self._typical.origin
        self.has_float32 = self._typical.has_float32
        self.blueprint = Blueprint(kernel, self.origin)
        everywhere = dict.fromkeys(range(len(shards.blocks)))
        surveys = shards.map(partial(_survey, self.blueprint, sample), everywhere)
        diagonals, reaches, bounds = zip(*surveys, strict=True)
        self._diagonal = np.concatenate(diagonals)
        self.magnitude, single, double = np.max(bounds, axis=0).tolist()
        if self._typical.sizes is not None and self.magnitude < np.inf:
            self.sizes = np.concatenate(reaches) / self.magnitude**0.5
        self._roundings = SLACK * single, SLACK * double

        self._row_bytes = 12 * sample.size / sample.shape[0] + 1
        limit = min(HELD_BYTES / self._row_bytes, HELD_SHARE * self.n_rows)
        self._most_held = max(int(limit), self.working_set)
        self._held: _Held | None = None

    def _holds(self, *wanted: np.ndarray) -> bool:
        return self._held is not None and all(map(self._held.has, wanted))

    def _hold(self, *wanted: np.ndarray) -> _Held:
        if self._held is None or not self._holds(*wanted):
            self._held = _Held(self.shards, self.blueprint, np.concatenate(wanted))
        return self._held

    def _publish(self, centres: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return a future of rows that include the centres, and the centres' places in it."""
        held = self._held
        if held is not None and len(held.rows) <= self.working_set and held.has(centres):
            return held.future, held.find(centres)
        selection = self.shards.select(centres)
        return self.shards.fetch(selection), selection.order

    def _allowed(self, precise: bool) -> float:
        """Return the rounding within which the engine of some rows may use float32."""
        return -1.0 if precise else self.rounding(False)

    def adopt(self, X: Any) -> Any:
        raise TypeError("Only a fitted function can be evaluated on rows outside the cluster.")

    def values(self, source: Any, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        if len(rows) <= self._most_held:
            held = self._hold(rows, centres)
            return held.engine.values(held.engine.own, held.find(rows), held.find(centres))
        selection = self.shards.select(rows)
        future, places = self._publish(centres)
        parts = self.shards.map(partial(_values, self.blueprint, places), selection.masks, future)
        return np.concatenate(parts)[selection.order].T

    def block(
        self, rows: np.ndarray, centres: np.ndarray, out: np.ndarray, source: Any = None
    ) -> None:
        if len(rows) <= max(self._most_held, len(centres)):
            held = self._hold(rows, centres)
            if out.dtype == np.float64 or held.rounding <= self._allowed(False):
                return held.engine.block(held.find(rows), held.find(centres), out)
        out[: len(centres), : len(rows)] = self.values(source, rows, centres)

    def reduce(
        self, source: Any, rows: np.ndarray, centres: np.ndarray, terms: Terms, precise: bool
    ) -> np.ndarray:
        return self._reduce(self.shards.select(rows), centres, terms, precise)

    def _reduce(
        self, selection: Selection, centres: np.ndarray, terms: Terms, precise: bool
    ) -> np.ndarray:
        if len(selection.rows) == 0 or len(centres) == 0:
            return np.zeros((len(terms[0]) - 1, len(selection.order)))
        future, places = self._publish(centres)
        step = partial(_reduce, self.blueprint, places, terms, self._allowed(precise))
        parts = self.shards.map(step, selection.masks, future)
        return np.concatenate(parts, axis=1).take(selection.order, axis=1)

    def product(
        self, rows: np.ndarray, centres: np.ndarray, coefficients: np.ndarray, precise: bool
    ) -> np.ndarray:
        lopsided = 0 < len(rows) <= 2 * self.working_set < len(centres)
        if not lopsided or self._holds(rows, centres):
            return self.restrict(rows)(centres, coefficients, precise)
        # The few rows travel instead of the many centres, and each block sums over its own.
        selection = self.shards.select(centres)
        future, places = self._publish(rows)
        shares = np.bincount(selection.order, coefficients)
        cuts = np.searchsorted(selection.rows, self.shards.bounds)
        items = {
            at: (mask, shares[cuts[at] : cuts[at + 1]]) for at, mask in selection.masks.items()
        }
        step = partial(_partial_sums, self.blueprint, places, self._allowed(precise))
        return np.sum(self.shards.map(step, items, future), axis=0)

    def restrict(self, rows: np.ndarray) -> Callable[[np.ndarray, np.ndarray, bool], np.ndarray]:
        """Work on the driver once the waiting that this would have saved pays for the fetch."""
        selection = cache(partial(self.shards.select, rows))
        held: _Held | None = None
        local: Any = None
        waited = 0.0

        def product(centres: np.ndarray, coefficients: np.ndarray, precise: bool) -> np.ndarray:
            nonlocal held, local, waited
            if len(rows) and len(centres) and self._is_quick(len(rows), len(centres), precise):
                waited += ROUND_TRIP
                if held is None or not held.has(centres):
                    fetching = FETCH_COST * self._row_bytes * (len(rows) + len(centres))
                    worthwhile = waited >= fetching or self._holds(rows, centres)
                    held = self._hold(rows, centres) if worthwhile else None
                    local = held and held.engine.restrict(held.find(rows))
                if held is not None:
                    self._held = held  # the next working set will be among these rows
                    precise = not held.rounding <= self._allowed(precise)
                    return local(held.find(centres), coefficients, precise)
            return self._reduce(selection(), centres, _one_output(coefficients), precise)[0]

        return product

    def _is_quick(self, n_rows: int, n_centres: int, precise: bool) -> bool:
        """Whether the driver could hold the rows of a product, and finish before the workers."""
        fitting = max(n_rows, n_centres) <= self._most_held
        return fitting and self._typical.cost(n_rows, n_centres, precise) < 2 * ROUND_TRIP

    def expect(self, rows: np.ndarray, centres: np.ndarray) -> None:
        if 0 < len(rows) <= self._most_held:
            self._hold(rows, centres)

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self._diagonal[rows]

    def rounding(self, precise: bool, source: Any = None) -> float:
        return self._roundings[bool(precise)]

    def cost(self, n_rows: int, n_centres: int, precise: bool) -> float:
        waiting = 0.0 if self._is_quick(n_rows, n_centres, precise) else ROUND_TRIP
        return waiting + self._typical.cost(n_rows, n_centres, precise)


def _one_output(coefficients: np.ndarray) -> Terms:
    return np.array([0, len(coefficients)]), np.arange(len(coefficients)), coefficients


# What follows runs on the workers.


def _survey(blueprint: Blueprint, sample: Any, block: Block, _: None) -> tuple[Any, ...]:
    engine, others = blueprint.meet(block, sample)
    sizes = np.ones(engine.n_rows) if engine.sizes is None else engine.sizes
    bounds = engine.magnitude, engine.rounding(False, others), engine.rounding(True, others)
    return engine.diagonal(np.arange(engine.n_rows)), sizes * engine.magnitude**0.5, bounds


def _values(
    blueprint: Blueprint, places: np.ndarray, block: Block, mask: np.ndarray, published: Any
) -> np.ndarray:
    engine, centres = blueprint.meet(block, published[places])
    return engine.values(centres, np.arange(len(places)), positions(mask))


def _reduce(
    blueprint: Blueprint,
    places: np.ndarray,
    terms: Terms,
    allowed: float,
    block: Block,
    mask: np.ndarray,
    published: Any,
) -> np.ndarray:
    engine, centres = blueprint.meet(block, published[places])
    precise = not engine.rounding(False, centres) <= allowed
    return engine.reduce_from(centres, len(places), positions(mask), terms, precise)


def _partial_sums(
    blueprint: Blueprint,
    places: np.ndarray,
    allowed: float,
    block: Block,
    item: tuple[np.ndarray, np.ndarray],
    published: Any,
) -> np.ndarray:
    engine, rows = blueprint.meet(block, published[places])
    mask, coefficients = item
    precise = not engine.rounding(False, rows) <= allowed
    terms = _one_output(np.array(coefficients))  # a copy, since what arrives may be read-only
    return engine.reduce(rows, np.arange(len(places)), positions(mask), terms, precise)[0]
