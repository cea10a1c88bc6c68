"""Try a kernel on each fold's own scales, and tell whether one such model is ahead of another."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin.arrays import divide_columns
from widemargin.engines import LocalData
from widemargin.model_selection.grid import Candidate, Grid
from widemargin.model_selection.pattern_search import MOST_ROWS, Axis, QuickSearch
from widemargin.model_selection.scales import Round, ScaleLearner
from widemargin.model_selection.space import Space
from widemargin.model_selection.study import Study
from widemargin.runtime import parallel_map

# A model is ahead of another from this many standard errors of their difference.
NOISE = 0.5
# Very similar models differ by a steady trifle, so the standard error counts as at least this share
# of the standard deviation of the folds' scores.
LEAST_ERROR = 0.05
# This many validation rows tell neighbouring parameters apart, so further folds are left out of
# that, and so are repeated deals of few rows. Models are compared on every fold.
TUNING_ROWS = 900
TUNING_FOLDS = 5
# On large data, the chosen model's last, small steps are judged on this many rows.
VALIDATION_ROWS = 4000
# Each model takes this share of the progress bar, which leaves some for the larger subsample.
BAR_SHARE = 0.1
# Scales are learned from at most this many rows, since that takes many fits.
SCALE_ROWS = 5000
# Under a time limit, all the rounds on fewer rows do better than the first alone on many. A second
# is enough for about this many, and the fewest still tell which features matter.
ROWS_PER_SECOND = 700
FEWEST_ROWS = 500


@dataclass
class Model:
    """A kernel and the scales of each fold, with the scores of the parameters that were tried.

    `rounds` lists what led to the scales, and is empty if the features are as they were given.
    `tuning` has all the candidates, on some of the folds; `grid` has the best one on every fold.
    """

    kernel: Any
    scales: list[np.ndarray]
    rounds: list[Round]
    axes: list[Axis]
    tuning: Grid
    grid: Grid

    @property
    def best(self) -> Candidate:
        return self.grid.best()

    def is_ahead(self, other: Model, errors: float = NOISE) -> bool:
        """Whether this model beats another by so many standard errors over the folds."""
        return _is_ahead(self.grid, other.grid, errors)


def leader(models: list[Model]) -> Model:
    """Return the model with the best mean score."""
    return max(models, key=lambda model: model.grid.mean(model.best))


class Trials:
    """The folds of one search, and the `models` that have been tuned on them so far."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.size = int(
            np.clip(ROWS_PER_SECOND * space.deadline.remaining(), FEWEST_ROWS, SCALE_ROWS)
        )
        self.unscaled = [in_memory(study) for study in space.studies(self.size)]
        self.studies = _one_for_each_split(self.unscaled)
        self.template = space.search._template().set_params(tol=space.tol)
        self.folds = [_learner(self.template, study) for study in self.studies]
        self.models: list[Model] = []

    def axes(self, kernel: Any, scales: list[np.ndarray]) -> list[Axis]:
        """Return the axes of a kernel's parameters, in the units of the scaled features."""
        return self.space.axes(kernel, scaled(self.studies[0], scales[0]))

    def next_scales(self, last: Model, parameters: Round) -> list[np.ndarray]:
        """Return each fold's scales after one more round."""

        def learn(index: int) -> np.ndarray:
            scales = last.scales[index]
            if self.space.deadline.expired():
                return scales
            return self.folds[index].next_scales(parameters, scales)

        return parallel_map(learn, range(len(self.folds)))

    def tune(
        self,
        kernel: Any,
        scales: list[np.ndarray],
        rounds: list[Round],
        axes: list[Axis] | None = None,
        start: Candidate | None = None,
        rival: Model | None = None,
    ) -> Model | None:
        """Search the parameters of one more model, unless it fails to beat `rival` at `start`.

        Return None in that case, or if the time ran out.
        """
        if self.space.deadline.expired():
            return None
        axes = axes or self.axes(kernel, scales)
        # Folds that have the same features are solved together.
        studies = _scaled(self.studies, scales) if rounds else self.unscaled
        tuning = grid = self.space.grid(kernel, studies)
        n_folds = min(_enough(self.studies, TUNING_ROWS), TUNING_FOLDS)
        if n_folds < len(self.studies) and not all(axis.is_fixed for axis in axes):
            tuning = self.space.grid(kernel, _last_folds(studies, n_folds))
        done = self._done()
        if rival and start:
            grid.complete([start], (done, done))
            if not (grid.scores and _is_ahead(grid, rival.grid, NOISE)):
                return None
            if tuning is not grid:
                tuning.scores[start] = grid.scores[start][-n_folds:]
                tuning.effort = grid.effort * n_folds / len(self.studies)
        is_first_round = kernel == "rbf" and sum(map(bool, rounds)) == 1
        QuickSearch(tuning, axes, done, BAR_SHARE).run(start, scout=is_first_round)
        if tuning.scores:
            grid.complete([tuning.best()], (done + BAR_SHARE,) * 2)
        if not grid.scores:
            return None
        # Only the scores are needed from here on, so the scaled copies of the rows can go.
        tuning, grid = (replace(each, studies=self.studies) for each in (tuning, grid))
        self.models.append(Model(kernel, scales, rounds, axes, tuning, grid))
        return self.models[-1]

    def on_more_rows(self, model: Model) -> list[Model]:
        """Refine the parameters on a larger subsample, if there is one. The scales stay."""
        if self.space.inputs.weighed.sum() < 2 * self.size or self.space.deadline.expired():
            return []
        studies = _one_for_each_split(self.space.studies(MOST_ROWS))
        kept = slice(-_enough(studies, VALIDATION_ROWS), None)
        studies = [in_memory(study) for study in studies[kept]]
        studies = _scaled(studies, model.scales[kept])
        grid = self.space.grid(model.kernel, studies)
        axes = self.space.axes(model.kernel, studies[0])
        QuickSearch(grid, axes, 1 - BAR_SHARE, BAR_SHARE).refine(model.best)
        return [replace(model, axes=axes, tuning=grid, grid=grid)] if grid.scores else []

    def _done(self) -> float:
        """The share of the progress bar that the models so far have filled."""
        return min(BAR_SHARE * len(self.models), 1 - 2 * BAR_SHARE)


def _is_ahead(grid: Grid, other: Grid, errors: float) -> bool:
    ours, theirs = (each.scores[each.best()][:, 0, each.metric] for each in (grid, other))
    gains = ours - theirs
    error = gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else 0.0
    error = max(error, LEAST_ERROR * theirs.std())
    return bool(gains.mean() > errors * error)


def _enough(studies: list[Study], n_rows: int) -> int:
    """Return how many of the last studies it takes to validate on `n_rows`.

    The last are taken because, in time order, they have the most rows to train on.
    """
    validated = np.cumsum([len(study.splits[0][1]) for study in reversed(studies)])
    return min(1 + int(np.searchsorted(validated, n_rows)), len(studies))


def _last_folds(studies: list[Study], count: int) -> list[Study]:
    """Either one study has all the folds, or each has one."""
    return [replace(study, splits=study.splits[-count:]) for study in studies[-count:]]


def _one_for_each_split(studies: list[Study]) -> list[Study]:
    return [replace(study, splits=[split]) for study in studies for split in study.splits]


def _scaled(studies: list[Study], scales: list[np.ndarray]) -> list[Study]:
    return [scaled(*each) for each in zip(studies, scales, strict=True)]


def _learner(template: Any, study: Study) -> ScaleLearner:
    ((train, _),) = study.splits
    targets = study.targets[train]
    y = targets if study.classes is None else study.classes[targets]
    weights = None if study.weights is None else study.weights[train]
    return ScaleLearner(template, study.data.take(train), y, weights)


def in_memory(study: Study) -> Study:
    """Return the study with its rows on this machine's CPU."""
    if isinstance(study.data, LocalData):
        return study
    return study.part(np.arange(study.data.n_rows), False)


def scaled(study: Study, scales: np.ndarray) -> Study:
    """Return the study with each feature multiplied by its scale."""
    return replace(study, data=LocalData(divide_columns(study.data.X, 1 / scales)), given=None)
