"""The steps of a fit, which all the estimators share.

    fit
     ├─ _prepare          checks y with `_targets`, chooses the engine, and merges duplicate rows
     ├─ fit_subsamples    only under `max_time`: `_train` on subsamples, in case time runs out
     ├─ _train            finds the model, for a linear kernel perhaps on rescaled columns
     │   └─ _solve        builds each output's `_problem`, and passes them to `_solve_batch`
     ├─ _store            sets the fitted attributes
     └─ _report           warns if the fit is unfinished or useless

Each family has its own `_targets` and `_solve`: see `classifiers.py`, `regressors.py` and
`one_class.py`. Each estimator has its own `_problem`, one of those in `formulations.py`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from widemargin.engines import Data, persist_together, with_gram_matrix
from widemargin.estimators import diagnosis, large_columns
from widemargin.estimators.fit import FitContext, FitResult
from widemargin.estimators.machine import KernelMachine
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.parameters import check_parameters, resolve_gamma, resolve_kernel
from widemargin.estimators.time_limit import fit_subsamples
from widemargin.estimators.validation import check_features, check_weights
from widemargin.estimators.warm_start import KernelSums, WarmStart
from widemargin.estimators.weighted_rows import WeightedRows, overwrite_unweighted
from widemargin.kernels import Linear
from widemargin.runtime import Deadline, ProgressBar, thread_budget, undone_on_failure, workspace
from widemargin.solver import (
    BatchSolution,
    DualProblem,
    ProblemBatch,
    Settings,
    Status,
    solve_batch,
)

# This cap stands for an infinite one. Under it, one of several duplicate rows takes the whole of
# their coefficient.
UNCAPPED = 1e150


class BaseSVM(KernelMachine, ABC):
    """Base class of the estimators that are fitted by solving dual problems."""

    tol: float
    cache_size: float
    max_iter: int
    max_time: float | None
    verbose: bool | int
    warm_start: bool
    fit_status_: int
    kkt_violation_: float
    # If the coefficients sum to zero, a linear kernel gives the same model about any origin.
    _sums_to_zero = True
    # The coefficients are the dual problem's, and so bounded by C. Those of landmarks are not.
    _is_dual = True
    _kernel_sums: KernelSums | None = None  # for the next warm start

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
            workspace(),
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
            # A warm start goes on from this fit's model, so that must not be a subsample's.
            needs_fallback = self.max_time is not None and not self.warm_start
            n_classes = len(getattr(self, "classes_", [0]))
            fallback = fit_subsamples(fit, self._train, n_classes) if needs_fallback else None
            result = self._train(fit)
            if fallback and not result.converged and fallback.is_better(self, fit, result):
                self._store(fit, fallback.result)
                self.fit_status_, self.kkt_violation_ = 1, math.inf
                diagnosis.warn_subsampled(self, len(fallback.rows))
            else:
                self._store(fit, result)
                self._report(fit, result.outputs)
        return self

    def _prepare(self, data: Data, y: Any, sample_weight: Any, settings: Settings) -> FitContext:
        """Check the targets and the kernel, and set up the engine that computes its values."""
        sample_weight = check_weights(sample_weight, data.n_rows)
        targets, weights = self._targets(y, data.n_rows, sample_weight)
        data = overwrite_unweighted(data, sample_weight, self.kernel)
        data = with_gram_matrix(data, settings.heuristics.engine.gram_matrix_up_to)
        self.gamma_ = resolve_gamma(self, data, sample_weight)
        kernel = resolve_kernel(self, self.gamma_)
        engine = data.engine(kernel, self._sums_to_zero, settings.heuristics.engine)
        diagnosis.refuse_overflow(engine, kernel)
        training = WeightedRows(engine, targets, weights)
        diagnosis.warn_if_asymmetric(engine, kernel, training.rows)
        warm_start = self._warm_start(data, kernel, training)
        random_state = getattr(self, "random_state", None)
        return FitContext(data, kernel, engine, training, settings, warm_start, random_state)

    def _warm_start(self, data: Data, kernel: Any, training: WeightedRows) -> WarmStart | None:
        """Return what this fit may take over from the last one."""
        if not (self.warm_start and hasattr(self, "expansion_")):
            return None
        sums = self._kernel_sums
        is_alike = len(getattr(self, "classes_", ())) <= 2 and kernel == self.kernel_
        if sums and not (is_alike and sums.hold_for(data, training)):
            sums = None
        return WarmStart(self.support_, self.expansion_.coefficients, training, sums)

    def _train(self, fit: FitContext) -> FitResult:
        """Find the model, without changing the estimator."""
        if not (isinstance(fit.kernel, Linear) and self._sums_to_zero):
            return self._train_unscaled(fit)
        return large_columns.fit_linear(
            fit,
            self._train_unscaled,
            C=getattr(self, "C", math.inf),
            unit=self._decision_scale(fit.training),
            is_dual=self._is_dual,
            has_nu=hasattr(self, "nu"),
        )

    def _train_unscaled(self, fit: FitContext) -> FitResult:
        """Find the model on the columns as they are."""
        outputs = self._solve(fit)
        large_columns.restore_zero_sums(outputs, fit.engine, fit.training.weights)
        unmerged = fit.training.split_among_duplicates(outputs)
        is_support = np.zeros(fit.data.n_rows, bool)
        is_support[unmerged.rows] = True
        support, n_support = self._order_support(is_support.nonzero()[0], fit.training.targets)
        return FitResult(outputs, fit.expansion(unmerged, support), support, n_support)

    def _store(self, fit: FitContext, result: FitResult) -> None:
        """Set the fitted attributes."""
        self._install(result.expansion, result.support, result.n_support)
        outputs = result.outputs
        margins = [norm**-0.5 if norm > 0 else math.inf for norm in outputs.squared_norms.tolist()]
        self.margin_: Any = margins[0] if len(margins) == 1 else np.array(margins)
        self.kkt_violation_ = float(max(outputs.violations.tolist()))
        self.fit_status_ = int(not result.converged)
        self._routes = outputs.routes
        self.__dict__.pop("_kernel_sums", None)
        solved = outputs, fit.data, fit.kernel, fit.engine, fit.training
        if self.warm_start and self._is_dual and (sums := KernelSums.of(*solved)):
            self._kernel_sums = sums
        self.n_iter_: Any = self._as_n_iter(np.minimum(outputs.steps, 2**31 - 1).astype(np.int32))
        self.shape_fit_ = getattr(fit.data.X, "shape", (fit.data.n_rows,))

    def _report(self, fit: FitContext, outputs: Outputs) -> None:
        """Warn if the fit did not finish, or if its model is useless."""
        if self.verbose:
            routes = ", ".join(sorted(outputs.routes))
            fit.settings.progress.update(1, f"violation {self.kkt_violation_:.2g} ({routes})")
        if self.fit_status_ == 0:
            diagnosis.warn_if_useless(self, outputs, fit.data, fit.engine, fit.training)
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
        if fit.warm_start:
            fit.warm_start.apply(batch, np.zeros(1, np.intp), fit.engine)
        return self._solve_batch(fit, batch, fit.settings, 0)

    def _solve_batch(
        self, fit: FitContext, batch: ProblemBatch, settings: Settings, output: int
    ) -> BatchSolution:
        """Call the solver. `output` is the one that the batch's first problem belongs to."""
        solution = solve_batch(fit.engine, batch, settings)
        if batch.is_hard_margin and (solution.status == Status.UNBOUNDED).any():
            raise ValueError(
                f"C=inf allows no errors, but {self._why_no_hard_margin(output)}. Use a finite C."
            )
        return solution

    def _Cs(self) -> np.ndarray:
        """Return C as an array of one item, since a batch takes a sequence of them."""
        return np.array([getattr(self, "C", 1)], float)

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

    def _as_n_iter(self, steps: np.ndarray) -> Any:
        """Return `n_iter_` in scikit-learn's form."""
        return int(steps[0])
