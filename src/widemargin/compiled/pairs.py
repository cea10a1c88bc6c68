"""One-versus-one classification: the votes of the class pairs, and their Platt scaling."""

from __future__ import annotations

import math

import numpy as np

from widemargin.compiled.jit import Array1D, Array2D, inner, loop


@loop()
def tally(
    decisions: Array2D[np.float64],
    errors: Array1D[np.float64],
    wins: Array2D[np.int32],
    doubts: Array2D[np.int32],
) -> None:
    """Count each class's pairs that are surely won, and those within `errors` of a tie.

    `decisions` is (pairs, rows), positive for the first class of a pair, and the counts are
    (classes, rows). An exact tie goes to the second class.
    """
    pair = 0
    for first in range(len(wins)):
        for second in range(first + 1, len(wins)):
            error = errors[pair]
            for row in range(decisions.shape[1]):
                value = decisions[pair, row]
                won, lost = value > error, value <= -error
                wins[first, row] += won
                wins[second, row] += lost
                doubts[first, row] += not (won | lost)
                doubts[second, row] += not (won | lost)
            pair += 1


# ---- Platt's sigmoid, P = 1 / (1 + exp(A f + B)), by Newton's method (Lin, Lin and Weng, 2007)

# The paper's values for the evaluations, the ridge, Armijo's constant and the shortest step.
_MAX_EVALUATIONS, _RIDGE, _ARMIJO, _MIN_STEP = 200, 1e-12, 1e-4, 1e-10
# The fit ends when a step promises less than this fraction of the loss.
_TOL = 1e-12


@loop()
def fit_sigmoids(
    decisions: Array2D[np.float64],
    rows: Array1D[np.intp],
    starts: Array1D[np.intp],
    codes: Array1D[np.intp],
    held_out: Array2D[np.float64],
    buffer: Array2D[np.float64],
    out: Array2D[np.float64],
) -> None:
    """Write A and B for each pair of classes, whose `rows` lie between two `starts`.

    `decisions` has a row for each fold, and is positive for the class of a pair's first row.
    `held_out` has the weight that each fold holds out of each data row, and `codes` has that row's
    class.
    """
    values, targets, weights = buffer[0], buffer[1], buffer[2]
    for pair in range(len(out)):
        n = 0
        n_positive = n_negative = 0.0
        for fold in range(len(held_out)):
            for i in range(starts[pair], starts[pair + 1]):
                positive = codes[rows[i]] == codes[rows[starts[pair]]]
                values[n] = decisions[fold, i]
                targets[n] = positive
                weights[n] = held_out[fold, rows[i]]
                n_positive += weights[n] * positive
                n_negative += weights[n] * (not positive)
                n += weights[n] > 0

        # Platt smooths the targets 0 and 1, as if by one more row of each class. Weights are scaled
        # up to a mean of 1, so that the smoothing does not outweigh small ones.
        unit = min((n_positive + n_negative) / max(n, 1), 1.0) or 1.0
        n_positive /= unit
        n_negative /= unit
        for i in range(n):
            targets[i] = (n_positive + 1) / (n_positive + 2) if targets[i] else 1 / (n_negative + 2)
            weights[i] /= unit
        prior = math.log((n_negative + 1) / (n_positive + 1))
        a, b = _fit_sigmoid(values[:n], targets[:n], weights[:n], prior)
        # Folds of a few rows can do worse than chance. A sigmoid that followed them would make the
        # predicted class the less probable, so such a pair keeps its prior.
        out[pair, 0] = a if a <= 0 else 0.0
        out[pair, 1] = b if a <= 0 else prior


@inner
def _fit_sigmoid(
    decisions: np.ndarray, targets: np.ndarray, weights: np.ndarray, prior: float
) -> tuple[float, float]:
    """Return the A and B of least weighted cross-entropy, starting from A = 0 and B = `prior`."""
    a, b = 0.0, prior
    step_a = step_b = slope = 0.0
    best_loss = math.inf
    length = 1.0
    for _ in range(_MAX_EVALUATIONS):
        trial_a, trial_b = a + length * step_a, b + length * step_b
        loss = gradient_a = gradient_b = hessian_ab = 0.0
        hessian_aa = hessian_bb = _RIDGE
        for i in range(len(decisions)):
            f = decisions[i]
            z = trial_a * f + trial_b
            small = math.exp(-abs(z))
            probability = (small if z > 0 else 1.0) / (1 + small)
            loss += weights[i] * (targets[i] * z + max(-z, 0.0) + math.log1p(small))
            residual = weights[i] * (targets[i] - probability)
            curvature = weights[i] * probability * (1 - probability)
            gradient_a += f * residual
            gradient_b += residual
            hessian_aa += f * f * curvature
            hessian_ab += f * curvature
            hessian_bb += curvature
        if not loss <= best_loss + _ARMIJO * length * slope:
            length /= 2
            if length < _MIN_STEP:
                break
            continue
        a, b = trial_a, trial_b
        best_loss = loss
        length = 1.0
        determinant = hessian_aa * hessian_bb - hessian_ab * hessian_ab
        if not determinant > 0:
            break
        step_a = (hessian_ab * gradient_b - hessian_bb * gradient_a) / determinant
        step_b = (hessian_ab * gradient_a - hessian_aa * gradient_b) / determinant
        slope = gradient_a * step_a + gradient_b * step_b
        if -slope < _TOL * loss:
            break
    return a, b
