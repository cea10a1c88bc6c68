"""The models of one column of a grid, for some folds, as predictions on the rows of the study."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from widemargin.engines import Engine
from widemargin.estimators import formulations, pairs
from widemargin.estimators.sample import Sample
from widemargin.runtime import parallel_map
from widemargin.solver import Settings, solve_paths, solves_at_once


class RegressorFits:
    """`weights` has a line of training weights for each fold; a step is a position in `Cs`."""

    def __init__(
        self,
        engine: Engine,
        sample: Sample,
        weights: np.ndarray,
        Cs: np.ndarray,
        epsilon: float,
        settings: Settings,
    ) -> None:
        self.rows, y = sample.rows, sample.targets[sample.rows]
        middle = np.median(y)
        problem = formulations.epsilon_svr(self.rows, y - middle, np.ones(len(y)), 1, epsilon)
        paths = solve_paths(engine, problem, weights[:, problem.rows], Cs, settings)
        self.values = paths.decisions[..., ::2] + middle
        self.reached, self.exact = int(paths.reached.min()), np.logical_and.reduce(paths.exact)
        self.effort = paths.effort

    def predict(self, fold: int, step: int, rows: np.ndarray) -> np.ndarray:
        return self.values[fold, step, np.searchsorted(self.rows, rows)]

    decide = predict


class _Pair:
    """One pair of classes on every fold and step, kept small: a search may have thousands."""

    def __init__(
        self,
        engine: Engine,
        rows: np.ndarray,
        signs: np.ndarray,
        weights: np.ndarray,
        Cs: np.ndarray,
        settings: Settings,
        keep: bool,
    ) -> None:
        problem = formulations.c_svc(rows, signs, np.ones(len(rows)), 1)
        paths = solve_paths(engine, problem, weights[:, rows], Cs, settings)
        self.rows, self.effort, self.exact = rows, paths.effort, paths.exact.all(axis=0)
        self.reached = int(paths.reached.min())
        self.own_class_wins = paths.decisions * signs > 0
        self.decisions = paths.decisions if keep else paths.decisions[..., :0].copy()
        self.intercepts = paths.levels.ravel()
        support = paths.coefficients.reshape(-1, len(rows)) != 0
        self.counts, entries = np.count_nonzero(support, axis=1), np.flatnonzero(support)
        self.variables, self.coefficients = entries % len(rows), paths.coefficients.ravel()[entries]


class ClassifierFits:
    """`weights` has a line of training weights for each fold; a step is a position in `Cs`.

    A row whose own class wins all its pairs is predicted right, whatever the other pairs say. Only
    the remaining rows need those other pairs' decision values, and so any kernel work.
    """

    def __init__(
        self,
        engine: Engine,
        sample: Sample,
        weights: np.ndarray,
        Cs: np.ndarray,
        n_classes: int,
        settings: Settings,
    ) -> None:
        self.engine, self.codes = engine, sample.targets
        self.n_classes, self.n_steps = n_classes, len(Cs)
        members = [sample.rows[self.codes[sample.rows] == code] for code in range(n_classes)]
        self.by_class = np.concatenate(members)
        self.position = np.zeros(len(self.codes), np.intp)
        self.position[self.by_class] = np.arange(len(self.by_class))
        firsts, seconds = pairs.class_pairs(n_classes)

        def solve(pair: int) -> _Pair:
            rows, signs = pairs.rows_and_signs(members, firsts[pair], seconds[pair])
            return _Pair(engine, rows, signs, weights, Cs, settings, keep=n_classes == 2)

        largest = sum(sorted(map(len, members))[-2:])
        self.pairs = parallel_map(
            solve, range(len(firsts)), solves_at_once(engine, largest, settings)
        )
        self.reached = min(pair.reached for pair in self.pairs)
        self.exact = np.logical_and.reduce([pair.exact for pair in self.pairs])
        self.effort = sum(pair.effort for pair in self.pairs)

    def predict(self, fold: int, step: int, rows: np.ndarray) -> np.ndarray:
        if self.n_classes == 2:
            return pairs.elect(self.decide(fold, step, rows), 2)
        predicted = self.codes[rows]
        if len(unsure := np.flatnonzero(~self._unbeaten[fold, step, rows])):
            predicted[unsure] = pairs.elect(self.decide(fold, step, rows[unsure]), self.n_classes)
        return predicted

    def decide(self, fold: int, step: int, rows: np.ndarray) -> np.ndarray:
        """Return the decision values, of shape (pairs, rows)."""
        if self.n_classes == 2:
            return self.pairs[0].decisions[fold, step, self.position[rows]][None]
        cell = fold * self.n_steps + step
        starts, positions, coefficients, intercepts = self._terms
        starts = starts[cell * len(self.pairs) : (cell + 1) * len(self.pairs) + 1]
        span, used = slice(starts[0], starts[-1]), np.zeros(len(self.by_class), bool)
        used[positions[span]] = True
        terms = starts - starts[0], (np.cumsum(used) - 1)[positions[span]], coefficients[span]
        sums = self.engine.reduce(self.engine.own, rows, self.by_class[used], terms, True)
        return sums + intercepts[cell, :, None]

    @cached_property
    def _unbeaten(self) -> np.ndarray:
        unbeaten = np.ones((*self.pairs[0].own_class_wins.shape[:2], len(self.codes)), bool)
        for pair in self.pairs:
            unbeaten[..., pair.rows] &= pair.own_class_wins
        return unbeaten

    @cached_property
    def _terms(self) -> tuple[np.ndarray, ...]:
        """The coefficients in CSC form, with a column for each cell and pair; the intercepts."""
        counts = np.column_stack([pair.counts for pair in self.pairs])
        starts = np.append(0, np.cumsum(counts))
        positions, coefficients = np.empty(starts[-1], np.intp), np.empty(starts[-1])
        for index, pair in enumerate(self.pairs):
            shifts = starts[index : -1 : len(self.pairs)] - (np.cumsum(pair.counts) - pair.counts)
            at = np.arange(len(pair.variables)) + np.repeat(shifts, pair.counts)
            positions[at] = self.position[pair.rows][pair.variables]
            coefficients[at] = pair.coefficients
        intercepts = np.column_stack([pair.intercepts for pair in self.pairs])
        return starts, positions, coefficients, intercepts
