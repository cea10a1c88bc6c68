"""Choose the scales of the features and the kernel by validation.

1. Tune an RBF model on the features as they are.
2. Learn scales from its gradient, tune it again on the scaled features, and repeat while that pays.
3. On the best scales, tune the Laplacian kernel, which can follow sharp thresholds. Then try its
   sums with the RBF kernel, which do about as well as a mean of the two models.
4. Take the simplest of all these whose score is within noise of the best.

Each fold learns its own scales from its training rows, so no score comes from a row that set them.
The final scales come from the same rounds on all the rows.
"""

from __future__ import annotations

import numpy as np

from widemargin.kernels import RBF, Laplacian
from widemargin.model_selection.grid import Candidate
from widemargin.model_selection.pattern_search import Axis
from widemargin.model_selection.scales import Round, ScaleLearner
from widemargin.model_selection.space import Space
from widemargin.model_selection.trials import Model, Trials, leader

# Each fold and each saved model holds a scale for every feature, even of a sparse matrix.
MOST_FEATURES = 1_000_000
# Even where a few features hide among many, the scales have settled after this many rounds.
MOST_ROUNDS = 5
# A round that gains this many standard errors has changed the problem, so the next is retuned.
CLEAR_GAIN = 2.0
# The Laplacian kernel is usually best when wide, with a large C, where it is nearly additive. Its
# search starts this many powers of two from the units of gamma and of C.
LAPLACIAN_START = -2, 3
# C times a kernel acts as a prior on the function, so a sum of the two tuned kernels has a part of
# each one's C. These are the factors of the two Cs, and one by which the gammas move apart: an even
# mixture, a smooth function with a trace of steps, and a broad trend with local detail.
MIXTURES = (1 / 2, 1 / 2, 1), (1, 1 / 6, 1), (2, 1 / 8, 4)
# In the end, a simpler model wins unless another is ahead by this many standard errors. On real
# tables, twice as many lost accuracy and none gained no more.
SIMPLER_WITHIN = 0.25


class Selection:
    """The models of one search, tried from the simplest on, until the time is up."""

    def __init__(self, space: Space) -> None:
        self.space = space
        if space.inputs.n_features > MOST_FEATURES:
            raise ValueError(
                f"Scales and kernels are chosen for at most {MOST_FEATURES:,} features, but X has "
                f"{space.inputs.n_features:,}."
            )
        self.trials = Trials(space)

    def run(self) -> list[Model]:
        """Return the chosen model on each size of subsample, or nothing if no time was left."""
        search, kernel, trials = self.space.search, self.space.kernel, self.trials
        plain = trials.tune(kernel, [np.ones(fold.X.shape[1]) for fold in trials.folds], [])
        if plain is None:
            return []
        rbf = self._learn_scales(plain) if search.learn_scales else plain
        if search.kernel == "auto":
            self._try_other_kernels(rbf)
        elif kernel != "rbf" and rbf.rounds:
            trials.tune(kernel, rbf.scales, rbf.rounds)
        allowed = [m for m in trials.models if search.kernel == "auto" or m.kernel == kernel]
        best = leader(allowed)
        chosen = next(model for model in allowed if not best.is_ahead(model, SIMPLER_WITHIN))
        return [chosen, *trials.on_more_rows(chosen)]

    def final_scales(
        self, rounds: list[Round], whole: ScaleLearner
    ) -> tuple[np.ndarray, np.ndarray]:
        """Repeat the rounds on all the rows; return the scales, and each feature's relevance."""
        scales = whole.replay(rounds)
        if any(rounds):
            return scales, whole.relevance(scales)
        # No gradient has set the scales, so the relevance takes one more fit, even if time is up.
        tuned = [m.best for m in self.trials.models if m.kernel == "rbf" and m.rounds == rounds]
        axes = self.trials.axes("rbf", [np.ones(self.trials.folds[0].X.shape[1])])
        middle = Candidate(*(axis.first[len(axis.first) // 2] for axis in axes))
        slopes = whole.slopes((tuned[0] if tuned else middle).parameters(), scales)
        return scales, whole.relevance(slopes)

    def _learn_scales(self, plain: Model) -> Model:
        """Return the RBF model of the best round."""
        trials = self.trials
        first = plain if plain.kernel == "rbf" else trials.tune("rbf", plain.scales, [])
        if first is None:
            return plain
        if any(fold.has_negligible_features for fold in trials.folds):
            even = trials.tune("rbf", trials.next_scales(first, None), [None])
            first = even if even and even.is_ahead(first) else first
        tried = [first]
        while len(tried) <= MOST_ROUNDS and not self.space.deadline.expired():
            last = tried[-1]
            parameters = last.best.parameters()
            scales = trials.next_scales(last, parameters)
            # After a round that gained little, the next must pay before it is worth tuning.
            promising = len(tried) == 1 or last.is_ahead(tried[-2], CLEAR_GAIN)
            rival = None if promising else leader(tried)
            rounds = [*last.rounds, parameters]
            model = trials.tune("rbf", scales, rounds, start=last.best, rival=rival)
            if model is None:
                break
            tried.append(model)
            if len(tried) > 2 and not model.is_ahead(leader(tried[:-1])):
                break
        return leader(tried)

    def _try_other_kernels(self, rbf: Model) -> None:
        scales, rounds, trials = rbf.scales, rbf.rounds, self.trials
        if self.space.deadline.expired():
            return
        axes = trials.axes(Laplacian(), scales)
        gamma, C = (axis.at(power) for axis, power in zip(axes, LAPLACIAN_START, strict=False))
        start = rbf.best._replace(gamma=gamma, C=C)
        laplacian = trials.tune(Laplacian(), scales, rounds, axes, start)
        if laplacian is None:
            return
        smooth, sharp = rbf.best, laplacian.best
        epsilons = Axis([leader([rbf, laplacian]).best.minus_epsilon])
        for smooth_factor, sharp_factor, spread in MIXTURES:
            smooth_C, sharp_C = smooth_factor * smooth.C, sharp_factor * sharp.C
            share, gamma = smooth_C / (smooth_C + sharp_C), smooth.gamma / spread
            kernel = share * RBF(gamma) + (1 - share) * Laplacian(sharp.gamma * spread)
            Cs = Axis([smooth_C + sharp_C]) if self.space.search.Cs is None else axes[1]
            trials.tune(kernel, scales, rounds, [Axis([gamma]), Cs, epsilons])
