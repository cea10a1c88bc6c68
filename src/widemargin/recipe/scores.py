"""How good predictions are, beside those of a model that has learned nothing."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from widemargin.recipe.confidence import confidence_interval
from widemargin.records import Record
from widemargin.tables import Label, Task

# Each metric that can be the headline, and scikit-learn's name for the scorer that aims at it.
# The cost is aimed at as an accuracy in which each row counts by its class's cost.
METRICS: dict[Task, dict[str, str]] = {
    "classification": {
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced_accuracy",
        "f1_macro": "f1_macro",
        "roc_auc": "roc_auc",
        "cost": "accuracy",
    },
    "regression": {
        "r2": "r2",
        "rmse": "neg_root_mean_squared_error",
        "mae": "neg_mean_absolute_error",
    },
    "anomaly": {},
}
LESS_IS_BETTER = ("cost", "log_loss", "rmse", "mae")
# Scores differ from this much on, or for a loss from this fraction of the baseline's.
MIN_DIFFERENCE = 0.02

# scikit-learn's input checks save and restore the process's warning filters. Two threads that do
# so at once can leave them changed, so its metrics are called by one thread at a time.
_ONE_AT_A_TIME = threading.Lock()

Metric = Callable[[np.ndarray], float]  # It takes the weight of each row.


class Predictions(NamedTuple):
    """All that a model says of some rows.

    Attributes
    ----------
    values : ndarray of shape (n_rows,)
        Quantities, positions among the classes, or 1 and -1 for normal rows and alarms.
    scores : ndarray of shape (n_rows,) or None
        With two classes, the decision value toward the positive one. With more, that of the
        predicted class against its closest rival. For anomalies, negative for an alarm.
    probabilities : ndarray of shape (n_rows, n_classes) or None
    """

    values: np.ndarray
    scores: np.ndarray | None = None
    probabilities: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Predictions":
        """Those of some of the rows."""
        return Predictions(*(None if part is None else part[rows] for part in self))  # type: ignore[arg-type]

    @classmethod
    def joined(cls, batches: list["Predictions"]) -> "Predictions":
        """Those of consecutive batches, as one."""
        parts = zip(*batches, strict=True)
        return cls(*(None if part[0] is None else np.concatenate(part) for part in parts))  # type: ignore[arg-type]


@dataclass(frozen=True)
class TestSet:
    """The rows that are scored.

    Attributes
    ----------
    y : ndarray of shape (n_rows,)
        Quantities, or positions among `labels`. NaN for a row without a target.
    labels : list
        The classes, then any labels that only these rows have. Empty for regression.
    weights : ndarray of shape (n_rows,) or None
    rows : Rows or None
    positions : ndarray of shape (n_rows,) or None
        Where the rows stand in the caller's data.
    units : ndarray of shape (n_rows,) or None
        A number that rows share if their errors are not independent.
    is_cross_validated : bool
        Whether each row was also a training row of the models that predicted the others.
    """

    __test__ = False  # It is not a test for pytest to collect.

    y: np.ndarray
    labels: list[Label]
    weights: np.ndarray | None = None
    rows: Any = None
    positions: Any = None
    units: np.ndarray | None = None
    is_cross_validated: bool = False

    def __getitem__(self, rows: np.ndarray) -> "TestSet":
        by_row = ("y", "weights", "rows", "positions", "units")
        present = (name for name in by_row if getattr(self, name) is not None)
        return replace(self, **{name: getattr(self, name)[rows] for name in present})

    def known(self) -> np.ndarray:
        """The positions of the rows that count."""
        counts = True if self.weights is None else self.weights > 0
        known = np.flatnonzero(~np.isnan(self.y) & counts)
        if not len(known):
            raise ValueError("No row has a value for the target, so there is nothing to score.")
        return known


class Scores(Record):
    """The scores of a model on labelled rows.

    Attributes
    ----------
    n_rows : int
    metrics, baseline : dict of float
        Each metric that is defined on these rows, for the model and for always predicting the
        training rows' cheapest class or mean. Precision and recall are those of the positive
        class, or means over three classes or more. The cost is a mean over the rows.
    labels : list
        The classes, then any labels that only these rows have. Empty for regression.
    confusion : list of list of int
        How many rows of each true label (outer) got each predicted label (inner).
    accuracy_interval : list of float
        The 95% interval of the accuracy. Empty for regression.
    metric : str
        The headline: the metric that training aimed at.
    interval : list of float
        Its 95% interval. Empty if these rows cannot give one.
    trivial : float or None
        What the baseline predicts: the position of a class, a quantity, or a rate of alarms.
    """

    n_rows: int
    metrics: dict[str, float]
    baseline: dict[str, float]
    labels: list[Label] = []  # noqa: RUF012
    confusion: list[list[int]] = []  # noqa: RUF012
    accuracy_interval: list[float] = []  # noqa: RUF012
    metric: str = ""
    interval: list[float] = []  # noqa: RUF012
    trivial: float | None = None


def measure(
    test_set: TestSet, predictions: Predictions, rule: Any, trivial: float, metric: str
) -> Scores:
    """Score `predictions`. `trivial` is the baseline's one prediction, and `metric` the headline.

    `rule` is a classifier's `DecisionRule`, and otherwise None.
    """
    known = test_set.known()
    test_set, predictions = replace(test_set, rows=None)[known], predictions.take(known)
    y = test_set.y.astype(int) if rule else test_set.y
    weights = np.ones(len(y)) if test_set.weights is None else test_set.weights
    of_model: dict[str, Metric]
    of_baseline: dict[str, Metric]
    if metric == "alarm_rate":
        of_model = {metric: lambda weights: np.average(predictions.values < 0, weights=weights)}
        of_baseline = {metric: lambda weights: trivial}
    else:
        of_model, of_baseline = (
            _classification_metrics(y, each, rule) if rule else _regression_metrics(y, each)
            for each in (predictions, _constant(predictions, trivial, y, weights))
        )

    def interval(name: str) -> list[float]:
        classes = y if name in ("balanced_accuracy", "f1_macro", "roc_auc") else None
        units, is_cross_validated = test_set.units, test_set.is_cross_validated
        return confidence_interval(
            name, of_model[name], weights, units, classes, is_cross_validated
        )

    with _ONE_AT_A_TIME:
        scores = Scores(
            n_rows=len(y),
            metrics={name: float(function(weights)) for name, function in of_model.items()},
            baseline={name: float(function(weights)) for name, function in of_baseline.items()},
            metric=metric,
            interval=interval(metric) if metric in of_model else [],
            trivial=trivial,
        )
        if rule:
            scores.accuracy_interval = (
                scores.interval if metric == "accuracy" else interval("accuracy")
            )
            scores.labels = test_set.labels
            confusion = np.zeros((len(test_set.labels), len(test_set.labels)), dtype=int)
            np.add.at(confusion, (y, predictions.values), 1)
            scores.confusion = confusion.tolist()
    return scores


def differ(scores: Scores, other: Scores) -> bool:
    """Return whether the headline metric, or the ranking of the rows, differs enough to matter."""
    for name in {scores.metric, "roc_auc"} & scores.metrics.keys() & other.metrics.keys():
        unit = scores.baseline[name] if name in LESS_IS_BETTER else 1
        if abs(scores.metrics[name] - other.metrics[name]) > MIN_DIFFERENCE * unit:
            return True
    return False


def is_clearly_worse(scores: Scores, other: Scores) -> bool:
    """Return whether the headline of `other` lies beyond the better end of this one's interval."""
    if not (scores.interval and other.interval):
        return False
    value = other.metrics[other.metric]
    return (
        value < scores.interval[0]
        if scores.metric in LESS_IS_BETTER
        else value > scores.interval[1]
    )


def plain_score(test_set: TestSet, predicted: np.ndarray) -> float:
    """Return the accuracy, or for a quantity R², alone."""
    known = test_set.known()
    metric = metrics.accuracy_score if test_set.labels else metrics.r2_score
    with _ONE_AT_A_TIME:
        return float(
            metric(test_set.y[known], predicted[known], sample_weight=test_set[known].weights)
        )


def _constant(like: Predictions, trivial: float, y: np.ndarray, weights: np.ndarray) -> Predictions:
    """The baseline's predictions. Its probabilities are the classes' shares of the scored rows."""
    values = np.full_like(like.values, trivial)
    if like.probabilities is None:
        return Predictions(values, np.zeros(len(y)))
    n_classes = like.probabilities.shape[1]
    totals = np.bincount(y, weights, n_classes)[:n_classes] + np.finfo(float).tiny
    return Predictions(values, np.zeros(len(y)), np.tile(totals / totals.sum(), (len(y), 1)))


def _weighted(function: Any, *arrays: np.ndarray, **settings: Any) -> Metric:
    return lambda weights: function(*arrays, sample_weight=weights, **settings)


def _regression_metrics(y: np.ndarray, predictions: Predictions) -> dict[str, Metric]:
    of = partial(_weighted, y_true=y, y_pred=predictions.values)
    found = {"r2": of(metrics.r2_score)} if np.ptp(y) > 0 else {}
    return found | {
        "rmse": of(metrics.root_mean_squared_error),
        "mae": of(metrics.mean_absolute_error),
    }


def _classification_metrics(
    y: np.ndarray, predictions: Predictions, rule: Any
) -> dict[str, Metric]:
    predicted = predictions.values
    present = np.unique(y)
    mean_over = partial(_weighted, y_true=y, y_pred=predicted, average="macro", zero_division=0)
    sought = present if rule.positive is None else [rule.positive]
    # A label that training never saw has the usual cost of 1.
    costs = np.append(rule.costs, 1.0)[y.clip(max=len(rule.costs))] * (y != predicted)
    found = {
        "accuracy": lambda weights: np.average(y == predicted, weights=weights),
        "balanced_accuracy": mean_over(metrics.recall_score, labels=present),
        "f1_macro": mean_over(metrics.f1_score),
        "precision": mean_over(metrics.precision_score, labels=sought),
        "recall": mean_over(metrics.recall_score, labels=sought),
    }
    if rule.positive is not None and present.tolist() == [0, 1]:
        ranked = partial(_weighted, y_true=y == rule.positive, y_score=predictions.scores)
        found["roc_auc"] = ranked(metrics.roc_auc_score)
        found["average_precision"] = ranked(metrics.average_precision_score)
    if predictions.probabilities is not None and present[-1] < len(rule.costs):
        classes = np.arange(len(rule.costs))
        found["log_loss"] = _weighted(
            metrics.log_loss, y, predictions.probabilities, labels=classes
        )
    return found | {"cost": lambda weights: np.average(costs, weights=weights)}
