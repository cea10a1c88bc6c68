"""A fitted kernel machine in a graph: its decision values, its votes and its probabilities.

The rules are those of `estimators.pairs`, written with the operators that ONNX has.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.estimators import pairs
from widemargin.io.onnx.graph import Tensor
from widemargin.io.onnx.kernels import kernel_values, metric_values
from widemargin.kernels import Linear


def decisions(machine: Any, X: Tensor) -> Tensor:
    """Return the fitted function's values, of shape (n_rows, n_outputs)."""
    function = machine.expansion_
    centres = function.centres
    if centres.shape[0] == 0:
        return X.take([0]) * 0 + function.intercept
    if isinstance(function.kernel, Linear):
        weights = function.coefficients.T @ centres
        return X @ _dense(weights).T + function.intercept
    if len(function.intercept) == 1:
        values = kernel_values(function.kernel, X, centres)
        return values @ function.coefficients.toarray() + function.intercept

    # A centre serves only its own class's pairs, so LIBSVM's layout keeps the file small.
    values = kernel_values(function.kernel, X, centres)
    counts = machine.n_support_
    coefficients = pairs.dual_coefficients(function.coefficients, counts)
    members = np.split(np.arange(counts.sum()), np.cumsum(counts)[:-1])
    # A class of weight 0 has no centre, and borrows one whose coefficients are then cleared.
    parts = [
        values.take(rows) @ coefficients[:, rows].T
        if len(rows)
        else values.take([0]) * np.zeros(len(coefficients))
        for rows in members
    ]
    shares = X.graph.hstack(parts)
    first, second = pairs.class_pairs(len(counts))
    n_rivals = len(counts) - 1
    of_first = shares.take(first * n_rivals + second - 1)
    of_second = shares.take(second * n_rivals + first)
    return of_first + of_second + function.intercept


def log_sums(machine: Any, X: Tensor) -> Tensor:
    """Return the logarithm of a one-class RBF model's sum, also where the sum underflows."""
    function, xp = machine.expansion_, X.graph
    distances = metric_values(function.kernel, X, function.centres)
    terms = np.log(function.coefficients.toarray()[:, 0]) - function.kernel.gamma * distances
    largest = xp.apply("ReduceMax", terms, np.array([1]))
    return (largest + xp.log(xp.exp(terms - largest).sum(1, keepdims=True))).take(0)


def winners(machine: Any, values: Tensor) -> Tensor:
    """Return the position of each row's class, from the values of `decisions`."""
    n_classes = len(machine.classes_)
    if n_classes == 2:
        return (values.take(0) >= 0).astype(np.int64)
    if machine.break_ties:
        return class_scores(values, n_classes).argmax()
    # A tie goes to the first class, in the order of its file for a model from LIBSVM.
    order = getattr(machine.expansion_, "label_order", np.arange(n_classes))
    votes = _votes(values > 0, n_classes)
    return values.graph.look_up(order.astype(np.int64), votes.take(order).argmax())


def scores(machine: Any, values: Tensor) -> Tensor:
    """Return what a classifier's `decision_function` does."""
    if len(machine.classes_) == 2:
        return values.take(0)
    by_pair = machine.decision_function_shape == "ovo"
    return values if by_pair else class_scores(values, len(machine.classes_))


def class_scores(values: Tensor, n_classes: int) -> Tensor:
    """Return each class's votes, plus its summed decision values squeezed into (−1/3, 1/3)."""
    positions, is_first = _contests(n_classes)
    confidence = (values.take(positions) * np.where(is_first, 1.0, -1.0)).sum(2)
    return _votes(values >= 0, n_classes) + confidence / (3 * (abs(confidence) + 1))


def closest_margins(values: Tensor, winners: Tensor, n_classes: int) -> Tensor:
    """Return each winner's smallest decision value against another class."""
    xp = values.graph
    positions, is_first = _contests(n_classes)
    signs = np.where(is_first == (n_classes > 2), 1.0, -1.0)
    contests = xp.apply("GatherElements", values, xp.look_up(positions, winners), axis=1)
    margins = contests * xp.look_up(signs, winners)
    return xp.apply("ReduceMin", margins, np.array([1]), keepdims=0)


def probabilities(machine: Any, values: Tensor) -> Tensor:
    """Return each class's probability, of shape (n_rows, n_classes)."""
    xp, n_classes = values.graph, len(machine.classes_)
    used = np.flatnonzero(~np.isnan(machine.probA_))
    present = np.unique(pairs.class_pairs(n_classes)[:, used])
    toward_first = -values if n_classes == 2 else values.take(used)
    chances = 1 / (1 + xp.exp(machine.probA_[used] * toward_first + machine.probB_[used]))
    chances = xp.clip(chances, pairs.LEAST_PROBABILITY, 1 - pairs.LEAST_PROBABILITY)
    if len(present) == 2:
        coupled = xp.hstack([chances, 1 - chances])
    else:
        coupled = _couple(chances, len(present))
    return coupled if len(present) == n_classes else coupled @ np.eye(n_classes)[present]


def _couple(chances: Tensor, n_classes: int) -> Tensor:
    """Solve the system of Wu, Lin and Weng (2004), as `estimators.pairs.probabilities` sets it."""
    xp = chances.graph
    positions, is_first = _contests(n_classes)
    of_pairs = chances.take(positions)
    losing = xp.where(is_first, 1 - of_pairs, of_pairs)
    entries = xp.hstack([1 - chances * (1 - chances), 1 + (losing * losing).sum(2)])
    n_pairs = n_classes * (n_classes - 1) // 2
    layout = np.diag(n_pairs + np.arange(n_classes))
    layout[~np.eye(n_classes, dtype=bool)] = positions.ravel()
    matrix = entries.take(layout)

    # ONNX cannot solve a system, so this is Gauss-Jordan elimination. The matrix is positive
    # definite, and needs no pivoting.
    solution = matrix.take([0], axis=2) * 0 + 1
    for step, unit in enumerate(np.eye(n_classes)):
        column = matrix.take([step], axis=2)
        factors = (column - unit[:, None]) / column.take([step])
        matrix = matrix - factors * matrix.take([step])
        solution = solution - factors * solution.take([step])
    solution = xp.maximum(solution.take(0, axis=2), 1e-300)
    return solution / solution.sum(1, keepdims=True)


def _votes(first_wins: Tensor, n_classes: int) -> Tensor:
    positions, is_first = _contests(n_classes)
    return (first_wins.take(positions) ^ ~is_first).astype(np.float64).sum(2)


def _contests(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """For each class and each of its rivals, return their pair and whether the class is first."""
    own, rival = np.nonzero(~np.eye(n_classes, dtype=bool))
    positions = pairs.pair_positions(own, rival, n_classes)
    return positions.reshape(n_classes, -1), (own < rival).reshape(n_classes, -1)


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sp.issparse(matrix) else matrix
