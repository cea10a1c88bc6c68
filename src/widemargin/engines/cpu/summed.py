"""The engine for a weighted sum of kernels. Products are linear, so each term keeps its own engine:
an RBF term stays fused, and a linear term costs no kernel values at all."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from widemargin.compiled.tiles import Terms
from widemargin.engines.base import Engine
from widemargin.engines.cpu.buffers import padded
from widemargin.engines.cpu.composite import common_copies
from widemargin.engines.cpu.fused import LinearEngine
from widemargin.runtime import scratch

SAFE_WEIGHT = 1e12  # beyond this or its inverse, a weighted value may leave float32's range
BLOCK_VALUES = 1 << 19  # of a block are summed at once: a whole working set, yet little memory


class SumEngine(Engine):
    """Σ weight × engine, for engines on the same rows."""

    def __init__(self, weights: Sequence[float], parts: Sequence[Engine]) -> None:
        self.weights, self.parts = weights, parts
        self.n_rows, self.own = parts[0].n_rows, [part.own for part in parts]
        # A linear engine's products are float64 anyway, and its blocks may be float32.
        self.has_float32 = all(
            (part.has_float32 or isinstance(part, LinearEngine))
            and 1 / SAFE_WEIGHT < weight < SAFE_WEIGHT
            for weight, part in zip(weights, parts, strict=True)
        )

    def _total(self, results: Iterable[Any]) -> Any:
        with np.errstate(over="ignore", invalid="ignore"):
            return sum(w * result for w, result in zip(self.weights, results, strict=True))

    def _sides(self, source: Any) -> Iterable[tuple[Engine, Any]]:
        return zip(self.parts, self.own if source is None else source, strict=True)

    def adopt(self, X: Any) -> list[Any]:
        return [part.adopt(X) for part in self.parts]

    def values(self, source: Any, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        return self._total(part.values(side, rows, centres) for part, side in self._sides(source))

    def block(
        self, rows: np.ndarray, centres: np.ndarray, out: np.ndarray, source: Any = None
    ) -> None:
        step = BLOCK_VALUES // padded(len(rows) + 1) + 1
        for top in range(0, len(centres), step):
            lines = centres[top : top + step]
            total = out[top : top + len(lines)]
            for i, (part, side) in enumerate(self._sides(source)):
                room = scratch("summand", total.shape, out.dtype) if i else total
                part.block(rows, lines, room, side)
                term = room[:, : len(rows)]
                if self.weights[i] != 1:
                    term *= self.weights[i]
                if i:
                    total[:, : len(rows)] += term

    def reduce(
        self, source: Any, rows: np.ndarray, centres: np.ndarray, terms: Terms, precise: bool
    ) -> np.ndarray:
        sides = self._sides(source)
        return self._total(part.reduce(side, rows, centres, terms, precise) for part, side in sides)

    def reduce_from(
        self, source: Any, n_centres: int, rows: np.ndarray, terms: Terms, precise: bool
    ) -> np.ndarray:
        sides = self._sides(source)
        return self._total(
            p.reduce_from(side, n_centres, rows, terms, precise) for p, side in sides
        )

    def product(
        self, rows: np.ndarray, centres: np.ndarray, coefficients: np.ndarray, precise: bool
    ) -> np.ndarray:
        return self._total(p.product(rows, centres, coefficients, precise) for p in self.parts)

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self._total(part.diagonal(rows) for part in self.parts)

    @cached_property
    def magnitude(self) -> float:
        return self._total(part.magnitude for part in self.parts)

    def rounding(self, precise: bool, source: Any = None) -> float:
        adding = len(self.parts) * (2.0**-53 if precise else 2.0**-24) * self.magnitude
        sides = zip(self.parts, source or [None] * len(self.parts), strict=True)
        return adding + self._total(part.rounding(precise, side) for part, side in sides)

    def cost(self, n_rows: int, n_centres: int, precise: bool) -> float:
        return sum(part.cost(n_rows, n_centres, precise) for part in self.parts)

    def first_copies(self, labels: np.ndarray) -> np.ndarray | None:
        return common_copies(self.parts, labels)
