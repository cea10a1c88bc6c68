"""The search with no grid given: a pattern search (Hooke and Jeeves, 1961) on powers of two.

It starts with a few candidates around the data's own units, moves to the best of the neighbours
until none is better, and does so again with half the step. That widens the grid exactly where the
best candidate lies on an edge. Large data is searched on subsamples, and only refined on more rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from widemargin.model_selection.grid import TIE, Candidate, Grid

# Up to this many rows, the whole search is quick enough on all of them.
FIRST_ROWS = 5000
# Larger data starts on a subsample of this size, and each later stage has GROWTH times the rows.
SUBSAMPLE_ROWS = 2000
GROWTH = 5
# More rows than this hardly move the best candidate, and the refit uses all of them anyway.
MOST_ROWS = 25_000
# A solve is given up once it has taken this many times the average work. Such slow solves belong
# to a C far above the best.
HOPELESS = 8
# No solve is given up within this many estimated nanoseconds, since it would save too little.
LEAST_WORK = 5e7
# The first solves may take this much more for each pair of rows, several times the usual work.
WORK_PER_PAIR = 30
# With steps of a factor of 4, this many moves cross the whole range of C.
MOST_MOVES = 12
# A stage with more rows starts near its best candidate, so it needs few moves.
REFINING_MOVES = 3
# A quick search stops at a gain under this share of the standard deviation of the folds' scores.
WORTHWHILE_GAIN = 0.1
# It looks for a second peak at this power of two of C, where solves are quick yet not flat.
SCOUT_C_POWER = 2
# The number of moves is not known, so each takes this share of what is left of the progress bar.
BAR_SHARE = 0.4

# These are the first powers of two to try and then the limits of the search, in the data's units.
C_POWERS = (-1, 1, 3, 5), (-11, 15)
EPSILON_POWERS = (-3,), (-9, 0)


@dataclass
class Axis:
    """The values that one parameter may take: given ones, or `unit` times powers of two."""

    first: Sequence[Any]
    unit: float | None = None
    limits: tuple[int, int] = (0, 0)

    @classmethod
    def around(cls, unit: float, first: Sequence[int], limits: tuple[int, int]) -> Axis:
        """Return an axis whose unit is the power of two nearest to `unit`."""
        unit = math.copysign(2.0 ** round(math.log2(abs(unit))), unit)
        return cls([unit * 2.0**power for power in first], unit, limits)

    @property
    def is_fixed(self) -> bool:
        """Whether there is only one value to try."""
        return self.unit is None and len(self.first) == 1

    def at(self, power: int) -> Any:
        """Return the unit times this power of two, or the first of the given values."""
        return self.first[0] if self.unit is None else self.unit * 2.0**power

    def near(self, value: Any, step: int) -> Sequence[Any]:
        """Return `value` and its neighbours, which lie `step` powers of two away."""
        if self.unit is None:
            return self.first
        power = round(math.log2(value / self.unit))
        low, high = self.limits
        return [self.unit * 2.0**p for p in (power - step, power, power + step) if low <= p <= high]


def gamma_axis(typical: float, nearest: float) -> Axis:
    """Start from well below the gamma of typical distances up to just below that of neighbours.

    A boundary much finer than the data's spread gives equal scores at all small gammas, so a
    search that began there would not know which way to move.
    """
    top = min(round(math.log2(nearest / typical)), 20)
    step = 2 if top < 10 else 4
    return Axis.around(typical, (-3, -1, 1, *range(3, top, step)), (-15, top + 8))


def stage_sizes(n_rows: int) -> list[int]:
    """Return the number of rows of each stage."""
    if n_rows <= FIRST_ROWS:
        return [n_rows]
    sizes = [SUBSAMPLE_ROWS]
    last = min(n_rows, MOST_ROWS)
    while 2 * GROWTH * sizes[-1] < last:
        sizes.append(GROWTH * sizes[-1])
    return [*sizes, last]


def search_stages(stages: Sequence[Callable[[], Grid]], axes: Sequence[Axis]) -> list[Grid]:
    """Search each stage from the best candidate of the last; return the grids that have scores."""
    grids: list[Grid] = []
    share = 1 / len(stages)
    for index, stage in enumerate(stages):
        grid = stage()
        search = PatternSearch(grid, axes, index * share, share)
        if grids:
            search.refine(grids[-1].best())
        else:
            search.explore()
        if not grid.scores:
            break
        grids.append(grid)
    return grids


class PatternSearch:
    """A search on one set of rows. It fills `share` of the progress bar, from `done` on."""

    hopeless = HOPELESS

    def __init__(self, grid: Grid, axes: Sequence[Axis], done: float, share: float) -> None:
        self.grid = grid
        self.axes = axes
        self.done = done
        self.end = done + share
        self.tried: set[Candidate] = set()

    def explore(self) -> None:
        """Score every combination of the axes' first values, then move from the best."""
        self._score_first_values([axis.first for axis in self.axes])
        if self.grid.scores:
            coarse = self._move(self.grid.best(), step=2, most=MOST_MOVES)
            self._move(coarse, step=1, most=1)

    def refine(self, start: Candidate) -> None:
        """Make a few small moves from a candidate that was best on fewer rows."""
        self._score(start)
        if self.grid.scores:
            self._move(start, step=1, most=REFINING_MOVES)

    def _score(self, candidate: Candidate) -> None:
        self.tried.add(candidate)
        self.grid.complete([candidate], self._next_share())

    def _score_new(self, candidates: list[Candidate]) -> None:
        """Score further candidates, except those that take far more work than the others did."""
        grid = self.grid
        self.tried.update(candidates)
        average_work = grid.effort / len(grid.scores) / len(grid.scores[grid.best()])
        if candidates:
            grid.evaluate(
                candidates, max(self.hopeless * average_work, LEAST_WORK), self._next_share()
            )

    def _score_first_values(self, firsts: Sequence[Sequence[Any]]) -> None:
        candidates = [Candidate(*values) for values in product(*firsts)]
        self.tried.update(candidates)
        budget = LEAST_WORK + WORK_PER_PAIR * self.grid.studies[0].data.n_rows ** 2
        while not self.grid.scores and not self.grid.settings.deadline.expired():
            self.grid.evaluate(candidates, budget, self._next_share())
            budget *= HOPELESS

    def _move(self, current: Candidate, step: int, most: int) -> Candidate:
        """Move to the best neighbour until none is better, and return where that ends."""
        grid = self.grid
        for _ in range(most):
            new = [other for other in self._neighbours(current, step) if other not in self.tried]
            if not new or grid.settings.deadline.expired():
                break
            self._score_new(new)
            best = grid.best()
            if not grid.mean(best) > grid.mean(current) + self._least_gain(best):
                return best
            current = best
        return current

    def _least_gain(self, best: Candidate) -> float:
        """Following ties would cross a plateau for ever."""
        return TIE * abs(self.grid.mean(best))

    def _neighbours(self, centre: Candidate, step: int) -> list[Candidate]:
        """Gamma and C move together, since one makes up for the other. Epsilon moves alone."""
        gammas, Cs, epsilons = (
            axis.near(value, step) for axis, value in zip(self.axes, centre, strict=True)
        )
        neighbours = [Candidate(gamma, C, centre.minus_epsilon) for gamma, C in product(gammas, Cs)]
        return neighbours + [centre._replace(minus_epsilon=epsilon) for epsilon in epsilons]

    def _next_share(self) -> tuple[float, float]:
        before = self.done
        self.done += BAR_SHARE * (self.end - self.done)
        return before, self.done


class QuickSearch(PatternSearch):
    """A search that takes fewer and larger steps, for one of many models to be compared."""

    # It starts near its best candidate, so its average solve is already a slow one.
    hopeless = HOPELESS // 2

    def run(self, start: Candidate | None, scout: bool = False) -> None:
        """Move from a candidate that was best for a similar model, or from the first values.

        With `scout`, look at much larger gammas than that of `start` too.
        """
        if start is None:
            # The largest C takes the most time, and the moves reach it where it is needed.
            gammas, Cs, epsilons = self.axes
            self._score_first_values(
                [gammas.first, Cs.first[: 3 if Cs.unit else None], epsilons.first]
            )
        else:
            self._score(start)
            if scout and self.grid.scores:
                self._scout(start)
        if self.grid.scores:
            self._move(self.grid.best(), step=2, most=MOST_MOVES)

    def _scout(self, start: Candidate) -> None:
        """Score the first gammas that are beyond one move from `start`.

        Once useless features have shrunk, a much finer boundary may pay. Its scores make a second
        peak, which no move from a nearly linear model would find.
        """
        gammas, Cs, _ = self.axes
        far = [gamma for gamma in gammas.first if gamma > 4 * start.gamma]
        self._score_new([start._replace(gamma=gamma, C=Cs.at(SCOUT_C_POWER)) for gamma in far])

    def _least_gain(self, best: Candidate) -> float:
        spread = float(self.grid.scores[best][:, 0, self.grid.metric].std())
        return max(WORTHWHILE_GAIN * spread, super()._least_gain(best))

    def _neighbours(self, centre: Candidate, step: int) -> list[Candidate]:
        """The scores have a ridge along which gamma falls as C rises. Leave out steps across it."""
        neighbours = super()._neighbours(centre, step)
        if None in (self.axes[0].unit, self.axes[1].unit):
            return neighbours
        return [n for n in neighbours if (n.gamma - centre.gamma) * (n.C - centre.C) <= 0]
