"""Choosing by validation: the scaling, whether text helps, and the parameters."""

from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from widemargin.messages import muted
from widemargin.recipe.plan import Plan
from widemargin.recipe.problem import Problem
from widemargin.recipe.scores import METRICS
from widemargin.runtime import Watch
from widemargin.tables import Matrix
from widemargin.tables.scaling import Method, variances

# Scalings are compared on a sample, over a coarse grid: gamma is in units of 1 / total variance.
TRIAL_ROWS = 1_500
TRIAL_CS = (1.0, 8.0, 64.0)
TRIAL_GAMMAS = (1 / 8, 1 / 2, 2.0)
# More rows than this hardly move the best parameters.
SEARCH_ROWS = 20_000
# Stands for C = inf in a search, where some cells have no hard margin.
HARD_C = 2.0**15

# LIBSVM's defaults. They would swamp an unscaled target that varies little, so they shrink with it.
EPSILON = 0.1
TOLERANCE = 1e-3

_CUT_SHORT = "The time limit cut the search short, so better parameters may exist."


def time_share(clock: Watch, share: float) -> float | None:
    """That share of the seconds that are left, or None if there is no limit."""
    left = clock.left()
    return None if np.isinf(left) else max(share * left, 0.05)


def complete(plan: Plan, problem: Problem, rows: np.ndarray, clock: Watch) -> Plan:
    """Decide everything that the plan's aim and the caller leave open, looking at `rows` alone."""
    _choose_features(plan, problem, rows, clock)
    _choose_parameters(plan, problem, rows, clock)
    return plan


def _choose_features(plan: Plan, problem: Problem, rows: np.ndarray, clock: Watch) -> None:
    options = problem.options
    methods: list[Method] = [options.scale]
    if options.scale == "auto":
        methods = _worth_trying(problem, rows)
    plan.method = methods[0]
    try_text = problem.text_is_optional
    sample = problem.splitter.sample(rows, TRIAL_ROWS)
    folds = problem.splitter.validation_folds(sample, 3 if len(sample) > TRIAL_ROWS / 2 else 5)
    if not folds or (len(methods) == 1 and not try_text):
        return
    limit = time_share(clock, 0.2 / (len(methods) + try_text))
    sign = -1 if plan.metric in ("rmse", "mae", "cost") else 1

    def score(method: Method, use_text: bool) -> float:
        features = problem.encoder(sample, method, use_text).apply(problem.rows[sample])
        grids: dict[str, Any] = {
            "C": np.multiply(TRIAL_CS, plan.spread),
            "gamma": np.multiply(TRIAL_GAMMAS, _gamma_unit(features)),
            "epsilon": [EPSILON * plan.spread],
        }
        grids |= {name: [value] for name, value in _given(plan, problem).items()}
        search = _search(plan, problem, features, sample, folds, grids, limit, False)
        return _score(plan, problem, sample, search)

    with Watch(label="Comparing scalings" if options.verbose else None) as bar:
        for done, method in enumerate(methods):
            bar.show(done / (len(methods) + try_text), method)
            if np.isfinite(found := score(method, not try_text)):  # Or time ran out before any.
                plan.scaling_scores[method] = found
        if scores := plan.scaling_scores:
            plan.method = max((m for m in methods if m in scores), key=lambda m: sign * scores[m])
            if try_text:
                plan.use_text = sign * score(plan.method, True) > sign * scores[plan.method]
        bar.show(1, plan.method)


def _worth_trying(problem: Problem, rows: np.ndarray) -> list[Method]:
    """The scalings that could be best. A tie goes to the first."""
    numbers = problem.rows.numbers
    if numbers.shape[1] == 0:
        return ["none"]
    lengths = np.sqrt((numbers[rows] ** 2).sum(axis=1))
    if numbers.shape[1] > 2 and lengths.any() and np.allclose(lengths[lengths != 0], 1, atol=1e-2):
        return ["none"]  # Rows of length 1, such as tf-idf weights, have been scaled with care.
    values = numbers[rows] if isinstance(numbers, np.ndarray) else numbers[rows].data
    if np.isin(values, (0, 1)).all():  # Of indicators, the other scalings make copies of these two.
        return ["shared", "standard"]
    return ["standard", "log", "range", "shared"]


def _choose_parameters(plan: Plan, problem: Problem, rows: np.ndarray, clock: Watch) -> None:
    options = problem.options
    given = _given(plan, problem)
    names = ["C"] if options.kernel == "linear" else ["C", "gamma"]
    all_given = all(name in given for name in names)
    if problem.target.task == "regression":
        names.append("epsilon")
    chosen = {"epsilon": EPSILON * plan.spread, "C": plan.spread}
    if not all_given:
        sample = problem.splitter.sample(rows, SEARCH_ROWS)
        features = problem.encoder(rows, plan.method, plan.use_text).apply(problem.rows[sample])
        chosen["gamma"] = _gamma_unit(features)
        if folds := problem.splitter.validation_folds(sample, options.folds):
            grids = {name: (value,) for name, value in given.items()}
            limit = time_share(clock, 0.6)
            part = Watch(limit)
            search = _search(plan, problem, features, sample, folds, grids, limit, options.verbose)
            chosen |= search.best_params_
            if np.isfinite(search.best_score_):
                plan.search = search
                plan.validation_score = _score(plan, problem, sample, search)
                plan.tuned = [name for name in names if name not in given]
            if part.expired() and _CUT_SHORT not in problem.notes:
                problem.notes.append(_CUT_SHORT)
        else:
            problem.notes.append("There are too few rows or groups to tune on.")
    plan.parameters = {name: float((chosen | given)[name]) for name in names}


def _given(plan: Plan, problem: Problem) -> dict[str, float]:
    options = problem.options
    epsilon = None if options.epsilon is None else options.epsilon / plan.y_scale
    given = {"C": options.C, "gamma": options.gamma, "epsilon": epsilon}
    return {name: value for name, value in given.items() if value is not None}


def _search(
    plan: Plan,
    problem: Problem,
    features: Matrix,
    rows: np.ndarray,
    folds: Any,
    grids: dict[str, Any],
    max_time: float | None,
    verbose: bool,
) -> Any:
    options = problem.options
    y = problem.y[rows]
    weights = None if problem.weights is None else problem.weights[rows]
    if problem.target.task == "regression":
        y = plan.targets(y)
        # A search that finds C itself shrinks the tolerance itself.
        tol = TOLERANCE * (plan.spread if "C" in grids else 1)
        search = wm.SVRCV(epsilons=grids.get("epsilon"), tol=tol)
    else:
        search = wm.SVCCV()
        if plan.metric == "cost":
            weights = plan.costs[y] * problem.weights_of(rows)
        else:
            search.set_params(class_weight=plan.class_weight_for(y))
        if plan.metric == "roc_auc":  # It is not defined on one class.
            folds = [fold for fold in folds if np.ptp(y[fold[1]]) > 0] or folds
    search.set_params(
        Cs=np.nan_to_num(grids["C"], posinf=HARD_C) if "C" in grids else None,
        gammas=None if options.kernel == "linear" else grids.get("gamma"),
        cv=folds,
        scoring=METRICS[problem.target.task][plan.metric],
        kernel=options.kernel,
        degree=options.degree,
        coef0=options.coef0,
        refit=False,
        max_time=max_time,
        n_jobs=options.n_jobs,
        verbose=verbose,
        random_state=options.random_state,
    )
    with muted(
        ConvergenceWarning
    ):  # A note tells of the time limit, and the final fit of the rest.
        return search.fit(features, y, weights)


def _score(plan: Plan, problem: Problem, rows: np.ndarray, search: Any) -> float:
    """The search's best score, as the plan's metric and in the target's units."""
    score = float(search.best_score_)
    if plan.metric == "cost":
        return (1 - score) * float(
            np.average(plan.costs[problem.y[rows]], weights=problem.weights_of(rows))
        )
    return -score * plan.y_scale if search.scoring.startswith("neg_") else score


def _gamma_unit(features: Matrix) -> float:
    return 1 / (float(variances(features).sum()) or 1.0)
