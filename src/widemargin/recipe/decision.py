"""The decision rule: from an SVM's decision values to probabilities and labels.

With f the decision value of class i against class j, and w the class weights of the fit, the
calibration is Platt's (1999), fitted to out-of-fold values:

    log P(i) / P(j) = slope · f + bias[i] − bias[j],    bias = shift − log w.

The margin gives every pair's f the same scale, so the pairs share one slope, and small classes
borrow it from the rest. With no shifts, the SVM's own boundary is where w[i] P(i) = w[j] P(j), as
theory says (Lin, Lee and Wahba, 2002). Shifts are kept only if the rows clearly ask for them.

A mistake on a row of class i costs costs[i], so the cheaper of two labels is that with the larger
costs[i] · P(i) (Elkan, 2001). The rule adds a constant to each pair's decision value that makes it
zero where its two classes are level in that sense. The SVM itself is left as it was fitted.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import field

from widemargin.estimators import pairs
from widemargin.expansion import Expansion
from widemargin.messages import option
from widemargin.model_selection.evaluation import OutOfFold
from widemargin.model_selection.log_loss import PairwiseMargins, margins_of
from widemargin.recipe.scores import Predictions
from widemargin.records import Record
from widemargin.tables import Label, Target, as_cells, listed

# A model with no signal still gets a slope, over its values' spread, so that they keep their order.
MIN_SLOPE = 1e-3
# Chance alone lowers the log loss of a pair's rows by a half for each free shift. This is more than
# chance gives nineteen times in twenty.
MIN_GAIN_PER_SHIFT = 2.0
# A class whose mistakes cost nothing gets this fraction of the largest cost, to have a logarithm.
MIN_COST = 1e-9
# Labels that say by themselves which class is looked for. Each sorts after its opposite.
_AFFIRMATIVE = ("1", "1.0", "true", "yes", "y", "positive", "pos")


@dataclass(frozen=True)
class Calibration:
    """The slope and each class's bias, as in the module's formula."""

    slope: float
    biases: np.ndarray

    @classmethod
    def fit(
        cls,
        found: OutOfFold | None,
        y: np.ndarray,
        weights: np.ndarray,
        class_weights: np.ndarray,
        may_shift: bool,
    ) -> "Calibration":
        """Fit by maximum likelihood. Without out-of-fold values, the SVM's own scale is kept.

        `y` and `weights` are those of the rows that were split into folds, and `may_shift` says
        whether the boundary may leave the SVM's own.
        """
        biases = -np.log(class_weights)
        if found is None:
            return cls(1.0, biases)
        known, codes = np.unique(y, return_inverse=True)
        # A row that was validated in several repeats is still one row.
        weights = (
            weights[found.rows] / weights[found.rows].mean() / np.bincount(found.rows)[found.rows]
        )
        codes = codes[found.rows]
        margins = PairwiseMargins(margins_of(found.values, codes, len(known)), codes, weights)
        unshifted_loss, slope, biases[known] = margins.fit(False, biases[known])
        if may_shift:
            loss, shifted_slope, shifted = margins.fit(True)
            # The losses count the mean row as 1.
            if (unshifted_loss - loss) * weights.mean() > MIN_GAIN_PER_SHIFT * (len(known) - 1):
                slope, biases[known] = shifted_slope, shifted
        spread = float(found.values.std(axis=0).mean()) or 1.0
        return cls(max(slope, MIN_SLOPE / spread), biases)


class DecisionRule(Record):
    """How a classifier's decision values become labels and probabilities.

    Attributes
    ----------
    costs : list of float
        What a mistake costs on a row of each class.
    positive : int or None
        With two classes, the position of the one that is looked for.
    threshold : float or None
        With two classes, the probability of the positive one from which a row gets its label.
    shifts : ndarray of shape (n_pairs,)
        What is added to each of the SVM's decision values. Without calibration, it is empty.
    slopes, offsets : ndarray of shape (n_pairs,)
        LIBSVM's A and B for the shifted values, or likewise empty.
    most_probable : bool
        Whether the label is the most probable class, as in some models of file format 1.
    label_first : bool
        Whether the leading class exchanges its probability with the label's, as in format 2.
    """

    costs: list[float]
    positive: int | None = None
    threshold: float | None = None
    shifts: np.ndarray = field(default_factory=lambda: np.empty(0))
    slopes: np.ndarray = field(default_factory=lambda: np.empty(0))
    offsets: np.ndarray = field(default_factory=lambda: np.empty(0))
    most_probable: bool = False
    label_first: bool = False

    def __post_init__(self) -> None:
        if len(self.costs) < 2 or not all(0 < cost < np.inf for cost in self.costs):
            raise ValueError("There must be a positive cost for each class.")
        if self.positive not in ((0, 1) if len(self.costs) == 2 else (None,)):
            raise ValueError("The positive class must be one of two.")
        if self.threshold is not None and (self.positive is None or not 0 < self.threshold < 1):
            raise ValueError("The threshold must be a probability of one of two classes.")
        arrays = (self.shifts, self.slopes, self.offsets)
        if (
            any(each.shape != (self.shifts.size,) for each in arrays)
            or not np.isfinite(self.shifts).all()
        ):
            raise ValueError("The decision rule must have three numbers for each pair of classes.")

    @classmethod
    def of(
        cls,
        costs: np.ndarray,
        positive: int | None,
        threshold: float | None,
        calibration: Calibration | None,
        known: np.ndarray,
    ) -> "DecisionRule":
        """Return the rule of least cost, or of a `threshold`, for an SVM of `known` classes."""
        if positive is not None and threshold is None:
            threshold = costs[1 - positive] / costs.sum()
        rule = cls(costs.tolist(), positive, None if threshold is None else float(threshold))
        if calibration is not None:
            first, second = known[pairs.class_pairs(len(known))]
            log_weights = np.log(rule.probability_weights)
            ahead = (calibration.biases + log_weights) / calibration.slope
            rule.shifts = pairs.first_class_sign(len(known)) * (ahead[first] - ahead[second])
            # In LIBSVM's terms, a pair's first class has the probability 1 / (1 + exp(A f + B)).
            rule.slopes = np.full(len(first), -calibration.slope)
            rule.offsets = log_weights[first] - log_weights[second]
        return rule

    @property
    def is_calibrated(self) -> bool:
        """Whether the classes have probabilities."""
        return len(self.slopes) > 0

    @property
    def probability_weights(self) -> np.ndarray:
        """Of two classes, the label is the one whose probability times its weight is the larger."""
        if self.threshold is None:
            return np.array(self.costs)
        return np.where(np.arange(2) == self.positive, 1 - self.threshold, self.threshold)

    def shifted(self, expansion: Expansion) -> Expansion:
        """Return the function whose sign, or whose vote, is the label."""
        if not self.is_calibrated:
            return expansion
        return replace(expansion, intercept=expansion.intercept + self.shifts)

    def decide(self, decisions: np.ndarray, known: np.ndarray, probabilities: bool) -> Predictions:
        """Return the predictions for shifted values of shape (n_pairs, n_rows)."""
        winners, found = pairs.vote(decisions, len(known)), None
        if self.is_calibrated and (probabilities or self.most_probable):
            coupled = pairs.probabilities(
                decisions, self.slopes, self.offsets, np.ones(len(known), bool)
            )
            winners = coupled.argmax(axis=1) if self.most_probable else winners
            found = np.zeros((len(winners), len(self.costs)))
            found[:, known] = coupled
            if self.label_first:
                weights = self.probability_weights
                found = put_first(found * weights, known[winners]) / weights
                found /= found.sum(axis=1, keepdims=True)
        return Predictions(
            known[winners], leads(decisions, winners, len(known), self.positive), found
        )


def leads(
    decisions: np.ndarray, winners: np.ndarray, n_classes: int, positive: int | None
) -> np.ndarray:
    """Return the decision value toward the positive class, or the winner's against its rival."""
    if positive is not None:
        return decisions[0] if positive == 1 else -decisions[0]
    return margins_of(decisions.T, winners, n_classes).min(axis=1)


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
    return costs.clip(min=MIN_COST * costs.max())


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
