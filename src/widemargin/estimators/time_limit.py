"""Keep a useful model when `max_time` cuts a fit short.

A fit that is cut off may predict no better than chance, and with several classes it may not have
reached some of them at all. A finished fit on a subsample is nearly as good as the whole. So under
a time limit, growing subsamples are fitted first, until there is clearly time for all rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from joblib import parallel_config

from widemargin.estimators.diagnosis import training_error
from widemargin.estimators.fit import FitContext, FitResult
from widemargin.runtime import Deadline
from widemargin.solver.sampling import (
    GROWTH,
    MIN_PER_CLASS,
    Subsampler,
    class_strata,
    subsample_sizes,
)

# The first subsample has at least this many rows, and this many of each class.
MIN_ROWS = 30
FIRST_PER_CLASS = 3
# The first subsample may always take this many seconds, so that even a tiny limit leaves a model.
GRACE_SECONDS = 0.1
# Where the next size would not finish, a smaller one is planned for this fraction of the time left.
PLANNED_FRACTION = 0.7
# A subsample that is not this many times the last would hardly predict better.
MIN_GROWTH = 1.25


class SubsampleFit(NamedTuple):
    """A finished fit on some of the training rows, in case the whole fit does not finish."""

    rows: np.ndarray
    result: FitResult

    def is_better(self, estimator: Any, fit: FitContext, unfinished: FitResult) -> bool:
        """Return whether time cut `unfinished` short, and it predicts the other rows no better."""
        if not fit.settings.deadline.expired():
            return False
        others = fit.training.part(np.setdiff1d(fit.training.rows, self.rows, assume_unique=True))
        own_error, unfinished_error = (
            training_error(estimator, result.expansion, fit.data, others)
            for result in (self.result, unfinished)
        )
        return own_error <= unfinished_error


def fit_subsamples(
    fit: FitContext, train: Callable[[FitContext], FitResult], n_classes: int
) -> SubsampleFit | None:
    """Fit subsamples until the whole fit is the best use of the time that is left.

    Return the largest that finished. `n_classes` is 1 for an estimator that has no classes.
    """
    training, deadline = fit.training, fit.settings.deadline
    subsampler = Subsampler(training.weights > 0)
    size = n_rows = len(training.rows)
    while size >= GROWTH * max(MIN_ROWS, FIRST_PER_CLASS * n_classes):
        size //= GROWTH
    largest = None
    timings: list[tuple[int, float]] = []
    while size < n_rows:
        before = deadline.remaining()
        per_class = min(MIN_PER_CLASS, size // n_classes)
        strata = class_strata(training.targets, per_class) if n_classes > 1 else []
        rows = subsampler.take(size, strata)
        limit = deadline if timings else Deadline(max(before, GRACE_SECONDS))
        settings = fit.settings.silent(deadline=limit)
        # It has its own seed, so that the whole fit draws what it would without a time limit.
        part = replace(fit, training=training.part(rows), settings=settings, random_state=0)
        # A ValueError, such as for a margin of zero, is left for the whole fit to raise. A cluster
        # is not used, since the time of its round trips would pass for that of the rows.
        with suppress(ValueError), parallel_config(backend="threading"):
            if (result := train(part)).converged:
                largest = SubsampleFit(rows, result)
        timings.append((size, before - deadline.remaining()))
        size = _next_size(timings, n_rows, deadline.remaining())
    return largest


def _next_size(timings: list[tuple[int, float]], n_rows: int, seconds_left: float) -> int:
    """Return how many rows to fit next, given the size and the seconds of each fit so far.

    The time of a fit grows by a power of its rows that lies between 1 and 2.
    """
    size, seconds = timings[-1]
    if seconds_left <= 0 or GROWTH * seconds * (n_rows / size) ** 2 < seconds_left:
        return n_rows
    power = 1.0
    if len(timings) > 1 and seconds > timings[-2][1] > 0:
        earlier_size, earlier_seconds = timings[-2]
        power = math.log(seconds / earlier_seconds) / math.log(size / earlier_size)
        power = min(max(power, 1), 2)
    wanted = subsample_sizes(GROWTH * size, n_rows)[0]
    if seconds * (wanted / size) ** power < seconds_left:
        return wanted
    affordable = int(size * math.sqrt(PLANNED_FRACTION * seconds_left / seconds))
    return affordable if affordable > MIN_GROWTH * size else wanted
