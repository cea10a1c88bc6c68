"""From the arguments of `fit` to a `Problem` whose splits the next rows will bear out."""

from dataclasses import replace
from typing import Any

import numpy as np

from widemargin.messages import option
from widemargin.recipe import guides, leaks
from widemargin.recipe.dependence import find_dependence
from widemargin.recipe.options import Options
from widemargin.recipe.problem import Problem
from widemargin.recipe.splits import Splitter
from widemargin.recipe.suspects import Suspect
from widemargin.tables import (
    AnySchema,
    Target,
    as_labelled,
    infer_schema,
    level_codes,
    listed,
)

# A smaller share of duplicates changes no score enough to be worth a note.
NOTED_DUPLICATES = 0.05


def read_problem(
    X: Any, y: Any, sample_weight: Any, groups: Any, order: Any, options: Options
) -> Problem:
    """Type the columns and the target, leave out what gives the target away, and set the splits."""
    order = None if order is False else order
    if groups is not None and order is not None:
        raise ValueError("Folds can keep groups together or follow time, but not both.")
    if (shape := getattr(X, "shape", ()))[1:] == (0,):  # The words are scikit-learn's.
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    is_labelled = options.task != "anomaly"
    problem = (_labelled if is_labelled else _unlabelled)(X, y, sample_weight, options)
    if problem.weights is not None and options.C is None:
        problem.weights = problem.weights / problem.weights.mean()  # The search expects such sizes.
    problem.weights_column = sample_weight if isinstance(sample_weight, str) else None

    groups_of_rows = None if groups is None else guides.read_groups(problem, groups)
    times = None if order is None else guides.read_times(problem, order)
    for guide, note in ((sample_weight, "it holds the weights"), (groups, "it holds the groups")):
        if isinstance(guide, str):
            guides.leave_out(problem, guide, note)
    if isinstance(order, str):
        guides.leave_out_trend(problem, order)
    if is_labelled:
        leaks.leave_out_target(problem, is_named=isinstance(y, str) or bool(getattr(y, "name", "")))
    else:
        groups_of_rows, times = _assume_dependence(problem, groups_of_rows, times)
    _check_some_use(problem)

    _set_splits(problem, groups_of_rows, times)
    if is_labelled and groups is None and order is None and options.split == "auto":
        _respect_dependence(problem, getattr(X, "index", None))
    _note_duplicates(problem)
    if is_labelled:
        leaks.name_predictors(problem)
    return problem


def _labelled(X: Any, y: Any, sample_weight: Any, options: Options) -> Problem:
    """The problem of the rows that have a target and a positive weight."""
    if y is None:
        raise ValueError(
            "Training requires y to be passed, but the target y is None. To look for unusual rows "
            f"without one, pass {option('task', 'anomaly')} to train."
        )
    data, labels = as_labelled(X, y, options.notation)
    schema = _schema(data, options.columns)
    target = Target.infer(labels, options.task, schema.decimal)
    options.check_task(target.task, target.name)
    values = target.read(labels)[0]
    weights = guides.read_weights(data, sample_weight)
    notes = []
    if n_unlabelled := np.isnan(values).sum():
        notes.append(
            f"{n_unlabelled:,} of {len(values):,} rows have no {target.name!r} and are left out."
        )
    kept = np.flatnonzero(~np.isnan(values) & (True if weights is None else weights > 0))
    if len(kept) == 1:
        raise ValueError("It takes more than one sample, with a target, to learn from.")
    if len(kept) == 0 or np.ptp(values[kept]) == 0:
        rows = "row" if weights is None else "row whose weight is not zero"
        value = "the same class" if target.classes else "the same value"
        raise ValueError(f"The target {target.name!r} has {value} in every {rows}.")
    y = values[kept].astype(int if target.classes else float)
    weights = None if weights is None else weights[kept]
    return Problem(data, schema, target, y, weights, kept, options, notes)


def _unlabelled(X: Any, y: Any, sample_weight: Any, options: Options) -> Problem:
    """The problem of telling the rows with a positive weight from any others."""
    options.check_task("anomaly", "")
    data = as_labelled(X, y)[0] if isinstance(y, str) else X
    data = options.as_written(data)
    schema = _schema(data, options.columns)
    # A column that never varied teaches a prediction nothing, but a change in it is an anomaly.
    steady = {
        column.name: "category" if data[column.name].floats is None else "number"
        for column in schema.columns
        if column.kind == "ignore"
        and not column.declared
        and (level_codes(data[column.name]) == 0).all()
    }
    if steady:
        schema = _schema(data, (options.columns or {}) | steady)
        for column in schema.columns:
            if column.name in steady:
                column.note, column.declared = "the same in every row", False
    weights = guides.read_weights(data, sample_weight)
    kept = np.arange(data.shape[0]) if weights is None else np.flatnonzero(weights > 0)
    if len(kept) < 2:
        raise ValueError(
            "It takes more than one sample, with a weight above zero, to show what is normal."
        )
    target = Target(name="", task="anomaly", note="as asked", classes=[])
    weights = None if weights is None else weights[kept]
    return Problem(data, schema, target, np.ones(len(kept)), weights, kept, options, [])


def _schema(data: Any, kinds: dict[str, str] | None) -> AnySchema:
    if data.shape[0] == 0:
        raise ValueError("There are no rows to learn from.")
    return infer_schema(data, kinds)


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


def _respect_dependence(problem: Problem, index: Any) -> None:
    """Split by an entity or by time, if a random split is found to flatter."""
    dependence = find_dependence(problem, guides.suspects(problem, index))
    if dependence is None:
        return
    found = dependence.suspect
    has_others = any(column.name != found.name for column in problem.used_columns)
    is_column = found.name in problem.data.columns
    if found.is_time:
        has_cycles = problem.schema.width > 1
        if is_column and not dependence.trend_holds and (has_others or has_cycles):
            guides.leave_out_trend(problem, found.name)
        _set_splits(problem, None, found.values)
    else:
        if is_column and has_others:
            guides.leave_out(problem, found.name, "it holds the groups")
        _set_splits(problem, found.values, None)
    problem.notes.append(
        f"The model does clearly worse on {_new_rows(found)} than a random split would suggest, "
        f"so the search and the scores use such rows. If your next rows {_old_rows(found)}, pass "
        f"{option('split', 'random')}."
    )


def _assume_dependence(
    problem: Problem, groups: np.ndarray | None, times: np.ndarray | None
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The groups or times that splits follow where no target can show whether they matter.

    Entities and trends give no features, or every new entity and later day would be an anomaly.
    """
    problem.read_rows()
    suspects = guides.suspects(problem) if problem.options.split == "auto" else []
    for suspect in suspects:
        if suspect.is_time:
            guides.leave_out_trend(problem, suspect.name)
        else:
            guides.leave_out(problem, suspect.name, "it names an entity")
    if not suspects or groups is not None or times is not None:
        return groups, times
    found = suspects[0]
    problem.notes.append(
        f"The threshold is set for {_new_rows(found)}. If your next rows {_old_rows(found)}, pass "
        f"{option('split', 'random')}."
    )
    return (None, found.values) if found.is_time else (found.values, None)


def _new_rows(suspect: Suspect) -> str:
    return f"{'later rows by' if suspect.is_time else 'rows with a new'} {suspect.name!r}"


def _old_rows(suspect: Suspect) -> str:
    if suspect.is_time:
        return "fall within the same period"
    return f"have the same values of {suspect.name!r} as these"


def _note_duplicates(problem: Problem) -> None:
    n_rows = len(problem.y)
    n_repeats = n_rows - len(np.unique(problem.with_duplicates(None)))
    if n_repeats > NOTED_DUPLICATES * n_rows:
        problem.notes.append(
            f"{n_repeats:,} of {n_rows:,} rows repeat another row. Equal rows are kept on one side "
            "of every split, so the scores are those of rows that the model has not seen."
        )
