"""The search with no grid given: a climb on a lattice of powers of two.

It starts with a few cells around the data's own scales, moves to the best of the neighbours until
none is better, and does so again with half the step. That widens the grid exactly where the best
cell lies on an edge. Large data is climbed on subsamples first, and only refined on more rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from widemargin.tuning.grid import TIE, Cell, Grid

FIRST_ROWS = 5000  # up to here the whole climb uses all rows
SUBSAMPLE_ROWS = 2000  # beyond, it starts on so many ...
GROWTH = 5  # ... and takes so many times more at each stage ...
MOST_ROWS = 25_000  # ... up to here: more rows hardly move the best cell, and the refit uses all
HOPELESS = 8  # a solve is given up at this many times the effort of an average cell so far
MOST_MOVES = 12
# The first powers of two to try, and the limits of the climb, in the data's own units.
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
        unit = math.copysign(2.0 ** round(math.log2(abs(unit))), unit)
        return cls([unit * 2.0**power for power in first], unit, limits)

    def near(self, value: Any, step: int) -> Sequence[Any]:
        if self.unit is None:
            return self.first
        power, (low, high) = round(math.log2(value / self.unit)), self.limits
        return [self.unit * 2.0**p for p in (power - step, power, power + step) if low <= p <= high]


def gamma_axis(typical: float, nearest: float) -> Axis:
    """Start from well below the gamma of typical distances up to just below that of neighbours.

    A boundary much finer than the data's spread shows no slope to climb from a small gamma.
    """
    top = min(round(math.log2(nearest / typical)), 20)
    return Axis.around(typical, (-3, -1, 1, *range(3, top, 2 if top < 10 else 4)), (-15, top + 8))


def stage_sizes(n_rows: int) -> list[int]:
    """Return the number of rows of each stage."""
    if n_rows <= FIRST_ROWS:
        return [n_rows]
    sizes, last = [SUBSAMPLE_ROWS], min(n_rows, MOST_ROWS)
    while 2 * GROWTH * sizes[-1] < last:
        sizes.append(GROWTH * sizes[-1])
    return [*sizes, last]


def climb(stages: Sequence[Callable[[], Grid]], axes: Sequence[Axis]) -> list[Grid]:
    """Search each stage from the best cell of the last; return the grids that have any score."""
    grids: list[Grid] = []
    for index, stage in enumerate(stages):
        grid, share = stage(), 1 / len(stages)
        climber = _Climber(grid, axes, index * share, share)
        if grids:
            climber.refine(grids[-1].best())
        else:
            climber.explore()
        if not grid.scores:
            break
        grids.append(grid)
    return grids


class _Climber:
    def __init__(self, grid: Grid, axes: Sequence[Axis], done: float, share: float) -> None:
        self.grid, self.axes, self.done, self.end = grid, axes, done, done + share
        self.tried: set[Cell] = set()

    def explore(self) -> None:
        cells = [Cell(*values) for values in product(*(axis.first for axis in self.axes))]
        self.tried.update(cells)
        n_rows = self.grid.studies[0].data.n_rows
        allowance = 5e7 + 30 * n_rows**2  # several times what a usual solve takes
        while not self.grid.scores and not self.grid.settings.watch.expired():
            self.grid.evaluate(cells, allowance, self._next_share())
            allowance *= 8
        if self.grid.scores:
            self._ascend(self._ascend(self.grid.best(), 2), 1, most=1)

    def refine(self, start: Cell) -> None:
        self.tried.add(start)
        self.grid.complete([start], self._next_share())
        if self.grid.scores:
            self._ascend(start, 1, most=3)

    def _ascend(self, cell: Cell, step: int, most: int = MOST_MOVES) -> Cell:
        grid = self.grid
        for _ in range(most):
            gammas, Cs, epsilons = (a.near(v, step) for a, v in zip(self.axes, cell, strict=True))
            near = [Cell(*values, cell.minus_epsilon) for values in product(gammas, Cs)]
            near += [cell._replace(minus_epsilon=epsilon) for epsilon in epsilons]
            new = [other for other in near if other not in self.tried]
            if not new or grid.settings.watch.expired():
                break
            self.tried.update(new)
            n_folds = len(grid.scores[cell])
            allowance = max(HOPELESS * grid.effort / len(grid.scores) / n_folds, 5e7)
            grid.evaluate(new, allowance, self._next_share())
            best = grid.best()
            if not grid.mean(best) > grid.mean(cell) + TIE * abs(grid.mean(best)):
                return best  # a plateau would lead on for ever
            cell = best
        return cell

    def _next_share(self) -> tuple[float, float]:
        """The number of moves is not known, so each takes a share of what is left of the bar."""
        before, self.done = self.done, self.done + 0.4 * (self.end - self.done)
        return before, self.done
