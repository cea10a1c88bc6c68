"""Fit a linear kernel beside a column that is far too large for the dual, such as a timestamp.

The dual holds the weights as w = Σ bᵢ xᵢ. In a column of spread s the weight is about 1 / s, yet
the terms of that sum are about s. So float64 loses the decision values once s² Σ|b| nears 10¹⁵.

But the weight of such a column costs next to nothing in ½‖w‖², and that stays so when the column is
made small. Σ|b| is about the objective, so at a spread of √(BUDGET / Σ|b|) the column's penalty is
about one part in BUDGET of it. The fit therefore solves on rows z = x T, whose large columns have
that spread, and the weights for x are T Σ bᵢ zᵢ.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import to_dense
from widemargin.engines import Data, Engine, LocalData, WideData
from widemargin.estimators.fit import FitContext, FitResult
from widemargin.estimators.outputs import Outputs
from widemargin.expansion import Expansion, RescaledExpansion
from widemargin.kernels import Linear
from widemargin.runtime import single_threaded_blas
from widemargin.solver.sampling import Subsampler

# A rescaled column gets s² Σ|b| = BUDGET, which SMO still solves quickly. Under a fine `tol` it
# gets BUDGET_PER_TOL × tol, so that float64 resolves it, but never less than MIN_BUDGET.
BUDGET = 1e8
BUDGET_PER_TOL = 1e11
MIN_BUDGET = 1e6
# A column counts as large if its spread is this many times the typical one.
LARGE_COLUMN_RATIO = 100
# Columns are rescaled once s² Σ|b| may be this many times BUDGET, where the dual starts to fail.
EXCESS = 30
# If no column is large, the cause is just a large C. The dual tolerates more of that, and the
# rows are often separable, so that Σ|b| stays far below its bound.
EVEN_EXCESS = 60
# If all columns are large, they keep their ratios up to this, since a hard margin depends on them.
KEPT_RATIO = 10
# A solution is kept unless its Σ|b| is this many times smaller than the rescaling assumed.
OVERESTIMATE = 100
# Wide rows are first tried as they are, for this many nanoseconds of the solver's effort.
TRIAL_EFFORT = 2e6
# The spreads are taken from about this many rows.
SAMPLE_ROWS = 1000
# Up to this many large columns are searched for near copies, such as a start and an end time.
MAX_ROTATED = 64
# Columns are near copies if their correlation matrix has an eigenvalue below this.
COLLINEAR = 1e-3
# T takes memory by its width, so wider sparse rows are left as they are.
MAX_COLUMNS = 2**24
# Least squares can weigh one column this many times another, and still resolve both.
MAX_IMPORTANCE = 1e8


@dataclass(frozen=True)
class Rescaling:
    """The rescaling matrix T, and the columns that it changes."""

    matrix: sp.csr_array
    columns: np.ndarray

    @classmethod
    def of(cls, block: Any, columns: np.ndarray, width: int) -> Rescaling:
        """Return the identity matrix with `block` in place of some rows and columns."""
        block = sp.coo_array(block)
        others = np.setdiff1d(np.arange(width), columns)
        entries = np.append(block.data, np.ones(len(others)))
        places = np.append(columns[block.row], others), np.append(columns[block.col], others)
        return cls(sp.csr_array((entries, places), (width, width)), columns)

    def apply(self, X: Any, transposed: bool = False) -> Any:
        product = X @ (self.matrix.T if transposed else self.matrix)
        if sp.issparse(product):
            return sp.csr_array(product).sorted_indices()
        return np.ascontiguousarray(product)


def fit_linear(
    fit: FitContext,
    train: Callable[[FitContext], FitResult],
    C: float,
    unit: float,
    is_dual: bool,
    has_nu: bool,
) -> FitResult:
    """Return ``train(fit)``, computed on rescaled columns if it needs them.

    The rescaling depends on Σ|b|, which is first bounded by way of `C`. If the coefficients are the
    dual's, it is then measured, and the fit is repeated if it turns out far smaller. `unit` is how
    much the decision values should vary. With `has_nu`, the coefficients of each sign have a sum of
    their own.
    """
    total = C * fit.training.weights.sum()
    if is_dual and isinstance(fit.data, WideData) and _may_exceed(fit.engine, total, unit):
        # Wide rows are nearly always separable, so that Σ|b| is far below its bound. Measuring it
        # takes less time than finding the spreads of so many columns.
        result = train(replace(fit, settings=replace(fit.settings, max_effort=TRIAL_EFFORT)))
        if result.converged and not _may_exceed(fit.engine, _dual_sum(result), unit):
            return result
    while rescaling := _rescaling(fit.data, fit.engine, total, unit, fit.settings.tol):
        data = LocalData(rescaling.apply(fit.data.X))
        result = train(replace(fit, data=data, engine=data.engine(fit.kernel, shift=True)))
        measured = _dual_sum(result)
        if measured == 0:  # The function is a constant, on any columns.
            return result
        if not (result.converged and is_dual) or measured > total / OVERESTIMATE:
            return replace(result, expansion=_on_original_columns(result, fit, rescaling, has_nu))
        total = measured
    return train(fit)


def _dual_sum(result: FitResult) -> float:
    """Return the largest Σ|b| of any output."""
    return float(abs(result.expansion.coefficients).sum(axis=0).max())


def _may_exceed(engine: Engine, total: float, unit: float) -> bool:
    """Return whether the rows are long enough for some column to be too large at this Σ|b|."""
    return engine.magnitude * float(total) > EXCESS * BUDGET * unit


def engine_for(data: Data, kernel: Any, total: float, unit: float, tol: float) -> Engine:
    """Return an engine whose decision values hold for coefficients of Σ|b| up to `total`."""
    engine = data.engine(kernel, shift=True)
    if isinstance(kernel, Linear) and (rescaling := _rescaling(data, engine, total, unit, tol)):
        return LocalData(rescaling.apply(data.X)).engine(kernel, shift=True)
    return engine


def shrink_large_columns(X: Any) -> Any:
    """Return a few rows, with each spread cut to `KEPT_RATIO` times the typical one."""
    columns, spreads = _column_spreads(X)
    if len(columns) == 0 or X.shape[1] > MAX_COLUMNS:
        return X
    factors = np.minimum(KEPT_RATIO * _typical(spreads) / spreads, 1)
    return Rescaling.of(sp.diags_array(factors), columns, X.shape[1]).apply(X)


def typical_spread(X: Any) -> float:
    """Return the spread of a typical column among a few rows, or infinity if none varies."""
    spreads = _column_spreads(X)[1]
    return _typical(spreads) if len(spreads) else np.inf


def _rescaling(
    data: Data, engine: Engine, total: float, unit: float, tol: float
) -> Rescaling | None:
    """Return the rescaling that suits a Σ|b| of `total`, or None if the dual needs none.

    `unit` is how much the decision values should vary. An infinite `total` is not known yet.
    """
    if not isinstance(data, LocalData) or data.X.shape[1] > MAX_COLUMNS or unit == 0:
        return None
    if not _may_exceed(engine, total, unit):
        return None
    sample = data.take(Subsampler(np.ones(data.n_rows)).take(SAMPLE_ROWS))
    columns, spreads = _column_spreads(sample)
    if len(columns) == 0:
        return None
    typical = _typical(spreads)
    if total == np.inf:
        total = unit * data.n_rows / typical**2
    excess = EXCESS if spreads.max() > LARGE_COLUMN_RATIO * typical else EVEN_EXCESS
    if spreads.max() ** 2 * total < excess * BUDGET * unit:
        return None

    budget = np.clip(BUDGET_PER_TOL * tol / unit, MIN_BUDGET, BUDGET)
    largest = np.sqrt(budget * unit / total)
    kept_ratio = min(spreads.max() / spreads.min(), KEPT_RATIO * np.sqrt(budget / BUDGET))
    common = min(1, largest / spreads.min() / kept_ratio)
    large = (spreads > largest) | (common < 1)
    columns, spreads = columns[large], spreads[large]
    axes = sp.eye_array(len(columns))
    if 1 < len(columns) <= MAX_ROTATED:
        block = to_dense(sample[:, columns]).astype(np.float64)
        block -= block.mean(axis=0)
        if np.linalg.eigvalsh(np.corrcoef(block.T))[0] < COLLINEAR:
            axes = np.linalg.svd(np.linalg.qr(block, mode="r"))[2].T
            spreads = _spreads(block @ axes)
    factors = largest / np.maximum(spreads, largest / common)
    factors = 2.0 ** np.round(np.log2(factors))  # Powers of two add no rounding.
    return Rescaling.of(axes * factors, columns, data.X.shape[1])


def _column_spreads(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns that vary among a few dense or CSR rows, and the spread of each."""
    columns = np.arange(0 if sp.issparse(X) else X.shape[1])
    if sp.issparse(X):  # SciPy's indexing would take memory by the whole width.
        columns, places = np.unique(X.indices, return_inverse=True)
        X = sp.csr_array((X.data, places, X.indptr), (X.shape[0], len(columns))).tocsc()
    parts = (X[:, at : at + SAMPLE_ROWS] for at in range(0, len(columns) or 1, SAMPLE_ROWS))
    spreads = np.concatenate([_spreads(to_dense(part).astype(np.float64)) for part in parts])
    return columns[spreads > 0], spreads[spreads > 0]


def _spreads(X: np.ndarray) -> np.ndarray:
    """Return each column's median distance from its median, among the entries that differ from it.

    One outlier then does not count, while a column that is mostly zero does.
    """
    distances = np.sort(np.abs(X - np.sort(X, axis=0)[len(X) // 2]), axis=0)
    middle = len(X) - 1 - np.count_nonzero(distances, axis=0) // 2
    return distances[middle, np.arange(X.shape[1])]


def _typical(spreads: np.ndarray) -> float:
    """Return the lower quartile, which is a small column's even if most are large."""
    return float(np.sort(spreads)[(len(spreads) - 1) // 4])


def _on_original_columns(
    result: FitResult, fit: FitContext, rescaling: Rescaling, has_nu: bool
) -> Expansion:
    """Turn a model of the rescaled rows z = x T into one of the rows x, with the centres z T'."""
    rescaled = result.expansion
    rows = fit.data.take(result.support).astype(np.float64)
    centres = rescaling.apply(rescaled.centres, transposed=True)
    function = replace(rescaled, centres=centres)
    # A column's offset magnifies the rounding of its weight, which the intercept makes up for.
    intercept = rescaled.intercept + (rescaled(rescaled.centres) - function(rows)).mean(axis=0)

    # `dual_coef_` must give Σ b x = w, that is Σ b z = w T. That differs from the solved Σ b z only
    # in the rescaled columns, and a tiny change of the free coefficients makes up the difference.
    # An error in a column costs the decision values by the square of how much it was shrunk.
    importance = np.minimum(1 / rescaling.matrix.power(2).sum(axis=0), MAX_IMPORTANCE)
    missing = rescaling.apply(function.weights.matrix()) - rescaled.weights.matrix()
    dual = rescaled.coefficients.copy()
    for output, cap in enumerate(result.outputs.caps):
        span = slice(*dual.indptr[output : output + 2])
        members, b = dual.indices[span], dual.data[span]
        free, room = _free(b, cap * fit.training.unmerged_weights[result.support[members]])
        Z = rescaled.centres[members[free]]
        used = np.union1d(Z.nonzero()[1], rescaling.columns)
        effects = to_dense(Z[:, used]) * importance[used]
        goal = to_dense(missing[[output]][:, used])[0] * importance[used]
        changes = _changes_within_groups(effects, goal, has_nu & (b[free] > 0))
        if (np.abs(changes) < room).all():
            b[free] += changes
    return RescaledExpansion(rescaled.kernel, centres, rescaled.coefficients, intercept, rows, dual)


def _changes_within_groups(effects: np.ndarray, goal: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Solve ``changes @ effects = goal`` by least squares, with a sum of 0 in each group."""
    same = groups[:, None] == groups
    centring = np.eye(len(groups)) - same / same.sum(axis=0)
    with single_threaded_blas():
        return centring @ np.linalg.lstsq(effects.T @ centring, goal)[0]


# ---- Making a linear model independent of the origin that it was solved about
#
# The solver finds w = Σ b (x − origin), which is the same about any origin only if Σ b = 0 exactly.
# Many steps leave Σ b near 1e-12, and in a column of values near 1e6 that moves the decision values
# by 1. So the remainder is taken out of the free coefficients, by the change δ of least δ'Kδ.

# While a kernel value times a coefficient is under this, the remainder moves nothing visibly.
HARMLESS = 1e4
# At most this many coefficients change, which is enough to cancel in as many large columns.
MAX_ADJUSTED = 100
# This fraction of the largest kernel value is added to the diagonal. Columns that are smaller than
# that need no cancelling.
RIDGE = 1e-10
# A coefficient counts as free if it is this fraction of the largest one away from its bounds.
FREE_DISTANCE = 1e-9
# It is changed only if that distance is also this fraction of the largest such distance.
MIN_ROOM = 1e-3


def restore_zero_sums(outputs: Outputs, engine: Engine, weights: np.ndarray) -> None:
    """Adjust the coefficients of `outputs` in place. `weights` has one item for each data row."""
    if engine.origin is None:
        return
    largest_terms = engine.magnitude * weights.max() * outputs.caps
    for output in np.flatnonzero(largest_terms >= HARMLESS).tolist():
        span = outputs.span(output)
        rows = outputs.rows[span]
        _restore(engine, rows, outputs.coefficients[span], outputs.caps[output] * weights[rows])


def _restore(engine: Engine, rows: np.ndarray, coefficients: np.ndarray, caps: np.ndarray) -> None:
    free, room = _free(coefficients, caps)
    if len(free) == 0:
        return
    K = engine.submatrix(rows[free], rows[free])
    with single_threaded_blas():
        direction = np.linalg.solve(K / engine.magnitude + RIDGE * np.eye(len(K)), np.ones(len(K)))
    changes = -math.fsum(coefficients) * direction / direction.sum()
    if (np.abs(changes) < room).all():
        coefficients[free] += changes


def _free(coefficients: np.ndarray, caps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of some free coefficients, and the distance of each to its bounds."""
    sizes = np.abs(coefficients)
    room = np.minimum(sizes, caps - sizes)
    needed = max(FREE_DISTANCE * sizes.max(initial=0), MIN_ROOM * room.max(initial=0))
    free = np.flatnonzero(room > needed)[:MAX_ADJUSTED]
    return free, room[free]
