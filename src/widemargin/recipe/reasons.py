"""Predictions explained in the terms of the user's table: one row in full, or many in brief."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.recipe.shares import (
    Shares,
    View,
    background_like,
    decisions,
    find_shares,
    is_a_column,
    telling_words,
)
from widemargin.tables import Label, Matrix, Rows

# A reason quotes this many characters of a cell.
QUOTED_CHARACTERS = 60

_DIRECTIONS = {
    "regression": ("raises the prediction", "lowers the prediction"),
    "anomaly": ("toward normal", "toward an alarm"),
}


@dataclass
class Neighbour:
    """A training row, counted from 1, and its term in the decision value."""

    row: int
    label: Label | None
    similarity: float
    contribution: float


@dataclass
class Share:
    """A column, its value in the explained row, and what that adds to the decision value.

    For a text or a sequence, `words` are those that push furthest in the same direction.
    """

    column: str
    value: str
    contribution: float
    words: list[str]


@dataclass
class Reasons:
    """Why one row gets its prediction.

    Attributes
    ----------
    prediction : label or float
    against : label or None
        The class that the prediction is weighed against. None for regression and anomalies.
    decision : float
        Positive for the prediction and negative for the other class. For regression it is the
        prediction itself, and for anomalies the kernel sum less its threshold.
    typical : float
        The mean decision value of a sample of training rows.
    neighbours : list of Neighbour
        The largest terms for the prediction, and then the largest against it.
    total_for, total_against, intercept : float
        The sums of all the terms on either side, and the constant. They add up to `decision`.
    columns : list of Share
        The largest shares of ``decision - typical``.
    method : {"shapley", "swap"}
        Exact Shapley values, which add up to that difference; or, for kernels that have none, how
        much the decision value falls when the column alone is taken from the sample.
    """

    prediction: Label
    against: Label | None
    decision: float
    typical: float
    neighbours: list[Neighbour]
    total_for: float
    total_against: float
    intercept: float
    columns: list[Share]
    method: str


def find_reasons(model: Any, rows: Rows, position: int, top: int) -> Reasons:
    """Explain one of the rows that the model's schema read."""
    from widemargin import explain  # Predicting should not wait for it.

    positions = np.array([position])
    features = model.encoder.apply(rows[positions])
    shares = find_shares(model, features)
    pair = None if shares.pairs is None else shares.pairs[0]
    terms = explain.influence(View(model), features, top=top, classes=pair, both_sides=True)
    neighbours = [
        Neighbour(
            int(training_row) + 1,
            None if terms.labels is None else terms.labels[0, at].item(),
            float(terms.similarities[0, at]),
            float(terms.contributions[0, at]),
        )
        for at, training_row in enumerate(terms.rows[0])
        if training_row >= 0
    ]
    return Reasons(
        prediction=View(model).predict(features).item(),
        against=None if pair is None else pair[1].item(),
        decision=float(terms.decision[0]),
        typical=float(decisions(model, background_like(model, features), pair).mean()),
        neighbours=sorted(neighbours, key=lambda one: one.contribution < 0),
        total_for=float(terms.totals[0, 0]),
        total_against=float(terms.totals[0, 1]),
        intercept=float(terms.intercept[0]),
        columns=leading_shares(model, rows, positions, features, shares, top)[0],
        method=shares.method,
    )


def reason_columns(model: Any, rows: Rows, features: Matrix, top: int) -> dict[str, np.ndarray]:
    """The columns `reason_1` to `reason_N`, each like "Income = 80 (toward bad)"."""
    shares = find_shares(model, features)
    leading = leading_shares(model, rows, np.arange(len(rows)), features, shares, top)
    said = np.full((len(rows), min(top, len(shares.columns))), None, object)
    for row, of_row in enumerate(leading):
        pair = None if shares.pairs is None else shares.pairs[row]
        for at, share in enumerate(of_row):
            if share.contribution:
                said[row, at] = f"{describe(share)} ({direction(model, pair, share.contribution)})"
    return {f"reason_{at}": column for at, column in enumerate(said.T, 1)}


def describe(share: Share) -> str:
    """A column with its value, or with its telling words."""
    if share.words:
        return f"{share.column} has {', '.join(map(repr, share.words))}"
    if len(share.value) > QUOTED_CHARACTERS:
        return f"{share.column} = {share.value[: QUOTED_CHARACTERS - 1]}…"
    return f"{share.column} = {share.value}" if share.value else f"{share.column} is missing"


def direction(model: Any, pair: Any, contribution: float) -> str:
    """Which way a contribution pushes, in words."""
    side = int(contribution < 0)
    return _DIRECTIONS[model.task][side] if pair is None else f"toward {pair[side]}"


def leading_shares(
    model: Any, rows: Rows, positions: np.ndarray, features: Matrix, shares: Shares, top: int
) -> list[list[Share]]:
    """The `top` largest shares of each of the rows at `positions`, which `features` are of."""
    order = np.argsort(-np.abs(shares.values), axis=1, kind="stable")[:, :top]
    texts = {one.column for one in model.encoder.vocabularies if one.is_text}
    found: dict[tuple[int, int], Share] = {}
    for at in np.unique(order).tolist():
        name = shares.columns[at]
        having = np.flatnonzero((order == at).any(axis=1))
        sizes = shares.values[having, at]
        cells = ["?"] * len(having)
        if is_a_column(model, name):
            cells = model.schema.show(rows, name, positions[having])
        words: list[list[str]] = [[] for _ in having]
        if name in texts:
            pairs = None if shares.pairs is None else shares.pairs[having]
            words = telling_words(model, features[having], name, pairs, np.sign(sizes))
        for row, cell, size, told in zip(having.tolist(), cells, sizes, words, strict=True):
            found[row, at] = Share(name, cell, float(size), told)
    return [[found[row, at] for at in of_row] for row, of_row in enumerate(order.tolist())]
