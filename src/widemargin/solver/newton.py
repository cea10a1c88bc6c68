"""Newton steps on the free variables, for problems where SMO crawls.

SMO slows down in proportion to the condition number of the free variables' kernel matrix, which a
large C or a low rank makes huge. A Newton step does not care. A small ridge keeps the matrix
invertible; along its null space the step then runs to the bounds, like the simplex method.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import blas, lapack

from widemargin.compiled.newton import walk
from widemargin.compiled.state import COEF, GROUP, NEG_GRAD
from widemargin.engines.cpu.buffers import padded
from widemargin.runtime import checkpoint, single_threaded_blas
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.budget import Budget

MOST_FIXED = 200  # variables that one step may take to a bound; together they cost as much as it
LARGEST = 3600  # variables: a factorisation cannot be interrupted, and this takes under a second
LEAST_ROOM = 32e6  # bytes, however small the cache: some problems never end without these steps
LEAST_RIDGE, FIRST_RIDGE, MOST_RIDGE = 1e-14, 1e-11, 1e-3  # relative to the mean diagonal


class Newton:
    """Takes the steps of one solve, and learns how small a ridge its matrices bear."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.ridge = budget, FIRST_RIDGE
        self.patience = 1.0  # grows while steps fail, as they do on an indefinite kernel

    def cost(self, level: ActiveSet, n_free: int) -> float:
        """Estimate the effort of a step, or of the wait for one after failures."""
        room = max(self.budget.settings.cache_bytes / 2, LEAST_ROOM)
        if not 2 <= n_free <= LARGEST or 8 * n_free**2 > room:
            return np.inf
        algebra = 200e3 + n_free**3 / 100 + 8 * n_free**2
        return self.patience * (algebra + level.engine.cost(len(level) + n_free, n_free, True))

    def step(self, level: ActiveSet) -> None:
        """Move the free variables, if that lowers the objective."""
        chosen = level.free(np.arange(len(level)))
        part = level.part(chosen)
        self.budget.effort += self.cost(level, len(chosen)) / self.patience
        self.budget.stepping = 0
        with single_threaded_blas():
            n_fixed = _move(part, self.ridge)
        if n_fixed is not None:
            changes = part.state[COEF] - level.state[COEF, chosen]
            effect = level.effect(part.rows, changes, True)
            if (changes * (part.state[NEG_GRAD] - effect[chosen] / 2)).sum() > 0:
                level.state[COEF, chosen] = part.state[COEF]
                level.absorb(effect, part.rows, changes, True)
                self.patience = 1.0
                left = np.ptp(part.state[NEG_GRAD] - effect[chosen]) / (
                    np.ptp(part.state[NEG_GRAD]) or 1
                )
                if n_fixed == 0 and left > 0.1:  # the ridge held the step back
                    self.ridge = max(self.ridge / 10, LEAST_RIDGE)
                return
        self.ridge, self.patience = min(self.ridge * 100, MOST_RIDGE), 2 * self.patience


def _move(part: ActiveSet, ridge: float) -> int | None:
    """Step within `part`, centring its neg_grad. Return how many were fixed, or None on failure."""
    n, width, state = len(part), padded(len(part)), part.state
    room = np.empty((width, width))
    part.engine.block(part.rows, part.rows, room)
    room[n:], room[:, n:] = 0, 0  # LAPACK gets the padding too, as an identity, to spare a copy
    hessian = room.T  # symmetric, so this is Fortran order for free

    # Project each group's sum out of the matrix, and give that direction a usual eigenvalue. The
    # result is definite even for kernels that are only conditionally so.
    sums = np.zeros((part.n_groups, width))
    sums[state[GROUP].astype(np.intp), np.arange(n)] = 1
    sums = sums[sums.any(axis=1)]
    sums /= np.sqrt(sums.sum(axis=1, keepdims=True))
    neg_grad = np.zeros(width)
    neg_grad[:n] = state[NEG_GRAD]
    size = float(np.abs(hessian.diagonal()[:n]).mean())
    scale = max(abs(float(hessian.trace()) - float(hessian.sum()) / n) / n, 1e-6 * size, 1e-30)
    for direction in sums:
        image = blas.dsymv(1.0, hessian, direction, lower=1)
        image -= (image @ direction + scale) / 2 * direction
        hessian = blas.dsyr2(-1.0, direction, image, a=hessian, lower=1, overwrite_a=1)
        neg_grad -= neg_grad @ direction * direction
    state[NEG_GRAD], ridge = neg_grad[:n], ridge * max(size, scale)
    room.reshape(-1)[:: width + 1] += np.where(np.arange(width) < n, ridge, scale)

    factor, failed = lapack.dpotrf(hessian, lower=1, overwrite_a=1, clean=0)
    if failed or not np.isfinite(step := lapack.dpotrs(factor, neg_grad, lower=1)[0][:n]).all():
        return None
    checkpoint()
    removed = np.empty((min(n, MOST_FIXED) + len(sums), n))
    removed[: len(sums)] = sums[:, :n] / np.sqrt(scale + ridge)
    return walk(factor.T, step, state, part.n_groups, removed, len(sums), np.zeros(n, bool))
