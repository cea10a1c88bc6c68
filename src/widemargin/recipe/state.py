"""Everything that a table model has learned, and what it says of rows that are already features."""

from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from msgspec import field
from scipy import sparse

from widemargin.estimators import pairs
from widemargin.expansion import Expansion
from widemargin.recipe.decision import DecisionRule
from widemargin.recipe.density import log_sums
from widemargin.recipe.intervals import ErrorModel
from widemargin.recipe.novelty import Novelty
from widemargin.recipe.options import Options
from widemargin.recipe.reasons import Explainer
from widemargin.recipe.scores import Predictions
from widemargin.recipe.summary import Summary
from widemargin.records import Fit, Record
from widemargin.runtime import thread_budget
from widemargin.tables import Matrix, TableTransformer, Target
from widemargin.unwrap import Unwrapped, unwrap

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
        """Return the rows, of shape (n_rows, width)."""
        arrays = (self.data, self.indices, self.indptr)
        try:
            matrix = sparse.csr_array(arrays, shape=(len(self.indptr) - 1, width), dtype=float)
            matrix.check_format(full_check=True)
        except (ValueError, TypeError) as error:
            raise ValueError(f"The table model's background is damaged: {error}") from None
        return matrix


class FittedState(Record, kw_only=True):
    """A fitted table model.

    Attributes
    ----------
    transformer : TableTransformer
        How the input's columns become features.
    target : Target
        What is predicted.
    estimator : estimator
        The SVM, exactly as it was fitted to the features and to the positions of the classes or
        the standardised quantity.
    support_rows : ndarray of shape (n_support,)
        The position of each support vector in the training data.
    background : Background
        A few training rows, which `explain` compares a row with.
    rule : DecisionRule or None
        For classification, how the SVM's decision values become labels and probabilities.
    alarm_threshold : float or None
        For anomalies, the kernel sum under which a row raises an alarm.
    errors : ErrorModel or None
        For regression, if there were rows enough to validate.
    novelty : Novelty or None
        Likewise, for any task.
    summary : Summary or None
        What training decided, and the scores. A model that is only fitted to be scored has none.
    """

    transformer: Any
    target: Target
    estimator: Any
    support_rows: np.ndarray
    background: Background
    rule: DecisionRule | None = None
    alarm_threshold: float | None = None
    errors: ErrorModel | None = None
    novelty: Novelty | None = None
    summary: Summary | None = None

    @cached_property
    def expansion(self) -> Expansion:
        """The SVM's function with the intercepts at which the decisions change."""
        expansion = self.estimator.expansion_
        if self.alarm_threshold is not None:
            return replace(expansion, intercept=np.array([-self.alarm_threshold]))
        return expansion if self.rule is None else self.rule.shifted(expansion)

    def unwrapped(self) -> Unwrapped:
        """Return the model as a function of the features, in the user's labels and units."""
        found = replace(
            unwrap(self.estimator),
            expansion=self.expansion,
            support=self.support_rows,
            feature_sources=self.transformer.feature_sources,
        )
        if self.target.task == "regression":
            return found.with_target_scaling(self.target.mean, self.target.scale)
        if (rule := self.rule) is None:
            return found
        known = self.estimator.classes_
        return replace(
            found,
            classes=np.array(self.target.classes)[known],
            sigmoids=(rule.slopes, rule.offsets) if rule.is_calibrated else None,
            most_probable=rule.most_probable,
            probability_weights=rule.probability_weights[known] if rule.label_first else None,
        )

    def explainer(self) -> Explainer:
        """Return what attributes the predictions to the input's columns."""
        vocabularies = self.transformer.encoder_.vocabularies
        terms = {one.column: one.terms for one in vocabularies if one.is_text}
        return Explainer(
            self.unwrapped(), self.background.matrix(self.estimator.n_features_in_), terms
        )

    def predict(self, features: Matrix) -> np.ndarray:
        """Return each row's quantity, the position of its class, or 1 if normal and else -1."""
        if self.rule is None or self.rule.most_probable:
            return self.assess(features, probabilities=False).values
        known = self.estimator.classes_
        with thread_budget(self.estimator.n_jobs):
            batches = self.expansion.batches(features)
            found = [pairs.predict_classes(self.expansion, batch, len(known)) for batch in batches]
        return known[np.concatenate(found)]

    def assess(self, features: Matrix, *, probabilities: bool) -> Predictions:
        """Return the predictions with their scores and, if wanted and known, probabilities."""
        if self.target.task == "regression":
            return Predictions(
                self.target.mean + self.target.scale * self.estimator.predict(features)
            )
        with thread_budget(self.estimator.n_jobs):
            if self.rule is None:
                scores = self._anomaly_scores(features)
                return Predictions(np.where(scores >= 0, 1, -1), scores)
            decisions = (
                self.expansion.evaluate(one)[0] for one in self.expansion.batches(features)
            )
            known = self.estimator.classes_
            return Predictions.joined(
                [self.rule.decide(one, known, probabilities) for one in decisions]
            )

    def interval(self, features: Matrix, predictions: np.ndarray, level: float) -> np.ndarray:
        """Return the interval around each of a regression's `predictions`, of shape (n_rows, 2)."""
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

    def is_unfamiliar(self, features: Matrix) -> np.ndarray:
        """Return whether each row is unlike the training rows. Without `novelty`, none is."""
        if self.novelty is None:
            return np.zeros(features.shape[0], bool)
        found = self.novelty.is_unfamiliar(features, self.expansion.dual_form()[0])
        if self.alarm_threshold is not None and found.any():
            found[found] = self._anomaly_scores(features[found]) < 0
        return found

    def _anomaly_scores(self, features: Matrix) -> np.ndarray:
        """A kernel cannot see a small step off a thin shape, so such a row gets a lower score."""
        scores = log_sums(self.expansion, features) - np.log(self.alarm_threshold or 1)
        if self.novelty is None:
            return scores
        excess = self.novelty.ellipsoid.distances(features) / self.novelty.limits[0]
        return np.where(excess > 1, np.minimum(scores, -np.log(excess.clip(min=1))), scores)

    def find_fault(self) -> str | None:
        """Return how the parts disagree, as they may in a damaged file."""
        svm, classes = self.estimator, self.target.classes
        if not isinstance(self.transformer, TableTransformer) or self.summary is None:
            return "it lacks its transformer or its summary"
        width = len(self.transformer.feature_sources)
        if width != svm.n_features_in_:
            return "its columns do not give the features that its estimator takes"
        self.background.matrix(width)  # It raises if it is damaged.
        known = getattr(svm, "classes_", np.empty(0, dtype=int))
        if not (bool(classes) == bool(len(known)) == (self.target.task == "classification")):
            return "its task is not its estimator's"
        if (self.target.task == "anomaly") != (0 < (self.alarm_threshold or 0) < np.inf):
            return "it has no threshold for its alarms"
        if known.dtype.kind != "i" or not np.isin(known, range(len(classes))).all():
            return "its estimator predicts classes that have no label"
        if len(self.rule.costs if self.rule else ()) != len(classes):
            return "its decision rule is for other classes"
        if self.rule and len(self.rule.shifts) not in (0, len(svm.expansion_.intercept)):
            return "its decision rule is for other pairs of classes"
        if classes and self.summary.trivial not in range(len(classes)):
            return "its baseline is not one of its classes"
        used: list[Any] = [self.errors.features] if self.errors else []
        used += [self.novelty.ellipsoid.features, self.novelty.times] if self.novelty else []
        if not all(np.isin(features, range(width)).all() for features in used):
            return "it depends on features that it does not have"
        if self.support_rows.shape != (len(getattr(svm, "support_", ())),):
            return "its rows do not match its support vectors"
        return None


class TableFit(Fit, tag="table"):
    """What a model file holds of an Auto estimator."""

    state_: FittedState = field(name="parts")

    def restore(self, model: Any) -> None:
        Options(task=model.task, **model.get_params(deep=False))  # It raises if one is damaged.
        task = self.state_.target.task
        if task != model.task:
            raise ValueError(f"its {type(model).__name__} holds a model of {task}")
        if fault := self.state_.find_fault():
            raise ValueError(f"The table model is inconsistent: {fault}.")
        super().restore(model)
