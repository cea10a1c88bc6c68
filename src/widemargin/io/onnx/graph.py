"""Building an ONNX graph by writing array code.

Arithmetic on a `Tensor` adds nodes to its `Graph`. The graph also serves as the array namespace
`xp`, so a kernel's own formula exports itself. Numbers are float64 throughout, and only operators
that onnxruntime offers in that precision are used.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

# A graph's file holds at most 2 GiB, which is the limit of Protocol Buffers.
MAX_BYTES = 2 * 10**9
# `join_strings` joins up to this many strings in a row.
MAX_STRINGS = 2**24 - 1


def _binary(operator: str, reflected: bool = False, **attributes: Any) -> Any:
    def method(self: Tensor, other: Any) -> Tensor:
        operands = (other, self) if reflected else (self, other)
        return self.graph.apply(operator, *operands, **attributes)

    return method


def _unary(operator: str) -> Any:
    return lambda graph, x: graph.apply(operator, x)


class Tensor:
    """A value that the graph will compute. A Python number beside it is a float64."""

    __array_ufunc__ = None  # So that an array times a tensor comes to `__rmul__`.

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph = graph
        self.name = name

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __pow__ = _binary("Pow")
    __matmul__ = _binary("MatMul")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("Xor")
    # The remainder has the sign of the dividend, as in C.
    fmod = _binary("Mod", fmod=1)
    equals = _binary("Equal")

    def __neg__(self) -> Tensor:
        return self.graph.apply("Neg", self)

    def __invert__(self) -> Tensor:
        return self.graph.apply("Not", self)

    def __abs__(self) -> Tensor:
        return self.graph.apply("Abs", self)

    def __bool__(self) -> bool:
        raise TypeError("A graph cannot branch on values that it has yet to compute.")

    def take(self, positions: Any, axis: int = 1) -> Tensor:
        return self.graph.apply("Gather", self, np.asarray(positions, np.int64), axis=axis)

    def columns(self, start: int, stop: int, step: int = 1) -> Tensor:
        """Return ``self[:, start:stop:step]``."""
        return self.graph.apply("Slice", self, *np.array([[start], [stop], [1], [step]], np.int64))

    def sum(self, axis: int, keepdims: bool = False) -> Tensor:
        return self.graph.apply("ReduceSum", self, np.array([axis], np.int64), keepdims=keepdims)

    def argmax(self) -> Tensor:
        """Return the position of the first of each row's largest values."""
        return self.graph.apply("ArgMax", self, axis=1, keepdims=0)

    def reshape(self, *shape: int) -> Tensor:
        return self.graph.apply("Reshape", self, np.array(shape, np.int64))

    def astype(self, dtype: Any) -> Tensor:
        return self.graph.apply("Cast", self, to=element_type(dtype))


class Graph:
    """An ONNX graph under construction: its inputs, its constants, and its nodes in order."""

    def __init__(self, prefix: str = "widemargin") -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[ValueInfoProto] = []
        self._n_bytes = 0
        self._names: Iterator[str] = (f"{prefix}/{number}" for number in count())

    def add_input(self, name: str, dtype: Any, width: int, meaning: str = "") -> Tensor:
        """Declare an input of shape (rows, width), and return it with `pad_empty` applied."""
        self.inputs.append(declare(name, dtype, ["rows", width], meaning))
        return self.pad_empty(Tensor(self, name), dtype)

    def pad_empty(self, X: Tensor, dtype: Any) -> Tensor:
        """Give an empty batch one row, since several of onnxruntime's operators fail on none."""
        n_rows, width = (self.apply("Shape", X, start=axis, end=axis + 1) for axis in (0, 1))
        n_added = n_rows.equals(np.array([0])).astype(np.int64)
        shape = self.apply("Concat", n_added, width, axis=0)
        return self.apply("Concat", X, self.apply("Expand", np.zeros((), dtype), shape), axis=0)

    def unpad(self, result: Tensor, X: Tensor) -> Tensor:
        """Return as many rows of a result as the input X had before `pad_empty`."""
        return self.apply("Slice", result, np.array([0]), self.apply("Shape", X, end=1))

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> Tensor:
        """Add a node with one output. Operands that are not tensors become constants."""
        inputs = [self.asarray(operand).name for operand in operands]
        name = next(self._names)
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return Tensor(self, name)

    def asarray(self, value: Any) -> Tensor:
        """Return a tensor as it is, and anything else as a constant."""
        if isinstance(value, Tensor):
            return value
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float64)
        self._n_bytes += array.nbytes
        if self._n_bytes > MAX_BYTES:
            raise ValueError("This model is too large for an ONNX file, which holds 2 GB.")
        array = array.astype(object) if array.dtype.kind == "U" else array
        self.constants.append(numpy_helper.from_array(array, next(self._names)))
        return Tensor(self, self.constants[-1].name)

    exp, log, sqrt, abs = map(_unary, ("Exp", "Log", "Sqrt", "Abs"))
    sin, tanh, sign, isnan = map(_unary, ("Sin", "Tanh", "Sign", "IsNaN"))

    def cos(self, x: Tensor) -> Tensor:
        return self.sin(x + math.pi / 2)

    def log1p(self, x: Tensor) -> Tensor:
        return self.log(1 + x)

    def asinh(self, x: Tensor) -> Tensor:
        return self.sign(x) * self.log(abs(x) + self.sqrt(x * x + 1))

    def maximum(self, *operands: Any) -> Tensor:
        return self.apply("Max", *operands)

    def minimum(self, *operands: Any) -> Tensor:
        return self.apply("Min", *operands)

    def clip(self, x: Tensor, lowest: Any, highest: Any) -> Tensor:
        return self.minimum(self.maximum(x, lowest), highest)

    def where(self, condition: Any, chosen: Any, otherwise: Any) -> Tensor:
        return self.apply("Where", condition, chosen, otherwise)

    def any(self, conditions: Iterable[Tensor]) -> Tensor:
        """Return whether any of these columns is true, as a column."""
        return self.hstack(list(conditions)).astype(np.float64).sum(1, keepdims=True) > 0

    def hstack(self, blocks: Sequence[Tensor]) -> Tensor:
        return self.apply("Concat", *blocks, axis=1)

    def look_up(self, table: np.ndarray, positions: Tensor) -> Tensor:
        """Return ``table[positions]``."""
        return self.apply("Gather", table, positions, axis=0)

    def map_rows(self, function: Callable[[Tensor], Tensor], matrix: Tensor) -> Tensor:
        """Apply a function from vectors to vectors to one row at a time, which saves memory."""
        outer_nodes, self.nodes = self.nodes, []
        row = Tensor(self, next(self._names))
        result = function(row)
        inputs, outputs = ([declare(end.name, np.float64, [None])] for end in (row, result))
        body: GraphProto = helper.make_graph(self.nodes, row.name, inputs, outputs)
        self.nodes = outer_nodes
        return self.apply("Scan", matrix, body=body, num_scan_inputs=1)

    def join_strings(self, matrix: Tensor) -> Tensor:
        """Concatenate the strings in each row of a matrix, by joining neighbours again and again.

        A Scan cannot do it, since onnxruntime's StringConcat appends to the buffers that it reuses.
        """
        empty = self.apply("Expand", np.array([[""]]), self.apply("Shape", matrix.take([0])))
        for _ in range(MAX_STRINGS.bit_length()):
            padded = self.hstack([matrix, empty])
            even, odd = padded.columns(0, -1, 2), padded.columns(1, MAX_STRINGS, 2)
            matrix = self.apply("StringConcat", even, odd)
        return matrix.take(0)


def element_type(dtype: Any) -> int:
    """Return ONNX's number for a NumPy type."""
    is_text = np.dtype(dtype).kind in "OU"
    return TensorProto.STRING if is_text else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def declare(name: str, dtype: Any, shape: Sequence[int | str | None], meaning: str = "") -> Any:
    """Describe an input or an output of a graph."""
    return helper.make_tensor_value_info(name, element_type(dtype), shape, meaning)
