"""Any saved estimator, or a LIBSVM model with its ranges, in the guise of a table model.

The commands then predict, evaluate and explain it as they do a model from `widemargin.train`. Such
a model has no record of its training, so its support vectors stand in for typical rows.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from msgspec import field, structs
from sklearn.base import is_classifier, is_regressor

import widemargin as wm
from widemargin.estimators.imported import LibsvmExpansion, widened
from widemargin.expansion import Expansion
from widemargin.features.base import FeatureMap
from widemargin.io.consistency import install
from widemargin.io.libsvm_ranges import Ranges, select_indices
from widemargin.io.wrappers import Unwrapped, unwrap
from widemargin.recipe import PreparedModel
from widemargin.recipe.parts import Background, Parts
from widemargin.recipe.rule import DecisionRule
from widemargin.recipe.scores import Predictions, Scores, Truth, measure
from widemargin.recipe.summary import Summary
from widemargin.tables import (
    AnySchema,
    Column,
    Encoder,
    Matrix,
    MatrixSchema,
    Rows,
    Schema,
    TableTransformer,
    Target,
    as_cells,
)
from widemargin.tables.libsvm import IndexedRows
from widemargin.tables.numbers import NumberFormat
from widemargin.tables.scaling import Scaling
from widemargin.tables.spelling import Spelling

# So many support vectors are the background of an explanation.
BACKGROUND_ROWS = 50
# The name that a LIBSVM file's labels have.
TARGET_NAME = "label"

Step = Callable[[Matrix], Matrix]


def open_model(path: str | os.PathLike[str], ranges: str | os.PathLike[str] | None = None) -> Any:
    """Read a model file of widemargin's or of LIBSVM's, with any range file, as a table model."""
    model = read_any_model(path)
    if ranges is None and isinstance(model, PreparedModel):
        return model
    if ranges is not None and not isinstance(getattr(model, "expansion_", None), LibsvmExpansion):
        raise ValueError(f"A range file goes with a LIBSVM model, and {path} is not one.")
    return _adopt(unwrap(model), None if ranges is None else Ranges.read(ranges))


def read_any_model(path: str | os.PathLike[str]) -> Any:
    """Read a model file of either format."""
    with open(path, "rb") as stream:
        is_libsvm = b"svm_type" in stream.read(16)
    return wm.io.read_libsvm_model(path) if is_libsvm else wm.load(path)


class AdoptedParts(Parts):
    """Parts whose answers are the estimator's own, with its own rule for tied votes.

    Attributes
    ----------
    in_true_units : callable or None
        It undoes a transformation of the target that is not a linear map.
    """

    in_true_units: Step | None = None

    def predict(self, features: Matrix) -> np.ndarray:
        values = super().predict(features)
        return values if self.in_true_units is None else self.in_true_units(values)

    def assess(self, features: Matrix, *, probabilities: bool) -> Predictions:
        predictions = super().assess(features, probabilities=False)
        if len(self.target.classes) > 2:
            predictions = predictions._replace(values=self.estimator.predict(features))
        if probabilities and hasattr(self.estimator, "predict_proba"):
            predictions = predictions._replace(probabilities=self.estimator.predict_proba(features))
        return predictions

    def measure(self, truth: Truth, predictions: Predictions) -> Scores:
        """Score beside the commonest class, or the mean, of the scored rows themselves."""
        known = truth.values[truth.known()]
        if n_classes := len(self.target.classes):
            self.summary.trivial = int(np.bincount(known.astype(int), None, 1)[:n_classes].argmax())
        else:
            self.summary.trivial = float(known.mean())
        return measure(truth, predictions, self.rule, self.summary.trivial, self.summary.metric)


class AdoptedEncoder(Encoder):
    """An encoder that goes on through the model's own transformers.

    Attributes
    ----------
    steps : list of callable
    fills_gaps : bool
        Whether the model learned what to put in place of a missing number.
    feature_sources : list of str
        The input column behind each feature, or the feature's own name if it mixes columns.
    """

    steps: list[Step] = field(default_factory=list)
    fills_gaps: bool = False
    feature_sources: list[str] = field(default_factory=list)

    def apply(self, rows: Rows) -> Matrix:
        if not (self.fills_gaps or sp.issparse(rows.numbers)) and np.isnan(rows.numbers).any():
            row, column = np.argwhere(np.isnan(rows.numbers))[0]
            cells = [*rows.source.values()][column : column + 1]
            place = f"{cells[0].name!r} in {cells[0].place(row)}" if cells else "a column"
            raise ValueError(f"This model needs a number in every cell, and {place} has none.")
        features = super().apply(rows)
        for step in self.steps:
            features = step(features)
        return features

    def sources(self, schema: AnySchema) -> list[str]:
        return list(self.feature_sources)


def _adopt(model: Unwrapped, ranges: Ranges | None) -> PreparedModel:
    schema, encoder, machine = _inputs(model, ranges)
    target = _target(model, ranges)
    machine = _with_numbered_classes(machine)
    n_classes = len(target.classes)
    parts = AdoptedParts(
        schema=schema,
        encoder=encoder,
        target=target,
        estimator=machine,
        summary=_summary(machine, "accuracy" if n_classes else "r2"),
        background=_background(machine),
        support_rows=machine.support_,
        rule=DecisionRule([1.0] * n_classes, 1 if n_classes == 2 else None) if n_classes else None,
        profile=getattr(model.first, "profile_", None),
        in_true_units=None if model.target_units() else model.in_true_units,
    )
    with_probabilities = hasattr(machine, "predict_proba")
    shell = wm.AutoSVC(probability=with_probabilities) if n_classes else wm.AutoSVR()
    return shell.with_parts(parts)


def _inputs(model: Unwrapped, ranges: Ranges | None) -> tuple[AnySchema, AdoptedEncoder, Any]:
    """Return how a file's rows become features, and a machine that takes those as an array."""
    first, plain = model.first, model.for_arrays()
    machine, later_steps = plain.machine, plain.steps
    steps: list[Step] = []
    schema: AnySchema
    if reads_tables := isinstance(first, TableTransformer):
        schema, later_steps = first.schema_, plain.steps[1:]
    elif hasattr(first, "feature_names_in_"):
        names = first.feature_names_in_
        schema = Schema([Column(name, "number", format=NumberFormat()) for name in names])
    elif isinstance(machine.expansion_, LibsvmExpansion) and not model.steps:
        schema, steps = _align_by_index(machine, ranges)
    else:
        is_dense = not sp.issparse(machine.expansion_.centres)
        schema = MatrixSchema(first.n_features_in_, is_dense, 1 + np.arange(first.n_features_in_))
        steps = [_refuse_unseen]

    encoder = first.encoder_ if reads_tables else _identity(schema.width)
    sources = encoder.sources(schema)[: machine.n_features_in_]
    if any(isinstance(step, FeatureMap) for step in later_steps):
        sources = [f"mapped feature {number + 1}" for number in range(machine.n_features_in_)]
    steps += [step.transform for step in later_steps]
    own = {"steps": steps, "fills_gaps": reads_tables, "feature_sources": sources}
    return schema, AdoptedEncoder(**structs.asdict(encoder), **own), machine


def _align_by_index(machine: Any, ranges: Ranges | None) -> tuple[MatrixSchema, list[Step]]:
    """Give a LIBSVM model a column for each index that matters, and one for all the others."""
    function = machine.expansion_
    if function.centres.ndim == 1:  # Of a precomputed kernel, only the known columns count.
        width = machine.n_features_in_
        return MatrixSchema(width, True, 1 + np.arange(width)), [lambda rows: rows[:, :-1]]
    first_index = 0 if function.zero_based else 1
    centres = sp.csr_array(function.centres)
    known = [centres.indices + first_index, [1], [] if ranges is None else ranges.indices]
    indices = np.unique(np.concatenate(known)).astype(np.int64)
    first_index = min(first_index, int(indices[0]))
    is_dense = not sp.issparse(function.centres)
    schema = MatrixSchema(int(indices[-1]) + 1 - first_index, is_dense, indices, first_index)

    def in_schema(rows: sp.csr_array) -> Matrix:
        rows = widened(rows, schema.width)
        return rows.toarray() if is_dense else rows

    positions = indices - (0 if function.zero_based else 1)
    centres = in_schema(select_indices(IndexedRows(centres), positions))
    machine.expansion_ = replace(function, centres=centres, any_width=False, zero_based=False)
    machine.n_features_in_ = schema.width
    if ranges is None:
        return schema, []
    by_column = replace(ranges, indices=np.searchsorted(indices, ranges.indices))
    return schema, [
        lambda rows: in_schema(by_column.scale(IndexedRows(sp.csr_array(rows))).by_index)
    ]


def _refuse_unseen(rows: Matrix) -> Matrix:
    """Drop the schema's column for unknown indices, which such a model has no place for."""
    if rows[:, [-1]].sum():
        raise ValueError(
            f"The model takes the indices from 1 to {rows.shape[1] - 1:,}, and the file has others."
        )
    return rows[:, :-1]


def _identity(width: int) -> Encoder:
    return Encoder(
        np.zeros(width), [], Scaling("none", np.ones(width), np.zeros(width), np.ones(width)), []
    )


def _target(model: Unwrapped, ranges: Ranges | None) -> Target:
    stretch = ranges and ranges.target
    mean, scale = model.target_units() or (0.0, 1.0)
    if stretch:
        scale = (stretch.highest - stretch.lowest) / (stretch.upper - stretch.lower)
        mean = stretch.lowest - stretch.lower * scale
    if is_regressor(model.machine):
        # An explanation gives the machine's own value, which may be a logarithm, for example.
        name = TARGET_NAME if model.target_units() else f"transformed {TARGET_NAME}"
        return Target(name, "regression", "", [], NumberFormat(), float(mean), float(scale))
    classes = getattr(model.machine, "classes_", np.array([-1, 1]))
    if stretch:
        classes = np.rint(mean + scale * classes).astype(int)
    spelling = Spelling.infer(as_cells(classes, TARGET_NAME))
    if len({spelling.key(str(label)) for label in classes} - {""}) < len(classes):
        spelling = Spelling(match_case=True, match_digits=True, literal=[*map(str, classes)])
    return Target(TARGET_NAME, "classification", "", classes.tolist(), spelling)


def _with_numbered_classes(machine: Any) -> Any:
    """Number a classifier's classes. A one-class model becomes a classifier of -1 and 1."""
    if is_classifier(machine):
        machine.classes_ = np.arange(len(machine.classes_))
    elif not is_regressor(machine):
        one_class, machine = machine, wm.SVC(kernel=machine.kernel)
        machine.classes_, machine.n_features_in_ = np.arange(2), one_class.n_features_in_
        machine.probA_ = machine.probB_ = np.empty(0)
        function = one_class.expansion_
        plain = Expansion(
            function.kernel, function.centres, function.coefficients, function.intercept
        )
        install(machine, plain, one_class.support_, np.array([0, len(one_class.support_)]))
    return machine


def _background(machine: Any) -> Background:
    centres = machine.expansion_.dual_form()[0]
    if centres.ndim == 1 or centres.shape[0] == 0:
        centres = np.zeros((1, machine.n_features_in_))
    rows = sp.csr_array(centres[:: centres.shape[0] // BACKGROUND_ROWS + 1])
    return Background(rows.data, rows.indices, rows.indptr)


def _summary(machine: Any, metric: str) -> Summary:
    return Summary(
        n_rows=getattr(machine, "shape_fit_", machine.support_.shape)[0],
        n_features=machine.n_features_in_,
        columns=[],
        kernel=str(machine.kernel),
        parameters={},
        tuned=[],
        metric=metric,
        validation_score=None,
        scaling_scores={},
        n_centres=len(machine.support_),
        landmarks=hasattr(machine, "n_landmarks"),
        trivial=0,
        scores=None,
        scored_on="",
        notes=[],
    )
