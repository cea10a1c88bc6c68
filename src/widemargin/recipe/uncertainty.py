"""How far a score can be trusted: its 95% interval, for any metric and for rows in groups."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri, stdtrit

# The upper end of a two-sided 95% interval.
QUANTILE = 0.975
# The metric is computed once for each block. With this many, its standard error is good to a sixth.
BLOCKS = 20


def wilson_interval(share: float, n_rows: float) -> list[float]:
    """The interval of a share of independent rows (Wilson, 1927). It has a width even at 100%."""
    prior = ndtri(QUANTILE) ** 2 / n_rows
    middle = (share + prior / 2) / (1 + prior)
    radius = np.sqrt(prior * share * (1 - share) + prior**2 / 4) / (1 + prior)
    return [max(float(middle - radius), 0.0), min(float(middle + radius), 1.0)]


def jackknife_interval(
    metric: Callable[[np.ndarray], float],
    weights: np.ndarray,
    groups: np.ndarray,
    classes: np.ndarray,
    limits: tuple[float, float] | None,
) -> list[float]:
    """The interval of a metric, from how it changes as one block of groups at a time is left out.

    Parameters
    ----------
    metric : callable
        From the weights of the rows to the score.
    weights, groups, classes : ndarray of shape (n_rows,)
    limits : pair of float, or None
        The values that the metric can take. None stands for a share, which gets Wilson's interval
        for the number of independent rows that would vary as much.

    Returns
    -------
    list of float
        Empty if there is only one group.
    """
    group_of = np.unique(groups, return_inverse=True)[1]
    n_groups = int(group_of.max()) + 1
    n_blocks = min(BLOCKS, n_groups)
    if n_blocks < 2:
        return []
    blocks = np.random.default_rng(0).permutation(n_groups)[group_of] % n_blocks
    # A block keeps a trace of its weight, so that no class is ever missing.
    without = [metric(np.where(blocks == at, 1e-9, 1) * weights) for at in range(n_blocks)]
    radius = stdtrit(n_blocks - 1, QUANTILE) * np.sqrt((n_blocks - 1) * np.var(without))
    score = float(metric(weights))
    if limits is not None:
        return np.clip([score - radius, score + radius], *limits).tolist()
    if radius > 1e-6 and 0 < score < 1:
        return wilson_interval(score, score * (1 - score) * (ndtri(QUANTILE) / radius) ** 2)
    # A score that never varies says nothing of its error, so the smallest class sets the width.
    counts = np.unique(classes, return_counts=True)[1]
    return wilson_interval(score, min(n_groups, len(counts) * int(counts.min())))
