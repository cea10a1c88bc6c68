"""Warnings for a fit that stopped early or whose model is useless, with their remedies."""

from __future__ import annotations

import inspect
import math
import traceback
from itertools import takewhile
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import OutlierMixin, RegressorMixin, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning

from widemargin.engines import Data, Engine
from widemargin.estimators.large_columns import typical_spread
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.pairs import predict_classes
from widemargin.estimators.parameters import resolve_kernel
from widemargin.estimators.weighted_rows import WeightedRows
from widemargin.expansion import Expansion
from widemargin.kernels import RBF, Kernel, Polynomial, Sigmoid
from widemargin.kernels.base import reads_features
from widemargin.messages import warn
from widemargin.solver import Status
from widemargin.solver.sampling import Subsampler

# The kernel is probed on this many rows.
PROBES = 32
# Their neighbours are sought among at most this many rows.
MAX_PROBED = 100_000
# This many rows show whether a model is useless, and take little time to predict.
SCORED_ROWS = 500
# A decision function that varies by less than this fraction of its margin may have no signal.
FLAT_DECISION = 0.1
# A kernel counts as constant if its values vary by less than this fraction of their size.
FLAT_KERNEL = 0.01
# gamma="scale" is 1 / (n_features × a variance). If that variance is over this many times a typical
# column's squared spread, then offsets, outliers or large columns have inflated it.
INFLATED = 15
# In a collapsed model, ‖w‖² is under this fraction of Σ|b|, and the loss makes up the rest.
MOSTLY_LOSS = 0.2
# A model has collapsed if its training error is at least this fraction of a constant's.
COLLAPSED = 0.85
# With less than this for C times the rows, a model collapses whatever its kernel.
MIN_TOTAL_C = 1
# Under an identity kernel ‖w‖² = Σ b². The kernel is probed if the two agree within this fraction.
LIKE_IDENTITY = 0.02
# A looser agreement suffices where nearly all rows are support vectors.
LIKE_IDENTITY_IF_ALL_SUPPORT = 0.2
NEARLY_ALL = 0.9
# A row is isolated if its kernel values with all others sum to less than this fraction of its own.
ISOLATED = 0.08
# With fewer rows than this, a model's symptoms say nothing about its kernel.
MIN_ROWS = 10
# No usual C can follow targets that spread further than this.
WIDE_TARGETS = 1000
# A typical |tanh| beyond this leaves the sigmoid kernel almost constant.
SATURATED = 0.99
# This lower limit applies if the model looks wrong as well.
NEARLY_SATURATED = 0.9
# Kernel values beyond this leave float64 half its digits for differences of order 1.
HUGE = 1e8
# Kernel values beyond this overflow when they are summed with their coefficients.
OVERFLOWING = 1e290
# An asymmetry of this fraction of the largest value is well beyond the rounding of float32.
ASYMMETRIC = 1e-3
# A column this many times larger than the typical one sets the kernel's scale.
DOMINANT = 100
# A violation under this fraction of the margin changes few predictions.
HARMLESS_VIOLATION = 0.1
_SCALE = "Scale the features, for example with StandardScaler"


class KernelWarning(UserWarning):
    """Warning that the parameters do not suit the data, although the fit itself is correct."""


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
    values = engine.submatrix(probes, probes)
    if np.abs(values - values.T).max() > ASYMMETRIC * np.abs(values).max():
        _warn(
            "The kernel is not symmetric, so the model is not an optimum of any SVM problem. Give "
            "rows and columns the same order, or average the matrix with its transpose.",
            KernelWarning,
        )


def refuse_overflow(engine: Engine, kernel: Any) -> None:
    if engine.magnitude < OVERFLOWING:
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
    harmless = violation < HARMLESS_VIOLATION
    verdict = "Raise tol." if harmless else "The model may be far from the optimum."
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
    estimator: Any, outputs: Outputs, data: Data, engine: Engine, training: WeightedRows
) -> None:
    """Warn if a finished model is unlikely to predict well, and name the cause."""
    if isinstance(estimator, RegressorMixin):
        _warn_if_targets_are_unscaled(estimator, outputs, training.targets[training.rows])
    if not reads_features(estimator.kernel_) or len(training.rows) < MIN_ROWS:
        return
    if fault := _kernel_fault(estimator, outputs, data, engine, training):
        cause, change = fault
        remedy = f"{_dominant_column(estimator, data)}{_SCALE}, or {change}."
        _warn(f"{cause}, so the model is unlikely to predict well. {remedy}", KernelWarning)
    elif _has_no_weights(estimator, outputs, engine, training):
        _warn(
            "The model's weights are zero to within tol, so its predictions are noise. A one-class "
            "SVM separates the rows from the origin, which this kernel cannot do if the features "
            "are centred or tiny. Use kernel='rbf'.",
            KernelWarning,
        )


def _has_no_weights(
    estimator: Any, outputs: Outputs, engine: Engine, training: WeightedRows
) -> bool:
    """Return whether a one-class model's w = Σ b φ(x) is indistinguishable from 0.

    It is if the mean score of the support vectors, ‖w‖² / Σ b, is within the solver's violation
    and rounding. A stationary kernel does not depend on the origin.
    """
    if not isinstance(estimator, OutlierMixin) or estimator.kernel_.is_stationary:
        return False
    total = outputs.coefficients.sum()
    violation = outputs.violations[0] * estimator._decision_scale(training)
    uncertainty = violation + engine.error_bound(True) * total
    return bool(abs(outputs.squared_norms[0]) / total <= uncertainty)


def _kernel_fault(
    estimator: Any, outputs: Outputs, data: Data, engine: Engine, training: WeightedRows
) -> tuple[str, str] | None:
    """Return what is wrong with the kernel, and which change of a parameter would help.

    The kernel is probed only if the largest output has the symptoms of a bad one.
    """
    largest = int(outputs.n_rows.argmax())
    b = outputs.coefficients[outputs.span(largest)]
    sum_of_squares = float(np.square(b).sum())
    if sum_of_squares == 0:
        return None
    squared_norm = outputs.squared_norms[largest]
    spread = estimator._decision_scale(training)
    mostly_loss = squared_norm < MOSTLY_LOSS * spread * np.abs(b).sum()
    if mostly_loss and _scale_is_inflated(estimator, data, training):
        cause = "The kernel is nearly constant along most columns, under gamma='scale'"
        if _collapsed(estimator, data, training):
            return cause, "raise gamma"
    flat = outputs.decision_ranges[largest] < FLAT_DECISION * spread
    sigmoid = isinstance(estimator.kernel_, Sigmoid)
    all_support = outputs.n_support[largest] > NEARLY_ALL * outputs.n_rows[largest]
    allowed = LIKE_IDENTITY_IF_ALL_SUPPORT if all_support else LIKE_IDENTITY
    like_identity = abs(squared_norm / sum_of_squares - 1) < allowed
    if not (flat or sigmoid or like_identity):
        return None

    probes = _probes(training.rows)
    K = engine.submatrix(probes, probes)
    saturated = NEARLY_SATURATED if flat or squared_norm < 0 else SATURATED
    if sigmoid and np.median(np.abs(K)) > saturated:
        return (
            "The sigmoid kernel is saturated: tanh is near ±1 for most pairs of rows",
            "lower gamma",
        )
    if flat and np.ptp(K) <= FLAT_KERNEL * np.abs(K).max():
        return "The kernel is nearly constant: all rows look alike to it", "raise gamma"
    # With coefficients up to C, the decision function varies by about K's range times this at most.
    total = len(training.rows) * max(getattr(estimator, "C", math.inf), 1)
    if flat and np.ptp(K) * total < 1 and _collapsed(estimator, data, training):
        return f"The kernel's values vary by only {np.ptp(K):.2g}", "raise C"
    if _isolated(engine, training.rows[:MAX_PROBED]):
        return "The kernel is nearly the identity: no row resembles any other", "lower gamma"
    return None


def _scale_is_inflated(estimator: Any, data: Data, training: WeightedRows) -> bool:
    if estimator.gamma != "scale" or not isinstance(estimator.kernel_, RBF | Polynomial):
        return False
    variance = 1 / (estimator.gamma_ * estimator.n_features_in_) if estimator.gamma_ else 0
    return variance > INFLATED * typical_spread(data.take(_probes(training.rows))) ** 2


def _collapsed(estimator: Any, data: Data, training: WeightedRows) -> bool:
    """Return whether the kernel leaves the model hardly better than a constant on its own rows."""
    targets, weights = training.targets[training.rows], training.weights[training.rows]
    if getattr(estimator, "C", 1) * weights.sum() < MIN_TOTAL_C:
        return False
    if is_classifier(estimator):
        constant_error = 1 - np.bincount(targets, weights).max() / weights.sum()
    elif is_regressor(estimator):
        constant_error = np.cov(targets, aweights=weights, ddof=0) ** 0.5
    else:
        return False
    return (
        training_error(estimator, estimator.expansion_, data, training) > COLLAPSED * constant_error
    )


def training_error(model: Any, expansion: Expansion, data: Data, training: WeightedRows) -> float:
    """Estimate the fraction of wrong labels, or the root mean square error, on the training rows.

    For a one-class model, it is how far the fraction of rejected rows is from `nu`.
    """
    priorities = training.weights
    if is_classifier(model):  # Each class gets as many of the scored rows.
        totals = np.bincount(training.targets, training.weights)
        priorities = priorities / np.where(totals > 0, totals, 1)[training.targets]
    subsampler = Subsampler(priorities, random=1)
    rows = subsampler.take(SCORED_ROWS)
    weights = training.weights[rows] / subsampler.probabilities(rows)
    X, targets = data.take(rows), training.targets[rows]
    if is_classifier(model):
        predicted = predict_classes(expansion, X, len(model.classes_))
        return float(np.average(predicted != targets, weights=weights))
    if is_regressor(model):
        return float(np.average((expansion(X)[:, 0] - targets) ** 2, weights=weights) ** 0.5)
    return float(abs(np.average(~expansion.not_negative(X), weights=weights) - model.nu))


def _warn_if_targets_are_unscaled(estimator: Any, outputs: Outputs, y: np.ndarray) -> None:
    """Catch targets such as returns and prices, where the usual epsilon or C leaves a constant."""
    if outputs.n_support[0] == 0 and len(y) >= MIN_ROWS and np.ptp(y) > 0:
        _warn(
            "All targets lie within epsilon of one value, so the model is a constant. Scale the "
            "targets, for example with TransformedTargetRegressor, or lower epsilon.",
            KernelWarning,
        )
    if np.ptp(y) < WIDE_TARGETS:
        return
    spread = np.ptp(np.percentile(y, [25, 75]))
    if (
        spread > WIDE_TARGETS
        and max(outputs.decision_ranges[0], estimator.C) < FLAT_DECISION * spread
    ):
        _warn(
            f"The targets spread over {spread:.2g}, but at C={estimator.C:g} the model is nearly "
            "constant. Scale the targets, for example with TransformedTargetRegressor, or raise C.",
            KernelWarning,
        )


def _probes(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // PROBES + 1]


def _isolated(engine: Engine, rows: np.ndarray) -> bool:
    probes = _probes(rows)
    totals = np.abs(engine.submatrix(probes, rows)).sum(axis=1)
    is_isolated = totals < (1 + ISOLATED) * np.abs(engine.diagonal(probes))
    return bool(2 * np.count_nonzero(is_isolated) > len(probes))


def _dominant_column(estimator: Any, data: Data) -> str:
    """Name the column that is far larger than the others, if there is one."""
    if not reads_features(estimator.kernel_):
        return ""
    entries = abs(data.take(np.arange(0, data.n_rows, data.n_rows // 1000 + 1)))
    if sp.issparse(entries):
        columns, inverse = np.unique(entries.indices, return_inverse=True)
        sizes = np.zeros(len(columns))
        np.maximum.at(sizes, inverse, entries.data)
    else:
        columns, sizes = np.arange(entries.shape[1]), entries.max(axis=0)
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
