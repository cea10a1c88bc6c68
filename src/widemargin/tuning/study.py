"""Cross-validation of one column of a grid: one kernel and epsilon, and many values of C.

All folds solve on the same rows, with the held-out ones at weight 0, so their decision values are
read from the solver's gradient and need no prediction.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin.engines import (
    PRECOMPUTED,
    Data,
    Engine,
    LocalData,
    stored_bytes,
    stored_if_cheaper,
    take_rows,
)
from widemargin.estimators import diagnosis, large_columns
from widemargin.estimators.parameters import resolve_kernel
from widemargin.estimators.sample import Sample
from widemargin.estimators.validation import class_weights
from widemargin.solver import Settings
from widemargin.tuning.fits import ClassifierFits, RegressorFits
from widemargin.tuning.scoring import Answers, Scoring

POLISHED_ROWS = 50  # so few give cells near-equal scores, and the choice must not rest on `tol`
SQUARE_ROWS = 2048  # about the largest block that a solve works on

Split = tuple[np.ndarray, np.ndarray]


@dataclass
class Scores:
    """What a column has yielded, for the values of C that it reached on every fold."""

    values: np.ndarray  # (Cs, folds, test and perhaps train, metrics)
    exact: np.ndarray  # (Cs,)
    effort: float


@dataclass
class Study:
    """Rows, their targets and weights, and some splits of them."""

    data: Data
    targets: np.ndarray  # values, or positions among `classes`
    classes: np.ndarray | None
    weights: np.ndarray | None
    splits: Sequence[Split]
    given: Any = field(default=None, repr=False)  # the rows as the user's scorer should see them

    def part(self, rows: np.ndarray, precomputed: bool) -> Study:
        """Return the study of some rows only, in ascending order."""
        position = np.full(self.data.n_rows, -1)
        position[rows] = np.arange(len(rows))
        splits = [(position[train], position[test]) for train, test in self.splits]
        X = self.data.take(rows)
        return Study(
            LocalData(X[:, rows] if precomputed else X),
            self.targets[rows],
            self.classes,
            None if self.weights is None else self.weights[rows],
            [(train[train >= 0], test[test >= 0]) for train, test in splits],
            None if self.given is None else take_rows(self.given, rows),
        )

    def bytes_per_solution(self) -> int:
        """The most that one fold at one C keeps: some numbers for each variable of each problem."""
        return 32 * self.data.n_rows * (1 if self.classes is None else len(self.classes) - 1)

    def kernel_bytes(self, template: Any, cache_bytes: float) -> int:
        """The kernel values that one call of `evaluate` holds: a square, or the whole matrix."""
        n_rows, square = self.data.n_rows, 8 * min(self.data.n_rows, SQUARE_ROWS) ** 2
        if n_rows <= SQUARE_ROWS or 8 * n_rows**2 > cache_bytes:
            return square
        return max(square, stored_bytes(self.data.engine(_kernel(template), True), cache_bytes))

    def evaluate(
        self,
        template: Any,
        Cs: np.ndarray,
        folds: Sequence[int],
        scoring: Scoring,
        with_train: bool,
        settings: Settings,
    ) -> Scores:
        """Score `template`, which has its kernel and epsilon set, at each of the ascending `Cs`."""
        kernel = _kernel(template)
        unit = float(np.ptp(self.targets)) if self.classes is None else 1.0
        total = Cs[-1] * self._counts.sum()
        engine = large_columns.engine_for(self.data, kernel, total, unit, settings.tol)
        diagnosis.refuse_overflow(engine, kernel)
        sample = Sample(engine, self.targets, None)
        settings = replace(settings, polish=len(sample.rows) <= POLISHED_ROWS)
        weights = np.array([sample.merge(self._training_weights(template, f)) for f in folds])
        fits = self._fit(template, engine, sample, weights, Cs, settings)
        values = np.empty((fits.reached, len(folds), 1 + with_train, len(scoring.names)))
        for line, fold in enumerate(folds):
            train, test = self.splits[fold]
            for side, rows in enumerate((test, train)[: 1 + with_train]):
                X = cache(partial(self._features, template, rows, train))
                counts = None if self.weights is None else self.weights[rows]
                firsts, targets = sample.firsts(rows), self.targets[rows]
                for step in range(fits.reached):
                    answers = Answers(
                        partial(fits.predict, line, step, firsts),
                        partial(fits.decide, line, step, firsts),
                        partial(self._refit, template, Cs[step], train),
                    )
                    values[step, line, side] = scoring(answers, X, targets, counts, self.classes)
        return Scores(values, fits.exact[: fits.reached], fits.effort)

    def _fit(
        self,
        template: Any,
        engine: Engine,
        sample: Sample,
        weights: np.ndarray,
        Cs: np.ndarray,
        settings: Settings,
    ) -> ClassifierFits | RegressorFits:
        if self.classes is None:
            engine = stored_if_cheaper(engine, settings.cache_bytes)
            return RegressorFits(engine, sample, weights, Cs, template.epsilon, settings)
        if len(self.classes) == 2 or len(sample.rows) < 100 * len(self.classes):
            engine = stored_if_cheaper(engine, settings.cache_bytes)  # else pairs have own squares
        return ClassifierFits(engine, sample, weights, Cs, len(self.classes), settings)

    def _training_weights(self, template: Any, fold: int) -> np.ndarray:
        weights = np.bincount(self.splits[fold][0], minlength=self.data.n_rows) * self._counts
        if self.classes is None or template.class_weight is None:
            return weights
        factors = class_weights(template.class_weight, self.classes, self.targets, weights)
        return weights * factors[self.targets]

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.ones(self.data.n_rows) if self.weights is None else self.weights

    def _features(self, template: Any, rows: np.ndarray, train: np.ndarray) -> Any:
        X = self.data.take(rows) if self.given is None else take_rows(self.given, rows)
        return np.asarray(X)[:, train] if template.kernel == PRECOMPUTED else X

    def _refit(self, template: Any, C: float, train: np.ndarray) -> Any:
        y = self.targets[train] if self.classes is None else self.classes[self.targets[train]]
        weights = None if self.weights is None else self.weights[train]
        X = self._features(template, train, train)
        return clone(template).set_params(C=C).fit(X, y, weights)


def _kernel(template: Any) -> Any:
    return resolve_kernel(template, 0.0 if isinstance(template.gamma, str) else template.gamma)
