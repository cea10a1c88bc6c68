"""Where a solve begins: near given coefficients, or where a subsample's model points.

From zero, an easy problem computes each row's kernel against each support vector about three times
before shrinking takes hold. The model of a subsample already tells which rows lie far outside the
margin. The others are solved alone, and the far ones are looked at once, when that is done.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from widemargin.compiled.state import COEF, ERROR, GROUP, LOWER, NEG_GRAD, UPPER, rescale
from widemargin.solver.active_set import KKT, ActiveSet
from widemargin.solver.problem import Problem, Solution

SUBSAMPLED = 6000  # variables, from which a subsample pays
RATIO = 8  # of rows to those in the subsample
# The subsample's free variables are those within its own error of the margin. So many times their
# share of all variables stay in play, within these limits.
IN_PLAY = 2
FEWEST, MOST = 0.02, 0.2
NEAR = 0.3  # of the variables: those among them that start at a bound are in play too
# If this share of the subsample's support vectors is free, a row inside its margin may well not end
# at a bound. All such rows then start from zero, with a few more that are nearest to them.
MOSTLY_FREE = 0.6
NEARBY, FEWEST_NEARBY = 1.1, 0.1
ALL_FREE, CROWDED = 0.9, 0.2  # past this, and this share of its rows, its model says too little


def _scatter(positions: np.ndarray) -> np.ndarray:
    """Numbers in [0, 1) that are spread evenly, whatever the order of the rows."""
    scaled = positions * 0.6180339887498949
    return scaled - np.floor(scaled)


def subsample(problem: Problem, root: ActiveSet) -> Problem | None:
    """Return the problem on a share of the rows, each standing for `RATIO`, if worthwhile."""
    if len(root) < SUBSAMPLED:
        return None
    positions = np.arange(len(root)) // (2 if problem.shared_rows else 1)
    chosen = np.flatnonzero(_scatter(positions) < 1 / RATIO)
    pull, lower, upper, group = root.state.take(chosen, axis=1)[[NEG_GRAD, LOWER, UPPER, GROUP]]
    if root.n_groups > 1 and group.min() == group.max():
        return None
    bounds = {"lower": RATIO * lower, "upper": RATIO * upper}
    return replace(problem, rows=root.rows[chosen], linear=-pull, group=group, **bounds)


def from_subsample(
    root: ActiveSet, problem: Problem, coarse: ActiveSet, survey: KKT
) -> np.ndarray | None:
    """Set feasible coefficients by the coarse model, but no gradient. Return those in play."""
    state, cold = root.state, root.state[NEG_GRAD].copy()
    n_support = max(int(np.count_nonzero(coarse.state[COEF])), 1)
    free = survey.n_free / n_support
    if free > ALL_FREE and n_support > CROWDED * len(coarse):
        return None
    root.update(coarse.rows, coarse.state[COEF])
    excess = state[NEG_GRAD] - np.take(survey.means, state[GROUP].astype(np.intp))
    if free > MOSTLY_FREE:
        distance = np.where(state[UPPER] > 0, -excess, excess)
        share = max(NEARBY * float(np.mean(distance < 0)), FEWEST_NEARBY)
    else:
        distance = np.abs(excess)
        share = min(max(IN_PLAY * survey.n_free / len(coarse), FEWEST), MOST)
    distance /= root.swings
    ranks = [min(int(part * len(root)), len(root) - 1) for part in (share, NEAR)]
    doubtful, near = distance <= np.partition(distance, ranks)[ranks, None]
    guess = np.where(doubtful, 0, np.where(excess > 0, state[UPPER], state[LOWER]))
    state[COEF] = _feasible(state, guess, problem.totals)
    state[NEG_GRAD], state[ERROR] = cold, 0
    return np.flatnonzero(doubtful | (near & (guess != 0)) | (state[COEF] != guess))


def from_guess(
    root: ActiveSet, problem: Problem, guess: np.ndarray | None, warm: Solution | None
) -> None:
    """Set feasible coefficients and their neg_grad, near a multiple of those given."""
    state = root.state
    if warm is not None:
        for field in NEG_GRAD, COEF, ERROR:
            state[field] = warm.state[field]
    elif guess is not None:
        state[COEF], guess = np.where(guess * (state[LOWER] + state[UPPER]) > 0, guess, 0), None
        root.update(root.rows, state[COEF])
    elif not any(problem.totals):
        return
    if guess is None:
        rescale(state, problem.linear + np.zeros(len(root)), float(problem.totals[0]))
    coefficients = _feasible(state, state[COEF] if guess is None else guess, problem.totals)
    root.update(root.rows, coefficients - state[COEF])
    state[COEF] = coefficients


def _feasible(state: np.ndarray, guess: np.ndarray, totals: tuple[float, ...]) -> np.ndarray:
    """Return coefficients near `guess` that keep the bounds and the sums.

    A sum is mended by filling few variables completely, since each one that moves costs a line of
    the kernel matrix. Those that are pulled that way hardest go first.
    """
    coef = np.minimum(np.maximum(guess, state[LOWER]), state[UPPER])
    for group, total in enumerate(totals):
        member = state[GROUP] == group
        own = coef * member
        missing = total - own.sum()
        if abs(missing) <= 1e-13 * np.abs(own).sum():
            continue
        bound, direction = state[UPPER if missing > 0 else LOWER], np.sign(missing)
        movable = np.flatnonzero(member & (coef != bound))
        neg_grad = state[NEG_GRAD, movable]
        movable = movable[
            np.argsort(-direction * neg_grad if neg_grad.any() else _scatter(movable))
        ]
        room = np.abs(bound[movable] - coef[movable])
        n_filled = int(np.searchsorted(np.cumsum(room), abs(missing) * (1 + 1e-14), "right"))
        coef[movable[:n_filled]] = bound[movable[:n_filled]]
        left = abs(missing) - room[:n_filled].sum()
        if left > 1e-14 * abs(missing):
            coef[movable[n_filled : n_filled + 1]] += direction * left
    return np.minimum(np.maximum(coef, state[LOWER]), state[UPPER])
