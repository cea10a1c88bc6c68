"""One row's prediction, explained in the terms of the user's table."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.recipe.inputs import Matrix
from widemargin.recipe.target import Label, Target

# Without Shapley values each column costs a prediction of the background, so wide data has none.
MAX_SWAPPED_COLUMNS = 1_000


@dataclass
class Neighbour:
    """A training row, counted from 1, and its term in the decision value."""

    row: int
    label: Label | None
    similarity: float
    contribution: float


@dataclass
class Share:
    """A column, its value in the explained row, and what that adds to the decision value."""

    column: str
    value: str
    contribution: float


@dataclass
class Reasons:
    """Why one row gets its prediction.

    Attributes
    ----------
    prediction : label or float
    against : label or None
        The class that the prediction is weighed against. None for regression.
    decision : float
        Positive for the prediction and negative for the other class; for regression, the
        prediction itself.
    typical : float
        The mean decision value of a sample of training rows.
    neighbours : list of Neighbour
        The largest terms of the decision value.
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
    columns: list[Share]
    method: str


def in_target_terms(estimator: Any, target: Target) -> Any:
    """A copy of the estimator that gives the target's own labels or units, for explaining."""
    twin = copy.copy(estimator)
    if target.classes:
        twin.classes_ = np.array(target.classes)[estimator.classes_]
        return twin
    function = estimator.expansion_
    twin.expansion_ = replace(
        function,
        coefficients=function.coefficients * target.scale,
        intercept=function.intercept * target.scale + target.mean,
    )
    twin.epsilon = estimator.epsilon * target.scale
    if hasattr(estimator, "support_targets_"):
        twin.support_targets_ = estimator.support_targets_ * target.scale + target.mean
    return twin


def find_reasons(model: Any, row: Matrix, values: dict[str, str], top: int) -> Reasons:
    """Explain the features of one row. `values` holds its cells, by column."""
    from widemargin import explain

    estimator = in_target_terms(model.estimator, model.target)
    prediction, pair = model.spell(model.predict_features(row).values).item(), None
    if model.target.classes:
        leaders = explain.influence(estimator, row, top=1).classes
        assert leaders is not None
        pair = [prediction, next(label for label in leaders[0].tolist() if label != prediction)]

    def decisions(rows: Matrix) -> np.ndarray:
        return explain.influence(estimator, rows, top=1, classes=pair).decision

    terms = explain.influence(estimator, row, top=top, classes=pair)
    neighbours = [
        Neighbour(
            int(model.support_rows[np.flatnonzero(estimator.support_ == training_row)[0]]) + 1,
            None if terms.labels is None else terms.labels[0, at].item(),
            float(terms.similarities[0, at]),
            float(terms.contributions[0, at]),
        )
        for at, training_row in enumerate(terms.rows[0])
        if training_row >= 0
    ]
    sources, background = model.feature_sources, model.background.matrix(row.shape[1])
    background = background if sparse.issparse(row) else background.toarray()
    decision = float(terms.decision[0])
    try:
        found = explain.shapley(estimator, row, background, groups=sources, classes=pair)
        shares, method = dict(zip(found.feature_names, found.values[0], strict=True)), "shapley"
    except explain.UnsupportedKernelError:
        names = list(dict.fromkeys(sources))
        swapped = names if len(names) <= MAX_SWAPPED_COLUMNS else []
        means = (decisions(_swap(row, background, np.equal(sources, n))).mean() for n in swapped)
        shares = {name: decision - mean for name, mean in zip(swapped, means, strict=True)}
        method = "swap"
    largest = sorted(shares, key=lambda name: -abs(shares[name]))[:top]
    columns = [Share(name, values.get(name, ""), float(shares[name])) for name in largest]
    typical = float(decisions(background).mean())
    against = pair[1] if pair else None
    return Reasons(prediction, against, decision, typical, neighbours, columns, method)


def _swap(row: Matrix, background: Matrix, chosen: np.ndarray) -> Matrix:
    """Copies of `row`, each with the chosen features of one background row."""
    return row[[0] * background.shape[0]] * ~chosen + background * chosen
