"""A whole model as an ONNX graph, which is checked against the model in onnxruntime."""

from __future__ import annotations

import json
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from sklearn import preprocessing

from widemargin import __version__
from widemargin.arrays import to_dense
from widemargin.io.onnx import svm, tables
from widemargin.io.onnx.graph import Graph, Tensor, declare
from widemargin.kernels import GappedKmer
from widemargin.unwrap import Unwrapped

# These versions of ONNX's operators and of its file format are the first with regular expressions.
OPERATOR_SETS = {"": 20, "ai.onnx.ml": 2, "com.microsoft": 1}
IR_VERSION = 9
# An exported value may differ from the model's own by this fraction of the values' spread.
TOLERANCE = 1e-6
# The check generates this many rows, or fewer if they would have more than so many values.
N_TEST_ROWS = 100
MAX_TEST_VALUES = 1_000_000

METHODS = {"prediction": "predict", "probabilities": "predict_proba", "score": "decision_function"}


@dataclass
class Output:
    """An output of a graph, with its NumPy type."""

    tensor: Tensor
    dtype: Any = np.float64

    @classmethod
    def labels(cls, classes: Any, positions: Tensor) -> Self:
        """Return the classes at these positions, in their own type."""
        classes = np.array(np.asarray(classes).tolist())
        if classes.dtype.kind not in "biufU":
            raise ValueError(f"ONNX has no type for labels such as {classes[0]!r}.")
        return cls(positions.graph.look_up(classes, positions), classes.dtype)


def export(model: Unwrapped, X: Any) -> onnx.ModelProto:
    """Return the ONNX model, or raise ValueError if its answers on `X` are not the model's own."""
    if isinstance(model.expansion.kernel, GappedKmer):
        raise ValueError("ONNX cannot express the GappedKmer kernel. Use widemargin.save.")
    graph, width = Graph(), model.first.n_features_in_
    n_rows = min(N_TEST_ROWS, MAX_TEST_VALUES // width + 2)
    if table := model.table_transformer:
        features = tables.transform(table.schema_, table.encoder_, graph)
        outputs = predict(model.with_transformers(*model.transformers[1:]), features)
        X = tables.generate_rows(table.schema_, table.encoder_, n_rows) if X is None else X
        feeds = tables.as_feeds(table.schema_, X, [value.name for value in graph.inputs])
    else:
        names = ", ".join(getattr(model.first, "feature_names_in_", ()))
        outputs = predict(model, graph.add_input("X", np.float64, width, names))
        if X is None:
            model = model.for_arrays()
            X = _generate_rows(model, n_rows)
        feeds = {"X": np.asarray(to_dense(X), np.float64)}
    expected = _own_answers(model, X, list(outputs))
    exported = _assemble(graph, outputs, expected)
    if model.classes is not None:
        helper.set_model_props(exported, {"classes": json.dumps(_all_classes(model).tolist())})
    _check(exported, feeds, expected)
    return exported


def predict(model: Unwrapped, X: Tensor) -> dict[str, Output]:
    """Return the outputs "prediction", "probabilities" and "score" that the model has."""
    if model.target_transformers:
        raise ValueError(f"to_onnx cannot export the target's {model.target_transformers[0]!r}.")
    for step in model.transformers:
        X = _scale(step, X)
    if model.is_regression:
        return {"prediction": Output(svm.decisions(model, X).take(0))}
    if model.classes is None:
        if model.table_model:  # Its score is the logarithm of the sum over its threshold.
            score = svm.log_sums(model, X) - np.log(-model.expansion.intercept)
            score = _with_novelty(score, model.table_model.state_.novelty, X)
        else:
            score = svm.decisions(model, X).take(0)
        is_inlier = (score >= 0).astype(np.int64)
        return {"prediction": Output.labels([-1, 1], is_inlier), "score": Output(score)}

    values = svm.decisions(model, X)
    winners = svm.winners(model, values)
    outputs = {"prediction": Output.labels(model.classes, winners)}
    if model.sigmoids:
        outputs["probabilities"] = Output(_probabilities(model, values, winners))
    return outputs | {"score": Output(_class_score(model, values, winners))}


def _with_novelty(score: Tensor, novelty: Any, X: Tensor) -> Tensor:
    """Lower the score of a row outside the training rows' ellipsoid, as `FittedState` does."""
    if novelty is None or not len((ellipsoid := novelty.ellipsoid).features):
        return score
    xp, values = X.graph, X.take(ellipsoid.features) - ellipsoid.mean
    along = (values @ ellipsoid.components) ** 2
    across = xp.maximum((values * values).sum(1) - along.sum(1), 0)
    squares = (along / ellipsoid.variances[:-1]).sum(1) + across / ellipsoid.variances[-1]
    excess = xp.maximum(xp.sqrt(squares) / novelty.limits[0], 1)
    return xp.where(excess > 1, xp.minimum(score, -xp.log(excess)), score)


def _all_classes(model: Unwrapped) -> Any:
    """A table model may have labels that no training row had."""
    return model.table_model.classes_ if model.table_model else model.classes


def _probabilities(model: Unwrapped, values: Tensor, winners: Tensor) -> Tensor:
    probabilities, classes = svm.probabilities(model, values), _all_classes(model)
    if model.probability_weights is not None:
        probabilities = _agreeing(probabilities, winners, model.probability_weights)
    if len(classes) > len(model.label_order):
        return probabilities @ np.eye(len(classes))[np.isin(classes, np.asarray(model.classes))]
    return probabilities


def _agreeing(probabilities: Tensor, winners: Tensor, probability_weights: np.ndarray) -> Tensor:
    """Exchange each row's leader with its winner, as `DecisionRule.label_first` says."""
    xp, units = probabilities.graph, np.eye(len(probability_weights))
    weighted = probabilities * probability_weights
    exchange = xp.look_up(units, winners) - xp.look_up(units, weighted.argmax())
    weighted = weighted - exchange * (weighted * exchange).sum(1, keepdims=True)
    adjusted = weighted / probability_weights
    return adjusted / adjusted.sum(1, keepdims=True)


def _class_score(model: Unwrapped, values: Tensor, winners: Tensor) -> Tensor:
    """A table model's score is that of ``widemargin predict``, and any other's its decision."""
    if not model.table_model:
        return svm.scores(model, values)
    if (positive := model.table_model.positive_) is None:
        return svm.closest_margins(values, winners, len(model.label_order))
    return values.take(0) if positive == _all_classes(model)[1] else -values.take(0)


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


def _generate_rows(model: Unwrapped, n_rows: int) -> Any:
    """Return points between the centres, where the function is neither flat nor exactly zero."""
    random = np.random.default_rng(0)
    centres = model.expansion.centres
    if centres.ndim == 1 or centres.shape[0] == 0:
        X = random.random((n_rows, model.svm.n_features_in_))
    else:
        chosen = random.integers(centres.shape[0], size=(2, n_rows))
        one, other = (to_dense(centres[rows]) for rows in chosen)
        X = 0.99 * (0.8 * one + 0.2 * other)
    for step in reversed(model.transformers):
        X = step.inverse_transform(X) if hasattr(step, "inverse_transform") else X
    return X


def _own_answers(model: Unwrapped, X: Any, names: list[str]) -> dict[str, np.ndarray]:
    """Return what the estimator's own methods give for each of the outputs."""
    if model.table_model and not model.is_regression:
        estimator = copy(model.table_model).set_params(check_input=False)
        answers = {name: getattr(estimator, METHODS[name])(X) for name in names}
        return answers | {
            "score": np.array(next(estimator.predict_batches([X]))["score"].to_list())
        }
    for step in model.transformers:
        X = step.transform(X)
    answers = {name: getattr(model.svm, METHODS[name])(X) for name in names}
    if model.is_regression:
        answers["prediction"] = model.target_offset + model.target_scale * answers["prediction"]
    return answers


def _assemble(
    graph: Graph, outputs: dict[str, Output], expected: dict[str, np.ndarray]
) -> onnx.ModelProto:
    nodes, inputs, declared = graph.nodes, graph.inputs, []
    taken = {value.name for value in inputs}
    for title, output in outputs.items():
        name = title
        while name in taken:  # A column may have the name of an output.
            name += "_"
        result = graph.unpad(output.tensor, Tensor(graph, inputs[0].name))
        nodes.append(helper.make_node("Identity", [result.name], [name]))
        declared.append(declare(name, output.dtype, ["rows", *expected[title].shape[1:]]))
    domains = sorted({node.domain for node in nodes})
    return helper.make_model(
        helper.make_graph(nodes, "widemargin", inputs, declared, graph.constants),
        opset_imports=[helper.make_opsetid(name, OPERATOR_SETS[name]) for name in domains],
        ir_version=IR_VERSION,
        producer_name="widemargin",
        producer_version=__version__,
    )


def _check(exported: onnx.ModelProto, feeds: dict[str, Any], expected: dict[str, Any]) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # Errors only.
    session = onnxruntime.InferenceSession(
        exported.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    # The graph holds a value for each row and centre, so it is given a batch at a time.
    batches = [
        session.run(None, {name: X[start : start + N_TEST_ROWS] for name, X in feeds.items()})
        for start in range(0, len(expected["prediction"]), N_TEST_ROWS)
    ]
    for name, parts in zip(expected, zip(*batches, strict=True), strict=True):
        found = np.concatenate(parts)
        if n_wrong := _count_differences(found, expected[name]):
            raise ValueError(
                f"In onnxruntime the export's {name} differs from the model's on {n_wrong} "
                f"of {len(found)} test rows, so it is not safe to use."
            )


def _count_differences(found: np.ndarray, expected: np.ndarray) -> int:
    if expected.dtype.kind != "f":
        return int((found != expected).sum())
    # Values that hardly vary are still allowed their own rounding.
    agrees = np.isclose(found, expected, rtol=1e-12, atol=TOLERANCE * np.ptp(expected))
    return int((~agrees).reshape(len(found), -1).any(axis=1).sum())
