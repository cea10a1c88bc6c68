"""Finding the kernel machine inside searches, pipelines and transformed targets."""

from __future__ import annotations

from copy import copy
from typing import Any, NamedTuple

import numpy as np
from sklearn import preprocessing
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from widemargin.io.dual import fitted_machine


class Unwrapped(NamedTuple):
    """A model in the order in which it works.

    Attributes
    ----------
    steps : list of transformers
        What the rows pass through.
    machine : estimator
        The one that has an `expansion_`.
    target_steps : list of transformers
        Those whose `inverse_transform` the machine's predictions pass through.
    """

    steps: list[Any]
    machine: Any
    target_steps: list[Any]

    @property
    def first(self) -> Any:
        """The part that is given the user's rows."""
        return self.steps[0] if self.steps else self.machine

    def in_true_units(self, predictions: np.ndarray) -> np.ndarray:
        """Undo the transformation of the target."""
        for step in self.target_steps:
            predictions = np.ravel(step.inverse_transform(predictions[:, None]))
        return predictions

    def target_units(self) -> tuple[float, float] | None:
        """Return the mean and the scale that `in_true_units` applies, if it is a linear map."""
        if not all(map(is_linear, self.target_steps)):
            return None
        at_zero, at_one = self.in_true_units(np.array([0.0, 1.0]))
        return float(at_zero), float(at_one - at_zero)

    def for_arrays(self) -> Unwrapped:
        """Return the same model, but one that takes a plain array without a warning."""
        *steps, machine = parts = [copy(part) for part in (*self.steps, self.machine)]
        for part in parts:
            for name in ("feature_names_in_", "_sklearn_output_config"):
                vars(part).pop(name, None)
        return Unwrapped(steps, machine, self.target_steps)

    def transform(self, X: Any) -> Any:
        """Return the rows as the machine sees them."""
        for step in self.steps:
            X = step.transform(X)
        return X


def unwrap(model: Any) -> Unwrapped:
    """Take a fitted model apart."""
    model = getattr(model, "best_estimator_", model)
    if isinstance(model, TransformedTargetRegressor):
        inner = unwrap(model.regressor_)
        return inner._replace(target_steps=[*inner.target_steps, model.transformer_])
    if isinstance(model, Pipeline):
        inner = unwrap(model[-1])
        return inner._replace(steps=_transformers(Pipeline(model.steps[:-1])) + inner.steps)
    return Unwrapped([], fitted_machine(model), [])


def is_linear(step: Any) -> bool:
    """Return whether a transformer only shifts and stretches each column."""
    kinds = (
        preprocessing.MaxAbsScaler,
        preprocessing.MinMaxScaler,
        preprocessing.RobustScaler,
        preprocessing.StandardScaler,
    )
    return type(step) in kinds and not getattr(step, "clip", False)


def _transformers(step: Any) -> list[Any]:
    if isinstance(step, Pipeline):
        return [each for _, part in step.steps for each in _transformers(part)]
    return [] if step in (None, "passthrough") else [step]
