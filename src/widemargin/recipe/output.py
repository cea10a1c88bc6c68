"""The table that `predict` writes: one row for each row of the input."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np

from widemargin.recipe.reasons import Explainer, cell_reader
from widemargin.tables import Matrix, Screen, Table, as_cells


def predict_batches(
    model: Any, batches: Iterable[Any], interval: float | None = None, reasons: int = 0
) -> Iterator[Table]:
    """For each batch of rows, a table of its ids, what the model says of it, and any note.

    A batch is rows, or what `widemargin.io.read_batches` yields. The columns are judged on all the
    rows, before the last table is given.
    """
    screen = Screen(model.parts_.profile, model.encoder)
    n_rows = 0
    with_an_end: Iterable[Any] = chain(batches, [None])
    for batch, following in pairwise(with_an_end):
        is_from_a_file = isinstance(batch, tuple) and hasattr(batch, "lines")
        data = model.as_written(batch[0] if is_from_a_file else batch)
        rows = model.schema.read(data)
        screen.add(rows)
        if following is None and model.check_input:
            screen.check()
        features = model.encoder.apply(rows)
        made = answers(model, features, interval)
        if reasons:
            cells = cell_reader(model.schema, rows, np.arange(len(rows)))
            made |= Explainer.of(model).reason_columns(features, cells, reasons)
        made["note"] = screen.notes(rows)
        lines = batch.lines if is_from_a_file else n_rows + 1 + np.arange(len(rows))
        ids = {cells.name: cells for cells in model.schema.ids(data)} or {"line": lines}
        ids = {f"input_{name}" if name in made else name: cells for name, cells in ids.items()}
        yield Table(as_cells(values, name) for name, values in (ids | made).items())
        n_rows += len(rows)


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
