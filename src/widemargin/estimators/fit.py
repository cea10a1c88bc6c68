"""One call of `fit`: what its problems have in common, and the function that they add up to."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.engines import Data, Engine
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.weighted_rows import WeightedRows
from widemargin.expansion import Expansion
from widemargin.kernels import Kernel
from widemargin.runtime import Deadline
from widemargin.solver import DualProblem, Settings


@dataclass
class FitContext:
    """The checked input of one fit, and how to solve it. A small one's settings ask for polish."""

    data: Data
    kernel: Any
    engine: Engine
    training: WeightedRows
    settings: Settings
    previous: tuple[np.ndarray, sp.csc_array] | None  # support and coefficients, for a warm start

    def __post_init__(self) -> None:
        self.settings.polish = len(self.training.rows) <= self.settings.heuristics.polished_rows

    def with_training(self, training: WeightedRows, deadline: Deadline) -> FitContext:
        """Return the same fit on other rows of the data, and with another deadline."""
        return replace(self, training=training, settings=self.settings.silent(deadline=deadline))

    def guess(self, output: int, problem: DualProblem) -> np.ndarray | None:
        """Return the previous coefficients of one output, for the variables of `problem`."""
        if self.previous is None or output >= self.previous[1].shape[1]:
            return None
        support, matrix = self.previous
        span = slice(*matrix.indptr[output : output + 2])
        rows, n_rows = support[matrix.indices[span]], self.engine.n_rows
        by_row = np.bincount(rows, matrix.data[span], n_rows)[:n_rows]
        return self.training.merge(by_row)[problem.rows]

    def expansion(self, outputs: Outputs, support: np.ndarray) -> Expansion:
        """Return the outputs as one function, whose centres are the data rows `support`."""
        position = np.empty(self.data.n_rows, np.intp)
        position[support] = np.arange(len(support))
        indptr = np.zeros(len(outputs.n_support) + 1, np.intp)
        outputs.n_support.cumsum(out=indptr[1:])
        columns = outputs.coefficients, position[outputs.rows], indptr
        coefficients = sp.csc_array(columns, (len(support), len(outputs.n_support)))
        coefficients.sort_indices()

        centres = support if isinstance(self.kernel, str) else self.data.take(support)
        if isinstance(self.kernel, Kernel):
            centres = centres.astype(np.float64, copy=False)
        expansion = Expansion(self.kernel, centres, coefficients, outputs.intercepts.copy())
        if self.engine.origin is not None and len(support):
            # A linear kernel was solved about another origin, which the intercept takes up.
            shifted, amounts = self.engine.origin
            origin = sp.csr_array((amounts, shifted, [0, len(shifted)]), (1, centres.shape[1]))
            expansion.intercept[:] -= expansion.weights(origin)[:, 0]
        return expansion
