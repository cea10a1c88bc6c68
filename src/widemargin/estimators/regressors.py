"""Support vector regression."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np

from widemargin.estimators import formulations
from widemargin.estimators.base import BaseSVM
from widemargin.estimators.fit import FitContext, FitResult
from widemargin.estimators.machine import KernelRegressor
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.parameters import POSITIVE, check_parameter
from widemargin.estimators.validation import check_targets
from widemargin.estimators.weighted_rows import WeightedRows
from widemargin.solver import DualProblem


class _BaseSVR(KernelRegressor, BaseSVM):
    """Base class of the regressors, which solve one problem with two variables for each row."""

    C: float

    @abstractmethod
    def _problem(self, rows: np.ndarray, y: np.ndarray) -> DualProblem:
        """Return the formulation, for rows with these targets."""

    def _targets(
        self, y: Any, n_rows: int, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        return check_targets(self, y, n_rows), weights

    def _solve(self, fit: FitContext) -> Outputs:
        y, offset = fit.training.centred_targets()
        solution = self._solve_single(fit, self._problem(fit.training.rows, y))
        outputs = Outputs.of(solution, self._cap(), twins=True)
        outputs.intercepts[0] += offset
        return outputs

    def _store(self, fit: FitContext, result: FitResult) -> None:
        super()._store(fit, result)
        self.support_targets_ = fit.training.targets[self.support_]

    def _decision_scale(self, training: WeightedRows) -> float:
        return float(np.ptp(training.targets[training.rows]))


class SVR(_BaseSVR):
    """ε-support vector regression, a drop-in for `sklearn.svm.SVR`.

    Parameters that are not listed here, and the attributes, are those of `SVC`, for a single
    output. `support_targets_`, of shape (n_SV,), holds the support vectors' targets.

    Parameters
    ----------
    epsilon : float, default=0.1
        Errors up to this size cost nothing.
    """

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.max_time = max_time

    def _problem(self, rows: np.ndarray, y: np.ndarray) -> DualProblem:
        return formulations.epsilon_svr(rows, y, float(self.epsilon))


class NuSVR(_BaseSVR):
    """ν-support vector regression, a drop-in for `sklearn.svm.NuSVR`.

    Parameters that are not listed here, and the attributes, are those of `SVC`, for a single
    output. `support_targets_`, of shape (n_SV,), holds the support vectors' targets.

    Parameters
    ----------
    nu : float, default=0.5
        At most this fraction of the rows lie outside the tube, whose width is fitted.
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
    ) -> None:
        self.nu = nu
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.max_time = max_time

    def _problem(self, rows: np.ndarray, y: np.ndarray) -> DualProblem:
        check_parameter(self, "C", self.C, POSITIVE)  # the sums are proportional to it
        return formulations.nu_svr(rows, y, float(self.nu))
