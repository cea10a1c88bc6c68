"""Training a table model: audit, split, search, calibrate, score, and refit on all the rows."""

import math
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs

from widemargin.model_selection.evaluation import OutOfFold
from widemargin.model_selection.splitters import FEW_ROWS, TEST_FOLDS, Split
from widemargin.recipe import fitting
from widemargin.recipe.audit import Finding, audit, left_out
from widemargin.recipe.backend import Backend, open_backend
from widemargin.recipe.dataset import Dataset
from widemargin.recipe.decision import Calibration, DecisionRule, positive_class
from widemargin.recipe.dependence import Scheme, describe_split, find_schemes
from widemargin.recipe.holdout import Holdout, held_out_rows, rank_holdouts, read_test_set
from widemargin.recipe.intervals import ErrorModel
from widemargin.recipe.novelty import Novelty
from widemargin.recipe.scores import Predictions, measure
from widemargin.recipe.search import Plan, choose_plan, time_limit, tune
from widemargin.recipe.significance import permutation_p_value
from widemargin.recipe.state import Background, FittedState
from widemargin.recipe.summary import Summary, column_uses
from widemargin.runtime import Deadline, Steps, clock
from widemargin.tables import Matrix

# A fifth of a small table is too little for a score, so all of its rows are scored, by nested
# cross-validation. Where the rows come in groups, a table is small up to this many.
FEW_GROUPED_ROWS = 2_000
# The fraction of the time left after the search that calibration may take.
CALIBRATION_TIME = 0.3
# On large data, one of this many folds is held out of the scored model to calibrate it. That saves
# a fit, but makes the test score slightly pessimistic.
CALIBRATION_FOLDS = 8
# A fit may take this fraction of the time that is left, so that there is some for scoring it. It
# gets the second fraction of the whole limit even if earlier steps overran.
FIT_TIME = 0.75
MIN_FIT_TIME = 0.15
# A fit's time grows with about this power of the rows.
TIME_EXPONENT = 1.8
# Preparing a fit's features and scales takes about this fraction of the time that the search took.
# So does the summary, and as much of the last fit's time again.
OVERHEAD = 0.05
# The score of a split other than the one that was tuned on comes from at most this many rows.
OTHER_SPLIT_ROWS = 20_000
# The summary gives the coverage of the intervals at this level on later rows.
LEVEL = 0.9

STEPS = CHECKING, SEARCHING, SCORING, FITTING, SUMMARISING, PERMUTING = (
    "Checking the data",
    "Choosing a model",
    "Testing it on held-out rows",
    "Training on all rows",
    "Summarising",
    "Running the permutation test",
)


def train_supervised(
    dataset: Dataset, test: Any, deadline: Deadline
) -> tuple[FittedState, Holdout | None]:
    """Return the fitted model, and the predictions of unseen rows that its headline comes from."""
    is_needed = {SCORING: test is None, PERMUTING: dataset.options.n_permutations}
    names = [name for name in STEPS if is_needed.get(name, True)]
    with Steps(names, deadline, shown=dataset.options.verbose) as steps, ExitStack() as stack:
        steps.start(CHECKING)
        findings = audit(dataset)
        as_given, dataset = dataset, dataset.with_columns(left_out(findings))
        # The test rows and the device come first, so that a fault in them costs no search.
        test_set = None if test is None else read_test_set(dataset, test)
        backend = stack.enter_context(open_backend(dataset))
        scheme, *other_schemes = find_schemes(dataset)
        dataset = replace(dataset, splitter=scheme.splitter)
        trainer = Trainer(dataset, backend, deadline)
        folds = [] if test_set else trainer.test_folds(scheme)

        # With one test fold, the choices are made on the other rows. With several, they are made
        # on all the rows, and again for each fold without its rows.
        steps.start(SEARCHING)
        part, started = dataset[folds[0][0]] if len(folds) == 1 else dataset, clock()
        plan = fitting.choose_landmarks(choose_plan(part, deadline), part, len(dataset))
        estimate = TimeEstimate(plan, dataset, clock() - started)

        holdouts, state = [], None
        if not test_set:
            steps.start(SCORING, *estimate.scoring(len(folds)))
        if len(folds) == 1:
            recipe, state, part, seconds = trainer.fit_scored(plan, part)
            estimate.learn(len(part), seconds)
            holdouts = [Holdout.of(state, held_out_rows(dataset, scheme, folds), scheme)]
        elif folds:
            holdouts = [trainer.cross_validate(Recipe(plan), dataset, scheme, nested=True)]

        steps.start(FITTING, *estimate.fitting(calibrates=state is None))
        if state is None:
            recipe = trainer.calibrate(plan, dataset)
        if state is None or trainer.has_time(estimate.last_fit / FIT_TIME):
            part, state = dataset, trainer.fit(recipe, dataset)

        steps.start(SUMMARISING, estimate.summarising)
        if test_set:
            holdouts = [Holdout.of(state, test_set, None)]
        if folds and trainer.has_time(len(other_schemes) * estimate.last_fit / FIT_TIME):
            holdouts += trainer.score_other_splits(recipe, other_schemes)
        notes = [finding.note for finding in findings if finding.note]
        state, holdout = trainer.finish(plan, state, part, holdouts, notes)
        if dataset.options.n_permutations:
            steps.start(PERMUTING)
            state = _with_p_value(state, as_given, findings, (holdout and holdout.scheme) or scheme)
    return state, holdout


class TimeEstimate:
    """The seconds that the steps after the search should take, from those that have been timed.

    The methods return the seconds of a step, or None if nothing tells yet, and those of the rest.
    """

    def __init__(self, plan: Plan, dataset: Dataset, search_seconds: float) -> None:
        self.dataset, self.search_seconds = dataset, search_seconds
        self.last_fit = 0.0
        if plan.search is not None and not plan.landmarks:
            n_trained = plan.search.n_samples_searched_[-1] * (1 - 1 / dataset.options.folds)
            self.learn(n_trained, plan.search.mean_fit_time_)
            self.last_fit += OVERHEAD * search_seconds

    def learn(self, n_rows: float, seconds: float) -> None:
        """Take note of how long a fit of `n_rows` took."""
        self.last_fit = seconds * (len(self.dataset) / n_rows) ** TIME_EXPONENT

    def scoring(self, n_folds: int) -> tuple[float | None, float]:
        """Nested cross-validation runs a search for each test fold, without repeated folds."""
        seconds = (1 - 1 / TEST_FOLDS) ** TIME_EXPONENT * self.last_fit
        if n_folds > 1:
            repeats = self.dataset.splitter.repeats if len(self.dataset) <= FEW_ROWS else 1
            seconds += n_folds * self.search_seconds / math.sqrt(repeats)
        return seconds or None, self.last_fit + (self.summarising or 0)

    def fitting(self, calibrates: bool) -> tuple[float | None, float]:
        n_fits = 1 + (calibrates and bool(self.dataset.target.classes))
        return n_fits * self.last_fit or None, self.summarising or 0

    @property
    def summarising(self) -> float | None:
        return OVERHEAD * (self.search_seconds + self.last_fit) or None


@dataclass(frozen=True)
class Recipe:
    """A plan, and for a classifier the calibration of its decision values."""

    plan: Plan
    calibration: Calibration | None = None


@dataclass(frozen=True)
class Trainer:
    """The steps of training, each on a `part` of `dataset`."""

    dataset: Dataset
    backend: Backend
    deadline: Deadline

    def has_time(self, seconds: float) -> bool:
        return (time_limit(self.deadline, 1) or math.inf) >= seconds

    def calibrate(self, plan: Plan, part: Dataset) -> Recipe:
        """Fit the probabilities to out-of-fold decision values, if they are needed."""
        if not (self._may_shift(plan) or part.options.probability):
            return Recipe(plan)
        return self._calibrated(plan, part, self._out_of_fold(plan, part))

    def fit_scored(self, plan: Plan, part: Dataset) -> tuple[Recipe, FittedState, Dataset, float]:
        """Return the recipe, the model to score, the rows that it was fitted to, and its seconds.

        If the rows are many, the model leaves out a few, and is calibrated on those.
        """
        fold = self._calibration_fold(plan, part)
        recipe = Recipe(plan) if fold else self.calibrate(plan, part)
        trained, started = part[fold[0]] if fold else part, clock()
        state = self.fit(recipe, trained)
        seconds = clock() - started
        if fold:
            test = fitting.thinned(fold[1], len(state.estimator.intercept_))
            values = state.estimator.expansion_(part[test].features(state.transformer))
            recipe = self._calibrated(plan, part, OutOfFold(test, values))
            state = structs.replace(state, rule=self._rule(recipe, state.estimator))
        return recipe, state, trained, seconds

    def fit(self, recipe: Recipe, part: Dataset) -> FittedState:
        """Fit the preparation and the SVM to `part` of the data set."""
        plan, options = recipe.plan, part.options
        transformer = part.fit_transformer(plan.method, plan.use_text)
        features, weights = part.features(transformer), part.weights
        if self._may_shift(plan) and len(part) < len(self.dataset):
            weights = fitting.scaled_weights(part.sample_weight, self.dataset.sample_weight.sum())
        limit = options.max_time and max(
            FIT_TIME * self.deadline.remaining(), MIN_FIT_TIME * options.max_time
        )
        svm = fitting.fit_svm(plan, part, features, weights, self.backend, limit, options.verbose)
        return FittedState(
            transformer=transformer,
            target=structs.replace(
                part.target, mean=plan.objective.y_mean, scale=plan.objective.y_scale
            ),
            estimator=svm,
            support_rows=part.positions[svm.support_],
            background=Background.of(features, options.seed),
            rule=self._rule(recipe, svm) if part.target.classes else None,
        )

    def test_folds(self, scheme: Scheme) -> list[Split]:
        """Return all the folds of a small table, and else one. A time limit allows only one too."""
        folds = scheme.splitter.test_folds()
        is_small = len(self.dataset) <= (FEW_ROWS if scheme.label == "random" else FEW_GROUPED_ROWS)
        return folds if is_small and self.dataset.options.max_time is None else folds[-1:]

    def cross_validate(
        self, recipe: Recipe, dataset: Dataset, scheme: Scheme, *, nested: bool
    ) -> Holdout:
        """Predict each test fold by a model of the other rows, tuned on those too if `nested`."""
        folds, parts = self.test_folds(scheme), []
        # These models' own folds are not repeated, which costs them very little accuracy.
        quiet = replace(dataset.options, verbose=False)
        dataset = replace(dataset, options=quiet, splitter=replace(scheme.splitter, repeats=1))
        for train, test in folds:
            part, own = dataset[train], recipe
            if nested:
                plan = tune(part, recipe.plan.objective, self.deadline)
                own = self.calibrate(replace(plan, landmarks=recipe.plan.landmarks), part)
            state = self.fit(own, part)
            parts.append(
                state.assess(state.transformer.encode(dataset.rows[test]), probabilities=True)
            )
        return Holdout(held_out_rows(dataset, scheme, folds), Predictions.joined(parts), scheme)

    def score_other_splits(self, recipe: Recipe, schemes: list[Scheme]) -> list[Holdout]:
        """Return what the same choices give under each of these splits that has a test set."""
        rows = self.dataset.splitter.sample(OTHER_SPLIT_ROWS)
        sample = self.dataset[rows]
        return [
            replace(self.cross_validate(recipe, sample, scheme[rows], nested=False), scheme=scheme)
            for scheme in schemes
            if self.test_folds(scheme[rows])
        ]

    def finish(
        self,
        plan: Plan,
        state: FittedState,
        part: Dataset,
        holdouts: list[Holdout],
        notes: list[str],
    ) -> tuple[FittedState, Holdout | None]:
        """Add the scores, column profiles, novelty detector, intervals and feature relevance."""
        dataset, summary = self.dataset, _summarise(plan, state, part)
        rule, trivial, metric = state.rule, summary.trivial, summary.metric
        scores = [measure(one.test_set, one.predictions, rule, trivial, metric) for one in holdouts]
        ranked = rank_holdouts(holdouts, scores)
        holdout = next((holdout for holdout, _ in ranked.values()), None)
        notes = [
            *notes,
            *describe_split(holdout.scheme if holdout else None, len(ranked)),
            *plan.notes,
        ]
        if holdout is None:
            notes.append("There are too few rows or groups to hold any out for a score.")
        elif part is not dataset:
            notes.append("No time was left to fit the model again with the held-out rows.")

        transformer = copy(state.transformer).fit_profile(
            dataset.rows, holdout.scheme.column if holdout and holdout.scheme else ""
        )
        features = transformer.encode(dataset.rows)
        support = np.searchsorted(dataset.positions, state.support_rows)
        state = structs.replace(
            state,
            transformer=transformer,
            novelty=Novelty.fit(dataset, transformer, features, support),
        )
        if dataset.target.task == "regression":
            errors, remarks = self._error_model(plan, features, holdout)
            state, notes = structs.replace(state, errors=errors), notes + remarks
        relevance = state.explainer().relevance(features, dataset.options.seed)
        summary = structs.replace(summary, notes=notes, relevance=relevance)
        if holdout:
            by_split = {label: scores for label, (_, scores) in ranked.items()}
            summary = summary.with_scores(by_split, holdout.description)
            holdout = replace(holdout, search=plan.search)
        return structs.replace(state, summary=summary), holdout

    def _error_model(
        self, plan: Plan, features: Matrix, holdout: Holdout | None
    ) -> tuple[ErrorModel | None, list[str]]:
        """Fit the intervals to the held-out residuals, and to out-of-fold ones if those are few."""
        dataset, objective = self.dataset, plan.objective
        scheme = holdout and holdout.scheme
        predicted = np.full(len(dataset), np.nan)
        held_out = np.searchsorted(
            dataset.positions, holdout.test_set.positions if holdout and scheme else []
        )
        if len(held_out) < len(dataset) / 2:
            found, positions = plan.search and plan.search.out_of_fold_, plan.search_positions
            if found is None and len(held_out) < fitting.ENOUGH_ROWS:
                others = dataset[np.setdiff1d(np.arange(len(dataset)), held_out)]
                found, positions = self._out_of_fold(plan, others), others.positions
            if found is not None and positions is not None:
                rows = np.searchsorted(dataset.positions, positions[found.rows])
                predicted[rows] = objective.y_mean + objective.y_scale * found.values[:, 0]
        notes = []
        if holdout and scheme:
            earlier = np.delete(np.abs(dataset.y - predicted), held_out)
            predicted[held_out] = holdout.predictions.values
            if scheme.splitter.times is not None and not np.isnan(earlier).all():
                is_inside = np.abs(dataset.y - predicted)[held_out] <= np.nanquantile(
                    earlier, LEVEL
                )
                notes.append(
                    f"The {LEVEL:.0%} prediction intervals that earlier rows gave covered "
                    f"{is_inside.mean():.0%} of the later rows. If the target drifts, they cover "
                    "fewer the further ahead the rows are."
                )
        rows = np.flatnonzero(~np.isnan(predicted))
        if len(rows) < 2:
            return None, notes
        units = (scheme or Scheme.given(dataset)).units(rows)
        errors = dataset.y[rows] - predicted[rows]
        return ErrorModel.fit(
            features[rows], predicted[rows], errors, dataset.sample_weight[rows], units
        ), notes

    def _calibration_fold(self, plan: Plan, part: Dataset) -> Split | None:
        """Return a split whose small side is enough to calibrate on, if the rows have one."""
        if not self._may_shift(plan):
            return None
        for train, test in part.splitter.folds(CALIBRATION_FOLDS)[-1:]:
            has_all_classes = np.isin(part.y[test], part.y[train]).all()
            if has_all_classes and fitting.ENOUGH_ROWS <= len(test) < len(part) / TEST_FOLDS:
                return train, test
        return None

    def _calibrated(self, plan: Plan, part: Dataset, found: OutOfFold | None) -> Recipe:
        may_shift = self._may_shift(plan)
        return Recipe(
            plan, Calibration.fit(found, part.y, part.sample_weight, plan.class_weights, may_shift)
        )

    def _rule(self, recipe: Recipe, svm: Any) -> DecisionRule:
        options, costs = self.dataset.options, recipe.plan.objective.costs
        positive = positive_class(options.positive, self.dataset.target, self.dataset.y)
        return DecisionRule.of(costs, positive, options.threshold, recipe.calibration, svm.classes_)

    def _out_of_fold(self, plan: Plan, part: Dataset) -> OutOfFold | None:
        total = self.dataset.sample_weight.sum() if part.target.classes else None
        deadline = Deadline(time_limit(self.deadline, CALIBRATION_TIME))
        return fitting.out_of_fold(plan, part, total, self.backend, deadline)

    def _may_shift(self, plan: Plan) -> bool:
        """Return whether calibration may move the boundary: after tuning, or for a threshold."""
        has_threshold = self.dataset.options.threshold is not None
        return bool(self.dataset.target.classes) and (bool(plan.tuned) or has_threshold)


def _with_p_value(
    state: FittedState, dataset: Dataset, findings: list[Finding], scheme: Scheme
) -> FittedState:
    """Add the p-value. Only leaks are dropped: the audit's other choices would bias the test."""
    assert state.summary is not None
    dataset = dataset.with_columns(left_out([each for each in findings if each.is_leak]))
    p_value = permutation_p_value(dataset, scheme, dataset.options.n_permutations)
    return structs.replace(state, summary=structs.replace(state.summary, p_value=p_value))


def _summarise(plan: Plan, state: FittedState, part: Dataset) -> Summary:
    objective = plan.objective
    if part.target.classes:
        trivial = np.argmax(
            (objective.costs if objective.metric == "cost" else 1) * part.class_totals
        )
    else:
        trivial = np.average(part.y, weights=part.weights)
    return Summary(
        n_rows=len(part),
        n_features=state.estimator.n_features_in_,
        columns=column_uses(state.transformer, part.rows),
        kernel=plan.kernel_name,
        parameters=plan.parameters,
        tuned=plan.tuned,
        metric=objective.metric,
        validation_score=plan.validation_score,
        scaling_scores=plan.scaling_scores,
        n_centres=len(state.support_rows),
        landmarks=plan.landmarks,
        trivial=float(trivial),
        learned_scales=plan.learns_scales,
    )
