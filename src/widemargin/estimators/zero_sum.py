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

HARMLESS = 1e4  # kernel values times a coefficient: below, the remainder moves nothing visibly
MOST_ADJUSTED = 100  # coefficients: enough to cancel in that many large columns
RIDGE = 1e-10  # of the largest kernel value: smaller columns need no cancelling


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
    room = np.minimum(sizes, caps - sizes)
    free = np.flatnonzero(room > 1e-9 * sizes.max(initial=0))[:MOST_ADJUSTED]
    if len(free) == 0:
        return
    K = engine.submatrix(rows[free], rows[free])
    with single_threaded_blas():
        shares = np.linalg.solve(K / engine.magnitude + RIDGE * np.eye(len(K)), np.ones(len(K)))
    changes = -math.fsum(coefficients) * shares / shares.sum()
    if (np.abs(changes) < room[free]).all():
        coefficients[free] += changes
