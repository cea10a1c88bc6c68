"""Rows of data, wherever they live, and the choice of an engine for them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any
from uuid import uuid4

import array_api_compat
import numpy as np

from widemargin.arrays import count_rows, take_rows
from widemargin.engines.array_api.device import Device
from widemargin.engines.base import Engine
from widemargin.engines.cpu.composite import CompositeEngine, SumEngine
from widemargin.engines.cpu.fused import FusedEngine, LinearEngine
from widemargin.engines.cpu.precomputed import PRECOMPUTED, FunctionEngine, MatrixEngine
from widemargin.engines.cpu.pruned import PrunedEngine
from widemargin.engines.cpu.sequences import SequenceEngine
from widemargin.engines.heuristics import DEFAULT_HEURISTICS, EngineHeuristics
from widemargin.kernels import RBF, GappedKmer, Kernel, Linear, MetricKernel
from widemargin.kernels.base import CompiledMap
from widemargin.runtime.cluster import current_client

# The variance is taken over this many values at a time, which stay in cache, and never on a copy.
VARIANCE_VALUES = 1 << 16


class Data(ABC):
    """Validated input rows. The layers above use these methods, and never read the values."""

    def __init__(self, X: Any) -> None:
        self.X = X
        self.n_rows = count_rows(X)

    @abstractmethod
    def engine(
        self, kernel: Any, shift: bool = False, heuristics: EngineHeuristics = DEFAULT_HEURISTICS
    ) -> Engine:
        """Return the engine for a kernel object, a callable or `PRECOMPUTED`.

        With `shift`, a linear kernel may be taken about another origin, which the engine reports.
        """

    @abstractmethod
    def take(self, rows: np.ndarray) -> Any:
        """Return some rows, in this machine's memory."""

    @abstractmethod
    def apply(self, function: Callable[[Any], np.ndarray]) -> Any:
        """Map a function from rows to one result for each, and leave the results where X lives."""

    @abstractmethod
    def variance(self, weights: np.ndarray | None) -> float:
        """Return the variance of all entries together, each row counted `weights` times."""


class LocalData(Data):
    """Rows in memory: a float array, a canonical CSR matrix, or any objects for their kernel."""

    _sequence_engine: SequenceEngine | None = None

    def engine(
        self, kernel: Any, shift: bool = False, heuristics: EngineHeuristics = DEFAULT_HEURISTICS
    ) -> Engine:
        if not isinstance(kernel, Kernel):
            return MatrixEngine(self.X) if kernel == PRECOMPUTED else FunctionEngine(self.X, kernel)
        if isinstance(kernel, GappedKmer):
            # The folds of a search share the engine, and so the kernel values that it stores.
            engine = self._sequence_engine
            if engine is None or engine.kernel != kernel:
                engine = self._sequence_engine = SequenceEngine(self.X, kernel)
            return engine
        if isinstance(kernel, Linear):
            return LinearEngine(self.X, kernel, heuristics, shift)
        weights, terms = zip(*kernel.summands(), strict=True)
        engines = [self._engine_of_term(term, heuristics) for term in terms]
        return engines[0] if weights == (1,) else SumEngine(weights, engines)

    def _engine_of_term(self, term: Kernel, heuristics: EngineHeuristics) -> Engine:
        if not isinstance(term, MetricKernel) or term.compiled_map() is None:
            return CompositeEngine(self.X, term, heuristics)
        if term.metric == "dot" and term.compiled_map() == CompiledMap():
            return LinearEngine(self.X, term, heuristics)
        if isinstance(term, RBF) and PrunedEngine.suits(self.X, term, heuristics):
            return PrunedEngine(self.X, term, heuristics)
        return FusedEngine(self.X, term, heuristics)

    def take(self, rows: np.ndarray) -> Any:
        return take_rows(self.X, rows)

    def apply(self, function: Callable[[Any], np.ndarray]) -> np.ndarray:
        return function(self.X)

    def variance(self, weights: np.ndarray | None) -> float:
        X = self.X
        weights = np.ones(self.n_rows) if weights is None else weights
        count = weights.sum() * X.shape[1]
        if not isinstance(X, np.ndarray):
            per_entry = np.repeat(weights, np.diff(X.indptr))
            n_zeros = weights @ (X.shape[1] - np.diff(X.indptr).astype(float))
            origin = X.data[np.argmax(per_entry)] if n_zeros == 0 else 0.0
            mean = origin + (per_entry * (X.data - origin)).sum() / count
            return float(((per_entry * (X.data - mean) ** 2).sum() + n_zeros * mean**2) / count)
        # Entries are taken about one of them, so that constant data has exactly no variance.
        origin = float(X[np.argmax(weights), 0])
        total = squares = 0.0
        step = VARIANCE_VALUES // X.shape[1] + 1
        for start in range(0, self.n_rows, step):
            block = np.subtract(X[start : start + step], origin, dtype=np.float64, order="C")
            total += np.einsum("ij,i->", block, weights[start : start + step])
            squares += (np.einsum("ij,ij->i", block, block) * weights[start : start + step]).sum()
        return float(max(squares / count - (total / count) ** 2, 0))


# ---- Finding where input lives and fetching it, without importing Dask, CuPy or PyTorch


def is_dask(values: Any) -> bool:
    return type(values).__module__.startswith("dask") and hasattr(values, "__dask_graph__")


def is_on_device(values: Any) -> bool:
    """Whether this is an array of the array API standard, other than NumPy's."""
    return (
        not isinstance(values, np.ndarray)
        and hasattr(type(values), "__dlpack__")
        and array_api_compat.is_array_api_obj(values)
    )


def persist_together(X: Any, *vectors: Any) -> tuple[Any, ...]:
    """Start computing X and its labels or weights as one graph, if they are Dask collections.

    Computed apart, the results of a merge or a shuffle may list the rows in different orders.
    """
    inputs = X, *vectors
    if not (is_dask(X) and any(map(is_dask, vectors))):
        return inputs
    persisted = iter(current_client()[0].persist([_renamed(p) for p in inputs if is_dask(p)]))
    return tuple(next(persisted) if is_dask(part) else part for part in inputs)


def _renamed(collection: Any) -> Any:
    """Give the blocks new keys, so that blocks cached by an earlier call never meet new labels."""
    mapper = getattr(collection, "map_partitions", None) or collection.map_blocks
    return mapper(_same, uuid4().hex, meta=collection._meta)


def _same(block: Any, _: str) -> Any:
    return block


def on_host(values: Any) -> Any:
    """Bring a vector, such as the labels, from a cluster or a device. Return others as they are."""
    if is_dask(values):
        values = current_client()[0].compute(values).result()
    return Device.of(values).get(values) if is_on_device(values) else values
