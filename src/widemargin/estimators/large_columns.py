"""Fit a linear kernel beside a column that is far too large for the dual, such as a timestamp.

The dual holds the weights as w = Σ bᵢ xᵢ. In a column of spread s the weight is about 1 / s, yet
the terms of that sum are about s. So float64 loses the decision values once s² Σ|b| nears 10¹⁵.

But the weight of such a column costs next to nothing in ½‖w‖², and that stays so when the column is
made small. Σ|b| is about the objective, so at a spread of √(BUDGET / Σ|b|) the column's penalty is
about one part in BUDGET of it. The fit therefore solves on rows z = x T, whose large columns have
that spread, and the weights for x are T Σ bᵢ zᵢ.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import null_space

from widemargin.engines import Data, Engine, LocalData
from widemargin.estimators.outputs import Outputs
from widemargin.expansion import RescaledExpansion
from widemargin.kernels import Linear
from widemargin.runtime import single_threaded_blas
from widemargin.solver.sampling import Subsampler

if TYPE_CHECKING:
    from widemargin.estimators.base import BaseSVM
    from widemargin.estimators.fit import FitContext


import math

# A rescaled column gets s² Σ|b| = BUDGET, which SMO still solves quickly. Under a fine `tol` it
# gets BUDGET_PER_TOL × tol, so that float64 resolves it, but never less than LEAST_BUDGET.
BUDGET = 1e8
BUDGET_PER_TOL = 1e11
LEAST_BUDGET = 1e6
# A column dwarfs the others if its spread is this many times the typical one.
DWARFING = 100
# Columns are rescaled once s² Σ|b| may be this many times BUDGET, where the dual starts to fail.
EXCESS = 30
# If no column dwarfs the others, the cause is just a large C. The dual bears more of that, and the
# rows are often separable, so that Σ|b| stays far below its bound.
EVEN_EXCESS = 60
# If all columns are large, they keep their ratios up to this, since a hard margin depends on them.
KEPT_RATIO = 10
# A solution is kept unless its Σ|b| is this many times smaller than the rescaling assumed.
OVERESTIMATE = 100
# The spreads are taken from about this many rows.
SAMPLE_ROWS = 1000
# Up to this many large columns are searched for near copies, such as a start and an end time.
MOST_ROTATED = 64
# Columns are near copies if their correlation matrix has an eigenvalue below this.
COLLINEAR = 1e-3
# T takes memory by its width, so wider sparse rows are left as they are.
MOST_COLUMNS = 2**24
# Up to this many free coefficients are moved for `dual_coef_`: those whose distance from their
# bounds is at least this share of the largest such distance.
MOST_MOVED = 300
LEAST_TO_BOUND = 1e-3
# In those moves, an error in a rescaled column counts this many times one in another column.
PRIORITY = 1e4


@dataclass(frozen=True)
class Rescaling:
    """The matrix T, and the columns that it changes."""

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


def fit_linear(model: BaseSVM, fit: FitContext) -> Outputs:
    """Fit `model`, on rescaled columns if it needs them. Σ|b| is first bounded, then measured."""
    unit = model._decision_scale(fit.training)
    total = getattr(model, "C", np.inf) * fit.training.weights.sum()
    while rescaling := _rescaling(fit.data, fit.engine, total, unit, fit.settings.tol):
        data = LocalData(rescaling.apply(fit.data.X))
        rescaled = replace(fit, data=data, engine=data.engine(fit.kernel, shift=True))
        outputs = model._solve_and_store(rescaled)
        measured = float(abs(model.expansion_.coefficients).sum(axis=0).max())
        if measured == 0:  # The function is a constant, on any columns.
            return outputs
        if model.fit_status_ or not model._is_dual or measured > total / OVERESTIMATE:
            _restore_columns(model, fit, rescaling, outputs.caps)
            return outputs
        total = measured
    return model._solve_and_store(fit)


def engine_for(data: Data, kernel: Any, total: float, unit: float, tol: float) -> Engine:
    """Return an engine whose decision values hold for coefficients of Σ|b| up to `total`."""
    engine = data.engine(kernel, shift=True)
    if isinstance(kernel, Linear) and (rescaling := _rescaling(data, engine, total, unit, tol)):
        return LocalData(rescaling.apply(data.X)).engine(kernel, shift=True)
    return engine


def shrink_large_columns(X: Any) -> Any:
    """Return a few rows, with each spread cut to `KEPT_RATIO` times the typical one."""
    columns, spreads = _column_spreads(X)
    if len(columns) == 0 or X.shape[1] > MOST_COLUMNS:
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
    if not isinstance(data, LocalData) or data.X.shape[1] > MOST_COLUMNS or unit == 0:
        return None
    if not engine.magnitude > EXCESS * BUDGET * unit / total:
        return None
    sample = data.take(Subsampler(np.ones(data.n_rows)).take(SAMPLE_ROWS))
    columns, spreads = _column_spreads(sample)
    if len(columns) == 0:
        return None
    typical = _typical(spreads)
    if total == np.inf:
        total = unit * data.n_rows / typical**2
    excess = EXCESS if spreads.max() > DWARFING * typical else EVEN_EXCESS
    if spreads.max() ** 2 * total < excess * BUDGET * unit:
        return None

    budget = np.clip(BUDGET_PER_TOL * tol / unit, LEAST_BUDGET, BUDGET)
    largest = np.sqrt(budget * unit / total)
    kept_ratio = min(spreads.max() / spreads.min(), KEPT_RATIO * np.sqrt(budget / BUDGET))
    common = min(1, largest / spreads.min() / kept_ratio)
    large = (spreads > largest) | (common < 1)
    columns, spreads = columns[large], spreads[large]
    axes = sp.eye_array(len(columns))
    if 1 < len(columns) <= MOST_ROTATED:
        block = _dense(sample[:, columns])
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
    spreads = np.concatenate([_spreads(_dense(part)) for part in parts])
    return columns[spreads > 0], spreads[spreads > 0]


def _spreads(X: np.ndarray) -> np.ndarray:
    """Return each column's median distance from its median, among the entries that differ from it.

    One wild entry then does not count, while a column that is mostly zero does.
    """
    distances = np.sort(np.abs(X - np.sort(X, axis=0)[len(X) // 2]), axis=0)
    middle = len(X) - 1 - np.count_nonzero(distances, axis=0) // 2
    return distances[middle, np.arange(X.shape[1])]


def _typical(spreads: np.ndarray) -> float:
    """Return the lower quartile, which is a small column's even if most are large."""
    return float(np.sort(spreads)[(len(spreads) - 1) // 4])


def _dense(X: Any) -> np.ndarray:
    return np.array(X.toarray() if sp.issparse(X) else X, np.float64)


def _restore_columns(
    model: BaseSVM, fit: FitContext, rescaling: Rescaling, caps: np.ndarray
) -> None:
    """Turn a model of the rescaled rows z = x T into one of the rows x, with the centres z T'."""
    rescaled = model.expansion_
    rows = fit.data.take(model.support_).astype(np.float64)
    centres = rescaling.apply(rescaled.centres, transposed=True)
    function = replace(rescaled, centres=centres)
    # A column's offset magnifies the rounding of its weight, which the intercept makes up for.
    intercept = rescaled.intercept + (rescaled(rescaled.centres) - function(rows)).mean(axis=0)

    # With Σ b x = w, the dual coefficients of the rows x have Σ b z = w T.
    changes = rescaling.apply(function.weights.matrix()) - rescaled.weights.matrix()
    changes = _dense(changes[:, rescaling.columns])
    # An error in a column costs the decision values by the square of how much that was shrunk.
    squared_factors = rescaling.matrix[:, rescaling.columns].power(2).sum(axis=0)
    priorities = PRIORITY * np.minimum(squared_factors.max() / squared_factors, PRIORITY)
    dual = rescaled.coefficients.copy()
    for output, cap in enumerate(caps):
        span = slice(*dual.indptr[output : output + 2])
        members = dual.indices[span]
        bounds = cap * fit.training.unmerged_weights[model.support_[members]]
        by_sign = hasattr(model, "nu")
        parts = rescaled.centres[members], rescaling.columns, priorities, changes[output]
        dual.data[span] = _moved(dual.data[span], bounds, by_sign, *parts)
    expansion = RescaledExpansion(
        rescaled.kernel, centres, rescaled.coefficients, intercept, rows, dual
    )
    model._install(expansion, model.support_, model.n_support_)


def _moved(
    b: np.ndarray,
    bounds: np.ndarray,
    by_sign: bool,
    Z: Any,
    columns: np.ndarray,
    priorities: np.ndarray,
    changes: np.ndarray,
) -> np.ndarray:
    """Move the free b so that Σ b z gains `changes` in some columns, and least in the others.

    The sum of b stays as it is and, if `by_sign`, so does that of each sign.
    """
    to_bound = np.minimum(np.abs(b), bounds - np.abs(b))
    free = np.flatnonzero(to_bound > LEAST_TO_BOUND * to_bound.max(initial=0))[:MOST_MOVED]
    groups = np.array([np.ones(len(free)), np.sign(b[free]) * by_sign])
    if len(free) <= 1 + by_sign:
        return b
    Z = Z[free]
    used = np.unique(Z.indices) if sp.issparse(Z) else np.arange(Z.shape[1])
    system = np.hstack(
        [priorities * _dense(Z[:, columns]), _dense(Z[:, np.setdiff1d(used, columns)])]
    )
    goal = np.zeros(system.shape[1])
    goal[: len(columns)] = priorities * changes
    with single_threaded_blas():
        directions = null_space(groups)
        moves = directions @ np.linalg.lstsq((system - system[0]).T @ directions, goal)[0]
    moved = b.copy()
    moved[free] += moves
    return moved if (np.abs(moves) < to_bound[free]).all() else b


# ---- Making a linear model independent of the origin that it was solved about
#
# The solver finds w = Σ b (x − origin), which is the same about any origin only if Σ b = 0 exactly.
# Many steps leave Σ b near 1e-12, and in a column of values near 1e6 that moves the decision values
# by 1. So the remainder is taken out of the free coefficients, by the change δ of least δ'Kδ.

# While a kernel value times a coefficient is under this, the remainder moves nothing visibly.
HARMLESS = 1e4
# At most this many coefficients change, which is enough to cancel in as many large columns.
MOST_ADJUSTED = 100
# This share of the largest kernel value is added to the diagonal. Columns that are smaller than
# that need no cancelling.
RIDGE = 1e-10
# A coefficient counts as free if it is this share of the largest one away from its bounds.
FREE_DISTANCE = 1e-9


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
    sizes = np.abs(coefficients)
    to_bound = np.minimum(sizes, caps - sizes)
    free = np.flatnonzero(to_bound > FREE_DISTANCE * sizes.max(initial=0))[:MOST_ADJUSTED]
    if len(free) == 0:
        return
    K = engine.submatrix(rows[free], rows[free])
    with single_threaded_blas():
        shares = np.linalg.solve(K / engine.magnitude + RIDGE * np.eye(len(K)), np.ones(len(K)))
    changes = -math.fsum(coefficients) * shares / shares.sum()
    if (np.abs(changes) < to_bound[free]).all():
        coefficients[free] += changes
