"""One cross-validated search for a plan: what it is scored by, and what it reports."""

from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widemargin.messages import muted
from widemargin.model_selection import SVCCV, SVRCV
from widemargin.model_selection.log_loss import CalibratedAccuracy, LogLoss
from widemargin.recipe.plan import TOLERANCE, Plan
from widemargin.recipe.problem import Problem
from widemargin.recipe.rule import balanced_costs
from widemargin.recipe.scores import METRICS
from widemargin.tables import Matrix

# Stands for C = inf in a search, where some candidates have no hard margin.
HARD_C = 2.0**15
# These headlines count mistakes by their costs, so the decision rule and a log loss can serve them.
COUNTING_METRICS = ("accuracy", "balanced_accuracy", "cost")


def validate(
    plan: Plan,
    problem: Problem,
    features: Matrix,
    rows: np.ndarray,
    folds: Any,
    grids: dict[str, Any],
    **settings: Any,
) -> Any:
    """Return a fitted search with no refit. What `grids` lacks is found from the data."""
    options = problem.options
    y = plan.targets(problem.y[rows])
    if problem.target.classes:
        search = SVCCV(class_weight=plan.class_weight_for(y))
        if plan.metric == "roc_auc":  # It is not defined on one class.
            folds = [fold for fold in folds if np.ptp(y[fold[1]]) > 0] or folds
    else:
        # A search that finds C itself shrinks the tolerance itself.
        tol = TOLERANCE * (plan.spread if "C" in grids else 1)
        search = SVRCV(epsilons=grids.get("epsilon"), tol=tol)
    search.set_params(
        Cs=np.nan_to_num(grids["C"], posinf=HARD_C) if "C" in grids else None,
        gammas=None if plan.kernel == "linear" else grids.get("gamma"),
        cv=folds,
        scoring=_scoring(plan, problem, rows),
        kernel=plan.kernel,
        degree=options.degree,
        coef0=options.coef0,
        refit=False,
        return_train_score=False,
        n_jobs=options.n_jobs,
        random_state=options.random_state,
    ).set_params(**settings)
    # A note tells of the time limit, and the final fit tells of the rest.
    with muted(ConvergenceWarning):
        return search.fit(features, y, None if problem.weights is None else problem.weights[rows])


def deciding_score(search: Any) -> float:
    """The score by which a search chose, which is smooth where the headline allows."""
    name = next(iter(search.scoring))
    return float(search.cv_results_[f"mean_test_{name}"][search.best_index_])


def headline_score(plan: Plan, problem: Problem, rows: np.ndarray, search: Any) -> float:
    """The chosen candidate's score, as the plan's metric and in the target's units."""
    score = float(search.best_score_)
    if plan.metric == "cost":
        mean_cost = np.average(plan.costs[problem.y[rows]], weights=problem.weights_of(rows))
        return (1 - score) * float(mean_cost)
    return -score * plan.y_scale if plan.metric in ("rmse", "mae") else score


def _scoring(plan: Plan, problem: Problem, rows: np.ndarray) -> dict[str, Any]:
    """The first score decides, and the one called "score" is the headline's."""
    if plan.metric in COUNTING_METRICS:
        costs = {
            "accuracy": np.ones(len(plan.costs)),
            "balanced_accuracy": balanced_costs(problem.class_totals(rows)),
            "cost": plan.costs,
        }[plan.metric]
        y = problem.y[rows]
        return {
            "neg_log_loss": LogLoss(True, _by_label(plan.costs, y)),
            "score": CalibratedAccuracy(True, _by_label(costs, y)),
        }
    return {"score": METRICS[problem.target.task][plan.metric]}


def _by_label(costs: np.ndarray, y: np.ndarray) -> dict[int, float]:
    return {label: float(costs[label]) for label in np.unique(y).tolist()}
