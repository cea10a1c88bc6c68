"""The commands' view of a model that `widemargin.train` did not make.

That is any saved estimator, or a LIBSVM model with its ranges. It has no record of its training, so
its support vectors stand in for typical rows, and its baseline comes from the rows that are scored.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.features.base import FeatureMap
from widemargin.io.libsvm.ranges import LibsvmTransformer, unwrap_libsvm_model
from widemargin.messages import warn
from widemargin.recipe.decision import DecisionRule, leads
from widemargin.recipe.multioutput import AutoMultiOutput
from widemargin.recipe.prediction import Predictor
from widemargin.recipe.reasons import Explainer
from widemargin.recipe.scores import Predictions, Scores, TestSet, measure
from widemargin.recipe.state import BACKGROUND_ROWS
from widemargin.tables import (
    AnySchema,
    Column,
    DriftMonitor,
    Matrix,
    MatrixSchema,
    Rows,
    Schema,
    Target,
    as_cells,
    as_data,
)
from widemargin.tables.libsvm import IndexedRows
from widemargin.tables.numbers import NumberFormat
from widemargin.tables.spelling import Spelling
from widemargin.unwrap import Unwrapped, unwrap

# The name that a LIBSVM file's labels have.
TARGET_NAME = "label"


def as_predictor(model: Any, range_path: Path | None, check_input: bool = True) -> Any:
    """Return the table model inside `model` if that takes the user's rows, and else an adapter."""
    if isinstance(model, AutoMultiOutput) and range_path is None:
        for member in model.models_.values():
            member.set_params(check_input=check_input)
        return model
    is_libsvm = isinstance(getattr(model, "expansion_", None), LibsvmExpansion)
    if range_path is not None and not is_libsvm:
        raise ValueError("A range file goes with a LIBSVM model, and this is not one.")
    if not hasattr(model, "predict"):
        raise ValueError(f"This {type(model).__name__} does not predict.")
    found = unwrap_libsvm_model(model, range_path) if is_libsvm else unwrap(model)
    if found.table_model and len(found.transformers) == 1 and _keeps_target(found):
        return found.table_model.set_params(check_input=check_input)
    return EstimatorAdapter(found, check_input)


def _keeps_target(found: Unwrapped) -> bool:
    """Return whether the wrappers around a table model leave its predictions as they are."""
    target = found.table_model.target
    is_unscaled = (found.target_offset, found.target_scale) == (target.mean, target.scale)
    return is_unscaled and not found.target_transformers


class EstimatorAdapter(Predictor):
    """An adapter that lets the commands use any unwrapped model as they use a table model."""

    summary = None

    def __init__(self, model: Unwrapped, check_input: bool) -> None:
        self.transformer = InputSteps.of(model)
        self.schema = self.transformer.schema
        self.target = model.table_model.target if model.table_model else _target(model)
        self.check_input = check_input
        self.has_probabilities = model.sigmoids is not None
        self.model = replace(model.with_transformers(), feature_sources=self.transformer.sources)
        n_classes = len(self.target.classes)
        self.rule = (
            DecisionRule([1.0] * n_classes, 1 if n_classes == 2 else None) if n_classes else None
        )

    def as_written(self, X: Any) -> Any:
        return as_data(X)

    def assess(self, features: Matrix, *, probabilities: bool) -> Predictions:
        model = self.model
        if model.is_regression:
            return Predictions(model.predict(features))
        if model.table_model:
            return model.table_model.assess(features, probabilities=probabilities)
        decisions = model.expansion(features).T
        if model.classes is None or self.rule is None:
            return Predictions((model.predict(features) > 0).astype(int), decisions[0])
        winners = model.winners(decisions)
        scores = leads(decisions, winners, len(model.classes), self.rule.positive)
        wanted = probabilities and self.has_probabilities
        return Predictions(winners, scores, model.svm.predict_proba(features) if wanted else None)

    def measure(self, test_set: TestSet, predictions: Predictions) -> Scores:
        y, n_classes = test_set.y[test_set.known()], len(self.target.classes)
        trivial = np.bincount(y.astype(int))[:n_classes].argmax() if n_classes else y.mean()
        metric = "accuracy" if n_classes else "r2"
        return measure(test_set, predictions, self.rule, float(trivial), metric)

    def explainer(self) -> Explainer:
        centres = self.model.expansion.dual_form()[0]
        if centres.ndim == 1 or centres.shape[0] == 0:
            centres = np.zeros((1, self.model.svm.n_features_in_))
        return Explainer(self.model, centres[:: centres.shape[0] // BACKGROUND_ROWS + 1])


@dataclass(frozen=True)
class InputSteps:
    """A model's transformers, with the schema by which a file's rows reach the first.

    Attributes
    ----------
    schema : Schema or MatrixSchema
    table : TableTransformer or None
        The first transformer, if it is one. Only that can fill gaps and notice drift.
    steps : list of callable
        The others.
    sources : list of str
        The input column behind each feature, or the feature's own name if it mixes columns.
    first_is_constant : bool
        Whether the first column never varied, so that a file that counts from 0 may not show it.
    """

    schema: AnySchema
    table: Any
    steps: list[Any]
    sources: list[str]
    first_is_constant: bool = False

    @classmethod
    def of(cls, model: Unwrapped) -> "InputSteps":
        first, table, centres = model.first, model.table_transformer, model.expansion.centres
        later = model.for_arrays().transformers[bool(table) :]
        steps = [step.transform for step in later]
        schema: AnySchema
        if table:
            schema = table.schema_
        elif isinstance(first, LibsvmTransformer):
            schema, steps = first.schema, [first.scale]
        elif hasattr(first, "feature_names_in_"):
            names = first.feature_names_in_
            schema = Schema([Column(name, "number", format=NumberFormat()) for name in names])
        else:
            schema = MatrixSchema(first.n_features_in_, not sparse.issparse(centres))
        width = model.svm.n_features_in_
        sources = (table.feature_sources if table else schema.number_names)[:width]
        if any(isinstance(step, FeatureMap) for step in later):
            sources = [f"mapped feature {number + 1}" for number in range(width)]
        is_constant = (
            centres.ndim == 2 and len(np.unique(sparse.csr_array(centres)[:, [0]].toarray())) == 1
        )
        return cls(schema, table, steps, sources, is_constant)

    def read(self, X: Any) -> Rows:
        schema = self.schema
        if (
            isinstance(X, IndexedRows)
            and isinstance(schema, MatrixSchema)
            and schema.indices is None
        ):
            indices = X.by_index.indices
            if not ((indices >= 1) & (indices <= schema.n_columns)).all():
                raise ValueError(
                    f"The model takes the indices from 1 to {schema.n_columns:,}, and the file has "
                    f"those from {indices.min()} to {indices.max():,}."
                )
            if self.first_is_constant and schema.n_columns not in indices:
                warn(
                    "The model's first column is taken to be index 1. These rows would look the "
                    "same if they counted from 0, and the predictions would then be wrong."
                )
            X = X.to_matrix(n_features=schema.n_columns)
        return schema.read(X)

    def encode(self, rows: Rows) -> Matrix:
        features = self.table.encode(rows) if self.table else rows.numbers
        if not sparse.issparse(features) and np.isnan(features).any():
            row, column = np.argwhere(np.isnan(features))[0]
            cells = [*rows.source.values()][column : column + 1]
            place = f"{cells[0].name!r} in {cells[0].place(row)}" if cells else "a column"
            raise ValueError(f"This model needs a number in every cell, and {place} has none.")
        for step in self.steps:
            features = step(features)
        return features

    @property
    def encoder_(self) -> Any:
        return self.table.encoder_

    def monitor(self) -> DriftMonitor:
        return self.table.monitor() if self.table else DriftMonitor(None, [])


def _target(model: Unwrapped) -> Target:
    """A one-class model is scored as a classifier of -1 and 1, as LIBSVM scores it."""
    if model.is_regression:
        # An explanation gives the SVM's own value, which may be a logarithm, for example.
        name = f"transformed {TARGET_NAME}" if model.target_transformers else TARGET_NAME
        return Target(name, "regression", "", [], NumberFormat())
    classes = np.array([-1, 1]) if model.classes is None else model.classes
    spelling = Spelling.infer(as_cells(classes, TARGET_NAME))
    if len({spelling.key(str(label)) for label in classes} - {""}) < len(classes):
        spelling = Spelling(match_case=True, match_digits=True, literal=[*map(str, classes)])
    return Target(TARGET_NAME, "classification", "", classes.tolist(), spelling)
