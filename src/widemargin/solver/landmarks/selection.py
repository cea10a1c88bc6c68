"""Choose further landmarks by how much of the objective's gradient each would capture.

Over all functions, the gradient is  f − Σ aᵢ k(rowᵢ, ·),  and an exact fit makes it 0. Candidates
are drawn among the rows that have a coefficient. The one whose function, orthogonal to the basis,
takes the largest part of the gradient is chosen; the others are made orthogonal to it; and so on.
"""

from __future__ import annotations

import numpy as np

from widemargin.runtime import checkpoint
from widemargin.solver.landmarks.primal import Primal

CANDIDATES = 3  # for each landmark to be chosen
FEWEST_CANDIDATES = 256  # so few cost less than a Newton step
LEAST_GAIN = 0.01  # of the tolerated gap: a landmark that gains less would only slow prediction


def draw(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Return up to `count` distinct positions, in the order drawn, in proportion to `weights`."""
    possible = np.flatnonzero(weights > 0)
    # The order in which exponential clocks ring is a weighted draw without replacement.
    clocks = random.standard_exponential(len(weights))[possible] / weights[possible]
    if count < len(possible):
        first = np.argpartition(clocks, count)[:count]
        possible, clocks = possible[first], clocks[first]
    return possible[np.argsort(clocks)]


def choose(primal: Primal, count: int, random: np.random.Generator) -> np.ndarray:
    """Return up to `count` rows that are worth adding to the basis of `primal`."""
    basis, variables = primal.basis, primal.variables
    coefficients = variables.coefficients()
    chances = np.abs(coefficients) * ~np.isin(variables.rows, basis.landmarks)
    drawn = draw(chances, max(CANDIDATES * count, FEWEST_CANDIDATES), random)
    candidates = np.unique(variables.rows[drawn])
    if len(candidates) == 0:
        return candidates
    within, products = basis.split(candidates)
    sums = basis.kernel_sums(
        np.append(candidates, basis.landmarks[0]), variables.rows, coefficients
    )
    pulls = sums[:-1] - sums[-1] - primal.sums @ within
    least = LEAST_GAIN * primal.settings.tol * primal.objective()
    return candidates[_greedy(products, pulls, count, basis.floor, least)]


def _greedy(
    products: np.ndarray, pulls: np.ndarray, count: int, floor: float, least: float
) -> list[int]:
    """Run a Cholesky factorisation whose pivots have the largest gain, pull² / 2 norm²."""
    norms = products.diagonal().copy()
    lines = np.empty((count, len(pulls)))
    chosen = []
    for done in range(count):
        checkpoint()
        gains = np.divide(pulls**2, 2 * norms, out=np.zeros(len(norms)), where=norms > floor)
        best = int(gains.argmax())
        if gains[best] <= least:
            break
        line = np.append(products[best, :best], products[best:, best])
        length = norms[best] ** 0.5
        lines[done] = (line - lines[:done, best] @ lines[:done]) / length
        pulls = pulls - lines[done] * (pulls[best] / length)
        norms -= lines[done] ** 2
        norms[best] = 0
        chosen.append(best)
    return chosen
