"""The choices that a caller can make about training, checked before any work is done."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, get_args

from widemargin.recipe.inputs import listed
from widemargin.recipe.scaling import Method
from widemargin.recipe.scores import METRICS
from widemargin.recipe.target import Task

_CHOICES = {
    "task": (None, *get_args(Task)),
    "kernel": ("rbf", "linear", "poly", "sigmoid"),
    "scale": ("auto", *get_args(Method)),
    "metric": (None, *METRICS["classification"], *METRICS["regression"]),
    "decimal": (None, ".", ","),
}


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `widemargin.train`, which describes them."""

    task: Task | None = None
    columns: dict[str, str] | None = None
    decimal: str | None = None
    day_first: bool | None = None
    scale: Any = "auto"
    kernel: str = "rbf"
    C: float | None = None
    gamma: float | None = None
    epsilon: float | None = None
    degree: int = 3
    coef0: float = 0.0
    folds: int = 5
    metric: str | None = None
    class_weight: Any = "auto"
    probability: bool = False
    landmarks: bool | None = None
    n_landmarks: int | None = None
    device: str | None = None
    scheduler: str | None = None
    max_time: float | None = None
    n_jobs: int | None = None
    random_state: int = 0
    verbose: bool = False

    @classmethod
    def of(cls, keywords: dict[str, Any]) -> "Options":
        """The options, or a TypeError in the terms of `widemargin.train`."""
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in keywords if name not in known]:
            raise TypeError(
                f"train has no option {listed(unknown)}. It has {listed(known, len(known))}."
            )
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                named = listed([choice for choice in choices if choice], 9)
                raise ValueError(f"{name} must be one of {named}, not {getattr(self, name)!r}.")
        for name in ("C", "gamma", "max_time", "epsilon"):
            value = getattr(self, name)
            if value is None or (name, value) in (("epsilon", 0), ("C", math.inf)):
                continue
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise ValueError(f"{name} must be a positive number, not {value!r}.")
        for name, least in (("folds", 2), ("degree", 1), ("random_state", 0), ("n_landmarks", 2)):
            value = getattr(self, name)
            if (name, value) == ("n_landmarks", None):
                continue
            if not (isinstance(value, Integral) and least <= int(value) < 2**32):
                raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}.")
        weights = self.class_weight
        if not isinstance(weights, dict) and weights not in ("auto", "balanced", None):
            raise ValueError(
                f"class_weight must be 'auto', 'balanced', None or a dict, not {weights!r}."
            )
        if self.landmarks is False and self.n_landmarks:
            raise ValueError("An exact fit has no landmarks: ask for one or the other.")
        if self.device and self.scheduler:
            raise ValueError("Choose a device or a scheduler, not both.")

    def check_task(self, task: Task, name: str) -> None:
        """Refuse the choices that mean nothing for the task."""
        if task == "regression":
            foreign = {
                "probabilities": self.probability,
                "class weights": self.class_weight not in ("auto", None),
            }
        else:
            foreign = {"epsilon": self.epsilon is not None}
        foreign[f"the metric {self.metric}"] = self.metric not in (None, *METRICS[task])
        if given := [choice for choice, is_given in foreign.items() if is_given]:
            raise ValueError(
                f"Predicting {name!r} is {task}, which has no use for {given[0]}. "
                "If that is the wrong task, say so with --task."
            )
