"""The scikit-learn estimators that take a raw table, one for each task."""

from typing import Any, Self

import numpy as np
from scipy.special import bdtrc
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from widemargin.estimators import pairs
from widemargin.messages import warn
from widemargin.recipe.dataset import read_weights
from widemargin.recipe.decision import put_first
from widemargin.recipe.model import PreparedModel
from widemargin.recipe.options import AnomalyOptions, ClassifierOptions, RegressorOptions
from widemargin.recipe.scores import TestSet, plain_score
from widemargin.tables import Task, UnfamiliarInputWarning, as_labelled

# Up to this fraction of ordinary rows are unfamiliar. A warning takes significantly more, or any
# long table would get one.
USUALLY_UNFAMILIAR = 0.02
SIGNIFICANCE = 0.05


def _wants_probabilities(model: "AutoSVC") -> bool:
    if not model.probability and model.threshold is None:
        raise AttributeError("predict_proba needs a model with probability=True.")
    return True


class _Supervised(PreparedModel):
    """A model with a target. Its score reads labels as training did, unlike scikit-learn's."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, or for regression R², as scikit-learn's estimators give it."""
        data, labels = as_labelled(X, y)
        values, classes = self.target.read(labels)
        test_set = TestSet(values, classes, read_weights(data, sample_weight))
        return plain_score(test_set, self._state.predict(self.transform(data)))


class AutoSVC(ClassifierMixin, _Supervised, ClassifierOptions):
    """Support vector classifier with automatic preprocessing and tuning.

    Parameters that are not listed here are those of `widemargin.train`.

    Parameters
    ----------
    class_weight : "auto", "balanced", dict or None, default="auto"
        What a mistake costs on a row of each class. The search and the labels aim at the least
        cost. "balanced" makes the classes count equally, and "auto" does so if one dominates.
    probability : bool, default=False
        Whether to offer `predict_proba`. It changes no label.
    positive : label, optional
        Of two classes, the one that is looked for. By default 1, True or "yes", or else the rarer.
    threshold : float, optional
        The probability of the positive class from which a row gets its label. By default the
        costs set it. Giving it turns `probability` on.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels as the training data spells them.
    positive_, threshold_ : label and float, or None for three classes or more
        The positive class, and its probability at the boundary.
    summary : Summary
        What training decided, and the scores on held-out rows.
    """

    task = "classification"
    score = _Supervised.score

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.target.classes)

    @property
    def positive_(self) -> Any:
        return None if self.rule.positive is None else self.target.classes[self.rule.positive]

    @property
    def threshold_(self) -> float | None:
        return self.rule.threshold

    def decision_function(self, X: Any) -> np.ndarray:
        """The values whose sign, or whose largest, gives the label.

        With two classes the shape is (n_rows,), and a value is positive for ``classes_[1]``. With
        more, it is (n_rows, n_classes).
        """
        features, state = self.transform(X), self._state
        values, known = state.expansion(features), self.estimator.classes_
        if len(self.target.classes) == 2:
            return values[:, 0]
        # A class that no training row had loses every vote.
        scores = np.full((len(values), len(self.target.classes)), -1.0)
        scores[:, known] = pairs.class_scores(
            pairs.first_class_sign(len(known)) * values.T, len(known)
        )
        return put_first(scores, self.rule.decide(values.T, known, False).values)

    @available_if(_wants_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, of shape (n_rows, n_classes), whatever the costs are."""
        probabilities = self.assess(self.transform(X), probabilities=True).probabilities
        if probabilities is None:
            raise ValueError("This model was fitted with probability=False. Fit it again.")
        return probabilities


class AutoSVR(RegressorMixin, _Supervised, RegressorOptions):
    """Support vector regression with automatic preprocessing, tuning and prediction intervals.

    Parameters that are not listed here are those of `widemargin.train`.

    Parameters
    ----------
    epsilon : float, optional
        The error that costs nothing, in the units of `y`. It is tuned whenever C or gamma is.

    Attributes
    ----------
    summary : Summary
        What training decided, and the scores on held-out rows.
    """

    task = "regression"
    score = _Supervised.score

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """For each row, a range that holds the true value in a share `level` of such rows.

        The ranges are conformal, from out-of-fold errors, and wider where the model errs more. They
        hold for rows like those of training, so any other row causes an `UnfamiliarInputWarning`.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper end.
        """
        features = self.transform(X)
        intervals = self.intervals(features, self._state.predict(features), level)
        rows = np.flatnonzero(self.check_input and self._is_unfamiliar(features))
        if len(rows) and bdtrc(len(rows) - 1, len(intervals), USUALLY_UNFAMILIAR) < SIGNIFICANCE:
            warn(
                f"{len(rows):,} of {len(intervals):,} rows, such as row {rows[0] + 1}, are unlike "
                "the training rows, so their intervals may not hold. is_unfamiliar finds them.",
                UnfamiliarInputWarning,
                stacklevel=2,
            )
        return intervals


class AutoOneClassSVM(OutlierMixin, PreparedModel, AnomalyOptions):
    """One-class SVM for anomaly detection in a raw table, with a chosen rate of false alarms.

    `predict` gives 1 for a normal row and -1 for an alarm, as in scikit-learn.

    Parameters that are not listed here are those of `widemargin.train`.

    Parameters
    ----------
    false_alarms : float, default=0.01
        The share of new normal rows that will raise an alarm.
    gamma : float, optional
        Of the RBF kernel, for the scaled data. By default the distances between rows set it.

    Attributes
    ----------
    offset_ : float
        ``score_samples`` less ``decision_function``: the logarithm of the threshold.
    summary : Summary
        What training decided, and the share of alarms among held-out rows.
    """

    task = "anomaly"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **arguments: Any) -> Self:
        """Learn what is normal from `X`. `y` is ignored, unless it names a column to drop."""
        return super().fit(X, y, sample_weight, **arguments)

    @property
    def offset_(self) -> float:
        return float(np.log(self._state.alarm_threshold or 1))

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each row, negative for an alarm, that keeps falling however far out it is."""
        return np.asarray(self.assess(self.transform(X), probabilities=False).scores)

    def score_samples(self, X: Any) -> np.ndarray:
        """The logarithm of each row's weighted similarity to the support vectors."""
        return self.decision_function(X) + self.offset_


ESTIMATORS: dict[Task, type[PreparedModel]] = {
    kind.task: kind for kind in (AutoSVC, AutoSVR, AutoOneClassSVM)
}
