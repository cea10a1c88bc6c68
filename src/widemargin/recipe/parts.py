"""All that a table model has learned, and what it says of rows that are already features."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.estimators import pairs
from widemargin.model_selection.log_loss import margins_of
from widemargin.recipe.density import log_sums
from widemargin.recipe.intervals import ErrorModel
from widemargin.recipe.rule import DecisionRule, put_first
from widemargin.recipe.scores import Predictions, Scores, Truth, count_alarms, measure
from widemargin.recipe.summary import Summary
from widemargin.records import Record
from widemargin.tables import AnySchema, Encoder, Matrix, Profile, Target

# Shapley values compare a row with this many training rows, which the model keeps.
BACKGROUND_ROWS = 30


class Background(Record):
    """The features of a few training rows, as the arrays of a CSR matrix."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray

    @classmethod
    def of(cls, features: Matrix, seed: int) -> "Background":
        """Draw the rows at random."""
        shuffled = np.random.default_rng(seed).permutation(features.shape[0])
        rows = sparse.csr_array(features[shuffled[:BACKGROUND_ROWS]])
        return cls(rows.data, rows.indices, rows.indptr)

    def matrix(self, width: int) -> sparse.csr_array:
        """The rows, of shape (n_rows, width)."""
        arrays = (self.data, self.indices, self.indptr)
        try:
            matrix = sparse.csr_array(arrays, shape=(len(self.indptr) - 1, width), dtype=float)
            matrix.check_format(full_check=True)
        except (ValueError, TypeError) as error:
            raise ValueError(f"The prepared model's background is damaged: {error}") from None
        return matrix


class Parts(Record):
    """A fitted table model.

    Attributes
    ----------
    schema : Schema or MatrixSchema
        How the input's columns are read.
    encoder : Encoder
        How they become features.
    target : Target
        What is predicted.
    estimator : estimator
        Fitted to the features, and to the positions of the classes or the standardised quantity.
        A classifier's intercepts and sigmoids hold the decision rule, and an anomaly model's
        intercept is minus its threshold.
    summary : Summary
        What training decided, and the scores.
    background : Background
        A few training rows, which `explain` compares a row with.
    support_rows : ndarray of shape (n_support,)
        The position of each support vector in the training data.
    rule : DecisionRule or None
        For classification.
    errors : ErrorModel or None
        For regression, if there were rows enough to validate.
    profile : Profile or None
        What later input is held against. A model from a file of format 1 has none.
    """

    schema: AnySchema
    encoder: Encoder
    target: Target
    estimator: Any
    summary: Summary
    background: Background
    support_rows: np.ndarray
    rule: DecisionRule | None = None
    errors: ErrorModel | None = None
    profile: Profile | None = None

    def __post_init__(self) -> None:
        if fault := self._disagreement():
            raise ValueError(f"The prepared model is inconsistent: {fault}.")
        self.background.matrix(self.estimator.n_features_in_)  # It raises if it is damaged.

    @property
    def is_calibrated(self) -> bool:
        """Whether the classes have probabilities."""
        return np.size(getattr(self.estimator, "probA_", ())) > 0

    def predict(self, features: Matrix) -> np.ndarray:
        """Each row's quantity, the position of its class, or 1 if it is normal and else -1."""
        if self.target.task == "anomaly":
            return self.assess(features, probabilities=False).values
        if self.rule is None:
            return self.target.mean + self.target.scale * self.estimator.predict(features)
        if self.rule.most_probable:
            return self.assess(features, probabilities=True).values
        return self.estimator.predict(features)

    def assess(self, features: Matrix, *, probabilities: bool) -> Predictions:
        """The predictions with their scores and, if they are wanted and known, probabilities."""
        if self.target.task == "anomaly":
            scores = log_sums(self.estimator, features) - np.log(self.estimator.offset_)
            return Predictions(np.where(scores >= 0, 1, -1), scores)
        if self.rule is None:
            return Predictions(self.predict(features))
        wanted = self.is_calibrated and (probabilities or self.rule.most_probable)
        batches = self.estimator.expansion_.batches(features)
        return Predictions.joined([self._classify(batch, self.rule, wanted) for batch in batches])

    def decide(self, features: Matrix) -> np.ndarray:
        """A classifier's decision function, in scikit-learn's shapes."""
        own = self.estimator.decision_function(features)
        known = self.estimator.classes_
        if len(self.target.classes) == 2:
            return own
        # A class that no training row had loses every vote.
        decisions = np.full((len(own), len(self.target.classes)), -1.0)
        decisions[:, known] = own if own.ndim == 2 else np.column_stack([own < 0, own >= 0])
        return put_first(decisions, self.predict(features))

    def interval(self, features: Matrix, predictions: np.ndarray, level: float) -> np.ndarray:
        """The interval around each of a regression's `predictions`, of shape (n_rows, 2)."""
        if self.target.task != "regression":
            raise ValueError("Only a model of a quantity has intervals.")
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"An interval's level lies between 0 and 1, as 0.9 does. Got {level}.")
        if self.errors is None:
            raise ValueError(
                "This model has no record of its errors: it had too few rows to validate, or it "
                "comes from a file of format 1. Train it again."
            )
        return self.errors.interval(features, predictions, level)

    def measure(self, truth: Truth, predictions: Predictions) -> Scores:
        """Score predictions of this model beside its baseline."""
        if self.target.task == "anomaly":
            return count_alarms(truth, predictions, self.summary.trivial)
        return measure(truth, predictions, self.rule, self.summary.trivial, self.summary.metric)

    def _classify(self, batch: Matrix, rule: DecisionRule, wants_chances: bool) -> Predictions:
        estimator, known = self.estimator, self.estimator.classes_
        decisions = estimator.expansion_.evaluate(batch)[0]
        winners = pairs.vote(decisions, len(known))
        probabilities = None
        if wants_chances:
            present = np.ones(len(known), bool)
            chances = pairs.probabilities(decisions, estimator.probA_, estimator.probB_, present)
            probabilities = np.zeros((len(winners), len(self.target.classes)))
            probabilities[:, known] = chances
            if rule.most_probable:
                winners = chances.argmax(axis=1)
            elif len(known) > 2:
                probabilities = rule.agreeing(probabilities, known[winners])
        if rule.positive is not None:
            scores = decisions[0] if rule.positive == 1 else -decisions[0]
        else:
            row, rival = np.nonzero(winners[:, None] != np.arange(len(known)))
            margins = margins_of(decisions.T, row, winners[row], rival, len(known))
            scores = margins.reshape(len(winners), -1).min(axis=1)
        return Predictions(known[winners], scores, probabilities)

    def _disagreement(self) -> str | None:
        schema, estimator, classes = self.schema, self.estimator, self.target.classes
        if schema.width != len(self.encoder.fill):
            return "its columns do not give the numbers that it scales"
        if len(self.encoder.sources(schema)) != estimator.n_features_in_:
            return "its columns do not give the features that its estimator takes"
        kinds = {column.name: column.kind for column in schema.columns}
        for words in self.encoder.vocabularies:
            if kinds.get(words.column) not in (
                ("text", "sequence") if words.is_text else ["category"]
            ):
                return "it has words for a column that holds none"
        if self.profile and not self.profile.fits(self.encoder):
            return "its profile is of other columns"
        known = getattr(estimator, "classes_", np.empty(0, dtype=int))
        if not (bool(classes) == bool(len(known)) == (self.target.task == "classification")):
            return "its task is not its estimator's"
        if self.target.task == "anomaly" and not np.all(getattr(estimator, "offset_", 0) > 0):
            return "it has no threshold for its alarms"
        if known.dtype.kind != "i" or not np.isin(known, range(len(classes))).all():
            return "its estimator predicts classes that have no label"
        if len(self.rule.costs if self.rule else ()) != len(classes):
            return "its decision rule is for other classes"
        if classes and self.summary.trivial not in range(len(classes)):
            return "its baseline is not one of its classes"
        if self.errors and not np.isin(self.errors.features, range(estimator.n_features_in_)).all():
            return "its intervals depend on features that it does not have"
        if self.support_rows.shape != (len(getattr(estimator, "support_", ())),):
            return "its rows do not match its support vectors"
        return None
