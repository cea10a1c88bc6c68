"""Try a kernel on each fold's own scales, and tell whether one such model is ahead of another."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from widemargin.estimators.parameters import resolve_kernel
from widemargin.kernels import Warped
from widemargin.model_selection.grid import Candidate, Grid
from widemargin.model_selection.pattern_search import MOST_ROWS, Axis, QuickSearch
from widemargin.model_selection.scales import Round, in_memory, scale_rows, scaled, training_fold
from widemargin.model_selection.space import Space
from widemargin.model_selection.study import Study
from widemargin.model_selection.warps import next_warp, unwarped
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


@dataclass
class Model:
    """A kernel and the scales of each fold, with the scores of the parameters that were tried.

    `rounds` lists what led to the scales, and is empty if the features are as they were given.
    `tuning` has all the candidates, on some of the folds; `grid` has the best one on every fold.
    `warps` has each fold's warp after `warp_rounds` rounds, if there were any.
    """

    kernel: Any
    scales: list[np.ndarray]
    rounds: list[Round]
    axes: list[Axis]
    tuning: Grid
    grid: Grid
    warps: list[Warped] = field(default_factory=list)
    warp_rounds: int = 0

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
        self.size = scale_rows(space.deadline.remaining())
        self.unscaled = [in_memory(study) for study in space.studies(self.size)]
        self.studies = _one_for_each_split(self.unscaled)
        self.folds = [training_fold(study) for study in self.studies]
        self.template = space.search._template().set_params(tol=space.tol)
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
            return self.folds[index].next_scales(self.template, parameters, scales)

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
        studies = _scaled(self.studies, scales, []) if rounds else self.unscaled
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

    def warp(self, last: Model) -> Model | None:
        """Return the model after one more round of warping, with its parameters as they are.

        Return None if it scores no better, or if the time ran out.
        """
        best = last.best
        estimator = last.grid.configure(best)
        kernel = resolve_kernel(estimator, best.gamma)

        def learn(index: int) -> Warped:
            fold, scales = self.folds[index], last.scales[index]
            warp = last.warps[index] if last.warps else unwarped(fold, kernel, scales)
            return (
                warp if self.space.deadline.expired() else next_warp(fold, estimator, warp, scales)
            )

        grid = self.space.grid(last.kernel, self.studies)
        warps: list[Warped] = []
        scores = last.grid.scores[best][:0]
        # Most tables gain nothing by a warp, and half of the folds are enough to show that.
        for half in np.array_split(np.arange(len(self.folds)), min(2, len(self.folds))):
            warps += parallel_map(learn, half.tolist())
            studies = [scaled(self.studies[i], last.scales[i], warps[i]) for i in half]
            part = self.space.grid(last.kernel, studies)
            part.complete([best], (self._done(),) * 2)
            if not part.scores:
                return None
            scores = np.concatenate([scores, part.scores[best]])
            gains = scores - last.grid.scores[best][: len(scores)]
            if not gains[:, 0, grid.metric].mean() > 0:
                return None
        grid.scores[best] = scores
        return replace(last, grid=grid, warps=warps, warp_rounds=last.warp_rounds + 1)

    def on_more_rows(self, model: Model) -> list[Model]:
        """Refine the parameters on a larger subsample, if there is one. The scales stay."""
        if self.space.inputs.weighed.sum() < 2 * self.size or self.space.deadline.expired():
            return []
        studies = _one_for_each_split(self.space.studies(MOST_ROWS))
        kept = slice(-_enough(studies, VALIDATION_ROWS), None)
        studies = [in_memory(study) for study in studies[kept]]
        studies = _scaled(studies, model.scales[kept], model.warps[kept])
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


def _scaled(studies: list[Study], scales: list[np.ndarray], warps: list[Warped]) -> list[Study]:
    return [scaled(*each) for each in zip_longest(studies, scales, warps)]
