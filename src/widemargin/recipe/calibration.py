"""From out-of-fold decision values to probabilities (Platt, 1999), for any number of classes.

With f the decision value of class i against class j, and w the class weights of the fit,

    log P(i) / P(j) = slope · f + bias[i] − bias[j],    bias = shift − log w.

The margin gives every pair's f the same scale, so the pairs share one slope, and small classes
borrow it from the rest. With no shifts, the SVM's own boundary is where w[i] P(i) = w[j] P(j), as
theory says (Lin, Lee and Wahba, 2002). Shifts are kept only if the rows clearly ask for them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from widemargin.estimators.pairs import pair_positions

# A model with no signal still gets a slope, over its values' spread, so that they keep their order.
LEAST_SLOPE = 1e-3
# Chance alone lowers the log loss of a pair's rows by a half for each free shift. This is more than
# chance gives nineteen times in twenty.
LEAST_GAIN_PER_SHIFT = 2.0
# A trace of ridge gives the shifts one optimum, though only their differences count.
RIDGE = 1e-9


@dataclass(frozen=True)
class Calibration:
    """The slope and each class's bias, as in the module's formula."""

    slope: float
    biases: np.ndarray


def calibrate(
    decisions: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    class_weights: np.ndarray,
    *,
    may_shift: bool,
) -> Calibration:
    """Fit the calibration by maximum likelihood.

    Parameters
    ----------
    decisions : ndarray of shape (n_rows, n_pairs)
        Out-of-fold values, as an `Expansion` gives them.
    y, weights : ndarray of shape (n_rows,)
        The position of each row's class, and how many rows it counts as.
    class_weights : ndarray of shape (n_classes,)
        Those that the SVM was fitted with.
    may_shift : bool
        Whether the boundary may leave the SVM's own.
    """
    n_classes = len(class_weights)
    row, rival = np.nonzero(y[:, None] != np.arange(n_classes))
    own = y[row]
    margins = margins_of(decisions, row, own, rival, n_classes)
    unit = float(decisions.std(axis=0).mean()) or 1.0
    base = -np.log(class_weights)
    counts = weights[row]
    # Platt's targets stop short of 1, or classes that are apart would get an infinite slope.
    targets = 1 - 1 / (np.bincount(own)[own] + 2)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, shifts = parameters[0] / unit, parameters[1:]
        biases = base + shifts
        logits = slope * margins + biases[own] - biases[rival]
        value = (counts * (np.logaddexp(0, logits) - targets * logits)).sum()
        errors = counts * (expit(logits) - targets)
        by_shift = np.bincount(own, errors, n_classes) - np.bincount(rival, errors, n_classes)
        gradient = np.append((errors * margins).sum() / unit, by_shift + 2 * RIDGE * shifts)
        return value + RIDGE * np.square(shifts).sum(), gradient

    def solve(start: np.ndarray, shift_bounds: tuple[float, float]) -> tuple[float, np.ndarray]:
        bounds = [(LEAST_SLOPE, np.inf), *[shift_bounds] * n_classes]
        found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-11)
        return found.fun, found.x

    unshifted_loss, best = solve(np.append(1.0, np.zeros(n_classes)), (0, 0))
    if may_shift:
        shifted_loss, shifted = solve(best, (-np.inf, np.inf))
        if unshifted_loss - shifted_loss > LEAST_GAIN_PER_SHIFT * (n_classes - 1):
            best = shifted
    return Calibration(float(best[0] / unit), base + best[1:])


def margins_of(
    decisions: np.ndarray, row: np.ndarray, own: np.ndarray, rival: np.ndarray, n_classes: int
) -> np.ndarray:
    """The decision values of some rows, signed to be positive for `own` against `rival`."""
    # A value is positive for its pair's first class, but the only pair's is for its second.
    signs = np.where((own > rival) == (n_classes == 2), 1.0, -1.0)
    return signs * decisions[row, pair_positions(own, rival, n_classes)]
