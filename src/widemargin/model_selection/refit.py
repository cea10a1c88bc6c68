"""Fit a search's best candidate on all rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from widemargin.arrays import take_rows


def refit(
    model: Any, preprocess: Any, X: Any, y: Any, sample_weight: Any, weighed: np.ndarray
) -> Any:
    """Return the fitted `model` without its time limit, in a Pipeline if there is a `preprocess`.

    `weighed` tells which rows have a positive weight.
    """
    if preprocess is None:
        return model.fit(X, y, sample_weight).set_params(max_time=None)
    preprocess = clone(preprocess)
    if weighed.all():
        features = preprocess.fit_transform(X, y)
    else:
        # Rows of weight 0 do not reach `preprocess`, but keep their places for `support_`.
        rows = np.flatnonzero(weighed)
        features = preprocess.fit_transform(take_rows(X, rows), take_rows(y, rows))
        features = take_rows(features, np.maximum(np.cumsum(weighed) - 1, 0))
    model = refit(model, None, features, y, sample_weight, weighed)
    return Pipeline([("preprocess", preprocess), ("model", model)])
