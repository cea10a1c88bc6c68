"""Fitting the SVM of a plan: exactly, or on landmarks if that would take too long."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widemargin.estimators import SVC, SVR, KernelWarning, LandmarkSVC, LandmarkSVR
from widemargin.messages import muted, option
from widemargin.model_selection.evaluation import OutOfFold
from widemargin.recipe.backend import Backend
from widemargin.recipe.dataset import Dataset
from widemargin.recipe.search import TOLERANCE, Plan, time_limit
from widemargin.runtime import Deadline
from widemargin.tables import Matrix

# An exact fit costs about rows × support vectors × (non-zero features + KERNEL_COST), and two
# cores do about this much of that in a second. It is not timed, so that a seed fixes the choice.
KERNEL_COST = 12
WORK_PER_SECOND = 1e10
PATIENCE_SECONDS = 300
# Fits to samples of these sizes show how the support vectors grow with the rows.
SAMPLE_SIZES = (2_000, 8_000)
# So many validated rows fix a threshold, or an interval's coverage to half a point.
ENOUGH_ROWS = 4_000
# No more out-of-fold decision values than this are kept, however many pairs of classes there are.
MAX_VALUES = 20_000_000


def fit_svm(
    plan: Plan,
    dataset: Dataset,
    features: Matrix,
    weights: np.ndarray | None,
    backend: Backend = lambda features: features,
    max_time: float | None = None,
    verbose: bool = False,
) -> Any:
    """Return the plan's SVM fitted to `features`. Feature scales are learned anew from them."""
    options, y = dataset.options, plan.objective.targets(dataset.y)
    deadline = Deadline(max_time)
    settings: dict[str, Any] = {
        name: getattr(options, name) for name in ("degree", "coef0", "n_jobs")
    }
    settings |= {"kernel": plan.kernel, "verbose": verbose, **plan.parameters}
    if plan.learns_scales:
        settings["kernel"] = plan.search.kernel_learner_.learn(
            features, y, weights, ~dataset.is_outlier
        )
    if max_time:
        settings["max_time"] = max(deadline.remaining(), max_time / 2)
    if plan.landmarks or dataset.target.classes:
        settings["random_state"] = options.seed
    if plan.landmarks and options.n_landmarks:
        settings["n_landmarks"] = options.n_landmarks
    svm: Any
    if dataset.target.classes:
        svm = (LandmarkSVC if plan.landmarks else SVC)(class_weight=plan.class_weight_for(y))
    else:  # The landmark solver's tolerance is relative.
        svm = LandmarkSVR() if plan.landmarks else SVR(tol=TOLERANCE * plan.objective.spread)
    # Validation has judged a tuned gamma, and the warning's advice would be to tune it.
    with muted(*[KernelWarning] * ("gamma" in plan.tuned)):
        return svm.set_params(**settings).fit(backend(features), y, weights)


def out_of_fold(
    plan: Plan, dataset: Dataset, total_weight: float | None, backend: Backend, deadline: Deadline
) -> OutOfFold | None:
    """Validate the plan on one fold after another, until there are enough rows or time is up.

    With `total_weight`, each fold's weights are scaled as in `scaled_weights`.
    """
    folds = dataset.splitter.repeated_folds(dataset.options.folds)
    if not folds:
        return None
    # A threshold gains from each repeat of the same rows, but a quantile of errors does not.
    enough = ENOUGH_ROWS if dataset.target.classes else min(ENOUGH_ROWS, len(dataset))
    features = dataset.features(dataset.fit_transformer(plan.method, plan.use_text))
    placed = backend(features)
    validated, values = [], []
    for train, test in reversed(folds):  # In time order, the last fold is most like the future.
        # The other rows get no weight rather than being taken out, so every class keeps its place.
        weights = np.bincount(train, minlength=len(dataset)) * dataset.sample_weight
        weights = weights if total_weight is None else scaled_weights(weights, total_weight)
        limit = time_limit(deadline, 1)
        with muted(KernelWarning, ConvergenceWarning):  # The real fit will say the same.
            expansion = fit_svm(
                plan, dataset, features, weights, lambda _: placed, limit
            ).expansion_
        validated.append(test := thinned(test, len(expansion.intercept)))
        values.append(expansion(features[test]))
        is_full = 2 * sum(each.size for each in values) > MAX_VALUES
        if sum(map(len, validated)) >= enough or is_full or deadline.expired():
            break
    return OutOfFold(np.concatenate(validated), np.concatenate(values))


def thinned(rows: np.ndarray, n_outputs: int) -> np.ndarray:
    """Return an even selection of a fold's rows, with at most half of `MAX_VALUES` outputs."""
    return rows[:: 2 * len(rows) * n_outputs // MAX_VALUES + 1]


def scaled_weights(weights: np.ndarray, total: float) -> np.ndarray:
    """Scale the weights of some rows to add up to the `total` of all.

    The loss is a sum over the rows, so at one C, fewer rows give a flatter function. A threshold
    that was set on its values would then be wrong for the final model's.
    """
    return weights * (total / weights.sum())


def choose_landmarks(plan: Plan, dataset: Dataset, n_rows: int) -> Plan:
    """Decide whether a fit of `n_rows` is approximated: as asked, or by its estimated work."""
    options = dataset.options
    if options.landmarks is not None or options.n_landmarks:
        return replace(plan, landmarks=options.landmarks is not False)
    elsewhere = options.scheduler or options.device not in (None, "cpu")
    must_be_exact = options.kernel == "sigmoid" or math.isinf(plan.parameters["C"])
    if elsewhere or must_be_exact or len(dataset) < 2 * SAMPLE_SIZES[-1]:
        return plan
    # Of a time limit, the search and the scored fit take most.
    patience = min(PATIENCE_SECONDS, (options.max_time or math.inf) / 5)
    samples = [dataset.sample(size) for size in SAMPLE_SIZES]
    transformer = samples[-1].fit_transformer(plan.method, plan.use_text)
    matrices = [transformer.encode(sample.rows) for sample in samples]
    filled = (matrices[0] != 0).sum() / len(samples[0])
    n_terms = 1 if isinstance(plan.kernel, str) else len(plan.kernel.leaves())
    seconds_each = n_rows * n_terms * (filled + KERNEL_COST) / WORK_PER_SECOND
    if n_rows * seconds_each <= patience:
        return plan

    with muted(KernelWarning, ConvergenceWarning):  # The real fit will say the same.
        pairs = zip(samples, matrices, strict=True)
        counts = [max(len(fit_svm(plan, one, X, one.weights).support_), 1) for one, X in pairs]
    growth = math.log(counts[1] / counts[0]) / math.log(len(samples[1]) / len(samples[0]))
    n_support = counts[1] * (n_rows / len(samples[1])) ** min(max(growth, 0), 1)
    seconds = n_support * seconds_each
    if seconds <= patience:
        return plan
    return replace(plan, landmarks=True).with_note(
        f"An exact fit would have about {n_support:,.0f} support vectors and take some "
        f"{seconds:,.0f} s on two cores, so the model is approximated on landmarks. "
        f"{option('landmarks', False)} forces the exact fit."
    )
