"""Evaluate cells of a grid, column by column, and keep their scores."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from widemargin.estimators.parameters import is_function
from widemargin.runtime import Broadcast, spread_map
from widemargin.solver import Settings
from widemargin.tuning.scoring import Scoring
from widemargin.tuning.study import Scores, Study

TIE = 1e-12  # scores this close are equal but for the order of a sum
FIRST_ALLOWANCE = 2e8  # ns of effort for each solve, while other cells wait for a deadline
FOLDS_APART = 8000  # rows from which each fold is a task: a column would keep one core for too long


class Cell(NamedTuple):
    """Parameters, with None for those that do not apply. Of two cells, the lesser is smoother."""

    gamma: Any
    C: float
    minus_epsilon: Any

    def parameters(self) -> dict[str, float]:
        epsilon = None if self.minus_epsilon is None else -self.minus_epsilon
        named = {"C": self.C, "epsilon": epsilon, "gamma": self.gamma}
        return {name: value for name, value in named.items() if value is not None}


@dataclass
class Grid:
    """The cells evaluated so far on one set of rows.

    With preprocessing, each fold has its own study; otherwise one study has all the folds.
    """

    studies: Sequence[Study]
    configure: Callable[[Cell], Any]  # makes a cell's unfitted estimator
    scoring: Scoring
    metric: int  # the one that decides
    with_train: bool
    settings: Settings
    portable: bool
    scores: dict[Cell, np.ndarray] = field(default_factory=dict)  # (folds, sides, metrics)
    inexact: set[Cell] = field(default_factory=set)
    effort: float = 0.0

    def mean(self, cell: Cell) -> float:
        score = float(self.scores[cell][:, 0, self.metric].mean())
        return -math.inf if math.isnan(score) else score

    def best(self, among: Iterable[Cell] | None = None) -> Cell:
        """Return the cell with the highest mean score, and the smoothest of those."""
        means = {cell: self.mean(cell) for cell in (self.scores if among is None else among)}
        top = max(means.values())
        return min(cell for cell, mean in means.items() if mean >= top - TIE * abs(top))

    def complete(self, cells: Sequence[Cell], shares: tuple[float, float] = (0, 1)) -> None:
        """Evaluate all cells. Under a deadline, slow ones wait until the quicker ones are done."""
        watch = self.settings.watch
        allowance = FIRST_ALLOWANCE if watch.deadline < math.inf else math.inf
        while (left := [cell for cell in cells if cell not in self.scores]) and not watch.expired():
            self.evaluate(
                left,
                allowance,
                (shares[1] - (shares[1] - shares[0]) * len(left) / len(cells), shares[1]),
            )
            allowance *= 4

    def evaluate(
        self, cells: Sequence[Cell], allowance: float, shares: tuple[float, float]
    ) -> None:
        """Evaluate cells, but no C from the first whose solve takes more effort than `allowance`.

        `shares` is the span of the progress bar that this fills.
        """
        columns: dict[Cell, list[float]] = defaultdict(list)
        for cell in sorted(set(cells), key=lambda cell: cell.C):
            columns[cell._replace(C=0)].append(cell.C)
        templates = {column: self.configure(column._replace(C=1.0)) for column in columns}
        parts, at_once = self._plan(next(iter(templates.values())), max(map(len, columns.values())))
        # Large gammas take longest, so they go first, unless time may run out before the rest.
        order = sorted(columns, reverse=self.settings.watch.deadline == math.inf)
        tasks = [(column, part) for column in order for part in parts]
        settings = replace(self.settings, max_effort=allowance, watch=self.settings.watch.silent())
        scoring, with_train = self.scoring, self.with_train

        def run(studies: Sequence[Study], task: tuple[Cell, tuple[int, range]]) -> Scores | None:
            column, (study, folds) = task
            if settings.watch.expired():
                return None
            Cs = np.array(columns[column], float)
            return studies[study].evaluate(
                templates[column], Cs, folds, scoring, with_train, settings
            )

        results: dict[int, Scores | None] = {}

        def collect(index: int, result: Scores | None) -> None:
            results[index], first = result, index - index % len(parts)
            if all(other in results for other in range(first, first + len(parts))):
                column = tasks[index][0]
                self._record(
                    column, columns[column], [results[first + i] for i in range(len(parts))]
                )
            self.show(shares[0] + (shares[1] - shares[0]) * len(results) / len(tasks))

        finished = spread_map(
            run,
            tasks,
            at_once,
            portable=self.portable,
            shared=self._shared_studies,
            progress=collect,
        )
        self.effort += sum(result.effort for result in finished if result)

    def leave_unscored(self, cell: Cell) -> None:
        n_folds = sum(len(study.splits) for study in self.studies)
        self.scores[cell] = np.full((n_folds, 1 + self.with_train, len(self.scoring.names)), np.nan)

    @cached_property
    def _shared_studies(self) -> Broadcast:
        return Broadcast(self.studies)

    def _plan(self, template: Any, n_steps: int) -> tuple[list[tuple[int, range]], int]:
        """Cut a column into a study and some folds for each task; count the tasks that fit."""
        study, budget = self.studies[0], self.settings.cache_bytes
        per_fold, folds = n_steps * study.bytes_per_solution(), range(len(study.splits))
        size = 1 if study.data.n_rows >= FOLDS_APART else int(budget / 2 / per_fold)
        size = min(max(size, 1), len(folds))
        parts = [
            (i, folds[at : at + size]) for i in range(len(self.studies)) for at in folds[::size]
        ]
        # One column fills a device or a cluster, and a user's function need not be thread-safe.
        if not self.portable or is_function(template.kernel):
            return parts, 1
        return parts, max(
            int(budget / max(study.kernel_bytes(template, budget), size * per_fold)), 1
        )

    def _record(self, column: Cell, Cs: list[float], results: list[Scores | None]) -> None:
        parts = [result for result in results if result is not None]
        if len(parts) < len(results):
            return
        for step in range(min(len(part.values) for part in parts)):
            cell = column._replace(C=Cs[step])
            self.scores[cell] = np.concatenate([part.values[step] for part in parts])
            if not all(part.exact[step] for part in parts):
                self.inexact.add(cell)

    def show(self, done: float) -> None:
        watch = self.settings.watch
        if watch.label and self.scores:
            best = self.best(list(self.scores))
            named = ", ".join(f"{name}={value:.3g}" for name, value in best.parameters().items())
            watch.show(done, f"best {self.mean(best):.4g} at {named}")
