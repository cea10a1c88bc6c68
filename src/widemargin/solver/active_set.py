"""A set of variables with their neg_grad: the whole problem, or the part still in play."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from widemargin.compiled import state as variables
from widemargin.compiled.state import COEF, ERROR, FAR, GROUP, NEG_GRAD, ROW_SCALE
from widemargin.solver.budget import ROUND_COST, Budget
from widemargin.solver.problem import Problem

LONGEST_UPDATE = 3e8  # ns of a product, between looks at the deadline


class KKT(NamedTuple):
    gap: float
    tops: list[float]
    bottoms: list[float]
    middles: list[float]
    means: list[float]  # of the free variables' neg_grad
    n_free: int
    floor: float  # the drift of a pull that has just been computed in float64
    noise: float  # what that means for a typical support vector

    @property
    def biases(self) -> list[float]:
        """One level is LIBSVM's. Two sit in the middle of their gaps, lest their errors add up."""
        return self.means if len(self.means) == 1 else self.middles


class ActiveSet:
    """Variables, as a state and the data row of each."""

    def __init__(
        self, budget: Budget, state: np.ndarray, rows: np.ndarray, n_groups: int, shared_rows: bool
    ) -> None:
        self.budget, self.engine, self.state, self.rows = budget, budget.engine, state, rows
        self.n_groups, self.shared_rows = n_groups, shared_rows
        self.last_block = rows[:0]
        self.local = True  # until the kernel turns out to reach beyond a block

    @classmethod
    def of(cls, problem: Problem, budget: Budget) -> ActiveSet:
        state = problem.state(budget.engine.sizes)
        return cls(budget, state, problem.rows, len(problem.totals), problem.shared_rows)

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, chosen: np.ndarray) -> ActiveSet:
        state = self.state.take(chosen, axis=1)
        return ActiveSet(self.budget, state, self.rows[chosen], self.n_groups, self.shared_rows)

    def survey(self, floor: float | None = None) -> KKT:
        """Measure the gap; given the last survey's `floor`, the worst that rounding may hide."""
        tops, bottoms, middles, means = [], [], [], []
        gap = n_free = total = mass = 0.0
        doubt = (0.0, 0.0) if floor is None else (1.0, floor)
        for group in range(self.n_groups):
            top, bottom, free, free_pull, *sums = variables.survey(self.state, group, *doubt)
            ends = [end for end in (top, bottom) if abs(end) < FAR] or [0.0]
            tops.append(top)
            bottoms.append(bottom)
            middles.append((ends[0] + ends[-1]) / 2)
            means.append(free_pull / free if free else middles[-1])
            gap, n_free = max(gap, top - bottom), n_free + free
            total, mass = total + sums[0], mass + sums[1]
        floor = self.budget.resolution * mass
        noise = floor * mass / total if total else 0.0
        return KKT(gap, tops, bottoms, middles, means, int(n_free), floor, noise)

    def slack(self, biases: list[float], doubt: float = 0.0) -> np.ndarray:
        """Return how far each variable is from wanting to move."""
        out = np.empty(len(self))
        variables.slack(self.state, biases[0], biases[-1], doubt, out)
        return out

    @cached_property
    def swings(self) -> np.ndarray | float:
        """How far each pull moves, beside a typical one: further for a long row's dot products."""
        sizes = self.state[ROW_SCALE]
        if self.engine.sizes is None or not (typical := np.median(sizes[:: len(self) // 200 + 1])):
            return 1.0
        return 0.1 + 0.9 * sizes / typical

    def free(self, among: np.ndarray) -> np.ndarray:
        coef, lower, upper = self.state[COEF:GROUP].take(among, axis=1)
        return among[(lower < coef) & (coef < upper)]

    @cached_property
    def _view(self) -> tuple:
        """The product over this level's distinct rows, and which of them each variable has."""
        if not self.shared_rows:
            return self.engine.restrict(self.rows), slice(None)
        new = np.diff(self.rows, prepend=-1) != 0
        return self.engine.restrict(self.rows[new]), np.cumsum(new) - 1

    def effect(self, centres: np.ndarray, coefficients: np.ndarray, float64: bool) -> np.ndarray:
        """Return K[these variables, centres] @ coefficients."""
        product, spread = self._view
        return product(centres, coefficients, float64)[spread]

    def absorb(
        self, effect: np.ndarray, rows: np.ndarray, changes: np.ndarray, float64: bool
    ) -> None:
        """Account in the neg_grad for coefficients of `rows` that changed with the given effect."""
        self.state[NEG_GRAD] -= effect
        self.state[ERROR] += self.engine.rounding(float64) * self._mass(rows, changes)

    def _mass(self, rows: np.ndarray, changes: np.ndarray) -> float:
        sizes = self.engine.sizes
        return np.abs(changes if sizes is None else changes * sizes[rows]).sum()

    def update(self, rows: np.ndarray, changes: np.ndarray) -> None:
        """Bring the neg_grad up to date with changed coefficients of `rows`."""
        budget, moved = self.budget, changes.nonzero()[0]
        if len(moved) == 0 or len(self) == 0:
            return
        cost = budget.cost(len(self), len(moved))
        budget.effort += cost
        size = max(int(len(moved) * LONGEST_UPDATE / cost), 1024)
        for first in range(0, len(moved), size):
            some = moved[first : first + size]
            if cost > LONGEST_UPDATE and budget.settings.watch.expired():
                self.state[ERROR] += self.engine.magnitude * self._mass(rows[some], changes[some])
            else:
                effect = self.effect(rows[some], changes[some], budget.float64)
                self.absorb(effect, rows[some], changes[some], budget.float64)

    def merge(self, part: ActiveSet, positions: np.ndarray, changes: np.ndarray) -> None:
        """Take a part back, and bring the other variables up to date with `changes`."""
        rest = np.ones(len(self), bool)
        rest[positions] = False
        others = self.part(rest := rest.nonzero()[0])
        others.update(self.rows, changes)
        self.budget.effort += ROUND_COST + 20 * len(self)
        self.state[COEF][positions] = part.state[COEF]
        for field in NEG_GRAD, ERROR:
            self.state[field][positions], self.state[field][rest] = (
                part.state[field],
                others.state[field],
            )

    def recompute(self, chosen: np.ndarray, linear: np.ndarray | float) -> None:
        """Compute some neg_grad of the whole problem afresh in float64, while time lasts."""
        state, watch = self.state, self.budget.settings.watch
        chosen, support = chosen[state[ERROR][chosen] > 0], state[COEF].nonzero()[0]
        centres, coefficients = self.rows[support], state[COEF][support]
        cost = self.engine.cost(len(chosen), len(support), True)
        self.budget.effort += cost
        size = max(int(len(chosen) * LONGEST_UPDATE / (cost + 1)), 4096)
        for first in range(0, len(chosen), size):
            if watch.expired():
                return
            some = chosen[first : first + size]
            sums = self.part(some).effect(centres, coefficients, True)
            state[NEG_GRAD][some] = -sums - (
                linear[some] if isinstance(linear, np.ndarray) else linear
            )
            state[ERROR][some] = 0
