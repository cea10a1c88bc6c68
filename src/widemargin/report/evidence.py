"""The scored rows that a report is about, and the reasons to doubt their score."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import structs

from widemargin.recipe import PreparedModel
from widemargin.recipe.prediction import Predictor
from widemargin.recipe.scores import LESS_IS_BETTER, Predictions, Scores, TestSet
from widemargin.report import wording
from widemargin.tables import Matrix, Table

# A score on fewer rows than this, or on fewer rows of a class, moves by points from file to file.
FEW_ROWS = 100
FEW_OF_A_CLASS = 10
# So many columns' unfamiliar cells are listed.
MAX_FINDINGS = 5


@dataclass
class Evidence:
    """The scored rows that a report is about.

    Attributes
    ----------
    model : Predictor
        The model to explain them by. If one fold was held out, it is the model that did not see it.
    test : TestSet
    predictions : Predictions
        Both have only the rows that have a target.
    scores : Scores
    source : str
        Which rows they are, in words.
    table : Table or None
        The table that they came from, if it is at hand.
    notes : list of str
        What training noted, and what is unfamiliar in these rows.
    final : Predictor
        The model that the user has. After training, it has also learned from the scored rows.
    search : SVCCV, SVRCV or None
    """

    model: Predictor
    test: TestSet
    predictions: Predictions
    scores: Scores
    source: str
    table: Table | None
    notes: list[str]
    final: Predictor
    search: Any = None

    def __post_init__(self) -> None:
        known = self.test.known()
        self.test, self.predictions = self.test[known], self.predictions.take(known)

    @classmethod
    def of_training(cls, model: PreparedModel, X: Any = None) -> "Evidence | None":
        """Return the rows that gave the model its score, if it has them. They are rows of `X`."""
        if (holdout := model.holdout_) is None:
            return None
        scored, summary = copy(model), model.summary
        if holdout.state:
            scored.state_ = structs.replace(holdout.state, summary=summary)
        source = f"{wording.scored_rows(model)}, each predicted by a model that had not seen it"
        table = None if X is None else _as_table(model.as_written(X))
        return cls(
            scored,
            holdout.test_set,
            holdout.predictions,
            summary.scores,
            source,
            table,
            summary.notes,
            model,
            holdout.search,
        )

    @classmethod
    def of_rows(cls, model: Predictor, X: Any, y: Any, sample_weight: Any) -> "Evidence":
        """Score a model on other rows."""
        test, predictions, batch = model.predict_labelled([(X, y)], sample_weight, warn=False)
        test = replace(test, rows=batch.rows, positions=np.arange(len(batch.rows)))
        scores = model.measure(test, predictions)
        notes = batch.monitor.findings()[:MAX_FINDINGS] + (
            model.summary.notes if model.summary else []
        )
        source = wording.counted(scores.n_rows, "row")
        return cls(model, test, predictions, scores, source, _as_table(batch.data), notes, model)

    @property
    def task(self) -> str:
        return self.model.target.task

    @cached_property
    def features(self) -> Matrix:
        """The rows as the model sees them."""
        return self.model.transformer.encode(self.test.rows)

    def cells(self, name: str, rows: np.ndarray) -> list[str]:
        """Return a column's cells in some of the rows, as the user wrote them if that is known."""
        if self.table is not None and name in self.table.columns:
            return [self.table[name].text(position) for position in self.test.positions[rows]]
        return self.model.schema.show(self.test.rows, name, rows)

    def places(self, rows: np.ndarray) -> tuple[str, np.ndarray]:
        """Return "Line" or "Row", and that number for some of the rows."""
        if self.table is not None and self.table.lines is not None:
            return "Line", self.table.lines[self.test.positions[rows]]
        return "Row", self.test.positions[rows] + 1

    def doubts(self) -> list[str]:
        """Return what a reader should know before trusting the score."""
        scores, doubts = self.scores, []
        if scores.interval and self.task != "anomaly":
            low, high = scores.interval
            baseline = scores.baseline[scores.metric]
            if high >= baseline if scores.metric in LESS_IS_BETTER else low <= baseline:
                doubts.append("These rows do not show that the model beats the baseline.")
        counts = [
            (sum(row), label) for row, label in zip(scores.confusion, scores.labels, strict=True)
        ]
        if scores.n_rows < FEW_ROWS:
            doubts.append(f"The scores rest on only {wording.counted(scores.n_rows, 'row')}.")
        elif counts and min(counts, key=lambda pair: pair[0])[0] < FEW_OF_A_CLASS:
            count, label = min(counts, key=lambda pair: pair[0])
            doubts.append(f"The class {label!r} has only {wording.counted(count, 'row')} here.")
        if unknown := scores.labels[len(self.model.target.classes) :]:
            doubts.append(f"Training never saw {unknown[0]!r}, so its rows count as mistakes.")
        return doubts + self.notes


def _as_table(data: Any) -> Table | None:
    return data if isinstance(data, Table) else None
