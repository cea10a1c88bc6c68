"""Say when a fit stopped early or its model is useless, and what would help."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from widemargin.engines import Data, Engine
from widemargin.estimators.formulations import Output
from widemargin.kernels import Kernel, Sigmoid
from widemargin.solver import Status

PROBES = 32  # rows whose kernel values stand for the rest
FLAT_DECISION = 0.1  # a decision function that varies less, against its margin, may have no signal
FLAT_KERNEL = 0.01  # kernel values that vary less, against their size, count as constant
ISOLATED = 1e-3  # a row no more similar than this to any other cannot generalise
DOMINANT = 100  # a column this many times larger than the typical one sets the kernel's scale
_SCALE = "Scale the features, for example with StandardScaler"


class KernelWarning(UserWarning):
    """The model is the one that its parameters define, but they do not suit the data."""


def refuse_overflow(engine: Engine, kernel: Any) -> None:
    if engine.magnitude < 1e290:
        return
    settings = kernel.get_params() if isinstance(kernel, Kernel) else {}
    named = [f"{name}={settings[name]:g}" for name in ("degree", "gamma") if settings.get(name)]
    raise ValueError(
        "The kernel's values are not finite in float64: the input contains large values and needs "
        f"to be preprocessed. {_SCALE}{', or lower ' if named else ''}{' and '.join(named)}."
    )


def warn_if_unfinished(estimator: Any, outputs: Sequence[Output], data: Data) -> None:
    unfinished = [output for output in outputs if output.status is not Status.CONVERGED]
    if not unfinished:
        return
    worst = max(unfinished, key=lambda output: output.violation)
    remedy = f"{_dominant_column(estimator, data)}{_SCALE}, or lower C."
    resume = "Raise max_time, or fit again with warm_start=True to go on."
    reason = {
        Status.MAX_ITER: f"(max_iter={estimator.max_iter}). Raise max_iter. {remedy}",
        Status.MAX_TIME: f"(max_time={estimator.max_time}). {resume}",
        Status.ROUNDING: f"because float64 cannot resolve tol at this scale. Raise tol. {remedy}",
        Status.STALLED: f"because it stopped making progress. {remedy}",
    }[worst.status]
    reached = f"The violation is at most {worst.violation:.2g}, for tol={estimator.tol:g}."
    warnings.warn(f"Solver terminated early {reason} {reached}", ConvergenceWarning, stacklevel=4)


def warn_if_useless(
    estimator: Any,
    outputs: Sequence[Output],
    data: Data,
    engine: Engine,
    rows: np.ndarray,
    spread: float,
) -> None:
    """Look at the kernel, if the solution has the marks of a constant or an identity matrix.

    `spread` is how much the decision function should vary.
    """
    if not isinstance(estimator.kernel_, Kernel) or len(rows) < 10:
        return
    largest = max(outputs, key=lambda output: len(output.rows))
    own = float(np.square(largest.coefficients).sum())
    if own == 0:
        return
    norm = largest.squared_norm
    flat = np.ptp(largest.sums) < FLAT_DECISION * spread
    indefinite = isinstance(estimator.kernel_, Sigmoid) and norm < 0
    if not (flat or indefinite or abs(norm / own - 1) < 0.02):
        return
    probes = rows[:: len(rows) // PROBES + 1]
    values = engine.values(engine.own, probes, probes)
    if indefinite and np.median(np.abs(values)) > 0.9:
        cause, change = (
            "The sigmoid kernel is saturated: tanh is near ±1 for most pairs of rows",
            "lower",
        )
    elif flat and np.ptp(values) <= FLAT_KERNEL * np.abs(values).max():
        cause = "The kernel is nearly constant: all rows look alike to it"
        change = (
            "lower"
            if isinstance(estimator.kernel_, Sigmoid) and abs(values[0, 0]) > 0.9
            else "raise"
        )
    elif _isolated(engine, probes, rows):
        cause, change = "The kernel is nearly the identity: no row resembles any other", "lower"
    else:
        return
    remedy = f"{_dominant_column(estimator, data)}{_SCALE}, or {change} gamma."
    message = f"{cause}, so the model is unlikely to predict well. {remedy}"
    warnings.warn(message, KernelWarning, stacklevel=4)


def _isolated(engine: Engine, probes: np.ndarray, rows: np.ndarray) -> bool:
    values = np.abs(engine.values(engine.own, rows[:100_000], probes))
    neighbours = (values > ISOLATED * np.abs(engine.diagonal(probes))[:, None]).sum(axis=1)
    return bool(np.mean(neighbours <= 1) > 0.9)


def _dominant_column(estimator: Any, data: Data) -> str:
    """Name the column that dwarfs the others, if there is one."""
    if not isinstance(estimator.kernel_, Kernel):
        return ""
    sample = abs(data.take(np.arange(0, data.n_rows, data.n_rows // 1000 + 1)))
    if sp.issparse(sample):
        columns, inverse = np.unique(sample.indices, return_inverse=True)
        sizes = np.zeros(len(columns))
        np.maximum.at(sizes, inverse, sample.data)
    else:
        columns, sizes = np.arange(sample.shape[1]), sample.max(axis=0)
    used = np.sort(sizes[sizes > 0])
    if len(used) < 2 or used[-1] < DOMINANT * used[(len(used) - 1) // 2]:
        return ""
    column = int(columns[sizes.argmax()])
    name = (
        repr(estimator.feature_names_in_[column])
        if hasattr(estimator, "feature_names_in_")
        else column
    )
    return f"The values of column {name} reach {used[-1]:.2g}, far beyond the others. "
