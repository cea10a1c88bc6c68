"""Nested random parts of a problem, in which rare classes and heavy rows are not missed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from widemargin.solver.problem import Problem


def part_of(problem: Problem, kept: np.ndarray, factors: np.ndarray | float = 1.0) -> Problem:
    """Return the problem on some variables, with their bounds multiplied by `factors`."""
    linear, lower, upper = (
        np.asarray(values)[kept] for values in (problem.linear, problem.lower, problem.upper)
    )
    return replace(
        problem,
        rows=problem.rows[kept],
        linear=linear,
        lower=lower * factors,
        upper=upper * factors,
    )


class Subsamples:
    """Draws rows in proportion to their weights, with as many rising variables as falling ones."""

    def __init__(self, problem: Problem, random: np.random.Generator) -> None:
        self.problem = problem
        upper, lower = np.asarray(problem.upper), np.asarray(problem.lower)
        new = np.diff(problem.rows, prepend=-1) != 0
        self.n_rows = int(np.count_nonzero(new))
        self.luck = random.random(self.n_rows)[np.cumsum(new) - 1]  # a row's variables share it
        self.shares = (upper / upper.sum() + lower / lower.sum()) * (len(new) / self.n_rows / 2)

    def whole(self, size: float) -> bool:
        """Tell whether a subsample of `size` rows would save too little to be worth taking."""
        return 2 * size >= self.n_rows

    def take(self, size: float, weighted: bool) -> Problem:
        """Return about `size` rows; if `weighted`, each also stands for those left out."""
        if self.whole(size):
            return self.problem
        chances = np.minimum(size * self.shares, 1)
        kept = np.flatnonzero(self.luck < chances)
        return part_of(self.problem, kept, 1 / chances[kept] if weighted else 1.0)
