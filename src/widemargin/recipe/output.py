"""The table that `predict` writes: one row for each row of the input."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from widemargin.recipe.inputs import Matrix, as_data, find_columns


def predict_batches(
    model: Any, batches: Iterable[Any], interval: float | None = None
) -> Iterator[pl.DataFrame]:
    """For each batch of rows, a frame of its ids and of what the model says of it."""
    first_row = 1
    for X in map(as_data, batches):
        features = model.encoder.apply(model.layout.read(X, first_row))
        first_row += features.shape[0]
        made = answers(model, features, interval)
        ids = {f"input_{s.name}" if s.name in made else s.name: s for s in _ids(model, X)}
        yield pl.DataFrame(ids | made)


def answers(model: Any, features: Matrix, interval: float | None) -> dict[str, Any]:
    """The columns `prediction` and `score`, any probabilities, and any interval at that level."""
    predictions = model.parts_.assess(features, probabilities=model.has_probabilities)
    columns = {"prediction": model.spell(predictions.values)}
    if predictions.scores is not None:
        columns["score"] = predictions.scores
    if predictions.probabilities is not None:
        names = (f"probability_{label}" for label in model.target.classes)
        columns |= dict(zip(names, predictions.probabilities.T, strict=True))
    if interval is not None:
        columns["lower"], columns["upper"] = model.parts_.interval(
            features, predictions.values, interval
        ).T
    return columns


def _ids(model: Any, data: Any) -> Iterator[pl.Series]:
    for column in model.layout.columns:
        if column.kind == "id" and isinstance(data, pl.DataFrame):
            with suppress(ValueError):  # The model does not need the column.
                yield data[find_columns([column.name], data.columns)[0]]
