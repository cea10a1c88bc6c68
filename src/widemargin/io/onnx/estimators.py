"""An estimator in a graph, alone, in a search, or in a pipeline after scikit-learn's scalers."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import preprocessing
from sklearn.base import is_classifier, is_regressor

from widemargin.io.onnx import machines
from widemargin.io.onnx.export import N_TRIAL_ROWS, Export, Output, count_trial_rows
from widemargin.io.onnx.graph import Graph, Tensor, declare
from widemargin.io.wrappers import unwrap

METHODS = {"prediction": "predict", "probabilities": "predict_proba", "score": "decision_function"}


def export_estimator(model: Any, X: Any = None) -> Export:
    """Return the graph of a model that takes a matrix, and the rows `X` to try it on."""
    parts = unwrap(model)
    graph = Graph()
    outputs = answers(model, Tensor(graph, "X"))
    names = ", ".join(getattr(parts.first, "feature_names_in_", ()))
    inputs = [declare("X", np.float64, ["rows", parts.first.n_features_in_], names)]
    if X is None:
        parts = parts.for_arrays()
        X = _trial_rows(parts.steps, parts.machine)
    features = parts.transform(X)
    expected = {name: getattr(parts.machine, METHODS[name])(features) for name in outputs}
    expected["prediction"] = parts.in_true_units(expected["prediction"])
    matrix = X.toarray() if sp.issparse(X) else X
    return Export(graph, inputs, outputs, {"X": np.asarray(matrix, np.float64)}, expected)


def answers(model: Any, X: Tensor) -> dict[str, Output]:
    """Return what `predict`, `predict_proba` and `decision_function` do, if the model has them."""
    parts = unwrap(model)
    machine, units = parts.machine, parts.target_units()
    if units is None:
        raise ValueError(f"to_onnx cannot export the target's {parts.target_steps[0]!r}.")
    for step in parts.steps:
        X = _scale(step, X)
    values = machines.decisions(machine, X)
    if is_regressor(machine):
        return {"prediction": Output(units[0] + units[1] * values.take(0))}
    if not is_classifier(machine):
        is_inside = (values.take(0) >= 0).astype(np.int64)
        return {"prediction": Output.labels([-1, 1], is_inside), "score": Output(values.take(0))}
    outputs = {"prediction": Output.labels(machine.classes_, machines.winners(machine, values))}
    if hasattr(machine, "predict_proba"):
        outputs["probabilities"] = Output(machines.probabilities(machine, values))
    return outputs | {"score": Output(machines.scores(machine, values))}


def _scale(step: Any, X: Tensor) -> Tensor:
    xp = X.graph
    learned = {
        name: value.astype(np.float64)
        for name, value in getattr(step, "__dict__", {}).items()
        if name in ("mean_", "center_", "min_", "scale_") and value is not None
    }
    match type(step):
        case preprocessing.StandardScaler:
            return (X - (learned["mean_"] if step.with_mean else 0)) / learned.get("scale_", 1)
        case preprocessing.RobustScaler:
            return (X - learned.get("center_", 0)) / learned.get("scale_", 1)
        case preprocessing.MinMaxScaler:
            scaled = X * learned["scale_"] + learned["min_"]
            return xp.clip(scaled, *step.feature_range) if step.clip else scaled
        case preprocessing.MaxAbsScaler:
            scaled = X / learned["scale_"]
            return xp.clip(scaled, -1, 1) if getattr(step, "clip", False) else scaled
        case preprocessing.Normalizer if step.norm != "max":
            terms = abs(X) if step.norm == "l1" else X * X
            total = terms.sum(1, keepdims=True)
            norms = total if step.norm == "l1" else xp.sqrt(total)
            return X / xp.where(norms > 0, norms, 1)
    raise ValueError(
        f"to_onnx cannot export the step {step!r}. skl2onnx converts pipelines of most of "
        "scikit-learn's transformers, with widemargin's estimators at their end."
    )


def _trial_rows(steps: list[Any], machine: Any) -> Any:
    """Return points between the centres, where the function is neither flat nor exactly zero."""
    random = np.random.default_rng(0)
    centres = machine.expansion_.centres
    if centres.ndim == 1 or centres.shape[0] == 0:
        X = random.random((N_TRIAL_ROWS, machine.n_features_in_))
    else:
        n_rows = count_trial_rows(centres.shape[1])
        chosen = random.integers(centres.shape[0], size=(2, n_rows))
        one, other = (sp.csr_array(centres[rows]).toarray() for rows in chosen)
        X = 0.99 * (0.8 * one + 0.2 * other)
    for step in reversed(steps):
        X = step.inverse_transform(X) if hasattr(step, "inverse_transform") else X
    return X
