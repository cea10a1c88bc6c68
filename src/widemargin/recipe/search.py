"""Choosing by validation: the scaling, whether text helps, class weights, and the parameters."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from sklearn.exceptions import UndefinedMetricWarning

import widemargin as wm
from widemargin.recipe.inputs import Matrix, listed
from widemargin.recipe.problem import Problem
from widemargin.recipe.scaling import Method, variances
from widemargin.recipe.scores import METRICS
from widemargin.runtime import Watch

# From this share, always predicting the majority looks good by accuracy, so accuracy is no guide.
DOMINANT_SHARE = 0.8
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
SMALL_SPREAD = 0.25

_CUT_SHORT = "The time limit cut the search short, so better parameters may exist."


@dataclass
class Plan:
    """Everything that is needed to fit the model to any of the rows."""

    metric: str
    class_weight: Any
    y_scale: float
    spread: float = 1.0  # Of a quantity as the estimator sees it, where that is small.
    method: Method = "standard"
    use_text: bool = True
    scaling_scores: dict[str, float] = field(default_factory=dict)
    parameters: dict[str, float] = field(default_factory=dict)
    tuned: list[str] = field(default_factory=list)
    validation_score: float | None = None
    search: Any = None
    landmarks: bool = False


def time_share(clock: Watch, share: float) -> float | None:
    """That share of the seconds that are left, or None if there is no limit."""
    left = clock.left()
    return None if np.isinf(left) else max(share * left, 0.05)


def make_plan(problem: Problem, rows: np.ndarray, clock: Watch) -> Plan:
    """Decide everything that the caller left open, looking at `rows` alone."""
    options = problem.options
    y = problem.y[rows]
    if problem.target.task == "regression":
        deviation = float(y.std()) or 1.0
        y_scale = 1.0 if options.scale == "none" else deviation
        spread = deviation / y_scale if deviation < SMALL_SPREAD * y_scale else 1.0
        plan = Plan(options.metric or "r2", None, y_scale, spread)
        return _complete(plan, problem, rows, clock)

    majority = np.bincount(y).max() / len(y)
    open_choice = options.class_weight == "auto"
    plan = Plan(options.metric or "accuracy", None if open_choice else _weights(problem), 1.0)
    if options.class_weight == "balanced":
        plan.metric = options.metric or "balanced_accuracy"
    may_balance = open_choice and options.metric != "accuracy"
    if may_balance and (majority >= DOMINANT_SHARE or plan.metric == "balanced_accuracy"):
        return _complete(_balanced(problem, majority), problem, rows, clock)
    plan = _complete(plan, problem, rows, clock)
    # With a weak signal, even a smaller majority is the most accurate guess for every row.
    score = plan.validation_score
    uneven = majority > 1.2 / len(problem.target.classes)
    if may_balance and uneven and plan.metric == "accuracy" and score and score < majority + 0.01:
        return _complete(_balanced(problem, majority), problem, rows, clock)
    return plan


def _balanced(problem: Problem, majority: float) -> Plan:
    problem.notes.append(
        f"One class has {majority:.0%} of the rows, so the classes are weighted to count equally. "
        "For the highest plain accuracy instead, pass --class-weight none."
    )
    return Plan(problem.options.metric or "balanced_accuracy", "balanced", 1.0)


def _weights(problem: Problem) -> Any:
    """The caller's class weights, by the position of each class."""
    weights = problem.options.class_weight
    classes = problem.target.classes
    if not isinstance(weights, dict):
        return weights
    positions, labels = problem.target.read(pl.Series([str(label) for label in weights]))
    if labels != classes or np.isnan(positions).any():
        raise ValueError(
            f"There are weights for {listed(list(weights))}, but the classes are {listed(classes)}."
        )
    return dict(zip(positions.astype(int).tolist(), weights.values(), strict=True))


def _complete(plan: Plan, problem: Problem, rows: np.ndarray, clock: Watch) -> Plan:
    if plan.metric == "roc_auc" and len(problem.target.classes) > 2:
        raise ValueError("The metric roc_auc needs two classes; try balanced_accuracy.")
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
    sign = -1 if METRICS[problem.target.task][plan.metric].startswith("neg_") else 1

    def score(method: Method, use_text: bool) -> float:
        features = problem.encoder(sample, method, use_text).apply(problem.rows[sample])
        grids: dict[str, Any] = {
            "C": np.multiply(TRIAL_CS, plan.spread),
            "gamma": np.multiply(TRIAL_GAMMAS, _gamma_unit(features)),
            "epsilon": [EPSILON * plan.spread],
        }
        grids |= {name: [value] for name, value in _given(plan, problem).items()}
        return _score(plan, _search(plan, problem, features, sample, folds, grids, limit, False))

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
                plan.validation_score = _score(plan, search)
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
    if problem.target.task == "regression":
        y = (y - y.mean()) / plan.y_scale
        # A search that finds C itself shrinks the tolerance itself.
        tol = TOLERANCE * (plan.spread if "C" in grids else 1)
        search = wm.SVRCV(epsilons=grids.get("epsilon"), tol=tol)
    else:
        search = wm.SVCCV(class_weight=weights_for(plan, y))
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
    with warnings.catch_warnings():
        # A small class is absent from some folds, which the scorers remark on for every cell.
        warnings.filterwarnings("ignore", "y_pred contains classes not in y_true|A single label")
        warnings.simplefilter("ignore", UndefinedMetricWarning)
        warnings.filterwarnings("ignore", "The search stopped at max_time")  # A note says so.
        return search.fit(features, y)


def weights_for(plan: Plan, y: np.ndarray) -> Any:
    """The plan's class weights, less those of classes that `y` lacks."""
    if not isinstance(plan.class_weight, dict):
        return plan.class_weight
    return {label: plan.class_weight.get(label, 1.0) for label in np.unique(y).tolist()}


def _score(plan: Plan, search: Any) -> float:
    """The search's best score, with errors made positive and put back in the target's units."""
    score = float(search.best_score_)
    return -score * plan.y_scale if search.scoring.startswith("neg_") else score


def _gamma_unit(features: Matrix) -> float:
    return 1 / (float(variances(features).sum()) or 1.0)
