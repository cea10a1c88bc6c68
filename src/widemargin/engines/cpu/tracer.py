"""Turn a formula written for arrays into a program for the compiled loop, by running it on symbols.

The formula may use numbers, + − × /, constant powers, and the functions of `Tracer`. Anything else
raises, and the formula is then left to NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from widemargin.compiled import programs
from widemargin.compiled.elementary import LOG2_E
from widemargin.engines import costs

# A program has at most this many steps, since each takes a row of the buffer.
MAX_STEPS = 256

_NO_WEIGHTS = np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
_NO_SUMS = np.empty((0, 0))


class Program(NamedTuple):
    """A formula of several tiles. With no steps, it is the first tile itself."""

    steps: np.ndarray = np.empty((0, 3), np.intp)
    constants: np.ndarray = np.empty((0, 4))

    @classmethod
    def trace(cls, formula: Callable[[Sequence[Any], Any], Any], n_tiles: int) -> Program | None:
        """Record ``formula(tiles, xp)``. Return None if it does what no step can."""
        tracer = Tracer(n_tiles)
        try:
            result = formula([Symbol(tracer, tile) for tile in range(n_tiles)], tracer)
            last = n_tiles + len(tracer.steps) - 1 if tracer.steps else 0
            if (result.register, result.scale, result.offset) != (last, 1, 0):
                tracer.record(programs.COPY, result)
        except Exception:  # A true fault of the formula shows again in NumPy.
            return None
        steps, constants = np.array(tracer.steps, np.intp), np.array(tracer.constants, float)
        return cls(steps.reshape(-1, 3), constants.reshape(-1, 4))

    @property
    def cost(self) -> float:
        """Nanoseconds per value in float32, on a typical core."""
        is_plain = self.steps[:, 0] < programs.DIVIDE
        return float(np.where(is_plain, costs.PLAIN_STEP, costs.FUNCTION_STEP).sum())

    def apply(self, buffer: np.ndarray, height: int, width: int) -> np.ndarray:
        """Overwrite the first tile of `buffer` with the result, and return it."""
        if len(self.steps):
            programs.run_program(*self, buffer, height, width, *_NO_WEIGHTS, _NO_SUMS, 0)
        return buffer[:height, :width]

    def add_sums(
        self,
        buffer: np.ndarray,
        width: int,
        weights: Sequence[np.ndarray],
        sums: np.ndarray,
        left: int,
    ) -> None:
        """Add C' times the result to ``sums[:, left:]``, for the CSR matrix C in `weights`."""
        programs.run_program(*self, buffer, len(weights[0]) - 1, width, *weights, sums, left)


class Tracer:
    """A fake array namespace that records the steps of a formula."""

    def __init__(self, n_tiles: int) -> None:
        self.n_tiles = n_tiles
        self.steps: list[tuple[int, int, int]] = []
        self.constants: list[tuple[float, float, float, float]] = []

    def record(self, operation: int, x: Symbol, y: Symbol | None = None) -> Symbol:
        if len(self.steps) == MAX_STEPS:
            raise NotImplementedError
        y = x if y is None else y
        self.steps.append((operation, x.register, y.register))
        self.constants.append((x.scale, x.offset, y.scale, y.offset))
        return Symbol(self, self.n_tiles + len(self.steps) - 1)

    def sqrt(self, x: Symbol) -> Symbol:
        return self.record(programs.SQRT, x)

    def exp(self, x: Symbol) -> Symbol:
        return self.record(programs.EXP2, x * LOG2_E)

    def log(self, x: Symbol) -> Symbol:
        return self.record(programs.LOG, x)

    def log1p(self, x: Symbol) -> Symbol:
        return self.record(programs.LOG1P, x)

    def tanh(self, x: Symbol) -> Symbol:
        return self.record(programs.TANH, x)


class Symbol:
    """A traced value, scale × register + offset. Constants fold into it and cost no step."""

    __array_ufunc__ = None

    def __init__(self, tracer: Tracer, register: int, scale: float = 1, offset: float = 0) -> None:
        if not math.isfinite(scale + offset):
            raise OverflowError
        self.tracer, self.register, self.scale, self.offset = tracer, register, scale, offset

    def __add__(self, other: Any) -> Symbol:
        if isinstance(other, Symbol):
            return self.tracer.record(programs.ADD, self, other)
        return Symbol(self.tracer, self.register, self.scale, self.offset + float(other))

    def __mul__(self, other: Any) -> Symbol:
        if isinstance(other, Symbol):
            return self.tracer.record(programs.MULTIPLY, self, other)
        factor = float(other)
        return Symbol(self.tracer, self.register, self.scale * factor, self.offset * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Symbol:
        return self * -1

    def __sub__(self, other: Any) -> Symbol:
        return self + -other

    def __rsub__(self, other: Any) -> Symbol:
        return -self + other

    def __truediv__(self, other: Any) -> Symbol:
        if isinstance(other, Symbol):
            return self.tracer.record(programs.DIVIDE, self, other)
        return self * (1 / float(other))

    def __rtruediv__(self, other: Any) -> Symbol:
        return self.tracer.record(programs.RECIPROCAL, self) * other

    def __pow__(self, exponent: Any) -> Symbol:
        exponent = float(exponent)
        if exponent < 0:
            return 1 / self**-exponent
        if exponent == 0.5:
            return self.tracer.sqrt(self)
        if not exponent.is_integer():
            return self.tracer.exp(self.tracer.log(self) * exponent)
        if exponent <= 1:
            return self if exponent else self * 0 + 1
        root = self ** (exponent // 2)
        return root * root * self if exponent % 2 else root * root

    def _has_no_value(self, *_: Any) -> Any:
        raise TypeError("A symbol has no value.")

    # The default versions of these would silently take a wrong branch of the formula.
    __bool__ = __eq__ = __ne__ = __array__ = _has_no_value
