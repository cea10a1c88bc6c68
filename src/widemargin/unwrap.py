"""Take a fitted model apart, so that the command, exports, explanations and plots see one form.

However a model is nested in searches, pipelines, transformed targets, frozen estimators and table
models, it predicts in three steps:

    rows --transformers--> features --expansion--> decision values --> labels or targets

`unwrap` returns those steps. A model that holds several SVMs becomes a weighted list of them.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from widemargin.engines import LocalData
from widemargin.estimators import pairs
from widemargin.estimators.validation import check_features
from widemargin.expansion import Expansion

# The label of the negative class in each member of a one-vs-rest classifier.
THE_REST = "the rest"
# A transformation of the target is taken to be linear if it is linear at these values.
PROBES = np.array([0.0, 1.0, -3.0, 0.3, 7.0])


class UnsupportedModelError(TypeError, ValueError):
    """A model does not hold what is needed. As a ValueError, a command reports it plainly."""


@dataclass(frozen=True, eq=False)
class Unwrapped:
    """A fitted model with one SVM, as the steps by which it predicts.

    Read the decision function, the labels and the sigmoids from here and not from `svm`: a wrapper
    may have shifted the intercepts, rescaled the target or renamed the classes.

    Attributes
    ----------
    transformers : tuple of transformers
        They turn the user's rows into features. None of them checks its input for drift, since
        explanations and plots ask about unusual rows on purpose.
    svm : estimator
        The fitted kernel machine, unchanged.
    expansion : Expansion
        The model's decision function on the features. For regression it is ``target_offset +
        target_scale * svm.predict``, which is the prediction unless `target_transformers` remain.
    classes : ndarray of shape (n_classes,) or None
        The user's label for each of the SVM's classes.
    support : ndarray of shape (n_centres,)
        The position of each centre in the user's training data.
    sigmoids : tuple of two ndarrays of shape (n_pairs,), or None
        LIBSVM's A and B for the outputs of `expansion`, if the model has probabilities.
    target_offset, target_scale : float
    target_transformers : tuple of transformers
        Those that `expansion` could not absorb, such as a logarithm. Their `inverse_transform`
        methods, in order, give the prediction.
    feature_sources : list or None
        The input column that each feature comes from, if the model records that.
    table_model : estimator or None
        The result of `widemargin.train` that the SVM was found in.
    most_probable : bool
        Whether the label is the most probable class, and not the winner of the votes.
    probability_weights : ndarray of shape (n_classes,) or None
        The weights under which a table model of file format 2 makes its probabilities agree with
        its label.
    """

    transformers: tuple[Any, ...]
    svm: Any
    expansion: Expansion
    classes: np.ndarray | None
    support: np.ndarray
    sigmoids: tuple[np.ndarray, np.ndarray] | None = None
    target_offset: float = 0.0
    target_scale: float = 1.0
    target_transformers: tuple[Any, ...] = ()
    feature_sources: list[Any] | None = None
    table_model: Any = None
    most_probable: bool = False
    probability_weights: np.ndarray | None = None

    @property
    def first(self) -> Any:
        """The transformer, or else the SVM, that receives the user's rows."""
        return self.transformers[0] if self.transformers else self.svm

    @property
    def table_transformer(self) -> Any:
        """The `TableTransformer` that receives the user's rows, or None."""
        return self.first if hasattr(self.first, "schema_") else None

    @property
    def is_regression(self) -> bool:
        return is_regressor(self.svm)

    @property
    def label_order(self) -> np.ndarray:
        """The positions of the classes in the order that breaks tied votes: a LIBSVM file's own."""
        n_classes = 0 if self.classes is None else len(self.classes)
        return getattr(self.expansion, "label_order", np.arange(n_classes))

    @property
    def support_targets(self) -> np.ndarray | None:
        """The class or target of each centre, or None if the model does not know them."""
        if self.classes is not None:
            return np.repeat(self.classes, self.svm.n_support_)
        if not hasattr(self.svm, "support_targets_"):
            return None
        return self.target_offset + self.target_scale * self.svm.support_targets_

    def transform(self, X: Any) -> Any:
        """Return the validated features of the user's rows, in this process's memory."""
        for transformer in self.transformers:
            X = transformer.transform(X)
        data = check_features(self.svm, X, reset=False)
        return data.X if isinstance(data, LocalData) else data.take(np.arange(data.n_rows))

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's label or target, or 1 for an inlier and -1 for an outlier."""
        batches = self.expansion.batches(self.transform(X))
        return np.concatenate([self._predict_features(batch) for batch in batches])

    def _predict_features(self, features: Any) -> np.ndarray:
        if self.classes is not None:
            return self.classes[self.winners(self.expansion.evaluate(features)[0])]
        if not self.is_regression:
            return np.where(self.expansion.not_negative(features), 1, -1)
        return self.inverse_transform(self.expansion(features)[:, 0])

    def inverse_transform(self, values: np.ndarray) -> np.ndarray:
        """Return the predictions of a regression whose expansion has these values."""
        for transformer in self.target_transformers:
            values = np.ravel(transformer.inverse_transform(values[:, None]))
        return values

    def winners(self, decisions: np.ndarray) -> np.ndarray:
        """Return the position of each row's class, from decisions of shape (n_pairs, n_rows)."""
        order = self.label_order
        if self.most_probable and self.sigmoids:
            present = np.ones(len(order), bool)
            return pairs.probabilities(decisions, *self.sigmoids, present).argmax(axis=1)
        if self.svm.break_ties and len(order) > 2:
            return pairs.class_scores(decisions, len(order)).argmax(axis=1)
        sources, signs = pairs.reorder_pairs(order)
        return order[pairs.vote(decisions[sources] * signs[:, None], len(order))]

    def with_transformers(self, *transformers: Any) -> Unwrapped:
        """Return the model with other transformers. With none, it takes the features as input."""
        return replace(self, transformers=transformers, svm=_without_names(self.svm))

    def for_arrays(self) -> Unwrapped:
        """Return the model such that it takes an array even if it was fitted on a data frame."""
        return self.with_transformers(*map(_without_names, self.transformers))

    def with_target_scaling(self, offset: float, scale: float) -> Unwrapped:
        """Return the regression model that predicts ``offset + scale *`` this one's prediction."""
        expansion = replace(
            self.expansion,
            coefficients=scale * self.expansion.coefficients,
            intercept=offset + scale * self.expansion.intercept,
        )
        return replace(
            self,
            expansion=expansion,
            target_offset=offset + scale * self.target_offset,
            target_scale=scale * self.target_scale,
        )


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A model whose decision values are a weighted sum of those of several SVMs.

    Attributes
    ----------
    members : list of Unwrapped
        Each has all the transformers between the user's rows and its SVM.
    weights : list of float
    one_vs_rest : bool
        Whether each member has the classes `THE_REST` and one of the model's. Otherwise they all
        have the model's classes.
    """

    members: list[Unwrapped]
    weights: list[float]
    one_vs_rest: bool = False


def unwrap(model: Any) -> Unwrapped:
    """Take apart a fitted model that holds one SVM. An `Unwrapped` is returned as it is."""
    found = unwrap_any(model)
    if isinstance(found, Ensemble):
        raise UnsupportedModelError(
            f"This {type(model).__name__} is an ensemble, and only a single SVM can be used here. "
            "Pass one of its fitted members."
        )
    return found


def unwrap_any(model: Any) -> Unwrapped | Ensemble:
    """Take apart a fitted model, which may also be calibrated or one-vs-rest."""
    if isinstance(model, Unwrapped):
        return model
    if isinstance(model, FrozenEstimator):
        return unwrap_any(model.estimator)
    if hasattr(model, "best_estimator_"):
        return unwrap_any(model.best_estimator_)
    if isinstance(model, Pipeline):
        *steps, last = (step for _, step in model.steps)
        return _map_members(lambda one: _after(_flatten(steps), one), unwrap_any(last))
    if hasattr(model, "regressor_"):  # It is a TransformedTargetRegressor.
        return _undo_target(model.transformer_, unwrap(model.regressor_))
    if hasattr(model, "calibrated_classifiers_"):
        return _unwrap_calibrated(model)
    if hasattr(model, "models_"):
        raise UnsupportedModelError(
            "This model has several targets, and only one can be used here. In Python, "
            f"model[{next(iter(model.models_))!r}] is the model of one, which can be saved alone."
        )
    if hasattr(model, "estimators_") and _has_several_outputs(model):
        raise UnsupportedModelError(
            f"This {type(model).__name__} has a model for each of several targets or labels. Pass "
            "one of its estimators_."
        )
    if hasattr(model, "label_binarizer_"):
        return _unwrap_one_vs_rest(model)
    if hasattr(model, "state_"):  # It is a result of `widemargin.train`.
        return model.unwrapped()
    if hasattr(model, "expansion_"):
        sigmoids = (model.probA_, model.probB_) if np.size(getattr(model, "probA_", ())) else None
        classes = getattr(model, "classes_", None)
        return Unwrapped((), model, model.expansion_, classes, model.support_, sigmoids)
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    raise UnsupportedModelError(
        "Expected a widemargin estimator, alone, in a refitted search or at the end of a Pipeline, "
        f"not a {type(model).__module__}.{type(model).__name__}. widemargin.io.from_sklearn "
        "converts scikit-learn's SVMs."
    )


def _unwrap_calibrated(model: Any) -> Ensemble:
    """Calibration only maps decision values to probabilities, so the folds' values are averaged.

    The folds' training rows are not recorded, so the members' rows are numbered consecutively.
    """
    folds = [_as_ensemble(unwrap_any(one.estimator)) for one in model.calibrated_classifiers_]
    sizes = [fold.members[0].svm.shape_fit_[0] for fold in folds[:-1]]
    members = [
        replace(member, support=first_row + member.support)
        for fold, first_row in zip(folds, np.cumsum([0, *sizes]), strict=True)
        for member in fold.members
    ]
    weights = [weight / len(folds) for fold in folds for weight in fold.weights]
    return Ensemble(members, weights, folds[0].one_vs_rest)


def _unwrap_one_vs_rest(model: Any) -> Ensemble:
    """Name each member's classes, which were 0 and 1. Two classes have only one member."""
    is_binary = len(model.classes_) == 2
    members, weights = [], []
    for estimator, label in zip(model.estimators_, model.classes_.tolist(), strict=False):
        classes = model.classes_ if is_binary else np.array([THE_REST, label], object)
        inner = _as_ensemble(unwrap_any(estimator))
        members += [replace(member, classes=classes) for member in inner.members]
        weights += inner.weights
    return Ensemble(members, weights, one_vs_rest=not is_binary)


def _has_several_outputs(model: Any) -> bool:
    if hasattr(model, "label_binarizer_"):
        return model.multilabel_
    return not model.__sklearn_tags__().target_tags.single_output


def _as_ensemble(found: Unwrapped | Ensemble) -> Ensemble:
    return found if isinstance(found, Ensemble) else Ensemble([found], [1.0])


def _map_members(
    change: Callable[[Unwrapped], Unwrapped], found: Unwrapped | Ensemble
) -> Unwrapped | Ensemble:
    if isinstance(found, Ensemble):
        return replace(found, members=list(map(change, found.members)))
    return change(found)


def _flatten(steps: list[Any]) -> list[Any]:
    """Return the transformers among a pipeline's steps: no sampler, and no "passthrough"."""
    transformers = []
    for step in steps:
        if isinstance(step, FrozenEstimator):
            transformers += _flatten([step.estimator])
        elif isinstance(step, Pipeline):
            transformers += _flatten([inner for _, inner in step.steps])
        elif getattr(step, "check_input", None) is True:
            transformers.append(copy(step).set_params(check_input=False))
        elif hasattr(step, "transform"):
            transformers.append(step)
    return transformers


def _after(transformers: list[Any], found: Unwrapped) -> Unwrapped:
    if not transformers:
        return found
    # The recorded sources are the columns that these transformers make, and no longer the user's.
    return replace(found, transformers=(*transformers, *found.transformers), feature_sources=None)


def _undo_target(transformer: Any, found: Unwrapped) -> Unwrapped:
    """Absorb the inverse of a target's transformer in the expansion, if it is linear."""
    with np.errstate(all="ignore"):
        values = np.ravel(transformer.inverse_transform(PROBES[:, None]))
        offset, scale = float(values[0]), float(values[1] - values[0])
        rounding = 1e-14 * abs(offset)
        is_linear = np.allclose(values - offset, scale * PROBES, rtol=1e-9, atol=rounding)
    if is_linear and not found.target_transformers:
        return found.with_target_scaling(offset, scale)
    return replace(found, target_transformers=(*found.target_transformers, transformer))


def _without_names(estimator: Any) -> Any:
    estimator = copy(estimator)
    for name in ("feature_names_in_", "_sklearn_output_config"):
        vars(estimator).pop(name, None)
    return estimator
