"""The 95% confidence interval of a score, for any metric and for rows that come in groups.

The standard error is a jackknife's over blocks of whole groups. A rate, such as an accuracy, gets
Wilson's interval for the number of independent rows that would vary as much. A loss, such as
1 − R², gets an interval around its logarithm, which reaches further toward the bad side: a sample
more often lacks its share of large errors than has too many.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri, stdtrit

# The upper end of a two-sided 95% interval.
QUANTILE = 0.975
# The metric is computed once for each block. This many give the standard error to about 12%.
BLOCKS = 32
# In cross-validation the folds share training rows, so a score varies more than that of independent
# rows does (Bates, Hastie and Tibshirani, 2023). With few rows, the folds' models also differ more
# from the final one. Simulation set these factors on the error, for these numbers of rows.
OVERLAP_ROWS = (60, 200, 500)
OVERLAP = (1.5, 1.3, 1.15)


def confidence_interval(
    name: str,
    metric: Callable[[np.ndarray], float],
    weights: np.ndarray,
    units: np.ndarray | None = None,
    classes: np.ndarray | None = None,
    is_cross_validated: bool = False,
) -> list[float]:
    """Return the interval of a metric, or an empty list if the rows are all one group.

    Parameters
    ----------
    name : str
    metric : callable
        From the weights of the rows to the score.
    weights : ndarray of shape (n_rows,)
    units : ndarray of shape (n_rows,), optional
        A number that rows share if their errors are not independent.
    classes : ndarray of shape (n_rows,), optional
        Each row's class, if the metric counts every class alike.
    is_cross_validated : bool
    """
    unit_of = np.arange(len(weights)) if units is None else np.unique(units, return_inverse=True)[1]
    n_units, score = int(unit_of.max()) + 1, float(metric(weights))
    widening = float(np.interp(len(weights), OVERLAP_ROWS, OVERLAP)) if is_cross_validated else 1.0
    if name in ("accuracy", "alarm_rate") and n_units == len(weights) and np.ptp(weights) == 0:
        return wilson_interval(score, n_units / widening**2)
    n_blocks = min(BLOCKS, n_units)
    if n_blocks < 2:
        return []
    blocks = np.random.default_rng(0).permutation(n_units)[unit_of] % n_blocks
    # A block keeps a trace of its weight, so that no class is ever missing.
    without = np.array(
        [metric(np.where(blocks == at, 1e-9, 1) * weights) for at in range(n_blocks)]
    )

    if name in ("r2", "rmse", "mae", "cost"):
        loss, losses = (1 - score, 1 - without) if name == "r2" else (score, without)
        factor = np.exp(min(widening * _radius(np.log(losses.clip(min=1e-3 * loss + 1e-300))), 5))
        ends = np.array([loss / factor, loss * factor])
        return (1 - ends[::-1] if name == "r2" else ends).tolist()
    # A score that hardly varies says little of its error, so the rows of each class set a limit.
    counts = (
        np.array([len(weights)]) if classes is None else np.unique(classes, return_counts=True)[1]
    )
    n_rows, radius = len(counts) ** 2 / np.sum(1 / counts), _radius(without)
    if radius > 1e-6 and 0 < score < 1:
        n_rows = min(
            score * (1 - score) * (ndtri(QUANTILE) / radius) ** 2,
            2 * n_rows if name == "roc_auc" else n_rows,
        )
    else:
        n_rows = min(n_rows, n_units)
    return wilson_interval(score, n_rows / widening**2)


def wilson_interval(rate: float, n_rows: float) -> list[float]:
    """Return the interval of a rate among independent rows (Wilson, 1927)."""
    prior = ndtri(QUANTILE) ** 2 / n_rows
    middle = (rate + prior / 2) / (1 + prior)
    radius = np.sqrt(prior * rate * (1 - rate) + prior**2 / 4) / (1 + prior)
    return [max(float(middle - radius), 0.0), min(float(middle + radius), 1.0)]


def _radius(without: np.ndarray) -> float:
    """Return the half width from the jackknife's values, with Satterthwaite's degrees of freedom.

    If a few blocks make most of the variance, the error is known only as well as from those few.
    """
    squares = np.square(without - without.mean())
    if not squares.sum() > 1e-24:
        return 0.0
    squares, n_blocks = squares / squares.sum(), len(without)
    freedom = min(2 / max(np.square(squares).sum() - 1 / n_blocks, 1e-9), n_blocks - 1)
    return float(stdtrit(freedom, QUANTILE) * np.sqrt((n_blocks - 1) * without.var()))
