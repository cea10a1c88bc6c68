"""Score the models of some folds, with any scorer that scikit-learn accepts.

A scorer wants a fitted estimator. It gets a proxy that answers from the decision values at hand,
and that fits the real model only if asked for anything else, such as probabilities. The common
metrics skip even that and score all folds at once, because scikit-learn's input checks take longer
than a small fit.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from widemargin.estimators import pairs
from widemargin.estimators.validation import class_weights
from widemargin.model_selection.datasets import FoldData
from widemargin.model_selection.fold_models import FoldModels
from widemargin.model_selection.log_loss import LogLoss, PairwiseMargins

# The decision values of all folds are kept if they are at most this many: 16 MB.
MAX_KEPT_VALUES = 1 << 21


class FoldPredictions:
    """What the folds' models at one C predict for their validation rows, or their training rows.

    `estimator` is the unfitted estimator that the models stand for. Each result is computed when
    it is first needed.

    Attributes
    ----------
    fold_rows : list of ndarray
        The rows that each fold predicts.
    rows, folds : ndarray
        Those rows end to end, and the fold of each.
    """

    def __init__(
        self, models: FoldModels, c: int, dataset: FoldData, estimator: Any, training: bool = False
    ) -> None:
        self.models = models
        self.c = c
        self.dataset = dataset
        self.estimator = estimator
        self.fold_rows = [train if training else test for train, test in dataset.splits]
        self.rows = np.concatenate(self.fold_rows)
        self.folds = np.arange(len(self.fold_rows)).repeat([len(rows) for rows in self.fold_rows])
        self._predicted: np.ndarray | None = None
        self._decisions: dict[int, np.ndarray] = {}

    @property
    def predicted(self) -> np.ndarray:
        """The prediction for each of `rows`: a value, or a position among the classes."""
        # In Python 3.11, `cached_property` would let only one thread at a time compute it.
        if self._predicted is None:
            self._predicted = self.models.predict(self.c, self.folds, self.rows)
        return self._predicted

    def labels(self, fold: int) -> np.ndarray:
        """Return what one fold's `predict` would."""
        predicted = self.predicted[slice(*self.folds.searchsorted([fold, fold + 1]))]
        return predicted if self.dataset.classes is None else self.dataset.classes[predicted]

    def decision_values(self, fold: int) -> np.ndarray:
        """Return one fold's outputs, of shape (n_outputs, n_rows)."""
        if fold not in self._decisions:
            values = self.models.decision_values(self.c, fold, self.fold_rows[fold])
            if len(values) * self.dataset.n_rows > MAX_KEPT_VALUES:
                self._decisions.clear()
            self._decisions[fold] = values
        return self._decisions[fold]

    def decision_function(self, fold: int) -> np.ndarray:
        """Return what one fold's `decision_function` would."""
        values, n_classes = self.decision_values(fold), self.dataset.n_classes
        return values[0] if n_classes <= 2 else pairs.class_scores(values, n_classes)


class _ModelProxy:
    """Stands for one fold's fitted model, in front of a scorer."""

    def __init__(self, predictions: FoldPredictions, fold: int) -> None:
        self._predictions = predictions
        self._fold = fold
        dataset = predictions.dataset
        self._train = dataset.splits[fold][0]
        self._X = dataset.features(predictions.fold_rows[fold], self._train)
        if dataset.classes is not None:
            self.classes_ = dataset.classes

    @cached_property
    def _model(self) -> Any:
        dataset, train = self._predictions.dataset, self._train
        weights = {} if dataset.weights is None else {"sample_weight": dataset.weights[train]}
        model = clone(self._predictions.estimator)
        return model.fit(dataset.features(train, train), dataset.labels(train), **weights)

    def __sklearn_tags__(self) -> Any:
        return self._predictions.estimator.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        if not name.endswith("_") or name.startswith("_"):
            # Asking for what no model has must fail before it costs a fit.
            getattr(self._predictions.estimator, name)
        return getattr(self._model, name)

    def predict(self, X: Any) -> np.ndarray:
        return self._predictions.labels(self._fold) if X is self._X else self._model.predict(X)


class _ClassifierProxy(_ModelProxy):
    def decision_function(self, X: Any) -> np.ndarray:
        if X is self._X:
            return self._predictions.decision_function(self._fold)
        return self._model.decision_function(X)


# A bulk metric scores every fold. It takes each row's target, prediction, weight and fold.
BulkMetric = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _means(values: np.ndarray, weights: np.ndarray, folds: np.ndarray) -> np.ndarray:
    return np.bincount(folds, values * weights) / np.bincount(folds, weights)


def _balanced_accuracy(
    y: np.ndarray, predicted: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    shape = folds[-1] + 1, y.max() + 1
    totals, correct = (
        np.bincount(folds * shape[1] + y, each, shape[0] * shape[1]).reshape(shape)
        for each in (weights, weights * (y == predicted))
    )
    return (correct / np.where(totals > 0, totals, 1)).sum(axis=1) / (totals > 0).sum(axis=1)


def _r2(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray, folds: np.ndarray) -> np.ndarray:
    errors = _means((y - predicted) ** 2, weights, folds)
    y = y - y[folds.searchsorted(folds)]  # Equal targets then have a variance of exactly 0.
    variances = _means((y - _means(y, weights, folds)[folds]) ** 2, weights, folds)
    unexplained = np.divide(errors, variances, out=1.0 * (errors > 0), where=variances > 0)
    return np.where(np.bincount(folds) > 1, 1 - unexplained, np.nan)


_CLASSIFICATION_METRICS: dict[str | None, BulkMetric] = {
    **dict.fromkeys((None, "accuracy"), lambda y, f, *rest: _means(y == f, *rest)),
    "balanced_accuracy": _balanced_accuracy,
}
_REGRESSION_METRICS: dict[str | None, BulkMetric] = {
    **dict.fromkeys((None, "r2"), _r2),
    "neg_mean_absolute_error": lambda y, f, *rest: -_means(np.abs(y - f), *rest),
    "neg_mean_squared_error": lambda y, f, *rest: -_means((y - f) ** 2, *rest),
    "neg_root_mean_squared_error": lambda y, f, *rest: -np.sqrt(_means((y - f) ** 2, *rest)),
}


class Scoring:
    """Named scorers for an estimator's folds.

    Parameters
    ----------
    scorers : dict
        For each name: None, a metric's name, a scorer, or a `LogLoss`.
    estimator : estimator
    weighted : bool
        Whether the data set's weights go to those scorers that take them, as in GridSearchCV.
    """

    def __init__(self, scorers: Mapping[str, Any], estimator: Any, weighted: bool = False) -> None:
        bulk = _CLASSIFICATION_METRICS if is_classifier(estimator) else _REGRESSION_METRICS
        self.names = list(scorers)
        self.scorers = [check_scoring(estimator, each) for each in scorers.values()]
        self._bulk = [None if callable(each) else bulk.get(each) for each in scorers.values()]
        self._weighted = [
            weighted and (given is None or _takes_weights(scorer))
            for given, scorer in zip(scorers.values(), self.scorers, strict=True)
        ]

    def __call__(self, predictions: FoldPredictions) -> np.ndarray:
        """Return the scores, of shape (n_folds, n_scorers)."""
        dataset, rows = predictions.dataset, predictions.rows
        scores = np.empty((len(predictions.fold_rows), len(self.names)))
        for position, metric in enumerate(self._bulk):
            if metric is not None:
                weights = dataset.weights_of(rows) if self._weighted[position] else None
                weights = np.ones(len(rows)) if weights is None else weights
                y, predicted = dataset.targets[rows], predictions.predicted
                scores[:, position] = metric(y, predicted, weights, predictions.folds)
        if others := [position for position, metric in enumerate(self._bulk) if metric is None]:
            for fold in range(len(scores)):
                scores[fold, others] = self._score_fold(predictions, fold, others)
        return scores

    def _score_fold(
        self, predictions: FoldPredictions, fold: int, positions: list[int]
    ) -> list[float]:
        dataset, rows = predictions.dataset, predictions.fold_rows[fold]
        scores = []
        # The scorers share one proxy, and so at most one fit, and their calibrations.
        proxy = None
        margins: dict[bytes, PairwiseMargins] = {}
        for position in positions:
            scorer = self.scorers[position]
            weights = dataset.weights_of(rows) if self._weighted[position] else None
            if isinstance(scorer, LogLoss) and dataset.classes is not None:
                y, weights = (
                    dataset.targets[rows],
                    np.ones(len(rows)) if weights is None else weights,
                )
                costs = scorer.costs or predictions.estimator.class_weight
                weights = weights * class_weights(costs, dataset.classes, y, weights)[y]
                if weights.any() and (key := weights.tobytes()) not in margins:
                    own = predictions.models.margins(predictions.c, fold, rows, dataset)
                    margins[key] = PairwiseMargins(own, y, weights)
                scores.append(scorer(margins[key]) if weights.any() else np.nan)
                continue
            kind = _ModelProxy if dataset.classes is None else _ClassifierProxy
            proxy = proxy or kind(predictions, fold)
            extra = {} if weights is None else {"sample_weight": weights}
            scores.append(float(scorer(proxy, proxy._X, dataset.labels(rows), **extra)))
        return scores


def _takes_weights(scorer: Any) -> bool:
    """Whether GridSearchCV would give the scorer `sample_weight`."""
    if isinstance(scorer, LogLoss):
        return True
    if get_config()["enable_metadata_routing"]:
        mapping = MethodMapping().add(caller="fit", callee="score")
        router = MetadataRouter(owner="search").add(scorer=scorer, method_mapping=mapping)
        request = router.route_params(caller="fit", params={"sample_weight": np.ones(1)})
        return "sample_weight" in request["scorer"]["score"]
    # scikit-learn's scorers all accept weights, and pass them on to a metric that may not.
    metric = getattr(scorer, "_score_func", scorer)
    return "sample_weight" in inspect.signature(metric).parameters
