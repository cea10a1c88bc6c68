"""The hinge or epsilon loss of a problem's variables, and its smoothed form.

With the residual r = −p − f(row), a variable's loss is  max { b r : lower ≤ b ≤ upper }. As in the
Huber loss, its kink is replaced by a parabola over a *width* of residuals: the *quadratic zone*.
Across the zone the coefficient b goes linearly from one bound to the other. Only the variables in
the zone have curvature.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from widemargin.solver.problem import DualProblem

# In the objective that `tol` refers to, a residual counts for at most this many units. Otherwise
# one wild target would excuse any gap.
LARGEST_RESIDUAL = 10.0
# The line search brackets its minimum from a little beyond Newton's step, growing by this factor.
FIRST_LENGTH = 1.5
LENGTH_GROWTH = 8
LONGEST = 1e30


@dataclass
class Variables:
    """A problem's variables. A *fraction* is a coefficient's way from its lower to its upper bound.

    Attributes
    ----------
    span : upper − lower
    multiplier : The fraction at a residual of 0: the multiplier of the augmented Lagrangian.
    fraction : The fraction that the gradient holds now.
    in_hessian : Whether the Hessian holds the variable now.
    """

    rows: np.ndarray
    lower: np.ndarray
    span: np.ndarray
    residual: np.ndarray
    multiplier: np.ndarray
    fraction: np.ndarray
    in_hessian: np.ndarray

    @classmethod
    def of(
        cls, problem: DualProblem, residual: np.ndarray, b: np.ndarray | float = 0.0
    ) -> Variables:
        """Return variables with the coefficients `b`, each with its zone centred on its kink."""
        n = len(problem.rows)
        span = problem.upper - problem.lower
        fraction = (b - problem.lower) / span
        centred = np.full(n, 0.5)
        return cls(
            problem.rows, problem.lower, span, residual, centred, fraction, np.zeros(n, bool)
        )

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, chosen: np.ndarray) -> Variables:
        return Variables(*(values[chosen] for values in vars(self).values()))

    def coefficients(self) -> np.ndarray:
        return self.lower + self.span * self.fraction

    def positions(self, width: float) -> np.ndarray:
        """Return where each variable lies: its quadratic zone reaches from 0 to 1."""
        return self.multiplier + self.residual / width

    def near_zone(self, width: float, reach: np.ndarray) -> np.ndarray:
        """Return the variables within `reach` of their zones, and those that the Hessian holds."""
        distance = (np.abs(self.positions(width) - 0.5) - 0.5) * width
        return np.flatnonzero((distance <= reach) | self.in_hessian)

    def loss(self, unit: float) -> float:
        """Return the true loss, with no residual beyond `LARGEST_RESIDUAL` units."""
        residual = np.clip(self.residual, -LARGEST_RESIDUAL * unit, LARGEST_RESIDUAL * unit)
        return float((self.lower + self.span * (residual > 0)) @ residual)

    def complementarity(self) -> float:
        """Return Σ (loss − b r), which is 0 when every coefficient suits its residual."""
        return float(self.span @ (np.maximum(self.residual, 0) - self.fraction * self.residual))

    def line_search(self, width: float, moves: np.ndarray, slope: float, curvature: float) -> float:
        """Return the multiple of `moves`, added to f(rows), that minimises the smoothed objective.

        `slope` is its derivative at the present fractions, and `curvature` is that of ½ ‖f‖².
        """
        line = _Line(
            self.positions(width), self.fraction, self.span, moves, width, slope, curvature
        )
        longest = FIRST_LENGTH
        while line.derivative(longest) < 0 and longest < LONGEST:
            longest *= LENGTH_GROWTH
        # The root finder needs only the variables whose fractions change within the bracket.
        changing = (line.changes(0) != 0) | (line.changes(longest) != 0)
        line = line.part(changing)
        if not line.derivative(0) < 0 <= line.derivative(longest):
            return 0.0
        # SciPy keeps the function that it is given until garbage is collected, but not its `args`.
        options = {"args": (line,), "xtol": 1e-300, "rtol": 1e-12, "disp": False}
        return brentq(lambda length, line: line.derivative(length), 0, longest, **options)


class _Line(NamedTuple):
    """The smoothed objective along a step. Its arrays may have millions of items."""

    positions: np.ndarray
    fractions: np.ndarray
    spans: np.ndarray
    moves: np.ndarray
    width: float
    slope: float
    curvature: float

    def part(self, chosen: np.ndarray) -> _Line:
        positions, fractions, spans, moves = (array[chosen] for array in self[:4])
        return self._replace(positions=positions, fractions=fractions, spans=spans, moves=moves)

    def changes(self, length: float) -> np.ndarray:
        """Return how much each fraction has changed at this length."""
        changes = self.moves * (-length / self.width)
        changes += self.positions
        np.clip(changes, 0, 1, out=changes)
        changes -= self.fractions
        return changes

    def derivative(self, length: float) -> float:
        changes = self.changes(length)
        changes *= self.spans
        return self.slope + length * self.curvature - self.moves @ changes
