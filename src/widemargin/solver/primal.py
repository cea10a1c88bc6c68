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
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from widemargin.runtime import checkpoint
from widemargin.solver import cost_model
from widemargin.solver.basis import Basis, add_gram, cholesky, solve_factored
from widemargin.solver.problem import CUT_SHORT, DualProblem, Settings, Status, merge_twins
from widemargin.solver.sampling import ProblemSubsampler, golden_keys, subsample_sizes

# The number of variables in the first quadratic zone. A narrower zone takes more steps, and a wider
# one takes slower steps.
ZONE_PER_LANDMARK = 30
ZONE_EXTRA = 300
# The minimum width of that zone, as a fraction of the unit.
MIN_FIRST_WIDTH = 1e-3
# The multipliers are updated once a step's predicted gain is this fraction of the complementarity.
SETTLED = 0.3
# They are not updated once the complementarity is under this fraction of the goal.
NEARLY_MET = 0.7
# Each update narrows the zone by this factor.
NARROWING = 0.5
# Widths and objectives below this fraction of their unit are lost in rounding.
RESOLUTION = 1e-9
# The steps aim at this fraction of the tolerance, and leave the rest for making Σb = 0.
AIM = 0.9
# Shrinking keeps the variables within this many mean moves of the zone.
SHRINK_REACH = 4.0
# It pays only if those are under this fraction of all.
SHRINK_FRACTION = 0.5
# The shrunk problem gets this many times the cost of a pass over all variables.
SHRINK_PATIENCE = 6.0
# After less than this fraction of a Newton step, the last moves do not predict the next.
MIN_PREDICTIVE_STEP = 0.3
# The residuals may be moved in float32 while its error bound is under this fraction of the width.
FLOAT32_FRACTION = 0.1
# This is far more steps than any problem has needed.
MAX_STEPS = 1000


class Primal:
    """The primal solver's state: a function over a basis, reused from one problem to the next.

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
        """Start on a new problem from the current function. The basis may have grown."""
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
            self.width = np.clip(width, MIN_FIRST_WIDTH * self.unit, self.unit)
        self.feature_sums = np.zeros(size)  # This is Σ b φ, which the weights equal at the optimum.
        self.hessian = Hessian(self.basis, float(self.variables.span.mean()))
        self.last_step = self.steps + MAX_STEPS
        self._update_coefficients(self.variables)

    def approach(self, tol: float) -> None:
        """Lower the smoothed objective until a step's predicted relative gain is under `tol`."""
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
        bound = min(self.variables.span.sum(), self.unit / (self.basis.engine.magnitude or 1))
        objective = float(self.weights[1:] @ self.weights[1:]) / 2 + self.variables.loss(self.unit)
        return max(objective, float(RESOLUTION * self.unit * bound))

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
        if not 0 < len(near) < SHRINK_FRACTION * len(active):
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
        """Return the Newton step, and the decrease in the objective that it predicts."""
        self.hessian.update(active, self.width)
        gradient = self._gradient()
        direction = -self.hessian.solve(gradient)
        self.steps += 1
        return direction, float(-direction @ gradient / 2)

    def _step(
        self, active: Variables, direction: np.ndarray, moves: np.ndarray | None = None
    ) -> np.ndarray | None:
        """Minimise along `direction`. Return how far f moved, or None after a short step."""
        if moves is None:
            self.effort += self._pass_cost(active)
            moves = self._values(active.rows, direction)
        slope = self._gradient() @ direction
        length = active.line_search(self.width, moves, slope, direction[1:] @ direction[1:])
        self.weights = self.weights + length * direction
        moves *= length
        active.residual -= moves
        self._update_coefficients(active)
        return np.abs(moves, out=moves) if length > MIN_PREDICTIVE_STEP else None

    def _values(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        error = self.basis.error_bound(weights, float64=False)
        float32 = self.may_use_float32 and error < FLOAT32_FRACTION * self.width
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


# ---- The hinge or epsilon loss of a problem's variables, and its smoothed form
#
# With the residual r = −p − f(row), a variable's loss is  max { b r : lower ≤ b ≤ upper }. As in
# the Huber loss, its kink is replaced by a parabola over a *width* of residuals: the *quadratic
# zone*. Across the zone the coefficient b goes linearly from one bound to the other. Only the
# variables in the zone have curvature.

# In the objective that `tol` refers to, a residual counts for at most this many units. Otherwise
# one outlying target would make any gap look small.
MAX_RESIDUAL = 10.0
# The line search brackets its minimum from a little beyond Newton's step, growing by this factor.
FIRST_LENGTH = 1.5
LENGTH_GROWTH = 8
MAX_LENGTH = 1e30


@dataclass
class Variables:
    """A problem's variables. A *fraction* is a coefficient's position between its bounds.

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
        """Return the true loss, with no residual beyond `MAX_RESIDUAL` units."""
        residual = np.clip(self.residual, -MAX_RESIDUAL * unit, MAX_RESIDUAL * unit)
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
        while line.derivative(longest) < 0 and longest < MAX_LENGTH:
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


# ---- The Hessian of the smoothed objective:  I + Σ (span / width) φ φ'  over the quadratic zone
#
# While the zone holds many variables, a sample stands for them, as in the subsampled Newton method
# (Byrd, Chin, Neveitt and Nocedal, 2011).

# The last step's Hessian has this fraction in the next. Without it, steps run far along directions
# that a variable has just stopped holding, and are cut short when it returns to the zone.
MEMORY = 0.3
# The size of the first sample: some variables for each feature, and a constant number more.
SAMPLED_PER_FEATURE = 6
SAMPLED_EXTRA = 500
# The sample grows by this factor with each step, so that the last steps are Newton's own.
SAMPLE_GROWTH = 1.15
# This fraction of the largest entry is added to the diagonal, to outweigh the updates' rounding.
RIDGE = 1e-13
# The ridge grows by this factor until the Hessian is positive definite.
RIDGE_GROWTH = 100
# The bias has no penalty, so with an empty zone it gets this fraction of one variable's curvature.
BIAS_CURVATURE = 1e-6


class Hessian:
    """The Hessian's lower triangle, updated by the variables that enter or leave the zone."""

    def __init__(self, basis: Basis, typical_span: float) -> None:
        self.basis = basis
        self.typical_span = typical_span
        self.gram, self.blend, self.factor = np.zeros((3, len(basis), len(basis)))
        self.memory = 0.0
        self.sample_size = float(SAMPLED_PER_FEATURE * len(basis) + SAMPLED_EXTRA)

    def update(self, variables: Variables, width: float) -> None:
        sampled_fraction = self._update_gram(variables)
        self.blend *= self.memory
        scale = (1 - self.memory) / (width * sampled_fraction)
        self.blend += np.multiply(self.gram, scale, out=self.factor)
        self.memory = MEMORY
        self._factorise(width)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return solve_factored(self.factor, vector)

    def _update_gram(self, variables: Variables) -> float:
        """Make `gram` the Σ span φ φ' of a sample of the zone. Return the sample's fraction."""
        wanted = (variables.fraction > 0) & (variables.fraction < 1)
        zone = np.flatnonzero(wanted)
        sampled = min(self.sample_size / max(len(zone), 1), 1.0)
        # A row always has the same key, so it stays in the sample from one step to the next.
        wanted[zone] = golden_keys(variables.rows[zone]) < sampled
        self.sample_size *= SAMPLE_GROWTH
        changed = np.flatnonzero(wanted != variables.in_hessian)
        if len(changed) > np.count_nonzero(wanted):  # Starting afresh is less work.
            changed = np.flatnonzero(wanted)
            self.gram[:] = 0
        signs = np.where(wanted[changed], 1, -1)
        rows, weights = merge_twins(variables.rows[changed], signs * variables.span[changed])
        for batch, features in self.basis.features(rows):
            add_gram(self.gram, features, weights[batch])
        variables.in_hessian = wanted
        return sampled

    def _factorise(self, width: float) -> None:
        diagonal = self.blend.diagonal()
        ridge = np.full(len(diagonal), 1 + RIDGE * diagonal[1:].max(initial=0))
        ridge[0] = RIDGE * abs(diagonal[0]) + BIAS_CURVATURE * self.typical_span / width
        while np.isfinite(ridge).all():
            self.factor[:] = self.blend
            np.fill_diagonal(self.factor, diagonal + ridge)
            if cholesky(self.factor):
                return
            ridge *= RIDGE_GROWTH
        raise ValueError("The fit overflows in float64. Scale the features, or lower C.")


# ---- Solving by way of growing subsamples, so that few steps pass over all rows

# A stage's subsample has this many rows for each landmark. With fewer, they would fit its noise.
ROWS_PER_LANDMARK = 64


# A step on fewer rows than this costs little more than its overhead in Python.
MIN_ROWS = 4000


# A stage is solved to this fraction of its objective, since it only has to show what is lacking.
STAGE_TOL = 3e-3


def solve_on_basis(primal: Primal, subsampler: ProblemSubsampler) -> None:
    """Solve on the landmarks that `primal` has, by way of growing subsamples."""
    first = max(ROWS_PER_LANDMARK * len(primal.basis), MIN_ROWS)
    for n_rows in subsample_sizes(first, subsampler.n_rows)[:-1]:
        if not fit_subsample(primal, subsampler, n_rows):
            return
    problem = subsampler.problem
    del subsampler  # Its keys would add to the peak of memory, which comes next.
    primal.load(problem)
    primal.converge()


def fit_subsample(primal: Primal, subsampler: ProblemSubsampler, n_rows: int) -> bool:
    """Fit a subsample roughly, and return whether the limits allow going on."""
    primal.load(subsampler.take(max(n_rows, MIN_ROWS)))
    primal.approach(STAGE_TOL)
    return primal.status not in CUT_SHORT
