"""Newton steps on the free variables, for problems where SMO crawls.

SMO slows down in proportion to the condition number of the free variables' kernel matrix, which a
large C or a low rank makes huge. A Newton step does not care. A small ridge keeps the matrix
invertible; along its null space the step then runs to the bounds, like the simplex method.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import blas, lapack

from widemargin.compiled.newton import walk
from widemargin.compiled.variables import COEF, GROUP, PULL
from widemargin.panels import padded
from widemargin.runtime import checkpoint, single_threaded_blas
from widemargin.solver.level import Level

MOST_FIXED = 400  # variables that one step may take to a bound; each costs more than the last
LARGEST = 3000  # variables: a factorisation cannot be interrupted, and this takes under a second
_RIDGES = 1e-14, 1e-11, 1e-3  # least, first and most, relative to the mean diagonal


class Newton:
    """Takes the steps of one solve, and learns how small a ridge its matrices bear."""

    def __init__(self, cache_bytes: float) -> None:
        self.largest = min(LARGEST, max(int((cache_bytes / 16) ** 0.5), 500))
        self.ridge = _RIDGES[1]
        self.patience = 1.0  # grows while steps fail, as they do on an indefinite kernel

    def cost(self, level: Level, n_free: int) -> float:
        """Estimate the nanoseconds of a step, or of the wait for one after failures."""
        if not 2 <= n_free <= self.largest:
            return np.inf
        algebra = 150e3 + n_free**3 / 35 + 6 * n_free**2
        return self.patience * (algebra + level.engine.cost(len(level) + n_free, n_free, True))

    def step(self, level: Level) -> None:
        """Move the free variables, if that lowers the objective."""
        chosen = level.free(np.arange(len(level)))
        part = level.part(chosen)
        with single_threaded_blas():
            n_fixed = self._move(part)
        if n_fixed is not None:
            changes = part.state[COEF] - level.state[COEF, chosen]
            effect = level.effect(part.rows, changes, True)
            if (changes * (part.state[PULL] - effect[chosen] / 2)).sum() > 0:
                level.state[COEF, chosen] = part.state[COEF]
                level.absorb(effect, changes, True)
                self.patience = 1.0
                if n_fixed == 0:
                    self.ridge = max(self.ridge / 10, _RIDGES[0])
                return
        self.ridge = min(self.ridge * 100, _RIDGES[2])
        self.patience *= 2

    def _move(self, part: Level) -> int | None:
        """Step within `part`, centring its pulls. Return how many were fixed, None on failure."""
        n, state = len(part), part.state
        room = np.empty((n, padded(n)))
        part.engine.block(part.rows, part.rows, room)
        hessian = np.ascontiguousarray(
            room[:, :n]
        ).T  # symmetric, so this is Fortran order for free
        del room

        # Project each group's sum out of the matrix, and give that direction a usual eigenvalue.
        # The result is definite for kernels that are only conditionally so.
        sums = [(state[GROUP] == group) * 1.0 for group in range(part.n_groups)]
        sums = [members / np.sqrt(members.sum()) for members in sums if members.any()]
        size = float(np.abs(hessian.diagonal()).mean())
        scale = max(abs(hessian.trace() - hessian.sum() / n) / n, 1e-6 * size, 1e-300)
        for direction in sums:
            image = blas.dsymv(1.0, hessian, direction, lower=1)
            image -= (image @ direction + scale) / 2 * direction
            hessian = blas.dsyr2(-1.0, direction, image, a=hessian, lower=1, overwrite_a=1)
            state[PULL] -= state[PULL] @ direction * direction
        hessian[np.diag_indices(n)] += self.ridge * max(size, scale)
        factor, failed = lapack.dpotrf(hessian, lower=1, overwrite_a=1, clean=0)
        if failed:
            return None
        step = lapack.dpotrs(factor, state[PULL], lower=1)[0]
        checkpoint()
        inverse = lapack.dpotri(factor, lower=1, overwrite_c=1)[0].T
        if not np.isfinite(step).all():
            return None
        removed = np.empty((min(n, MOST_FIXED) + len(sums), n))
        removed[: len(sums)] = np.array(sums) / np.sqrt(scale + self.ridge * max(size, scale))
        return walk(inverse, step, state, part.n_groups, removed, len(sums), np.zeros(n, bool))
