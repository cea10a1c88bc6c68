"""Traced formulas against the same formulas in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from widemargin.engines import padded
from widemargin.engines.cpu.tracer import Program

SIZES = np.r_[np.geomspace(1e-30, 1e30, 2000), np.linspace(0, 4, 2000), np.inf, np.nan]
ARGUMENTS = np.r_[SIZES, -SIZES]


def run(formula, dtype, *tiles):
    program = Program.trace(lambda symbols, xp: formula(xp, *symbols), len(tiles))
    buffer = np.zeros((len(tiles) + len(program.steps), padded(len(tiles[0]))), dtype)
    buffer[: len(tiles), : len(tiles[0])] = tiles
    return program.apply(buffer, 1, len(tiles[0]))[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "log1p", "tanh"])
def test_functions_are_right_to_the_last_places(name, dtype):
    x = ARGUMENTS.astype(dtype)
    if name == "exp":  # it magnifies the rounding of a large argument
        x = x[~((abs(x) > 4) & (abs(x) < 1000))]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(float))
    found = run(lambda xp, x: getattr(xp, name)(x), dtype, x)
    assert_allclose(found, expected, rtol=6 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "formula",
    [
        lambda xp, a, b: a,
        lambda xp, a, b: b,
        lambda xp, a, b: 3 - (2 * a + 1) / 4,
        lambda xp, a, b: (a - b) * (1 + b) / (a + 2),
        lambda xp, a, b: 2 / (1 + a) + (-b) ** 5 + b**0 + a**0.3 + b**-1.5,
        lambda xp, a, b: [first := xp.exp(a), xp.exp(b), first][2],
    ],
)
def test_arithmetic(formula):
    a, b = np.linspace(0, 3, 100), np.linspace(2, 0.1, 100)
    assert_allclose(run(formula, np.float64, a, b), formula(np, a, b), rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize(
    "formula",
    [
        lambda tiles, xp: xp.cos(tiles[0]),
        lambda tiles, xp: np.exp(tiles[0]),
        lambda tiles, xp: np.where(tiles[0], 1, 2) * tiles[0],
        lambda tiles, xp: tiles[0] + (tiles[0] == 0),
        lambda tiles, xp: tiles[0] * 1e200 * 1e200,
    ],
)
def test_anything_else_is_left_to_numpy(formula):
    assert Program.trace(formula, 1) is None
