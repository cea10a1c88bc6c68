"""Choose further landmarks by how much of the objective's gradient each would capture.

Over all functions, the gradient is  f − Σ bᵢ k(rowᵢ, ·),  and an exact fit makes it 0. Candidates
are drawn among the rows that have a coefficient. As in orthogonal least squares (Chen, Cowan and
Grant, 1991), the one whose new direction takes the largest part of the gradient is chosen, the
others are made orthogonal to it, and so on.
"""

from __future__ import annotations

import numpy as np

from widemargin.runtime import checkpoint
from widemargin.solver.landmarks.primal import Primal
from widemargin.solver.sampling import Subsampler

# This many candidates are drawn for each landmark, and at least as many as cost one Newton step.
CANDIDATES_PER_LANDMARK = 3
FEWEST_CANDIDATES = 256
# A landmark that gains less than this share of the tolerated gap would only slow prediction.
LEAST_GAIN = 0.01


def choose_landmarks(primal: Primal, count: int, random: np.random.Generator) -> np.ndarray:
    """Return up to `count` rows that are worth adding to the basis of `primal`."""
    basis = primal.basis
    rows = primal.variables.rows
    b = primal.variables.coefficients()
    subsampler = Subsampler(np.abs(b) * ~np.isin(rows, basis.landmarks), random)
    drawn = subsampler.take(max(CANDIDATES_PER_LANDMARK * count, FEWEST_CANDIDATES))
    candidates = np.unique(rows[drawn])
    if len(candidates) == 0:
        return candidates
    projections, schur = basis.project(candidates)
    sums = basis.kernel_sums(np.append(candidates, basis.landmarks[0]), rows, b)
    slopes = sums[:-1] - sums[-1] - primal.feature_sums @ projections
    least_gain = LEAST_GAIN * primal.settings.tol * primal.objective()
    return candidates[_best_pivots(schur, slopes, count, basis.least_pivot, least_gain)]


def _best_pivots(
    schur: np.ndarray, slopes: np.ndarray, count: int, least_pivot: float, least_gain: float
) -> list[int]:
    """Run a Cholesky factorisation that pivots on the largest gain, slope² / (2 pivot)."""
    pivots = schur.diagonal().copy()
    factor = np.empty((count, len(slopes)))
    chosen = []
    for step in range(count):
        checkpoint()
        usable = pivots > least_pivot
        gains = np.divide(slopes**2, 2 * pivots, out=np.zeros(len(pivots)), where=usable)
        best = int(gains.argmax())
        if gains[best] <= least_gain:
            break
        column = np.append(schur[best, :best], schur[best:, best])
        length = pivots[best] ** 0.5
        factor[step] = (column - factor[:step, best] @ factor[:step]) / length
        slopes = slopes - factor[step] * (slopes[best] / length)
        pivots -= factor[step] ** 2
        pivots[best] = 0
        chosen.append(best)
    return chosen
