"""The search for the parameters, the feature scales and the kernel. Start at `Search.run`.

1. Tune the given kernel by a pattern search (Hooke and Jeeves, 1961) on powers of two, or score
   the user's grid. Large data is subsampled first.
2. If asked to, learn feature scales from an RBF model's gradient, tune it again on the scaled
   features, and repeat while that pays. Each fold learns its own, so nothing leaks into a score.
3. If asked to, tune the Laplacian kernel on the best scales, since it can follow sharp thresholds.
   Then try its sums with the RBF kernel, which do about as well as a mean of the two models.
4. Choose the simplest of these models whose score is within noise of the best.
5. Refine its parameters on larger subsamples. There, a gain must also be worth its cost.

`ScoreTable` compares the candidates of one model, and `choose` selects among the tuned models.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from widemargin.arrays import has_unit_rows, is_dense
from widemargin.engines import LocalData
from widemargin.kernels import RBF, Laplacian, Sum
from widemargin.model_selection.datasets import FoldData, all_splits, last_folds, one_for_each_fold
from widemargin.model_selection.evaluation import Candidate, Evaluation, Evaluator
from widemargin.model_selection.scales import Round, ScaleLearner
from widemargin.model_selection.space import Axes, Axis, ParameterSpace
from widemargin.runtime import clock, parallel_map
from widemargin.solver.sampling import Subsampler, subsample_sizes

# ---- Comparing scores

# Scores that differ by less than this fraction are equal but for the order of a sum.
TIE = 1e-12
# A pattern search stops at a gain under this fraction of the folds' standard deviation.
MIN_GAIN = 0.1
# One model beats another if it is ahead by this many standard errors of their difference.
NOISE = 0.5
# Very similar models differ by a tiny, steady amount. So the standard error counts as at least this
# fraction of the folds' standard deviation.
MIN_STANDARD_ERROR = 0.05
# In the end, a simpler model wins unless another is ahead by this many standard errors. On the
# accuracy benchmark, 0.5 lost accuracy and 0 gained nothing.
SIMPLER_WITHIN = 0.25
# On large data, a model that takes about twice as long to fit must be ahead by this fraction of the
# standard deviation of a fold's score. A sum of two kernels is one, and so is half the epsilon.
CHEAPER_WITHIN = 0.25

# ---- The pattern search. Effort is the solver's estimate of its work, in nanoseconds.

# A solve is given up once it has taken this many times the average effort. Such slow solves belong
# to a C far above the best.
MAX_RELATIVE_EFFORT = 4
# No solve is given up within this effort, since that would save too little.
MIN_EFFORT = 5e7
# The first solves may take this much more for each pair of rows, several times the usual effort.
EFFORT_PER_PAIR = 30
# Under a deadline, the solves that must all be finished first get this effort each.
FIRST_PASS_EFFORT = 2e8
# Each further pass over candidates that were given up allows this many times the effort.
EFFORT_GROWTH = 4
# With steps of a factor of 4, this many moves cross the whole range of C.
MAX_MOVES = 12
# A search on more rows starts near its best candidate, so it needs few moves.
MAX_REFINING_MOVES = 3
# A second peak is sought at this power of two of C, where solves are quick yet models not constant.
SECOND_PEAK_C_POWER = 2

# ---- Subsamples

# Up to this many rows, the whole search is quick enough on all of them.
MAX_FIRST_ROWS = 5000
# On larger data, a search of the parameters alone starts on this many.
SUBSAMPLE_ROWS = 2000
# More rows than this hardly move the best candidate, and the refit uses all of them anyway.
MAX_ROWS = 25_000
# Under a time limit, all the rounds of scales on few rows do better than the first on many. One
# second is enough for about this many rows, and the minimum still tells which features matter.
ROWS_PER_SECOND = 700
MIN_ROWS = 500
# When models are compared, each is tuned on only as many folds as it needs to reach this many
# validation rows, and on at most so many. The comparison itself uses every fold.
TUNING_ROWS = 900
MAX_TUNING_FOLDS = 5
# The chosen one is then refined on as many folds as it needs to reach this many validation rows:
# one fold of 20,000 rows, even if it comes out a little short.
REFINING_ROWS = 3600

# ---- Scales and kernels

# Narrower rows of unit length are more likely to be normalised measurements than embeddings.
MIN_EMBEDDING_WIDTH = 64
# Even where a few features hide among many, the scales have settled after this many rounds.
MAX_ROUNDS = 5
# A round that gains this many standard errors has changed the problem, so the next is retuned.
CLEAR_GAIN = 2.0
# The Laplacian kernel is usually best when wide, with a large C, where it is nearly additive. Its
# search starts at these powers of two of gamma and of C.
LAPLACIAN_START = -2, 3
# C times a kernel acts as a prior on the function, so a sum of the two tuned kernels has a part of
# each one's C. These are the factors of the two Cs, and one by which the gammas move apart: an even
# mixture, a smooth function with small steps, and a broad trend with local detail.
MIXTURES = (1 / 2, 1 / 2, 1), (1, 1 / 6, 1), (2, 1 / 8, 4)

# The progress bar cannot know the number of candidates to come. It is half full after this many,
# or after the second number if models are compared.
HALFWAY_CANDIDATES = 12, 40


class ScoreTable:
    """The candidates that have been evaluated on one set of folds.

    `scorer` is the position of the score that decides, and `n_rows` the size of the data set. Only
    the best candidate is sure to keep its out-of-fold decision values.

    One fold cannot show the standard deviation of its score, so `noise` may give a lower bound on
    that. Each doubling of epsilon counts as a gain of `epsilon_bonus`, as it saves support vectors.
    """

    def __init__(
        self, scorer: int, n_rows: int, noise: float = 0.0, epsilon_bonus: float = 0.0
    ) -> None:
        self.scorer = scorer
        self.n_rows = n_rows
        self.noise = noise
        self.epsilon_bonus = epsilon_bonus
        self.evaluations: dict[Candidate, Evaluation] = {}
        self.effort = 0.0
        self.seconds = 0.0  # It only tells the user how long fits take, and decides nothing.
        self._means: dict[Candidate, float] = {}
        # These tie for the top, smoothest first. Each scores more than the ones before it, so the
        # best is among them whatever is added later, and in whatever order.
        self._contenders: list[Candidate] = []

    def __len__(self) -> int:
        return len(self.evaluations)

    def add(self, candidate: Candidate, evaluation: Evaluation) -> None:
        self.evaluations[candidate] = evaluation
        mean = float(self.fold_scores(candidate).mean())
        mean += self.epsilon_bonus * math.log2(candidate.epsilon or 1)
        self._means[candidate] = -math.inf if math.isnan(mean) else mean
        rivals = [*self._contenders, candidate]
        top = max(self._means[each] for each in rivals)
        self._contenders = []
        for each in sorted(rivals, key=lambda each: (each.gamma, each.C, -(each.epsilon or 0))):
            is_ahead = all(self._means[each] > self._means[other] for other in self._contenders)
            if is_ahead and self._means[each] >= top - TIE * abs(top):
                self._contenders.append(each)
            else:
                self.evaluations[each].out_of_fold = None

    @property
    def best(self) -> Candidate:
        """The candidate with the highest mean score.

        A tie goes to the smoothest model: the smaller gamma, the smaller C, the larger epsilon.
        """
        return self._contenders[0]

    @property
    def best_score(self) -> float:
        mean = float(self.fold_scores(self.best).mean())
        return -math.inf if math.isnan(mean) else mean

    @property
    def n_solves(self) -> int:
        return len(self) * len(self.fold_scores(self.best))

    def fold_scores(self, candidate: Candidate) -> np.ndarray:
        return self.evaluations[candidate].scores[:, 0, self.scorer]

    def has_improved_on(self, candidate: Candidate) -> bool:
        """Whether the best candidate is far enough ahead of this one for a search to go on."""
        noise = max(self.fold_scores(self.best).std(), self.noise)
        min_gain = max(MIN_GAIN * noise, TIE * abs(self.best_score))
        return bool(self._means[self.best] > self._means[candidate] + min_gain)

    def beats(self, other: ScoreTable, standard_errors: float = NOISE) -> bool:
        """Whether the best candidate is ahead of another table's, which has the same folds."""
        theirs = other.fold_scores(other.best)
        gains = self.fold_scores(self.best) - theirs
        error = gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else 0.0
        return bool(gains.mean() > standard_errors * max(error, MIN_STANDARD_ERROR * theirs.std()))


@dataclass
class PatternSearch:
    """Fills a table with the candidates of one kernel. `on_score` is called after each."""

    evaluator: Evaluator
    axes: Axes
    table: ScoreTable
    on_score: Callable[[ScoreTable], None]
    _tried: set[Candidate] = field(default_factory=set)

    def score_all(self, candidates: Sequence[Candidate]) -> None:
        """Score every candidate. Under a deadline, the slow ones wait for the quicker ones."""
        deadline = self.evaluator.settings.deadline
        max_effort = FIRST_PASS_EFFORT if deadline.end < math.inf else math.inf
        self._tried.update(candidates)
        while not deadline.expired():
            if not (left := [each for each in candidates if each not in self.table.evaluations]):
                break
            self._score(left, max_effort)
            max_effort *= EFFORT_GROWTH

    def score_first_values(self) -> None:
        """Score every combination of the axes' first values, except for very slow ones."""
        max_effort = MIN_EFFORT + EFFORT_PER_PAIR * self.table.n_rows**2
        while not self.table and not self.evaluator.settings.deadline.expired():
            self._score(first_candidates(self.axes), max_effort)
            max_effort *= EFFORT_GROWTH

    def seek_second_peak(self, start: Candidate) -> None:
        """Score the first gammas that are more than one move above `start`.

        Once irrelevant features have shrunk, a much finer boundary may pay. Its scores form a
        second peak, which no move from a nearly linear model would find.
        """
        gammas = [gamma for gamma in self.axes.gamma.first if gamma > 4 * start.gamma]
        C = self.axes.C.at(SECOND_PEAK_C_POWER)
        self._score_unless_slow([start._replace(gamma=gamma, C=C) for gamma in gammas])

    def climb(self, step: int, max_moves: int) -> None:
        """Move to the best neighbour, `step` powers of two away, for as long as that pays."""
        for _ in range(max_moves if self.table else 0):
            current = self.table.best
            self._score_unless_slow(self._neighbours(current, step))
            if not self.table.has_improved_on(current):
                break

    def climb_upwards(self, start: Candidate, max_moves: int) -> None:
        """Double one parameter at a time, for as long as that pays. Each solve is costly here.

        More rows support a larger gamma or C, and a larger epsilon is cheaper. The first move is
        scored with `start`, so that the larger C begins from its solution.
        """
        for _ in range(max_moves):
            larger = [
                start._replace(**{name: axis.above(value)})
                for name, axis, value in zip(start._fields, self.axes, start, strict=True)
            ]
            if self.table:
                self._score_unless_slow(larger)
            else:
                self.score_all([start, *larger])
            if not (start in self.table.evaluations and self.table.has_improved_on(start)):
                break
            start = self.table.best

    def _neighbours(self, centre: Candidate, step: int) -> list[Candidate]:
        """Gamma and C move together, since one makes up for the other. Epsilon moves alone."""
        gammas, Cs, epsilons = (
            axis.near(value, step) for axis, value in zip(self.axes, centre, strict=True)
        )
        near = [centre._replace(gamma=gamma, C=C) for gamma, C in product(gammas, Cs)]
        if self.axes.gamma.unit and self.axes.C.unit:
            # The scores have a ridge along which gamma falls as C rises. Skip the steps across it,
            # except for a small one down, which is quick to solve and leads to a smoother model.
            near = [
                each
                for each in near
                if (each.gamma - centre.gamma) * (each.C - centre.C) <= 0
                or (step == 1 and each.C < centre.C)
            ]
        return near + [centre._replace(epsilon=epsilon) for epsilon in epsilons]

    def _score_unless_slow(self, candidates: list[Candidate]) -> None:
        if self.table and (new := [each for each in candidates if each not in self._tried]):
            typical = self.table.effort / self.table.n_solves
            self._score(new, max(MAX_RELATIVE_EFFORT * typical, MIN_EFFORT))

    def _score(self, candidates: Sequence[Candidate], max_effort: float) -> None:
        def report(candidate: Candidate, evaluation: Evaluation) -> None:
            self.table.add(candidate, evaluation)
            self.on_score(self.table)

        self._tried.update(candidates)
        started = clock()
        self.table.effort += self.evaluator.evaluate(candidates, report, max_effort)
        self.table.seconds += clock() - started


def first_candidates(axes: Axes) -> list[Candidate]:
    """Return every combination of the axes' first values, in GridSearchCV's order."""
    combinations = product(axes.C.first, axes.epsilon.first, axes.gamma.first)
    return [Candidate(gamma, C, epsilon) for C, epsilon, gamma in combinations]


def middle_candidate(axes: Axes) -> Candidate:
    """Return the best guess where there was no time for any score."""
    return Candidate(*(axis.first[len(axis.first) // 2] for axis in axes))


@dataclass
class TunedModel:
    """A kernel and feature scales, with the scores of the parameters that were tried for them.

    Attributes
    ----------
    kernel : str, Kernel or callable
    rounds : list
        The rounds that led to the scales. It is empty if the features are as they were given.
    scales : list of ndarray
        Each fold's scales, if there are rounds.
    tuning : ScoreTable
        All the candidates, perhaps on only some of the folds.
    validation : ScoreTable
        The best of them on all the folds. It is `tuning` itself if that has them all.
    """

    kernel: Any
    rounds: list[Round]
    scales: Sequence[np.ndarray]
    tuning: ScoreTable
    validation: ScoreTable

    @property
    def best(self) -> Candidate:
        return self.validation.best

    def beats(self, other: TunedModel, standard_errors: float = NOISE) -> bool:
        return self.validation.beats(other.validation, standard_errors)


def leader(models: Sequence[TunedModel]) -> TunedModel:
    """Return the model with the best mean score."""
    return max(models, key=lambda model: model.validation.best_score)


def choose(models: Sequence[TunedModel]) -> TunedModel:
    """Return the earliest model, and so the simplest, that is within noise of the best."""
    best = leader(models)
    return next(model for model in models if not best.beats(model, SIMPLER_WITHIN))


def _worth_their_cost(models: list[TunedModel], margin: float) -> list[TunedModel]:
    """Leave out the sums of kernels, unless they are ahead of every single kernel by `margin`."""
    single = leader([each for each in models if not isinstance(each.kernel, Sum)])
    needed = single.validation.best_score + margin
    return [
        each
        for each in models
        if not isinstance(each.kernel, Sum) or each.validation.best_score > needed
    ]


class _OutOfTime(Exception):
    """The deadline passed before a model had a score."""


@dataclass
class Search:
    """One search, which is run once.

    Attributes
    ----------
    evaluator : Evaluator
        It has all the rows and the given kernel. The search derives its others from it.
    scorer : int
        The position of the score that decides.
    space : ParameterSpace
    sampler : Subsampler
    grid : list of Candidate
        The user's whole grid, which is scored on all the rows. It is empty in an automatic search.
    learn_scales, choose_kernel : bool
    """

    evaluator: Evaluator
    scorer: int
    space: ParameterSpace
    sampler: Subsampler
    grid: Sequence[Candidate] = ()
    learn_scales: bool = False
    choose_kernel: bool = False
    _models: list[TunedModel] = field(default_factory=list)
    _n_scored: int = 0

    def run(self) -> list[TunedModel]:
        """Return the chosen model on each size of subsample, as far as the time allowed."""
        kernel = self.space.kernel
        datasets = self._subsample(self.sizes[0])
        with suppress(_OutOfTime):
            has_rivals = self.compares_models and not _is_embedding(datasets[0].data.X)
            model = self._tune(kernel, datasets, finely=not has_rivals)
            if self.learn_scales and has_rivals:
                model = self._learn_scales(model, datasets)
            if self.choose_kernel and has_rivals:
                self._try_other_kernels(model, datasets)
            elif model.rounds and kernel != "rbf":
                self._tune(kernel, datasets, model.rounds, model.scales)
        allowed = [each for each in self._models if self.choose_kernel or each.kernel == kernel]
        if self.choose_kernel and allowed and self.sizes[1:]:
            allowed = _worth_their_cost(allowed, CHEAPER_WITHIN * self._noise(REFINING_ROWS))
        stages = [choose(allowed) if allowed else self._guess(datasets)]
        with suppress(_OutOfTime):
            for size in self.sizes[1:]:
                stages.append(self._refine(stages[-1], size))
        self._show(stages[-1].validation, 1.0)
        return stages

    @property
    def compares_models(self) -> bool:
        """Whether the scales or the kernel are searched, and not only one kernel's parameters."""
        return self.learn_scales or self.choose_kernel

    @cached_property
    def sizes(self) -> list[int]:
        """The size of each stage's subsample."""
        dataset = self.evaluator.datasets[0]
        n_rows = int(dataset.weighted_rows.sum())
        if self.grid:
            return [dataset.n_rows]
        if self.compares_models:
            seconds = self.evaluator.settings.deadline.remaining()
            first = int(np.clip(ROWS_PER_SECOND * seconds, MIN_ROWS, MAX_FIRST_ROWS))
        else:
            first = n_rows if n_rows <= MAX_FIRST_ROWS else SUBSAMPLE_ROWS
        return [first, *subsample_sizes(first, min(n_rows, MAX_ROWS))[1:]]

    def subsample_rows(self, size: int) -> np.ndarray:
        datasets = self.evaluator.datasets
        return datasets[0].subsample_rows(self.sampler, size, all_splits(datasets))

    def final_scales(self, rounds: list[Round], dataset: FoldData) -> tuple[np.ndarray, np.ndarray]:
        """Repeat the rounds on all of a data set. Return the scales and the features' relevance."""
        learner = self._scale_learner(dataset, np.arange(dataset.n_rows))
        scales = learner.replay(rounds)
        if any(rounds):
            return scales, learner.relevance(scales)
        # No gradient has set the scales, so the relevance takes one more fit, even if time is up.
        tuned = [
            each.best for each in self._models if (each.kernel, each.rounds) == ("rbf", rounds)
        ]
        best = tuned[0] if tuned else middle_candidate(self._axes("rbf", dataset.scaled(scales)))
        return scales, learner.relevance(learner.slopes(best.parameters(), scales))

    def _tune(
        self,
        kernel: Any,
        datasets: list[FoldData],
        rounds: Sequence[Round] = (),
        scales: Sequence[np.ndarray] = (),
        *,
        axes: Axes | None = None,
        start: Candidate | None = None,
        rival: TunedModel | None = None,
        finely: bool = False,
    ) -> TunedModel:
        """Search the parameters of one more model, and add it to those to choose from.

        The search moves from `start`, or else from the axes' first values. If the model does not
        beat `rival` at `start`, it is not tuned, and the rival is returned. It moves by factors of
        4, and `finely` adds one move by a factor of 2.
        """
        self._check_time()
        datasets = _scaled(datasets, scales)
        axes = axes or self._axes(kernel, datasets[0])
        tuning = validation = self._pattern_search(kernel, datasets, axes)
        n_folds = len(all_splits(datasets))
        n_tuning = min(_folds_to_reach(TUNING_ROWS, datasets), MAX_TUNING_FOLDS)
        if self.compares_models and n_tuning < n_folds and not axes.is_one_point:
            noise = self._noise(TUNING_ROWS) if n_tuning == 1 else 0.0
            tuning = self._pattern_search(kernel, last_folds(datasets, n_tuning), axes, noise)

        if rival and start:
            validation.score_all([start])
            if not (validation.table and validation.table.beats(rival.validation)):
                return rival
            if tuning is not validation:
                known = validation.table.evaluations[start]
                tuning.table.add(start, Evaluation(known.scores[-n_tuning:], known.converged))
                tuning.table.effort = validation.table.effort * n_tuning / n_folds
        if self.grid:
            tuning.score_all(self.grid)
        elif start:
            tuning.score_all([start])
            if kernel == "rbf" and sum(map(bool, rounds)) == 1:
                tuning.seek_second_peak(start)
        else:
            tuning.score_first_values()
        tuning.climb(step=2, max_moves=MAX_MOVES)  # A given grid has no other neighbours.
        if finely:
            tuning.climb(step=1, max_moves=1)

        if tuning.table:
            validation.score_all([tuning.table.best])
        if not validation.table:
            raise _OutOfTime
        self._models.append(
            TunedModel(kernel, list(rounds), scales, tuning.table, validation.table)
        )
        return self._models[-1]

    def _learn_scales(self, unscaled: TunedModel, datasets: list[FoldData]) -> TunedModel:
        """Return the RBF model of the best round."""
        folds = one_for_each_fold(datasets)
        learners = [self._scale_learner(fold, fold.splits[0][0]) for fold in folds]

        def next_round(last: TunedModel, parameters: Round, **options: Any) -> TunedModel:
            def learn(fold: int) -> np.ndarray:
                self._check_time()
                return learners[fold].next_scales(parameters, (last.scales or ones)[fold])

            scales = parallel_map(learn, range(len(folds)))
            return self._tune("rbf", datasets, [*last.rounds, parameters], scales, **options)

        ones = [np.ones(fold.data.X.shape[1]) for fold in folds]
        tried = [unscaled if unscaled.kernel == "rbf" else self._tune("rbf", datasets)]
        if any(learner.has_negligible_features for learner in learners):
            equal_ranges = next_round(tried[0], None)
            tried = [equal_ranges] if equal_ranges.beats(tried[0]) else tried
        while len(tried) <= MAX_ROUNDS:
            last, best = tried[-1], leader(tried)
            # After a round that gained little, the next must pay before it is worth tuning.
            is_promising = len(tried) == 1 or last.beats(tried[-2], CLEAR_GAIN)
            rival = None if is_promising else best
            tried.append(next_round(last, last.best.parameters(), start=last.best, rival=rival))
            if len(tried) > 2 and not tried[-1].beats(best):
                break
        return leader(tried)

    def _try_other_kernels(self, rbf: TunedModel, datasets: list[FoldData]) -> None:
        tune = partial(self._tune, datasets=datasets, rounds=rbf.rounds, scales=rbf.scales)
        first = datasets[0].scaled(rbf.scales[0]) if rbf.scales else datasets[0]
        axes = self._axes(Laplacian(), first)
        start = Candidate(axes.gamma.at(LAPLACIAN_START[0]), axes.C.at(LAPLACIAN_START[1]))
        laplacian = tune(Laplacian(), axes=axes, start=start._replace(epsilon=rbf.best.epsilon))
        smooth, sharp = rbf.best, laplacian.best
        epsilon = Axis([leader([rbf, laplacian]).best.epsilon])
        for smooth_factor, sharp_factor, spread in MIXTURES:
            smooth_C, sharp_C = smooth_factor * smooth.C, sharp_factor * sharp.C
            weight, gamma = smooth_C / (smooth_C + sharp_C), smooth.gamma / spread
            kernel = weight * RBF(gamma) + (1 - weight) * Laplacian(sharp.gamma * spread)
            C = Axis([smooth_C + sharp_C]) if self.space.Cs is None else axes.C
            tune(kernel, axes=Axes(Axis([gamma]), C, epsilon))

    def _refine(self, model: TunedModel, size: int) -> TunedModel:
        """Make a few small moves on a larger subsample. The scales stay as they are."""
        self._check_time()
        datasets = self._subsample(size)
        noise = 0.0
        if self.compares_models:
            n_folds, noise = _folds_to_reach(REFINING_ROWS, datasets), self._noise(REFINING_ROWS)
            datasets = _scaled(last_folds(datasets, n_folds), model.scales[-n_folds:])
        axes = self._axes(model.kernel, datasets[0])
        search = self._pattern_search(model.kernel, datasets, axes, noise, CHEAPER_WITHIN * noise)
        if self.compares_models:
            search.climb_upwards(model.best, MAX_REFINING_MOVES)
        else:
            search.score_all([model.best])
            search.climb(step=1, max_moves=MAX_REFINING_MOVES)
        if model.best not in search.table.evaluations:
            raise _OutOfTime
        return replace(model, tuning=search.table, validation=search.table)

    def _noise(self, n_validated: int) -> float:
        """Return the standard deviation of a score on so many rows, from the leader's folds."""
        if not self._models:
            return 0.0
        table = leader(self._models).validation
        scores = table.fold_scores(table.best)
        return float(
            np.nan_to_num(scores.std()) * math.sqrt(table.n_rows / len(scores) / n_validated)
        )

    def _guess(self, datasets: list[FoldData]) -> TunedModel:
        """Return the middle of the first values with scores of NaN, as time ran out before any."""
        n_sides, n_scorers = 1 + self.evaluator.train_scores, len(self.evaluator.scoring.names)
        scores = np.full((len(all_splits(datasets)), n_sides, n_scorers), np.nan)
        table = ScoreTable(self.scorer, datasets[0].n_rows)
        table.add(middle_candidate(self._axes(self.space.kernel, datasets[0])), Evaluation(scores))
        return TunedModel(self.space.kernel, [], [], table, table)

    def _subsample(self, size: int) -> list[FoldData]:
        datasets = self.evaluator.datasets
        # Scales are learned in this machine's memory, so rows that are elsewhere must be fetched.
        must_fetch = self.compares_models and not isinstance(datasets[0].data, LocalData)
        if size >= datasets[0].n_rows and not must_fetch:
            return list(datasets)
        rows = self.subsample_rows(size)
        return [dataset.subset(rows) for dataset in datasets]

    def _pattern_search(
        self,
        kernel: Any,
        datasets: list[FoldData],
        axes: Axes,
        noise: float = 0.0,
        epsilon_bonus: float = 0.0,
    ) -> PatternSearch:
        evaluator = replace(self.evaluator, datasets=datasets, estimator=self._estimator(kernel))
        table = ScoreTable(self.scorer, datasets[0].n_rows, noise, epsilon_bonus)
        return PatternSearch(evaluator, axes, table, self._count_score)

    def _axes(self, kernel: Any, dataset: FoldData) -> Axes:
        return self.space.axes(self._estimator(kernel), dataset)

    def _estimator(self, kernel: Any) -> Any:
        estimator = copy(self.evaluator.estimator)
        estimator.kernel = kernel
        return estimator

    def _scale_learner(self, dataset: FoldData, rows: np.ndarray) -> ScaleLearner:
        X, y, weights = dataset.data.take(rows), dataset.labels(rows), dataset.weights_of(rows)
        return ScaleLearner(self.evaluator.estimator, X, y, weights)

    def _check_time(self) -> None:
        if self.evaluator.settings.deadline.expired():
            raise _OutOfTime

    def _count_score(self, table: ScoreTable) -> None:
        self._n_scored += 1
        expected = len(self.grid) or self._n_scored + HALFWAY_CANDIDATES[self.compares_models]
        self._show(table, self._n_scored / expected)

    def _show(self, table: ScoreTable, fraction: float) -> None:
        progress = self.evaluator.settings.progress
        if progress.label:
            named = (f"{name}={value:.3g}" for name, value in table.best.parameters().items())
            progress.update(fraction, f"best {table.best_score:.4g} at {', '.join(named)}")


def _is_embedding(X: Any) -> bool:
    """Return whether the rows are directions in many dimensions, as a neural network's are.

    Their axes are arbitrary, so neither a scale for each nor the Laplacian kernel can pay.
    """
    is_wide = is_dense(X) and X.shape[1] >= MIN_EMBEDDING_WIDTH
    return is_wide and has_unit_rows(X) and bool((X < 0).mean() > 1 / 4)


def _scaled(datasets: list[FoldData], scales: Sequence[np.ndarray]) -> list[FoldData]:
    """Return the folds with each one's own scales. Without any, they keep sharing their rows."""
    if not scales:
        return datasets
    return [fold.scaled(own) for fold, own in zip(one_for_each_fold(datasets), scales, strict=True)]


def _folds_to_reach(n_rows: int, datasets: list[FoldData]) -> int:
    """Return how many of the last folds it takes to validate on `n_rows`.

    The last are taken because, in time order, they have the most rows to train on.
    """
    validated = np.cumsum([len(test) for _, test in reversed(all_splits(datasets))])
    return min(1 + int(np.searchsorted(validated, n_rows)), len(validated))
