"""The choices that a caller can make about training, checked before any work is done.

Each Auto estimator takes its constructor from one of these classes, so a parameter and its default
are written once. `widemargin.AutoSVC` and its siblings describe them.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal, get_args

import joblib
import numpy as np
from sklearn.utils import check_random_state

from widemargin.kernels import Kernel, MinMax, Tanimoto
from widemargin.messages import option
from widemargin.recipe.scores import METRICS
from widemargin.tables import Label, Notation, Table, Target, Task, as_data, listed
from widemargin.tables.scaling import Method

KernelName = Literal["auto", "rbf", "linear", "poly", "sigmoid", "tanimoto", "minmax"]
SplitName = Literal["auto", "random"]

_CHOICES = {
    "task": (None, *get_args(Task)),
    "scale": ("auto", *get_args(Method)),
    "split": get_args(SplitName),
    "metric": (None, *METRICS["classification"], *METRICS["regression"]),
    "decimal": (None, ".", ","),
}
_KERNEL_CLASSES = {"tanimoto": Tanimoto, "minmax": MinMax}
_MINIMUMS = {"folds": 2, "degree": 1, "n_landmarks": 2, "n_permutations": 0}


@dataclass(kw_only=True, eq=False, repr=False)
class CommonOptions:
    """The parameters of every task."""

    columns: dict[str, str] | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    missing: list[str] | None = None
    check_input: bool = True
    scale: Method | Literal["auto"] = "auto"
    gamma: float | None = None
    split: SplitName = "auto"
    folds: int = 5
    device: str | None = None
    scheduler: str | None = None
    max_time: float | None = None
    n_jobs: int | None = None
    random_state: int | None = 0
    verbose: bool = False

    @property
    def notation(self) -> Notation:
        """What the parameters say about how cells are written."""
        return Notation(self.decimal, self.day_first, self.missing)

    def as_written(self, X: Any) -> Any:
        """`X` as a table or a matrix. A table carries what the parameters say of its cells."""
        data = as_data(X)
        return data.written_in(self.notation) if isinstance(data, Table) else data

    def __dask_tokenize__(self) -> str:
        # Dask identifies a dataclass by its fields, and would take two fitted models for one.
        return joblib.hash(self)


@dataclass(kw_only=True, eq=False, repr=False)
class SupervisedOptions(CommonOptions):
    """The parameters of the tasks that have a target."""

    kernel: KernelName | Kernel = "auto"
    C: float | None = None
    degree: int = 3
    coef0: float = 0.0
    metric: str | None = None
    landmarks: bool | None = None
    n_landmarks: int | None = None
    n_permutations: int = 0


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierOptions(SupervisedOptions):
    """The parameters of `widemargin.AutoSVC`."""

    class_weight: dict[Any, float] | Literal["auto", "balanced"] | None = "auto"
    probability: bool = False
    positive: Label | None = None
    threshold: float | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class RegressorOptions(SupervisedOptions):
    """The parameters of `widemargin.AutoSVR`."""

    epsilon: float | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class AnomalyOptions(CommonOptions):
    """The parameters of `widemargin.AutoOneClassSVM`."""

    false_alarms: float = 0.01


_OPTIONS_OF: dict[Task, type[CommonOptions]] = {
    "classification": ClassifierOptions,
    "regression": RegressorOptions,
    "anomaly": AnomalyOptions,
}


@dataclass(kw_only=True, eq=False)
class Options(ClassifierOptions, RegressorOptions, AnomalyOptions):
    """The parameters of all the tasks, as `widemargin.train` takes them."""

    task: Task | None = None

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
                self._refuse(
                    name, f"one of {listed([each for each in choices if each], len(choices))}"
                )
        self._check_kernel()
        self._check_numbers()
        self._check_class_weight()
        if self.landmarks is False and self.n_landmarks:
            raise ValueError("An exact fit has no landmarks: ask for one or the other.")
        if self.device and self.scheduler:
            raise ValueError("Choose a device or a scheduler, not both.")

    @cached_property
    def seed(self) -> int:
        """`random_state`, or a number drawn from it if it is None or a generator."""
        state = self.random_state
        return int(
            state if isinstance(state, Integral) else check_random_state(state).randint(2**31)
        )

    @property
    def first_kernel(self) -> str | Kernel:
        """The kernel as an SVM takes it. With "auto", it is the one that the search starts from."""
        if isinstance(self.kernel, Kernel):
            return self.kernel
        if self.kernel in _KERNEL_CLASSES:
            return _KERNEL_CLASSES[self.kernel]()
        return "rbf" if self.kernel == "auto" else self.kernel

    @property
    def shift_matters(self) -> bool:
        """Whether the model would change if a constant were added to a feature."""
        kernel = self.first_kernel
        return (
            kernel in ("poly", "sigmoid") if isinstance(kernel, str) else not kernel.is_stationary
        )

    def for_task(self, task: Task) -> dict[str, Any]:
        """The parameters that the task's estimator takes."""
        return {field.name: getattr(self, field.name) for field in fields(_OPTIONS_OF[task])}

    def shared_by(self, tasks: list[Task], task: Task) -> "Options":
        """Return the options of a target of `task`, among targets of all the `tasks`."""
        own = self
        if len(set(tasks)) > 1:
            metric = self.metric if self.metric in METRICS[task] else None
            own = replace(Options(**self.for_task(task)), metric=metric)
        return replace(own, max_time=self.max_time and self.max_time / len(tasks))

    def check_target(self, target: Target) -> None:
        """Refuse the choices that mean nothing for the target."""
        task, target_name, n_classes = target.task, target.name, len(target.classes)
        own = {"task", *self.for_task(task)}
        foreign = [
            option(field.name)
            for field in fields(self)
            if field.name not in own and getattr(self, field.name) not in (field.default, None)
        ]
        if self.metric not in (None, *METRICS[task]):
            foreign.append(f"the metric {self.metric}")
        if foreign:
            advice = f" If that is the wrong task, say so with {option('task')}."
            subject = f"Predicting {target_name!r} is {task}, which"
            subject = "Anomaly detection" if task == "anomaly" else subject
            raise ValueError(
                f"{subject} has no use for {foreign[0]}." + ("" if self.task else advice)
            )
        needs_two = {
            "The metric roc_auc": self.metric == "roc_auc",
            option("positive"): self.positive is not None,
            option("threshold"): self.threshold is not None,
        }
        for name, is_asked in needs_two.items():
            if is_asked and n_classes > 2:
                raise ValueError(f"{name} needs two classes, but the target has {n_classes}.")

    def _check_kernel(self) -> None:
        if not isinstance(self.kernel, Kernel):
            if not (isinstance(self.kernel, str) and self.kernel in get_args(KernelName)):
                self._refuse("kernel", f"a kernel object or {listed(get_args(KernelName), 9)}")
        elif not self.kernel.leaves():
            raise ValueError(
                f"{type(self.kernel).__name__} compares sequences, but a table model gives its "
                "kernel numeric features. Pass the list of sequences to SVCCV or SVRCV with this "
                f"kernel, or leave out {option('kernel')} to learn from their k-mers."
            )

    def _check_numbers(self) -> None:
        for name in ("C", "gamma", "max_time", "epsilon"):
            value = getattr(self, name)
            allowed_limit = (name, value) in (("epsilon", 0), ("C", math.inf))
            if not (value is None or allowed_limit or _is_between(value, 0, math.inf)):
                self._refuse(name, "a positive number")
        if not (self.threshold is None or _is_between(self.threshold, 0, 1)):
            self._refuse("threshold", "a probability between 0 and 1")
        if not _is_between(self.false_alarms, 0, 1):
            self._refuse("false_alarms", "a share between 0 and 1")
        state = self.random_state
        is_seed = isinstance(state, Integral) and 0 <= int(state) < 2**32
        if not (is_seed or state is None or isinstance(state, np.random.RandomState)):
            self._refuse("random_state", "a whole number from 0 up, a RandomState or None")
        for name, least in _MINIMUMS.items():
            value = getattr(self, name)
            if (name, value) == ("n_landmarks", None):
                continue
            if not (isinstance(value, Integral) and least <= int(value) < 2**32):
                self._refuse(name, f"a whole number from {least} up")

    def _check_class_weight(self) -> None:
        weights = self.class_weight
        if not isinstance(weights, dict):
            if weights not in ("auto", "balanced", None):
                self._refuse("class_weight", "'auto', 'balanced', None or a dict")
        elif not all(each == 0 or _is_between(each, 0, math.inf) for each in weights.values()):
            self._refuse("class_weight", "a finite cost from 0 up for each class")

    def _refuse(self, name: str, rule: str) -> None:
        raise ValueError(f"{option(name)} must be {rule}, not {getattr(self, name)!r}.")


def _is_between(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Real) and low < float(value) < high
