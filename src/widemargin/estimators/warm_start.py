"""What a fit with `warm_start` takes over from the last one.

The last coefficients b are a guess, which may be wrong in any way. To go on from it, the solver
needs the kernel sums K b on every row. With many support vectors, that one product is most of a
cold fit. So a large fit with a single output keeps its sums, and the next fit computes only those
of the appended rows, provided that the kernel and the earlier rows are still the same.
"""

from __future__ import annotations

import zlib
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.engines import Data, Engine, LocalData
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.weighted_rows import WeightedRows
from widemargin.kernels import Kernel, Linear
from widemargin.solver import ProblemBatch, Route, Solution, Status

# Rows are summed into a checksum this many values at a time, as they may need a contiguous copy.
CHECKSUM_VALUES = 1 << 18
# The sums are used while the rows have at most grown by this factor. Those of the new rows are
# taken in float64, which would otherwise cost more than all of them do in float32.
MAX_GROWTH = 1.5


class KernelSums(NamedTuple):
    """A model's K b on each training row, and a bound on its error: NaN for a row of weight 0."""

    values: np.ndarray
    errors: np.ndarray
    checksum: int

    @classmethod
    def of(
        cls, outputs: Outputs, data: Data, kernel: Any, engine: Engine, training: WeightedRows
    ) -> KernelSums | None:
        """Return the sums of a fit, unless they would be cheap to compute again."""
        solution = outputs.solution
        if solution is None or Route.BATCH in solution.routes or not isinstance(data, LocalData):
            return None
        if not isinstance(kernel, Kernel) or isinstance(kernel, Linear):
            return None
        solved = solution.get(0, 0, 0)
        if solved.status is not Status.CONVERGED:
            return None
        by_row = np.full((2, data.n_rows), np.nan)
        by_row[:, solved.rows] = solved.kernel_sums, solved.errors * _scales(engine, solved.rows)
        values, errors = by_row[:, training.firsts(engine.all_rows)] / solved.margin
        return cls(values, errors, _checksum(data, training, data.n_rows))

    def hold_for(self, data: Data, training: WeightedRows) -> bool:
        """Return whether the data begins with the rows of these sums, and has not many more."""
        n_rows = len(self.values)
        is_near = isinstance(data, LocalData) and n_rows <= data.n_rows <= MAX_GROWTH * n_rows
        return is_near and self.checksum == _checksum(data, training, n_rows)


def _scales(engine: Engine, rows: np.ndarray) -> np.ndarray | float:
    """The solver counts errors in units of each row's scale, which depends on the other rows."""
    if engine.row_scales is None:
        return 1.0
    return np.maximum(engine.row_scales[rows], np.finfo(float).tiny ** 0.5)


def _checksum(data: Data, training: WeightedRows, n_rows: int) -> int:
    """Cover the features of the first rows, and all that decides which signs they may take."""
    X, parts = data.X, [training.targets[:n_rows], training.unmerged_weights[:n_rows] > 0]
    if sp.issparse(X):
        parts += [X.indptr[: n_rows + 1], *(a[: X.indptr[n_rows]] for a in (X.indices, X.data))]
    else:
        parts += np.array_split(X[:n_rows], n_rows * X.shape[1] // CHECKSUM_VALUES + 1)
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(np.ascontiguousarray(part).data, checksum)
    return checksum


class WarmStart:
    """The last model's coefficients and perhaps its `sums`, moved onto the rows of a new fit.

    Attributes
    ----------
    dual_sum : float
        The mean Σ|b| of its outputs.
    """

    def __init__(
        self,
        support: np.ndarray,
        coefficients: sp.csc_array,
        training: WeightedRows,
        sums: KernelSums | None,
    ) -> None:
        self._n_rows = n_rows = len(training.targets)
        self._sums = sums
        self.dual_sum = float(np.abs(coefficients.data).sum() / coefficients.shape[1])
        outputs = np.arange(coefficients.shape[1]).repeat(np.diff(coefficients.indptr))
        rows = support[coefficients.indices]
        kept = rows < n_rows
        # A key names an output and a row. A last one, beyond all others, ends every search.
        keys = outputs[kept] * n_rows + training.firsts(rows[kept])
        keys = np.append(keys, np.iinfo(np.intp).max)
        self._keys, places = np.unique(keys, return_inverse=True)
        self._coefficients = np.bincount(places, np.append(coefficients.data[kept], 0))

    def apply(self, batch: ProblemBatch, outputs: np.ndarray, engine: Engine) -> None:
        """Give the start to a batch, whose problems are those of some `outputs`."""
        problems, rows = batch.problems, batch.problems.rows
        keys = outputs.repeat(np.diff(batch.starts)) * self._n_rows + rows
        places = self._keys.searchsorted(keys)
        guess = np.where(self._keys[places] == keys, self._coefficients[places], 0.0)
        batch.guess = guess if guess.any() else None
        if self._sums is None or batch.guess is None:
            return
        b = np.where(guess * (problems.lower + problems.upper) > 0, guess, 0.0)
        by_row = np.full((2, self._n_rows), np.nan)
        by_row[:, : len(self._sums.values)] = self._sums.values, self._sums.errors
        new = np.unique(rows[np.isnan(by_row[0, rows])])
        by_row[0, new], by_row[1, new] = engine.matvec(new, rows[b != 0], b[b != 0]), 0
        values, errors = by_row[0, rows], by_row[1, rows] / _scales(engine, rows)
        batch.warm = Solution(rows, b, values, errors, 0.0, 0.0, 1.0, 0.0, 0, Status.CONVERGED)
