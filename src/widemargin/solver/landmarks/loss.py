"""The hinge or epsilon loss of a problem's variables, and its rounded form.

With the residual r = −p − f(row), a variable's loss is  max { a r : lower ≤ a ≤ upper }. Its kink
is rounded off over a *width* of residuals, within which the coefficient a slides from one bound to
the other. The variables that are on their slide are the *band*: only they have curvature.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

WILD = 10.0  # units: larger residuals count as this much in the objective that `tol` refers to


@dataclass
class Variables:
    """A problem's variables. A *share* is a coefficient's way from lower to upper bound."""

    rows: np.ndarray
    lower: np.ndarray
    span: np.ndarray  # upper − lower
    residual: np.ndarray
    centre: np.ndarray  # the share at a residual of 0
    share: np.ndarray  # as counted in the gradient
    curved: np.ndarray  # whether counted in the Hessian

    @classmethod
    def at_zero(
        cls, rows: np.ndarray, lower: np.ndarray, upper: np.ndarray, residual: np.ndarray
    ) -> Variables:
        """Return variables whose coefficients are 0, with each slide around its kink."""
        span, n = upper - lower, len(rows)
        return cls(rows, lower, span, residual, np.full(n, 0.5), -lower / span, np.zeros(n, bool))

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, chosen: np.ndarray) -> Variables:
        return Variables(*(values[chosen] for values in vars(self).values()))

    def coefficients(self) -> np.ndarray:
        return self.lower + self.span * self.share

    def places(self, width: float) -> np.ndarray:
        """Return where on its slide each variable is: 0 at the start and 1 at the end."""
        return self.centre + self.residual / width

    def loss(self, unit: float) -> float:
        """Return the true loss, cut off lest one wild target excuse any gap."""
        residual = np.clip(self.residual, -WILD * unit, WILD * unit)
        return float((self.lower + self.span * (residual > 0)) @ residual)

    def slack(self) -> float:
        """Return Σ (loss − a r): what the coefficients lack of being right for the residuals."""
        return float(self.span @ (np.maximum(self.residual, 0) - self.share * self.residual))

    def best_length(self, width: float, moves: np.ndarray, slope: float, bend: float) -> float:
        """Return the multiple of `moves`, taken off the residuals, that minimises the objective.

        `slope` is its derivative at the counted shares, and `bend` the curvature of ½ ‖f‖².
        """
        places = self.places(width)
        speeds = moves / width
        weights = moves * self.span
        shares = self.share

        def derivative(length: float) -> float:
            slid = np.clip(places - length * speeds, 0, 1) - shares
            return slope + length * bend - weights @ slid

        longest = 1.5
        while derivative(longest) < 0 and longest < 1e30:
            longest *= 8
        ends = np.clip(places, 0, 1), np.clip(places - longest * speeds, 0, 1)
        live = np.flatnonzero((ends[0] != shares) | (ends[1] != shares))
        places = places[live]
        speeds = speeds[live]
        weights = weights[live]
        shares = shares[live]
        if not derivative(0) < 0 <= derivative(longest):
            return 0.0
        return brentq(derivative, 0, longest, xtol=1e-300, rtol=1e-12, disp=False)
