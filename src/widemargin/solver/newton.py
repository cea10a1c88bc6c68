"""Newton steps on the free variables, for problems where SMO crawls.

SMO slows down in proportion to the condition number of the free variables' kernel matrix, which a
large C or a low rank makes huge. A Newton step does not care. A small ridge keeps the matrix
invertible; along its null space the step then runs to the bounds, like the simplex method.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from widemargin.compiled.newton import walk
from widemargin.compiled.variables import COEF, GROUP, PULL
from widemargin.panels import padded
from widemargin.runtime import checkpoint, single_threaded_blas
from widemargin.solver.budget import Budget
from widemargin.solver.level import Level

MOST_FIXED = 200  # variables that one step may take to a bound; together they cost as much as it
LARGEST = 3600  # variables: a factorisation cannot be interrupted, and this takes under a second
LEAST_ROOM = 32e6  # bytes, however small the cache: some problems never end without these steps
LEAST_RIDGE, FIRST_RIDGE, MOST_RIDGE = 1e-14, 1e-11, 1e-3  # relative to the mean diagonal
SINGLE_RIDGE = 5e-6  # what float32 needs
SINGLE_FROM = 200  # variables: below, float32 saves too little
FLAT = 10  # float32 is used if its ridge holds a variable back by at most this many times tol


class Newton:
    """Takes the steps of one solve, and learns how small a ridge its matrices bear."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.ridge = budget, FIRST_RIDGE
        self.patience = 1.0  # grows while steps fail, as they do on an indefinite kernel
        self.single_failed = False

    def _single(self, n_free: int) -> bool:
        budget = self.budget
        if budget.precise or self.single_failed or n_free < SINGLE_FROM:
            return False
        return SINGLE_RIDGE * budget.engine.magnitude * budget.widest < FLAT * budget.settings.tol

    def cost(self, level: Level, n_free: int) -> float:
        """Estimate the effort of a step, or of the wait for one after failures."""
        itemsize = 4 if self._single(n_free) else 8
        room = max(self.budget.settings.cache_bytes / 2, LEAST_ROOM)
        if not 2 <= n_free <= LARGEST or itemsize * n_free**2 > room:
            return np.inf
        algebra = 200e3 + (n_free**3 / 800 + n_free**2) * itemsize
        return self.patience * (algebra + level.engine.cost(len(level) + n_free, n_free, True))

    def step(self, level: Level) -> None:
        """Move the free variables, if that lowers the objective."""
        chosen = level.free(np.arange(len(level)))
        part, single = level.part(chosen), self._single(len(chosen))
        self.budget.effort += self.cost(level, len(chosen)) / self.patience
        self.budget.stepping = 0
        with single_threaded_blas():
            n_fixed = _move(
                part, *((np.float32, SINGLE_RIDGE) if single else (np.float64, self.ridge))
            )
        if n_fixed is not None:
            changes = part.state[COEF] - level.state[COEF, chosen]
            effect = level.effect(part.rows, changes, True)
            if (changes * (part.state[PULL] - effect[chosen] / 2)).sum() > 0:
                level.state[COEF, chosen] = part.state[COEF]
                level.absorb(effect, part.rows, changes, True)
                self.patience = 1.0
                left = np.ptp(part.state[PULL] - effect[chosen]) / (np.ptp(part.state[PULL]) or 1)
                if n_fixed == 0 and left > 0.1 and not single:  # the ridge held the step back
                    self.ridge = max(self.ridge / 10, LEAST_RIDGE)
                return
        if single:
            self.single_failed = True
        else:
            self.ridge, self.patience = min(self.ridge * 100, MOST_RIDGE), 2 * self.patience


def _move(part: Level, dtype: type, ridge: float) -> int | None:
    """Step within `part`, centring its pulls. Return how many were fixed, or None on failure."""
    n, width, state = len(part), padded(len(part)), part.state
    symv, syr2 = get_blas_funcs(("symv", "syr2"), dtype=dtype)
    potrf, potrs = get_lapack_funcs(("potrf", "potrs"), dtype=dtype)
    room: np.ndarray = np.empty((width, width), dtype)
    part.engine.block(part.rows, part.rows, room)
    room[n:], room[:, n:] = 0, 0  # LAPACK gets the padding too, as an identity, to spare a copy
    hessian = room.T  # symmetric, so this is Fortran order for free

    # Project each group's sum out of the matrix, and give that direction a usual eigenvalue. The
    # result is definite even for kernels that are only conditionally so.
    sums = np.zeros((part.n_groups, width))
    sums[state[GROUP].astype(np.intp), np.arange(n)] = 1
    sums = sums[sums.any(axis=1)]
    sums /= np.sqrt(sums.sum(axis=1, keepdims=True))
    pulls = np.zeros(width)
    pulls[:n] = state[PULL]
    size = float(np.abs(hessian.diagonal()[:n]).mean())
    scale = max(abs(float(hessian.trace()) - float(hessian.sum()) / n) / n, 1e-6 * size, 1e-30)
    for direction in sums:
        image = symv(1.0, hessian, direction, lower=1)
        image -= (image @ direction + scale) / 2 * direction
        hessian = syr2(-1.0, direction, image, a=hessian, lower=1, overwrite_a=1)
        pulls -= pulls @ direction * direction
    state[PULL], ridge = pulls[:n], ridge * max(size, scale)
    room.reshape(-1)[:: width + 1] += np.where(np.arange(width) < n, ridge, scale)

    factor, failed = potrf(hessian, lower=1, overwrite_a=1, clean=0)
    if failed or not np.isfinite(step := potrs(factor, pulls, lower=1)[0][:n].astype(float)).all():
        return None
    checkpoint()
    removed: np.ndarray = np.empty((min(n, MOST_FIXED) + len(sums), n), dtype)
    removed[: len(sums)] = sums[:, :n] / np.sqrt(scale + ridge)
    return walk(factor.T, step, state, part.n_groups, removed, len(sums), np.zeros(n, bool))
