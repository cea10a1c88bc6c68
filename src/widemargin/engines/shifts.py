"""The shift of each column, which every engine finds in the same way."""

from __future__ import annotations

from typing import Any

import numpy as np

# This many rows are enough to find a column's usual value and to estimate its density.
SAMPLE_ROWS = 127


def sample_step(n_rows: int) -> int:
    """Return the distance between the rows of a sample."""
    return n_rows // SAMPLE_ROWS + 1


def sample_of(X: Any) -> Any:
    """Return evenly spaced rows of a matrix."""
    return X[:: sample_step(X.shape[0]), :]


def column_medians(sample: np.ndarray) -> np.ndarray:
    """Return medians that are values of their column, so that subtracting gives exact zeros."""
    return np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
