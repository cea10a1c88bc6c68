"""Platt's sigmoid, P = 1 / (1 + exp(A f + B)), by Newton's method (Lin, Lin and Weng, 2007)."""

from __future__ import annotations

import math

import numpy as np

from widemargin.compiled.jit import inner, loop


@inner
def _fit_sigmoid(
    decisions: np.ndarray, targets: np.ndarray, weights: np.ndarray, offset: float
) -> tuple[float, float]:
    """Return the A and B of least weighted cross-entropy, starting from A = 0 and B = `offset`."""
    slope = slope_step = offset_step = descent = 0.0
    best, share = math.inf, 1.0
    for _ in range(200):
        a, b = slope + share * slope_step, offset + share * offset_step
        loss = gradient_a = gradient_b = cross = 0.0
        curve_a = curve_b = 1e-12
        for i in range(len(decisions)):
            f, weight = decisions[i], weights[i]
            z = a * f + b
            small = math.exp(-abs(z))
            chance = (small if z > 0 else 1.0) / (1 + small)
            loss += weight * (targets[i] * z + max(-z, 0.0) + math.log1p(small))
            residual, curve = weight * (targets[i] - chance), weight * chance * (1 - chance)
            gradient_a, gradient_b = gradient_a + f * residual, gradient_b + residual
            curve_a, curve_b, cross = curve_a + f * f * curve, curve_b + curve, cross + f * curve
        if not loss <= best + 1e-4 * share * descent:
            share /= 2
            if share < 1e-10:
                break
            continue
        slope, offset, best, share = a, b, loss, 1.0
        determinant = curve_a * curve_b - cross * cross
        if not determinant > 0:
            break
        slope_step = (cross * gradient_b - curve_b * gradient_a) / determinant
        offset_step = (cross * gradient_a - curve_a * gradient_b) / determinant
        descent = gradient_a * slope_step + gradient_b * offset_step
        if -descent < 1e-12 * loss:
            break
    return slope, offset


@loop()
def fit_sigmoids(
    decisions: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    codes: np.ndarray,
    held: np.ndarray,
    room: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write A and B for each pair of classes, whose `rows` lie between two `starts`.

    `decisions` has a line for each fold, and speaks for the class of a pair's first row. `held` has
    the weight that each fold holds out of each data row, and `codes` that row's class. Targets are
    drawn in from 0 and 1, as if by one more row of each class.
    """
    values, targets, weights = room[0], room[1], room[2]
    for pair in range(len(out)):
        n, n_positive, n_negative = 0, 0.0, 0.0
        for fold in range(len(held)):
            for i in range(starts[pair], starts[pair + 1]):
                weight, positive = held[fold, rows[i]], codes[rows[i]] == codes[rows[starts[pair]]]
                values[n], targets[n], weights[n] = decisions[fold, i], positive, weight
                n_positive += weight * positive
                n_negative += weight * (not positive)
                n += weight > 0
        unit = min((n_positive + n_negative) / max(n, 1), 1.0) or 1.0  # lest small weights drown
        n_positive, n_negative = n_positive / unit, n_negative / unit
        for i in range(n):
            targets[i] = (n_positive + 1) / (n_positive + 2) if targets[i] else 1 / (n_negative + 2)
            weights[i] /= unit
        offset = math.log((n_negative + 1) / (n_positive + 1))
        out[pair, 0], out[pair, 1] = _fit_sigmoid(values[:n], targets[:n], weights[:n], offset)
