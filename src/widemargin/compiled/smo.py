"""Sequential minimal optimisation within one square block of the kernel matrix.

A step takes the variable i that is pulled up hardest, pairs it with the j that promises the largest
gain (pull_i − pull_j)² / curvature (Fan, Chen and Lin, 2005), and moves b_i up and b_j down by the
same amount. With two groups, the steps alternate between them. Every few steps, `push` adds
momentum.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.compiled.hints import keep_loops_as_written
from widemargin.compiled.jit import inner, loop
from widemargin.compiled.momentum import FEWEST_STEPS, place, push
from widemargin.compiled.packing import Chunk, Recipe, pack
from widemargin.compiled.state import COEF, GROUP, LOWER, NEG_GRAD, UPPER
from widemargin.compiled.stores import Store
from widemargin.compiled.tiles import GROUP as LINES_AT_ONCE
from widemargin.compiled.tiles import fill
from widemargin.compiled.vectors import (
    add_to,
    fma,
    index_of_largest,
    lanes_of,
    largest,
    load,
    maximum,
    splat,
    store,
    where_greater,
)
from widemargin.compiled.workspace import (
    BARRED,
    CHANGE,
    DIAGONAL,
    EFFECT,
    I_LOW,
    I_UP,
    LAST_NEG_GRADS,
    MISSING,
    MOVING,
    NEG_GRADS,
    WORK_LINES,
)

_SUMMED_LINES = 8  # are read side by side, which memory serves faster than one by one
_SNAP = 1e-14  # a step that ends this close to a bound, relatively, lands on it
_DUST = 1e-13  # ... and so does a coefficient at the end, relative to the longest move


class Square(NamedTuple):
    """A block of the kernel matrix, whose lines may be computed when they are first needed."""

    values: np.ndarray  # lines, padded to whole vectors with finite numbers
    lines: np.ndarray  # each variable's line in `values`, or -1; the last item counts those in use
    diagonal: np.ndarray
    rows: np.ndarray  # the rest says how to compute a missing line
    data: Store
    recipe: Recipe
    chunk: Chunk


@inner
def _fetch(
    square: Square, work: np.ndarray, wanted: np.ndarray, variable: int, group: int, level: float
) -> None:
    """Compute a variable's line and, at little extra cost, those likeliest to be needed next."""
    keep_loops_as_written()
    values, lines, _, rows, data, recipe, chunk = square
    n, lanes, barred = len(rows), lanes_of(work), splat(work, BARRED)
    work[MISSING, variable] = BARRED
    best = start = barred
    for t in range(0, n, lanes):
        excess = load(work, NEG_GRADS, t) - splat(work, level)
        score = maximum(load(work, I_UP + group, t) + excess, load(work, I_LOW + group, t) - excess)
        score = score + load(work, MISSING, t)
        start, best = where_greater(score, best, splat(work, t), start), maximum(score, best)
    count = 0
    while True:
        work[MISSING, variable] = BARRED
        wanted[count], lines[variable] = rows[variable], lines[n] + count
        count += 1
        top = largest(best)
        if count == LINES_AT_ONCE or not top > 0:
            break
        variable = index_of_largest(best, start)
        best = where_greater(splat(work, top), best, best, barred)
    n_panels, left = (n + lanes - 1) // lanes, count - count  # a typed zero: one signature
    no_weights = square.diagonal[:0]
    fill(data, wanted[:count], no_weights, recipe, chunk, left, n_panels, values, lines[n], left)
    lines[n] += count


@loop()
def smo(
    square: Square,
    state: np.ndarray,
    chosen: np.ndarray,
    n_groups: int,
    tol: float,
    max_steps: int,
    work: np.ndarray,
    wanted: np.ndarray,
    moves: np.ndarray,
) -> int:
    """Improve the `chosen` variables until their gap is under `tol`; return the steps taken.

    The coefficients change in `state`, and `moves` tells how. The neg_grad are left to the caller.
    """
    keep_loops_as_written()
    values, lines = square.values, square.lines
    n, lanes, velocity = len(chosen), lanes_of(work), moves[-1]
    zero, barred = splat(work, 0), splat(work, BARRED)
    resolution = 1e-7 if work.itemsize == 4 else 2e-16
    if lines[n] < n:
        pack(square.data, square.rows, n - n, n, square.recipe, square.chunk)

    # Pulls are kept relative to one near their group's level, to spend float32's digits on the gap.
    first_level = second_level = np.inf
    for line in range(WORK_LINES):
        for t in range(0, n, lanes):
            store(work, line, t, zero if line < MISSING else barred)
    for t in range(n):
        v = np.uintp(chosen[t])
        coef, group = state[COEF, v], int(state[GROUP, v])
        falls = coef > state[LOWER, v]
        place(state, chosen[t], coef, work, t)
        work[DIAGONAL, t], work[MISSING, t] = square.diagonal[t], 0 if lines[t] < 0 else BARRED
        moves[CHANGE, t], velocity[t] = coef, 0
        if falls and group:
            second_level = min(second_level, state[NEG_GRAD, v])
        elif falls:
            first_level = min(first_level, state[NEG_GRAD, v])
    for t in range(n):
        level = second_level if state[GROUP, chosen[t]] else first_level
        work[NEG_GRADS, t] = state[NEG_GRAD, chosen[t]] - (level if level < np.inf else 0.0)
        work[LAST_NEG_GRADS, t] = work[NEG_GRADS, t]

    steps = group = settled = line_i = line_j = last_push = n - n
    step, wait = 0.0, np.intp(FEWEST_STEPS)
    while settled < n_groups and steps < max_steps:
        # Apply the last step to the neg_grad, and find the extremes.
        best, start, lowest = barred, zero, barred
        for t in range(0, n, lanes):
            pull = load(work, NEG_GRADS, t)
            if step:
                pull = fma(
                    splat(work, step), load(values, line_j, t) - load(values, line_i, t), pull
                )
                store(work, NEG_GRADS, t, pull)
            score = pull + load(work, I_UP + group, t)
            start, best = where_greater(score, best, splat(work, t), start), maximum(score, best)
            lowest = maximum(load(work, I_LOW + group, t) - pull, lowest)
        top, bottom, step = largest(best), -largest(lowest), 0.0
        if not top - bottom > tol:
            settled, group = settled + 1, n_groups - 1 - group
            continue
        if len(values) < min(n, lines[n] + 2 * LINES_AT_ONCE):  # no room for more lines
            break
        if steps >= last_push + wait and steps + wait <= max_steps:  # a push leaves work to do
            wait = push(values, lines, state, chosen, work, velocity, wait)
            last_push, settled = steps, 0
            continue
        i = index_of_largest(best, start)
        if lines[i] < 0:
            _fetch(square, work, wanted, i, group, (top + bottom) / 2)
        line_i = lines[i]

        flattest = resolution * abs(work[DIAGONAL, i]) + 1e-30 * (top - bottom)
        own, floor = splat(work, work[DIAGONAL, i]), splat(work, flattest)
        best, start = barred, zero
        for t in range(0, n, lanes):
            rise = maximum(
                splat(work, top) - load(work, NEG_GRADS, t) + load(work, I_LOW + group, t), zero
            )
            curvature = fma(splat(work, -2), load(values, line_i, t), own + load(work, DIAGONAL, t))
            gain = rise * rise / maximum(curvature, floor)
            start, best = where_greater(gain, best, splat(work, t), start), maximum(gain, best)
        if not largest(best) > 0:
            break
        j = index_of_largest(best, start)
        if lines[j] < 0:
            _fetch(square, work, wanted, j, group, (top + bottom) / 2)
        line_j = lines[j]

        up, down = chosen[i], chosen[j]
        between = np.float64(values[line_i, j])
        curve = max((values[line_i, i] - between) + (values[line_j, j] - between), flattest)
        room_up, room_down = (
            state[UPPER, up] - state[COEF, up],
            state[COEF, down] - state[LOWER, down],
        )
        step = min((top - work[NEG_GRADS, j]) / curve, room_up, room_down)
        reach = step + _SNAP * (abs(state[COEF, up]) + abs(state[COEF, down]))
        place(state, up, state[UPPER, up] if reach >= room_up else state[COEF, up] + step, work, i)
        lowered = state[LOWER, down] if reach >= room_down else state[COEF, down] - step
        place(state, down, lowered, work, j)
        velocity[i] += step
        velocity[j] -= step
        steps, settled, group = steps + 1, 0, n_groups - 1 - group

    n_moved, longest = 0, 0.0
    for t in range(n):
        change = state[COEF, chosen[t]] - moves[CHANGE, t]
        moves[CHANGE, t], work[MOVING, n_moved] = change, t
        n_moved, longest = n_moved + (change != 0), max(longest, abs(change))
    for label in work[MOVING, :n_moved]:  # one that rounding left free would pin the intercept
        v = np.uintp(chosen[np.uint32(label)])
        coef, lower, upper = state[COEF, v], state[LOWER, v], state[UPPER, v]
        bound = lower if coef - lower < upper - coef else upper
        if abs(bound - coef) < _DUST * longest:
            state[COEF, v] = bound
            moves[CHANGE, np.uint32(label)] += bound - coef
    for first in range(0, n_moved if len(moves) > 2 else 0, _SUMMED_LINES):
        for u in range(0, n, lanes):
            total = zero
            for k in range(first, min(first + _SUMMED_LINES, n_moved)):
                at = np.uint32(work[MOVING, np.uintp(k)])
                total = fma(splat(work, moves[CHANGE, at]), load(values, lines[at], u), total)
            add_to(moves, EFFECT, u, total)
    return steps
