"""The one path from a user's rows to predictions, scores and explanations."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from numbers import Integral
from typing import Any

import numpy as np

from widemargin.recipe.dataset import read_weights
from widemargin.recipe.reasons import Explainer, Reasons, cell_reader
from widemargin.recipe.scores import Predictions, Scores, TestSet
from widemargin.tables import (
    AnySchema,
    Cells,
    DriftMonitor,
    Matrix,
    Rows,
    Table,
    Target,
    as_cells,
    as_labelled,
)

UNFAMILIAR = "the row as a whole is unlike the training rows"


@dataclass(frozen=True)
class PreparedBatch:
    """Some of the user's rows at each step of their preparation, and the monitor that saw them."""

    data: Any
    rows: Rows
    features: Matrix
    monitor: DriftMonitor


class Predictor:
    """Mixin that reads, checks, encodes and predicts a user's rows.

    The Auto estimators have it, and so has the command's adapter for any other model.

    Attributes
    ----------
    transformer : TableTransformer, or an object with its `read`, `encode` and `monitor`
    schema : Schema or MatrixSchema
    target : Target
    rule : DecisionRule or None
    summary : Summary or None
    check_input, has_probabilities : bool
    """

    transformer: Any
    schema: AnySchema
    target: Target
    rule: Any
    summary: Any
    check_input: bool
    has_probabilities: bool

    def as_written(self, X: Any) -> Any:
        """Return `X` as a table or a matrix."""
        raise NotImplementedError

    def assess(self, features: Matrix, *, probabilities: bool) -> Predictions:
        """Return what the model says of rows that are already features."""
        raise NotImplementedError

    def measure(self, test_set: TestSet, predictions: Predictions) -> Scores:
        """Score predictions of this model beside its baseline."""
        raise NotImplementedError

    def explainer(self) -> Explainer:
        """Return what attributes the model's predictions to its columns."""
        raise NotImplementedError

    def intervals(self, features: Matrix, predictions: np.ndarray, level: float) -> np.ndarray:
        """Return the interval around each of a regression's predictions."""
        raise ValueError("Only a regression from widemargin train has intervals.")

    def _is_unfamiliar(self, features: Matrix) -> np.ndarray:
        return np.zeros(features.shape[0], bool)

    def prepare(self, batches: Iterable[Any], *, warn: bool) -> Iterator[PreparedBatch]:
        """Prepare consecutive batches. Before the last is given, all are checked together.

        With `warn`, the caller gets a warning of the worst cells in place of a note on each row.
        """
        monitor = self.transformer.monitor()
        with_an_end: Iterable[Any] = chain(batches, [None])
        for X, following in pairwise(with_an_end):
            data = self.as_written(X)
            rows = self.transformer.read(data)
            monitor.add(rows)
            if following is None and self.check_input:
                monitor.check()
                if warn:
                    monitor.warn()
            yield PreparedBatch(data, rows, self.transformer.encode(rows), monitor)

    def transform(self, X: Any) -> Matrix:
        """Return the features that the SVM sees, of shape (n_rows, n_features)."""
        return next(self.prepare([X], warn=True)).features

    def predict_batches(
        self, batches: Iterable[Any], interval: float | None = None, reasons: int = 0
    ) -> Iterator[Table]:
        """Yield for each batch the table that ``widemargin predict`` writes, a row for each row.

        A batch is rows, or what `widemargin.io.read_batches` yields.
        """
        lines: list[np.ndarray | None] = []

        def rows_of(batch: Any) -> Any:
            is_from_a_file = isinstance(batch, tuple) and hasattr(batch, "lines")
            lines.append(batch.lines if is_from_a_file else None)
            return batch[0] if is_from_a_file else batch

        n_rows = 0
        for batch in self.prepare(map(rows_of, batches), warn=False):
            made = self._output_columns(batch, interval, reasons)
            if (numbers := lines.pop(0)) is None:
                numbers = n_rows + 1 + np.arange(len(batch.rows))
            ids: dict[str, Any] = {cells.name: cells for cells in self.schema.ids(batch.data)}
            ids = ids or {"line": numbers}
            ids = {f"input_{name}" if name in made else name: cells for name, cells in ids.items()}
            yield Table(as_cells(values, name) for name, values in (ids | made).items())
            n_rows += len(batch.rows)

    def evaluate(self, X: Any, y: Any = None, sample_weight: Any = None) -> Scores:
        """Score the model on labelled rows, beside the baseline. `y` may name a column.

        An anomaly model needs no `y`, and counts its alarms.
        """
        return self.evaluate_batches([(X, y)], sample_weight)

    def evaluate_batches(
        self, batches: Iterable[tuple[Any, Any]], sample_weight: Any = None
    ) -> Scores:
        """As `evaluate`, for consecutive pairs of X and y, holding one X in memory at a time.

        With several batches, `sample_weight` can only be a column's name.
        """
        return self.measure(*self.predict_labelled(batches, sample_weight)[:2])

    def predict_labelled(
        self, batches: Iterable[tuple[Any, Any]], sample_weight: Any = None, *, warn: bool = True
    ) -> tuple[TestSet, Predictions, PreparedBatch]:
        """Return the true and the predicted values of some pairs of X and y, and the last batch."""
        labels: list[Cells] = []

        def rows_of(X: Any, y: Any) -> Any:
            if self.target.task == "anomaly":
                return X
            data, cells = as_labelled(X, y)
            labels.append(cells)
            return data

        parts, weights = [], []
        for batch in self.prepare((rows_of(*pair) for pair in batches), warn=warn):
            parts.append(self.assess(batch.features, probabilities=True))
            if (own := read_weights(batch.data, sample_weight)) is not None:
                weights.append(own)
        predictions = Predictions.joined(parts)
        values, classes = np.ones(len(predictions.values)), self.target.classes
        if labels:
            values, classes = self.target.read(Cells.concatenate(labels))
        joined = np.concatenate(weights) if weights else None
        return TestSet(values, classes, joined), predictions, batch

    def explain(self, X: Any, position: int = 0, top: int = 8) -> Reasons:
        """Return the `top` training rows and columns that decide the row at `position` in `X`."""
        rows = self.transformer.read(self.as_written(X))
        if not -len(rows) <= position < len(rows):
            raise IndexError(f"There is no position {position:,} in {len(rows):,} rows.")
        chosen = np.array([position])
        features = self.transformer.encode(rows[chosen])
        reasons = self.explainer().explain_row(
            features, cell_reader(self.schema, rows, chosen), top
        )
        if self.target.task == "anomaly":  # The kernel sum is not all that can raise an alarm.
            reasons.prediction = self.assess(features, probabilities=False).values.item()
        return reasons

    def reasons(self, X: Any, top: int = 3) -> Table:
        """Return each row's prediction with its `top` leading columns, values and directions."""
        if not (isinstance(top, Integral) and top > 0):
            raise ValueError(f"top must be a whole number from 1 up, not {top!r}.")
        return next(self.predict_batches([X], reasons=top))

    def to_labels(self, values: np.ndarray) -> np.ndarray:
        """Return the values of `assess`, with labels in place of the positions of classes."""
        return np.array(self.target.classes)[values] if self.target.classes else values

    def _output_columns(
        self, batch: PreparedBatch, level: float | None, reasons: int
    ) -> dict[str, Any]:
        features = batch.features
        predictions = self.assess(features, probabilities=self.has_probabilities)
        columns = {"prediction": self.to_labels(predictions.values)}
        if predictions.scores is not None:
            columns["score"] = predictions.scores
        if predictions.probabilities is not None:
            names = (f"probability_{label}" for label in self.target.classes)
            columns |= dict(zip(names, predictions.probabilities.T, strict=True))
        if level is not None:
            columns["lower"], columns["upper"] = self.intervals(
                features, predictions.values, level
            ).T
        if reasons:
            cells = cell_reader(self.schema, batch.rows, np.arange(len(batch.rows)))
            columns |= self.explainer().reason_columns(features, cells, reasons)
        notes = batch.monitor.notes(len(batch.rows))
        notes[self._is_unfamiliar(features) & np.equal(notes, None)] = UNFAMILIAR  # type: ignore[call-overload]
        return columns | {"note": notes}
