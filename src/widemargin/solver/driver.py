"""The solver: a decomposition method with shrinking and Newton steps, checked in float64.

SMO solves one working set at a time, as in SVMlight (Joachims, 1999) and ThunderSVM (Wen et al.,
2018), and only the net change of its coefficients reaches the other variables.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from widemargin.compiled.kkt import KKT
from widemargin.engines import Engine
from widemargin.solver import shrinking
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.budget import Budget
from widemargin.solver.gram import KernelCache
from widemargin.solver.newton import Newton
from widemargin.solver.problem import CUT_SHORT, DualProblem, Settings, Solution, Status
from widemargin.solver.smo_rounds import SmoRounds
from widemargin.solver.start import start
from widemargin.solver.stopping import Goal, Stopping, polish


def solve(
    engine: Engine,
    problem: DualProblem,
    settings: Settings,
    guess: np.ndarray | None = None,
    warm: Solution | None = None,
    cache: KernelCache | None = None,
) -> Solution:
    """Solve `problem`, from near the coefficients `guess` or from a `warm` solution.

    A warm solution has the same rows and kernel, but may have had other bounds. So may the
    problems that filled a given `cache`.
    """
    budget = Budget(engine, problem, settings)
    variables = ActiveSet.at_zero(problem, budget)
    variables.cache = cache or KernelCache.for_problem(engine, problem, settings)
    descent = Descent(budget)
    stopping = Stopping(variables)

    start(variables, guess, warm, descent.minimise)
    kkt = variables.measure()
    status = None
    while status is None:
        kkt = descent.minimise(variables, stopping.goal(kkt))
        kkt = stopping.check_in_float64(kkt)
        status = stopping.final_status(kkt)

    steps = budget.steps  # polishing does not count towards max_iter
    if status is Status.CONVERGED:
        kkt = polish(variables, kkt, descent.minimise, descent.newton)
    return variables.solution(kkt, steps, status)


class Descent:
    """The minimiser of an active set, which chooses among shrinking, Newton steps and SMO."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.smo = SmoRounds(budget)
        self.newton = Newton(budget)

    def minimise(self, active: ActiveSet, goal: Goal) -> KKT:
        """Work until the violation meets `goal` or a limit is reached, and return its `KKT`."""
        budget = self.budget
        kkt = active.measure()
        while kkt.violation > (target := goal.target(kkt, budget)) and not budget.limit_reached():
            if (subset := shrinking.shrink(active, kkt)) is not None:
                self.minimise(subset, shrinking.goal(active, subset, kkt, target))
                active.merge(subset)
            elif budget.smo_effort > (newton_due := self.newton.due_at(active, kkt)):
                self.newton.step(active)
            else:
                steps = self.smo.round(active, kkt, target, max_effort=newton_due)
                if steps == 0 and not budget.switch_to_float64():
                    break  # even float64 is too coarse for the target
            kkt = active.measure()
            budget.show_progress(kkt.violation, len(active))
        return kkt


# ---- A hard margin: C is raised until no coefficient is at its bound

# C starts here, in units of the largest kernel value's inverse, which suffices for a wide margin.
_FIRST_C = 100
# It grows by this factor, which keeps the solves few and each a good start for the next.
_GROWTH = 30
# Past this, float64 has no digit left for the margin.
_LAST_C = 1e15


def solve_hard_margin(
    engine: Engine,
    problem: DualProblem,
    settings: Settings,
    guess: np.ndarray | None = None,
    warm: Solution | None = None,
    cache: KernelCache | None = None,
) -> Solution:
    """`solve` with the non-zero bounds made infinite. The status is UNBOUNDED if that fails."""
    magnitude = engine.magnitude or 1
    C = _FIRST_C / magnitude
    while True:
        bounded = problem.scaled(C)
        solution = solve(engine, bounded, settings, guess, warm, cache)
        limits = bounded.upper - bounded.lower
        at_bound = (np.abs(solution.coefficients) >= limits) & (limits > 0)
        if solution.status in CUT_SHORT or not at_bound.any():
            return solution
        if solution.status is not Status.CONVERGED or C * magnitude > _LAST_C:
            return replace(solution, status=Status.UNBOUNDED)
        C *= _GROWTH
        guess, warm = None, solution
