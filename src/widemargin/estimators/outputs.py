"""A fit's solved problems, read as decision functions. Each pair of classes is one *output*."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widemargin.solver import BatchSolution, Route, Status


class Outputs(NamedTuple):
    """The decision functions of a fit, end to end in flat arrays, as there may be thousands."""

    # These have an item for each support vector of each output.
    rows: np.ndarray
    coefficients: np.ndarray
    # These have an item for each output.
    n_support: np.ndarray
    n_rows: np.ndarray  # those that it was trained on
    squared_norms: np.ndarray  # ‖w‖² = b'Kb, which can be negative if the kernel is indefinite
    decision_ranges: np.ndarray  # the largest decision value on those rows, less the smallest
    intercepts: np.ndarray
    caps: np.ndarray  # the largest coefficient for a row of weight 1
    violations: np.ndarray
    steps: np.ndarray
    statuses: np.ndarray
    sigmoids: np.ndarray  # Platt's A and B, or NaN where they were not fitted
    routes: frozenset[Route]
    solution: BatchSolution | None = None  # It is kept only if the fit has a single output.

    @classmethod
    def of(cls, solution: BatchSolution, C: float, twins: bool = False) -> Outputs:
        """Read the model itself from a batch's solution, where it is the first fold at the first C.

        The coefficients of `twins` add up, and a ν-SVC is divided by its margin.
        """
        rows, starts = solution.rows, solution.starts
        coefficients, sums = solution.coefficients[0, 0], solution.kernel_sums[0, 0]
        if twins:
            rows, starts, sums = rows[::2], starts // 2, sums[::2]
            coefficients = coefficients[::2] + coefficients[1::2]
        support = (coefficients != 0).nonzero()[0]
        cuts = support.searchsorted(starts)
        counts = cuts[1:] - cuts[:-1]
        firsts, scales = starts[:-1], 1 / solution.margin[0, 0]
        ranges = np.maximum.reduceat(sums, firsts) - np.minimum.reduceat(sums, firsts)
        return cls(
            rows=rows[support],
            coefficients=coefficients[support] * scales.repeat(counts),
            n_support=counts,
            n_rows=starts[1:] - firsts,
            squared_norms=np.add.reduceat(coefficients * sums, firsts) * scales * scales,
            decision_ranges=ranges * scales,
            intercepts=solution.bias[0, 0] * scales,
            caps=C * scales,
            violations=solution.violation[0, 0].copy(),
            steps=solution.steps[0, 0],
            statuses=solution.status[0, 0].copy(),
            sigmoids=np.full((len(counts), 2), np.nan),
            routes=solution.routes,
            solution=solution,
        )

    @classmethod
    def constants(cls, values: np.ndarray) -> Outputs:
        """Return outputs that have no support vectors."""
        none, counts, zeros = np.empty(0, np.intp), np.zeros(len(values), np.intp), 0.0 * values
        statuses = np.full(len(values), Status.CONVERGED)
        each = counts, counts, zeros, zeros, values, zeros, zeros, counts, statuses
        return cls(none, np.empty(0), *each, np.full((len(values), 2), np.nan), frozenset())

    @classmethod
    def joined(cls, parts: Sequence[Outputs], indices: np.ndarray) -> Outputs:
        """Join `parts`, and sort their outputs. `indices` has each one's place in the model."""
        if len(parts) == 1:
            return parts[0]
        *arrays, routes, _ = zip(*parts, strict=True)
        rows, coefficients, *each = map(np.concatenate, arrays)
        if (np.diff(indices) < 0).any():
            entries = indices.repeat(each[0]).argsort(kind="stable")
            rows, coefficients = rows[entries], coefficients[entries]
            each = [items[indices.argsort()] for items in each]
        return cls._make([rows, coefficients, *each, frozenset().union(*routes), None])

    def span(self, output: int) -> slice:
        """Return where one output's rows and coefficients are."""
        start = int(self.n_support[:output].sum())
        return slice(start, start + int(self.n_support[output]))
