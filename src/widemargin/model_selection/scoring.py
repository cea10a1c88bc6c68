"""Score one candidate on one fold, with any scorer that scikit-learn accepts.

Scorers want an estimator. They get a stand-in that answers from the decision values at hand, and
fits the real model only if asked for anything else, such as probabilities. The usual metrics skip
even that, because scikit-learn's input checks take longer than the solve itself.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from widemargin.engines import on_host
from widemargin.estimators import pairs
from widemargin.estimators.validation import class_weights
from widemargin.model_selection.log_loss import Contests, LogLoss
from widemargin.rules import InvalidParameterError

# A metric takes the truth, the predictions and the weights.
Metric = Callable[[np.ndarray, np.ndarray, np.ndarray], float]


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float((values * weights).sum() / weights.sum())


def _balanced_accuracy(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    totals, right = np.bincount(truth, weights), np.bincount(truth, weights * (truth == predicted))
    return float(np.mean(right[totals > 0] / totals[totals > 0]))


def _r2(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    if len(truth) < 2:
        return np.nan
    error = _mean((truth - predicted) ** 2, weights)
    variance = _mean((truth - _mean(truth, weights)) ** 2, weights)
    return 1 - error / variance if variance else float(error == 0)


_CLASSIFYING: dict[str | None, Metric] = {
    "accuracy": lambda y, f, w: _mean(y == f, w),
    "balanced_accuracy": _balanced_accuracy,
}
_REGRESSING: dict[str | None, Metric] = {
    "r2": _r2,
    "neg_mean_absolute_error": lambda y, f, w: -_mean(np.abs(y - f), w),
    "neg_mean_squared_error": lambda y, f, w: -_mean((y - f) ** 2, w),
    "neg_root_mean_squared_error": lambda y, f, w: -(_mean((y - f) ** 2, w) ** 0.5),
}
_CLASSIFYING[None], _REGRESSING[None] = _CLASSIFYING["accuracy"], _r2


class Answers:
    """What one candidate's model says of some rows. Each part is computed when first needed."""

    def __init__(
        self,
        predicted: Callable[[], np.ndarray],
        decisions: Callable[[], np.ndarray],
        refit: Callable[[], Any],
    ) -> None:
        self._predicted, self._decisions, self._refit = predicted, decisions, refit
        self._contests: dict[bytes, Contests] = {}

    @cached_property
    def predicted(self) -> np.ndarray:
        """Values, or positions among the classes."""
        return self._predicted()

    @cached_property
    def decisions(self) -> np.ndarray:
        """Of shape (pairs, rows)."""
        return self._decisions()

    @cached_property
    def model(self) -> Any:
        return self._refit()

    def contests(self, y: np.ndarray, weights: np.ndarray, n_classes: int) -> Contests | None:
        """The decisions, ready to be calibrated once for all scores; None if no row has weight."""
        key = weights.tobytes()
        if weights.any() and key not in self._contests:
            self._contests[key] = Contests(self.decisions.T, y, weights, n_classes)
        return self._contests.get(key)


class _StandIn:
    def __init__(self, template: Any, answers: Answers, X: Any, classes: np.ndarray | None) -> None:
        self._template, self._answers, self._X, self._classes = template, answers, X, classes
        if classes is not None:
            self.classes_ = classes
            self.decision_function = self._decision_function

    def __sklearn_tags__(self) -> Any:
        return self._template.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        if not name.endswith("_") or name.startswith("_"):
            # Asking for what no model has must fail before it costs a fit.
            getattr(self._template, name)
        return getattr(self._answers.model, name)

    def predict(self, X: Any) -> np.ndarray:
        if X is not self._X:
            return self._answers.model.predict(X)
        predicted = self._answers.predicted
        return predicted if self._classes is None else self._classes[predicted]

    def _decision_function(self, X: Any) -> np.ndarray:
        if X is not self._X:
            return self._answers.model.decision_function(X)
        decisions, n_classes = self._answers.decisions, len(self.classes_)
        return decisions[0] if n_classes == 2 else pairs.class_scores(decisions, n_classes)

    # Scorers tell the methods apart by name.
    _decision_function.__name__ = "decision_function"


class HostAnswers:
    """A model whose answers come back from a cluster or a device, since scorers need NumPy."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __sklearn_tags__(self) -> Any:
        return self._model.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._model, name)
        if not name.startswith(("predict", "decision_function")) or not callable(found):
            return found
        return wraps(found)(lambda X: on_host(found(X)))


class Scoring:
    """One or several named scorers, and the position of the one that decides.

    `refit` is the search's, and `weighted` says whether there will be sample weights. With
    `smooth`, a classifier's default score is only reported, and the log loss decides.
    """

    def __init__(
        self, scoring: Any, template: Any, refit: Any, *, weighted: bool, smooth: bool
    ) -> None:
        if isinstance(scoring, list | tuple | set):
            scoring = {
                name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)
            }
        several = isinstance(scoring, Mapping)
        given = dict(scoring) if several else {"score": scoring}
        if not given:
            raise ValueError("scoring must name at least one metric.")
        self.reported = self.decider = _refit_position(refit, list(given), several)
        if not isinstance(refit, str) and "score" in given:
            self.reported = list(given).index("score")
        if smooth and scoring is None and is_classifier(template):
            given["neg_calibrated_log_loss"] = LogLoss()
            self.decider = 1
        quick = _CLASSIFYING if is_classifier(template) else _REGRESSING
        self.template = template
        self.names = list(given)
        self.scorers = {name: check_scoring(template, one) for name, one in given.items()}
        self.weighted = {
            name: weighted and (one is None or _takes_weights(self.scorers[name]))
            for name, one in given.items()
        }
        self.quick = {
            name: one for name, one in given.items() if not callable(one) and one in quick
        }

    def __call__(
        self,
        answers: Answers,
        X: Callable[[], Any],
        targets: np.ndarray,
        weights: np.ndarray | None,
        classes: np.ndarray | None,
    ) -> list[float]:
        """Return each metric. The targets of a classifier are positions among `classes`."""
        scores = []
        quick = _REGRESSING if classes is None else _CLASSIFYING
        for name, scorer in self.scorers.items():
            own_weights = weights if self.weighted[name] else None
            counts = np.ones(len(targets)) if own_weights is None else own_weights
            if isinstance(scorer, LogLoss) and classes is not None:
                option = scorer.costs or self.template.class_weight
                costs = class_weights(option, classes, targets, counts)
                contests = answers.contests(targets, counts * costs[targets], len(classes))
                scores.append(scorer(contests) if contests else np.nan)
            elif name in self.quick:
                scores.append(quick[self.quick[name]](targets, answers.predicted, counts))
            else:
                rows = X()
                y = targets if classes is None else classes[targets]
                extra = {} if own_weights is None else {"sample_weight": own_weights}
                stand_in = _StandIn(self.template, answers, rows, classes)
                scores.append(float(scorer(stand_in, rows, y, **extra)))
        return scores


def _refit_position(refit: Any, names: list[str], several: bool) -> int:
    """Return the position among `names` of the score that `refit` asks for."""
    if isinstance(refit, bool | np.bool_) and not (several and refit):
        return 0
    if not isinstance(refit, str) or refit not in names:
        allowed = f"False or one of {names}" if several else "True or False"
        raise InvalidParameterError(f"The 'refit' parameter must be {allowed}. Got {refit!r}.")
    return names.index(refit)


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
