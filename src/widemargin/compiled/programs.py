"""Map tiles of base metrics by a short program, so that one compiled loop serves any formula.

The tiles lie one under another in a buffer, above one spare row for each step. A step applies an
operation to one or two registers, each times a constant plus a constant. The first registers are
the tiles, and each step writes the next. A row goes through all the steps while it is in cache.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.elementary import log_sum, power_of_two, sqrt, tanh
from widemargin.compiled.jit import Array1D, Array2D, Real, inner, loop
from widemargin.compiled.vectors import add_to, fma, lanes_of, load, splat, store

COPY, ADD, MULTIPLY, DIVIDE, RECIPROCAL, SQRT, EXP2, LOG, LOG1P, TANH = range(10)


@inner
def _run_step(
    operation: int,
    constants: np.ndarray,
    buffer: np.ndarray,
    first: int,
    second: int,
    target: int,
    width: int,
) -> None:
    """Apply an operation to the buffer's rows `first` and `second`, and write its row `target`."""
    zero, one = splat(buffer, 0), splat(buffer, 1)
    scale, offset = splat(buffer, constants[0]), splat(buffer, constants[1])
    for column in range(0, width, lanes_of(buffer)):
        x = fma(load(buffer, first, column), scale, offset)
        if operation in (ADD, MULTIPLY, DIVIDE):
            y = load(buffer, second, column) * splat(buffer, constants[2])
            y = y + splat(buffer, constants[3])
            x = x + y if operation == ADD else x * y if operation == MULTIPLY else x / y
        elif operation == RECIPROCAL:
            x = one / x
        elif operation == SQRT:
            x = sqrt(x)
        elif operation == EXP2:
            x = power_of_two(x)
        elif operation == LOG:
            x = log_sum(x, zero)
        elif operation == LOG1P:
            x = log_sum(one + x, x - (one + x - one))
        elif operation == TANH:
            x = tanh(buffer, x)
        store(buffer, target, column, x)


@loop()
def run_program(
    steps: Array2D[np.intp],
    constants: Array2D[np.float64],
    buffer: Array2D[Real],
    height: int,
    width: int,
    indptr: Array1D[np.intp],
    outputs: Array1D[np.intp],
    coefficients: Array1D[np.float64],
    sums: Array2D[np.float64],
    left: int,
) -> None:
    """Run a program on tiles of `height` rows and `width` columns, and keep or sum the result.

    Each row of `steps` is an operation and two registers, and each row of `constants` their scales
    and offsets. `indptr`, `outputs` and `coefficients` are a CSR matrix C with `height` rows, and
    C' times the result is added to ``sums[:, left:]``. If `indptr` is empty, the result replaces
    the first tile instead.
    """
    n_steps = len(steps)
    first_spare = len(buffer) - n_steps
    n_tiles = first_spare // height
    for row in range(height):
        result = row
        for step in range(n_steps):
            first, second = steps[step, 1], steps[step, 2]
            first = first * height + row if first < n_tiles else first_spare + first - n_tiles
            second = second * height + row if second < n_tiles else first_spare + second - n_tiles
            result = row if step == n_steps - 1 and len(indptr) == 0 else first_spare + step
            _run_step(steps[step, 0], constants[step], buffer, first, second, result, width)
        if len(indptr) == 0:
            continue
        for entry in range(indptr[row], indptr[row + 1]):
            weight = splat(buffer, coefficients[entry])
            for column in range(0, width, lanes_of(buffer)):
                add_to(sums, outputs[entry], left + column, load(buffer, result, column) * weight)
