"""Fitting the planned estimator: exactly, or on landmarks if that would take too long."""

import math
import warnings
from typing import Any

import numpy as np

import widemargin as wm
from widemargin.estimators.diagnosis import KernelWarning
from widemargin.recipe.inputs import Matrix
from widemargin.recipe.problem import Problem
from widemargin.recipe.search import TOLERANCE, Plan, weights_for

# An exact fit costs about rows × support vectors × (non-zero features + KERNEL_COST), and two
# cores do about this much of that in a second. It is not timed, so that a seed fixes the choice.
KERNEL_COST = 12
WORK_PER_SECOND = 1e10
PATIENCE_SECONDS = 300
# Fits to samples of these sizes show how the support vectors grow with the rows.
PROBE_ROWS = (2_000, 8_000)
SHARED_OPTIONS = ("kernel", "degree", "coef0", "n_jobs")


def fit(
    problem: Problem, plan: Plan, features: Matrix, y: np.ndarray, max_time: float | None
) -> Any:
    """An estimator with the plan's parameters, fitted to features and their rows' targets."""
    options = problem.options
    estimator = _estimator(problem, plan, y)
    estimator.set_params(max_time=max_time, verbose=options.verbose)
    if options.probability:
        estimator.set_params(probability=True)
    with warnings.catch_warnings():
        if "gamma" in plan.tuned:  # Validation has judged it, and the advice is to tune it.
            warnings.simplefilter("ignore", KernelWarning)
        return estimator.fit(features, y)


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
    seconds_each = n_rows * (filled + KERNEL_COST) / WORK_PER_SECOND
    if n_rows * seconds_each <= patience:
        return False

    counts = []
    for sample, features in zip(samples, matrices, strict=True):
        y = problem.y[sample]
        y = y if problem.target.classes else (y - y.mean()) / plan.y_scale
        with warnings.catch_warnings(action="ignore"):  # The real fit will say the same.
            counts.append(max(len(_estimator(problem, plan, y).fit(features, y).support_), 1))
    growth = math.log(counts[1] / counts[0]) / math.log(len(samples[1]) / len(samples[0]))
    n_support = counts[1] * (n_rows / len(samples[1])) ** min(max(growth, 0), 1)
    seconds = n_support * seconds_each
    if seconds > patience:
        problem.notes.append(
            f"An exact fit would have about {n_support:,.0f} support vectors and take some "
            f"{seconds:,.0f} s on two cores, so the model is approximated on landmarks. "
            "--exact forces the exact fit."
        )
    return bool(seconds > patience)


def _estimator(problem: Problem, plan: Plan, y: np.ndarray) -> Any:
    options = problem.options
    settings: dict[str, Any] = {name: getattr(options, name) for name in SHARED_OPTIONS}
    settings |= plan.parameters
    if plan.landmarks or problem.target.classes:
        settings["random_state"] = options.random_state
    if plan.landmarks and options.n_landmarks:
        settings["n_landmarks"] = options.n_landmarks
    if problem.target.classes:
        kind = wm.LandmarkSVC if plan.landmarks else wm.SVC
        return kind(class_weight=weights_for(plan, y), **settings)
    if plan.landmarks:  # Its tolerance is relative.
        return wm.LandmarkSVR(**settings)
    return wm.SVR(tol=TOLERANCE * plan.spread, **settings)
