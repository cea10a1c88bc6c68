"""A set of variables with their pulls: the whole problem, or the part still in play."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from widemargin.compiled import variables
from widemargin.compiled.variables import COEF, DRIFT, FAR, GROUP, LOWER, PULL, UPPER
from widemargin.engines import Engine

RESCALED = 0.01  # a start that is off by less is left alone: it may be the optimum already
CARRIED_SHARE = 0.6  # of a block may be free variables of the last one; with none, fits zigzag


class Survey(NamedTuple):
    gap: float
    tops: list[float]
    bottoms: list[float]
    middles: list[float]
    levels: list[float]
    n_free: int
    mass: float  # the sum of the absolute coefficients


class Level:
    """Variables, as a state and the data row of each."""

    def __init__(
        self, engine: Engine, state: np.ndarray, rows: np.ndarray, n_groups: int, shared_rows: bool
    ) -> None:
        self.engine, self.state, self.rows = engine, state, rows
        self.n_groups, self.shared_rows = n_groups, shared_rows
        self.last_block = rows[:0]

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, chosen: np.ndarray) -> Level:
        state = self.state.take(chosen, axis=1)
        return Level(self.engine, state, self.rows[chosen], self.n_groups, self.shared_rows)

    def survey(self, doubt: float = 0.0) -> Survey:
        """Measure the gap; with a `doubt` of 1, the worst gap that rounding may be hiding."""
        tops, bottoms, middles, levels = [], [], [], []
        gap = n_free = mass = 0.0
        for group in range(self.n_groups):
            top, bottom, free, free_pull, size = variables.survey(self.state, group, doubt)
            ends = [end for end in (top, bottom) if abs(end) < FAR] or [0.0]
            tops.append(top)
            bottoms.append(bottom)
            middles.append((ends[0] + ends[-1]) / 2)
            # One level is LIBSVM's. Two sit in the middle of their gaps, lest their errors add up.
            levels.append(free_pull / free if free and self.n_groups == 1 else middles[-1])
            gap, n_free, mass = max(gap, top - bottom), n_free + free, mass + size
        return Survey(gap, tops, bottoms, middles, levels, int(n_free), mass)

    def near(self, levels: list[float], reach: float, doubt: float = 0.0) -> np.ndarray:
        """Return the variables that are free, or within `reach` of wanting to leave their bound."""
        out = np.empty(len(self), np.intp)
        return out[: variables.near(self.state, levels[0], levels[-1], reach, doubt, out)]

    def free(self, among: np.ndarray) -> np.ndarray:
        coef, lower, upper = self.state[COEF:GROUP].take(among, axis=1)
        return among[(lower < coef) & (coef < upper)]

    def working_set(self, survey: Survey, size: int) -> np.ndarray:
        """Choose the worst violators on both sides, after the free variables of the last choice."""
        carried = self.free(self.last_block)[-int(CARRIED_SHARE * size) :]
        chosen, count = np.empty(size, np.intp), len(carried)
        chosen[:count] = carried
        taken, scores = np.zeros(len(self), bool), np.empty(size)
        taken[carried] = True
        share = (size - count) // (2 * self.n_groups)
        for group in range(self.n_groups):
            for side, threshold in (1.0, survey.bottoms[group]), (-1.0, survey.tops[group]):
                room = chosen[count : count + share]
                count += variables.worst(self.state, group, side, threshold, taken, scores, room)
        self.last_block = chosen[:count]
        return self.last_block

    @cached_property
    def _view(self) -> tuple:
        """The product over this level's distinct rows, and which of them each variable has."""
        if not self.shared_rows:
            return self.engine.restrict(self.rows), slice(None)
        new = np.diff(self.rows, prepend=-1) != 0
        return self.engine.restrict(self.rows[new]), np.cumsum(new) - 1

    def effect(self, centres: np.ndarray, coefficients: np.ndarray, precise: bool) -> np.ndarray:
        """Return K[these variables, centres] @ coefficients."""
        product, spread = self._view
        return product(centres, coefficients, precise)[spread]

    def absorb(self, effect: np.ndarray, changes: np.ndarray, precise: bool) -> None:
        """Account in the pulls for coefficients that changed with the given effect."""
        self.state[PULL] -= effect
        self.state[DRIFT] += self.engine.rounding(precise) * np.abs(changes).sum()

    def update(self, rows: np.ndarray, changes: np.ndarray, precise: bool) -> float:
        """Bring the pulls up to date with changed coefficients of `rows`; return the effort."""
        moved = changes.nonzero()[0]
        if len(moved):
            self.absorb(self.effect(rows[moved], changes[moved], precise), changes, precise)
        return self.engine.cost(len(self), len(moved), precise)

    def rescale(self, linear: np.ndarray | float, first_total: float) -> None:
        """Multiply the coefficients by the best factor that the bounds allow, at no kernel cost."""
        state = self.state
        coef, bounds = state[COEF], state[LOWER] + state[UPPER]
        inside = (coef * bounds > 0).nonzero()[0]
        if len(inside) == 0:
            return
        sums = -(state[PULL] + linear)
        if first_total:
            have, want = coef[inside][state[GROUP, inside] == 0].sum(), first_total
        else:
            have, want = (coef * sums).sum(), -(coef * linear).sum()
        most = (bounds[inside] / coef[inside]).min()
        factor = min(most, max(want / have, 0)) if have > 0 else min(most, 1)
        if abs(factor - 1) > RESCALED or most < 1:
            coef *= factor
            near_bound = np.abs(coef - bounds) <= 1e-15 * np.abs(bounds)
            coef[near_bound] = bounds[near_bound]
            state[PULL] = -(factor * sums + linear)
            state[DRIFT] *= factor

    def feasible(self, guess: np.ndarray, totals: tuple[float, ...]) -> np.ndarray:
        """Return coefficients near `guess` that keep the bounds and the sums.

        A sum is mended by filling few variables completely, since each one that moves costs a line
        of the kernel matrix. Those that are pulled that way hardest go first.
        """
        state = self.state
        coef = np.minimum(np.maximum(guess, state[LOWER]), state[UPPER])
        for group, total in enumerate(totals):
            members = np.flatnonzero(state[GROUP] == group)
            missing = total - coef[members].sum()
            if abs(missing) <= 1e-13 * np.abs(coef[members]).sum():
                continue
            bound = state[UPPER if missing > 0 else LOWER]
            members = members[coef[members] != bound[members]]
            scatter = members * 0.6180339887498949 % 1  # breaks ties evenly over the data
            members = members[np.lexsort((scatter, -np.sign(missing) * state[PULL, members]))]
            room = np.abs(bound[members] - coef[members])
            n_filled = int(np.searchsorted(np.cumsum(room), abs(missing) * (1 + 1e-14), "right"))
            coef[members[:n_filled]] = bound[members[:n_filled]]
            left = abs(missing) - room[:n_filled].sum()
            if left > 1e-14 * abs(missing):
                coef[members[n_filled : n_filled + 1]] += np.sign(missing) * left
        return np.minimum(np.maximum(coef, state[LOWER]), state[UPPER])
