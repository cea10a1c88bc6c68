"""Fitting the planned estimator: exact or on landmarks."""

from typing import Any

import numpy as np

import widemargin as wm
from widemargin.recipe.inputs import Matrix
from widemargin.recipe.problem import Problem
from widemargin.recipe.search import Plan, weights_for


def fit(
    problem: Problem, plan: Plan, features: Matrix, y: np.ndarray, max_time: float | None
) -> Any:
    """An estimator with the plan's parameters, fitted to prepared features and targets."""
    options = problem.options
    settings: dict[str, Any] = plan.parameters | {
        "kernel": options.kernel,
        "degree": options.degree,
        "coef0": options.coef0,
        "max_time": max_time,
        "n_jobs": options.n_jobs,
        "verbose": options.verbose,
    }
    if problem.target.task == "regression":
        return wm.SVR(**settings).fit(features, y)
    settings |= {"class_weight": weights_for(plan, y), "random_state": options.random_state}
    return wm.SVC(probability=options.probability, **settings).fit(features, y)
