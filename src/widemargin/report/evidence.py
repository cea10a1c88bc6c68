"""The scored rows that a report is about, and the reasons to doubt their score."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from widemargin.recipe import PreparedModel
from widemargin.recipe.guides import read_weights
from widemargin.recipe.judging import Trial
from widemargin.recipe.scores import Scores, Truth
from widemargin.report import wording
from widemargin.tables import Matrix, Screen, Table, as_labelled

# A score on fewer rows than this, or on fewer rows of a class, moves by points from file to file.
FEW_ROWS = 100
FEW_OF_A_CLASS = 10
# So many columns' unfamiliar cells are listed.
MAX_FINDINGS = 5

_LESS_IS_BETTER = ("cost", "log_loss", "rmse", "mae")


@dataclass
class Evidence:
    """Scored rows with all that is known of them.

    Attributes
    ----------
    trial : Trial
        Only the rows that have a target.
    scores : Scores
    source : str
        Which rows they are, in words.
    table : Table or None
        The table that they came from, if it is at hand.
    notes : list of str
        What training noted, and what is unfamiliar in these rows.
    final : PreparedModel
        The model that the user has. After training, it has also learned from the scored rows.
    """

    trial: Trial
    scores: Scores
    source: str
    table: Table | None
    notes: list[str]
    final: PreparedModel

    @classmethod
    def of_training(cls, model: PreparedModel, scored: Any = None) -> "Evidence | None":
        """The rows that gave the model its score, if it has them. `scored` is their X."""
        if model.trial is None:
            return None
        source = f"{wording.scored_rows(model)}, which neither the preparation nor the search saw"
        table = _as_table(model, scored)
        return cls(
            _labelled(model.trial), model.summary.scores, source, table, model.summary.notes, model
        )

    @classmethod
    def of_rows(cls, model: PreparedModel, X: Any, y: Any, sample_weight: Any) -> "Evidence":
        """Score a model on other rows."""
        data = model.as_written(X)
        truth = Truth(np.ones(data.shape[0]), [])
        if model.task != "anomaly":
            data, labels = as_labelled(data, y)
            truth = Truth(*model.target.read(labels))
        truth.weights = read_weights(data, sample_weight)
        rows = model.schema.read(data)
        screen = Screen(model.parts_.profile, model.encoder)
        screen.add(rows)
        if model.check_input:
            screen.check()
        found = model.parts_.assess(model.encoder.apply(rows), probabilities=True)
        scores = model.parts_.measure(truth, found)
        trial = Trial(model, rows, truth.values, *found, truth.weights, np.arange(len(rows)), None)
        notes = screen.findings()[:MAX_FINDINGS] + model.summary.notes
        source = wording.counted(scores.n_rows, "row")
        return cls(_labelled(trial), scores, source, _as_table(model, data), notes, model)

    @property
    def model(self) -> Any:
        """The model that was scored."""
        return self.trial.model

    @cached_property
    def features(self) -> Matrix:
        """The rows as the model sees them."""
        return self.model.encoder.apply(self.trial.rows)

    def cells(self, name: str, rows: np.ndarray) -> list[str]:
        """Return a column's cells in some of the rows, as the user wrote them if that is known."""
        if self.table is not None and name in self.table.columns:
            return [self.table[name].text(position) for position in self.trial.positions[rows]]
        return self.model.schema.show(self.trial.rows, name, rows)

    def places(self, rows: np.ndarray) -> tuple[str, np.ndarray]:
        """Return "Line" or "Row", and that number for some of the rows."""
        if self.table is not None and self.table.lines is not None:
            return "Line", self.table.lines[self.trial.positions[rows]]
        return "Row", self.trial.positions[rows] + 1

    def doubts(self) -> list[str]:
        """Return what a reader should know before trusting the score."""
        scores, doubts = self.scores, []
        if scores.interval and self.model.task != "anomaly":
            low, high = scores.interval
            baseline = scores.baseline[scores.metric]
            if high >= baseline if scores.metric in _LESS_IS_BETTER else low <= baseline:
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


def _as_table(model: PreparedModel, X: Any) -> Table | None:
    data = None if X is None else model.as_written(X)
    return data if isinstance(data, Table) else None


def _labelled(trial: Trial) -> Trial:
    known = Truth(trial.truth, [], trial.weights).known()
    by_row = ("rows", "truth", "predicted", "scores", "probabilities", "weights", "positions")
    parts = {name: getattr(trial, name) for name in by_row}
    return replace(trial, **{name: part[known] for name, part in parts.items() if part is not None})
