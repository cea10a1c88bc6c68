"""Finish tiles of base metrics by a short program, so that one compiled loop serves any formula.

The tiles lie one under another in a `room`, above one spare line for each step. A step applies an
operation to one or two registers, each times a constant plus a constant. The first registers are
the tiles, and each step writes the next. A line goes through all the steps while it is in cache.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.elementary import log_sum, power_of_two, sqrt, tanh
from widemargin.compiled.jit import loop
from widemargin.compiled.vectors import add_to, fma, lanes_of, load, splat, store

COPY, ADD, MULTIPLY, DIVIDE, RECIPROCAL, SQRT, EXP2, LOG, LOG1P, TANH = range(10)


@loop()
def finish(
    steps: np.ndarray,
    constants: np.ndarray,
    room: np.ndarray,
    height: int,
    width: int,
    starts: np.ndarray,
    outputs: np.ndarray,
    coefficients: np.ndarray,
    sums: np.ndarray,
    left: int,
) -> None:
    """Run a program on tiles of `height` lines and `width` columns, and keep or reduce the result.

    Each line of `steps` is an operation and two registers; of `constants`, their scales and
    offsets. `starts`, `outputs` and `coefficients` are a CSR matrix C with a row for each line, and
    C' times the result is added to `sums` from the column `left` on. With no `starts`, the result
    replaces the first tile instead.
    """
    lanes, n_steps, spare = lanes_of(room), len(steps), len(room) - len(steps)
    n_tiles, zero, one = spare // height, splat(room, 0), splat(room, 1)
    for line in range(height):
        for step in range(n_steps):
            operation, first, second = steps[step, 0], steps[step, 1], steps[step, 2]
            first = first * height + line if first < n_tiles else spare + first - n_tiles
            second = second * height + line if second < n_tiles else spare + second - n_tiles
            target = line if step == n_steps - 1 and len(starts) == 0 else spare + step
            scale, offset = splat(room, constants[step, 0]), splat(room, constants[step, 1])
            for column in range(0, width, lanes):
                x = fma(load(room, first, column), scale, offset)
                if operation in (ADD, MULTIPLY, DIVIDE):
                    y = load(room, second, column) * splat(room, constants[step, 2])
                    y = y + splat(room, constants[step, 3])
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
                    x = tanh(room, x)
                store(room, target, column, x)
        if len(starts):
            result = spare + n_steps - 1 if n_steps else line
            for term in range(starts[line], starts[line + 1]):
                weight = splat(room, coefficients[term])
                for column in range(0, width, lanes):
                    add_to(sums, outputs[term], left + column, load(room, result, column) * weight)
