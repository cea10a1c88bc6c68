"""The recipe: hold some rows out, plan and validate on the rest, score, and fit to everything."""

import math
from typing import Any

import numpy as np
from msgspec import structs

from widemargin.recipe import fitting
from widemargin.recipe.aim import make_plan
from widemargin.recipe.calibration import Calibration, calibrate
from widemargin.recipe.intervals import ErrorModel
from widemargin.recipe.judging import Trial, held_out_judge, test_judge, with_scores
from widemargin.recipe.parts import Background, Parts
from widemargin.recipe.placement import Place, workplace
from widemargin.recipe.plan import OutOfFold
from widemargin.recipe.problem import Problem
from widemargin.recipe.rule import DecisionRule, positive_class
from widemargin.recipe.search import time_share
from widemargin.recipe.summary import Summary, column_uses
from widemargin.runtime import Deadline, clock
from widemargin.tables import Encoder, Profile

# The share of the time left after the search that validating the plan may take.
VALIDATION_SHARE = 0.3
# A fit may take this share of the time that is left, so that there is some for scoring it. The
# scored fit gets the second share of the whole limit even if earlier steps overran.
FIT_SHARE = 0.75
LEAST_FIT_SHARE = 0.15
# The last fit has a quarter more rows than the scored one, and takes about half as long again.
# It is begun only if this many times the scored fit's seconds are left.
LAST_FIT_FACTOR = 1.5 / FIT_SHARE


def run(problem: Problem, test: Any, deadline: Deadline, wrap: Any) -> tuple[Parts, Trial | None]:
    """Train. `wrap` makes a model of `Parts`, for the trial."""
    options = problem.options
    # The test rows and the device come first, so that a fault in them costs no search.
    judge = None if test is None else test_judge(problem, test)
    with workplace(problem) as place:
        everything = np.arange(len(problem.y))
        split = None if judge else problem.splitter.hold_out()
        taught, held_out = split or (everything, everything[:0])
        judge = held_out_judge(problem, held_out) if split else judge
        fitter = _Fitter(problem, taught, held_out, place, deadline)

        started = clock()
        limit = options.max_time
        allowed = limit and max(FIT_SHARE * deadline.remaining(), LEAST_FIT_SHARE * limit)
        parts = scored = fitter.fit(taught, allowed)
        seconds = clock() - started
        if judge is None:
            problem.notes.append("There are too few rows or groups to hold any out for a score.")
            parts.errors = fitter.error_model(parts.encoder, held_out, np.empty(0))
            return parts, None

        predictions = scored.assess(scored.encoder.apply(judge.rows), probabilities=True)
        if split and (time_share(deadline, 1) or math.inf) < LAST_FIT_FACTOR * seconds:
            problem.notes.append("No time was left to fit the model again with the held-out rows.")
        elif split:
            parts = fitter.fit(everything, time_share(deadline, FIT_SHARE))
    parts, trial = with_scores(parts, wrap(scored), judge, predictions, fitter.plan.search)
    parts.errors = fitter.error_model(parts.encoder, held_out, predictions.values[: len(held_out)])
    return parts, trial


class _Fitter:
    """Plans and validates on the taught rows once, and then fits that plan to any rows."""

    def __init__(
        self,
        problem: Problem,
        taught: np.ndarray,
        held_out: np.ndarray,
        place: Place,
        deadline: Deadline,
    ) -> None:
        self.problem, self.place = problem, place
        options, classes = problem.options, problem.target.classes
        positive = positive_class(options.positive, problem.target, problem.y)
        self.plan = plan = make_plan(problem, taught, deadline)
        if plan.tuned:
            problem.mark_outliers(taught)
        plan.landmarks = fitting.needs_landmarks(problem, plan, taught)
        self.rule = DecisionRule.of(plan.costs, positive, options.threshold) if classes else None
        # With its parameters given, a classifier is LIBSVM's own, unless a threshold is given too.
        self.may_shift = bool(classes) and (bool(plan.tuned) or options.threshold is not None)
        self.calibration = None
        if self.may_shift or options.probability:
            self.calibration = self._calibrate(taught, deadline)
        # A regression's errors play no part in its score, so its folds can use every row. They are
        # then nearer to those of the final model. The held-out rows are one of those folds.
        elif not classes and len(held_out) < fitting.ENOUGH_ROWS:
            plan.out_of_fold = self._validate(np.arange(len(problem.y)), deadline, held_out)

    def fit(self, rows: np.ndarray, max_time: float | None) -> Parts:
        """The planned model, with its encoder and its estimator fitted to `rows`."""
        problem, plan = self.problem, self.plan
        encoder = problem.encoder(rows, plan.method, plan.use_text)
        features = encoder.apply(problem.rows[rows])
        verbose = problem.options.verbose
        estimator = fitting.fit(
            problem, plan, features, rows, self.place, max_time, verbose, self.may_shift
        )
        if self.rule and self.calibration:
            self.rule.install(estimator, self.calibration)
        times = None if problem.splitter.times is None else problem.splitter.times[rows]
        return Parts(
            schema=problem.schema,
            encoder=encoder,
            target=structs.replace(problem.target, mean=plan.y_mean, scale=plan.y_scale),
            estimator=estimator,
            summary=self._summary(rows, encoder, estimator),
            background=Background.of(features, problem.options.random_state),
            support_rows=problem.positions[rows][estimator.support_],
            rule=self.rule,
            profile=Profile.fit(problem.schema, problem.rows[rows], encoder, times),
        )

    def error_model(
        self, encoder: Encoder, held_out: np.ndarray, predicted: np.ndarray
    ) -> ErrorModel | None:
        """A regression's model of its errors on the out-of-fold rows, and on any held-out ones."""
        problem, plan = self.problem, self.plan
        if problem.target.classes:
            return None
        found = plan.out_of_fold or OutOfFold(held_out[:0], np.empty((0, 1)))
        rows = np.append(found.rows, held_out)
        predicted = np.append(plan.y_mean + plan.y_scale * found.values[:, 0], predicted)
        rows, firsts = np.unique(rows, return_index=True)
        if len(rows) < 2:
            return None
        features = encoder.apply(problem.rows[rows])
        errors = problem.y[rows] - predicted[firsts]
        return ErrorModel.fit(features, predicted[firsts], errors, problem.weights_of(rows))

    def _validate(
        self, rows: np.ndarray, deadline: Deadline, known: np.ndarray
    ) -> OutOfFold | None:
        part = Deadline(time_share(deadline, VALIDATION_SHARE))
        return fitting.out_of_fold(self.problem, self.plan, rows, known, self.place, part)

    def _calibrate(self, taught: np.ndarray, deadline: Deadline) -> Calibration:
        problem, plan = self.problem, self.plan
        found = plan.out_of_fold or self._validate(taught, deadline, taught[:0])
        if found is None:
            return Calibration(1.0, -np.log(plan.class_weights))
        known = np.unique(problem.y[taught])
        y = np.searchsorted(known, problem.y[found.rows])
        # A row that was validated in several deals is still one row.
        weights = problem.weights_of(found.rows) / problem.weights_of(found.rows).mean()
        weights = weights / np.bincount(found.rows)[found.rows]
        fitted = calibrate(
            found.values, y, weights, plan.class_weights[known], may_shift=self.may_shift
        )
        biases = -np.log(plan.class_weights)
        biases[known] = fitted.biases
        return Calibration(fitted.slope, biases)

    def _summary(self, rows: np.ndarray, encoder: Encoder, estimator: Any) -> Summary:
        problem, plan = self.problem, self.plan
        if problem.target.classes:
            costs = plan.costs if plan.metric == "cost" else 1
            trivial = np.argmax(costs * problem.class_totals(rows))
        else:
            trivial = np.average(problem.y[rows], weights=problem.weights_of(rows))
        return Summary(
            n_rows=len(rows),
            n_features=estimator.n_features_in_,
            columns=column_uses(problem.schema, encoder, problem.rows[rows]),
            kernel=plan.kernel_name,
            parameters=plan.parameters,
            tuned=plan.tuned,
            metric=plan.metric,
            validation_score=plan.validation_score,
            scaling_scores=plan.scaling_scores,
            n_centres=len(estimator.support_),
            landmarks=plan.landmarks,
            trivial=float(trivial),
            scores=None,
            scored_on="",
            notes=problem.notes,
            learned_scales=plan.kernel_learner is not None,
            relevance=plan.relevance,
        )
