"""The values that each parameter may take, and the kernel that the parameters name."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin.engines import PRECOMPUTED, Data
from widemargin.kernels import RBF, Kernel, Linear, Polynomial, Sigmoid
from widemargin.kernels.base import reads_features
from widemargin.rules import (
    DEGREE,
    FINITE,
    FLAG,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Rule,
    enforce,
    is_flag,
    is_real,
    is_whole,
)

KERNEL_NAMES = ("linear", "poly", "rbf", "sigmoid", PRECOMPUTED)
USES_GAMMA = ("poly", "rbf", "sigmoid")
# The matrices of this many landmarks take 20 GB, and an exact fit is faster long before that.
MAX_LANDMARKS = 20_000
# More threads than this are surely a mistake.
MAX_THREADS = 4096


def _among(value: Any, *options: str) -> bool:
    return isinstance(value, str) and value in options


RULES: dict[str, Rule] = {
    "C": (lambda v: is_real(v) and v > 0, "a number above 0"),
    "nu": FRACTION,
    "epsilon": NOT_NEGATIVE,
    "kernel": (
        lambda v: _among(v, *KERNEL_NAMES) or (callable(v) and not isinstance(v, type)),
        f"one of {KERNEL_NAMES}, a kernel object such as RBF(), or a callable",
    ),
    "degree": DEGREE,
    "gamma": (
        lambda v: _among(v, "scale", "auto") or (is_real(v) and 0 <= v < math.inf),
        "'scale', 'auto' or a finite number, 0 or more",
    ),
    "coef0": FINITE,
    "n_landmarks": (
        lambda v: is_whole(v) and 2 <= v <= MAX_LANDMARKS,
        f"an integer from 2 to {MAX_LANDMARKS}",
    ),
    "tol": POSITIVE,
    "cache_size": POSITIVE,
    "shrinking": FLAG,
    "break_ties": FLAG,
    "warm_start": FLAG,
    "learn_scales": FLAG,
    # scikit-learn's default is "deprecated", which arrives with its `get_params()`.
    "probability": (lambda v: is_flag(v) or _among(v, "deprecated"), "True or False"),
    "class_weight": (
        lambda v: v is None or isinstance(v, dict) or _among(v, "balanced"),
        "None, 'balanced' or a dict",
    ),
    "verbose": (
        lambda v: is_flag(v) or (is_whole(v) and v >= 0),
        "True, False or an integer, 0 or more",
    ),
    "max_iter": (lambda v: is_whole(v) and v >= -1, "-1 or an integer, 0 or more"),
    "decision_function_shape": (lambda v: _among(v, "ovr", "ovo"), "'ovr' or 'ovo'"),
    "random_state": (
        lambda v: (
            v is None or isinstance(v, np.random.RandomState) or (is_whole(v) and 0 <= v < 2**32)
        ),
        "None, an integer from 0 to 2**32 - 1 or a RandomState",
    ),
    "n_jobs": (
        lambda v: v is None or (is_whole(v) and 0 != v <= MAX_THREADS),
        f"None or an integer up to {MAX_THREADS}, not 0",
    ),
    "max_time": (lambda v: v is None or (is_real(v) and v > 0), "None or seconds above 0"),
}


def check_parameter(owner: Any, name: str, value: Any, rule: Rule | None = None) -> None:
    enforce(owner, name, value, rule or RULES[name])


def check_parameters(estimator: Any) -> None:
    """Raise an error that names the first invalid parameter."""
    for name, value in vars(estimator).items():
        if name in RULES and not RULES[name][0](value):
            check_parameter(estimator, name, value)


def is_function(kernel: Any) -> bool:
    """Tell a plain callable, which may take rows of any kind, from a name or a kernel object."""
    return not isinstance(kernel, str | Kernel)


def takes_objects(kernel: Any) -> bool:
    """Return whether a kernel's rows may be something other than numbers, such as strings."""
    return not (isinstance(kernel, str) or reads_features(kernel))


def resolve_gamma(estimator: Any, data: Data, weights: np.ndarray | None) -> float:
    """Return gamma as a number; 0 if the kernel is one that ignores it."""
    if not _among(estimator.kernel, *USES_GAMMA):
        return 0.0
    if not isinstance(estimator.gamma, str):
        return float(estimator.gamma)
    if estimator.gamma == "auto":
        return 1 / estimator.n_features_in_
    with np.errstate(over="ignore", invalid="ignore"):
        variance = data.variance(weights)
    if not math.isfinite(variance):
        raise ValueError(
            "The dual coefficients or intercepts are not finite, since the variance of X overflows "
            "float64. Scale the features, for example with StandardScaler."
        )
    return 1 / (estimator.n_features_in_ * variance) if variance > 0 else 1.0


def resolve_kernel(estimator: Any, gamma: float) -> Any:
    """Return the kernel object, the callable or "precomputed"."""
    kernel = estimator.kernel
    if isinstance(kernel, Kernel):
        return clone(kernel)  # A later `set_params` must not change the fitted model.
    if kernel == "rbf":
        return RBF(gamma=gamma)
    if kernel == "poly":
        return Polynomial(degree=int(estimator.degree), gamma=gamma, coef0=float(estimator.coef0))
    if kernel == "sigmoid":
        return Sigmoid(gamma=gamma, coef0=float(estimator.coef0))
    return Linear() if kernel == "linear" else kernel
