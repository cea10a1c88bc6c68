"""Keep a useful model when `max_time` cuts a large fit short.

A fit that is cut off early may predict no better than chance, whereas a finished one on a subsample
is nearly as good as the whole. So under a time limit those are fitted first. Each has four times
the rows of the last, and together they add a small share to the whole fit's work.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from widemargin.engines import Data
from widemargin.estimators.pairs import class_members
from widemargin.estimators.sample import Sample
from widemargin.runtime import Watch, clock

FEWEST_ROWS = 2000  # of a subsample
GROWTH = 4
JUDGES = 500  # rows that compare two models: enough to tell a useless one, and time is already up
LEAST_PER_CLASS = 40  # rows that a subsample keeps of a rare class


class Rehearsal:
    """The largest finished fit on a subsample, if there was a need and time for one.

    ``fit(model, sample, watch)`` fits a copy of the estimator on some rows.
    """

    def __init__(
        self, estimator: Any, sample: Sample, watch: Watch, fit: Callable[[Any, Sample, Watch], Any]
    ) -> None:
        self.sample, self.model, self.n_rows = sample, None, 0
        self.order = np.random.default_rng(0).permutation(sample.rows)
        rare = []
        if is_classifier(estimator):
            members = class_members(self.order, sample.targets, len(estimator.classes_))
            rare = [rows[:LEAST_PER_CLASS] for rows in members]
        size = FEWEST_ROWS
        while GROWTH * size <= len(self.order):
            model, start = copy.copy(estimator), clock()
            if hasattr(model, "random_state"):
                model.random_state = 0  # the whole fit must draw what it would without a limit
            part = sample.part(np.concatenate([self.order[:size], *rare]))
            try:
                fit(model, part, watch.silent())
            except ValueError:  # such as a margin of zero: the whole fit will say so if it agrees
                return
            if model.fit_status_:
                return
            self.model, self.n_rows, now = model, len(part.rows), clock()
            if (now - start) * (len(self.order) / size) ** 2 < (watch.deadline - now) / GROWTH:
                return  # there is ample time
            size *= GROWTH

    def replaces(self, estimator: Any, data: Data) -> bool:
        """Give an unfinished `estimator` the subsample's model, if that predicts better."""
        if self.model is None:
            return False
        rows = np.sort(self.order[-JUDGES:])
        X, targets, weights = data.take(rows), self.sample.targets[rows], self.sample.weights[rows]
        ours, theirs = (weights @ model._losses(X, targets) for model in (self.model, estimator))
        if ours < theirs:
            fitted = {name: value for name, value in vars(self.model).items() if name.endswith("_")}
            vars(estimator).update(fitted, fit_status_=1, kkt_violation_=math.inf)
        return bool(ours < theirs)
