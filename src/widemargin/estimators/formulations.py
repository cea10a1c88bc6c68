"""The five formulations, each as the solver's one problem (see `solver/problem.py`).

Labels are folded into signed coefficients b = y α. The bounds are given for C = 1 and rows of
weight 1; a `Batch` multiplies them by both. Here n is the sum of the weights.
"""

from __future__ import annotations

import numpy as np

from widemargin.solver import BY_MARGIN, Problem


def c_svc(rows: np.ndarray, signs: np.ndarray) -> Problem:
    """p = −y;  b in [0, C] or [−C, 0] by class;  Σ b = 0."""
    return Problem(rows, -signs, np.minimum(signs, 0), np.maximum(signs, 0))


def nu_svc(rows: np.ndarray, signs: np.ndarray, nu: float) -> Problem:
    """p = 0;  b in [0, 1] or [−1, 0];  each class sums to ±νn/2;  rescaled to a margin of 1."""
    bounds = np.minimum(signs, 0), np.maximum(signs, 0)
    return Problem(rows, np.zeros(len(rows)), *bounds, n_groups=2, fill=nu, unit=BY_MARGIN)


def one_class(rows: np.ndarray, nu: float, n: float) -> Problem:
    """p = 0;  b in [0, 1];  Σ b = νn. Decision values shrink with that sum, and so must `tol`."""
    zeros = np.zeros(len(rows))
    return Problem(rows, zeros, zeros, np.ones(len(rows)), fill=nu, unit=min(nu * n, 1.0))


def epsilon_svr(rows: np.ndarray, y: np.ndarray, epsilon: float) -> Problem:
    """Two variables a row:  p = ε − y for b in [0, C],  p = −ε − y for b in [−C, 0];  Σ b = 0."""
    linear = _twins(epsilon - y, -epsilon - y, len(y))
    return Problem(rows.repeat(2), linear, _twins(0, -1, len(y)), _twins(1, 0, len(y)), twins=True)


def nu_svr(rows: np.ndarray, y: np.ndarray, nu: float) -> Problem:
    """Two variables a row:  p = −y;  b in [0, C] and [−C, 0];  each half sums to ±Cνn/2."""
    bounds = _twins(0, -1, len(y)), _twins(1, 0, len(y))
    return Problem(rows.repeat(2), (-y).repeat(2), *bounds, n_groups=2, fill=nu / 2, twins=True)


def _twins(positive: np.ndarray | float, negative: np.ndarray | float, n_rows: int) -> np.ndarray:
    """Interleave the values for each row's positive variable and its negative one."""
    both = np.empty(2 * n_rows)
    both[::2] = positive
    both[1::2] = negative
    return both
