"""Cross-validation of one path of a grid: one kernel and epsilon, and ascending values of C.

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

from widemargin.arrays import take_rows
from widemargin.engines import PRECOMPUTED, Data, Engine, LocalData, stored_bytes, stored_if_cheaper
from widemargin.estimators import diagnosis, large_columns
from widemargin.estimators.parameters import resolve_kernel
from widemargin.estimators.validation import class_weights
from widemargin.estimators.weighted_rows import WeightedRows
from widemargin.model_selection.fold_models import ClassifierModels, RegressorModels
from widemargin.model_selection.scoring import Answers, Scoring
from widemargin.model_selection.splitters import Split
from widemargin.solver import Settings

# So few rows give the candidates nearly equal scores. They are solved to machine precision, so that
# the choice does not rest on `tol`.
POLISHED_SEARCH_ROWS = 50
# From this many rows for each class, the pairs of classes share kernel values among themselves.
ROWS_PER_CLASS = 100
# One fold at one C keeps up to this many bytes for each variable.
BYTES_PER_VARIABLE = 40


@dataclass
class Scores:
    """What a path has yielded, for the values of C that it reached on every fold."""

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
        """The most that one fold at one C keeps."""
        per_row = 2 if self.classes is None else len(self.classes) - 1
        return BYTES_PER_VARIABLE * per_row * self.data.n_rows

    def kernel_bytes(self, template: Any, settings: Settings) -> int:
        """The kernel values that one call of `evaluate` holds: a Gram block, or the matrix."""
        n_rows, size = self.data.n_rows, settings.heuristics.whole_set_up_to
        block = 8 * min(n_rows, size) ** 2
        if n_rows <= size or 8 * n_rows**2 > settings.cache_bytes:
            return block
        engine = self.data.engine(_kernel(template), True)
        return max(block, stored_bytes(engine, settings.cache_bytes))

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
        training = WeightedRows(engine, self.targets, None)
        settings = replace(settings, polish=len(training.rows) <= POLISHED_SEARCH_ROWS)
        weights = np.array([training.merge(self._training_weights(template, f)) for f in folds])
        models = self._fit(template, engine, training, weights, Cs, settings)
        values = np.empty((models.reached, len(folds), 1 + with_train, len(scoring.names)))
        for position, fold in enumerate(folds):
            train, test = self.splits[fold]
            for side, rows in enumerate((test, train)[: 1 + with_train]):
                X = cache(partial(self._features, template, rows, train))
                counts = None if self.weights is None else self.weights[rows]
                firsts, targets = training.firsts(rows), self.targets[rows]
                for c in range(models.reached):
                    answers = Answers(
                        partial(models.predict, position, c, firsts),
                        partial(models.decide, position, c, firsts),
                        partial(self._refit, template, Cs[c], train),
                    )
                    values[c, position, side] = scoring(answers, X, targets, counts, self.classes)
        return Scores(values, models.exact[: models.reached], models.effort)

    def _fit(
        self,
        template: Any,
        engine: Engine,
        training: WeightedRows,
        weights: np.ndarray,
        Cs: np.ndarray,
        settings: Settings,
    ) -> ClassifierModels | RegressorModels:
        if self.classes is None:
            engine = stored_if_cheaper(engine, settings.cache_bytes)
            return RegressorModels(engine, training, weights, Cs, template.epsilon, settings)
        if len(self.classes) == 2 or len(training.rows) < ROWS_PER_CLASS * len(self.classes):
            engine = stored_if_cheaper(engine, settings.cache_bytes)
        return ClassifierModels(engine, training, weights, Cs, len(self.classes), settings)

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
