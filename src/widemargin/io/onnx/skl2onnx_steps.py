"""What skl2onnx calls when it meets one of widemargin's estimators in a pipeline.

The outputs follow its conventions: a label and a matrix, or for regression one column.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import helper
from skl2onnx import update_registered_converter
from skl2onnx.common.data_types import (
    Int64TensorType,
    StringTensorType,
    guess_numpy_type,
    guess_tensor_type,
)
from sklearn.base import is_classifier, is_regressor

from widemargin.io.onnx.export import predict
from widemargin.io.onnx.graph import Graph, Tensor
from widemargin.unwrap import unwrap

# The oldest set of operators that has all those in use.
OLDEST_OPERATOR_SET = 16


def register(kind: type) -> None:
    """Let skl2onnx pass options to this class, as a pipeline does to every classifier."""
    alias = f"Widemargin{kind.__name__}"
    update_registered_converter(kind, alias, set_shapes, convert, options="passthrough")


def set_shapes(operator: Any) -> None:
    """Give the operator's outputs their types and shapes."""
    model, (rows,) = operator.raw_operator, operator.inputs
    n_rows = rows.get_first_dimension()
    numbers = type(guess_tensor_type(rows.type))
    if is_regressor(model):
        types = [numbers([n_rows, 1])]
    elif is_classifier(model):
        labels = StringTensorType if _has_text_labels(model) else Int64TensorType
        types = [labels([n_rows]), numbers([n_rows, None])]
    else:
        types = [Int64TensorType([n_rows, 1]), numbers([n_rows, 1])]
    for variable, kind in zip(operator.outputs, types, strict=True):
        variable.type = kind


def convert(scope: Any, operator: Any, container: Any) -> None:
    """Add the estimator's nodes. They work in float64, whatever the rest of the pipeline does."""
    if container.target_opset < OLDEST_OPERATOR_SET:
        raise ValueError(
            f"widemargin's estimators need target_opset={OLDEST_OPERATOR_SET} or more."
        )
    options = container.get_options(operator.raw_operator)
    if unknown := sorted(options.keys() - {"zipmap", "raw_scores"}):
        raise ValueError(f"widemargin's estimators have no option {unknown[0]!r} for skl2onnx.")
    graph = Graph(scope.get_unique_variable_name("widemargin"))
    rows = Tensor(graph, operator.inputs[0].full_name)
    X = graph.pad_empty(rows.astype(np.float64), np.float64)
    results = _results(operator.raw_operator, X, options.get("raw_scores", False))
    for variable, result in zip(operator.outputs, results, strict=True):
        is_text = isinstance(variable.type, StringTensorType)
        value = result if is_text else result.astype(guess_numpy_type(variable.type))
        value = graph.unpad(value, rows)
        graph.nodes.append(helper.make_node("Identity", [value.name], [variable.full_name]))

    for constant in graph.constants:
        content = list(constant.string_data) or constant  # skl2onnx copies text only from a list.
        container.add_initializer(constant.name, constant.data_type, list(constant.dims), content)
    for node in graph.nodes:
        container.add_node(
            node.op_type,
            list(node.input),
            list(node.output),
            name=scope.get_unique_operator_name(node.op_type),
            op_version=container.target_opset,
            **{item.name: helper.get_attribute_value(item) for item in node.attribute},
        )


def _results(model: Any, X: Tensor, raw_scores: bool) -> list[Tensor]:
    outputs = {name: output.tensor for name, output in predict(unwrap(model), X).items()}
    if not is_classifier(model):
        return [tensor.reshape(-1, 1) for tensor in outputs.values()]
    if "probabilities" in outputs and not raw_scores:
        return [outputs["prediction"], outputs["probabilities"]]
    score = outputs["score"]
    if len(model.classes_) == 2:  # Each class gets a column, as with scikit-learn's own SVC.
        score = score.reshape(-1, 1) * np.array([-1.0, 1.0])
    return [outputs["prediction"], score]


def _has_text_labels(model: Any) -> bool:
    return isinstance(model.classes_[0], str)
