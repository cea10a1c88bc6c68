"""What the estimators share: the steps of a fit, and the attributes that it leaves."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin.engines import PRECOMPUTED, Data, Engine, together
from widemargin.estimators import diagnosis, large_columns
from widemargin.estimators.onnx_hooks import OnnxHooks
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.parameters import check_parameters, resolve_gamma, resolve_kernel
from widemargin.estimators.sample import Sample, overwrite_unweighted
from widemargin.estimators.time_limit import SubsampleFallback
from widemargin.estimators.validation import check_features, check_weights
from widemargin.estimators.zero_sum import restore_zero_sums
from widemargin.expansion import Expansion
from widemargin.kernels import Kernel, Linear
from widemargin.runtime import Watch, thread_budget, undone_on_failure
from widemargin.solver import (
    Batch,
    Problem,
    Settings,
    Solution,
    Solver,
    Status,
    solve,
    solve_batch,
    solve_hard_margin,
)

# Up to this many rows, reaching machine precision costs less than checking the input did.
POLISHED_ROWS = 300
# This stands for no bound on a coefficient, so that the first of some duplicates takes all of it.
UNCAPPED = 1e150


@dataclass
class Fit:
    """What the problems of one fit have in common."""

    data: Data
    kernel: Any
    engine: Engine
    sample: Sample
    settings: Settings
    sample_weight: np.ndarray | None
    previous: tuple[np.ndarray, sp.csc_array] | None  # support and coefficients, for a warm start

    def guess(self, output: int, problem: Problem) -> np.ndarray | None:
        """Return the previous coefficients of one output, for the variables of `problem`."""
        if self.previous is None or output >= self.previous[1].shape[1]:
            return None
        support, matrix = self.previous
        span = slice(*matrix.indptr[output : output + 2])
        rows, n_rows = support[matrix.indices[span]], self.engine.n_rows
        by_row = np.bincount(rows, matrix.data[span], n_rows)[:n_rows]
        return self.sample.merge(by_row)[problem.rows]


class KernelMachine(OnnxHooks, BaseEstimator):
    """An estimator that predicts from an `Expansion`, however that was found."""

    kernel: Any
    n_jobs: int | None
    expansion_: Expansion

    def _install(self, expansion: Expansion, support: np.ndarray, n_support: np.ndarray) -> None:
        """Set the fitted function, and scikit-learn's attributes that describe it."""
        centres, coefficients = expansion.dual_form()
        dual_coef = self._dual_coefficients(coefficients, n_support)
        if not isinstance(expansion.kernel, Kernel):
            centres = np.empty((0, 0))
        elif sp.issparse(centres):
            centres, dual_coef = _as_sklearn_sparse(centres), _as_sklearn_sparse(dual_coef)
        self.expansion_, self.kernel_, self.intercept_ = (
            expansion,
            expansion.kernel,
            expansion.intercept,
        )
        self.support_, self.n_support_ = support.astype(np.int32), n_support.astype(np.int32)
        self.support_vectors_, self.dual_coef_ = centres, dual_coef

    def _dual_coefficients(self, coefficients: sp.csc_array, n_support: np.ndarray) -> np.ndarray:
        out = np.zeros((1, coefficients.shape[0]))
        out[0, coefficients.indices] = coefficients.data
        return out

    @property
    def coef_(self) -> Any:
        """The weight of each feature, of shape (n_outputs, n_features), for a linear kernel."""
        if not isinstance(getattr(self, "kernel_", None), Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = self.expansion_.weights.matrix()
        weights = _as_sklearn_sparse(weights) if sp.issparse(weights) else weights
        (weights.data if sp.issparse(weights) else weights).flags.writeable = False
        return weights

    def _apply(self, X: Any, function: Callable[[Any], np.ndarray]) -> Any:
        """Check X, and join the results of `function` on its batches."""
        if not hasattr(self, "expansion_"):
            check_is_fitted(self)
        data = check_features(self, X, reset=False)
        with nullcontext() if self.n_jobs is None else thread_budget(self.n_jobs):
            return data.apply(
                lambda rows: _joined([function(b) for b in self.expansion_.batches(rows)])
            )

    def _values(self, X: Any) -> np.ndarray:
        """The first output of the fitted function on a checked batch."""
        return self.expansion_.evaluate(X)[0][0]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "expansion_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == PRECOMPUTED
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags


class BaseSVM(KernelMachine, ABC):
    """A kernel machine fitted by solving dual problems."""

    tol: float
    cache_size: float
    max_iter: int
    max_time: float | None
    verbose: bool | int
    warm_start: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With ``kernel="precomputed"``, the kernel matrix of shape (n_samples, n_samples).
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            A row of weight k counts as k copies; one of weight 0 or less is left out.

        Returns
        -------
        self
        """
        check_parameters(self)
        X, y, sample_weight = together(X, y, sample_weight)
        with (
            undone_on_failure(self),
            thread_budget(self.n_jobs),
            Watch(self.max_time, "Fitting" if self.verbose else None) as watch,
        ):
            self._fit(check_features(self, X, reset=True), y, sample_weight, watch)
        return self

    def _fit(self, data: Data, y: Any, sample_weight: Any, watch: Watch) -> None:
        sample_weight = check_weights(sample_weight, data.n_rows)
        targets, weights = self._targets(y, data.n_rows, sample_weight)
        data = overwrite_unweighted(data, sample_weight, self.kernel)
        self.gamma_ = resolve_gamma(self, data, sample_weight)
        kernel = resolve_kernel(self, self.gamma_)
        engine = data.engine(kernel, shift=self._sums_to_zero)
        diagnosis.refuse_overflow(engine, kernel)
        sample = Sample(engine, targets, weights)
        diagnosis.warn_if_asymmetric(engine, kernel, sample.rows)
        warm = self.warm_start and hasattr(self, "expansion_")
        previous = (self.support_, self.expansion_.coefficients) if warm else None

        def fit(model: BaseSVM, sample: Sample, watch: Watch) -> Outputs:
            settings = model._settings(watch, polish=len(sample.rows) <= POLISHED_ROWS)
            shared = Fit(data, kernel, engine, sample, settings, sample_weight, previous)
            if isinstance(kernel, Linear) and self._sums_to_zero:
                return large_columns.fit_linear(model, shared)
            return model._fit_as_given(shared)

        fallback = None
        # With `warm_start`, the next fit needs what this one reaches, however little that is.
        if self.max_time is not None and not self.warm_start:
            fallback = SubsampleFallback(self, sample, fit)
            fallback.prepare(watch)
        outputs = fit(self, sample, watch)
        if self.verbose:
            routes = ", ".join(sorted(outputs.routes))
            watch.show(1, f"violation {self.kkt_violation_:.2g} ({routes})")
        if self.fit_status_ == 0:
            diagnosis.warn_if_useless(self, outputs, data, engine, sample)
        elif fallback and watch.expired() and fallback.replace_if_better(data):
            diagnosis.warn_subsampled(self, len(fallback.rows))
        else:
            diagnosis.warn_unfinished(self, outputs, data)

    def _fit_as_given(self, fit: Fit) -> Outputs:
        """Solve on the rows of `fit`, and set the fitted attributes."""
        outputs = self._solve(fit)
        restore_zero_sums(outputs, fit.engine, fit.sample.weights)
        self._collect(outputs, fit.data, fit.engine, fit.sample, fit.kernel)
        return outputs

    _sums_to_zero = True  # whether the coefficients do, so that a linear kernel may be shifted
    _is_dual = True  # whether the coefficients are those of the dual problem

    @abstractmethod
    def _targets(
        self, y: Any, n_rows: int, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Check y, and return numeric targets and the rows' final weights."""

    @abstractmethod
    def _solve(self, fit: Fit) -> Outputs:
        """Solve one problem for each output of the fitted function."""

    def _solve_single(self, fit: Fit, problem: Problem) -> Solution:
        """Solve the problem of an estimator that has one output."""
        batch = Batch.of(problem, fit.sample.weights[None], self._Cs())
        return solve_batch(fit.engine, batch, fit.settings, self._solver(fit, 0))

    def _solver(self, fit: Fit, output: int) -> Solver | None:
        """Return what solves one output and then its folds, if a plain batch cannot."""
        hard_margin = getattr(self, "C", 1) == math.inf
        if fit.previous is None and not hard_margin:
            return None

        def solver(problem: Problem, settings: Settings, warm: Solution | None) -> Solution:
            guess = fit.guess(output, problem) if warm is None else None
            if not hard_margin:
                return solve(fit.engine, problem, settings, guess, warm)
            if solution := solve_hard_margin(fit.engine, problem, settings, guess, warm):
                return solution
            raise ValueError(
                f"C=inf allows no errors, but {self._obstacle(output)}. Use a finite C."
            )

        return solver

    def _Cs(self) -> np.ndarray:
        """Return what multiplies the formulation's bounds. A hard margin finds its own C."""
        C = getattr(self, "C", 1)
        return np.array([C if math.inf > C else 1], float)

    def _cap(self) -> float:
        """Return the largest coefficient that the solver may give a row of weight 1."""
        return min(float(getattr(self, "C", 1)), UNCAPPED) if self._is_dual else UNCAPPED

    def _obstacle(self, output: int) -> str:
        """Say why an output has no hard margin."""
        return "no function of this kernel passes within epsilon of every target"

    def _spread(self, sample: Sample) -> float:
        """Return how much the decision function should vary."""
        return 1.0

    def _order(self, support: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the support vectors in scikit-learn's order, and `n_support_`."""
        return support, np.array([len(support)])

    def _settings(self, watch: Watch, polish: bool = False) -> Settings:
        max_steps = math.inf if self.max_iter < 0 else self.max_iter
        return Settings(
            float(self.tol), self.cache_size * 2**20, max_steps, polish=polish, watch=watch
        )

    def _collect(
        self, outputs: Outputs, data: Data, engine: Engine, sample: Sample, kernel: Any
    ) -> None:
        """Turn the solved problems into one expansion and the fitted attributes."""
        rows, values, counts, *_ = sample.spread(outputs)
        used = np.zeros(data.n_rows, bool)
        used[rows] = True
        support, n_support = self._order(used.nonzero()[0], sample.targets)
        position, starts = np.empty(data.n_rows, np.intp), np.zeros(len(counts) + 1, np.intp)
        position[support] = np.arange(len(support))
        counts.cumsum(out=starts[1:])
        coefficients = sp.csc_array((values, position[rows], starts), (len(support), len(counts)))
        coefficients.sort_indices()

        centres = support if isinstance(kernel, str) else data.take(support)
        if isinstance(kernel, Kernel):
            centres = centres.astype(np.float64, copy=False)
        expansion = Expansion(kernel, centres, coefficients, outputs.intercepts.copy())
        if engine.origin is not None and len(support):
            shifted, amounts = engine.origin
            origin = sp.csr_array((amounts, shifted, [0, len(shifted)]), (1, centres.shape[1]))
            expansion.intercept[:] -= expansion.weights(origin)[:, 0]
        self._install(expansion, support, n_support)

        margins = [norm**-0.5 if norm > 0 else math.inf for norm in outputs.squared_norms.tolist()]
        self.margin_: Any = margins[0] if len(margins) == 1 else np.array(margins)
        self.kkt_violation_ = float(outputs.violations.max())
        self.fit_status_ = int(set(outputs.statuses.tolist()) != {Status.CONVERGED})
        self._routes = outputs.routes
        self.n_iter_: Any = self._count_steps(np.minimum(outputs.steps, 2**31 - 1).astype(np.int32))
        self.shape_fit_ = getattr(data.X, "shape", (data.n_rows,))

    def _count_steps(self, steps: np.ndarray) -> Any:
        return int(steps[0])


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _as_sklearn_sparse(matrix: Any) -> Any:
    arrays = get_config().get("sparse_interface") == "sparray"
    return sp.csr_array(matrix) if arrays else sp.csr_matrix(matrix)
