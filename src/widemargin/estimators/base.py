"""The steps of a fit, which all the estimators share.

    fit
     ├─ _prepare            checks y with `_targets`, chooses the engine, and merges duplicate rows
     ├─ _fallback           only under `max_time`: fits subsamples, in case time runs out
     ├─ _fit_rows           takes these two steps, for a linear kernel perhaps on rescaled columns
     │   ├─ _solve          builds each output's `_problem`, and calls `solver.solve_batch`
     │   └─ _store          sets the fitted attributes
     └─ _report             warns if the fit is unfinished or useless

Each family has its own `_targets` and `_solve`: see `classifiers.py`, `regressors.py` and
`one_class.py`. Each estimator has its own `_problem`, one of those in `formulations.py`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from widemargin.engines import Data, persist_together
from widemargin.estimators import diagnosis, large_columns
from widemargin.estimators.fit import FitContext
from widemargin.estimators.large_columns import restore_zero_sums
from widemargin.estimators.machine import KernelMachine
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.parameters import check_parameters, resolve_gamma, resolve_kernel
from widemargin.estimators.time_limit import SubsampleFallback
from widemargin.estimators.validation import check_features, check_weights
from widemargin.estimators.weighted_rows import WeightedRows, overwrite_unweighted
from widemargin.kernels import Linear
from widemargin.runtime import Deadline, ProgressBar, thread_budget, undone_on_failure
from widemargin.solver import (
    BatchSolution,
    DualProblem,
    ProblemBatch,
    Settings,
    Solution,
    Solver,
    Status,
    solve,
    solve_batch,
    solve_hard_margin,
)

# This cap stands for an infinite one. Under it, one of several duplicate rows takes the whole of
# their coefficient.
UNCAPPED = 1e150


class BaseSVM(KernelMachine, ABC):
    """A kernel machine fitted by solving dual problems."""

    tol: float
    cache_size: float
    max_iter: int
    max_time: float | None
    verbose: bool | int
    warm_start: bool
    # If the coefficients sum to zero, a linear kernel gives the same model about any origin.
    _sums_to_zero = True
    # The coefficients are the dual problem's, and so bounded by C. Those of landmarks are not.
    _is_dual = True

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
        X, y, sample_weight = persist_together(X, y, sample_weight)
        with (
            undone_on_failure(self),
            thread_budget(self.n_jobs),
            ProgressBar("Fitting" if self.verbose else None) as progress,
        ):
            settings = Settings(
                tol=float(self.tol),
                cache_bytes=self.cache_size * 2**20,
                max_steps=math.inf if self.max_iter < 0 else self.max_iter,
                deadline=Deadline(self.max_time),
                progress=progress,
            )
            fit = self._prepare(check_features(self, X, reset=True), y, sample_weight, settings)
            fallback = self._fallback(fit)
            outputs = self._fit_rows(fit)
            self._report(fit, outputs, fallback)
        return self

    def _prepare(self, data: Data, y: Any, sample_weight: Any, settings: Settings) -> FitContext:
        """Check the targets and the kernel, and set up the engine that computes its values."""
        sample_weight = check_weights(sample_weight, data.n_rows)
        targets, weights = self._targets(y, data.n_rows, sample_weight)
        data = overwrite_unweighted(data, sample_weight, self.kernel)
        self.gamma_ = resolve_gamma(self, data, sample_weight)
        kernel = resolve_kernel(self, self.gamma_)
        engine = data.engine(kernel, self._sums_to_zero, settings.heuristics.engine)
        diagnosis.refuse_overflow(engine, kernel)
        training = WeightedRows(engine, targets, weights)
        diagnosis.warn_if_asymmetric(engine, kernel, training.rows)
        warm = self.warm_start and hasattr(self, "expansion_")
        previous = (self.support_, self.expansion_.coefficients) if warm else None
        return FitContext(data, kernel, engine, training, settings, previous)

    def _fallback(self, fit: FitContext) -> SubsampleFallback | None:
        """Under `max_time`, fit subsamples first.

        With `warm_start` there is no fallback, since the next fit goes on from this one's model.
        """
        if self.max_time is None or self.warm_start:
            return None

        def fit_part(model: BaseSVM, part: WeightedRows, deadline: Deadline) -> Outputs:
            return model._fit_rows(fit.with_training(part, deadline))

        fallback = SubsampleFallback(self, fit.training, fit_part)
        fallback.prepare(fit.settings.deadline)
        return fallback

    def _fit_rows(self, fit: FitContext) -> Outputs:
        """Solve, and set the fitted attributes. A linear kernel may rescale huge columns."""
        if isinstance(fit.kernel, Linear) and self._sums_to_zero:
            return large_columns.fit_linear(self, fit)
        return self._solve_and_store(fit)

    def _solve_and_store(self, fit: FitContext) -> Outputs:
        outputs = self._solve(fit)
        restore_zero_sums(outputs, fit.engine, fit.training.weights)
        self._store(fit, outputs)
        return outputs

    def _report(
        self, fit: FitContext, outputs: Outputs, fallback: SubsampleFallback | None
    ) -> None:
        """Warn if the fit did not finish, or if its model is useless."""
        if self.verbose:
            routes = ", ".join(sorted(outputs.routes))
            fit.settings.progress.update(1, f"violation {self.kkt_violation_:.2g} ({routes})")
        if self.fit_status_ == 0:
            diagnosis.warn_if_useless(self, outputs, fit.data, fit.engine, fit.training)
        elif fallback and fit.settings.deadline.expired() and fallback.replace_if_better(fit.data):
            diagnosis.warn_subsampled(self, len(fallback.rows))
        else:
            diagnosis.warn_unfinished(self, outputs, fit.data)

    @abstractmethod
    def _targets(
        self, y: Any, n_rows: int, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Check y, and return numeric targets and the rows' final weights."""

    @abstractmethod
    def _solve(self, fit: FitContext) -> Outputs:
        """Solve one problem for each output of the fitted function."""

    def _solve_single(self, fit: FitContext, problem: DualProblem) -> BatchSolution:
        """Solve the problem of an estimator that has one output."""
        batch = ProblemBatch.of(problem, fit.training.weights[None], self._Cs())
        return solve_batch(fit.engine, batch, fit.settings, self._custom_solver(fit, 0))

    def _custom_solver(self, fit: FitContext, output: int) -> Solver | None:
        """Return what solves one output and its folds in place of the batch's usual two phases.

        That is None, except for a warm start, an infinite C, and the estimators on landmarks.
        """
        hard_margin = getattr(self, "C", 1) == math.inf
        if fit.previous is None and not hard_margin:
            return None

        def solver(problem: DualProblem, settings: Settings, warm: Solution | None) -> Solution:
            guess = fit.guess(output, problem) if warm is None else None
            if not hard_margin:
                return solve(fit.engine, problem, settings, guess, warm)
            if solution := solve_hard_margin(fit.engine, problem, settings, guess, warm):
                return solution
            raise ValueError(
                f"C=inf allows no errors, but {self._why_no_hard_margin(output)}. Use a finite C."
            )

        return solver

    def _Cs(self) -> np.ndarray:
        """Return what multiplies the formulation's bounds. A hard margin finds its own C."""
        C = getattr(self, "C", 1)
        return np.array([C if math.isfinite(C) else 1], float)

    def _cap(self) -> float:
        """Return the largest coefficient that the solver may give a row of weight 1."""
        return min(float(getattr(self, "C", 1)), UNCAPPED) if self._is_dual else UNCAPPED

    def _why_no_hard_margin(self, output: int) -> str:
        """Say why an output has no hard margin."""
        return "no function of this kernel passes within epsilon of every target"

    def _decision_scale(self, training: WeightedRows) -> float:
        """Return how much the decision values should vary: 1 for a margin, say."""
        return 1.0

    def _order_support(
        self, support: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the support vectors in scikit-learn's order, and `n_support_`."""
        return support, np.array([len(support)])

    def _store(self, fit: FitContext, outputs: Outputs) -> None:
        """Set the fitted attributes."""
        outputs = fit.training.share_among_duplicates(outputs)
        is_support = np.zeros(fit.data.n_rows, bool)
        is_support[outputs.rows] = True
        support, n_support = self._order_support(is_support.nonzero()[0], fit.training.targets)
        self._install(fit.expansion(outputs, support), support, n_support)

        margins = [norm**-0.5 if norm > 0 else math.inf for norm in outputs.squared_norms.tolist()]
        self.margin_: Any = margins[0] if len(margins) == 1 else np.array(margins)
        self.kkt_violation_ = float(max(outputs.violations.tolist()))
        self.fit_status_ = int(set(outputs.statuses.tolist()) != {Status.CONVERGED})
        self._routes = outputs.routes
        self.n_iter_: Any = self._as_n_iter(np.minimum(outputs.steps, 2**31 - 1).astype(np.int32))
        self.shape_fit_ = getattr(fit.data.X, "shape", (fit.data.n_rows,))

    def _as_n_iter(self, steps: np.ndarray) -> Any:
        """Return `n_iter_` in scikit-learn's form."""
        return int(steps[0])
