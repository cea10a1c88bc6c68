"""The kernels whose Shapley values have a closed form, and the computation of those values.

They are the linear kernel, and any product of kernels exp(−gamma × distance), since each such
distance is a sum over features. Shapley values are linear, so a kernel is expanded into a sum of
such terms. `compiled/attribution.py` derives the two exact methods for a product.

Work is divided by its size alone and summed in a fixed order, so the thread count changes no bit.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import roots_legendre

from widemargin.arrays import to_dense
from widemargin.compiled import attribution
from widemargin.compiled.metrics import CODES, SQEUCLIDEAN
from widemargin.compiled.tiles import DECAY, IDENTITY, POWER
from widemargin.compiled.vectors import VECTOR_BYTES
from widemargin.engines import LinearWeights
from widemargin.explain.inputs import FeatureGroups
from widemargin.kernels import Kernel, MetricKernel
from widemargin.kernels.base import CompiledMap
from widemargin.runtime import aligned, parallel_map

LANES = VECTOR_BYTES // 8
# A task has about this many operations on numbers, and takes about 10 ms.
TASK_OPERATIONS = 1 << 29
# The method of subsets takes this many rows at a time, whose totals stay in a second-level cache.
SUBSET_ROWS = 512
# With more groups than this, its matrices are too large for the cache.
MAX_SUBSET_GROUPS = 15
# Up to this many centres share the work of their first half. More would not stay in the cache.
BLOCK_CENTRES = 16
# The distinct values of a group are counted among this many centres.
SAMPLED_CENTRES = 2000

# Where quadrature uses a shorter rule than the exact one, each value is within this of the truth.
TOLERANCE = 1e-8
# This many vectors of the rows' factors, and as many of their values, fill a second-level cache.
CACHED_VECTORS = 2048
# Quadrature takes several rows at a time, which reuse the background's factors.
MIN_QUADRATURE_ROWS, MAX_QUADRATURE_ROWS = 4, 32
# It takes this many background rows at a time, which bounds its table of the groups that differ.
QUADRATURE_BACKGROUND_ROWS = 64


class UnsupportedKernelError(ValueError):
    """The kernel has no closed form for its Shapley values."""


@dataclass(frozen=True)
class Term:
    """One term of an expanded kernel: a weight times a product of basic kernels with their maps."""

    weight: float
    leaves: tuple[tuple[MetricKernel, CompiledMap], ...]

    @property
    def is_linear(self) -> bool:
        (leaf, scalar_map), *others = self.leaves
        has_degree_one = scalar_map.opcode in (IDENTITY, POWER) and scalar_map.degree == 1
        return not others and leaf.metric == "dot" and has_degree_one

    @property
    def is_product(self) -> bool:
        return all(leaf.metric != "dot" and form.opcode == DECAY for leaf, form in self.leaves)

    def shapley(
        self, centres: Any, coefficients: np.ndarray, X: Any, background: Any, groups: FeatureGroups
    ) -> np.ndarray:
        """Return the values of Σ coefficients × term(centres, ·), of shape (n_rows, n_groups)."""
        sources = [leaf.sources(X.shape[1]) for leaf, _ in self.leaves]
        group_of = groups.group_of[np.concatenate(sources)]
        n_groups = len(groups.names)
        centres, X, background = (self._embed(rows) for rows in (centres, X, background))
        coefficients = self.weight * coefficients
        if self.is_linear:
            scalar_map = self.leaves[0][1]
            slope = 1.0 if scalar_map.opcode == IDENTITY else scalar_map.scale
            weights = to_dense(
                LinearWeights(centres, sp.csc_array(slope * coefficients[:, None])).matrix()
            )
            entries = weights[0], (np.arange(len(group_of)), group_of)
            by_group = sp.csr_array(entries, (len(group_of), n_groups))
            return to_dense(X @ by_group) - (background @ by_group).mean(axis=0)
        widths = [len(columns) for columns in sources]
        metrics = np.repeat([CODES[leaf.metric] for leaf, _ in self.leaves], widths)
        rates = np.repeat([scalar_map.scale for _, scalar_map in self.leaves], widths)
        function = _ProductExpansion(centres, coefficients, metrics, rates, group_of, n_groups)
        return function.shapley(X, background)

    def _embed(self, X: Any) -> Any:
        parts = [leaf.embed(X.astype(np.float64, copy=False)) for leaf, _ in self.leaves]
        if len(parts) == 1:
            return parts[0]
        return sp.hstack(parts, format="csr") if sp.issparse(parts[0]) else np.hstack(parts)


@dataclass(frozen=True)
class _Sum:
    """A symbolic sum of terms. Passing these to `Kernel.combine` expands the kernel."""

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
        if all(term.is_linear or term.is_product for term in terms):
            return terms
    raise UnsupportedKernelError(
        f"There are no exact Shapley values for the kernel {kernel!r}. They need RBF, Laplacian, "
        "Chi2 or Periodic kernels, products of those, Linear, or a sum of any of these. Estimate "
        "them with the shap package, as in shap.KernelExplainer(model.decision_function, "
        "background), or use widemargin.explain.influence or importance, which take any kernel."
    )


@dataclass(frozen=True)
class _ProductExpansion:
    """The function Σ coefficients × 2 ** Σ rates × metrics(centres, x), and its columns' groups."""

    centres: Any
    coefficients: np.ndarray
    metrics: np.ndarray
    rates: np.ndarray
    group_of: np.ndarray
    n_groups: int

    def shapley(self, X: Any, background: Any) -> np.ndarray:
        """Return the Shapley values, of shape (n_rows, n_groups), by the cheaper method."""
        n_background = background.shape[0]

        def by_quadrature(rows: Any) -> Any:
            parts = _blocks(background, QUADRATURE_BACKGROUND_ROWS)
            return sum(self._sum_by_quadrature(rows, part) for part in parts) / n_background

        def explain(rows: Any) -> np.ndarray:
            if self._prefers_subsets(rows, background):
                function, places = self._sorted
                return function._by_subsets(rows, background)[:, places]
            size = CACHED_VECTORS // self.n_groups
            size = min(max(size, MIN_QUADRATURE_ROWS), MAX_QUADRATURE_ROWS)
            return np.concatenate(parallel_map(by_quadrature, _blocks(rows, size)))

        return np.concatenate(parallel_map(explain, _blocks(X, SUBSET_ROWS)))

    def _prefers_subsets(self, X: Any, background: Any) -> bool:
        if self.n_groups > MAX_SUBSET_GROUPS:
            return False
        columns, groups, _ = self._used(X, background)
        few = min(X.shape[0], MAX_QUADRATURE_ROWS)
        n_few_columns = len(self._used(X[:few], background)[0])
        by_subsets = _subset_cost(X.shape[0], background.shape[0], len(groups), len(columns))
        by_quadrature = _quadrature_cost(few, background.shape[0], len(groups), n_few_columns)
        return len(groups) > 1 and by_subsets / X.shape[0] < by_quadrature / few

    @cached_property
    def _sorted(self) -> tuple[_ProductExpansion, np.ndarray]:
        """The same function in the order that suits the method of subsets, and each group's place.

        The groups with the fewest distinct values come first, and the centres are sorted by those.
        """
        n_columns = len(self.group_of)
        entries = np.random.default_rng(0).random(n_columns), (np.arange(n_columns), self.group_of)
        hashes = to_dense(self.centres @ sp.csr_array(entries, (n_columns, self.n_groups))).T
        counts = [len(np.unique(values[:SAMPLED_CENTRES])) for values in hashes]
        groups = np.argsort(counts, kind="stable")
        order, places = np.lexsort(hashes[groups[: self.n_groups // 2]]), np.argsort(groups)
        centres, coefficients = self.centres[order], self.coefficients[order]
        changes = {"centres": centres, "coefficients": coefficients}
        return replace(self, group_of=places[self.group_of], **changes), places

    def _by_subsets(self, X: Any, background: Any) -> np.ndarray:
        columns, groups, factors = self._used(X, background)
        X, background = to_dense(X[:, columns]), to_dense(background[:, columns])
        d, starts = len(groups), factors.starts
        halves = tuple(factors._replace(starts=s) for s in (starts[: d // 2 + 1], starts[d // 2 :]))
        n_first, n_second = 1 << d // 2, 1 << d - d // 2
        by_size = [0.0, *(1 / ((d - 1) * math.comb(d - 2, s - 1)) for s in range(1, d)), 0.0]
        weights = np.zeros((n_first, _padded(n_second)))
        sizes = np.add.outer(*(np.bitwise_count(np.arange(n)) for n in (n_first, n_second)))
        weights[:, :n_second] = np.take(by_size, sizes)
        panels, background_panels = _as_panels(X), _as_panels(background)
        shapes = [
            (n_first, LANES),
            (BLOCK_CENTRES, n_second + 1, LANES),
            (n_first, LANES),
            (len(background), n_first),
            (len(background), _padded(n_second)),
            (BLOCK_CENTRES, n_first + 1, _padded(n_second)),
        ]

        def run(centres: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
            blocks = _equal_blocks(centres[:, : starts[d // 2]])
            buffers = attribution.SubsetBuffers(*map(_zeros, shapes))
            totals = _zeros((len(panels), n_first + n_second + 1, LANES))
            rows = panels, background_panels, centres
            attribution.add_by_subsets(
                halves, weights, *rows, coefficients, blocks, buffers, totals
            )
            return totals

        cost = _subset_cost(len(X), len(background), d, len(columns))
        totals = self._sum_over_centres(run, columns, cost)
        totals = totals.transpose(0, 2, 1).reshape(-1, totals.shape[1])[: len(X)]
        subsets = np.r_[np.arange(n_first), n_first * np.arange(n_second)]
        sums = np.column_stack(
            [totals[:, :-1][:, subsets >> j & 1 > 0].sum(axis=1) for j in range(d)]
        )
        values = sums - sums.mean(axis=1, keepdims=True) + totals[:, -1:] / d
        # A group that is the same in the row and the whole background gets 0, without rounding.
        differs = (background[0] != X) | (background != background[0]).any(axis=0)
        out = np.zeros((len(X), self.n_groups))
        out[:, groups] = values * np.logical_or.reduceat(differs, starts[:-1], axis=1)
        return out

    def _sum_by_quadrature(self, X: Any, background: Any) -> np.ndarray:
        """Return the values of a few rows, summed over a few background rows."""
        out = np.zeros((X.shape[0], self.n_groups))
        columns, groups, factors = self._used(X, background)
        if len(columns) == 0:
            return out
        X, background = (np.ascontiguousarray(to_dense(A[:, columns])) for A in (X, background))
        differs = np.logical_or.reduceat(X[:, None] != background, factors.starts[:-1], axis=2)
        tolerance = max(TOLERANCE / max(np.abs(self.coefficients).sum(), 1.0), 1e-17)
        rules = attribution.Rules(*_rules(int(differs.sum(axis=2).max())), tolerance)
        d = len(groups)
        shapes = [(n_rows * d, LANES) for n_rows in (len(X), len(X), 1, attribution.WORK)]

        def run(centres: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
            padding = (0, -len(centres) % LANES)
            panels = np.ascontiguousarray(np.pad(centres.T, [(0, 0), padding], "edge"))
            coefficients = np.pad(coefficients, padding)[None]
            buffers = attribution.QuadratureBuffers._make(
                [*map(_zeros, shapes), np.empty(d, np.intp)]
            )
            attribution.add_by_quadrature(
                factors, rules, X, background, differs, panels, coefficients, buffers
            )
            return buffers.values.sum(axis=1).reshape(len(X), d)

        cost = _quadrature_cost(len(X), len(background), d, len(columns))
        out[:, groups] = self._sum_over_centres(run, columns, cost)
        return out

    def _used(self, X: Any, background: Any) -> tuple[np.ndarray, np.ndarray, attribution.Factors]:
        """Return the columns that are not all zero, in order of group, and their groups."""
        used = (abs(X).sum(axis=0) > 0) | (abs(background).sum(axis=0) > 0)
        columns = np.flatnonzero(used)[np.argsort(self.group_of[used], kind="stable")]
        groups, starts = np.unique(self.group_of[columns], return_index=True)
        factors = np.r_[starts, len(columns)], self.metrics[columns], self.rates[columns]
        return columns, groups, attribution.Factors(*factors)

    def _sum_over_centres(self, run: Callable[..., Any], columns: np.ndarray, cost: float) -> Any:
        """Sum `run` over blocks of centres and coefficients. Each centre costs `cost`."""
        size = _padded(math.ceil(TASK_OPERATIONS / cost))
        is_unused = np.ones(len(self.rates), bool)
        is_unused[columns] = False

        def task(start: int) -> Any:
            span = slice(start, start + size)
            centres, coefficients = self.centres[span], self.coefficients[span]
            if is_unused.any():
                coefficients = coefficients * self._factor_of_zeros(centres, is_unused)
            return run(np.ascontiguousarray(to_dense(centres[:, columns])), coefficients)

        return sum(parallel_map(task, range(0, len(self.coefficients), size)))

    def _factor_of_zeros(self, centres: Any, columns: np.ndarray) -> np.ndarray:
        """Return the factor of the columns that are zero in every row: most, in sparse data."""
        centres = abs(sp.csr_array(centres))
        rates = self.rates * columns
        squared = self.metrics == SQEUCLIDEAN
        return np.exp2(centres.power(2) @ (rates * squared) + centres @ (rates * ~squared))


def _factor_cost(n_groups: int, n_columns: int) -> int:
    """Count the operations for the factors between a row and a centre, with an exponential each."""
    return 3 * n_columns + 15 * n_groups


def _subset_cost(n_rows: int, n_background: int, n_groups: int, n_columns: int) -> float:
    """Estimate the operations for each centre. The background's products are moved one by one."""
    factors, n_halves = _factor_cost(n_groups, n_columns), 2 ** (n_groups / 2 + 1)
    of_rows = _padded(n_rows) * (factors + 2 * 2**n_groups + 4 * n_halves)
    return of_rows + _padded(n_background) * (factors + 2**n_groups + LANES * n_halves)


def _quadrature_cost(n_rows: int, n_background: int, n_groups: int, n_columns: int) -> float:
    """Estimate the operations for each centre. Many groups need only a few nodes."""
    n_nodes = min(n_groups, attribution.MAX_ALWAYS_EXACT) / 2
    of_pairs = n_rows * n_background * n_groups * (8 + 8 * n_nodes)
    return of_pairs + (n_rows + n_background) * _factor_cost(n_groups, n_columns)


def _blocks(X: Any, size: int) -> list[Any]:
    return [X[start : start + size] for start in range(0, X.shape[0], size)]


def _equal_blocks(rows: np.ndarray) -> np.ndarray:
    """Return the borders of blocks of at most `BLOCK_CENTRES` equal neighbouring rows."""
    positions = np.arange(len(rows))
    is_new = np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)]
    places_in_run = positions - np.maximum.accumulate(positions * is_new)
    return np.r_[positions[places_in_run % BLOCK_CENTRES == 0], len(rows)]


def _padded(count: int) -> int:
    return count + -count % LANES


def _zeros(shape: tuple[int, ...]) -> np.ndarray:
    array = aligned(shape, np.float64)
    array[:] = 0
    return array


def _as_panels(X: np.ndarray) -> np.ndarray:
    """Return the rows as an array of shape (panels, columns, lanes), padded with zeros."""
    padded = np.pad(X, [(0, -len(X) % LANES), (0, 0)])
    panels = aligned((len(padded) // LANES, X.shape[1], LANES), np.float64)
    panels[:] = padded.reshape(-1, LANES, X.shape[1]).transpose(0, 2, 1)
    return panels


def _rules(n_groups: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rules of 1, 2, 3, … nodes, then by larger steps, up to one that is exact."""
    sizes = [1]
    while 2 * sizes[-1] < n_groups:
        sizes.append(max(sizes[-1] + 1, math.floor(1.2 * sizes[-1])))
    return _joined_rules(tuple(sizes))


@cache
def _joined_rules(sizes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nodes, weights = np.concatenate([_legendre(size) for size in sizes], axis=1)
    return np.cumsum([0, *sizes]), (nodes + 1) / 2, weights / 2


_legendre = cache(roots_legendre)
