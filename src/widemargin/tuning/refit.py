"""Fit a search's best cell on all rows or, if time runs out, on as many as there was time for.

A fit that is cut off early may predict no better than chance, whereas a finished one on a subsample
is nearly as good as the search's score. So under a time limit those are fitted first. Each has four
times the rows of the last, and together they add a small share to the whole fit's work.
"""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from widemargin.engines import LocalData
from widemargin.tuning.inputs import Inputs

FEWEST_ROWS = 2000  # of a subsample, and of the rows that judge it against an unfinished fit
GROWTH = 4


@dataclass
class Refit:
    """`model` is unfitted, and its `max_time` is the limit for all the fits together."""

    model: Any
    inputs: Inputs
    scorer: Callable[[Any, Any, Any], float]

    def run(self, preprocess: Any, X: Any, y: Any, sample_weight: Any) -> Any:
        """Return the fitted model, in a Pipeline if there is a `preprocess`."""
        if preprocess is None:
            return self._fit(X, y, sample_weight).set_params(max_time=None)
        preprocess, weighed = clone(preprocess), self.inputs.weighed
        if weighed.all():
            features = preprocess.fit_transform(X, y)
        else:  # the others are left out, but keep their places for `support_`
            rows = np.flatnonzero(weighed)
            features = preprocess.fit_transform(_safe_indexing(X, rows), _safe_indexing(y, rows))
            features = _safe_indexing(features, np.maximum(np.cumsum(weighed) - 1, 0))
        model = self.run(None, features, y, sample_weight)
        return Pipeline([("preprocess", preprocess), ("model", model)])

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Any:
        inputs, model = self.inputs, self.model
        if model.max_time is None or not isinstance(inputs.studies[0].data, LocalData):
            return model.fit(X, y, sample_weight)
        deadline = time.monotonic() + model.max_time

        def fit(weights: Any, **options: Any) -> Any:
            left = max(deadline - time.monotonic(), 1e-6)
            return clone(model).set_params(max_time=left, **options).fit(X, y, weights)

        finished, size = None, FEWEST_ROWS
        while GROWTH * size <= inputs.weighed.sum():
            weights = np.bincount(inputs.subsample(size), minlength=inputs.n_rows)
            with warnings.catch_warnings(action="ignore"):  # the whole fit will say the same
                part = fit(
                    weights * (1 if inputs.weights is None else inputs.weights), verbose=False
                )
            if part.fit_status_:
                break
            finished, size = part, GROWTH * size
        whole = fit(sample_weight)
        if finished is None or whole.fit_status_ == 0:
            return whole
        rows = inputs.order[: inputs.weighed.sum()][-FEWEST_ROWS:]
        judges = _safe_indexing(X, rows), inputs.labels[rows]
        if not self.scorer(finished, *judges) > self.scorer(whole, *judges):
            return whole
        message = (
            f"The refit on all rows did not finish, so best_estimator_ is fitted on about "
            f"{size // GROWTH:,} of them, which predicts better. Raise max_time."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return finished.set_params(verbose=model.verbose)
