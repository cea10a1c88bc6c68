"""The models of one column of a grid, for some folds, as predictions on the rows of the study."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from widemargin.engines import Engine
from widemargin.estimators import formulations, pairs
from widemargin.estimators.sample import Sample
from widemargin.runtime import parallel_map
from widemargin.solver import Batch, Settings, Solutions, Status


def _progress(cells: Solutions) -> tuple[int, np.ndarray]:
    """Return how many steps every problem and fold reached, and at which all met the tolerance."""
    late = (cells.statuses == Status.MAX_TIME).any(axis=(0, 1))
    exact = (cells.statuses == Status.CONVERGED).all(axis=(0, 1))
    return int(np.append(late, True).argmax()), exact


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
        batch = Batch(engine, problem, weights.take(problem.rows, axis=1), Cs, settings)
        cells = batch.solve(batch.tasks[0])
        self.values = cells.decisions[..., ::2] + middle
        self.reached, self.exact, self.effort = *_progress(cells), cells.effort

    def predict(self, fold: int, step: int, rows: np.ndarray) -> np.ndarray:
        return self.values[fold, step, np.searchsorted(self.rows, rows)]

    decide = predict


class _Pairs:
    """Some pairs of classes on every fold and step, kept small: a search may have thousands."""

    def __init__(self, cells: Solutions, codes: np.ndarray, keep: bool) -> None:
        self.reached, self.exact, self.effort = *_progress(cells), cells.effort
        rows, starts = cells.rows, cells.starts
        decisions = cells.decisions.reshape(-1, len(rows))
        self.decisions = cells.decisions if keep else np.empty(0)
        self.intercepts = cells.biases.reshape(len(starts) - 1, -1).T
        first = codes[rows] == codes[rows[starts[:-1]]].repeat(np.diff(starts))
        cell, lost = np.divmod(np.flatnonzero(decisions * (2 * first - 1) <= 0), len(rows))
        self.losses = cell, rows[lost]
        entries = np.flatnonzero(cells.coefficients != 0)
        bounds = len(rows) * np.arange(len(decisions))[:, None] + starts
        self.counts = np.diff(entries.searchsorted(bounds))  # (cells, pairs), like the intercepts
        self.rows = rows[entries % len(rows)]
        self.coefficients = cells.coefficients.ravel()[entries]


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
        members = pairs.class_members(sample.rows, self.codes, n_classes)
        self.n_pairs, self.n_cells = n_classes * (n_classes - 1) // 2, len(weights) * len(Cs)
        batch = pairs.pair_batch(engine, members, np.arange(self.n_pairs), weights, Cs, settings)
        self.by_class, self.tasks = batch.pool.rows, batch.tasks
        self.position = np.zeros(len(self.codes), np.intp)
        self.position[self.by_class] = np.arange(len(self.by_class))

        def solve(task: np.ndarray) -> _Pairs:
            return _Pairs(batch.solve(task), self.codes, keep=n_classes == 2)

        self.parts = parallel_map(solve, self.tasks, batch.at_once)
        self.reached = min(part.reached for part in self.parts)
        self.exact = np.logical_and.reduce([part.exact for part in self.parts])
        self.effort = sum(part.effort for part in self.parts)

    def predict(self, fold: int, step: int, rows: np.ndarray) -> np.ndarray:
        if self.n_classes == 2:
            return pairs.elect(self.decide(fold, step, rows), 2)
        predicted = self.codes[rows]
        if len(unsure := np.flatnonzero(~self._unbeaten[fold * self.n_steps + step, rows])):
            predicted[unsure] = pairs.elect(self.decide(fold, step, rows[unsure]), self.n_classes)
        return predicted

    def decide(self, fold: int, step: int, rows: np.ndarray) -> np.ndarray:
        """Return the decision values, of shape (pairs, rows)."""
        if self.n_classes == 2:
            return self.parts[0].decisions[fold, step, self.position[rows]][None]
        cell = fold * self.n_steps + step
        starts, positions, coefficients, intercepts = self._terms
        starts = starts[cell * self.n_pairs : (cell + 1) * self.n_pairs + 1]
        span, used = slice(starts[0], starts[-1]), np.zeros(len(self.by_class), bool)
        used[positions[span]] = True
        terms = starts - starts[0], (np.cumsum(used) - 1)[positions[span]], coefficients[span]
        sums = self.engine.reduce(self.engine.own, rows, self.by_class[used], terms, True)
        return sums + intercepts[cell, :, None]

    @cached_property
    def _unbeaten(self) -> np.ndarray:
        unbeaten = np.ones((self.n_cells, len(self.codes)), bool)
        for part in self.parts:
            unbeaten[part.losses] = False
        return unbeaten

    @cached_property
    def _terms(self) -> tuple[np.ndarray, ...]:
        """The coefficients in CSC form, with a column for each cell and pair; the intercepts."""
        counts = np.empty((self.n_cells, self.n_pairs), np.intp)
        intercepts = np.empty(counts.shape)
        for task, part in zip(self.tasks, self.parts, strict=True):
            counts[:, task], intercepts[:, task] = part.counts, part.intercepts
        starts = np.append(0, np.cumsum(counts))
        positions, coefficients = np.empty(starts[-1], np.intp), np.empty(starts[-1])
        for task, part in zip(self.tasks, self.parts, strict=True):
            ends = starts[1:].reshape(counts.shape)[:, task].ravel()
            at = (ends - part.counts.cumsum()).repeat(part.counts.ravel())
            at += np.arange(len(at))
            positions[at], coefficients[at] = self.position[part.rows], part.coefficients
        return starts, positions, coefficients, intercepts
