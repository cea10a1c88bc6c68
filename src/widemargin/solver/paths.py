"""Families of problems that differ only in their bounds: the folds and the Cs of a search.

Each fold walks up the factors from its last solution; a large one starts from the fold before.
Small problems share one float64 square and walk in compiled code, since each step takes less time
than a call of `solve` spends in Python. A step that turns out to be hard is handed to `solve`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from widemargin.compiled.paths import follow
from widemargin.compiled.smo import Square
from widemargin.engines import Engine
from widemargin.solver.blocks import largest_square, step_cost, workspace
from widemargin.solver.driver import AIM, POLISHED, solve
from widemargin.solver.problem import Problem, Settings, Solution, Status

SMALL = 1700  # variables: beyond, shrinking and float32 save more than Python costs
EASY_STEPS = 4  # per variable: a problem that needs more is better off with Newton steps


@dataclass
class Paths:
    """Arrays of shape (folds, factors, variables); only the first `reached` factors are solved."""

    coefficients: np.ndarray
    decisions: np.ndarray  # K b plus the level
    levels: np.ndarray  # (folds, factors)
    reached: np.ndarray  # (folds,)
    exact: np.ndarray  # (folds, factors): whether the solution meets the tolerance
    effort: float = 0.0


def solve_paths(
    engine: Engine, problem: Problem, weights: np.ndarray, factors: np.ndarray, settings: Settings
) -> Paths:
    """Solve `problem` with its bounds times each line of `weights` and each ascending factor.

    The problem has one group, with a sum of 0. All paths end at the first factor where one runs out
    of time or of ``settings.max_effort``.
    """
    walk = _Walk(engine, problem, settings, (len(weights), len(factors), len(problem.rows)))
    for fold, bounds in enumerate(weights * (problem.lower + problem.upper)):
        factors = factors[: walk.run(fold, bounds, factors)]
    return walk.paths


def quick_refit(
    engine: Engine, problem: Problem, solved: Solution, settings: Settings
) -> Callable[[Problem], np.ndarray] | None:
    """Return a way to get the decision values of `problem` under other bounds, from zero.

    Only for a problem so small and easy that a warm start would cost more Python than it saves.
    """
    walk = _Walk(engine, problem, settings, (1, 1, len(problem.rows)))
    easy = solved.steps <= EASY_STEPS * len(problem.rows) / 2
    if settings.limited or any(problem.totals) or not (walk.small and easy):
        return None

    def refit(other: Problem) -> np.ndarray:
        walk.run(0, np.add(other.lower, other.upper), np.ones(1))
        return walk.paths.decisions[0, 0].copy()

    return refit


class _Walk:
    def __init__(
        self, engine: Engine, problem: Problem, settings: Settings, shape: tuple[int, int, int]
    ) -> None:
        self.engine, self.problem, self.settings = engine, problem, settings
        reached, exact = np.zeros(shape[0], int), np.ones(shape[:2], bool)
        self.paths = Paths(np.zeros(shape), np.zeros(shape), np.zeros(shape[:2]), reached, exact)
        self.small = shape[2] <= min(SMALL, largest_square(settings))
        self.square: Square | None = None
        self.seed: np.ndarray | None = None

    def run(self, fold: int, bounds: np.ndarray, factors: np.ndarray) -> int:
        """Walk one fold's path, and return how far it got."""
        done, settings = 0, self.settings
        # The compiled walk needs both signs, and rounding that is nothing beside the tolerance.
        noise = self.engine.rounding(True) * np.abs(bounds).sum() * factors
        compiled = self.small and bounds.min() < 0 < bounds.max()
        n_compiled = np.count_nonzero(noise < settings.tol / 100) if compiled else 0
        state = self.problem.state(self.engine.sizes) if compiled else self.seed
        while done < len(factors) and not settings.watch.expired():
            if state is not None and done < n_compiled:
                done += self._follow(fold, done, state, bounds, factors[done:n_compiled])
                if done == len(factors):
                    break
            solution = self._solve(state, factors[done] * bounds)
            if solution.status is Status.MAX_TIME or solution.effort > settings.max_effort:
                break
            state = solution.state
            self.seed = state if done == 0 else self.seed
            self.paths.coefficients[fold, done] = solution.coefficients
            self.paths.decisions[fold, done] = (
                solution.levels[0] - solution.pulls - self.problem.linear
            )
            self.paths.levels[fold, done] = solution.levels[0]
            self.paths.exact[fold, done] = solution.status is Status.CONVERGED
            done += 1
            n_compiled *= not solution.steps > EASY_STEPS * len(bounds)  # the next are harder yet
        self.paths.reached[fold] = done
        return done

    def _follow(
        self, fold: int, first: int, state: np.ndarray, bounds: np.ndarray, factors: np.ndarray
    ) -> int:
        problem, paths, n = self.problem, self.paths, len(bounds)
        if self.square is None:
            self.square = self.engine.square(problem.rows, True, len(problem.rows))
        tol = POLISHED if self.settings.polish else AIM * self.settings.tol
        limits = tol, int(min(EASY_STEPS * n + 500, self.settings.max_steps))
        outputs = (
            each[fold, first:] for each in (paths.coefficients, paths.decisions, paths.levels)
        )
        room = np.arange(n), *workspace(n, np.float64, whole=True)
        done, steps = follow(
            self.square, state, problem.linear, bounds, factors, *limits, *room, *outputs
        )
        paths.effort += steps * step_cost(n, True)
        return done

    def _solve(self, state: np.ndarray | None, bounds: np.ndarray) -> Solution:
        problem = replace(self.problem, lower=np.minimum(bounds, 0), upper=np.maximum(bounds, 0))
        self.square = None  # the solver takes its memory
        known = None if state is None else Solution(state)
        solution = solve(self.engine, problem, self.settings, known=known)
        self.paths.effort += solution.effort
        return solution
