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
from widemargin.tuning.grid import Cell, Grid
from widemargin.tuning.pattern_search import MOST_ROWS, Axis, QuickSearch
from widemargin.tuning.scales import Fold, in_memory, scaled
from widemargin.tuning.space import Space
from widemargin.tuning.study import Study

# Scales and kernels are compared on at most this many rows, since there are many to compare.
SCALE_ROWS = 5000
# The first round may only begin to uncover a few features among many, so a second always follows.
LEAST_ROUNDS = 2
MOST_ROUNDS = 5
# A simpler model wins unless another is ahead by this many standard errors of their difference.
NOISE = 0.5
# The Laplacian kernel is usually best when wide, with a large C, where it is nearly additive. Its
# search starts this many powers of two from the units of gamma and of C.
LAPLACIAN_START = -2, 3
# This many validation rows tell neighbouring parameters apart, so further folds are left out of
# that. Models are compared on every fold.
TUNING_ROWS = 900
# The chosen model's last, small steps are judged on this many.
VALIDATION_ROWS = 4000
# Each model takes this share of the progress bar, which leaves some for the larger subsample.
BAR_SHARE = 0.1


@dataclass
class Model:
    """A kernel and the scales of each fold, with the scores of the parameters that were tried.

    `steps` lists what led to the scales: None for equal ranges, and otherwise the RBF
    estimator whose gradient was taken.
    """

    kernel: Any
    scales: list[np.ndarray]
    steps: list[Any]
    axes: list[Axis]
    grid: Grid

    @property
    def best(self) -> Cell:
        return self.grid.best()

    @property
    def scores(self) -> np.ndarray:
        """The best candidate's score on each fold."""
        return self.grid.scores[self.best][:, 0, self.grid.metric]

    def beats(self, other: Model) -> bool:
        """Whether this model is ahead by more than the noise between the folds."""
        gains = self.scores - other.scores
        error = gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else 0.0
        return bool(gains.mean() > NOISE * error)


class Selection:
    """The models of one search, tried from the simplest on, until the time is up."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.n_rows = SCALE_ROWS
        self.studies = [in_memory(study) for study in space.studies(SCALE_ROWS)]
        self.folds = [Fold(study) for study in _one_for_each_split(self.studies)]
        self.ones = [np.ones(fold.X.shape[1]) for fold in self.folds]
        self.models: list[Model] = []

    def run(self) -> list[Model]:
        """Return the chosen model on each size of subsample, or nothing if no time was left."""
        search, kernel = self.space.search, self.space.kernel
        plain = self._tune(kernel, self.ones, [])
        if plain is None:
            return []
        best = self._learn_scales(plain) if search.learn_scales else plain
        if search.kernel == "auto":
            self._try_other_kernels(best)
        elif kernel != "rbf" and best.steps:
            self._tune(kernel, best.scales, best.steps)
        allowed = [m for m in self.models if search.kernel == "auto" or m.kernel == kernel]
        leader = _leader(allowed)
        chosen = next(model for model in allowed if not leader.beats(model))
        return self._refined(chosen)

    def final_scales(self, steps: list[Any], whole: Fold) -> tuple[np.ndarray, np.ndarray]:
        """Take the steps on all the rows; return the scales, and each feature's relevance."""
        scales = np.ones(whole.X.shape[1])
        for step in steps:
            scales = whole.equal_ranges() if step is None else whole.next_scales(step, scales)
        if any(step is not None for step in steps):
            return scales, whole.shares(scales)
        # Validation refused the gradient's scales, but they still tell which features matter.
        first = next((m for m in self.models if m.kernel == "rbf" and m.steps == steps), None)
        if first is None or self.space.watch.expired():
            return scales, whole.shares(scales)
        return scales, whole.shares(whole.next_scales(first.grid.configure(first.best), scales))

    def _learn_scales(self, plain: Model) -> Model:
        """Return the RBF model of the best round."""
        current = plain if plain.kernel == "rbf" else self._tune("rbf", plain.scales, [])
        if current is None:
            return plain
        if any(fold.has_dwarfed_features for fold in self.folds):
            even = self._tune("rbf", [fold.equal_ranges() for fold in self.folds], [None])
            current = even if even and even.beats(current) else current
        rounds = [current]
        while len(rounds) <= MOST_ROUNDS and (following := self._next_round(rounds[-1])):
            paid = following.beats(_leader(rounds))
            rounds.append(following)
            if not paid and len(rounds) > LEAST_ROUNDS:
                break
        return _leader(rounds)

    def _next_round(self, last: Model) -> Model | None:
        watch = self.space.watch
        if (left := watch.left()) <= 0:
            return None
        estimator = last.grid.configure(last.best)
        limited = last.grid.configure(last.best).set_params(max_time=min(left, 1e9))

        def learn(index: int) -> np.ndarray:
            return self.folds[index].next_scales(limited, last.scales[index])

        scales = parallel_map(learn, range(len(self.folds)))
        return self._tune("rbf", scales, [*last.steps, estimator], last.axes, last.best)

    def _try_other_kernels(self, rbf: Model) -> None:
        scales, steps = rbf.scales, rbf.steps
        axes = self.space.axes(Laplacian(), scaled(self.folds[0].study, scales[0]))
        gamma, C = (axis.at(power) for axis, power in zip(axes, LAPLACIAN_START, strict=False))
        start = rbf.best._replace(gamma=gamma, C=C)
        laplacian = self._tune(Laplacian(), scales, steps, axes, start)
        if laplacian is None:
            return
        # C times a kernel acts as a prior on the function, and this is the mean of the two priors.
        smooth, sharp = rbf.best, laplacian.best
        share = smooth.C / (smooth.C + sharp.C)
        kernel = share * RBF(smooth.gamma) + (1 - share) * Laplacian(sharp.gamma)
        better = _leader([rbf, laplacian]).best
        Cs = axes[1].near((smooth.C + sharp.C) / 2, 1)
        fixed = [Axis([smooth.gamma]), Axis(Cs), Axis([better.minus_epsilon])]
        self._tune(kernel, scales, steps, fixed)

    def _tune(
        self,
        kernel: Any,
        scales: list[np.ndarray],
        steps: list[Any],
        axes: list[Axis] | None = None,
        start: Cell | None = None,
    ) -> Model | None:
        """Search the parameters of one more model. Return None if the time ran out first."""
        if self.space.watch.expired():
            return None
        studies = _scaled(self.studies, scales)
        axes = axes or self.space.axes(kernel, studies[0])
        tuning = studies[_enough(studies, TUNING_ROWS)]
        grid = self.space.grid(kernel, tuning)
        done = min(BAR_SHARE * len(self.models), 1 - 2 * BAR_SHARE)
        QuickSearch(grid, axes, done, BAR_SHARE).run(start)
        if grid.scores and len(tuning) < len(studies):
            best = grid.best()
            grid = self.space.grid(kernel, studies)
            grid.complete([best], (done + BAR_SHARE,) * 2)
        if not grid.scores:
            return None
        self.models.append(Model(kernel, scales, steps, axes, grid))
        return self.models[-1]

    def _refined(self, model: Model) -> list[Model]:
        """Refine the parameters in small steps, on more rows if there are many. The scales stay."""
        stages = [model]
        if self.space.inputs.weighed.sum() >= 2 * SCALE_ROWS and not self.space.watch.expired():
            studies = _one_for_each_split(self.space.studies(MOST_ROWS))
            kept = _enough(studies, VALIDATION_ROWS)
            studies = _scaled([in_memory(study) for study in studies[kept]], model.scales[kept])
            stages.append(replace(model, grid=self.space.grid(model.kernel, studies)))
        grid = stages[-1].grid
        axes = self.space.axes(model.kernel, grid.studies[0])
        QuickSearch(grid, axes, 1 - BAR_SHARE, BAR_SHARE).refine(model.best)
        return [stage for stage in stages if stage.grid.scores]


def _enough(studies: list[Study], n_rows: int) -> slice:
    """Return the last of the studies, as many as validate on `n_rows`.

    The last are taken because, in time order, they have the most rows to train on.
    """
    validated = np.cumsum([len(study.splits[0][1]) for study in reversed(studies)])
    return slice(-1 - int(np.searchsorted(validated, n_rows)), None)


def _leader(models: list[Model]) -> Model:
    return max(models, key=lambda model: model.grid.mean(model.best))


def _one_for_each_split(studies: list[Study]) -> list[Study]:
    return [replace(study, splits=[split]) for study in studies for split in study.splits]


def _scaled(studies: list[Study], scales: list[np.ndarray]) -> list[Study]:
    return [scaled(*pair) for pair in zip(_one_for_each_split(studies), scales, strict=True)]
