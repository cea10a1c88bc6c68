"""Fitting the planned estimator: exactly, or on landmarks if that would take too long."""

import math
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widemargin.estimators import SVC, SVR, KernelWarning, LandmarkSVC, LandmarkSVR
from widemargin.messages import muted, option
from widemargin.recipe.placement import Place
from widemargin.recipe.plan import TOLERANCE, OutOfFold, Plan
from widemargin.recipe.problem import Problem
from widemargin.runtime import Deadline, clock
from widemargin.tables import Matrix

# An exact fit costs about rows × support vectors × (non-zero features + KERNEL_COST), and two
# cores do about this much of that in a second. It is not timed, so that a seed fixes the choice.
KERNEL_COST = 12
WORK_PER_SECOND = 1e10
PATIENCE_SECONDS = 300
# Fits to samples of these sizes show how the support vectors grow with the rows.
PROBE_ROWS = (2_000, 8_000)
# So many validated rows fix a threshold, or an interval's coverage to half a point.
ENOUGH_ROWS = 4_000
# No more out-of-fold decision values than this are kept, however many pairs of classes there are.
MOST_VALUES = 20_000_000
# A fit gets this long even when time is up, since a tiny one is over before that.
LEAST_SECONDS = 0.05
SHARED_OPTIONS = ("degree", "coef0", "n_jobs")


def fit(
    problem: Problem,
    plan: Plan,
    features: Matrix,
    rows: np.ndarray,
    place: Place | None = None,
    max_time: float | None = None,
    verbose: bool = False,
    stands_for_all: bool = False,
) -> Any:
    """An estimator with the plan's parameters, fitted to the features of `rows`.

    With `stands_for_all`, its decision values have the scale that all the rows would give them.
    """
    y = plan.targets(problem.y[rows])
    weights = None if problem.weights is None else problem.weights[rows]
    if stands_for_all and len(rows) < len(problem.y):
        weights = _standing_for_all(problem, problem.weights_of(rows))
    started = clock()
    estimator = _estimator(problem, plan, features, rows, weights)
    left = max_time and max(max_time - (clock() - started), max_time / 2)
    estimator.set_params(max_time=left, verbose=verbose)
    # Validation has judged a tuned gamma, and the warning's advice would be to tune it.
    with muted(*[KernelWarning] * ("gamma" in plan.tuned)):
        return estimator.fit(place(features) if place else features, y, weights)


def out_of_fold(
    problem: Problem,
    plan: Plan,
    rows: np.ndarray,
    known: np.ndarray,
    place: Place,
    deadline: Deadline,
) -> OutOfFold | None:
    """Validate the plan on one fold of `rows` after another, until there are enough or time is up.

    The rows `known` have been validated already. Returns None if no others can be.
    """
    folds = problem.splitter.validation_folds(rows, problem.options.folds)
    folds = [fold for fold in folds if not np.isin(rows[fold[1]], known).all()]
    if not folds:
        return None
    # A threshold gains from each further deal of the same rows, but a quantile of errors does not.
    enough = (ENOUGH_ROWS if problem.target.classes else min(ENOUGH_ROWS, len(rows))) - len(known)
    features = problem.encoder(rows, plan.method, plan.use_text).apply(problem.rows[rows])
    placed = place(features)
    y = plan.targets(problem.y[rows])
    validated, values = [], []
    for train, test in reversed(folds):  # In time order, the last fold is most like the future.
        # The other rows get no weight rather than being taken out, so every class keeps its place.
        weights = np.bincount(train, minlength=len(rows)) * problem.weights_of(rows)
        if problem.target.classes:
            weights = _standing_for_all(problem, weights)
        estimator = _estimator(problem, plan, features, rows, weights)
        if math.isfinite(deadline.remaining()):
            estimator.set_params(max_time=max(deadline.remaining(), LEAST_SECONDS))
        with muted(KernelWarning, ConvergenceWarning):  # The real fit will say the same.
            expansion = estimator.fit(placed, y, weights).expansion_
        most = MOST_VALUES // len(expansion.intercept) // len(folds)
        test = test[:: len(test) // max(most, 1) + 1]
        validated.append(rows[test])
        values.append(expansion(features[test]))
        if sum(map(len, validated)) >= enough or deadline.expired():
            break
    return OutOfFold(np.concatenate(validated), np.concatenate(values))


def needs_landmarks(problem: Problem, plan: Plan, rows: np.ndarray) -> bool:
    """Whether to approximate: as the caller says, or else by the exact fit's estimated work."""
    options = problem.options
    n_rows = len(problem.y)
    if options.landmarks is not None or options.n_landmarks:
        return options.landmarks is not False
    elsewhere = options.scheduler or options.device not in (None, "cpu")
    if elsewhere or options.kernel == "sigmoid" or math.isinf(plan.parameters["C"]):
        return False
    if len(rows) < 2 * PROBE_ROWS[-1]:
        return False
    # Of a time limit, the search and the scored fit take most.
    patience = min(PATIENCE_SECONDS, (options.max_time or math.inf) / 5)
    samples = [problem.splitter.sample(rows, size) for size in PROBE_ROWS]
    encoder = problem.encoder(samples[-1], plan.method, plan.use_text)
    matrices = [encoder.apply(problem.rows[sample]) for sample in samples]
    filled = (matrices[0] != 0).sum() / len(samples[0])
    n_terms = 1 if isinstance(plan.kernel, str) else len(plan.kernel.leaves())
    seconds_each = n_rows * n_terms * (filled + KERNEL_COST) / WORK_PER_SECOND
    if n_rows * seconds_each <= patience:
        return False

    counts = []
    for sample, features in zip(samples, matrices, strict=True):
        with muted(KernelWarning, ConvergenceWarning):  # The real fit will say the same.
            counts.append(max(len(fit(problem, plan, features, sample).support_), 1))
    growth = math.log(counts[1] / counts[0]) / math.log(len(samples[1]) / len(samples[0]))
    n_support = counts[1] * (n_rows / len(samples[1])) ** min(max(growth, 0), 1)
    seconds = n_support * seconds_each
    if seconds > patience:
        problem.notes.append(
            f"An exact fit would have about {n_support:,.0f} support vectors and take some "
            f"{seconds:,.0f} s on two cores, so the model is approximated on landmarks. "
            f"{option('landmarks', False)} forces the exact fit."
        )
    return bool(seconds > patience)


def _standing_for_all(problem: Problem, weights: np.ndarray) -> np.ndarray:
    """Scale the weights of some rows to add up to those of all.

    The loss is a sum over the rows, so at one C, fewer rows give a flatter function. A threshold
    that was set on its values would then be wrong for the final model's.
    """
    total = len(problem.y) if problem.weights is None else problem.weights.sum()
    return weights * (total / weights.sum())


def _estimator(
    problem: Problem, plan: Plan, features: Matrix, rows: np.ndarray, weights: np.ndarray | None
) -> Any:
    """The unfitted estimator. Its kernel has any scales that these rows give the features."""
    y = plan.targets(problem.y[rows])
    estimator = _unscaled(problem, plan, y)
    if plan.kernel_learner is None:
        return estimator
    kernel = plan.kernel_learner.learn(features, y, weights, ~problem.is_outlier[rows])
    return estimator.set_params(kernel=kernel)


def _unscaled(problem: Problem, plan: Plan, y: np.ndarray) -> Any:
    options = problem.options
    settings: dict[str, Any] = {name: getattr(options, name) for name in SHARED_OPTIONS}
    settings |= {"kernel": plan.kernel, **plan.parameters}
    if plan.landmarks or problem.target.classes:
        settings["random_state"] = options.random_state
    if plan.landmarks and options.n_landmarks:
        settings["n_landmarks"] = options.n_landmarks
    if problem.target.classes:
        kind = LandmarkSVC if plan.landmarks else SVC
        return kind(class_weight=plan.class_weight_for(y), **settings)
    if plan.landmarks:  # Its tolerance is relative.
        return LandmarkSVR(**settings)
    return SVR(tol=TOLERANCE * plan.spread, **settings)
