"""The Hessian of the rounded objective:  I + Σ (span / width) z z'  over the band's features z."""

from __future__ import annotations

import numpy as np

from widemargin.solver.landmarks import dense
from widemargin.solver.landmarks.basis import Basis, merged
from widemargin.solver.landmarks.loss import Variables

# The last step's Hessian has this share in the next. Without it, steps run far along directions
# that a variable has just stopped holding, and are cut short when it returns to the band.
MEMORY = 0.3
# A wide band is sampled. The sample grows with each step, so that the last steps are Newton's own.
FIRST_ROWS, ROW_GAIN = 6, 1.15  # per feature; per step
RIDGE = 1e-13  # of the largest entry: outweighs the rounding of the updates
_SCATTER = 0.6180339887498949  # its multiples spread evenly over [0, 1)


class Hessian:
    """Kept up to date by the variables that enter or leave the band. Lower triangles only."""

    def __init__(self, basis: Basis, weight: float) -> None:
        self.basis, self.weight = basis, weight  # of a typical variable
        self.gram, self.blend, self.factor = np.zeros((3, len(basis), len(basis)))
        self.memory = 0.0
        self.quota = FIRST_ROWS * len(basis) + 500.0

    def update(self, variables: Variables, width: float) -> None:
        curved = (variables.share > 0) & (variables.share < 1)
        band = np.flatnonzero(curved)
        sampled = min(self.quota / max(len(band), 1), 1.0)
        curved[band] = variables.rows[band] * _SCATTER % 1 < sampled
        self.quota *= ROW_GAIN
        crossed = np.flatnonzero(curved != variables.curved)
        if len(crossed) > np.count_nonzero(curved):
            crossed = np.flatnonzero(curved)
            self.gram[:] = 0
        signs = np.where(curved[crossed], 1, -1)
        rows, weights = merged(variables.rows[crossed], signs * variables.span[crossed])
        for span, features in self.basis.tiles(rows):
            dense.add_gram(self.gram, features, weights[span])
        variables.curved = curved

        self.blend *= self.memory
        self.blend += np.multiply(self.gram, (1 - self.memory) / (width * sampled), out=self.factor)
        self.memory = MEMORY
        diagonal = self.blend.diagonal()
        # The intercept has no penalty, and with an empty band no curvature either.
        ridge = np.full(len(diagonal), 1 + RIDGE * diagonal[1:].max(initial=0))
        ridge[0] = RIDGE * abs(diagonal[0]) + 1e-6 * self.weight / width
        while np.isfinite(ridge).all():
            self.factor[:] = self.blend
            np.fill_diagonal(self.factor, diagonal + ridge)
            if dense.cholesky(self.factor):
                return
            ridge *= 100
        raise ValueError("The fit overflows in float64. Scale the features, or lower C.")

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return dense.solve_factored(self.factor, vector)
