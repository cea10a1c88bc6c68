"""How good predictions are, beside those of a model that has learned nothing."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from widemargin.recipe.rule import DecisionRule
from widemargin.recipe.uncertainty import jackknife_interval, wilson_interval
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
# The values that a headline metric can take, where those are not 0 to 1.
_RANGES = {"r2": (-np.inf, 1.0)} | dict.fromkeys(("rmse", "mae", "cost"), (0.0, np.inf))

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

    def at(self, rows: np.ndarray) -> "Predictions":
        """Those of some of the rows."""
        return Predictions(*(None if part is None else part[rows] for part in self))  # type: ignore[arg-type]

    @classmethod
    def joined(cls, batches: list["Predictions"]) -> "Predictions":
        """Those of consecutive batches, as one."""
        parts = zip(*batches, strict=True)
        return cls(*(None if part[0] is None else np.concatenate(part) for part in parts))  # type: ignore[arg-type]


@dataclass
class Truth:
    """What is known of the rows that are scored.

    Attributes
    ----------
    values : ndarray of shape (n_rows,)
        Quantities, or positions among `labels`. NaN for a row without a target.
    labels : list
        The classes, then any labels that only these rows have. Empty for regression.
    weights, groups : ndarray of shape (n_rows,) or None
        How much each row counts, and a number that rows share if they are not independent.
    """

    values: np.ndarray
    labels: list[Label]
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    def known(self) -> np.ndarray:
        """The positions of the rows that count."""
        counts = True if self.weights is None else self.weights > 0
        known = np.flatnonzero(~np.isnan(self.values) & counts)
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
    """

    n_rows: int
    metrics: dict[str, float]
    baseline: dict[str, float]
    labels: list[Label] = []  # noqa: RUF012
    confusion: list[list[int]] = []  # noqa: RUF012
    accuracy_interval: list[float] = []  # noqa: RUF012
    metric: str = ""
    interval: list[float] = []  # noqa: RUF012


def measure(
    truth: Truth, predictions: Predictions, rule: DecisionRule | None, trivial: float, metric: str
) -> Scores:
    """Score `predictions`. `trivial` is the baseline's one prediction, `metric` the headline."""
    known = truth.known()
    y = truth.values[known] if rule is None else truth.values[known].astype(int)
    weights = np.ones(len(y)) if truth.weights is None else truth.weights[known]
    groups = np.arange(len(y)) if truth.groups is None else truth.groups[known]
    predictions = predictions.at(known)
    of_model, of_baseline = (
        _regression_metrics(y, each) if rule is None else _classification_metrics(y, each, rule)
        for each in (predictions, _constant(predictions, trivial, y, weights))
    )
    with _ONE_AT_A_TIME:
        scores = Scores(
            n_rows=len(y),
            metrics={name: float(function(weights)) for name, function in of_model.items()},
            baseline={name: float(function(weights)) for name, function in of_baseline.items()},
            metric=metric,
        )
        strata = np.zeros(len(y), int) if rule is None else y

        def interval(name: str) -> list[float]:
            independent = truth.weights is None and len(np.unique(groups)) == len(y)
            if name == "accuracy" and independent:
                return wilson_interval(scores.metrics[name], len(y))
            return jackknife_interval(of_model[name], weights, groups, strata, _RANGES.get(name))

        if metric in of_model:
            scores.interval = interval(metric)
        if rule is not None:
            is_headline = metric == "accuracy"
            scores.accuracy_interval = scores.interval if is_headline else interval("accuracy")
            scores.labels = truth.labels
            confusion = np.zeros((len(truth.labels), len(truth.labels)), dtype=int)
            np.add.at(confusion, (y, predictions.values), 1)
            scores.confusion = confusion.tolist()
    return scores


def count_alarms(truth: Truth, predictions: Predictions, asked: float) -> Scores:
    """The share of the rows that an anomaly model rejects, beside the share that was `asked`."""
    is_alarm = predictions.values < 0
    weights = np.ones(len(is_alarm)) if truth.weights is None else truth.weights
    groups = np.arange(len(is_alarm)) if truth.groups is None else truth.groups

    def rate(weights: np.ndarray) -> float:
        return float(np.average(is_alarm, weights=weights))

    return Scores(
        n_rows=len(is_alarm),
        metrics={"alarm_rate": rate(weights)},
        baseline={"alarm_rate": asked},
        metric="alarm_rate",
        interval=jackknife_interval(rate, weights, groups, np.zeros(len(groups)), None),
    )


def plain_score(truth: Truth, predicted: np.ndarray) -> float:
    """The accuracy, or for a quantity R², alone."""
    known = truth.known()
    weights = None if truth.weights is None else truth.weights[known]
    metric = metrics.accuracy_score if truth.labels else metrics.r2_score
    with _ONE_AT_A_TIME:
        return float(metric(truth.values[known], predicted[known], sample_weight=weights))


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
    y: np.ndarray, predictions: Predictions, rule: DecisionRule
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
