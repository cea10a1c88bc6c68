"""Say when a fit stopped early or its model is useless, and what would help."""

from __future__ import annotations

import inspect
import traceback
from itertools import takewhile
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from widemargin.engines import Data, Engine
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.parameters import resolve_kernel
from widemargin.kernels import Kernel, Sigmoid
from widemargin.messages import warn
from widemargin.solver import Status

PROBES = 32  # rows whose kernel values stand for the rest
FLAT_DECISION = 0.1  # a decision function that varies less, against its margin, may have no signal
FLAT_KERNEL = 0.01  # kernel values that vary less, against their size, count as constant
ISOLATED = 0.08  # if similarities to all other rows sum to less, the intercept decides for new rows
MOST_PROBED = 100_000  # rows among which a probe looks for neighbours
WIDE_TARGETS = 1000  # a spread of targets that no usual C can follow
SATURATED = 0.99  # a typical |tanh| beyond this leaves the sigmoid kernel little to say
HUGE = 1e8  # kernel values that leave float64 half its digits for differences of order 1
ASYMMETRIC = 1e-3  # of the largest value: well beyond the rounding of a float32 matrix
DOMINANT = 100  # a column this many times larger than the typical one sets the kernel's scale
_SCALE = "Scale the features, for example with StandardScaler"


class KernelWarning(UserWarning):
    """The model is the one that its parameters define, but they do not suit the data."""


def _warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called `fit`."""
    packages = (
        frame.f_globals.get("__package__")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    depth = len(list(takewhile(lambda package: package == __package__, packages)))
    warn(message, category, stacklevel=depth + 1)


def warn_if_asymmetric(engine: Engine, kernel: Any, rows: np.ndarray) -> None:
    """Probe a matrix or a callable of the user's: the solver reads either of its triangles."""
    if isinstance(kernel, Kernel):
        return
    probes = _probes(rows)
    values = engine.values(engine.own, probes, probes)
    if np.abs(values - values.T).max() > ASYMMETRIC * np.abs(values).max():
        _warn(
            "The kernel is not symmetric, so the model is not an optimum of any SVM problem. Give "
            "rows and columns the same order, or average the matrix with its transpose.",
            KernelWarning,
        )


def refuse_overflow(engine: Engine, kernel: Any) -> None:
    if engine.magnitude < 1e290:
        return
    settings = kernel.get_params() if isinstance(kernel, Kernel) else {}
    named = [f"{name}={settings[name]:g}" for name in ("degree", "gamma") if settings.get(name)]
    raise ValueError(
        "The dual coefficients or intercepts are not finite, since the kernel's values overflow "
        f"float64. {_SCALE}{', or lower ' if named else ''}{' and '.join(named)}."
    )


def blame_kernel(estimator: Any, engine: Engine) -> str:
    """Return a sentence on how the kernel, and not the classes, may have closed a margin."""
    if isinstance(resolve_kernel(estimator, estimator.gamma_), Sigmoid):
        return f" A saturated sigmoid kernel does this too. {_SCALE}, or lower gamma."
    if engine.magnitude > HUGE:
        return f" The kernel's values reach {engine.magnitude:.2g}, which costs digits. {_SCALE}."
    return ""


def warn_unfinished(estimator: Any, outputs: Outputs, data: Data) -> None:
    """Report the unfinished output that is furthest from its optimum."""
    worst = np.where(outputs.statuses == Status.CONVERGED, -1, outputs.violations).argmax()
    violation = outputs.violations[worst]
    remedy = f"{_dominant_column(estimator, data)}{_SCALE}"
    remedy += ", or lower C." if hasattr(estimator, "C") else "."
    verdict = "Raise tol." if violation < 0.1 else "The model may be far from the optimum."
    resume = "Raise max_time, or fit again with warm_start=True to go on."
    # Users filter this warning by scikit-learn's text.
    theirs = " Consider pre-processing your data with StandardScaler or MinMaxScaler."
    reason = {
        Status.MAX_ITER: f"(max_iter={estimator.max_iter}). {theirs} Or raise max_iter.",
        Status.MAX_TIME: f"(max_time={estimator.max_time}). {resume}",
        Status.ROUNDING: f"because float64 cannot resolve tol at this scale. {verdict} {remedy}",
        Status.STALLED: f"because it stopped making progress. {remedy}",
    }[outputs.statuses[worst]]
    reached = f"The violation is at most {violation:.2g}, for tol={estimator.tol:g}."
    _warn(f"Solver terminated early {reason} {reached}", ConvergenceWarning)


def warn_subsampled(estimator: Any, n_rows: int) -> None:
    _warn(
        f"Solver terminated early (max_time={estimator.max_time}), so the model is one fitted on "
        f"{n_rows:,} of the rows, which predicts better. Raise max_time.",
        ConvergenceWarning,
    )


def warn_if_useless(
    estimator: Any,
    outputs: Outputs,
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
    largest = int(outputs.lengths.argmax())
    own = float(np.square(outputs.coefficients[outputs.span(largest)]).sum())
    if own == 0:
        return
    norm = outputs.squared_norms[largest]
    flat = outputs.swings[largest] < FLAT_DECISION * spread
    sigmoid = isinstance(estimator.kernel_, Sigmoid)
    all_support = outputs.counts[largest] > 0.9 * outputs.lengths[largest]
    if not (flat or sigmoid or abs(norm / own - 1) < (0.2 if all_support else 0.02)):
        return
    probes = _probes(rows)
    values = engine.values(engine.own, probes, probes)
    if sigmoid and np.median(np.abs(values)) > (0.9 if flat or norm < 0 else SATURATED):
        cause, change = (
            "The sigmoid kernel is saturated: tanh is near ±1 for most pairs of rows",
            "lower",
        )
    elif flat and np.ptp(values) <= FLAT_KERNEL * np.abs(values).max():
        cause, change = "The kernel is nearly constant: all rows look alike to it", "raise"
    elif _isolated(engine, rows[:MOST_PROBED]):
        cause, change = "The kernel is nearly the identity: no row resembles any other", "lower"
    else:
        return
    remedy = f"{_dominant_column(estimator, data)}{_SCALE}, or {change} gamma."
    message = f"{cause}, so the model is unlikely to predict well. {remedy}"
    _warn(message, KernelWarning)


def warn_if_targets_dwarf_C(estimator: Any, outputs: Outputs, y: np.ndarray) -> None:
    """Catch regression on prices and the like, where the usual C leaves a constant."""
    if np.ptp(y) < WIDE_TARGETS:
        return
    spread = np.ptp(np.percentile(y, [25, 75]))
    if spread > WIDE_TARGETS and outputs.swings[0] < FLAT_DECISION * spread > estimator.C:
        _warn(
            f"The targets spread over {spread:.2g}, but at C={estimator.C:g} the model is nearly "
            "constant. Scale the targets, for example with TransformedTargetRegressor, or raise C.",
            KernelWarning,
        )


def _probes(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // PROBES + 1]


def _isolated(engine: Engine, rows: np.ndarray) -> bool:
    probes = _probes(rows)
    totals = np.abs(engine.values(engine.own, rows, probes)).sum(axis=1)
    return bool(np.mean(totals < (1 + ISOLATED) * np.abs(engine.diagonal(probes))) > 0.5)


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
