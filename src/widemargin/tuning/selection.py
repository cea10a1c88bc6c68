"""Choose the scales of the features and the kernel by validation.

1. Tune an RBF model on the features as they are.
2. Learn scales from its gradient, tune it again on the scaled features, and repeat while that pays.
3. On the best scales, tune the Laplacian kernel, which can follow sharp thresholds, and then its
   sum with the RBF kernel, which does about as well as the mean of the two models.
4. Take the simplest of all these whose score is within noise of the best.

Each fold learns its own scales from its training rows, so no score comes from a row that set them.
The final scales come from the same rounds on all the rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin.kernels import RBF, Laplacian
from widemargin.runtime import parallel_map
from widemargin.tuning.grid import Candidate, Grid
from widemargin.tuning.pattern_search import MOST_ROWS, Axis, QuickSearch
from widemargin.tuning.scales import SCALE_ROWS, Fold, Round, in_memory, scaled, training_fold
from widemargin.tuning.space import Space
from widemargin.tuning.study import Study

# Each fold and each saved model holds a scale for every feature, even of a sparse matrix.
MOST_FEATURES = 1_000_000
# Even where a few features hide among many, the scales have settled after this many rounds.
MOST_ROUNDS = 5
# A simpler model wins unless another is ahead by this many standard errors of their difference.
NOISE = 0.5
# Very similar models differ by a steady trifle, so the standard error counts as at least this share
# of the standard deviation of the folds' scores.
LEAST_ERROR = 0.05
# A round that gains this many standard errors has changed the problem, so the next is retuned.
CLEAR_GAIN = 2.0
# The Laplacian kernel is usually best when wide, with a large C, where it is nearly additive. Its
# search starts this many powers of two from the units of gamma and of C.
LAPLACIAN_START = -2, 3
# This many validation rows tell neighbouring parameters apart, so further folds are left out of
# that. Models are compared on every fold.
TUNING_ROWS = 900
# On large data, the chosen model's last, small steps are judged on this many.
VALIDATION_ROWS = 4000
# Each model takes this share of the progress bar, which leaves some for the larger subsample.
BAR_SHARE = 0.1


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


class Selection:
    """The models of one search, tried from the simplest on, until the time is up."""

    def __init__(self, space: Space) -> None:
        self.space = space
        if space.inputs.n_features > MOST_FEATURES:
            raise ValueError(
                f"Scales and kernels are chosen for at most {MOST_FEATURES:,} features, but X has "
                f"{space.inputs.n_features:,}."
            )
        self.studies = _one_for_each_split([in_memory(s) for s in space.studies(SCALE_ROWS)])
        self.folds = [training_fold(study) for study in self.studies]
        self.template = space.search._template().set_params(tol=space.tol)
        self.models: list[Model] = []

    def run(self) -> list[Model]:
        """Return the chosen model on each size of subsample, or nothing if no time was left."""
        search, kernel = self.space.search, self.space.kernel
        plain = self._tune(kernel, [np.ones(fold.X.shape[1]) for fold in self.folds], [])
        if plain is None:
            return []
        best = self._learn_scales(plain) if search.learn_scales else plain
        if search.kernel == "auto":
            self._try_other_kernels(best)
        elif kernel != "rbf" and best.rounds:
            self._tune(kernel, best.scales, best.rounds)
        allowed = [m for m in self.models if search.kernel == "auto" or m.kernel == kernel]
        leader = _leader(allowed)
        chosen = next(model for model in allowed if not _is_ahead(leader.grid, model.grid))
        return [chosen, *self._on_more_rows(chosen)]

    def final_scales(self, rounds: list[Round], whole: Fold) -> tuple[np.ndarray, np.ndarray]:
        """Repeat the rounds on all the rows; return the scales, and each feature's relevance."""
        scales = telling = whole.follow(self.template, rounds)
        last = [m for m in self.models if m.kernel == "rbf" and m.rounds == rounds]
        if last and not any(rounds) and not self.space.watch.expired():
            # Validation refused the gradient's scales, but they still tell which features matter.
            telling = whole.next_scales(self.template, last[0].best.parameters(), scales)
        return scales, whole.shares(telling)

    def _learn_scales(self, plain: Model) -> Model:
        """Return the RBF model of the best round."""
        first = plain if plain.kernel == "rbf" else self._tune("rbf", plain.scales, [])
        if first is None:
            return plain
        if any(fold.has_dwarfed_features for fold in self.folds):
            even = self._tune("rbf", self._next_scales(first, None), [None])
            first = even if even and _is_ahead(even.grid, first.grid) else first
        tried = [first]
        while len(tried) <= MOST_ROUNDS and not self.space.watch.expired():
            last = tried[-1]
            parameters = last.best.parameters()
            scales = self._next_scales(last, parameters)
            rounds = [*last.rounds, parameters]
            # After a round that gained little, the next must pay before it is worth tuning.
            promising = len(tried) == 1 or _is_ahead(last.grid, tried[-2].grid, CLEAR_GAIN)
            rival = None if promising else _leader(tried)
            axes = self.space.axes("rbf", scaled(self.studies[0], scales[0]))
            model = self._tune("rbf", scales, rounds, axes, last.best, rival)
            if model is None:
                break
            tried.append(model)
            if len(tried) > 2 and not _is_ahead(model.grid, _leader(tried[:-1]).grid):
                break
        return _leader(tried)

    def _next_scales(self, last: Model, parameters: Round) -> list[np.ndarray]:
        def learn(index: int) -> np.ndarray:
            scales = last.scales[index]
            if self.space.watch.expired():
                return scales
            return self.folds[index].next_scales(self.template, parameters, scales)

        return parallel_map(learn, range(len(self.folds)))

    def _try_other_kernels(self, rbf: Model) -> None:
        scales, rounds = rbf.scales, rbf.rounds
        axes = self.space.axes(Laplacian(), scaled(self.studies[0], scales[0]))
        gamma, C = (axis.at(power) for axis, power in zip(axes, LAPLACIAN_START, strict=False))
        start = rbf.best._replace(gamma=gamma, C=C)
        laplacian = self._tune(Laplacian(), scales, rounds, axes, start)
        if laplacian is None:
            return
        # C times a kernel acts as a prior on the function, and this is the mean of the two priors.
        smooth, sharp = rbf.best, laplacian.best
        share = smooth.C / (smooth.C + sharp.C)
        kernel = share * RBF(smooth.gamma) + (1 - share) * Laplacian(sharp.gamma)
        better = _leader([rbf, laplacian]).best
        Cs = axes[1].near((smooth.C + sharp.C) / 2, 1)
        fixed = [Axis([smooth.gamma]), Axis(Cs), Axis([better.minus_epsilon])]
        self._tune(kernel, scales, rounds, fixed)

    def _tune(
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
        if self.space.watch.expired():
            return None
        studies = _scaled(self.studies, scales)
        axes = axes or self.space.axes(kernel, studies[0])
        grid = self.space.grid(kernel, studies)
        some = studies[_enough(studies, TUNING_ROWS)]
        tuning = self.space.grid(kernel, some) if len(some) < len(studies) else grid
        done = min(BAR_SHARE * len(self.models), 1 - 2 * BAR_SHARE)
        if rival and start:
            grid.complete([start], (done, done))
            if not (grid.scores and _is_ahead(grid, rival.grid)):
                return None
            tuning.scores[start] = grid.scores[start][-len(some) :]
            tuning.effort = grid.effort * len(some) / len(studies)
        QuickSearch(tuning, axes, done, BAR_SHARE).run(
            start, scout=kernel == "rbf" and sum(map(bool, rounds)) == 1
        )
        if tuning.scores:
            grid.complete([tuning.best()], (done + BAR_SHARE,) * 2)
        if not grid.scores:
            return None
        # Only the scores are needed from here on, so the scaled copies of the rows can go.
        tuning, grid = (replace(each, studies=self.studies) for each in (tuning, grid))
        self.models.append(Model(kernel, scales, rounds, axes, tuning, grid))
        return self.models[-1]

    def _on_more_rows(self, model: Model) -> list[Model]:
        """Refine the parameters on a larger subsample, if there is one. The scales stay."""
        if self.space.inputs.weighed.sum() < 2 * SCALE_ROWS or self.space.watch.expired():
            return []
        studies = _one_for_each_split(self.space.studies(MOST_ROWS))
        kept = _enough(studies, VALIDATION_ROWS)
        studies = _scaled([in_memory(study) for study in studies[kept]], model.scales[kept])
        grid = self.space.grid(model.kernel, studies)
        axes = self.space.axes(model.kernel, studies[0])
        QuickSearch(grid, axes, 1 - BAR_SHARE, BAR_SHARE).refine(model.best)
        return [replace(model, axes=axes, tuning=grid, grid=grid)] if grid.scores else []


def _enough(studies: list[Study], n_rows: int) -> slice:
    """Return the last of the studies, as many as validate on `n_rows`.

    The last are taken because, in time order, they have the most rows to train on.
    """
    validated = np.cumsum([len(study.splits[0][1]) for study in reversed(studies)])
    return slice(-1 - int(np.searchsorted(validated, n_rows)), None)


def _is_ahead(grid: Grid, other: Grid, errors: float = NOISE) -> bool:
    """Whether one grid's best is ahead of another's by so many standard errors over the folds."""
    ours, theirs = (each.scores[each.best()][:, 0, each.metric] for each in (grid, other))
    gains = ours - theirs
    error = gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else 0.0
    error = max(error, LEAST_ERROR * theirs.std())
    return bool(gains.mean() > errors * error)


def _leader(models: list[Model]) -> Model:
    return max(models, key=lambda model: model.grid.mean(model.best))


def _one_for_each_split(studies: list[Study]) -> list[Study]:
    return [replace(study, splits=[split]) for study in studies for split in study.splits]


def _scaled(studies: list[Study], scales: list[np.ndarray]) -> list[Study]:
    return [scaled(*pair) for pair in zip(studies, scales, strict=True)]
