"""The recipe: read, hold some rows out, plan on the rest, score, and fit to everything."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.recipe import fitting
from widemargin.recipe.inputs import as_labelled
from widemargin.recipe.layout import Rows
from widemargin.recipe.model import Background, PreparedModel, Trial
from widemargin.recipe.options import Options
from widemargin.recipe.placement import Place, workplace
from widemargin.recipe.problem import Problem
from widemargin.recipe.scores import Scores
from widemargin.recipe.search import Plan, make_plan, time_share
from widemargin.recipe.summary import Summary, column_uses
from widemargin.recipe.target import Label
from widemargin.runtime import Watch

Judge = tuple[Rows, np.ndarray, list[Label]]  # Test rows, their targets, and their labels.

# Shapley values compare a row with this many training rows, which the model keeps.
BACKGROUND_ROWS = 30


def train(
    X: Any,
    y: Any,
    *,
    test: Any = None,
    groups: Any = None,
    order: Any = None,
    **options: Any,
) -> PreparedModel:
    """Prepare the data, tune a support vector machine, score it honestly and fit it.

    This is what ``widemargin train`` runs. Unless `test` is given, a fifth of the rows is held
    out from the preparation and the search to give the score, and the model is then fitted again
    to all the rows.

    Parameters
    ----------
    X : data frame, dict of columns, array or sparse matrix of shape (n_rows, n_columns)
        A table may hold numbers, categories, dates, ids, free text and missing values.
    y : array-like of shape (n_rows,), or str
        Labels or quantities, or the name of the column of `X` that holds them. Rows where it is
        missing are left out.
    test : tuple of (X, y), or a table that has the target's column, optional
        Rows to score on. All of `X` is then used for training.
    groups : str or array-like of shape (n_rows,), optional
        A column's name, or values. Rows of one group are never split between training and scoring.
    order : str, array-like of shape (n_rows,) or True, optional
        A column's name, or times, or True for the order of the rows. Every score then comes from
        rows that are later than those trained on.
    task : {"classification", "regression"}, optional
        By default the values of `y` decide.
    columns : dict, optional
        The kind of some columns: "number", "category", "date", "text", "id" or "ignore".
    decimal : {".", ","}, optional
        The decimal mark of numbers written as text, where they do not show it.
    day_first : bool, optional
        Whether 03/04/2024 is in April, where the other dates do not show it.
    scale : {"auto", "standard", "log", "range", "shared", "none"}, default="auto"
        How numbers are scaled; "auto" chooses by validation. "range" is [-1, 1].
    kernel : {"rbf", "linear", "poly", "sigmoid"}, default="rbf"
    C, gamma : float, optional
        For the scaled data. Each is tuned unless it is given.
    epsilon : float, optional
        For regression, in the units of `y`. It is tuned whenever C or gamma is.
    degree : int, default=3
    coef0 : float, default=0.0
    folds : int, default=5
    metric : str, optional
        What the search aims at: "accuracy", "balanced_accuracy", "f1_macro" or "roc_auc"; "r2",
        "rmse" or "mae". By default accuracy or R², and balanced accuracy if a class dominates.
    class_weight : "auto", "balanced", dict or None, default="auto"
        "auto" balances the classes if one dominates.
    probability : bool, default=False
        Whether to estimate probabilities. The predicted class is then the most probable one.
    landmarks : bool, optional
        Whether to approximate on landmarks. By default only if an exact fit would take too long.
    n_landmarks : int, optional
    device : str, optional
        Where to fit, such as "cuda"; the search stays on the CPU. Needs CuPy or PyTorch.
    scheduler : str, optional
        The address of a Dask scheduler to work on.
    max_time : float, optional
        Seconds. The search is cut short to leave time for the fits.
    n_jobs : int, optional
        Threads; by default every allowed core.
    random_state : int, default=0
    verbose : bool, default=False
        Whether to show progress bars.

    Returns
    -------
    PreparedModel
        It predicts from data like `X`; its ``summary`` says what was done and how well.
    """
    settings = Options.of(options)
    clock = Watch(settings.max_time)
    problem = Problem.read(X, y, groups, order, settings)
    # The test rows are read first, so that a fault in them costs no search.
    judge = None if test is None else _read_test(problem, test)
    with workplace(settings.device, settings.scheduler, len(problem.target.classes)) as place:
        return _train(problem, judge, place, clock)


def _train(problem: Problem, judge: Judge | None, place: Place, clock: Watch) -> PreparedModel:
    everything = np.arange(len(problem.y))
    split = None if judge else problem.splitter.hold_out()  # Rows to train on, and to score.
    taught = split[0] if split else everything
    plan = make_plan(problem, taught, clock)
    plan.landmarks = fitting.needs_landmarks(problem, plan, taught)

    started = time.monotonic()
    # An unfinished fit is of little use, so it gets half the limit even if the search overran.
    limit = problem.options.max_time
    allowed = limit and max(time_share(clock, 0.5 if split else 1) or 0, limit / 2)
    model = _fit(problem, plan, taught, place, allowed)
    fit_time = time.monotonic() - started
    labels, scored_on = problem.target.classes, "test rows"
    if judge:
        rows, truth, labels = judge
        positions = np.arange(len(truth))
    elif split:
        held = split[1]
        rows = problem.rows[held]
        truth = problem.y[held]
        positions = problem.positions[held]
        scored_on = problem.splitter.held_out_name
    else:
        problem.notes.append("There are too few rows or groups to hold any out for a score.")
        return model

    predictions = model.predict_features(model.encoder.apply(rows))
    scores = Scores.measure(truth, predictions, model.summary.trivial, labels)
    trial = Trial(model, rows, truth, predictions.values, positions, plan.search)
    if split and (time_share(clock, 1) or np.inf) < 1.5 * fit_time:
        problem.notes.append("No time was left to fit the model again with the held-out rows.")
    elif split:
        model = _fit(problem, plan, everything, place, time_share(clock, 1))
    summary = replace(model.summary, scores=scores, scored_on=scored_on)
    return replace(model, summary=summary, trial=trial)


def _read_test(problem: Problem, test: Any) -> Judge:
    is_pair = isinstance(test, tuple | list) and len(test) == 2 and not isinstance(test[1], dict)
    try:
        data, y = as_labelled(*test) if is_pair else as_labelled(test, problem.target.name)
        rows = problem.layout.read(data)
        truth, labels = problem.target.read(y)
        if np.isnan(truth).all():
            raise ValueError("No row has a value for the target, so there is nothing to score.")
    except ValueError as error:
        raise ValueError(f"In the test data: {error}") from None
    return rows, truth, labels


def _fit(
    problem: Problem, plan: Plan, rows: np.ndarray, place: Place, max_time: float | None
) -> PreparedModel:
    """The planned model, with all that it learns taken from `rows`."""
    layout = problem.layout
    target = problem.target
    y = problem.y[rows]
    encoder = problem.encoder(rows, plan.method, plan.use_text)
    features = encoder.apply(problem.rows[rows])
    if target.task == "regression":
        trivial = float(y.mean())
        target = replace(target, mean=trivial, scale=plan.y_scale)
        y = (y - target.mean) / target.scale
    else:
        trivial = float(np.bincount(y).argmax())
    estimator = fitting.fit(problem, plan, place(features), y, max_time)
    support = estimator.support_
    summary = Summary(
        n_rows=len(rows),
        n_features=features.shape[1],
        columns=column_uses(layout, encoder, problem.rows[rows]),
        kernel=problem.options.kernel,
        parameters=plan.parameters,
        tuned=plan.tuned,
        metric=plan.metric,
        validation_score=plan.validation_score,
        scaling_scores=plan.scaling_scores,
        n_centres=len(support),
        landmarks=plan.landmarks,
        trivial=trivial,
        scores=None,
        scored_on="",
        notes=problem.notes,
    )
    chosen = np.random.default_rng(problem.options.random_state).permutation(len(rows))
    kept = sparse.csr_array(features[chosen[:BACKGROUND_ROWS]])
    background = Background(kept.data, kept.indices, kept.indptr)
    support_rows = problem.positions[rows][support]
    return PreparedModel(layout, encoder, target, estimator, summary, background, support_rows)
