"""One call of `fit`: its checked input, and the model that it finds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.engines import Data, Engine
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.warm_start import WarmStart
from widemargin.estimators.weighted_rows import WeightedRows
from widemargin.expansion import Expansion
from widemargin.kernels.base import reads_features
from widemargin.solver import Settings, Status


@dataclass
class FitContext:
    """The checked input of one fit, and the solver's settings for it."""

    data: Data
    kernel: Any
    engine: Engine
    training: WeightedRows
    settings: Settings
    warm_start: WarmStart | None
    random_state: Any = None
    seed: int = 0  # drawn from `random_state`, by the estimators whose solver needs one

    def __post_init__(self) -> None:
        # A small problem is solved to machine precision, and not just to `tol`.
        self.settings.polish = len(self.training.rows) <= self.settings.heuristics.polished_rows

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
        if reads_features(self.kernel):
            centres = centres.astype(np.float64, copy=False)
        expansion = Expansion(self.kernel, centres, coefficients, outputs.intercepts.copy())
        if self.engine.origin is not None and len(support):
            # A linear kernel was solved about another origin, which the intercept takes up.
            shifted, amounts = self.engine.origin
            origin = sp.csr_array((amounts, shifted, [0, len(shifted)]), (1, centres.shape[1]))
            expansion.intercept[:] -= expansion.weights(origin)[:, 0]
        return expansion


@dataclass(frozen=True)
class FitResult:
    """A model that has been found, but not yet stored in the estimator's attributes."""

    outputs: Outputs  # as they were solved, with duplicate rows still merged
    expansion: Expansion
    support: np.ndarray
    n_support: np.ndarray

    @property
    def converged(self) -> bool:
        return set(self.outputs.statuses.tolist()) == {Status.CONVERGED}
