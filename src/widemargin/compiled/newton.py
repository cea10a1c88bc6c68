"""Follow a Newton step as far as the bounds allow.

With M the inverse Hessian, the step to the minimum is d = M pull. When a variable k meets its bound
on the way, it is fixed there: M loses the rank-one term v v', with v = M[:, k] / √M[k, k], and the
rest of the step bends accordingly. The objective falls along the whole path.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.jit import loop
from widemargin.compiled.state import COEF, GROUP, LOWER, UPPER


@loop(reorder=True)
def walk(
    factor: np.ndarray,
    step: np.ndarray,
    state: np.ndarray,
    n_groups: int,
    removed: np.ndarray,
    n_removed: int,
    fixed: np.ndarray,
) -> int:
    """Move the coefficients of `state` along `step`; return how many were fixed on the way.

    `factor` is the Hessian's upper Cholesky factor. The first `n_removed` lines of `removed` are
    the terms v that keep each group's sum, and the others are room for more.
    """
    n, n_sums = len(step), n_removed
    while True:
        for group in range(n_groups):  # rounding must not leak into the sums
            total, count = 0.0, 0.0
            for i in range(n):
                moving = (state[GROUP, i] == group) & (not fixed[i])
                total += step[i] if moving else 0.0
                count += 1.0 if moving else 0.0
            for i in range(n):
                step[i] -= total / count if (state[GROUP, i] == group) & (not fixed[i]) else 0.0
        share, k = 1.0, -1
        for i in range(n):
            room = (state[UPPER, i] if step[i] > 0 else state[LOWER, i]) - state[COEF, i]
            if abs(room) < share * abs(step[i]):
                share, k = room / step[i], i
        for i in range(n):
            moved = state[COEF, i] + share * step[i]
            state[COEF, i] = min(max(moved, state[LOWER, i]), state[UPPER, i])
        if k < 0:
            return n_removed - n_sums
        state[COEF, k], fixed[k] = state[UPPER, k] if step[k] > 0 else state[LOWER, k], True
        if n_removed == len(removed):
            return n_removed - n_sums
        term = removed[n_removed]
        for i in range(n):  # column k of M, by two triangular solves
            term[i] = i == k
        for j in range(k, n):
            line, rest = factor[j, j + 1 : n], term[j + 1 :]
            term[j] = weight = term[j] / factor[j, j]
            for i in range(len(rest)):
                rest[i] -= weight * line[i]
        for j in range(n - 1, -1, -1):
            line, rest, weight = factor[j, j + 1 : n], term[j + 1 :], term[j]
            for i in range(len(rest)):
                weight -= rest[i] * line[i]
            term[j] = weight / factor[j, j]
        for earlier in range(n_removed):
            other, weight = removed[earlier], removed[earlier, k]
            for i in range(n):
                term[i] -= weight * other[i]
        if not term[k] > 0:
            return n_removed - n_sums
        bend, scale = step[k] / term[k], term[k] ** -0.5
        for i in range(n):
            step[i] = 0.0 if fixed[i] else (1 - share) * (step[i] - bend * term[i])
            term[i] *= scale
        n_removed += 1
