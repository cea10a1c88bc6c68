"""From the arguments of `fit` to a `Problem` whose splits the next rows will bear out."""

from dataclasses import replace
from typing import Any

import numpy as np

from widemargin.messages import option
from widemargin.recipe import guides, leaks
from widemargin.recipe.dependence import find_dependence, trend_holds
from widemargin.recipe.options import Options
from widemargin.recipe.problem import Problem
from widemargin.recipe.splits import Splitter
from widemargin.tables import (
    AnySchema,
    Target,
    as_labelled,
    infer_schema,
    listed,
)

# A smaller share of duplicates changes no score enough to be worth a note.
NOTED_DUPLICATES = 0.05


def read_problem(
    X: Any, y: Any, sample_weight: Any, groups: Any, order: Any, options: Options
) -> Problem:
    """Type the columns and the target, leave out what gives the target away, and set the splits."""
    data, labels = as_labelled(X, y, options.notation)
    order = None if order is False else order
    if data.shape[0] == 0:
        raise ValueError("There are no rows to learn from.")
    if groups is not None and order is not None:
        raise ValueError("Folds can keep groups together or follow time, but not both.")
    schema = infer_schema(data, options.columns)
    target = Target.infer(labels, options.task, schema.decimal)
    options.check_task(target.task, target.name)
    weights = guides.read_weights(data, sample_weight)
    problem = _labelled(data, schema, target, target.read(labels)[0], weights, options)

    groups_of_rows = None if groups is None else guides.read_groups(problem, groups)
    times = None if order is None else guides.read_times(problem, order)
    for guide, note in ((sample_weight, "it holds the weights"), (groups, "it holds the groups")):
        if isinstance(guide, str):
            guides.leave_out(problem, guide, note)
    if isinstance(order, str):
        guides.leave_out_trend(problem, order)
    leaks.leave_out_target(problem, is_named=isinstance(y, str) or bool(getattr(y, "name", None)))
    _check_some_use(problem)

    _set_splits(problem, groups_of_rows, times)
    if groups is None and order is None and options.split == "auto":
        _respect_dependence(problem)
    _note_duplicates(problem)
    leaks.name_predictors(problem)
    return problem


def _labelled(
    data: Any,
    schema: AnySchema,
    target: Target,
    values: np.ndarray,
    weights: np.ndarray | None,
    options: Options,
) -> Problem:
    """The problem of the rows that have a target and a positive weight."""
    notes = []
    if n_unlabelled := np.isnan(values).sum():
        notes.append(
            f"{n_unlabelled:,} of {len(values):,} rows have no {target.name!r} and are left out."
        )
    kept = np.flatnonzero(~np.isnan(values) & (True if weights is None else weights > 0))
    if len(kept) == 0 or np.ptp(values[kept]) == 0:
        rows = "row" if weights is None else "row whose weight is not zero"
        value = "the same class" if target.classes else "the same value"
        raise ValueError(f"The target {target.name!r} has {value} in every {rows}.")
    y = values[kept].astype(int if target.classes else float)
    weights = None if weights is None else weights[kept]
    return Problem(data, schema, target, y, weights, kept, options, notes)


def _check_some_use(problem: Problem) -> None:
    columns = problem.schema.columns
    if columns and not problem.used_columns:
        reasons = [f"{column.name}: {column.note}" for column in columns]
        raise ValueError(
            f"No column can be learned from ({listed(reasons)}). "
            f"{option('columns', {'NAME': 'KIND'})} overrides this."
        )


def _set_splits(problem: Problem, groups: np.ndarray | None, times: np.ndarray | None) -> None:
    problem.read_rows()
    classes = problem.y if problem.target.classes else None
    splitter = Splitter(
        classes, problem.with_duplicates(groups), times, problem.options.random_state
    )
    if times is not None:
        splitter = replace(splitter, held_out_name="held-out later rows")
    elif groups is not None:
        splitter = replace(splitter, held_out_name="rows of held-out groups")
    problem.splitter = splitter


def _respect_dependence(problem: Problem) -> None:
    """Split by an entity or by time, if a random split is found to flatter."""
    found = find_dependence(problem, guides.suspects(problem))
    if found is None:
        return
    if found.is_time:
        if not trend_holds(problem, found):
            guides.leave_out_trend(problem, found.name)
        _set_splits(problem, None, found.values)
        finding = f"later rows by {found.name!r}"
        others = "fall within the same period"
    else:
        if [column.name for column in problem.used_columns] != [found.name]:
            guides.leave_out(problem, found.name, "it holds the groups")
        _set_splits(problem, found.values, None)
        finding = f"rows with a new {found.name!r}"
        others = f"have the same values of {found.name!r} as these"
    problem.notes.append(
        f"The model does clearly worse on {finding} than a random split would suggest, so the "
        f"search and the scores use such rows. If your next rows {others}, pass "
        f"{option('split', 'random')}."
    )


def _note_duplicates(problem: Problem) -> None:
    n_rows = len(problem.y)
    n_repeats = n_rows - len(np.unique(problem.with_duplicates(None)))
    if n_repeats > NOTED_DUPLICATES * n_rows:
        problem.notes.append(
            f"{n_repeats:,} of {n_rows:,} rows repeat another row. Equal rows are kept on one side "
            "of every split, so the scores are those of rows that the model has not seen."
        )
