"""The table that `predict` writes: one row for each row of the input."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np

from widemargin.tables import Cells, Matrix, Screen, Table, as_cells


def predict_batches(
    model: Any, batches: Iterable[Any], interval: float | None = None
) -> Iterator[Table]:
    """For each batch of rows, a table of its ids, what the model says of it, and any note.

    A batch is rows, or what `widemargin.io.read_batches` yields. The columns are judged on all the
    rows, before the last table is given.
    """
    screen = Screen(model.parts_.profile, model.encoder)
    n_rows = 0
    for batch, following in pairwise(chain(batches, [None])):
        data = model.as_written(
            batch[0] if hasattr(batch, "labels") and isinstance(batch, tuple) else batch
        )
        rows = model.schema.read(data)
        screen.add(rows)
        if following is None and model.check_input:
            screen.check()
        made = answers(model, model.encoder.apply(rows), interval) | {"note": screen.notes(rows)}
        ids = model.schema.ids(data) or [_line_numbers(batch, n_rows, len(rows))]
        columns = {
            f"input_{cells.name}" if cells.name in made else cells.name: cells for cells in ids
        }
        yield Table(as_cells(values, name) for name, values in (columns | made).items())
        n_rows += len(rows)


def _line_numbers(batch: Any, n_before: int, n_rows: int) -> Cells:
    lines = getattr(batch, "lines", None)
    return Cells(
        "line", lines if isinstance(lines, np.ndarray) else n_before + 1 + np.arange(n_rows)
    )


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
