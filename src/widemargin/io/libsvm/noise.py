"""What ``svm-train -b 1`` adds to a model that is not a classifier.

Both methods are LIBSVM's: see sections 8.2 and 8.3 of Chang and Lin, "LIBSVM: A Library for Support
Vector Machines".
"""

import numpy as np

# Residuals beyond this many standard deviations are outliers, and do not count.
OUTLIER_DEVIATIONS = 5
# A one-class model has this many marks on each side of its boundary.
MARKS_PER_SIDE = 5
# A row beyond the outermost mark is this far from certain.
LEAST_PROBABILITY = 0.001


def laplace_scale(residuals: np.ndarray) -> float:
    """Return the scale of the Laplace distribution that fits a regression's held-out residuals."""
    sizes = np.abs(residuals)
    deviation = np.sqrt(2) * sizes.mean()
    return float(sizes[sizes <= OUTLIER_DEVIATIONS * deviation].mean())


def density_marks(decisions: np.ndarray) -> np.ndarray:
    """Return the decision values at which a one-class model's probability steps up by a tenth.

    There are none if either side of the boundary has too few training rows.
    """
    outside = np.sort(decisions[decisions < 0])
    inside = np.sort(decisions[decisions >= 0])
    if min(len(outside), len(inside)) < MARKS_PER_SIDE:
        return np.empty(0)
    steps = np.arange(MARKS_PER_SIDE)
    below = outside[steps * len(outside) // MARKS_PER_SIDE]
    above = inside[(steps + 1) * len(inside) // MARKS_PER_SIDE - 1]
    quantiles = np.r_[below, 0, above]
    return (quantiles[:-1] + quantiles[1:]) / 2


def inlier_probability(decisions: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Return the probability of being normal that `marks` give to each decision value."""
    passed = np.searchsorted(marks, decisions, side="right")
    return np.clip(passed / len(marks), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
