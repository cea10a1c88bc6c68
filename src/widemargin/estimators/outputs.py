"""The solved problems of one fit, in flat arrays: there may be thousands of class pairs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widemargin.estimators.formulations import Output
from widemargin.solver import Solutions


class Outputs(NamedTuple):
    """The non-zero coefficients of each output in turn, and then one item for each output."""

    rows: np.ndarray
    coefficients: np.ndarray
    counts: np.ndarray  # of non-zero coefficients
    lengths: np.ndarray  # of all coefficients
    squared_norms: np.ndarray  # ‖w‖² = b'Kb, which can be negative if the kernel is indefinite
    swings: np.ndarray  # of the decision values over the training rows
    intercepts: np.ndarray
    caps: np.ndarray  # the largest coefficient per unit of weight
    violations: np.ndarray
    steps: np.ndarray
    statuses: np.ndarray

    @classmethod
    def of(cls, output: Output) -> Outputs:
        kept, sums = output.coefficients.nonzero()[0], output.sums
        coefficients = output.coefficients[kept]
        norm, swing = (coefficients * sums[kept]).sum(), np.ptp(sums) if len(sums) else 0.0
        facts = output.intercept, output.cap, output.violation, output.steps, output.status
        each = (np.array([item]) for item in (len(kept), len(sums), norm, swing, *facts))
        return cls(output.rows[kept], coefficients, *each)

    @classmethod
    def of_cells(cls, cells: Solutions, cap: float) -> Outputs:
        """Read problems that were solved for one fold and one factor."""
        coefficients, decisions = cells.coefficients[0, 0], cells.decisions[0, 0]
        kept, starts = (coefficients != 0).nonzero()[0], cells.starts[:-1]
        places = kept.searchsorted(cells.starts)
        return cls(
            cells.rows[kept],
            coefficients[kept],
            places[1:] - places[:-1],
            cells.starts[1:] - starts,
            np.add.reduceat(coefficients * decisions, starts),  # Σ b = 0 cancels the level
            np.maximum.reduceat(decisions, starts) - np.minimum.reduceat(decisions, starts),
            cells.biases.ravel(),
            np.full(len(starts), cap),
            cells.violations.ravel(),
            cells.steps.ravel(),
            cells.statuses.ravel(),
        )

    @classmethod
    def joined(cls, parts: Sequence[Outputs], positions: np.ndarray) -> Outputs:
        """Join `parts`, whose outputs belong at the given `positions`."""
        if len(parts) == 1:
            return parts[0]
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        if (np.diff(positions) > 0).all():
            return whole
        entries, order = positions.repeat(whole.counts).argsort(kind="stable"), positions.argsort()
        rows, coefficients, *each = whole
        return cls(rows[entries], coefficients[entries], *(items[order] for items in each))

    def span(self, output: int) -> slice:
        """Where one output's rows and coefficients are."""
        start = int(self.counts[:output].sum())
        return slice(start, start + int(self.counts[output]))
