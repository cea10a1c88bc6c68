"""A start from the model of a subsample.

From zero, an easy problem computes each row's kernel against each support vector about three times
before shrinking takes hold. The model of a subsample already tells which rows lie far from the
margin. The others are solved alone, and the far ones are looked at once, when that is done.
"""

from __future__ import annotations

import numpy as np

from widemargin.compiled.kkt import KKT
from widemargin.compiled.state import COEF, ERROR, GROUP, LOWER, NEG_GRAD, UPPER
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.problem import BY_MARGIN, Route
from widemargin.solver.sampling import ProblemSubsampler
from widemargin.solver.start import feasible, primal
from widemargin.solver.stopping import AIM, Goal, Minimise

# The subsample has one row in this many, so that solving it costs a few percent of the whole.
_RATIO = 8
# It is solved to this share of the gradient's spread, since its model is no more accurate anyway.
_COARSE_VIOLATION = 0.1
# The first active set is solved to this many times the subsample's violation. The rows that it
# leaves out would undo anything finer.
_FIRST_VIOLATION = 5.0
# The subsample's free variables are those within its own error of the margin. This many times
# their share of all variables are undecided, but no less and no more than the other two shares.
_UNDECIDED_PER_FREE, _LEAST_UNDECIDED, _MOST_UNDECIDED = 2, 0.02, 0.2
# Where most support vectors are free, the undecided are instead this many times the rows inside
# the margin, and at least the second share of all.
_UNDECIDED_PER_INSIDE, _LEAST_INSIDE = 1.1, 0.1
# Among this share of the variables nearest the margin, those that start at a bound are active too.
_NEAR = 0.3
# A subsample's model says too little if this share of its support vectors is free, and they are
# more than the second share of its rows.
_ALL_FREE, _CROWDED = 0.9, 0.2
# With a kernel cache no value is computed twice, so this start is needless if the support vectors
# will fit. No subsample is asked if the cache has room for the first share of the variables.
# Otherwise it must have room for this many times the subsample's support vectors.
_AMPLE_CACHE, _SUPPORT_GROWTH = 1 / 3, 4


def draw(variables: ActiveSet) -> ActiveSet | None:
    """Return the problem on some rows that stand for all, if it is worth solving first."""
    problem, budget = variables.problem, variables.budget
    if len(variables) < budget.heuristics.subsample_start_from:
        return None
    if (cache := variables.usable_cache) and cache.fits(_AMPLE_CACHE * len(variables)):
        return None
    sampler = ProblemSubsampler(problem, balanced=False)
    sample = sampler.take(sampler.n_rows // _RATIO)
    has_both_groups = problem.n_groups == 1 or (sample.lower.any() and sample.upper.any())
    return ActiveSet.at_zero(sample, budget) if len(sample.rows) and has_both_groups else None


def start_from(coarse: ActiveSet, variables: ActiveSet, minimise: Minimise) -> None:
    """Solve `coarse` roughly, and then those of `variables` that its model leaves undecided."""
    budget, state = variables.budget, variables.state
    kkt = minimise(coarse, Goal(_COARSE_VIOLATION * _spread(coarse)))
    n_support = max(int(np.count_nonzero(coarse.state[COEF])), 1)
    if primal.start_if_low_rank(variables, _RATIO * n_support):
        return
    cache = variables.usable_cache
    fits_cache = cache is not None and cache.fits_or_gives_up(_SUPPORT_GROWTH * n_support)
    if fits_cache or kkt.n_free > _ALL_FREE * n_support > _ALL_FREE * _CROWDED * len(coarse):
        feasible.near_zero(variables)
        return
    budget.routes.add(Route.SUBSAMPLE_START)

    # The coarse model's gradient stands in for a moment, to place the variables.
    variables.update_gradient(coarse, coarse.state[COEF])
    active = _place(variables, kkt, kkt.n_free / n_support, kkt.n_free / len(coarse))
    state[NEG_GRAD] = -variables.problem.linear
    state[ERROR] = 0

    pending = state[COEF].copy()
    subset = variables.subset(active)
    subset.update_gradient(variables, pending)
    subset.has_moved = False
    target = max(AIM * budget.settings.tol * kkt.unit, _FIRST_VIOLATION * kkt.violation)
    minimise(subset, Goal(target))
    variables.merge(subset, pending)


def _place(
    variables: ActiveSet, kkt: KKT, free_of_support: float, free_of_all: float
) -> np.ndarray:
    """Put the undecided variables at 0 and the others at a bound. Return those that are active."""
    state = variables.state
    excess = state[NEG_GRAD] - np.take(kkt.biases, state[GROUP].astype(np.intp))
    if free_of_support > variables.budget.heuristics.mostly_free:
        distance = np.where(state[UPPER] > 0, -excess, excess)  # it is negative inside the margin
        share = max(_UNDECIDED_PER_INSIDE * float(np.mean(distance < 0)), _LEAST_INSIDE)
    else:
        distance = np.abs(excess)
        share = min(max(_UNDECIDED_PER_FREE * free_of_all, _LEAST_UNDECIDED), _MOST_UNDECIDED)
    distance /= variables.mobilities
    ranks = [min(int(part * len(variables)), len(variables) - 1) for part in (share, _NEAR)]
    undecided, near = distance <= np.partition(distance, ranks)[ranks, None]
    state[COEF] = np.where(undecided, 0, np.where(excess > 0, state[UPPER], state[LOWER]))
    near &= state[COEF] != 0
    mended = feasible.restore(variables) != 0
    return np.flatnonzero(undecided | near | mended)


def _spread(coarse: ActiveSet) -> float:
    """Guess how much the gradient will vary at the optimum."""
    problem = coarse.problem
    if problem.linear.any():
        return 2 * float(np.std(problem.linear))
    kkt = coarse.measure()
    size = kkt.margin if problem.unit == BY_MARGIN else abs(kkt.bias)
    return 0.1 * size + coarse.budget.settings.tol
