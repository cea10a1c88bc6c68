"""Multiply a kernel out into the terms whose Shapley values have a closed form.

Those are the linear kernel, and any product of kernels exp(−gamma × distance), since each such
distance is a sum over features. Shapley values are linear, so a kernel's are the sum of its terms'.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import to_dense
from widemargin.compiled.metrics import CODES
from widemargin.compiled.tiles import DECAY, IDENTITY, POWER
from widemargin.engines import LinearWeights
from widemargin.explain.feature_groups import FeatureGroups
from widemargin.explain.quadrature import Decay
from widemargin.kernels import Kernel, MetricKernel
from widemargin.kernels.base import CompiledMap


class UnsupportedKernelError(ValueError):
    """The kernel has no closed form for its Shapley values."""


@dataclass(frozen=True)
class Term:
    """A weight times a product of leaves, each given with its scalar map."""

    weight: float
    leaves: tuple[tuple[MetricKernel, CompiledMap], ...]

    @property
    def is_linear(self) -> bool:
        (leaf, scalar_map), *others = self.leaves
        straight = scalar_map.opcode in (IDENTITY, POWER) and scalar_map.degree == 1
        return not others and leaf.metric == "dot" and straight

    @property
    def decays(self) -> bool:
        return all(leaf.metric != "dot" and form.opcode == DECAY for leaf, form in self.leaves)

    def shapley(
        self, centres: Any, coefficients: np.ndarray, X: Any, background: Any, groups: FeatureGroups
    ) -> np.ndarray:
        """Return the values of Σ coefficients × term(centres, ·), of shape (n_rows, n_players)."""
        sources = [leaf.sources(X.shape[1]) for leaf, _ in self.leaves]
        owners = groups.group_of[np.concatenate(sources)]
        n_players = len(groups.names)
        centres, X, background = (self._embed(rows) for rows in (centres, X, background))
        coefficients = self.weight * coefficients
        if self.is_linear:
            scalar_map = self.leaves[0][1]
            slope = 1.0 if scalar_map.opcode == IDENTITY else scalar_map.scale
            weights = to_dense(
                LinearWeights(centres, sp.csc_array(slope * coefficients[:, None])).matrix()
            )
            entries = weights[0], (np.arange(len(owners)), owners)
            by_player = sp.csr_array(entries, (len(owners), n_players))
            return to_dense(X @ by_player) - (background @ by_player).mean(axis=0)
        widths = [len(columns) for columns in sources]
        metrics = np.repeat([CODES[leaf.metric] for leaf, _ in self.leaves], widths)
        rates = np.repeat([scalar_map.scale for _, scalar_map in self.leaves], widths)
        decay = Decay(metrics, rates, owners, n_players)
        return decay.shapley(centres, coefficients, X, background)

    def _embed(self, X: Any) -> Any:
        parts = [leaf.embed(X.astype(np.float64, copy=False)) for leaf, _ in self.leaves]
        if len(parts) == 1:
            return parts[0]
        return sp.hstack(parts, format="csr") if sp.issparse(parts[0]) else np.hstack(parts)


@dataclass(frozen=True)
class _Sum:
    """Stands in for a leaf's values, so that `Kernel.combine` does the algebra on terms."""

    terms: list[Term]

    def __add__(self, other: _Sum) -> _Sum:
        return _Sum(self.terms + other.terms)

    def __mul__(self, other: _Sum | float) -> _Sum:
        factors = other.terms if isinstance(other, _Sum) else [Term(float(other), ())]
        return _Sum(
            [Term(a.weight * b.weight, a.leaves + b.leaves) for a in self.terms for b in factors]
        )

    __rmul__ = __mul__


def expand(kernel: Any) -> list[Term]:
    """Return the kernel as a sum of terms, or raise `UnsupportedKernelError`."""
    leaves = kernel.leaves() if isinstance(kernel, Kernel) else []
    mapped = [(leaf, form) for leaf in leaves if (form := leaf.compiled_map()) is not None]
    if leaves and len(mapped) == len(leaves):
        terms = kernel.combine([_Sum([Term(1.0, (pair,))]) for pair in mapped]).terms
        if all(term.is_linear or term.decays for term in terms):
            return terms
    raise UnsupportedKernelError(
        f"There are no exact Shapley values for the kernel {kernel!r}. They need RBF, Laplacian, "
        "Chi2 or Periodic kernels, products of those, Linear, or a sum of any of these. Estimate "
        "them with the shap package, as in shap.KernelExplainer(model.decision_function, "
        "background), or use widemargin.explain.influence or importance, which take any kernel."
    )
