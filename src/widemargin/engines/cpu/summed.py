"""The engine for a weighted sum of kernels.

Products are linear in K, so each term keeps its own engine. An RBF term stays fused, and a linear
term costs no kernel values at all.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from widemargin.compiled.products import Coefficients
from widemargin.engines.base import Engine, Indices
from widemargin.engines.cpu.composite import common_duplicates
from widemargin.engines.cpu.fused import LinearEngine
from widemargin.engines.cpu.rounding import FLOAT32_UNIT, FLOAT64_UNIT, SAFE_SCALE
from widemargin.runtime import scratch

# This many values of a submatrix are summed at once: most of a working set, yet little memory.
SUMMED_VALUES = 1 << 19


class SumEngine(Engine):
    """Σ weight × engine, for engines on the same rows."""

    def __init__(self, weights: Sequence[float], terms: Sequence[Engine]) -> None:
        self.weights = weights
        self.terms = terms
        self.n_rows = terms[0].n_rows
        # A linear engine's products are float64 anyway, and its submatrices may be float32.
        self.has_float32 = all(
            (term.has_float32 or isinstance(term, LinearEngine))
            and 1 / SAFE_SCALE < weight < SAFE_SCALE
            for weight, term in zip(weights, terms, strict=True)
        )

    def _total(self, results: Iterable[Any]) -> Any:
        with np.errstate(over="ignore", invalid="ignore"):
            return sum(w * result for w, result in zip(self.weights, results, strict=True))

    def _replace(self, side: str, X: Any) -> Self:
        other = type(self)(self.weights, [term._replace(side, X) for term in self.terms])
        other.all_rows, other.magnitude = self.all_rows, self.magnitude
        return other

    def _for_term(self, term: Engine, centres: Indices) -> np.ndarray:
        return term.all_rows if centres is self.all_rows else centres

    def _write(self, rows: Indices, centres: Indices, out: np.ndarray) -> None:
        height = SUMMED_VALUES // out.shape[1] + 1
        for top in range(0, len(rows), height):
            some = rows[top : top + height]
            target = out[top : top + len(some)]
            total = self.terms[0].submatrix(some, centres, target)
            with np.errstate(over="ignore", invalid="ignore"):
                if self.weights[0] != 1:
                    total *= self.weights[0]
                for weight, term in zip(self.weights[1:], self.terms[1:], strict=True):
                    buffer = scratch("term of a sum", target.shape, out.dtype)
                    values = term.submatrix(some, centres, buffer)
                    total += values if weight == 1 else np.multiply(values, weight, out=values)

    def matvec(
        self, rows: Indices, centres: Indices, coefficients: np.ndarray, float64: bool = True
    ) -> np.ndarray:
        return self._total(term.matvec(rows, centres, coefficients, float64) for term in self.terms)

    def matmat(
        self, rows: Indices, centres: Indices, coefficients: Coefficients, float64: bool = True
    ) -> np.ndarray:
        return self._total(
            term.matmat(rows, self._for_term(term, centres), coefficients, float64)
            for term in self.terms
        )

    def diagonal(self, rows: Indices) -> np.ndarray:
        return self._total(term.diagonal(rows) for term in self.terms)

    @cached_property
    def magnitude(self) -> float:
        return self._total(term.magnitude for term in self.terms)

    def error_bound(self, float64: bool) -> float:
        adding = len(self.terms) * (FLOAT64_UNIT if float64 else FLOAT32_UNIT) * self.magnitude
        return adding + self._total(term.error_bound(float64) for term in self.terms)

    def cost(self, n_rows: int, n_centres: int, float64: bool) -> float:
        return sum(term.cost(n_rows, n_centres, float64) for term in self.terms)

    def find_duplicates(self, labels: np.ndarray) -> np.ndarray | None:
        return common_duplicates(self.terms, labels)
