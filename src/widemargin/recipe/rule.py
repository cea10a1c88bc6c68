"""The one rule by which decision values become labels.

A mistake on a row of class i costs costs[i], so the cheapest label is the class with the largest
costs[i] · P(i) (Elkan, 2001). Each pair's intercept is moved until its decision value is zero where
its two classes are level in that sense. From then on the estimator's own sign or vote is the rule,
and whatever predicts, explains, draws or exports the estimator follows it with no further step.
"""

from typing import Any

import numpy as np

from widemargin.estimators.pairs import class_pairs
from widemargin.messages import option
from widemargin.recipe.calibration import Calibration
from widemargin.records import Record
from widemargin.tables import Label, Target, as_cells, listed

# A class whose mistakes cost nothing gets this share of the largest cost, to have a logarithm.
LEAST_COST = 1e-9
# Labels that say by themselves which class is looked for. Each sorts after its opposite.
_AFFIRMATIVE = ("1", "1.0", "true", "yes", "y", "positive", "pos")


class DecisionRule(Record):
    """How a classifier decides.

    Attributes
    ----------
    costs : list of float
        What a mistake costs on a row of each class.
    positive : int or None
        With two classes, the position of the one that is looked for.
    threshold : float or None
        With two classes, the probability of the positive one from which a row gets its label.
    most_probable : bool
        Whether the label is the most probable class rather than the estimator's own, as it is in
        models with probabilities from files of format 1.
    """

    costs: list[float]
    positive: int | None = None
    threshold: float | None = None
    most_probable: bool = False

    def __post_init__(self) -> None:
        if len(self.costs) < 2 or not all(0 < cost < np.inf for cost in self.costs):
            raise ValueError("There must be a positive cost for each class.")
        if self.positive not in ((0, 1) if len(self.costs) == 2 else (None,)):
            raise ValueError("The positive class must be one of two.")
        if self.threshold is not None and (self.positive is None or not 0 < self.threshold < 1):
            raise ValueError("The threshold must be a probability of one of two classes.")

    @classmethod
    def of(cls, costs: np.ndarray, positive: int | None, threshold: float | None) -> "DecisionRule":
        """The rule of least cost, unless a `threshold` is given."""
        if positive is not None and threshold is None:
            threshold = costs[1 - positive] / costs.sum()
        return cls(costs.tolist(), positive, None if threshold is None else float(threshold))

    @property
    def stakes(self) -> np.ndarray:
        """The label is the class whose probability, times its stake, is the largest."""
        if self.threshold is None:
            return np.array(self.costs)
        return np.where(np.arange(2) == self.positive, 1 - self.threshold, self.threshold)

    def install(self, estimator: Any, calibration: Calibration) -> None:
        """Move a newly fitted classifier's intercepts to this rule, and give it its sigmoids."""
        first, second = estimator.classes_[class_pairs(len(estimator.classes_))]
        log_stakes = np.log(self.stakes)
        leads = (calibration.biases + log_stakes) / calibration.slope
        toward_first = -1 if len(first) == 1 else 1
        estimator.expansion_.intercept[:] += toward_first * (leads[first] - leads[second])
        # In LIBSVM's terms, the first class of a pair has the probability 1 / (1 + exp(A f + B)).
        estimator.probA_ = np.full(len(first), -calibration.slope)
        estimator.probB_ = log_stakes[first] - log_stakes[second]
        estimator.set_params(probability=True)

    def agreeing(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The probabilities, such that the rule applied to them gives `labels`.

        Among three classes or more, the winner of a close vote can be second once the pairs'
        probabilities are coupled. The two leaders then exchange places.
        """
        weighted = put_first(probabilities * self.stakes, labels) / self.stakes
        return weighted / weighted.sum(axis=1, keepdims=True)


def put_first(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Exchange each row's largest score with that of its label, in place."""
    rows, leaders = np.arange(len(scores)), scores.argmax(axis=1)
    scores[rows, leaders], scores[rows, labels] = scores[rows, labels], scores[rows, leaders]
    return scores


def balanced_costs(totals: np.ndarray) -> np.ndarray:
    """The costs under which classes with these total weights count equally."""
    mean = totals.sum() / np.count_nonzero(totals)
    return mean / np.where(totals > 0, totals, mean)


def given_costs(class_weight: dict[Any, float], target: Target) -> np.ndarray:
    """The caller's class weights, by the position of each class."""
    costs = np.ones(len(target.classes))
    for label, weight in class_weight.items():
        costs[_position(label, target, "class_weight")] = weight
    if np.count_nonzero(costs) < 2:
        raise ValueError(f"{option('class_weight')} must be positive for two classes or more.")
    return costs.clip(min=LEAST_COST * costs.max())


def positive_class(asked: Label | None, target: Target, y: np.ndarray) -> int | None:
    """Of two classes, the one asked for, or else one called "yes" or the like, or the rarer."""
    if len(target.classes) != 2:
        return None
    if asked is not None:
        return _position(asked, target, "positive")
    if str(target.classes[1]).casefold() in _AFFIRMATIVE:
        return 1
    return int(2 * np.count_nonzero(y) <= len(y))


def _position(label: Any, target: Target, name: str) -> int:
    (position,), _ = target.read(as_cells([label], name))
    if not position < len(target.classes):
        raise ValueError(
            f"{option(name)} names {label!r}, but the classes are {listed(target.classes)}."
        )
    return int(position)
