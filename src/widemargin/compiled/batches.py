"""Solve many small problems in one call.

The problems draw their variables from one *pool*, which is cut into segments. Each takes one
segment as it is and another mirrored (b → −b), as a pair of classes does. It is solved for each
line of bounds, such as a fold's, times each of some ascending factors. One such solve is a *cell*.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.compiled.hints import keep_loops_as_written
from widemargin.compiled.jit import inner, loop
from widemargin.compiled.smo import Square, smo
from widemargin.compiled.state import (
    COEF,
    ERROR,
    FAR,
    GROUP,
    LOWER,
    N_FIELDS,
    NEG_GRAD,
    ROW_SCALE,
    UPPER,
    rescale,
    survey,
)
from widemargin.compiled.workspace import CHANGE, EFFECT

SOLVED, HARD, COARSE = range(3)  # the last cell met tol; ran out of steps; drowned in rounding
BIAS, VIOLATION, STEPS = range(3)
FINEST = 0.3  # of tol: SMO makes up for rounding by going on, but no further than this
ROUNDS = 4  # of SMO in a cell


class Pool(NamedTuple):
    rows: np.ndarray
    linear: np.ndarray
    bounds: np.ndarray  # (folds, variables); the other bound is 0
    sizes: np.ndarray
    diagonal: np.ndarray
    cuts: np.ndarray  # where each segment starts, and the last one ends


class Stored(NamedTuple):
    """Kernel values that the squares are copied from, unless `cross` is empty."""

    own: np.ndarray  # each segment's square, flat
    cross: np.ndarray  # first segments against second ones
    places: np.ndarray  # for each segment: its start and width in `own`, top and left in `cross`


class Limits(NamedTuple):
    tol: float
    aim: float  # the gap that SMO heads for first
    polished: float  # ... and once `tol` is met
    rounding: float  # of the square's values
    resolution: float  # of float64 values
    patience: int  # steps for a cell, beyond two for each variable
    max_steps: int
    pause: int  # return after this many steps times variables


class Results(NamedTuple):
    """The problems' variables lie end to end."""

    starts: np.ndarray
    rows: np.ndarray
    coefficients: np.ndarray  # (folds, factors, variables)
    decisions: np.ndarray  # K b plus the level, likewise
    facts: np.ndarray  # (cells, 3)


@inner
def _copy_square(stored: Stored, cuts: np.ndarray, a: int, b: int, out: np.ndarray) -> None:
    own, cross, places = stored
    n_a, n_b = cuts[a + 1] - cuts[a], cuts[b + 1] - cuts[b]
    for segment, count, corner in (a, n_a, n_a - n_a), (b, n_b, n_a):
        for i in range(count):
            source, line = own[places[segment, 0] + i * places[segment, 1] :], out[corner + i]
            for j in range(count):
                line[np.uintp(corner + j)] = source[j]
    for i in range(n_a):
        source, line = cross[places[a, 2] + i, places[b, 3] :], out[i, n_a:]
        for j in range(n_b):
            line[j] = source[j]
    for j in range(n_b):
        line, column = out[n_a + j], np.uintp(n_a + j)
        for i in range(n_a):
            line[i] = out[i, column]


@loop()
def solve_cells(
    pool: Pool,
    sides: np.ndarray,
    factors: np.ndarray,
    first: int,
    last: int,
    room: Square,
    stored: Stored,
    limits: Limits,
    memory: np.ndarray,
    positions: np.ndarray,
    work: np.ndarray,
    wanted: np.ndarray,
    moves: np.ndarray,
    results: Results,
) -> tuple[int, int]:
    """Solve the cells from `first` until `last`, a pause or a failure. Return where, and why.

    Cells are numbered by problem, then fold, then factor. `sides` has each problem's segments. The
    square `room` is ready for a lone problem, and else only large enough for each. `memory` starts
    with the state of the latest cell, from which the next factor goes on.
    """
    keep_loops_as_written()
    values, lines, diagonal, rows, data, recipe, chunk = room
    n_factors, n_cells = len(factors), len(pool.bounds) * len(factors)
    zero = spent = first - first  # a typed zero: one signature for the callees
    for cell in range(first, last):
        problem, fold, factor = cell // n_cells, cell % n_cells // n_factors, cell % n_factors
        a, b, start = sides[problem, 0], sides[problem, 1], results.starts[problem]
        n, n_a = results.starts[problem + 1] - start, pool.cuts[a + 1] - pool.cuts[a]
        state = memory[: N_FIELDS * n].reshape((N_FIELDS, n))
        linear = memory[N_FIELDS * n : (N_FIELDS + 1) * n]
        fresh = len(sides) > 1 and (cell == first or cell % n_cells == 0)
        for i in range(n):
            v, sign = (pool.cuts[a] + i, 1.0) if i < n_a else (pool.cuts[b] + i - n_a, -1.0)
            bound = sign * factors[factor] * pool.bounds[fold, v]
            state[LOWER, i], state[UPPER, i] = min(bound, 0.0), max(bound, 0.0)
            linear[i], results.rows[start + i] = sign * pool.linear[v], pool.rows[v]
            if factor == 0:
                state[NEG_GRAD, i], state[ROW_SCALE, i] = -linear[i], pool.sizes[v]
                state[COEF, i] = state[GROUP, i] = state[ERROR, i] = 0.0
            if fresh:
                rows[i], diagonal[i] = pool.rows[v], pool.diagonal[v]
                lines[i] = i if stored.cross.size else -1
        if fresh:
            lines[n] = n if stored.cross.size else 0
            if stored.cross.size:
                _copy_square(stored, pool.cuts, a, b, values)
        if factor:
            rescale(state, linear, 0.0)
        square = Square(values, lines, diagonal[:n], rows[:n], data, recipe, chunk)

        steps, facts = zero, results.facts[cell]
        most = min(2 * n + limits.patience, limits.max_steps)
        for turn in range(ROUNDS + 1):
            top, bottom, n_free, free_pull, _, mass = survey(state, zero, 0.0, 0.0)
            highest, lowest, _, _, _, _ = survey(state, zero, 1.0, limits.resolution * mass)
            gap, violation = max(top - bottom, 0.0), max(highest - lowest, 0.0)
            doubt, met = violation - gap, violation <= limits.tol
            aim = max(limits.polished, doubt / 16) if met else min(limits.aim, limits.tol - doubt)
            if met and gap <= aim:
                break
            if steps >= most or turn == ROUNDS:
                return cell, HARD
            if not met and not aim > FINEST * limits.tol:
                return cell, COARSE
            for i in range(n):
                moves[EFFECT, i] = 0
            steps += smo(
                square, state, positions[:n], zero + 1, 0.9 * aim, most - steps, work, wanted, moves
            )
            facts[STEPS] = facts[STEPS] if met else steps  # polishing does not count
            moved = 0.0
            for i in range(n):
                moved += abs(moves[CHANGE, i]) * state[ROW_SCALE, i]
            for i in range(n):
                state[NEG_GRAD, i] -= moves[EFFECT, i]
                state[ERROR, i] += limits.rounding * moved

        ends = (top if top > -FAR else bottom) + (bottom if bottom < FAR else top)
        facts[BIAS], facts[VIOLATION] = free_pull / n_free if n_free else ends / 2, violation
        for i in range(n):
            results.coefficients[fold, factor, start + i] = state[COEF, i]
            results.decisions[fold, factor, start + i] = (
                facts[BIAS] - state[NEG_GRAD, i] - linear[i]
            )
        spent += (steps + 10) * n
        if spent > limits.pause:
            return cell + 1, SOLVED
    return last, SOLVED
