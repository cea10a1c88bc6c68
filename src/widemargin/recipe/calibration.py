"""From out-of-fold decision values to probabilities (Platt, 1999), for any number of classes.

With f the decision value of class i against class j, and w the class weights of the fit,

    log P(i) / P(j) = slope · f + bias[i] − bias[j],    bias = shift − log w.

The margin gives every pair's f the same scale, so the pairs share one slope, and small classes
borrow it from the rest. With no shifts, the SVM's own boundary is where w[i] P(i) = w[j] P(j), as
theory says (Lin, Lee and Wahba, 2002). Shifts are kept only if the rows clearly ask for them.
"""

from dataclasses import dataclass

import numpy as np

from widemargin.model_selection.log_loss import PairwiseMargins

# A model with no signal still gets a slope, over its values' spread, so that they keep their order.
LEAST_SLOPE = 1e-3
# Chance alone lowers the log loss of a pair's rows by a half for each free shift. This is more than
# chance gives nineteen times in twenty.
LEAST_GAIN_PER_SHIFT = 2.0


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
    contests = PairwiseMargins(decisions, y, weights, n_classes)
    unshifted_loss, slope, biases = contests.fit(False, -np.log(class_weights))
    if may_shift:
        loss, shifted_slope, shifted = contests.fit(True)
        # The losses count the mean row as 1.
        if (unshifted_loss - loss) * weights.mean() > LEAST_GAIN_PER_SHIFT * (n_classes - 1):
            slope, biases = shifted_slope, shifted
    spread = float(decisions.std(axis=0).mean()) or 1.0
    return Calibration(max(slope, LEAST_SLOPE / spread), biases)
