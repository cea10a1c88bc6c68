"""Any saved estimator, or a LIBSVM model with its ranges, in the guise of a table model.

The commands then predict, evaluate and explain it as they do a model from `widemargin.train`. Such
a model has no record of its training, so its support vectors stand in for typical rows.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor

import widemargin as wm
from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.expansion import Expansion
from widemargin.io.adoption.inputs import Step, adopt_inputs
from widemargin.io.consistency import install
from widemargin.io.libsvm.ranges import Ranges
from widemargin.recipe import PreparedModel
from widemargin.recipe.parts import Background, Parts
from widemargin.recipe.rule import DecisionRule
from widemargin.recipe.scores import Predictions, Scores, Truth, measure
from widemargin.recipe.summary import Summary
from widemargin.tables import (
    Matrix,
    Target,
    as_cells,
)
from widemargin.tables.numbers import NumberFormat
from widemargin.tables.spelling import Spelling
from widemargin.unwrap import Unwrapped, unwrap

# So many support vectors are the background of an explanation.
BACKGROUND_ROWS = 50
# The name that a LIBSVM file's labels have.
TARGET_NAME = "label"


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


def adopt(estimator: Any, range_path: str | os.PathLike[str] | None = None) -> PreparedModel:
    """Return a table model that answers as `estimator` does, after the scaling in a range file."""
    is_libsvm = isinstance(getattr(estimator, "expansion_", None), LibsvmExpansion)
    if range_path is not None and not is_libsvm:
        raise ValueError("A range file goes with a LIBSVM model, and this is not one.")
    if not hasattr(estimator, "predict"):
        raise ValueError(f"This {type(estimator).__name__} does not predict.")
    ranges = None if range_path is None else Ranges.read(range_path)
    model = unwrap(estimator)
    if model.table_model and model.feature_sources and not model.target_transformers:
        target = model.table_model.target
        if (model.target_offset, model.target_scale) == (target.mean, target.scale):
            return model.table_model  # Its wrappers change nothing.
    schema, encoder, machine = adopt_inputs(model, ranges)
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
        in_true_units=model.inverse_transform if model.target_transformers else None,
    )
    with_probabilities = hasattr(machine, "predict_proba")
    shell = wm.AutoSVC(probability=with_probabilities) if n_classes else wm.AutoSVR()
    return shell.with_parts(parts)


def _target(model: Unwrapped, ranges: Ranges | None) -> Target:
    stretch = ranges and ranges.target
    mean, scale = model.target_offset, model.target_scale
    if stretch:
        scale = (stretch.highest - stretch.lowest) / (stretch.upper - stretch.lower)
        mean = stretch.lowest - stretch.lower * scale
    if is_regressor(model.svm):
        # An explanation gives the machine's own value, which may be a logarithm, for example.
        name = f"transformed {TARGET_NAME}" if model.target_transformers else TARGET_NAME
        return Target(name, "regression", "", [], NumberFormat(), float(mean), float(scale))
    classes = np.array([-1, 1]) if model.classes is None else model.classes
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
