"""What runs on the workers of a cluster. Each block of rows has a CPU engine of its own."""

from __future__ import annotations

from typing import Any
from uuid import uuid4

import numpy as np
import scipy.sparse as sp

from widemargin.compiled.products import Coefficients
from widemargin.engines.base import Engine
from widemargin.engines.dask.shards import Block, rows_in
from widemargin.engines.data import LocalData


class EngineFactory:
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


def submatrix(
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
