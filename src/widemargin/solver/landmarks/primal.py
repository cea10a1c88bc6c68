"""Minimise  ½ ‖f‖² + Σ loss  over a basis, by Newton steps on an augmented Lagrangian.

The steps minimise the smoothed loss (Chapelle, "Training a support vector machine in the primal",
2007). Whenever they have settled, the present coefficients become the multipliers and the quadratic
zone narrows, which leads to the true loss (the method of multipliers; Rockafellar, 1976).

For any coefficients within their bounds and of sum 0, the duality gap of the true problem is
½ ‖gradient‖² + complementarity. That decides when to stop. As in the dual solver, every decision
rests on counted work, never on a clock or on the number of threads.
"""

from __future__ import annotations

import math

import numpy as np

from widemargin.runtime import checkpoint
from widemargin.solver import cost_model
from widemargin.solver.landmarks.basis import Basis
from widemargin.solver.landmarks.hessian import Hessian
from widemargin.solver.landmarks.loss import Variables
from widemargin.solver.problem import DualProblem, Settings, Status

# The first zone holds this many variables for each landmark, and so many more. A narrower zone
# takes more steps, and a wider one slower steps. It is at least this share of the unit wide.
ZONE_PER_LANDMARK = 30
ZONE_EXTRA = 300
LEAST_FIRST_WIDTH = 1e-3
# The multipliers are updated once a step promises less than this share of the complementarity,
# unless that is already under the second share of the goal.
SETTLED = 0.3
NEARLY_MET = 0.7
# Each update narrows the zone by this factor.
NARROWING = 0.5
# Widths and objectives below this share of their unit are lost in rounding.
RESOLUTION = 1e-9
# The steps aim at this share of the tolerance, and leave the rest for making Σb = 0.
AIM = 0.9
# Shrinking keeps the variables within this many mean moves of the zone, if they are at most the
# second share. It then goes on for the third number of times the cost of a pass over all.
SHRINK_REACH = 4.0
SHRINK_SHARE = 0.5
SHRINK_PATIENCE = 6.0
# After less than this share of a Newton step, the next moves cannot be foreseen.
FORESEEABLE = 0.3
# The residuals may be moved in float32 while its error bound is under this share of the width.
FLOAT32_SHARE = 0.1
# This is far more steps than any problem has needed.
MOST_STEPS = 1000


class Primal:
    """A function over a basis, on its way to the minimum of one problem after another.

    `unit` is how much the function should vary: 1 for a margin, or the spread of the targets.
    """

    def __init__(self, basis: Basis, unit: float, settings: Settings) -> None:
        self.basis = basis
        self.unit = unit
        self.settings = settings
        self.weights = np.zeros(len(basis))
        self.steps = 0
        self.effort = 0.0
        self.status = Status.CONVERGED
        self.gap = 1.0  # No relative duality gap is larger.

    def load(self, problem: DualProblem) -> None:
        """Take up a problem from the present function. The basis may have grown."""
        size = len(self.basis)
        self.weights = np.append(self.weights, np.zeros(size - len(self.weights)))
        self.problem = problem
        self.width = self.unit
        self.may_use_float32 = True
        self.used_float32 = False
        residual = -problem.linear - self._values(problem.rows, self.weights)
        self.variables = Variables.of(problem, residual)
        if (n_zone := ZONE_PER_LANDMARK * size + ZONE_EXTRA) < len(residual):
            width = 2 * np.partition(np.abs(residual), n_zone)[n_zone]
            self.width = np.clip(width, LEAST_FIRST_WIDTH * self.unit, self.unit)
        self.feature_sums = np.zeros(size)  # This is Σ b φ, which the weights equal at the optimum.
        self.hessian = Hessian(self.basis, float(self.variables.span.mean()))
        self.last_step = self.steps + MOST_STEPS
        self._update_coefficients(self.variables)

    def approach(self, tol: float) -> None:
        """Lower the smoothed objective until a step promises less than the share `tol` of it."""
        self.tol = tol
        self.true_loss = False
        self._descend(self.variables)
        self.status = self._limit_reached() or Status.CONVERGED

    def converge(self) -> None:
        """Lower the true objective until its relative duality gap is within the tolerance."""
        self.tol = self.settings.tol
        self.true_loss = True
        while True:
            self._descend(self.variables)
            self._check()
            status = Status.CONVERGED if self.gap <= self.tol else self._limit_reached()
            if status is not None:
                self.status = status
                return
            self._update_coefficients(self.variables)
            self._step(self.variables, self._newton_direction(self.variables)[0])

    def objective(self) -> float:
        """Return the true objective or, where that is 0, a size that rounding stays under."""
        most = min(self.variables.span.sum(), self.unit / (self.basis.engine.magnitude or 1))
        objective = float(self.weights[1:] @ self.weights[1:]) / 2 + self.variables.loss(self.unit)
        return max(objective, float(RESOLUTION * self.unit * most))

    def _descend(self, active: Variables, until: float = math.inf, reach: float = math.inf) -> None:
        """Step until the goal, the effort `until`, or residuals that have moved by `reach`."""
        shrunk = active is not self.variables
        start = active.residual.copy() if shrunk else None
        moves = None
        while self.effort < until and not self._limit_reached():
            if not shrunk:
                self.goal = self.tol * self.objective()
            complementarity = active.complementarity()
            if self.true_loss and self._within_goal(complementarity):
                return
            if moves is not None and self._descend_shrunk(active, moves):
                moves = None
            else:
                direction, promise = self._newton_direction(active)
                moves = self._step(active, direction)
                if not self.true_loss and promise <= self.goal:
                    return
                has_settled = complementarity > max(NEARLY_MET * self.goal, promise / SETTLED)
                if self.true_loss and has_settled:
                    self._update_multipliers(active)
            if shrunk and np.abs(active.residual - start).mean() > reach:
                return

    def _descend_shrunk(self, active: Variables, moves: np.ndarray) -> bool:
        """Descend on the variables that may reach the zone soon. Return whether that was worth it.

        The function then goes as far along the net change as suits all of `active`.
        """
        pass_cost = self._pass_cost(active)
        if pass_cost < cost_model.primal_direction(len(self.basis)):
            return False
        reach = SHRINK_REACH * float(moves.mean()) + self.width / 2
        near = active.near_zone(self.width, reach + moves)
        if not 0 < len(near) < SHRINK_SHARE * len(active):
            return False

        inner = active.part(near)
        start, width = self.weights, self.width
        self._descend(inner, self.effort + SHRINK_PATIENCE * pass_cost, reach)
        if self.width != width:
            active.multiplier[:] = active.fraction
        active.multiplier[near] = inner.multiplier
        active.fraction[near] = inner.fraction
        active.in_hessian[near] = inner.in_hessian
        direction = self.weights - start
        self.weights = start
        del inner
        self._step(active, direction)
        return True

    def _newton_direction(self, active: Variables) -> tuple[np.ndarray, float]:
        """Return the Newton step, and the fall in the objective that it promises."""
        self.hessian.update(active, self.width)
        gradient = self._gradient()
        direction = -self.hessian.solve(gradient)
        self.steps += 1
        return direction, float(-direction @ gradient / 2)

    def _step(
        self, active: Variables, direction: np.ndarray, moves: np.ndarray | None = None
    ) -> np.ndarray | None:
        """Go to the minimum along `direction`. Return how far f moved, if that foretells more."""
        if moves is None:
            self.effort += self._pass_cost(active)
            moves = self._values(active.rows, direction)
        slope = self._gradient() @ direction
        length = active.line_search(self.width, moves, slope, direction[1:] @ direction[1:])
        self.weights = self.weights + length * direction
        moves *= length
        active.residual -= moves
        self._update_coefficients(active)
        return np.abs(moves, out=moves) if length > FORESEEABLE else None

    def _values(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        error = self.basis.error_bound(weights, float64=False)
        float32 = self.may_use_float32 and error < FLOAT32_SHARE * self.width
        self.used_float32 |= float32
        return self.basis.values(rows, weights, float64=not float32)

    def _update_coefficients(self, active: Variables) -> None:
        """Bring the coefficients and the gradient up to date with the residuals."""
        fraction = np.clip(active.positions(self.width), 0, 1)
        moved = np.flatnonzero(fraction != active.fraction)
        changes = (fraction[moved] - active.fraction[moved]) * active.span[moved]
        self.feature_sums += self.basis.feature_sums(active.rows[moved], changes)
        active.fraction = fraction

    def _update_multipliers(self, active: Variables) -> None:
        active.multiplier[:] = active.fraction
        self.width = max(NARROWING * self.width, RESOLUTION * self.unit)
        self._update_coefficients(active)

    def _check(self) -> None:
        """Move the bias until Σb = 0, and measure the gap in float64."""
        variables = self.variables
        self.feature_sums[0] = variables.coefficients().sum()
        direction = np.zeros(len(self.weights))
        direction[0] = np.sign(self.feature_sums[0]) * self.width
        self._step(variables, direction, np.full(len(variables), direction[0]))
        self.feature_sums = self.basis.feature_sums(variables.rows, variables.coefficients())
        if self.used_float32:
            values = self.basis.values(variables.rows, self.weights)
            variables.residual = -self.problem.linear - values
        self.may_use_float32 = self.used_float32 = False  # If this check fails, float32 may be why.
        self.gap = min(self._duality_gap(variables.complementarity()) / self.objective(), 1.0)

    def _gradient(self) -> np.ndarray:
        return np.append(0.0, self.weights[1:]) - self.feature_sums

    def _duality_gap(self, complementarity: float) -> float:
        gradient = self._gradient()
        imbalance = abs(gradient[0]) * self.unit
        return float(complementarity + gradient[1:] @ gradient[1:] / 2 + imbalance)

    def _within_goal(self, complementarity: float) -> bool:
        gap = min(self._duality_gap(complementarity) / self.goal * self.tol, 1.0)
        # The second half of the progress bar follows the gap's logarithm.
        done = math.log(max(gap, self.tol)) / math.log(min(self.tol, 0.5))
        note = f"{len(self.basis):,} landmarks, duality gap {gap:.2g}"
        self.settings.progress.update(min(0.5 + done / 2, 0.99), note)
        return gap <= AIM * self.tol

    def _pass_cost(self, active: Variables) -> float:
        return cost_model.primal_pass(self.basis.engine, len(active), len(self.basis))

    def _limit_reached(self) -> Status | None:
        checkpoint()
        if self.steps >= self.settings.max_steps:
            return Status.MAX_ITER
        if self.settings.deadline.expired():
            return Status.MAX_TIME
        return Status.STALLED if self.steps >= self.last_step else None
