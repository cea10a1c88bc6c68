"""Newton steps on the free variables, for ill-conditioned problems on which SMO is slow.

SMO slows down in proportion to the condition number of the free variables' Gram block, which a
large C or a low rank makes huge. A Newton step does not (Scheinberg, 2006). A small ridge
keeps the block invertible; along its null space the step then runs to the bounds, like the simplex
method.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.linalg import blas, lapack

from widemargin.compiled.kkt import KKT
from widemargin.compiled.newton import follow_step
from widemargin.compiled.state import COEF, ERROR, GROUP, NEG_GRAD, end_move
from widemargin.engines import padded
from widemargin.runtime import checkpoint, single_threaded_blas
from widemargin.solver import cost_model
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.budget import Budget
from widemargin.solver.problem import Route

# One step may take this many variables to a bound. Together they cost as much as its factorisation.
_MAX_FIXED = 200
# A factorisation cannot be interrupted, and one of this many variables takes under a second.
_MAX_FREE = 3600
# A step may use this many bytes however small the cache, since some problems never end without it.
_MIN_BYTES = 32e6
# The initial ridge and the range in which it adapts, as fractions of the mean diagonal.
_FIRST_RIDGE, _MIN_RIDGE, _MAX_RIDGE = 1e-11, 1e-14, 1e-3
# A step that meets no bound, yet leaves this fraction of the violation, was damped too much.
_HELD_BACK = 0.1


class Newton:
    """The Newton steps of one solve, with a ridge that adapts to their success."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.ridge = _FIRST_RIDGE
        self.backoff = 1.0  # doubles while steps fail, as they do on an indefinite kernel

    def cost(self, active: ActiveSet, n_free: int) -> float:
        """Estimate the effort of a step, which is infinite if none can be taken."""
        allowed_bytes = max(self.budget.settings.cache_bytes / 2, _MIN_BYTES)
        if not 2 <= n_free <= _MAX_FREE or 8 * n_free**2 > allowed_bytes:
            return math.inf
        return cost_model.newton_step(active.engine, len(active), n_free)

    def due_at(self, active: ActiveSet, kkt: KKT) -> float:
        """Return how much effort SMO may spend before a step is taken."""
        return self.budget.heuristics.newton_after * self.backoff * self.cost(active, kkt.n_free)

    def step(self, active: ActiveSet) -> None:
        """Move the free variables, if that lowers the objective."""
        budget = self.budget
        free = active.subset(active.free(active.all_positions))
        budget.routes.add(Route.NEWTON)
        budget.effort += self.cost(active, len(free))
        budget.smo_effort = 0
        active.has_moved = True
        with single_threaded_blas():
            n_fixed = _move(free, self.ridge)
        if n_fixed is None or not self._accept(active, free, n_fixed):
            self.ridge = min(100 * self.ridge, _MAX_RIDGE)
            self.backoff *= 2

    def _accept(self, active: ActiveSet, free: ActiveSet, n_fixed: int) -> bool:
        """Give `active` the coefficients of `free`, unless the objective would not fall."""
        changes = active.state[COEF][free.positions]
        end_move(free.state, changes)
        effect = active.kernel_sums(free.rows, changes, True)
        neg_grad, own_effect = free.state[NEG_GRAD], effect[free.positions]
        if not (changes * (neg_grad - own_effect / 2)).sum() > 0:
            return False
        active.state[COEF][free.positions] = free.state[COEF]
        active.state[NEG_GRAD] -= effect
        active.state[ERROR] += self.budget.float64_error_bound * free.moves(changes).size
        self.backoff = 1.0
        if n_fixed == 0 and np.ptp(neg_grad - own_effect) > _HELD_BACK * np.ptp(neg_grad):
            self.ridge = max(self.ridge / 10, _MIN_RIDGE)
        return True


def _move(free: ActiveSet, ridge: float) -> int | None:
    """Take the step within `free`. Return how many variables met a bound, or None on failure.

    Each group's negative gradient is left centred on 0.
    """
    n, state = len(free), free.state
    # LAPACK gets the engine's padding too, as a multiple of the identity, which saves a copy.
    width = padded(n)
    matrix = np.empty((width, width))
    free.engine.submatrix(free.rows, free.rows, matrix)
    matrix[n:] = 0
    matrix[:, n:] = 0
    hessian = matrix.T  # it is symmetric, so this gives Fortran's order for free
    mean_diagonal = float(np.abs(hessian.diagonal()[:n]).mean())
    mean_eigenvalue = abs(float(hessian.trace()) - float(hessian.sum()) / n) / n
    usual = max(mean_eigenvalue, 1e-6 * mean_diagonal, 1e-30)
    ridge *= max(mean_diagonal, usual)

    # Project each group's sum out of the Hessian, and give that direction a usual eigenvalue. The
    # result is definite even for kernels that are only conditionally so.
    sums = np.zeros((free.problem.n_groups, width))
    sums[state[GROUP].astype(np.intp), np.arange(n)] = 1
    sums = sums[sums.any(axis=1)]
    sums /= np.sqrt(sums.sum(axis=1, keepdims=True))
    neg_grad = np.zeros(width)
    neg_grad[:n] = state[NEG_GRAD]
    for direction in sums:
        image = blas.dsymv(1.0, hessian, direction, lower=1)
        image -= (image @ direction + usual) / 2 * direction
        hessian = blas.dsyr2(-1.0, direction, image, a=hessian, lower=1, overwrite_a=1)
        neg_grad -= neg_grad @ direction * direction
    state[NEG_GRAD] = neg_grad[:n]
    matrix.reshape(-1)[:: width + 1] += np.where(np.arange(width) < n, ridge, usual)

    factor, failed = lapack.dpotrf(hessian, lower=1, overwrite_a=1, clean=0)
    if failed:
        return None
    step = lapack.dpotrs(factor, neg_grad, lower=1)[0][:n]
    if not np.isfinite(step).all():
        return None
    checkpoint()
    downdates = np.empty((len(sums) + min(n, _MAX_FIXED), n))
    downdates[: len(sums)] = sums[:, :n] / np.sqrt(usual + ridge)
    fixed = np.zeros(n, bool)
    return follow_step(factor.T, step, state, free.problem.n_groups, downdates, len(sums), fixed)
