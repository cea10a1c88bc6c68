"""The one fitted function:  f(x) = Σⱼ coefficients[j] k(centres[j], x) + intercept.

Exact, landmark and imported models all reduce to it, so predicting, explaining, plotting and saving
are written once. Each centre is evaluated once for all the outputs, such as class pairs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.compiled.tiles import Terms
from widemargin.engines import (
    ArrayData,
    DeviceRows,
    Engine,
    LocalData,
    Weights,
    count_rows,
    take_rows,
)
from widemargin.engines.cpu.buffers import padded
from widemargin.kernels import Linear

BATCH_VALUES = 1 << 21  # in a batch of rows, counting their features and their outputs: 16 MB
ROUGHEST = 0.5  # past this error, float32 would leave too many signs in doubt to save any time
FINE = 0.25  # under this error, so few signs are in doubt that a bound for each row gains nothing
UNDERFLOW = 1e-30  # what float32 may lose of all the coefficients that are too small for it
SAMPLE = 64  # rows
WORTH_BOUNDING = 1e5  # ns of a product: with less, finding the bound costs what float32 saves
STREAMING = 4  # rows: what reading the centres from memory costs, however few rows there are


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
        size = padded(max(BATCH_VALUES // width, 256))
        if n_rows <= size:
            yield X
        elif isinstance(X, np.ndarray) or sp.issparse(X):
            yield from (X[start : start + size] for start in range(0, n_rows, size))
        else:
            for start in range(0, n_rows, size):
                yield take_rows(X, np.arange(start, min(start + size, n_rows)))

    def evaluate(self, X: Any, rough: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
        """Return f(X), of shape (n_outputs, n_rows), and a bound on each output's error.

        The bound is None in float64, which is used unless `rough` allows float32. That of a
        single output may be an array, with an item for each row.
        """
        n_rows, errors = count_rows(X), None
        if len(self._everything) == 0:
            sums = np.zeros((len(self.intercept), n_rows))
        elif isinstance(self.kernel, Linear):
            sums = self.weights(X)
        else:
            engine = self._engine_beside(X)
            source, rows = engine.adopt(X), np.arange(n_rows)
            cost = engine.cost(n_rows + STREAMING, engine.n_rows, False)
            rough = rough and engine.has_float32 and cost > WORTH_BOUNDING
            if rough and (found := self._rough_sums(engine, source, rows)):
                sums, errors = found
            else:
                sums = engine.reduce(source, rows, self._everything, self._terms, True)
        sums += self.intercept[:, None]
        if not math.isfinite(sums.sum()):
            raise ValueError(
                "The kernel overflows on these rows. Scale them as the training rows were."
            )
        return sums, errors

    def _rough_sums(
        self, engine: Engine, source: Any, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the sums in float32 with their bounds, unless too many signs would be in doubt."""
        errors = engine.rounding(False, source) * self._masses + UNDERFLOW * engine.magnitude
        by_row = len(errors) == 1 and errors[0] > FINE and len(rows) > SAMPLE and self._bounds_rows
        if by_row and (found := engine.rough_sums(source, rows, self.coefficients.toarray()[:, 0])):
            return found[0][None], found[1][None]
        if errors.mean() < ROUGHEST:
            return engine.reduce(source, rows, self._everything, self._terms, False), errors
        return None

    @cached_property
    def _bounds_rows(self) -> bool:
        """Whether a bound for each row is worth having, to judge by some of the centres."""
        engine, some = self._engine, self._everything[:: len(self._everything) // SAMPLE + 1]
        found = engine.rough_sums(engine.own, some, self.coefficients.toarray()[:, 0])
        return found is not None and bool(np.median(found[1]) < ROUGHEST)

    def not_negative(self, X: Any) -> np.ndarray:
        """Return f(X) ≥ 0 for a single output: in float32, then in float64 where in doubt."""
        (values,), errors = self.evaluate(X, rough=True)
        if errors is not None and len(unsure := np.flatnonzero(np.abs(values) <= errors[0])):
            values[unsure] = self.evaluate(take_rows(X, unsure))[0][0]
        return values >= 0

    def similarities(self, X: Any) -> np.ndarray:
        """Return k(X, centres) in float64, of shape (n_rows, n_centres)."""
        n_rows = count_rows(X)
        if len(self._everything) == 0:
            return np.empty((n_rows, 0))
        engine, rows = self._engine_beside(X), np.arange(n_rows)
        if n_rows == 1:
            return engine.values(engine.adopt(X), rows, self._everything).T
        out = np.empty((len(self._everything), padded(n_rows)))
        engine.block(rows, self._everything, out, engine.adopt(X))
        return out[:, :n_rows].T

    @cached_property
    def weights(self) -> Weights:
        """For a linear kernel, the function as one weight for each feature."""
        return Weights(self.centres, self.coefficients)

    @cached_property
    def _engine(self) -> Engine:
        return LocalData(self.centres).engine(self.kernel)

    def _engine_beside(self, X: Any) -> Engine:
        """Return the engine for the centres, which are copied once to the device that X is on."""
        if not isinstance(X, DeviceRows):
            return self._engine
        if X.device not in self._device_engines:
            centres = DeviceRows(X.device, X.device.put(self.centres))
            self._device_engines[X.device] = ArrayData(centres).engine(self.kernel)
        return self._device_engines[X.device]

    @cached_property
    def _device_engines(self) -> dict[Any, Engine]:
        return {}

    @cached_property
    def _everything(self) -> np.ndarray:
        return np.arange(self.coefficients.shape[0])

    @cached_property
    def _terms(self) -> Terms:
        matrix = self.coefficients
        return (
            np.array(matrix.indptr, np.intp),
            np.array(matrix.indices, np.intp),
            np.array(matrix.data, float),
        )

    @cached_property
    def _masses(self) -> np.ndarray:
        return abs(self.coefficients).sum(axis=0)

    def __reduce__(self) -> tuple[Any, ...]:
        # What is cached is laid out for this CPU, and may come back read-only.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))


@dataclass(frozen=True, eq=False)
class ShrunkExpansion(Expansion):
    """A linear function of columns so large that its dual form loses the weights in float64.

    Its centres are the support vectors with those columns shrunk. The dual form is only shown.
    """

    support_vectors: Any
    dual_coefficients: sp.csc_array

    def dual_form(self) -> tuple[Any, sp.csc_array]:
        return self.support_vectors, self.dual_coefficients
