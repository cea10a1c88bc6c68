"""The five formulations, each as the solver's one problem (see `solver.problem`).

Labels are folded into signed coefficients, and every bound is multiplied by its row's weight. A
row of weight 0 is held out: its coefficient stays 0, and its decision value is still computed.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from widemargin.solver import Problem, Solution, Status


def c_svc(rows: np.ndarray, signs: np.ndarray, weights: np.ndarray | float, C: float) -> Problem:
    """p = −y;  b in [0, C] or [−C, 0] by class;  Σ b = 0."""
    bounds = C * weights * signs
    return Problem(rows, -signs, np.minimum(bounds, 0), np.maximum(bounds, 0))


def nu_svc(rows: np.ndarray, signs: np.ndarray, weights: np.ndarray, nu: float) -> Problem:
    """p = 0;  b in [0, 1] or [−1, 0];  each class sums to ±νn/2;  rescaled to a margin of 1."""
    bounds, negative = weights * signs, signs < 0
    total = min(nu * weights.sum() / 2, weights[negative].sum(), weights[~negative].sum())
    return Problem(
        rows,
        0.0,
        np.minimum(bounds, 0),
        np.maximum(bounds, 0),
        (total, -total),
        negative,
        unit=None,
    )


def one_class(rows: np.ndarray, weights: np.ndarray, nu: float) -> Problem:
    """p = 0;  b in [0, 1];  Σ b = νn. Decision values shrink with that sum, and so must `tol`."""
    total = nu * weights.sum()
    return Problem(rows, 0.0, 0.0, weights, (total,), unit=min(total, 1.0))


def epsilon_svr(
    rows: np.ndarray, y: np.ndarray, weights: np.ndarray, C: float, epsilon: float
) -> Problem:
    """Two variables a row:  p = ε − y for b in [0, C],  p = −ε − y for b in [−C, 0];  Σ b = 0."""
    return Problem(
        np.repeat(rows, 2),
        _twins(epsilon - y, -epsilon - y),
        *_twin_bounds(C * weights),
        shared_rows=True,
    )


def nu_svr(rows: np.ndarray, y: np.ndarray, weights: np.ndarray, C: float, nu: float) -> Problem:
    """Two variables a row:  p = −y;  b in [0, C] and [−C, 0];  each half sums to ±Cνn/2."""
    total, halves = C * nu * weights.sum() / 2, np.arange(2 * len(rows)) % 2
    return Problem(
        np.repeat(rows, 2),
        _twins(-y, -y),
        *_twin_bounds(C * weights),
        (total, -total),
        halves,
        shared_rows=True,
    )


def _twins(rising: np.ndarray | float, falling: np.ndarray | float) -> np.ndarray:
    both = np.empty(2 * max(np.size(rising), np.size(falling)))
    both[::2], both[1::2] = rising, falling
    return both


def _twin_bounds(bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _twins(0.0, -bounds), _twins(bounds, 0.0)


@dataclass
class Output:
    """One solved problem, read as a decision function over its rows."""

    rows: np.ndarray  # each once
    coefficients: np.ndarray
    sums: np.ndarray  # K b
    intercept: float
    cap: float = 0.0  # the largest coefficient per unit of weight
    violation: float = 0.0
    steps: int = 0
    status: Status = Status.CONVERGED

    @classmethod
    def of(cls, problem: Problem, solution: Solution, cap: float = 1.0) -> Output:
        scale = 1.0 if problem.unit else 1 / solution.unit
        rows, coefficients = problem.rows, solution.coefficients * scale
        sums = (solution.neg_grad + problem.linear) * -scale
        if problem.shared_rows:
            rows, coefficients, sums = rows[::2], coefficients[::2] + coefficients[1::2], sums[::2]
        intercept = sum(solution.biases) / len(solution.biases) * scale
        return cls(
            rows,
            coefficients,
            sums,
            intercept,
            float(cap * scale),
            solution.violation,
            solution.steps,
            solution.status,
        )

    @classmethod
    def constant(cls, value: float) -> Output:
        return cls(np.empty(0, np.intp), np.empty(0), np.empty(0), value)
