"""Follow a Newton step as far as the bounds allow, as in an active-set method.

With M the inverse Hessian, the step to the minimum is M times the negative gradient. When a
variable k meets its bound on the way, it is fixed there: M loses the rank-one term v v', with
v = M[:, k] / √M[k, k], and the rest of the step bends accordingly. The objective falls along the
whole path (Nocedal and Wright, Numerical Optimization, section 16.5).
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.jit import Array1D, Array2D, loop
from widemargin.compiled.state import COEF, GROUP, LOWER, UPPER


@loop(reorder=True)
def follow_step(
    factor: Array2D[np.float64],
    step: Array1D[np.float64],
    state: Array2D[np.float64],
    n_groups: int,
    downdates: Array2D[np.float64],
    n_sums: int,
    fixed: Array1D[np.bool_],
) -> int:
    """Move the coefficients of `state` along `step`, and return how many were fixed on the way.

    `factor` is the Hessian's upper Cholesky factor. The first `n_sums` rows of `downdates` are the
    terms v that keep each group's sum. The path ends early when the other rows are used up.
    """
    n = len(step)
    n_downdates = n_sums
    while True:
        for group in range(n_groups):
            _centre(step, state, group, fixed)
        length = 1.0
        k = -1
        for i in range(n):
            limit = (state[UPPER, i] if step[i] > 0 else state[LOWER, i]) - state[COEF, i]
            if abs(limit) < length * abs(step[i]):
                length = limit / step[i]
                k = i
        for i in range(n):
            moved = state[COEF, i] + length * step[i]
            state[COEF, i] = min(max(moved, state[LOWER, i]), state[UPPER, i])
        if k < 0:
            break
        state[COEF, k] = state[UPPER, k] if step[k] > 0 else state[LOWER, k]
        fixed[k] = True
        if n_downdates == len(downdates):
            break

        column = downdates[n_downdates]
        _inverse_column(factor, k, column)
        for earlier in range(n_downdates):
            term = downdates[earlier]
            weight = term[k]
            for i in range(n):
                column[i] -= weight * term[i]
        if not column[k] > 0:
            break
        bend = step[k] / column[k]
        normaliser = column[k] ** -0.5
        for i in range(n):
            step[i] = 0.0 if fixed[i] else (1 - length) * (step[i] - bend * column[i])
            column[i] *= normaliser
        n_downdates += 1
    return n_downdates - n_sums


@loop(reorder=True)
def _centre(
    step: Array1D[np.float64], state: Array2D[np.float64], group: int, fixed: Array1D[np.bool_]
) -> None:
    """Make the step sum to 0 within a group, so that its rounding cannot leak into that sum."""
    total = count = 0.0
    for i in range(len(step)):
        moving = (state[GROUP, i] == group) & (not fixed[i])
        total += step[i] if moving else 0.0
        count += 1.0 if moving else 0.0
    for i in range(len(step)):
        step[i] -= total / count if (state[GROUP, i] == group) & (not fixed[i]) else 0.0


@loop(reorder=True)
def _inverse_column(factor: Array2D[np.float64], k: int, out: Array1D[np.float64]) -> None:
    """Write column k of the inverse Hessian, by two triangular solves."""
    n = len(out)
    for i in range(n):
        out[i] = i == k
    for j in range(k, n):
        row, rest = factor[j, j + 1 : n], out[j + 1 :]
        out[j] = weight = out[j] / factor[j, j]
        for i in range(len(rest)):
            rest[i] -= weight * row[i]
    for j in range(n - 1, -1, -1):
        row, rest = factor[j, j + 1 : n], out[j + 1 :]
        weight = out[j]
        for i in range(len(rest)):
            weight -= rest[i] * row[i]
        out[j] = weight / factor[j, j]
