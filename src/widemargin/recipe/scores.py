"""How good predictions are, beside those of a model that has learned nothing."""

import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest
from sklearn import metrics

from widemargin.recipe.target import Label, Task

# Each metric that a search can aim at, and scikit-learn's name for its scorer.
METRICS: dict[Task, dict[str, str]] = {
    "classification": {
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced_accuracy",
        "f1_macro": "f1_macro",
        "roc_auc": "roc_auc",
    },
    "regression": {
        "r2": "r2",
        "rmse": "neg_root_mean_squared_error",
        "mae": "neg_mean_absolute_error",
    },
}


class Predictions(NamedTuple):
    """For each row, a quantity or a class's position; with two classes, also the decision value."""

    values: np.ndarray
    strength: np.ndarray | None = None


@dataclass
class Scores:
    """The scores of a model on labelled rows.

    Attributes
    ----------
    n_rows : int
    metrics, baseline : dict of float
        Each metric that is defined on these rows, for the model and for always predicting the
        training rows' commonest class or mean.
    labels : list
        The classes, then any labels that only these rows have. Empty for regression.
    confusion : list of list of int
        How many rows of each true label (outer) got each predicted label (inner).
    accuracy_interval : list of float
        The 95% Wilson interval of the accuracy. Empty for regression.
    """

    n_rows: int
    metrics: dict[str, float]
    baseline: dict[str, float]
    labels: list[Label] = field(default_factory=list)
    confusion: list[list[int]] = field(default_factory=list)
    accuracy_interval: list[float] = field(default_factory=list)

    @classmethod
    def measure(
        cls, truth: np.ndarray, predictions: Predictions, trivial: float, labels: list[Label]
    ) -> "Scores":
        """Score the rows whose `truth` is not NaN. `trivial` is the baseline's one prediction."""
        known = ~np.isnan(truth)
        if not known.any():
            raise ValueError("No row has a value for the target, so there is nothing to score.")
        truth = truth[known]
        values = predictions.values[known]
        constant = np.full(len(truth), trivial)
        if not labels:
            return cls(len(truth), _errors(truth, values), _errors(truth, constant))
        strength = None if predictions.strength is None else predictions.strength[known]
        confusion = np.zeros((len(labels), len(labels)), dtype=int)
        np.add.at(confusion, (truth.astype(int), values.astype(int)), 1)
        interval = binomtest(int(confusion.trace()), len(truth)).proportion_ci(method="wilson")
        return cls(
            len(truth),
            _hits(truth, values, strength),
            _hits(truth, constant, None if strength is None else constant),
            labels,
            confusion.tolist(),
            [float(interval.low), float(interval.high)],
        )


def _errors(truth: np.ndarray, values: np.ndarray) -> dict[str, float]:
    found = {"r2": float(metrics.r2_score(truth, values))} if np.ptp(truth) > 0 else {}
    found["rmse"] = float(metrics.root_mean_squared_error(truth, values))
    found["mae"] = float(metrics.mean_absolute_error(truth, values))
    return found


def _hits(truth: np.ndarray, values: np.ndarray, strength: np.ndarray | None) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of absent classes.
        found = {
            "accuracy": float(np.mean(truth == values)),
            "balanced_accuracy": float(metrics.balanced_accuracy_score(truth, values)),
            "f1_macro": float(metrics.f1_score(truth, values, average="macro")),
        }
    if strength is not None and set(np.unique(truth)) == {0, 1}:
        found["roc_auc"] = float(metrics.roc_auc_score(truth, strength))
    return found
