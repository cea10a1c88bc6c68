"""The Hessian of the smoothed objective:  I + Σ (span / width) φ φ'  over the quadratic zone.

While the zone holds many variables, a sample stands for them, as in the subsampled Newton method
(Byrd, Chin, Neveitt and Nocedal, 2011).
"""

from __future__ import annotations

import numpy as np

from widemargin.solver.landmarks import linalg
from widemargin.solver.landmarks.basis import Basis
from widemargin.solver.landmarks.loss import Variables
from widemargin.solver.sampling import golden_keys
from widemargin.solver.twins import merge_twins

# The last step's Hessian has this share in the next. Without it, steps run far along directions
# that a variable has just stopped holding, and are cut short when it returns to the zone.
MEMORY = 0.3
# The first sample has this many variables for each feature, and so many more.
SAMPLED_PER_FEATURE = 6
SAMPLED_EXTRA = 500
# The sample grows by this factor with each step, so that the last steps are Newton's own.
SAMPLE_GROWTH = 1.15
# This share of the largest entry is added to the diagonal, to outweigh the updates' rounding. It
# grows by the second factor until the Hessian is positive definite.
RIDGE = 1e-13
RIDGE_GROWTH = 100
# The bias has no penalty, so with an empty zone it gets this share of one variable's curvature.
BIAS_CURVATURE = 1e-6


class Hessian:
    """The lower triangle, kept up to date by the variables that enter or leave the zone."""

    def __init__(self, basis: Basis, typical_span: float) -> None:
        self.basis = basis
        self.typical_span = typical_span
        self.gram, self.blend, self.factor = np.zeros((3, len(basis), len(basis)))
        self.memory = 0.0
        self.sample_size = float(SAMPLED_PER_FEATURE * len(basis) + SAMPLED_EXTRA)

    def update(self, variables: Variables, width: float) -> None:
        sampled_share = self._update_gram(variables)
        self.blend *= self.memory
        scale = (1 - self.memory) / (width * sampled_share)
        self.blend += np.multiply(self.gram, scale, out=self.factor)
        self.memory = MEMORY
        self._factorise(width)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return linalg.solve_factored(self.factor, vector)

    def _update_gram(self, variables: Variables) -> float:
        """Make `gram` the Σ span φ φ' of a sample of the zone. Return the sample's share."""
        wanted = (variables.fraction > 0) & (variables.fraction < 1)
        zone = np.flatnonzero(wanted)
        share = min(self.sample_size / max(len(zone), 1), 1.0)
        # A row always has the same key, so it stays in the sample from one step to the next.
        wanted[zone] = golden_keys(variables.rows[zone]) < share
        self.sample_size *= SAMPLE_GROWTH
        changed = np.flatnonzero(wanted != variables.in_hessian)
        if len(changed) > np.count_nonzero(wanted):  # Starting afresh is less work.
            changed = np.flatnonzero(wanted)
            self.gram[:] = 0
        signs = np.where(wanted[changed], 1, -1)
        rows, weights = merge_twins(variables.rows[changed], signs * variables.span[changed])
        for batch, features in self.basis.features(rows):
            linalg.add_gram(self.gram, features, weights[batch])
        variables.in_hessian = wanted
        return share

    def _factorise(self, width: float) -> None:
        diagonal = self.blend.diagonal()
        ridge = np.full(len(diagonal), 1 + RIDGE * diagonal[1:].max(initial=0))
        ridge[0] = RIDGE * abs(diagonal[0]) + BIAS_CURVATURE * self.typical_span / width
        while np.isfinite(ridge).all():
            self.factor[:] = self.blend
            np.fill_diagonal(self.factor, diagonal + ridge)
            if linalg.cholesky(self.factor):
                return
            ridge *= RIDGE_GROWTH
        raise ValueError("The fit overflows in float64. Scale the features, or lower C.")
