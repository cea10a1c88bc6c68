"""The solver: block SMO with nested shrinking and Newton steps, checked in float64."""

from __future__ import annotations

import math

import numpy as np

from widemargin.compiled.state import COEF, FAR
from widemargin.engines import Engine
from widemargin.solver import low_rank, start
from widemargin.solver.active_set import KKT, ActiveSet
from widemargin.solver.budget import ROUND_COST, Budget
from widemargin.solver.newton import Newton
from widemargin.solver.problem import Problem, Settings, Solution, Status
from widemargin.solver.smo_rounds import WHOLE_MOST, Blocks

AIM = 0.9  # of the tolerance, leaving the rest for rounding
SHRINK_SHARE = 0.7  # a smaller problem pays for its catching up when it is at most this share
LEAST_SHARE = 0.3  # ... and with less, the few that come back would each time need all the rest
ROOMY = 1.35  # times the free variables, if they are many: each that comes back unsettles them all
SHRINK_REACH = 0.2  # of the gap: variables this close to wanting to move stay in play
SMALLEST_SHRUNK = 256  # variables: below, Python costs more than shrinking saves
NEST_GAP = 0.1  # of the gap: once a part is solved this far, the rest is out of date ...
NEST_PATIENCE = 3.0  # ... but it may go on for this many times the cost of catching up
CRAWLING = 3  # once a third of the variables are free, a Newton step would spare products too
COARSE_GAP = (
    0.1  # of the neg_grad' spread: a subsample's model is no more accurate than that anyway
)
FIRST_GAP = 3.0  # times the subsample's: the rows that it left out will undo a finer solution
NEWTON_WAIT = 3.0  # SMO goes on for this many times a Newton step's cost before one is taken
SETBACKS = 3  # checks in a row that may fail to halve the gap, in each precision
CLOSING = 0.2  # of the effort so far may go into a last Newton step
POLISHED = 1e-11
ONE_TURN = 1e5  # ns


def solve(
    engine: Engine,
    problem: Problem,
    settings: Settings,
    guess: np.ndarray | None = None,
    warm: Solution | None = None,
) -> Solution:
    """Solve `problem`, starting near the coefficients `guess`.

    `warm` is a solution for the same variables, kernel and linear term under other bounds or
    sums. Its neg_grad are reused, and it is the default guess.
    """
    run = _Run(problem, Budget(engine, problem, settings))
    if guess is None and (guess := low_rank.guess(problem, run.budget)) is not None:
        warm = None
    run.start(guess, warm)
    return run.finish(*run.converge())


class _Run:
    def __init__(self, problem: Problem, budget: Budget) -> None:
        self.problem, self.budget, self.tol = problem, budget, budget.settings.tol
        self.root = ActiveSet.of(problem, budget)
        self.blocks, self.newton = Blocks(budget), Newton(budget)

    def converge(self) -> tuple[Status, KKT]:
        """Descend, check in float64, and repeat until the check passes or stops improving."""
        setbacks, best = 0, math.inf
        survey = self.root.survey()
        if self.budget.settings.polish:  # most tiny problems get all the way in one turn
            target = 0.1 * POLISHED * (self.problem.unit or 1.0)
            survey = self.descend(self.root, survey, target, math.inf, until=ONE_TURN)
        while True:
            # While the unit is still unknown, the gap is cut in stages.
            unit = self.problem.unit or max(self.unit(survey), survey.gap)
            survey = self.check(self.descend(self.root, survey, AIM * self.tol * unit))
            if self.violation(survey) <= self.tol:
                return Status.CONVERGED, survey
            if status := self.budget.spent():
                return status, survey
            setbacks, best = 0 if survey.gap < best / 2 else setbacks + 1, min(best, survey.gap)
            if setbacks == SETBACKS:
                if self.budget.float64:
                    return Status.ROUNDING, survey
                self.budget.float64, setbacks = True, 0
            survey = self.root.survey()

    def descend(
        self, level: ActiveSet, survey: KKT, target: float, enough: float = 0, until: float = 0
    ) -> KKT:
        """Lower the gap of `level` to `target`; past the effort `until`, only to `enough`."""
        budget = self.budget
        settled = level is self.root  # a part that was just chosen has nothing more to drop
        while not budget.spent():
            target = max(target, survey.noise / 8)
            aim = max(target, enough) if budget.effort >= until else target
            if survey.gap <= aim:
                break
            active, settled = self.in_play(level, survey) if settled else None, True
            if active is not None:
                settled = self.descend_part(level, active, aim)  # else it would be chosen again
            elif budget.stepping > (wait := NEWTON_WAIT * self.newton.cost(level, survey.n_free)):
                self.newton.step(level)
            else:
                before = budget.effort - budget.stepping
                if not self.blocks.optimise(level, survey, aim, wait):
                    if budget.float64:  # the aim is too fine for the precision
                        break
                    budget.float64 = True
                if len(level) < CRAWLING * survey.n_free:
                    budget.stepping = budget.effort - before
            survey = level.survey()
            budget.show(survey.gap, len(level))
        return survey

    def in_play(self, level: ActiveSet, survey: KKT) -> np.ndarray | None:
        """Return the variables that may still move, if few enough to be solved on their own."""
        if len(level) < SMALLEST_SHRUNK or survey.floor == 0:
            return None
        slack, reach = level.slack(survey.middles), SHRINK_REACH * survey.gap
        slack /= level.swings
        n_near, least = np.count_nonzero(slack <= reach), int(LEAST_SHARE * len(level))
        if survey.n_free > WHOLE_MOST:  # too many for one block anyway
            least = min(max(least, int(ROOMY * survey.n_free)), len(level) - 1)
        if n_near < least:
            reach = min(np.partition(slack, least)[least], FAR**0.5)  # none that is held out
        active = (slack <= reach).nonzero()[0]
        return active if len(active) < SHRINK_SHARE * len(level) else None

    def descend_part(
        self,
        level: ActiveSet,
        active: np.ndarray,
        target: float,
        pending: np.ndarray | None = None,
    ) -> bool:
        """Solve the active variables alone, and update the others. Return whether any moved.

        `pending` is a change of the coefficients that the neg_grad do not reflect yet.
        """
        inner, changes = level.part(active), np.zeros(len(level)) if pending is None else pending
        if pending is not None:
            inner.update(level.rows, pending)
        survey = inner.survey()
        n_changed = survey.n_free + int(np.count_nonzero(changes))
        catching_up = self.budget.cost(len(level) - len(inner), n_changed) + 4 * ROUND_COST
        until = self.budget.effort + NEST_PATIENCE * catching_up
        self.descend(inner, survey, target, NEST_GAP * survey.gap if pending is None else 0, until)
        changes[active] += inner.state[COEF] - level.state[COEF, active]
        level.merge(inner, active, changes)
        return bool(changes.any())

    def check(self, survey: KKT) -> KKT:
        """Recompute in float64 the neg_grad whose drift may hide a violation; survey the worst."""
        worst_case = self.root.survey(survey.floor)
        if self.violation(worst_case) <= self.tol or self.budget.settings.watch.expired():
            return worst_case
        doubtful = (self.root.slack(survey.middles, doubt=1.0) <= 0).nonzero()[0]
        self.root.recompute(doubtful, self.problem.linear)
        return self.root.survey(survey.floor)

    def start(self, guess: np.ndarray | None, warm: Solution | None) -> None:
        """Make the coefficients feasible: near those given, or as a subsample's model suggests."""
        problem, root = self.problem, self.root
        cold = guess is None and warm is None and len(root) > self.blocks.longest
        if cold and (sample := start.subsample(problem, root)):
            coarse = _Run(sample, self.budget)
            coarse.start(None, None)
            survey = coarse.root.survey()
            survey = coarse.descend(coarse.root, survey, COARSE_GAP * coarse.scale(survey))
            if (active := start.from_subsample(root, problem, coarse.root, survey)) is not None:
                target = max(AIM * self.tol * coarse.unit(survey), FIRST_GAP * survey.gap)
                self.descend_part(root, active, target, pending=root.state[COEF].copy())
                return
        start.from_guess(root, problem, guess, warm)

    def scale(self, survey: KKT) -> float:
        """Estimate how much the neg_grad will vary at the optimum."""
        if np.any(self.problem.linear):
            return 2 * float(np.std(self.problem.linear))
        return 0.1 * (abs(survey.biases[0]) if self.problem.unit else self.unit(survey)) + self.tol

    def finish(self, status: Status, worst_case: KKT) -> Solution:
        budget, steps = self.budget, self.budget.steps
        if status is Status.CONVERGED:
            worst_case = self.polish(worst_case)
        biases = worst_case.biases if status is Status.CONVERGED else self.root.survey().means
        unit = self.problem.unit or (biases[1] - biases[0]) / 2
        top, violation = worst_case.tops[0], self.violation(worst_case)
        return Solution(self.root.state, biases, top, unit, violation, steps, budget.effort, status)

    def polish(self, survey: KKT) -> KKT:
        """Go on towards machine precision where that is quick, and keep any improvement.

        A low-rank kernel can be ten times `tol` from its optimum while its gap is under `tol`.
        """
        root, budget = self.root, self.budget
        cheap = budget.float64 and self.newton.cost(root, survey.n_free) < CLOSING * budget.effort
        if not (cheap or budget.settings.polish) or self.violation(survey) < 10 * POLISHED:
            return survey
        before = root.state.copy()
        if budget.settings.polish:
            until = 2 * budget.effort + 5e6
            self.descend(root, root.survey(), POLISHED * self.unit(survey), math.inf, until)
        else:
            self.newton.step(root)
        after = root.survey(survey.floor)
        if self.violation(after) <= self.violation(survey):
            return after
        root.state = before
        return survey

    def unit(self, survey: KKT) -> float:
        return self.problem.unit or (survey.biases[1] - survey.biases[0]) / 2

    def violation(self, worst_case: KKT) -> float:
        """The gap on the scale of the user's decision function."""
        unit = self.unit(worst_case)
        return worst_case.gap / unit if unit > 0 else math.inf
