"""Make a linear model independent of the origin that it was solved about.

The solver finds w = Σ b (x − origin), which is the same about any origin only if Σ b = 0 exactly.
Many steps leave Σ b near 1e-12, and in a column of values near 1e6 that moves the decision values
by 1. So the remainder is taken out of the free coefficients, by the change δ of least δ'Kδ.
"""

from __future__ import annotations

import math

import numpy as np

from widemargin.engines import Engine
from widemargin.estimators.outputs import Outputs
from widemargin.runtime import single_threaded_blas

# While a kernel value times a coefficient is under this, the remainder moves nothing visibly.
HARMLESS = 1e4
# At most this many coefficients change, which is enough to cancel in as many large columns.
MOST_ADJUSTED = 100
# This share of the largest kernel value is added to the diagonal. Columns that are smaller than
# that need no cancelling.
RIDGE = 1e-10
# A coefficient counts as free if it is this share of the largest one away from its bounds.
LEAST_TO_BOUND = 1e-9


def restore_zero_sums(outputs: Outputs, engine: Engine, weights: np.ndarray) -> None:
    """Adjust the coefficients of `outputs` in place. `weights` has one item for each data row."""
    if engine.origin is None:
        return
    largest_terms = engine.magnitude * weights.max() * outputs.caps
    for output in np.flatnonzero(largest_terms >= HARMLESS).tolist():
        span = outputs.span(output)
        rows = outputs.rows[span]
        _restore(engine, rows, outputs.coefficients[span], outputs.caps[output] * weights[rows])


def _restore(engine: Engine, rows: np.ndarray, coefficients: np.ndarray, caps: np.ndarray) -> None:
    sizes = np.abs(coefficients)
    to_bound = np.minimum(sizes, caps - sizes)
    free = np.flatnonzero(to_bound > LEAST_TO_BOUND * sizes.max(initial=0))[:MOST_ADJUSTED]
    if len(free) == 0:
        return
    K = engine.submatrix(rows[free], rows[free])
    with single_threaded_blas():
        shares = np.linalg.solve(K / engine.magnitude + RIDGE * np.eye(len(K)), np.ones(len(K)))
    changes = -math.fsum(coefficients) * shares / shares.sum()
    if (np.abs(changes) < to_bound[free]).all():
        coefficients[free] += changes
