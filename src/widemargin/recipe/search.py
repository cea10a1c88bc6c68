"""Choosing by cross-validation: the objective, the preparation, and then the model."""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widemargin.arrays import has_unit_rows
from widemargin.kernels import RBF, Kernel, MinMax, Product, Tanimoto
from widemargin.kernels.base import Composite
from widemargin.messages import muted, option
from widemargin.model_selection import SVCCV, SVRCV
from widemargin.model_selection.log_loss import CalibratedAccuracy, LogLoss
from widemargin.model_selection.space import has_gamma, with_gamma
from widemargin.model_selection.splitters import Split
from widemargin.recipe.dataset import Dataset
from widemargin.recipe.decision import balanced_costs, given_costs
from widemargin.recipe.scores import METRICS
from widemargin.runtime import Deadline
from widemargin.tables import Matrix
from widemargin.tables.scaling import (
    Method,
    find_counts,
    is_fingerprint,
    share_a_unit,
    variances,
)
from widemargin.tables.spectra import FILTERS

# From this fraction, always predicting the majority looks good by accuracy, so that is no guide.
DOMINANT_CLASS = 0.8
# A majority counts as one from this many times an even fraction.
UNEVEN = 1.2
# A model whose accuracy is within this of the majority's fraction has only learned that fraction.
NO_BETTER = 0.01
# Where a class has this many times another's rows, the hinge loss may give up on the smaller one.
IMBALANCE = 2
# LIBSVM's defaults are too coarse for an unscaled target whose deviation is under SMALL_SPREAD.
EPSILON = 0.1
TOLERANCE = 1e-3
SMALL_SPREAD = 0.25
# Preparations are compared on a sample, on a coarse grid. Gamma is in units of 1 / total variance.
TRIAL_ROWS = 1_500
TRIAL_CS = (1.0, 8.0)
TRIAL_GAMMAS = (1 / 8, 1 / 2, 2.0)
# In spectra, the signal is nearly linear and has little noise, but little of the variance too.
SPECTRAL_CS = (8.0, 256.0)
SPECTRAL_GAMMAS = (1 / 64, 1 / 8, 1.0)
# The kernels of these metrics measure what two rows share, so a feature's zero must stay zero.
COUNT_METRICS = ("tanimoto", "minmax", "chi2")
# Those trials take at most this fraction of the time that is left, and the search this one after.
TRIAL_TIME = 0.2
SEARCH_TIME = 0.55
# A fit gets this long even when time is up, since a tiny one is over before that.
MIN_SECONDS = 0.05
# More rows than this hardly move the best parameters.
SEARCH_ROWS = 20_000
# With more features than this, most occur in too few rows to have a scale learned for them.
SCALED_FEATURES = 50_000
# Stands for C = inf in a search, where some candidates have no hard margin.
HARD_C = 2.0**15
# These metrics count mistakes by their costs, so the decision rule and a log loss can serve them.
COUNTING_METRICS = ("accuracy", "balanced_accuracy", "cost")


@dataclass(frozen=True)
class Objective:
    """The metric, the class costs and the scaling of the target that tuning uses.

    Attributes
    ----------
    metric : str
        The name of the main metric.
    costs : ndarray of shape (n_classes,)
        What a mistake on each class costs. They set the decision rule.
    y_mean, y_scale : float
        The SVM sees a quantity as (y - y_mean) / y_scale.
    spread : float
        The scaled target's standard deviation if it is under `SMALL_SPREAD`, and otherwise 1. It
        multiplies the default C, epsilon and tol.
    """

    metric: str
    costs: np.ndarray = field(default_factory=lambda: np.empty(0))
    y_mean: float = 0.0
    y_scale: float = 1.0
    spread: float = 1.0

    def targets(self, y: np.ndarray) -> np.ndarray:
        """Return `y` as the SVM sees it."""
        return y if len(self.costs) else (y - self.y_mean) / self.y_scale


@dataclass(frozen=True)
class Plan:
    """The choices with which a model can be fitted to any of the rows.

    Attributes
    ----------
    objective : Objective
    class_weights : ndarray of shape (n_classes,)
        What the fits weigh the classes by. The decision rule undoes any difference from the costs.
    kernel : str or Kernel
        A kernel object holds its own gamma, but not the scales of the features.
    method, use_text
        How numbers are scaled, and whether free text is kept.
    parameters, tuned, validation_score, scaling_scores, landmarks, notes
        As in `Summary`.
    search : SVCCV, SVRCV or None
    search_positions : ndarray or None
        Where the rows of the search stand in the caller's data.
    """

    objective: Objective
    class_weights: np.ndarray
    kernel: Any
    method: Method = "standard"
    use_text: bool = True
    parameters: dict[str, float] = field(default_factory=dict)
    tuned: list[str] = field(default_factory=list)
    validation_score: float | None = None
    scaling_scores: dict[str, float] = field(default_factory=dict)
    landmarks: bool = False
    notes: list[str] = field(default_factory=list)
    search: Any = None
    search_positions: np.ndarray | None = None

    @property
    def learns_scales(self) -> bool:
        """Whether each fit learns a scale for each feature from its own rows."""
        return bool(getattr(self.search, "scale_rounds_", None))

    @property
    def kernel_name(self) -> str:
        """The kernel in words, such as "rbf + laplacian"."""
        if isinstance(self.kernel, str):
            return self.kernel
        return _name_of(self.kernel)

    def class_weight_for(self, y: np.ndarray) -> dict[int, float] | None:
        """Return the `class_weight` of an SVM that is fitted to `y`."""
        return None if (self.class_weights == 1).all() else _by_label(self.class_weights, y)

    def with_note(self, note: str) -> "Plan":
        return replace(self, notes=[*self.notes, note])


def time_limit(deadline: Deadline, fraction: float) -> float | None:
    """Return that fraction of the seconds that are left, or None if there is no limit."""
    left = deadline.remaining()
    return None if np.isinf(left) else max(fraction * left, MIN_SECONDS)


def choose_plan(dataset: Dataset, deadline: Deadline) -> Plan:
    """Settle the objective, and search for the model that meets it."""
    options = dataset.options
    if not dataset.target.classes:
        return tune(dataset, _regression_objective(dataset), deadline)
    if isinstance(options.class_weight, dict):
        costs = given_costs(options.class_weight, dataset.target)
        return tune(dataset, Objective(options.metric or "cost", costs), deadline)
    totals = dataset.class_totals
    majority = totals.max() / totals.sum()
    may_balance = options.class_weight == "auto" and options.metric not in ("accuracy", "cost")
    should_balance = majority >= DOMINANT_CLASS or options.metric == "balanced_accuracy"
    if options.class_weight != "balanced" and not (may_balance and should_balance):
        plan = tune(
            dataset, Objective(options.metric or "accuracy", np.ones(len(totals))), deadline
        )
        # With a weak signal, even a smaller majority is the most accurate guess for every row.
        score = plan.validation_score if plan.objective.metric == "accuracy" else None
        is_futile = score is not None and score < _validated_majority(plan, dataset) + NO_BETTER
        if not (may_balance and is_futile and majority > UNEVEN / len(totals)):
            return plan
    objective = Objective(options.metric or "balanced_accuracy", balanced_costs(totals))
    plan = tune(dataset, objective, deadline)
    if options.class_weight != "auto" or options.threshold is not None:
        return plan
    return plan.with_note(
        f"One class has {majority:.0%} of the rows, so the classes are weighted to count equally. "
        f"For the highest plain accuracy instead, pass {option('class_weight', None)}."
    )


def tune(dataset: Dataset, objective: Objective, deadline: Deadline) -> Plan:
    """Choose everything that the objective and the caller leave open."""
    plan = Plan(objective, objective.costs, dataset.options.first_kernel)
    plans = _choose_preparation(plan, dataset, deadline)
    given = _given_parameters(objective, dataset)
    is_open = "C" not in given or ("gamma" not in given and has_gamma(plan.kernel))
    plan = _search_best_plan(plans, dataset, deadline) if is_open else plans[0]
    names = ["C"] + ["gamma"] * has_gamma(plan.kernel)
    names += ["epsilon"] * (dataset.target.task == "regression")
    chosen = (
        {"epsilon": EPSILON * objective.spread, "C": objective.spread} | plan.parameters | given
    )
    if isinstance(dataset.options.kernel, Kernel) and "gamma" in names:
        plan = replace(plan, kernel=with_gamma(plan.kernel, chosen["gamma"]))
    return replace(
        plan,
        parameters={name: float(chosen[name]) for name in names},
        tuned=[name for name in names if name not in given and plan.search is not None],
    )


def _validated_majority(plan: Plan, dataset: Dataset) -> float:
    """Return the largest class's fraction. In time order, that of the validated rows may differ."""
    found = plan.search.out_of_fold_
    if dataset.splitter.times is not None and found is not None:
        assert plan.search_positions is not None
        dataset = dataset[np.searchsorted(dataset.positions, plan.search_positions[found.rows])]
    return float(dataset.class_totals.max() / dataset.class_totals.sum())


def _regression_objective(dataset: Dataset) -> Objective:
    y, options = dataset.y, dataset.options
    mean = float(np.average(y, weights=dataset.weights))
    deviation = float(np.sqrt(np.average((y - mean) ** 2, weights=dataset.weights))) or 1.0
    scale = 1.0 if options.scale == "none" else deviation
    spread = deviation / scale if deviation < SMALL_SPREAD * scale else 1.0
    return Objective(options.metric or "r2", y_mean=mean, y_scale=scale, spread=spread)


def _choose_preparation(plan: Plan, dataset: Dataset, deadline: Deadline) -> list[Plan]:
    """Try one change after another on a sample, and keep each that scores better.

    The last changes are of the kernel. If one is kept, the plan from before them is returned too.
    """
    options, sample = dataset.options, dataset.sample(TRIAL_ROWS)
    methods = _scalings_to_try(sample) if options.scale == "auto" else [options.scale]
    plan = replace(plan, method=methods[0])
    folds = sample.splitter.repeated_folds(3 if len(sample) > TRIAL_ROWS / 2 else 5)
    changes: list[dict[str, Any]] = [{"method": method} for method in methods]
    changes += [{"use_text": True}] * dataset.text_is_optional
    if _needs_more_weight(plan.objective, dataset):
        changes.append({"class_weights": balanced_costs(dataset.class_totals)})
    changes += [{"method": "counts", "kernel": kernel} for kernel in _kernels_to_try(sample)]
    if len(changes) == 1 or not folds:
        return [plan]

    plan = first = replace(plan, use_text=not dataset.text_is_optional)
    limit = time_limit(deadline, TRIAL_TIME / len(changes))
    best = -np.inf
    scaling_scores: dict[str, float] = {}
    for change in changes:
        changed = replace(plan, **change)
        features = sample.fit_transformer(changed.method, changed.use_text).encode(sample.rows)
        grids = _trial_grids(changed, sample, features)
        search = _search(changed, sample, features, folds, grids, max_time=limit)
        if _deciding_score(search) > best:
            plan, best = changed, _deciding_score(search)
            first = first if "kernel" in change else plan
        # The score is NaN if time ran out first.
        is_news = plan is changed or changed.method not in scaling_scores
        if "method" in change and len(methods) > 1 and is_news and search.best_score_ > -np.inf:
            scaling_scores[changed.method] = _headline_score(plan.objective, sample, search)
    plans = [plan] if plan is first else [plan, first]
    return [replace(each, scaling_scores=scaling_scores) for each in plans]


def _trial_grids(plan: Plan, dataset: Dataset, features: Matrix) -> dict[str, Any]:
    """Return the coarse grid. A kernel object's gamma has other units, so the search finds it."""
    Cs, gammas = (SPECTRAL_CS, SPECTRAL_GAMMAS) if dataset.curve else (TRIAL_CS, TRIAL_GAMMAS)
    is_named = isinstance(plan.kernel, str)
    return {
        "C": np.multiply(Cs, plan.objective.spread),
        "gamma": np.multiply(gammas, _gamma_unit(features)) if is_named else None,
        "epsilon": [EPSILON * plan.objective.spread],
    }


def _scalings_to_try(dataset: Dataset) -> list[Method]:
    """Return the scalings that could be best. A tie goes to the first."""
    numbers, kernel = dataset.rows.numbers, dataset.options.first_kernel
    is_dense = isinstance(numbers, np.ndarray)
    values = numbers if is_dense else numbers.data
    if numbers.shape[1] == 0:
        return ["none"]
    if isinstance(kernel, Kernel) and any(leaf.metric in COUNT_METRICS for leaf in kernel.leaves()):
        if (values < 0).any():  # Sparse columns cannot be shifted.
            return ["counts" if is_dense else "none"]
        return ["counts", "none"] if is_dense and not find_counts(numbers).all() else ["counts"]
    if dataset.curve:
        return ["standard", "log", "shared", *cast(list[Method], list(FILTERS))]
    if has_unit_rows(numbers):
        return ["none"]
    if ((values == 0) | (values == 1)).all():  # The other scalings would be copies of these two.
        return ["shared", "standard"]
    if _may_learn_scales(dataset):
        # Those need only a fair start. Among a table's columns of many units, "shared" wins where
        # the large ones happen to matter, and the scales then never find the small ones.
        is_mixed = bool(dataset.schema.columns) and not share_a_unit(numbers)
        return ["standard", "log"] if is_mixed else ["standard", "log", "shared"]
    return ["standard", "log", "range", "shared"]


def _kernels_to_try(dataset: Dataset) -> list[Kernel]:
    """Return the kernels for fingerprints, if the rows are such. On bits, the two are equal."""
    numbers = dataset.rows.numbers
    is_open = _may_learn_scales(dataset) and dataset.options.scale in ("auto", "counts")
    if not (is_open and is_fingerprint(numbers)):
        return []
    has_counts = (numbers[:, find_counts(numbers)] > 1).sum() > 0
    return [Tanimoto(), MinMax()] if has_counts else [Tanimoto()]


def _needs_more_weight(objective: Objective, dataset: Dataset) -> bool:
    """Return whether balanced class weights may rank the rows better than the costs as weights.

    If one of two classes has too little weight, the hinge loss is least for a nearly constant
    function. The decision rule follows the costs whatever the weights are.
    """
    is_binary = objective.metric in COUNTING_METRICS and len(objective.costs) == 2
    if not (is_binary and _may_learn_scales(dataset)):
        return False
    weighted = dataset.class_totals * objective.costs
    return bool(weighted.max() >= IMBALANCE * weighted.min() > 0)


def _may_learn_scales(dataset: Dataset) -> bool:
    return dataset.options.kernel == "auto" and dataset.options.gamma is None


def _search_best_plan(plans: list[Plan], dataset: Dataset, deadline: Deadline) -> Plan:
    """Search for the model of the best plan. A tie goes to the first.

    The coarse trials cannot settle this, since they lack the learned scales, with which the RBF
    kernel finds the few bits that matter.
    """
    if len(plans) == 1:
        return _search_plan(plans[0], dataset, deadline)
    is_small = len(dataset) <= TRIAL_ROWS
    sample = dataset if is_small else dataset.sample(TRIAL_ROWS)
    limit = time_limit(deadline, (1 if is_small else TRIAL_TIME) / len(plans))
    searched = [_search_plan(plan, sample, Deadline(limit)) for plan in plans]
    best = int(np.argmax([_deciding_score(plan.search) for plan in searched]))
    return searched[best] if is_small else _search_plan(plans[best], dataset, deadline)


def _search_plan(plan: Plan, dataset: Dataset, deadline: Deadline) -> Plan:
    """Return the plan with the kernel and the parameters that the search finds."""
    options, sample = dataset.options, dataset.sample(SEARCH_ROWS)
    features = dataset.fit_transformer(plan.method, plan.use_text).encode(sample.rows)
    folds = sample.splitter.repeated_folds(options.folds)
    if not folds:
        plan = replace(plan, parameters={"gamma": _gamma_unit(features)})
        return plan.with_note("There are too few rows or groups to tune on.")

    limit = time_limit(deadline, SEARCH_TIME)
    search_deadline = Deadline(limit)
    settings: dict[str, Any] = {"return_train_score": True}
    if _may_learn_scales(dataset) and plan.kernel == "rbf" and features.shape[1] <= SCALED_FEATURES:
        settings = {"learn_scales": True, "kernel": "auto"}
    search = _search(
        plan, sample, features, folds, {}, max_time=limit, verbose=options.verbose, **settings
    )
    plan = replace(plan, parameters=search.best_params_)
    if search_deadline.expired():
        plan = plan.with_note(
            "The time limit cut the search short, so better parameters may exist."
        )
    if not np.isfinite(search.best_score_):
        return plan
    kernel = search.kernel_learner_.kernel if search.learn_scales else plan.kernel
    return replace(
        plan,
        kernel="rbf" if search.learn_scales and isinstance(kernel, RBF) else kernel,
        validation_score=_headline_score(plan.objective, sample, search),
        search=search,
        search_positions=sample.positions,
    )


def _search(
    plan: Plan,
    dataset: Dataset,
    features: Matrix,
    folds: list[Split],
    grids: dict[str, Any],
    **settings: Any,
) -> Any:
    """Fit a search with no refit. It finds the parameters in neither `grids` nor the options."""
    options, objective = dataset.options, plan.objective
    grids = grids | {name: [value] for name, value in _given_parameters(objective, dataset).items()}
    y = objective.targets(dataset.y)
    if dataset.target.classes:
        search = SVCCV(class_weight=plan.class_weight_for(y))
        if objective.metric == "roc_auc":  # It is not defined on one class.
            folds = [fold for fold in folds if np.ptp(y[fold[1]]) > 0] or folds
    else:
        # A search that finds C itself shrinks the tolerance itself.
        tol = TOLERANCE * (objective.spread if "C" in grids else 1)
        search = SVRCV(epsilons=grids.get("epsilon"), tol=tol)
        if objective.metric == "r2" and min(len(test) for _, test in folds) < 2:
            folds = [fold for fold in folds if len(fold[1]) > 1] or folds
    search.set_params(
        Cs=np.nan_to_num(grids["C"], posinf=HARD_C) if "C" in grids else None,
        gammas=grids.get("gamma") if has_gamma(plan.kernel) else None,
        cv=folds,
        scoring=_scoring(objective, dataset),
        kernel=plan.kernel,
        degree=options.degree,
        coef0=options.coef0,
        refit=False,
        return_train_score=False,
        n_jobs=options.n_jobs,
        random_state=options.seed,
    ).set_params(**settings)
    # A note tells of the time limit, and the final fit tells of the rest.
    with muted(ConvergenceWarning):
        return search.fit(features, y, dataset.weights)


def _scoring(objective: Objective, dataset: Dataset) -> dict[str, Any]:
    """Return the scorers. The first decides, and the one called "score" is the headline's."""
    if objective.metric not in COUNTING_METRICS:
        return {"score": METRICS[dataset.target.task][objective.metric]}
    costs = {
        "accuracy": np.ones(len(objective.costs)),
        "balanced_accuracy": balanced_costs(dataset.class_totals),
        "cost": objective.costs,
    }[objective.metric]
    return {
        "neg_log_loss": LogLoss(True, _by_label(objective.costs, dataset.y)),
        "score": CalibratedAccuracy(True, _by_label(costs, dataset.y)),
    }


def _deciding_score(search: Any) -> float:
    """Return the chosen candidate's score by the first scorer, or -inf if there is none."""
    if search is None:
        return -np.inf
    score = search.best_scores_[next(iter(search.scoring))]
    return -np.inf if np.isnan(score) else float(score)


def _headline_score(objective: Objective, dataset: Dataset, search: Any) -> float:
    """Return the chosen candidate's score, as the objective's metric and in the target's units."""
    score = float(search.best_score_)
    if objective.metric == "cost":
        return (1 - score) * float(np.average(objective.costs[dataset.y], weights=dataset.weights))
    return -score * objective.y_scale if objective.metric in ("rmse", "mae") else score


def _given_parameters(objective: Objective, dataset: Dataset) -> dict[str, float]:
    options = dataset.options
    epsilon = None if options.epsilon is None else options.epsilon / objective.y_scale
    given = {"C": options.C, "gamma": options.gamma, "epsilon": epsilon}
    return {name: value for name, value in given.items() if value is not None}


def _name_of(kernel: Kernel) -> str:
    """Return the names of a kernel's parts, without their weights, columns or parameters."""
    if not isinstance(kernel, Composite):
        return type(kernel).__name__.lower()
    names = [_name_of(part) for part in kernel.parts]
    if isinstance(kernel, Product):
        return " × ".join(f"({name})" if "+" in name else name for name in names)
    return " + ".join(names)


def _by_label(values: np.ndarray, y: np.ndarray) -> dict[int, float]:
    return {label: float(values[label]) for label in np.unique(y).tolist()}


def _gamma_unit(features: Matrix) -> float:
    return 1 / (float(variances(features).sum()) or 1.0)
