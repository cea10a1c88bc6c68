"""A one-class RBF model as a density: its width, and its logarithm however far out a row is."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from widemargin.expansion import Expansion
from widemargin.recipe.probe import squared_distances
from widemargin.tables import Matrix

# Distances are measured from so many rows, whose median is then good to a few percent.
SAMPLE_ROWS = 200
# A row's neighbourhood is this fraction of the rows, and at least so many of them.
NEIGHBOUR_FRACTION = 0.01
MIN_NEIGHBOURS = 5
# The kernel falls to exp(-2) at the edge of a typical neighbourhood. Wider ones detected less.
NEIGHBOUR_EXPONENT = 2.0
# In one or two columns neighbours are so near that every gap would be an anomaly, so the kernel
# falls to no less than exp(-16) between two typical rows.
TYPICAL_EXPONENT = 16.0
# The engine's sums lose their digits below this, and are then taken again as logarithms.
MIN_SUM = 1e-250
FAR_ROWS_AT_ONCE = 500


def choose_gamma(features: Matrix) -> float:
    """A gamma at which each row resembles its neighbourhood and little else. It needs no labels."""
    n_rows = features.shape[0]
    distances = squared_distances(features[:: n_rows // SAMPLE_ROWS + 1], features)
    # A row's copies, and the row itself, say nothing of how far apart rows lie.
    distances[distances <= 1e-12 * distances.max()] = np.inf
    finite = distances[np.isfinite(distances)]
    if not len(finite):
        return 1.0
    rank = min(max(int(NEIGHBOUR_FRACTION * n_rows), MIN_NEIGHBOURS), n_rows - 1)
    typical = np.median(finite)
    neighbour = min(np.median(np.partition(distances, rank - 1, axis=1)[:, rank - 1]), typical)
    return float(min(NEIGHBOUR_EXPONENT / neighbour, TYPICAL_EXPONENT / typical))


def log_sums(expansion: Expansion, features: Matrix) -> np.ndarray:
    """log Σⱼ αⱼ k(xⱼ, x) for each row x, which keeps falling where the sum itself is zero."""
    # The intercept would round away any sum that is much smaller.
    sums = replace(expansion, intercept=np.zeros(1))(features)[:, 0]
    logs = np.log(sums.clip(min=MIN_SUM))
    far = np.flatnonzero(sums <= MIN_SUM)
    coefficients = expansion.coefficients.toarray()[:, 0]
    for start in range(0, len(far), FAR_ROWS_AT_ONCE):
        rows = far[start : start + FAR_ROWS_AT_ONCE]
        exponents = -expansion.kernel.gamma * squared_distances(features[rows], expansion.centres)
        logs[rows] = logsumexp(exponents, axis=1, b=coefficients)
    return logs
