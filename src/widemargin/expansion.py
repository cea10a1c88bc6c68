"""The fitted function of every model:  f(x) = Σⱼ coefficients[j] k(centres[j], x) + intercept.

Exact, landmark and imported models all reduce to it, so predicting, explaining, plotting and saving
are written once. Each centre is evaluated once for all the outputs, such as class pairs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import count_rows, take_rows
from widemargin.engines import (
    ArrayData,
    Coefficients,
    DeviceRows,
    Engine,
    LinearWeights,
    LocalData,
    costs,
    padded,
)
from widemargin.engines.heuristics import DEFAULT_HEURISTICS
from widemargin.kernels import RBF, Linear, Polynomial

# A batch of rows has this many values, counting their features and their outputs. They take 16 MB.
BATCH_VALUES = 1 << 21
# A batch has at least this many rows, however wide they are.
MIN_BATCH_ROWS = 512
# But its outputs stay under 256 MB, since a thousand classes have half a million pairs.
MAX_OUTPUTS = 1 << 25
# A linear model may be summed over its centres if rounding then costs less than this.
NEGLIGIBLE_ERROR = 1e-10
# Past this error, a coarse precision would leave too many signs in doubt to save any time.
MAX_ERROR = 0.5
# A bound for each row costs as much as the rows that one shared bound leaves in doubt, if that
# bound times the number of centres is this.
LOOSE_BOUND = 500
# Float32 may lose this much of all the coefficients that are too small for it.
UNDERFLOW = 1e-30
# This many centres are sampled in place of new rows, to estimate whether a bound for each row is
# worth having.
SAMPLE_ROWS = 64
# For a product of fewer nanoseconds than this, finding the bound costs what float32 saves.
MIN_FLOAT32_COST = 1e5
# Reading the centres from memory costs as much as this many rows, however few rows there are.
READ_COST_IN_ROWS = 4

# From f(X) and the bound on its error, as `Expansion.evaluate` gives them, a rule makes each row's
# answer, and lists the rows whose answer that error could change. In float64 it lists none.
Rule = Callable[[np.ndarray, np.ndarray | None], tuple[np.ndarray, np.ndarray]]
NO_ROWS = np.empty(0, np.intp)


class Precision(IntEnum):
    """How kernel values are computed. Each takes about twice as long as the one before."""

    INT16 = 0  # float32, on rows that are rounded to 16 bits
    FLOAT32 = 1
    FLOAT64 = 2


def _sign_rule(values: np.ndarray, errors: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    unsure = NO_ROWS if errors is None else np.flatnonzero(~(np.abs(values[0]) > errors[0]))
    return values[0] >= 0, unsure


@dataclass(frozen=True, eq=False)
class Expansion:
    """A kernel expansion. Its methods take input that an estimator has already checked.

    Attributes
    ----------
    kernel : Kernel, callable or "precomputed"
    centres : float64 array or CSR matrix of shape (n_centres, n_features)
        For a precomputed kernel, their positions among the training rows.
    coefficients : csc_array of shape (n_centres, n_outputs), with sorted indices
    intercept : ndarray of shape (n_outputs,)
    """

    kernel: Any
    centres: Any
    coefficients: sp.csc_array
    intercept: np.ndarray

    @property
    def accepts_any_width(self) -> bool:
        """Whether rows may have more or fewer columns than the centres."""
        return False

    def columns(self, X: Any) -> Any:
        """Return unchecked input with its columns where the centres have them."""
        return X

    def for_voting(self, X: Any) -> tuple[Expansion, Any, np.ndarray | None]:
        """Return the expansion and the rows that a classifier votes with, and the classes' order.

        A tied vote goes to the earlier class. The order is None if it is that of `classes_`.
        """
        return self, X, None

    def dual_form(self) -> tuple[Any, sp.csc_array]:
        """Return the support vectors and their dual coefficients."""
        return self.centres, self.coefficients

    def __call__(self, X: Any) -> np.ndarray:
        """Return f(X) in float64, of shape (n_rows, n_outputs)."""
        return np.concatenate([self.evaluate(batch)[0].T for batch in self.batches(X)])

    def batches(self, X: Any) -> Iterator[Any]:
        """Cut X into batches whose copies and outputs take little memory."""
        n_rows = count_rows(X)
        width = getattr(X, "size", n_rows) // n_rows + len(self.intercept)
        smallest = min(MIN_BATCH_ROWS, MAX_OUTPUTS // len(self.intercept) + 1)
        size = padded(max(BATCH_VALUES // width, smallest))
        if n_rows <= size:
            yield X
        elif isinstance(X, np.ndarray) or sp.issparse(X):
            yield from (X[start : start + size] for start in range(0, n_rows, size))
        else:
            for start in range(0, n_rows, size):
                yield take_rows(X, np.arange(start, min(start + size, n_rows)))

    def evaluate(
        self, X: Any, coarsest: Precision = Precision.FLOAT64
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return f(X), of shape (n_outputs, n_rows), and a bound on each output's error.

        The bound is None in float64, which is used unless a coarser precision is allowed and pays.
        That of a single output may be an array, with an item for each row.
        """
        n_rows = count_rows(X)
        errors = None
        if self.coefficients.shape[0] == 0:
            sums = np.zeros((len(self.intercept), n_rows))
        elif isinstance(self.kernel, Linear) and self._prefers_weights:
            sums = self.weights(X)
        else:
            sums, errors = self._kernel_sums(self._engine_for(X), np.arange(n_rows), coarsest)
        # A padded result is made contiguous in the same pass.
        sums = np.add(sums, self.intercept[:, None], out=sums if sums.flags.c_contiguous else None)
        if not math.isfinite(sums.sum()):
            raise ValueError(
                "The kernel overflows on these rows. Scale them as the training rows were."
            )
        return sums, errors

    def _kernel_sums(
        self, engine: Engine, rows: np.ndarray, coarsest: Precision
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Use the coarsest precision that saves time, and leaves few enough signs in doubt."""
        centres = engine.all_rows
        cost = engine.cost(len(rows) + READ_COST_IN_ROWS, len(centres), False)
        if coarsest < Precision.FLOAT64 and engine.has_float32 and cost > MIN_FLOAT32_COST:
            rounded = engine.rounded() if coarsest is Precision.INT16 else None
            if rounded is not None and self._is_decisive(rounded):
                engine = rounded
            errors = engine.error_bound(False) * self._masses + UNDERFLOW * engine.magnitude
            tight_enough = min(LOOSE_BOUND / len(centres), MAX_ERROR)
            is_loose = len(errors) == 1 and errors[0] > tight_enough
            if is_loose and len(rows) > SAMPLE_ROWS and not engine.remote and self._bounds_each_row:
                sums, errors = engine.bounded_matvec(rows, centres, self._first_output)
                return sums[None], errors[None]
            if errors.mean() < MAX_ERROR:
                return engine.matmat(rows, centres, self._coefficients, False).T, errors
        return engine.matmat(rows, centres, self._coefficients).T, None

    def _is_decisive(self, engine: Engine) -> bool:
        """Whether the error that the engine's float32 may have leaves few signs in doubt."""
        return bool(engine.error_bound(False) * self._masses.mean() < MAX_ERROR)

    @cached_property
    def _gains_by_rounding(self) -> bool:
        """Whether rows that are like the centres are worth rounding to int16."""
        if not isinstance(self.kernel, RBF) or self.coefficients.shape[0] == 0:
            return False
        rounded = self._engine.rounded()
        return rounded is not None and self._is_decisive(rounded)

    @cached_property
    def _bounds_each_row(self) -> bool:
        """Whether a bound for each row is worth having, as estimated on some of the centres."""
        engine, centres = self._engine, self._engine.all_rows
        sample = np.arange(0, len(centres), len(centres) // SAMPLE_ROWS + 1)
        errors = engine.bounded_matvec(sample, centres, self._first_output)[1]
        shared = engine.error_bound(False) * self._masses[0]
        return bool(np.median(errors) < min(MAX_ERROR, shared / 2))

    def decide(self, X: Any, rule: Rule) -> np.ndarray:
        """Return each row's answer by a `rule`, in the coarsest precision that leaves no doubt."""
        is_large = count_rows(X) >= DEFAULT_HEURISTICS.int16_rows and not isinstance(X, DeviceRows)
        precision = Precision.INT16 if is_large and self._gains_by_rounding else Precision.FLOAT32
        answers, rows = rule(*self.evaluate(X, precision))
        while len(rows):
            precision = Precision(precision + 1)
            answers[rows], unsure = rule(*self.evaluate(take_rows(X, rows), precision))
            rows = rows[unsure]
        return answers

    def not_negative(self, X: Any) -> np.ndarray:
        """Return f(X) ≥ 0 for a single output."""
        return self.decide(X, _sign_rule)

    def similarities(self, X: Any) -> np.ndarray:
        """Return k(X, centres) in float64, of shape (n_rows, n_centres)."""
        n_rows = count_rows(X)
        if self.coefficients.shape[0] == 0:
            return np.empty((n_rows, 0))
        engine = self._engine_for(X)
        return engine.submatrix(np.arange(n_rows), engine.all_rows)

    @cached_property
    def weights(self) -> LinearWeights:
        """For a linear kernel, the function as one weight for each feature."""
        return LinearWeights(self.centres, self.coefficients)

    @cached_property
    def _prefers_weights(self) -> bool:
        """Whether a linear model is faster by its weights than by its centres, or more exact.

        Sparse centres of many classes have thousands of outputs, whose weights would be huge.
        """
        n_centres, n_outputs = self.coefficients.shape
        if not sp.issparse(self.centres) or n_outputs == 1:
            return True
        by_weights = costs.SPARSE_WEIGHT * n_outputs * self.centres.nnz / n_centres
        if by_weights < self._engine.cost(1, n_centres, True):
            return True
        return not self._engine.error_bound(True) * self._masses.max() < NEGLIGIBLE_ERROR

    @cached_property
    def _engine(self) -> Engine:
        kernel = self.kernel
        if isinstance(kernel, Linear):  # The linear engine would go by the weights again.
            kernel = Polynomial(degree=1, gamma=1.0, coef0=0.0)
        return LocalData(self.centres).engine(kernel)

    def _engine_for(self, X: Any) -> Engine:
        """Return the engine of k(X, centres). The centres are copied once to a device of X."""
        if not isinstance(X, DeviceRows):
            return self._engine.with_rows(X)
        if X.device not in self._device_engines:
            centres = DeviceRows(X.device, X.device.put(self.centres))
            self._device_engines[X.device] = ArrayData(centres).engine(self.kernel)
        return self._device_engines[X.device].with_rows(X)

    @cached_property
    def _device_engines(self) -> dict[Any, Engine]:
        return {}

    @cached_property
    def _coefficients(self) -> Coefficients:
        matrix = self.coefficients
        indptr, indices = np.array(matrix.indptr, np.intp), np.array(matrix.indices, np.intp)
        return Coefficients(indptr, indices, np.array(matrix.data, np.float64))

    @cached_property
    def _first_output(self) -> np.ndarray:
        return self.coefficients.toarray()[:, 0]

    @cached_property
    def _masses(self) -> np.ndarray:
        """The sum of each output's absolute coefficients."""
        return abs(self.coefficients).sum(axis=0)

    def __reduce__(self) -> tuple[Any, ...]:
        # What is cached is laid out for this CPU, and may come back read-only.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))


@dataclass(frozen=True, eq=False)
class RescaledExpansion(Expansion):
    """The expansion of a linear model whose large columns were rescaled for the fit.

    Its centres are the support vectors with those columns made small. The dual form gives
    `support_vectors_` and `dual_coef_`, and is not used for predicting.
    """

    support_vectors: Any
    dual_coefficients: sp.csc_array

    def dual_form(self) -> tuple[Any, sp.csc_array]:
        return self.support_vectors, self.dual_coefficients
