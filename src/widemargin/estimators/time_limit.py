"""Keep a useful model when `max_time` cuts a fit short.

A fit that is cut off may predict no better than chance, and with several classes it may not have
reached some of them at all. A finished fit on a subsample is nearly as good as the whole. So under
a time limit, growing subsamples are fitted first, until there is clearly time for all rows.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import parallel_config
from sklearn.base import is_classifier

from widemargin.engines import Data
from widemargin.estimators.diagnosis import training_error
from widemargin.estimators.weighted_rows import WeightedRows
from widemargin.runtime import Deadline
from widemargin.solver.sampling import MIN_PER_CLASS, Subsampler, class_strata

# The first subsample has at least this many rows, and this many of each class.
FEWEST_ROWS = 30
FEWEST_PER_CLASS = 3
# The first subsample may always take this many seconds, so that even a tiny limit leaves a model.
GRACE_SECONDS = 0.1
# Each subsample is this many times the last, so that together they add about a tenth to the work.
GROWTH = 4
# Where the next size would not finish, a smaller one is planned for this share of the time left.
PLANNED_SHARE = 0.7
# A subsample that is not this many times the last would hardly predict better.
LEAST_GROWTH = 1.25


class SubsampleFallback:
    """The largest fit on a subsample that finished, to stand in for a fit that does not.

    ``fit(model, training, deadline)`` fits a copy of the estimator on some of the rows.
    """

    def __init__(
        self,
        estimator: Any,
        training: WeightedRows,
        fit: Callable[[Any, WeightedRows, Deadline], object],
    ) -> None:
        self.estimator = estimator
        self.training = training
        self.fit = fit
        self.subsampler = Subsampler(training.weights > 0)
        self.n_classes = len(estimator.classes_) if is_classifier(estimator) else 1
        self.model: Any = None
        self.rows = training.rows[:0]

    def prepare(self, deadline: Deadline) -> None:
        """Fit subsamples until the whole fit is the best use of the time that is left."""
        n_rows = len(self.training.rows)
        size = n_rows
        while size >= GROWTH * max(FEWEST_ROWS, FEWEST_PER_CLASS * self.n_classes):
            size //= GROWTH
        timings: list[tuple[int, float]] = []
        while size < n_rows:
            before = deadline.remaining()
            limit = deadline if timings else Deadline(max(before, GRACE_SECONDS))
            self._fit_subsample(size, limit)
            timings.append((size, before - deadline.remaining()))
            size = _next_size(timings, n_rows, deadline.remaining())

    def _fit_subsample(self, size: int, deadline: Deadline) -> None:
        least = min(MIN_PER_CLASS, size // self.n_classes)
        strata = class_strata(self.training.targets, least) if self.n_classes > 1 else []
        rows = self.subsampler.take(size, strata)
        model = copy.copy(self.estimator)
        if hasattr(model, "random_state"):
            model.random_state = 0  # The whole fit must draw what it would without a limit.
        try:
            # On a cluster, the time of the round trips would pass for that of the rows.
            with parallel_config(backend="threading"):
                self.fit(model, self.training.part(rows), deadline)
        except ValueError:  # A margin of zero, say. The whole fit will report it if it agrees.
            return
        if model.fit_status_ == 0:
            self.model = model
            self.rows = rows

    def replace_if_better(self, data: Data) -> bool:
        """Give the unfinished estimator the subsample's model, unless its own predicts better."""
        if self.model is None:
            return False
        others = self.training.part(np.setdiff1d(self.training.rows, self.rows, assume_unique=True))
        if training_error(self.estimator, data, others) < training_error(self.model, data, others):
            return False
        fitted = {name: value for name, value in vars(self.model).items() if name.endswith("_")}
        vars(self.estimator).update(fitted, fit_status_=1, kkt_violation_=math.inf)
        return True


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
    wanted = GROWTH * size if 2 * GROWTH * size < n_rows else n_rows
    if seconds * (wanted / size) ** power < seconds_left:
        return wanted
    affordable = int(size * math.sqrt(PLANNED_SHARE * seconds_left / seconds))
    return affordable if affordable > LEAST_GROWTH * size else wanted
