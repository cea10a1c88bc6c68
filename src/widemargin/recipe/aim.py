"""What training aims at: the headline metric, and what each kind of mistake costs."""

import numpy as np

from widemargin.messages import option
from widemargin.recipe.plan import Plan
from widemargin.recipe.problem import Problem
from widemargin.recipe.rule import balanced_costs, given_costs
from widemargin.recipe.search import complete
from widemargin.runtime import Deadline

# From this share, always predicting the majority looks good by accuracy, so accuracy is no guide.
DOMINANT_SHARE = 0.8
# A majority counts as one from this many times an even share.
UNEVEN = 1.2
# A model whose accuracy is within this of the majority's share has only learned that share.
NO_BETTER = 0.01
# An unscaled target that varies less than this would be swamped by LIBSVM's epsilon and tolerance.
SMALL_SPREAD = 0.25


def make_plan(problem: Problem, rows: np.ndarray, deadline: Deadline) -> Plan:
    """Settle the aim and search for the model that meets it, looking at `rows` alone."""
    if not problem.target.classes:
        return complete(_for_quantity(problem, rows), problem, rows, deadline)
    _check_two_classes(problem)
    options = problem.options
    totals = problem.class_totals(rows)
    majority = totals.max() / totals.sum()
    if isinstance(options.class_weight, dict):
        costs = given_costs(options.class_weight, problem.target)
        return complete(Plan(options.metric or "cost", costs, costs), problem, rows, deadline)

    may_balance = options.class_weight == "auto" and options.metric not in ("accuracy", "cost")
    should_balance = majority >= DOMINANT_SHARE or options.metric == "balanced_accuracy"
    if options.class_weight != "balanced" and not (may_balance and should_balance):
        equal = np.ones(len(totals))
        plan = complete(Plan(options.metric or "accuracy", equal, equal), problem, rows, deadline)
        # With a weak signal, even a smaller majority is the most accurate guess for every row.
        score = plan.validation_score if plan.metric == "accuracy" else None
        is_futile = score is not None and score < majority + NO_BETTER
        if not (may_balance and is_futile and majority > UNEVEN / len(totals)):
            return plan
    if options.class_weight == "auto" and options.threshold is None:
        problem.notes.append(
            f"One class has {majority:.0%} of the rows, so the classes are weighted to count "
            f"equally. For the highest plain accuracy instead, pass {option('class_weight', None)}."
        )
    costs = balanced_costs(totals)
    return complete(
        Plan(options.metric or "balanced_accuracy", costs, costs), problem, rows, deadline
    )


def _for_quantity(problem: Problem, rows: np.ndarray) -> Plan:
    y, weights = problem.y[rows], problem.weights_of(rows)
    mean = float(np.average(y, weights=weights))
    deviation = float(np.sqrt(np.average((y - mean) ** 2, weights=weights))) or 1.0
    scale = 1.0 if problem.options.scale == "none" else deviation
    spread = deviation / scale if deviation < SMALL_SPREAD * scale else 1.0
    return Plan(problem.options.metric or "r2", y_mean=mean, y_scale=scale, spread=spread)


def _check_two_classes(problem: Problem) -> None:
    options, n_classes = problem.options, len(problem.target.classes)
    asked = {
        "The metric roc_auc": options.metric == "roc_auc",
        option("positive"): options.positive is not None,
        option("threshold"): options.threshold is not None,
    }
    for name, is_asked in asked.items():
        if is_asked and n_classes > 2:
            raise ValueError(f"{name} needs two classes, but the target has {n_classes}.")
