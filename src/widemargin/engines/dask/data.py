"""Input that is a Dask array or data frame."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import cloudpickle
import dask
import dask.array as da
import numpy as np

from widemargin.engines.base import Engine
from widemargin.engines.data import Data, LocalData
from widemargin.engines.heuristics import DEFAULT_HEURISTICS, EngineHeuristics
from widemargin.runtime import thread_budget


class DaskData(Data):
    """Blocks of rows. A fit computes them on a cluster and leaves them there; `apply` is lazy.

    `check` turns one block into a float array or a canonical CSR matrix, or raises.
    """

    def __init__(self, collection: Any, check: Callable[[Any], Any]) -> None:
        array = collection if isinstance(collection, da.Array) else collection.to_dask_array()
        self.array = array if array.numblocks[1] == 1 else array.rechunk({1: -1})
        self.check = check

    @cached_property
    def X(self) -> Any:
        from widemargin.engines.dask.shards import Shards  # Predicting needs no `distributed`.

        shards = Shards(self.array.to_delayed().ravel(), self.check, self.array.shape[1])
        if shards.shape[0] == 0:
            self.check(np.empty(shards.shape))
        return shards

    @cached_property
    def n_rows(self) -> int:  # type: ignore[override]
        return self.X.shape[0]

    def engine(
        self, kernel: Any, shift: bool = False, heuristics: EngineHeuristics = DEFAULT_HEURISTICS
    ) -> Engine:
        from widemargin.engines.dask.engine import ClusterEngine

        return ClusterEngine(self.X, kernel, shift, heuristics)

    def take(self, rows: np.ndarray) -> Any:
        return self.X.take(rows)

    def apply(self, function: Callable[[Any], np.ndarray]) -> da.Array:
        like = function(np.ones((1, self.array.shape[1])))[:0]
        # Pickled now, since the estimator may be fitted again before the result is computed.
        frozen = dask.delayed(cloudpickle.dumps(function), traverse=False)
        return self.array.map_blocks(
            partial(_apply, self.check, like),
            frozen,
            chunks=(self.array.chunks[0], *((size,) for size in like.shape[1:])),
            drop_axis=[1] if like.ndim == 1 else [],
            meta=like,
        )

    def variance(self, weights: np.ndarray | None) -> float:
        n_blocks = len(self.X.blocks)
        bounds = self.X.bounds
        by_block = [None] * n_blocks if weights is None else np.split(weights, bounds[1:-1])
        moments = np.array(self.X.map(_moments, dict(enumerate(by_block))))
        counts, means, variances = moments[moments[:, 0] > 0].T
        means -= means[0]  # Constant data then has exactly no variance.
        between = np.square(means - np.average(means, weights=counts))
        return float(np.average(variances + between, weights=counts))


def _apply(check: Callable[[Any], Any], like: np.ndarray, part: Any, frozen: bytes) -> np.ndarray:
    if part.shape[0] == 0:
        return like
    with thread_budget(1):  # Dask runs a block on each of its threads.
        return cloudpickle.loads(frozen)(check(part))


def _moments(block: Any, weights: np.ndarray | None) -> tuple[float, float, float]:
    """Return a block's weight, and the mean and the variance of its entries."""
    X = block.X
    weights = np.ones(X.shape[0]) if weights is None else weights
    if not weights.any():
        return 0.0, 0.0, 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        variance = LocalData(X).variance(weights)
        mean = np.average(X.sum(axis=1, dtype=np.float64), weights=weights) / X.shape[1]
    return weights.sum(), mean if variance else X[np.argmax(weights), 0], variance
