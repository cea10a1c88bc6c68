"""Make a linear model independent of the origin that it was solved about.

The solver finds w = Σ b (x − origin), which is the same about any origin only if Σ b = 0 exactly.
Many steps leave Σ b near 1e-12, and in a column of values near 1e6 that moves the decision values
by 1. So the remainder is taken out of the free coefficients, by the change δ of least δ'Kδ.
"""

from __future__ import annotations

import math

import numpy as np

from widemargin.engines import Engine
from widemargin.estimators.formulations import Output
from widemargin.runtime import single_threaded_blas

HARMLESS = 1e4  # kernel values times a coefficient: below, the remainder moves nothing visibly
MOST_ADJUSTED = 100  # coefficients: enough to cancel in that many large columns
RIDGE = 1e-10  # of the largest kernel value: smaller columns need no cancelling


def restore_zero_sum(output: Output, engine: Engine, weights: np.ndarray) -> None:
    """Adjust the coefficients of `output` in place. `weights` has one item for each data row."""
    if engine.origin is None or engine.magnitude * output.cap < HARMLESS:
        return
    sizes = np.abs(output.coefficients)
    room = np.minimum(sizes, output.cap * weights[output.rows] - sizes)
    free = np.flatnonzero(room > 1e-9 * sizes.max(initial=0))[:MOST_ADJUSTED]
    if len(free) == 0:
        return
    K = engine.values(engine.own, output.rows[free], output.rows[free])
    with single_threaded_blas():
        shares = np.linalg.solve(K / engine.magnitude + RIDGE * np.eye(len(K)), np.ones(len(K)))
    changes = -math.fsum(output.coefficients) * shares / shares.sum()
    if (np.abs(changes) < room[free]).all():
        output.coefficients[free] += changes
