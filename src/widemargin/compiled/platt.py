"""Platt's sigmoid, P = 1 / (1 + exp(A f + B)), by Newton's method (Lin, Lin and Weng, 2007)."""

from __future__ import annotations

import math

import numpy as np

from widemargin.compiled.jit import loop


@loop()
def fit_sigmoid(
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
