"""Finishing a graph as an ONNX model, once it has given the right answers in onnxruntime."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from widemargin import __version__
from widemargin.io.onnx.graph import Graph, Tensor, declare

# These versions of ONNX's operators and of its file format are the first with regular expressions.
OPERATOR_SETS = {"": 20, "ai.onnx.ml": 2, "com.microsoft": 1}
IR_VERSION = 9
# An exported value may differ from the model's own by this share of the values' spread.
TOLERANCE = 1e-6
N_TRIAL_ROWS = 100
# Rows are dense in a graph, so very wide ones are tried in smaller numbers.
MOST_TRIAL_VALUES = 1_000_000


@dataclass
class Output:
    """One of a graph's results."""

    tensor: Tensor
    dtype: Any = np.float64

    @classmethod
    def labels(cls, classes: Any, positions: Tensor) -> Self:
        """Return the classes at these positions, in their own type."""
        classes = np.array(np.asarray(classes).tolist())
        if classes.dtype.kind not in "biufU":
            raise ValueError(f"ONNX has no type for labels such as {classes[0]!r}.")
        return cls(positions.graph.look_up(classes, positions), classes.dtype)


@dataclass
class Export:
    """A whole graph, with rows to try it on.

    Attributes
    ----------
    graph : Graph
    inputs : list of ValueInfoProto
    outputs : dict of Output
    feeds : dict of ndarray
        The trial rows, as the graph's inputs.
    expected : dict of ndarray
        The model's own answer to them, for each output.
    """

    graph: Graph
    inputs: list[onnx.ValueInfoProto]
    outputs: dict[str, Output]
    feeds: dict[str, np.ndarray]
    expected: dict[str, Any]

    def checked_model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        """Return the ONNX model, or raise ValueError if its answers are not the model's."""
        model = self._model()
        helper.set_model_props(model, metadata)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # Errors only.
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        for name, found in zip(self.outputs, session.run(None, self.feeds), strict=True):
            if n_wrong := _count_differences(found, self.expected[name]):
                raise ValueError(
                    f"In onnxruntime the export's {name} differs from the model's on {n_wrong} "
                    f"of {len(found)} trial rows, so it is not safe to use."
                )
        return model

    def _model(self) -> onnx.ModelProto:
        nodes, declared = list(self.graph.nodes), []
        taken = {value.name for value in self.inputs}
        for title, output in self.outputs.items():
            name = title
            while name in taken:  # A column may have the name of an output.
                name += "_"
            nodes.append(helper.make_node("Identity", [output.tensor.name], [name]))
            declared.append(declare(name, output.dtype, ["rows", *self.expected[title].shape[1:]]))
        domains = {node.domain for node in nodes}
        return helper.make_model(
            helper.make_graph(nodes, "widemargin", self.inputs, declared, self.graph.constants),
            opset_imports=[
                helper.make_opsetid(name, OPERATOR_SETS[name]) for name in sorted(domains)
            ],
            ir_version=IR_VERSION,
            producer_name="widemargin",
            producer_version=__version__,
        )


def count_trial_rows(width: int) -> int:
    """Return how many rows of this width to make up."""
    return min(N_TRIAL_ROWS, MOST_TRIAL_VALUES // width + 2)


def _count_differences(found: np.ndarray, expected: np.ndarray) -> int:
    if expected.dtype.kind != "f":
        return int((found != expected).sum())
    # Values that hardly vary are still allowed their own rounding.
    agrees = np.isclose(found, expected, rtol=1e-12, atol=TOLERANCE * np.ptp(expected))
    return int((~agrees).reshape(len(found), -1).any(axis=1).sum())
