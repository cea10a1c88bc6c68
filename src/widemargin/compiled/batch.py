"""Solve many small problems in one call, each as a single working set.

The problems' variables lie end to end. Each problem is solved for every fold, and each fold for
some ascending values of C. One fold of one problem is a *path*, since each C starts from the
solution at the one before. A path stops at the first C that SMO does not finish quickly.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.compiled.gram import GramBlock, SmoBuffers, pack, update_gradient
from widemargin.compiled.jit import Array1D, Array2D, Array3D, Real, inner, loop
from widemargin.compiled.kkt import KKT, measure
from widemargin.compiled.smo import smo
from widemargin.compiled.state import (
    COEF,
    ERROR,
    GROUP,
    LOWER,
    N_FIELDS,
    NEG_GRAD,
    ROW_SCALE,
    UPPER,
    group_total,
    make_feasible,
    rescale,
)
from widemargin.compiled.vectors import keep_loops_as_written

# How the work on one problem ended. The first two are also the values of the solver's statuses.
UNFINISHED, CONVERGED, TOO_COARSE = range(3)
# SMO makes up for rounding errors by going on, but no further than this fraction of the tolerance.
_MIN_AIM = 0.3
# SMO goes on to this fraction of a target, since the gradient is then updated with other rounding.
WHOLE_SET_AIM = 0.9
# The real rounding is under this fraction of its bound, so polishing may go that far.
_REAL_ROUNDING = 1 / 16
# Setting a problem up takes as long as this many steps.
_SETUP_STEPS = 10
# A problem that needs SMO to start over more often than this is left to the driver.
_MAX_ROUNDS = 4
# A call returns after this many steps times variables, some 20 ms, so that Ctrl-C is seen.
_WORK_PER_CALL = 2 * 10**7


class Problems(NamedTuple):
    """The problems of a batch, with their variables end to end."""

    starts: Array1D[np.intp]  # where each problem's variables start, and the last one's end
    rows: Array1D[np.intp]
    linear: Array1D[np.float64]
    bounds: Array1D[np.float64]  # each variable's other bound is 0
    row_scales: Array1D[np.float64]
    diagonal: Array1D[np.float64]
    fold_weights: Array2D[np.float64]  # (folds, data rows); they multiply the bounds
    Cs: Array1D[np.float64]  # and so do these
    guess: Array1D[np.float64]  # the coefficients that each fold starts near, unless empty
    order: Array1D[np.intp]  # in which variables are filled to reach a sum
    n_groups: int
    fill: float
    unit: float


class Limits(NamedTuple):
    """The tolerances and the limits of a batch's compiled loop."""

    tol: float
    aim: float  # the fraction of `tol` that SMO aims at
    polished_tol: float  # what it aims at once `tol` is met
    n_polished_folds: int
    error_bound: float  # the engine's, in the precision of the Gram block
    float64_error_bound: float
    patience: int  # a problem may take two steps for each variable, and this many more
    max_steps: int
    momentum_interval: int
    stops_if_coarse: bool  # whether to return when a first fold needs a finer precision


class Results(NamedTuple):
    """The arrays of a batch's `Solution`, of shape (folds, Cs, variables or problems)."""

    coefficients: Array3D[np.float64]
    kernel_sums: Array3D[np.float64]
    errors: Array3D[np.float64]
    bias: Array3D[np.float64]
    highest_bias: Array3D[np.float64]
    margin: Array3D[np.float64]
    violation: Array3D[np.float64]
    steps: Array3D[np.intp]
    status: Array3D[np.intp]


class ClassBlocks(NamedTuple):
    """Kernel values that the Gram blocks of class pairs are copied from, unless it is empty."""

    within: Array1D[Real]  # each class's own Gram block, one after another
    between: Array2D[Real]  # the pairs' first classes against their second classes
    places: Array2D[np.intp]  # a class's size; start and width in `within`; top, left in `between`
    pairs: Array2D[np.intp]  # each problem's two classes


@loop()
def solve_paths(
    problems: Problems,
    first_path: int,
    limits: Limits,
    buffer: GramBlock,
    stored: ClassBlocks,
    workspace: SmoBuffers,
    state_buffer: Array1D[np.float64],
    results: Results,
) -> tuple[int, bool]:
    """Solve some paths from `first_path` on. Return the next, and whether it needs float64.

    A single problem's `buffer` is its Gram block. With several, it is only large enough for each.
    """
    n_problems, n_folds, n_Cs = (
        len(problems.starts) - 1,
        len(problems.fold_weights),
        len(problems.Cs),
    )
    work = 0
    for path in range(first_path, n_problems * n_folds):
        if work > _WORK_PER_CALL:
            return path, False
        k, fold = divmod(path, n_folds)
        start, end = problems.starts[k], problems.starts[k + 1]
        n = end - start
        state = state_buffer[: N_FIELDS * n].reshape((N_FIELDS, n))
        rows, diagonal = problems.rows[start:end], problems.diagonal[start:end]
        block = GramBlock(buffer.values, buffer.slots, diagonal, rows, buffer.source)
        if fold == 0 or path == first_path:
            if n_problems > 1 and (path == first_path or not _has_last_block(stored, k)):
                _reset_block(block, stored, k)
            pack(block)

        for c in range(n_Cs):
            _start(problems, start, fold, c, block, state, workspace, limits)
            polish = fold < limits.n_polished_folds
            ending, kkt, steps = _solve(problems, block, state, workspace, limits, polish)
            _record_variables(state, problems.linear[start:end], results, fold, c, start)
            results.bias[fold, c, k] = kkt.bias
            results.highest_bias[fold, c, k] = kkt.highest_bias
            results.margin[fold, c, k] = kkt.margin
            results.violation[fold, c, k] = kkt.scaled_violation
            results.steps[fold, c, k] = steps
            results.status[fold, c, k] = CONVERGED if ending == CONVERGED else UNFINISHED
            if ending == TOO_COARSE and limits.stops_if_coarse and fold == 0:
                return path, True
            work += (steps + _SETUP_STEPS) * n
            if ending != CONVERGED:
                break
    return n_problems * n_folds, False


@inner
def _solve(
    problems: Problems,
    block: GramBlock,
    state: np.ndarray,
    workspace: SmoBuffers,
    limits: Limits,
    polish: bool,
) -> tuple[int, KKT, int]:
    """Run SMO until the stopping rule holds. Return the ending, and the steps before polishing."""
    n_groups = problems.n_groups
    steps_left = min(2 * len(block.rows) + limits.patience, limits.max_steps)
    counted_steps = n_rounds = 0
    while True:
        kkt = measure(state, n_groups, problems.unit, limits.tol, limits.float64_error_bound)
        rounding = kkt.worst_violation - kkt.violation
        tolerance = limits.tol * kkt.unit
        if kkt.converged:
            target = max(limits.polished_tol * kkt.unit, _REAL_ROUNDING * rounding)
            if not polish or kkt.violation <= target:
                return CONVERGED, kkt, counted_steps
        else:
            target = min(limits.aim * tolerance, tolerance - rounding)
            if not target > _MIN_AIM * tolerance:
                if n_rounds or not len(problems.guess):
                    return TOO_COARSE, kkt, counted_steps
                target = limits.aim * tolerance  # The driver then has only to check the result.
        if steps_left <= 0 or n_rounds == _MAX_ROUNDS:
            return UNFINISHED, kkt, counted_steps
        interval = limits.momentum_interval
        steps = smo(block, state, workspace, n_groups, WHOLE_SET_AIM * target, steps_left, interval)
        update_gradient(block, state, workspace, limits.error_bound)
        counted_steps += 0 if kkt.converged else steps
        steps_left -= steps
        n_rounds += 1


@inner
def _start(
    problems: Problems,
    start: int,
    fold: int,
    c: int,
    block: GramBlock,
    state: np.ndarray,
    workspace: SmoBuffers,
    limits: Limits,
) -> None:
    """Set the bounds of a fold and C, and a feasible start: from zero, a guess or the last C."""
    keep_loops_as_written()
    n = len(block.rows)
    bounds, linear = problems.bounds[start : start + n], problems.linear[start : start + n]
    row_scales = problems.row_scales[start : start + n]
    for i in range(n):
        bound = problems.Cs[c] * problems.fold_weights[fold, np.uintp(block.rows[i])] * bounds[i]
        state[LOWER, i] = min(bound, 0.0)
        state[UPPER, i] = max(bound, 0.0)
    total = group_total(state, problems.n_groups, problems.fill)
    if c == 0:
        for i in range(n):
            state[NEG_GRAD, i] = -linear[i]
            state[COEF, i] = state[ERROR, i] = 0.0
            state[GROUP, i] = (problems.n_groups == 2) & (bounds[i] < 0)
            state[ROW_SCALE, i] = row_scales[i]
    is_guessed = c == 0 and len(problems.guess) > 0
    if is_guessed:
        for i in range(n):
            coef = problems.guess[start + i]
            has_right_sign = coef * (state[LOWER, i] + state[UPPER, i]) > 0
            state[COEF, i] = workspace.changes[i] = coef if has_right_sign else 0.0
        update_gradient(block, state, workspace, limits.error_bound)
    if is_guessed or c > 0:
        rescale(state, linear, total)
    if is_guessed or total:
        make_feasible(state, problems.n_groups, total, problems.order, workspace.changes)
        update_gradient(block, state, workspace, limits.error_bound)


@inner
def _record_variables(
    state: np.ndarray, linear: np.ndarray, results: Results, fold: int, c: int, start: int
) -> None:
    coefficients = results.coefficients[fold, c, start:]
    kernel_sums = results.kernel_sums[fold, c, start:]
    errors = results.errors[fold, c, start:]
    for i in range(len(linear)):
        coefficients[i] = state[COEF, i]
        kernel_sums[i] = -state[NEG_GRAD, i] - linear[i]
        errors[i] = state[ERROR, i]


@inner
def _has_last_block(stored: ClassBlocks, k: int) -> bool:
    """Return whether problem k has the stored values of the one before, as permutations do."""
    pairs = stored.pairs
    return len(pairs) > 0 and pairs[k, 0] == pairs[k - 1, 0] and pairs[k, 1] == pairs[k - 1, 1]


@inner
def _reset_block(block: GramBlock, stored: ClassBlocks, k: int) -> None:
    """Make `block` that of problem k: copied from the stored values, or else with no rows yet."""
    n = len(block.rows)
    lazy = len(stored.pairs) == 0
    for i in range(n):
        block.slots[i] = -1 if lazy else i
    block.slots[n] = 0 if lazy else n
    if lazy:
        return
    first, second = stored.places[stored.pairs[k, 0]], stored.places[stored.pairs[k, 1]]
    n_first, n_second = first[0], second[0]
    for place, corner in (first, np.intp(0)), (second, n_first):
        for i in range(place[0]):
            source = stored.within[place[1] + i * place[2] :]
            row = block.values[corner + i, corner:]
            for j in range(place[0]):
                row[j] = source[j]
    for i in range(n_first):
        source = stored.between[first[3] + i, second[4] :]
        row = block.values[i, n_first:]
        for j in range(n_second):
            row[j] = source[j]
    for j in range(n_first, n):
        row = block.values[j]
        for i in range(n_first):
            row[i] = block.values[i, np.uintp(j)]
