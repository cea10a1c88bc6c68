"""Evaluate candidates of a grid, one path of Cs at a time, and keep their scores."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from widemargin.estimators.parameters import is_function
from widemargin.model_selection.scoring import Scoring
from widemargin.model_selection.study import Scores, Study
from widemargin.runtime import Broadcast, distributed_map
from widemargin.solver import Settings

# Scores that differ by less than this share are equal but for the order of a sum.
TIE = 1e-12
# Under a deadline, each solve first gets this effort, and the second factor more in each pass.
FIRST_ALLOWANCE, ALLOWANCE_GROWTH = 2e8, 4
# From this many rows each fold is a task, since a whole path would keep one core for too long.
FOLDS_APART = 8000


class Candidate(NamedTuple):
    """Parameters, with None for those that do not apply. The lesser of two is the smoother."""

    gamma: Any
    C: float
    minus_epsilon: Any

    def parameters(self) -> dict[str, float]:
        epsilon = None if self.minus_epsilon is None else -self.minus_epsilon
        named = {"C": self.C, "epsilon": epsilon, "gamma": self.gamma}
        return {name: value for name, value in named.items() if value is not None}


@dataclass
class Grid:
    """The candidates evaluated so far on one set of rows.

    With preprocessing, each fold has its own study; otherwise one study has all the folds.
    """

    studies: Sequence[Study]
    configure: Callable[[Candidate], Any]  # makes a candidate's unfitted estimator
    scoring: Scoring
    metric: int  # the one that decides
    with_train: bool
    settings: Settings
    portable: bool
    scores: dict[Candidate, np.ndarray] = field(default_factory=dict)  # (folds, sides, metrics)
    inexact: set[Candidate] = field(default_factory=set)
    effort: float = 0.0

    def mean(self, candidate: Candidate) -> float:
        score = float(self.scores[candidate][:, 0, self.metric].mean())
        return -math.inf if math.isnan(score) else score

    def best(self, among: Iterable[Candidate] | None = None) -> Candidate:
        """Return the candidate with the highest mean score, and the smoothest of those."""
        means = {
            candidate: self.mean(candidate)
            for candidate in (self.scores if among is None else among)
        }
        top = max(means.values())
        return min(candidate for candidate, mean in means.items() if mean >= top - TIE * abs(top))

    def complete(
        self, candidates: Sequence[Candidate], shares: tuple[float, float] = (0, 1)
    ) -> None:
        """Evaluate all candidates. Under a deadline, slow ones wait for the quicker ones."""
        deadline = self.settings.deadline
        allowance = FIRST_ALLOWANCE if deadline.end < math.inf else math.inf
        while (
            left := [candidate for candidate in candidates if candidate not in self.scores]
        ) and not deadline.expired():
            begin = shares[1] - (shares[1] - shares[0]) * len(left) / len(candidates)
            self.evaluate(left, allowance, (begin, shares[1]))
            allowance *= ALLOWANCE_GROWTH

    def evaluate(
        self, candidates: Sequence[Candidate], allowance: float, shares: tuple[float, float]
    ) -> None:
        """Evaluate candidates, up to the first C that takes more effort than `allowance`.

        `shares` is the span of the progress bar that this fills.
        """
        paths: dict[Candidate, list[float]] = defaultdict(list)
        for candidate in sorted(set(candidates), key=lambda candidate: candidate.C):
            paths[candidate._replace(C=0)].append(candidate.C)
        templates = {path: self.configure(path._replace(C=1.0)) for path in paths}
        parts, at_once = self._plan(next(iter(templates.values())), max(map(len, paths.values())))
        # Large gammas take longest, so they go first, unless time may run out before the rest.
        order = sorted(paths, reverse=self.settings.deadline.end == math.inf)
        tasks = [(path, part) for path in order for part in parts]
        settings = self.settings.silent(max_effort=allowance)
        scoring, with_train = self.scoring, self.with_train

        def run(
            studies: Sequence[Study], task: tuple[Candidate, tuple[int, range]]
        ) -> Scores | None:
            path, (study, folds) = task
            if settings.deadline.expired():
                return None
            Cs = np.array(paths[path], float)
            return studies[study].evaluate(
                templates[path], Cs, folds, scoring, with_train, settings
            )

        results: dict[int, Scores | None] = {}

        def collect(index: int, result: Scores | None) -> None:
            results[index], first = result, index - index % len(parts)
            if all(other in results for other in range(first, first + len(parts))):
                path = tasks[index][0]
                self._record(path, paths[path], [results[first + i] for i in range(len(parts))])
            self.show(shares[0] + (shares[1] - shares[0]) * len(results) / len(tasks))

        finished = distributed_map(
            run,
            tasks,
            at_once,
            portable=self.portable,
            shared=self._shared_studies,
            progress=collect,
        )
        self.effort += sum(result.effort for result in finished if result)

    def leave_unscored(self, candidate: Candidate) -> None:
        n_folds = sum(len(study.splits) for study in self.studies)
        self.scores[candidate] = np.full(
            (n_folds, 1 + self.with_train, len(self.scoring.names)), np.nan
        )

    @cached_property
    def _shared_studies(self) -> Broadcast:
        return Broadcast(self.studies)

    def _plan(self, template: Any, n_Cs: int) -> tuple[list[tuple[int, range]], int]:
        """Cut a path into a study and some folds for each task; count the tasks that fit."""
        study, budget = self.studies[0], self.settings.cache_bytes
        per_fold, folds = n_Cs * study.bytes_per_solution(), range(len(study.splits))
        size = 1 if study.data.n_rows >= FOLDS_APART else int(budget / 2 / per_fold)
        size = min(max(size, 1), len(folds))
        parts = [
            (i, folds[at : at + size]) for i in range(len(self.studies)) for at in folds[::size]
        ]
        # One path fills a device or a cluster, and a user's function need not be thread-safe.
        if not self.portable or is_function(template.kernel):
            return parts, 1
        each = max(study.kernel_bytes(template, self.settings), size * per_fold)
        return parts, max(int(budget / each), 1)

    def _record(self, path: Candidate, Cs: list[float], results: list[Scores | None]) -> None:
        parts = [result for result in results if result is not None]
        if len(parts) < len(results):
            return
        for c in range(min(len(part.values) for part in parts)):
            candidate = path._replace(C=Cs[c])
            self.scores[candidate] = np.concatenate([part.values[c] for part in parts])
            if not all(part.exact[c] for part in parts):
                self.inexact.add(candidate)

    def show(self, done: float) -> None:
        progress = self.settings.progress
        if progress.label and self.scores:
            best = self.best(list(self.scores))
            named = ", ".join(f"{name}={value:.3g}" for name, value in best.parameters().items())
            progress.update(done, f"best {self.mean(best):.4g} at {named}")
