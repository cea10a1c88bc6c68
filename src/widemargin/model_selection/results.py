"""A grid's scores in the layout of GridSearchCV's `cv_results_`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from widemargin.model_selection.grid import TIE, Candidate, Grid


def tabulate(grid: Grid, candidates: Sequence[Candidate]) -> dict[str, Any]:
    """Return the results of `candidates`, with NaN for those that have no score."""
    parameters = [candidate.parameters() for candidate in candidates]
    results: dict[str, Any] = {
        f"param_{name}": np.ma.masked_array([one[name] for one in parameters], mask=False)
        for name in parameters[0]
    }
    results["params"] = parameters
    blank = np.full_like(next(iter(grid.scores.values())), np.nan)
    scores = np.array([grid.scores.get(candidate, blank) for candidate in candidates])
    for metric, name in enumerate(grid.scoring.names):
        for side, rows in enumerate(("test", "train")[: scores.shape[2]]):
            by_fold = scores[:, :, side, metric]
            for fold in range(by_fold.shape[1]):
                results[f"split{fold}_{rows}_{name}"] = by_fold[:, fold].copy()
            results[f"mean_{rows}_{name}"] = means = by_fold.mean(axis=1)
            results[f"std_{rows}_{name}"] = by_fold.std(axis=1)
            if rows == "test":
                results[f"rank_test_{name}"] = _ranks(means)
    return results


def _ranks(means: np.ndarray) -> np.ndarray:
    """1 for the best; equal scores share the better rank, and missing ones come last."""
    losses = np.where(np.isnan(means), np.inf, -means)
    slack = np.where(np.isfinite(losses), TIE * np.abs(losses), 0)
    return (1 + np.searchsorted(np.sort(losses), losses - slack)).astype(np.int32)
