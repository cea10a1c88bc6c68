"""Choosing by validation: the scaling, the use of text, class weights, and then the model."""

from dataclasses import replace
from typing import Any

import numpy as np

from widemargin.kernels import RBF
from widemargin.recipe.plan import EPSILON, Plan
from widemargin.recipe.problem import Problem
from widemargin.recipe.rule import balanced_costs
from widemargin.recipe.validation import COUNTING_METRICS, deciding_score, headline_score, validate
from widemargin.runtime import Deadline, ProgressBar
from widemargin.tables import Matrix
from widemargin.tables.scaling import Method, has_unit_rows, share_a_unit, variances

# Scalings are compared on a sample, over a coarse grid: gamma is in units of 1 / total variance.
TRIAL_ROWS = 1_500
TRIAL_CS = (1.0, 8.0)
TRIAL_GAMMAS = (1 / 8, 1 / 2, 2.0)
# Those trials take at most this share of the time that is left, and the search this share after.
TRIAL_SHARE = 0.2
SEARCH_SHARE = 0.55
# Where a class has this many times another's rows, the hinge loss may give up on the smaller one.
IMBALANCE = 2
# More rows than this hardly move the best parameters.
SEARCH_ROWS = 20_000
# With more features than this, most occur in too few rows to have a scale learned for them.
SCALED_FEATURES = 50_000
# The summary keeps this many of the columns that matter most.
RELEVANT_COLUMNS = 100

_CUT_SHORT = "The time limit cut the search short, so better parameters may exist."


def time_share(deadline: Deadline, share: float) -> float | None:
    """That share of the seconds that are left, or None if there is no limit."""
    left = deadline.remaining()
    return None if np.isinf(left) else max(share * left, 0.05)


def complete(plan: Plan, problem: Problem, rows: np.ndarray, deadline: Deadline) -> Plan:
    """Decide everything that the plan's aim and the caller leave open, looking at `rows` alone."""
    plan.kernel = "rbf" if problem.options.kernel == "auto" else problem.options.kernel
    _choose_preparation(plan, problem, rows, deadline)
    _choose_model(plan, problem, rows, deadline)
    return plan


def _choose_preparation(plan: Plan, problem: Problem, rows: np.ndarray, deadline: Deadline) -> None:
    """Try one change after another on a sample, and keep each that scores better."""
    options = problem.options
    methods = _worth_trying(problem, rows) if options.scale == "auto" else [options.scale]
    plan.method = methods[0]
    changes: list[dict[str, Any]] = [{"method": method} for method in methods]
    sample = problem.splitter.sample(rows, TRIAL_ROWS)
    folds = problem.splitter.validation_folds(sample, 3 if len(sample) > TRIAL_ROWS / 2 else 5)
    if not folds:
        return
    if problem.text_is_optional:
        plan.use_text = False
        changes.append({"use_text": True})
    if (weights := _other_class_weights(plan, problem, rows)) is not None:
        changes.append({"class_weights": weights})
    if len(changes) == 1:
        return
    limit = time_share(deadline, TRIAL_SHARE / len(changes))
    best = -np.inf
    with ProgressBar("Comparing preparations" if options.verbose else None) as bar:
        for done, change in enumerate(changes):
            bar.update(done / len(changes))
            search = _trial(replace(plan, **change), problem, sample, folds, limit)
            # The score is NaN if time ran out first.
            if "method" in change and len(methods) > 1 and np.isfinite(search.best_score_):
                plan.scaling_scores[change["method"]] = headline_score(
                    plan, problem, sample, search
                )
            if (score := deciding_score(search)) > best:
                best = score
                vars(plan).update(change)
        bar.update(1, plan.method)


def _trial(plan: Plan, problem: Problem, rows: np.ndarray, folds: Any, limit: float | None) -> Any:
    features = problem.encoder(rows, plan.method, plan.use_text).apply(problem.rows[rows])
    grids: dict[str, Any] = {
        "C": np.multiply(TRIAL_CS, plan.spread),
        "gamma": np.multiply(TRIAL_GAMMAS, _gamma_unit(features)),
        "epsilon": [EPSILON * plan.spread],
    }
    grids |= {name: [value] for name, value in _given(plan, problem).items()}
    return validate(plan, problem, features, rows, folds, grids, max_time=limit)


def _worth_trying(problem: Problem, rows: np.ndarray) -> list[Method]:
    """The scalings that could be best. A tie goes to the first."""
    numbers = problem.rows.numbers[rows]
    if numbers.shape[1] == 0 or has_unit_rows(numbers):
        return ["none"]
    values = numbers if isinstance(numbers, np.ndarray) else numbers.data
    if np.isin(values, (0, 1)).all():  # Of indicators, the other scalings make copies of these two.
        return ["shared", "standard"]
    if _learns_scales(problem):
        # Those need only a fair start. Among a table's columns of many units, "shared" wins where
        # the large ones happen to matter, and the scales then never find the small ones.
        is_mixed = bool(problem.schema.columns) and not share_a_unit(numbers)
        return ["standard", "log"] if is_mixed else ["standard", "log", "shared"]
    return ["standard", "log", "range", "shared"]


def _other_class_weights(plan: Plan, problem: Problem, rows: np.ndarray) -> np.ndarray | None:
    """Weights for the fits that may rank the rows better than the costs do as weights.

    If one of two classes has too little weight, the hinge loss is least for a nearly constant
    function. The decision rule follows the costs whatever the weights are.
    """
    if not (_learns_scales(problem) and plan.metric in COUNTING_METRICS and len(plan.costs) == 2):
        return None
    totals = problem.class_totals(rows)
    weighted = (totals * plan.costs)[totals > 0]
    return balanced_costs(totals) if weighted.max() >= IMBALANCE * weighted.min() else None


def _learns_scales(problem: Problem) -> bool:
    """Whether the caller has left the kernel and gamma open."""
    return problem.options.kernel == "auto" and problem.options.gamma is None


def _choose_model(plan: Plan, problem: Problem, rows: np.ndarray, deadline: Deadline) -> None:
    given = _given(plan, problem)
    names = ["C"] if plan.kernel == "linear" else ["C", "gamma"]
    all_given = all(name in given for name in names)
    if problem.target.task == "regression":
        names.append("epsilon")
    chosen = {"epsilon": EPSILON * plan.spread, "C": plan.spread}
    if not all_given:
        chosen |= _search(plan, problem, rows, deadline)
    if plan.search is not None:
        plan.tuned = [name for name in names if name not in given]
    plan.parameters = {name: float((chosen | given)[name]) for name in names}


def _search(plan: Plan, problem: Problem, rows: np.ndarray, deadline: Deadline) -> dict[str, float]:
    """Return the best parameters, and put the rest of what the search found into the plan."""
    options = problem.options
    sample = problem.splitter.sample(rows, SEARCH_ROWS)
    encoder = problem.encoder(rows, plan.method, plan.use_text)
    features = encoder.apply(problem.rows[sample])
    folds = problem.splitter.validation_folds(sample, options.folds)
    if not folds:
        problem.notes.append("There are too few rows or groups to tune on.")
        return {"gamma": _gamma_unit(features)}

    limit = time_share(deadline, SEARCH_SHARE)
    search_deadline = Deadline(limit)
    settings: dict[str, Any] = {"max_time": limit, "verbose": options.verbose}
    if _learns_scales(problem) and features.shape[1] <= SCALED_FEATURES:
        settings |= {"learn_scales": True, "kernel": "auto"}
    else:
        settings["return_train_score"] = True
    grids = {name: [value] for name, value in _given(plan, problem).items()}
    search = validate(plan, problem, features, sample, folds, grids, **settings)
    if search_deadline.expired() and _CUT_SHORT not in problem.notes:
        problem.notes.append(_CUT_SHORT)
    if np.isfinite(search.best_score_):
        plan.search = search
        plan.validation_score = headline_score(plan, problem, sample, search)
    if plan.search is not None and search.learn_scales:
        plan.kernel_learner = search.kernel_learner_ if search.scale_rounds_ else None
        kernel = search.kernel_learner_.kernel
        plan.kernel = "rbf" if isinstance(kernel, RBF) else kernel
        plan.relevance = _by_column(search.relevance_, encoder.sources(problem.schema))
    return search.best_params_


def _by_column(shares: np.ndarray, sources: list[str]) -> dict[str, float]:
    """Add up the features' shares by the column that they come from, the largest first."""
    totals: dict[str, float] = {}
    for source, share in zip(sources, shares.tolist(), strict=True):
        totals[source] = totals.get(source, 0.0) + share
    return dict(sorted(totals.items(), key=lambda item: -item[1])[:RELEVANT_COLUMNS])


def _given(plan: Plan, problem: Problem) -> dict[str, float]:
    options = problem.options
    epsilon = None if options.epsilon is None else options.epsilon / plan.y_scale
    given = {"C": options.C, "gamma": options.gamma, "epsilon": epsilon}
    return {name: value for name, value in given.items() if value is not None}


def _gamma_unit(features: Matrix) -> float:
    return 1 / (float(variances(features).sum()) or 1.0)
