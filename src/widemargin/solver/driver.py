"""The solver: block SMO with nested shrinking and Newton steps, checked in float64.

Every decision rests on counted work, never on a clock or the number of threads, so a fit repeats
bit for bit. The *effort* is that count, in estimated nanoseconds.
"""

from __future__ import annotations

import math

import numpy as np

from widemargin.compiled.smo import WORK_LINES, Square, smo
from widemargin.compiled.variables import COEF, DRIFT, LOWER, PULL, UPPER
from widemargin.engines import Engine
from widemargin.panels import padded
from widemargin.runtime import checkpoint, scratch
from widemargin.solver.level import Level, Survey
from widemargin.solver.newton import Newton
from widemargin.solver.problem import Problem, Settings, Solution, Status

WHOLE = 2048  # variables that are solved as one block; beyond, SMO's passes cost more than choosing
BLOCK = 512  # variables in a working set
BLOCK_GAP = 0.1  # a working set is solved to this share of the gap: the rest would be undone
BLOCK_STEPS = 4  # per variable, before a block returns to be shrunk or chosen anew
SHRINK_SHARE = 0.7  # a smaller problem pays for its catching up when it is at most this share
SHRINK_REACH = 0.15  # of the gap: variables this close to wanting to move stay in play
SMALLEST_SHRUNK = 256  # variables: below, Python costs more than shrinking saves
NEST_PATIENCE = 3.0  # a smaller problem runs for this many times the cost of catching up with it
AIM = 0.9  # of the tolerance, leaving the rest for rounding
POLISHED = 1e-11
ROUND_COST = 40e3  # ns of Python
SINGLE_NOISE = 0.02  # float32 is used while one variable's error is under this share of the pulls
SETBACKS = 3  # checks in a row that may fail to halve the gap, in each precision


def solve(
    engine: Engine,
    problem: Problem,
    settings: Settings,
    guess: np.ndarray | None = None,
    known: Solution | None = None,
) -> Solution:
    """Solve `problem`, starting near the coefficients `guess`.

    `known` is a solution for the same variables, kernel and linear term under other bounds or
    sums. Its pulls are reused, and it is the default guess.
    """
    run = _Run(engine, problem, settings)
    run.start(guess, known)
    return run.finish(run.converge())


def solves_at_once(engine: Engine, n_variables: int, settings: Settings) -> int:
    """Return how many problems of this size may be solved side by side within the cache."""
    each = 8 * min(n_variables, _whole_size(settings.cache_bytes)) ** 2
    return max(int(settings.cache_bytes / each), 1) if engine.concurrent else 1


def _whole_size(cache_bytes: float) -> int:
    return max(min(WHOLE, int((cache_bytes / 8) ** 0.5)), BLOCK)


class _Run:
    def __init__(self, engine: Engine, problem: Problem, settings: Settings) -> None:
        self.engine, self.problem, self.settings = engine, problem, settings
        self.root = Level(
            engine, problem.state(), problem.rows, len(problem.totals), problem.shared_rows
        )
        self.newton = Newton(settings.cache_bytes)
        self.whole_size = _whole_size(settings.cache_bytes)
        self.block_size = min(engine.working_set or BLOCK, self.whole_size)
        self.square: tuple[Level, bool, Square] | None = None
        self.steps, self.effort, self.last_newton = 0, 0.0, 0.0
        # Far beyond what any convex problem has needed, yet seconds for a small one.
        self.allowance = min(settings.max_effort, 3e9 + 3e3 * len(problem.rows) ** 2)
        self.resolution = engine.rounding(True)
        self.first_gap = self.least_gap = 0.0
        largest = max(self.root.state[UPPER].max(), -self.root.state[LOWER].min())
        spread = np.abs(problem.linear).max() or 1.0
        self.precise = settings.polish or not (
            engine.has_float32
            and engine.rounding(False) * largest < SINGLE_NOISE * spread < 1e10
            and spread > 1e-8
        )

    def converge(self) -> Status:
        """Descend, check in float64, and repeat until the check passes or stops improving."""
        setbacks, best = 0, math.inf
        survey = self.root.survey()
        self.first_gap = self.least_gap = survey.gap
        while True:
            # While the unit is still unknown, the gap is cut in stages.
            unit = self.problem.unit or max(self.unit(survey), survey.gap)
            survey = self.descend(self.root, AIM * self.settings.tol * unit, survey)
            survey = self.check(survey)
            if self.violation(survey) <= self.settings.tol:
                return Status.CONVERGED
            if status := self.limit_reached():
                return status
            setbacks, best = 0 if survey.gap < best / 2 else setbacks + 1, min(best, survey.gap)
            if setbacks == SETBACKS:
                if self.precise:
                    return Status.ROUNDING
                self.precise, setbacks = True, 0

    def descend(
        self, level: Level, target: float, survey: Survey, until: float = math.inf
    ) -> Survey:
        """Lower the gap of `level` to `target`, or as far as the effort `until` allows."""
        fresh = level is not self.root  # a level that was just shrunk has nothing more to drop
        while survey.gap > max(target, self.resolution * survey.mass / 8) and self.effort < until:
            if self.limit_reached():
                break
            if not fresh and (active := self.shrunk(level, survey)) is not None:
                self.descend_within(level, active, target, survey)
            elif self.effort - self.last_newton > (cost := self.newton.cost(level, survey.n_free)):
                self.newton.step(level)
                self.last_newton = self.effort = self.effort + cost
            else:
                self.optimise_block(level, survey, target)
            survey, fresh = level.survey(), False
            self.show_progress(level, survey)
        return survey

    def shrunk(self, level: Level, survey: Survey) -> np.ndarray | None:
        """Return the variables still in play, if they are few enough to be solved on their own."""
        if len(level) < SMALLEST_SHRUNK or survey.mass == 0:
            return None
        active = level.near(survey.middles, SHRINK_REACH * survey.gap)
        return active if len(active) < SHRINK_SHARE * len(level) else None

    def descend_within(
        self, level: Level, active: np.ndarray, target: float, survey: Survey
    ) -> None:
        """Solve the active variables alone, then update the others with the net change."""
        inner, idle = level.part(active), np.ones(len(level), bool)
        idle[active] = False
        catching_up = self.engine.cost(
            len(level) - len(inner), min(len(inner), survey.n_free + self.block_size), self.precise
        )
        patience = NEST_PATIENCE * (
            catching_up + 4 * ROUND_COST + min(self.newton.cost(inner, survey.n_free), 1e9)
        )
        self.descend(inner, target, survey, self.effort + patience)
        changes = inner.state[COEF] - level.state[COEF, active]
        outer = level.part(idle := idle.nonzero()[0])
        self.effort += outer.update(inner.rows, changes, self.precise) + ROUND_COST
        for part, where in (inner, active), (outer, idle):
            for field in PULL, COEF, DRIFT:
                level.state[field, where] = part.state[field]

    def optimise_block(self, level: Level, survey: Survey, target: float) -> None:
        """Run SMO on the whole level if it is small, else on a working set."""
        whole, precise = len(level) <= self.whole_size, self.precise
        if whole:
            chosen, tol = np.arange(len(level)), 0.9 * target
            if self.square is None or self.square[0] is not level or self.square[1] != precise:
                self.square = level, precise, self.engine.square(level.rows, precise, lazy=True)
            square = self.square[2]
            most = max(BLOCK_STEPS * len(level), 2000)
        else:
            chosen, tol = (
                level.working_set(survey, self.block_size),
                max(0.5 * target, BLOCK_GAP * survey.gap),
            )
            square, self.square = self.engine.square(level.rows[chosen], precise), None
            most = BLOCK_STEPS * len(chosen)
        n, width = len(chosen), padded(len(chosen))
        work, moves = (
            scratch("smo", (WORK_LINES, width + 16), square.values.dtype),
            np.zeros((1 + whole, width)),
        )
        most = int(min(most, self.settings.max_steps - self.steps))
        steps = smo(
            square,
            level.state,
            chosen,
            level.n_groups,
            tol,
            most,
            work,
            np.empty(4, np.intp),
            moves,
        )
        self.steps += steps
        self.effort += ROUND_COST + steps * (50 + n * (0.4 if precise else 0.2))
        if whole:
            level.absorb(moves[1, :n], moves[0], precise)
        else:
            self.effort += level.update(square.rows, moves[0, :n], precise) + self.engine.cost(
                n, n, precise
            )
        if steps == 0:  # the gap is too fine for this precision
            self.allowance = self.allowance if not precise else 0
            self.precise = True

    def check(self, survey: Survey) -> Survey:
        """Recompute in float64 the pulls whose rounding could hide a violation."""
        root = self.root
        worst_case = root.survey(doubt=1.0)
        if self.violation(worst_case) <= self.settings.tol or self.settings.watch.expired():
            return worst_case
        doubtful = root.near(survey.middles, 0.0, doubt=1.0)
        doubtful = doubtful[root.state[DRIFT, doubtful] > 0]
        support = root.state[COEF].nonzero()[0]
        sums = self.engine.product(
            root.rows[doubtful], root.rows[support], root.state[COEF, support], True
        )
        linear = self.problem.linear
        root.state[PULL, doubtful] = -sums - (
            linear[doubtful] if isinstance(linear, np.ndarray) else linear
        )
        root.state[DRIFT, doubtful] = 0
        self.effort += self.engine.cost(len(doubtful), len(support), True)
        return root.survey(doubt=1.0)

    def start(self, guess: np.ndarray | None, known: Solution | None) -> None:
        """Make the coefficients feasible, as near as possible to a multiple of the given ones."""
        root, state, totals = self.root, self.root.state, self.problem.totals
        if known is not None:
            state[PULL], state[COEF], state[DRIFT] = (
                known.state[PULL],
                known.state[COEF],
                known.state[DRIFT],
            )
            root.rescale(self.problem.linear, totals[0])
        elif guess is not None:
            state[COEF] = np.where(guess * (state[LOWER] + state[UPPER]) > 0, guess, 0)
            self.effort += root.update(root.rows, state[COEF], self.precise)
            root.rescale(self.problem.linear, totals[0])
        elif not any(totals):
            return
        coefficients = root.feasible(
            state[COEF] if guess is None or known is None else guess, totals
        )
        self.effort += root.update(root.rows, coefficients - state[COEF], self.precise)
        state[COEF] = coefficients
        self.last_newton = self.effort

    def finish(self, status: Status) -> Solution:
        survey = self.root.survey(doubt=1.0)
        if status is Status.CONVERGED and self.settings.polish:
            survey = self.polish(survey)
        top = survey.tops[0] + self.resolution * survey.mass
        return Solution(
            self.root.state,
            survey.levels,
            top,
            self.unit(survey),
            self.violation(survey),
            self.steps,
            self.effort,
            status,
        )

    def polish(self, survey: Survey) -> Survey:
        """Go on towards machine precision for a short while, and keep any improvement."""
        before, steps = self.root.state.copy(), self.steps
        self.descend(self.root, POLISHED * self.unit(survey), survey, 2 * self.effort + 5e6)
        self.steps = steps
        after = self.root.survey(doubt=1.0)
        if self.violation(after) <= self.violation(survey):
            return after
        self.root.state = before
        return survey

    def unit(self, survey: Survey) -> float:
        return self.problem.unit or (survey.levels[1] - survey.levels[0]) / 2

    def violation(self, survey: Survey) -> float:
        """The gap as the user sees it, with float64's own rounding on both sides."""
        unit = self.unit(survey)
        return (survey.gap + 2 * self.resolution * survey.mass) / unit if unit > 0 else math.inf

    def limit_reached(self) -> Status | None:
        checkpoint()
        if self.steps >= self.settings.max_steps:
            return Status.MAX_ITER
        if self.settings.watch.expired():
            return Status.MAX_TIME
        return Status.STALLED if self.effort > self.allowance else None

    def show_progress(self, level: Level, survey: Survey) -> None:
        """Report the gap's way down to the tolerance, on a logarithmic scale."""
        if self.settings.watch.label and survey.gap > 0:
            tol = self.settings.tol
            done = math.log(self.first_gap / survey.gap) / math.log(max(self.first_gap / tol, 2))
            self.settings.watch.show(
                min(max(done, 0), 0.99), f"gap {survey.gap:.2g} in {len(level):,} variables"
            )
