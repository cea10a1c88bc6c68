"""One row's prediction, explained in the terms of the user's table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.tables import Label, Matrix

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


class View:
    """A prepared model that takes its features, or what `transform` makes them from, as input.

    `widemargin.explain` and `widemargin.plot` treat it as they do the model itself.
    """

    feature_names_in_ = None  # The model's own are those of another input.

    def __init__(self, model: Any, transform: Callable[[Any], Matrix] = lambda X: X) -> None:
        self._model, self.transform = model, transform

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def predict(self, X: Any) -> np.ndarray:
        """The label or quantity of each row."""
        return self.spell(self.parts_.predict(self.transform(X)))


def find_reasons(model: Any, row: Matrix, values: dict[str, str], top: int) -> Reasons:
    """Explain the features of one row. `values` holds its cells, by column."""
    from widemargin import explain  # Predicting should not wait for it.

    view = View(model)
    prediction = view.predict(row).item()
    pair = None
    if model.target.classes:
        leaders = explain.influence(view, row, top=1).classes
        assert leaders is not None
        pair = [prediction, next(label for label in leaders[0].tolist() if label != prediction)]

    def decisions(rows: Matrix) -> np.ndarray:
        return explain.influence(view, rows, top=1, classes=pair).decision

    terms = explain.influence(view, row, top=top, classes=pair)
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
    sources = model.feature_sources
    background = model.background.matrix(row.shape[1])
    background = background if sparse.issparse(row) else background.toarray()
    decision = float(terms.decision[0])
    try:
        found = explain.shapley(view, row, background, classes=pair)
        shares = dict(zip(found.feature_names, found.values[0], strict=True))
        method = "shapley"
    except explain.UnsupportedKernelError:
        shares, method = {}, "swap"
        names = dict.fromkeys(sources)
        if len(names) <= MAX_SWAPPED_COLUMNS:
            for name in names:
                swapped = _swap(row, background, np.equal(sources, name))
                shares[name] = decision - decisions(swapped).mean()
    largest = sorted(shares, key=lambda name: -abs(shares[name]))[:top]
    columns = [Share(name, values.get(name, ""), float(shares[name])) for name in largest]
    typical = float(decisions(background).mean())
    against = pair[1] if pair else None
    return Reasons(prediction, against, decision, typical, neighbours, columns, method)


def _swap(row: Matrix, background: Matrix, chosen: np.ndarray) -> Matrix:
    """Copies of `row`, each with the chosen features of one background row."""
    return row[[0] * background.shape[0]] * ~chosen + background * chosen
