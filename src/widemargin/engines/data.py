"""Rows of data, wherever they live, and the choice of an engine for them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.engines.base import Engine
from widemargin.engines.cpu.composite import MappedEngine
from widemargin.engines.cpu.fused import LinearEngine, TileEngine
from widemargin.engines.cpu.precomputed import (
    PRECOMPUTED,
    FunctionEngine,
    MatrixEngine,
    count_rows,
    take_rows,
)
from widemargin.engines.cpu.pruned import LocalisedEngine
from widemargin.engines.cpu.summed import SumEngine
from widemargin.kernels import RBF, Kernel, Linear, MetricKernel
from widemargin.kernels.maps import CompiledMap

_BLOCK_VALUES = 1 << 16  # statistics are taken a cache-sized block at a time, never on a copy of X


class Data(ABC):
    """Checked input. The layers above ask it questions and never read its values."""

    def __init__(self, X: Any) -> None:
        self.X = X
        self.n_rows = count_rows(X)

    @abstractmethod
    def engine(self, kernel: Any, shift: bool = False) -> Engine:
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
    """A float array, a canonical CSR matrix or, for a callable kernel, any sequence."""

    def engine(self, kernel: Any, shift: bool = False) -> Engine:
        if isinstance(kernel, Linear):
            return LinearEngine(self.X, kernel, shift)
        if isinstance(kernel, Kernel):
            weights, terms = zip(*kernel.summands(), strict=True)
            parts = [self._term_engine(term) for term in terms]
            return parts[0] if weights == (1,) else SumEngine(weights, parts)
        return MatrixEngine(self.X) if kernel == PRECOMPUTED else FunctionEngine(self.X, kernel)

    def _term_engine(self, term: Kernel) -> Engine:
        if isinstance(term, MetricKernel) and (scalar_map := term.compiled_map()):
            if term.metric == "dot" and scalar_map == CompiledMap():
                return LinearEngine(self.X, term, shift=False)
            if isinstance(term, RBF) and LocalisedEngine.suits(self.X, term):
                return LocalisedEngine(self.X, term)
            return TileEngine(self.X, term, scalar_map)
        return MappedEngine(self.X, term)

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
        origin, total, squares = float(X[np.argmax(weights), 0]), 0.0, 0.0
        step = _BLOCK_VALUES // X.shape[1] + 1
        for start in range(0, self.n_rows, step):
            block = np.subtract(X[start : start + step], origin, dtype=np.float64, order="C")
            total += np.einsum("ij,i->", block, weights[start : start + step])
            squares += (np.einsum("ij,ij->i", block, block) * weights[start : start + step]).sum()
        return float(max(squares / count - (total / count) ** 2, 0))
