"""The rows that give a model its score, and the evidence that is kept of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import structs

from widemargin.recipe.guides import read_weights
from widemargin.recipe.parts import Parts
from widemargin.recipe.problem import Problem
from widemargin.recipe.scores import Predictions, Truth
from widemargin.tables import Rows, as_labelled


@dataclass
class Trial:
    """The evidence behind a model's score, for the report. It is not saved with the model.

    Attributes
    ----------
    model : PreparedModel
        The model that was scored, which has not seen the rows below.
    rows : Rows
    truth, predicted : ndarray of shape (n_rows,)
        Quantities, or positions among the scores' labels. `truth` is NaN for unlabelled rows.
        For anomalies, `predicted` is 1 or -1, and `truth` is 1.
    scores, probabilities : ndarray or None
        As in `Predictions`. A classifier that was tuned has probabilities, asked for or not.
    weights : ndarray of shape (n_rows,) or None
    positions : ndarray of shape (n_rows,)
        Where the rows stand in the training or test data.
    search : SVCCV, SVRCV or None
    """

    model: Any
    rows: Rows
    truth: np.ndarray
    predicted: np.ndarray
    scores: np.ndarray | None
    probabilities: np.ndarray | None
    weights: np.ndarray | None
    positions: np.ndarray
    search: Any


@dataclass
class Judge:
    """The rows that give the score, where they stand in their data, and what they are called."""

    rows: Rows
    truth: Truth
    positions: np.ndarray
    name: str


def held_out_judge(problem: Problem, rows: np.ndarray) -> Judge:
    """Some of the problem's own rows."""
    weights = None if problem.weights is None else problem.weights[rows]
    splitter = problem.splitter
    truth = Truth(problem.y[rows], problem.target.classes, weights, splitter.independent(rows))
    return Judge(problem.rows[rows], truth, problem.positions[rows], splitter.held_out_name)


def test_judge(problem: Problem, test: Any) -> Judge:
    """The caller's test rows: a pair of X and y, or a table that has all that is needed."""
    is_pair = isinstance(test, tuple | list) and len(test) == 2 and not isinstance(test[1], dict)
    try:
        X, y = test if is_pair else (test, problem.target.name)
        if problem.target.task == "anomaly":
            data = problem.options.as_written(X)
            truth = Truth(np.ones(data.shape[0]), [])
        else:
            data, y = as_labelled(X, y, problem.options.notation)
            truth = Truth(*problem.target.read(y))
        if problem.weights_column in getattr(data, "columns", ()):
            truth.weights = read_weights(data, problem.weights_column)
        rows = problem.schema.read(data, strict=True)
        truth.known()  # It raises if there is nothing to score.
    except ValueError as error:
        raise ValueError(f"In the test data: {error}") from None
    return Judge(rows, truth, np.arange(len(rows)), "test rows")


def with_scores(
    parts: Parts, scored: Any, judge: Judge, predictions: Predictions, search: Any
) -> tuple[Parts, Trial]:
    """`parts` with the scores of the model `scored`, and the trial that gave them."""
    truth = judge.truth
    scores = scored.parts_.measure(truth, predictions)
    summary = structs.replace(parts.summary, scores=scores, scored_on=judge.name)
    trial = Trial(
        scored, judge.rows, truth.values, *predictions, truth.weights, judge.positions, search
    )
    return structs.replace(parts, summary=summary), trial
