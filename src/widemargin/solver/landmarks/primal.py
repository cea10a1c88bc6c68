"""Minimise  ½ ‖f‖² + Σ loss  over a basis, by Newton steps on an augmented Lagrangian.

The steps minimise the rounded loss (see `loss`). Centring its slides on the present coefficients,
and narrowing them, leads to the true one. For any coefficients within their bounds and of sum 0,
the duality gap of the true problem is  ½ ‖gradient‖² + slack,  and that decides when to stop.

As in the dual solver, every decision rests on counted work, never on a clock or the threads.
"""

from __future__ import annotations

import math

import numpy as np

from widemargin.runtime import checkpoint
from widemargin.solver.landmarks.basis import Basis
from widemargin.solver.landmarks.hessian import Hessian
from widemargin.solver.landmarks.loss import Variables
from widemargin.solver.problem import Problem, Settings, Status

BAND_PER_LANDMARK = 30  # variables at the start: fewer take more steps, and more take longer ones
NARROWING = 0.5  # of the width, at each centring
SETTLED = 0.3  # of the slack: once a step promises less, the slides are centred anew
AIM = 0.9  # of the tolerance, leaving the rest for balancing the coefficients
NEST_SHARE = 0.5  # a smaller set of variables pays for its catching up when at most this share
NEST_REACH = 4.0  # mean moves of the last step: variables this near to the band stay in play
NEST_PATIENCE = 6.0  # a smaller set runs for this many times the cost of catching up with it
NEST_LENGTH = 0.3  # of a Newton step: after a shorter one, the next moves cannot be foreseen
ROUGH = 0.1  # of the width: float32 may move the residuals while its worst case stays under this
MOST_STEPS = 1000  # far beyond what any problem has needed


class Primal:
    """A function over a basis, on its way to the minimum of one problem after another.

    `unit` is how much the function should vary: 1 for a margin, or the spread of the targets.
    """

    def __init__(self, basis: Basis, unit: float, settings: Settings) -> None:
        self.basis, self.unit, self.settings = basis, unit, settings
        self.point = np.zeros(len(basis))
        self.steps, self.effort = 0, 0.0
        self.goal = 0.0  # the tolerance, in the objective's terms
        self.status, self.gap = Status.CONVERGED, 1.0  # no relative gap is larger

    def load(self, problem: Problem) -> None:
        """Take up a problem from the present function. The basis may have grown."""
        size = len(self.basis)
        rows = problem.rows
        self.point = np.append(self.point, np.zeros(size - len(self.point)))
        self.targets = -problem.linear
        self.width = self.unit
        self.rough, self.drifted = True, False  # whether float32 may be used, and has been
        residual = self.targets - self._values(rows, self.point)
        self.variables = Variables.at_zero(
            rows, np.asarray(problem.lower), np.asarray(problem.upper), residual
        )
        if (band := BAND_PER_LANDMARK * (size + 10)) < len(rows):
            fitting = 2 * np.partition(np.abs(residual), band)[band]
            self.width = min(self.width, max(fitting, 1e-3 * self.unit))
        self.sums = np.zeros(size)  # of the features, times the coefficients
        self.hessian = Hessian(self.basis, float(self.variables.span.mean()))
        self.allowance = self.steps + MOST_STEPS
        self._count(self.variables)

    def approach(self, tol: float) -> None:
        """Lower the rounded objective until a step promises less than the share `tol` of it."""
        self.tol, self.exactly = tol, False
        self._descend(self.variables)
        self.status = self._limit_reached() or Status.CONVERGED

    def converge(self) -> None:
        """Lower the true objective until its relative duality gap is within the tolerance."""
        self.tol, self.exactly = self.settings.tol, True
        while True:
            self._descend(self.variables)
            self._check()
            status = Status.CONVERGED if self.gap <= self.tol else self._limit_reached()
            if status is not None:
                self.status = status
                return
            self._count(self.variables)
            self._step(self.variables, self._direction(self.variables)[0])

    def objective(self) -> float:
        """Return the true objective, or where that is 0 a size that rounding stays under."""
        variables, unit = self.variables, self.unit
        least = 1e-9 * unit * min(variables.span.sum(), unit / (self.basis.engine.magnitude or 1))
        return max(float(self.point[1:] @ self.point[1:]) / 2 + variables.loss(unit), float(least))

    def _descend(
        self, variables: Variables, until: float = math.inf, reach: float = math.inf
    ) -> None:
        """Step until the goal, the effort `until`, or residuals that have moved by `reach`."""
        nested = variables is not self.variables
        moves = None
        start = variables.residual.copy() if nested else None
        while self.effort < until and not self._limit_reached():
            if not nested:
                self.goal = self.tol * self.objective()
            slack = variables.slack()
            if self.exactly and self._reached(slack):
                return
            if moves is not None and (near := self._near(variables, moves)):
                self._descend_within(variables, *near)
                moves = None
            else:
                direction, promise = self._direction(variables)
                moves = self._step(variables, direction)
                if not self.exactly and promise <= self.goal:
                    return
                if self.exactly and slack > 0.7 * self.goal and promise <= SETTLED * slack:
                    variables.centre[:] = variables.share
                    self.width = max(NARROWING * self.width, 1e-9 * self.unit)
                    self._count(variables)
            if nested and np.abs(variables.residual - start).mean() > reach:
                return

    def _near(self, variables: Variables, moves: np.ndarray) -> tuple[np.ndarray, float] | None:
        """Return the variables that may reach the band soon, if it pays to set the rest aside."""
        if self._pass_cost(variables) < len(self.basis) ** 3 / 200 + 3e5:
            return None
        moves = np.abs(moves)
        reach = NEST_REACH * float(moves.mean()) + self.width / 2
        distance = (np.abs(variables.places(self.width) - 0.5) - 0.5) * self.width
        near = np.flatnonzero((distance <= reach + moves) | variables.curved)
        return (near, reach) if 0 < len(near) < NEST_SHARE * len(variables) else None

    def _descend_within(self, variables: Variables, near: np.ndarray, reach: float) -> None:
        """Descend on some variables, then go as far along the net change as suits them all."""
        inner = variables.part(near)
        start = self.point
        width = self.width
        self._descend(inner, self.effort + NEST_PATIENCE * self._pass_cost(variables), reach)
        if self.width != width:
            variables.centre[:] = variables.share
        for name in "centre", "share", "curved":
            getattr(variables, name)[near] = getattr(inner, name)
        direction = self.point - start
        self.point = start
        self._step(variables, direction)

    def _direction(self, variables: Variables) -> tuple[np.ndarray, float]:
        """Return the Newton step, and the fall in the objective that it promises."""
        self.hessian.update(variables, self.width)
        gradient = self._gradient()
        direction = -self.hessian.solve(gradient)
        self.steps += 1
        return direction, float(-direction @ gradient / 2)

    def _step(
        self, variables: Variables, direction: np.ndarray, moves: np.ndarray | None = None
    ) -> np.ndarray | None:
        """Go to the minimum along `direction`. Return the moves, if they foretell the next ones."""
        if moves is None:
            self.effort += self._pass_cost(variables)
            moves = self._values(variables.rows, direction)
        slope = self._gradient() @ direction
        bend = direction[1:] @ direction[1:]
        length = variables.best_length(self.width, moves, slope, bend)
        self.point = self.point + length * direction
        variables.residual -= length * moves
        self._count(variables)
        return length * moves if length > NEST_LENGTH else None

    def _values(self, rows: np.ndarray, point: np.ndarray) -> np.ndarray:
        rough = self.rough and self.basis.rough_error(point) < ROUGH * self.width
        self.drifted |= rough
        return self.basis.values(rows, point, precise=not rough)

    def _count(self, variables: Variables) -> None:
        """Bring the coefficients and the gradient up to date with the residuals."""
        share = np.clip(variables.places(self.width), 0, 1)
        moved = np.flatnonzero(share != variables.share)
        changes = (share[moved] - variables.share[moved]) * variables.span[moved]
        self.sums += self.basis.feature_sums(variables.rows[moved], changes)
        variables.share = share

    def _check(self) -> None:
        """Balance the coefficients by moving the intercept, and measure the gap in float64."""
        variables = self.variables
        direction = np.zeros(len(self.point))
        self.sums[0] = variables.coefficients().sum()
        direction[0] = np.sign(self.sums[0]) * self.width
        self._step(variables, direction, np.full(len(variables), direction[0]))
        self.sums = self.basis.feature_sums(variables.rows, variables.coefficients())
        if self.drifted:
            variables.residual = self.targets - self.basis.values(variables.rows, self.point)
        self.rough = self.drifted = False  # should this check fail, float32 may be why
        self.gap = min(self._gap(variables.slack()) / self.objective(), 1.0)

    def _gradient(self) -> np.ndarray:
        return np.append(0.0, self.point[1:]) - self.sums

    def _gap(self, slack: float) -> float:
        gradient = self._gradient()
        return float(slack + gradient[1:] @ gradient[1:] / 2 + abs(gradient[0]) * self.unit)

    def _reached(self, slack: float) -> bool:
        gap = min(self._gap(slack) / self.goal * self.tol, 1.0)
        way = math.log(max(gap, self.tol)) / math.log(min(self.tol, 0.5))
        self.settings.watch.show(
            0.5 + min(way, 0.98) / 2, f"{len(self.basis):,} landmarks, duality gap {gap:.2g}"
        )
        return gap <= AIM * self.tol

    def _pass_cost(self, variables: Variables) -> float:
        return self.basis.engine.cost(len(variables), len(self.basis), True) + 40 * len(variables)

    def _limit_reached(self) -> Status | None:
        checkpoint()
        if self.steps >= self.settings.max_steps:
            return Status.MAX_ITER
        if self.settings.watch.expired():
            return Status.MAX_TIME
        return Status.STALLED if self.steps >= self.allowance else None
