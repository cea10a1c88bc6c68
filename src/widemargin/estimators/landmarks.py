"""SVMs whose function uses a limited number of training rows, however many there are."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from widemargin.estimators import formulations
from widemargin.estimators.base import BaseSVM
from widemargin.estimators.classifiers import _BaseSVC
from widemargin.estimators.fit import FitContext
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.parameters import POSITIVE, check_parameter
from widemargin.estimators.regressors import _BaseSVR
from widemargin.solver import BatchSolution, DualProblem, ProblemBatch, Settings
from widemargin.solver.landmarks import solve_on_landmarks

# One problem holds this many float64 matrices of landmarks × landmarks at its peak.
N_MATRICES = 7


class _LandmarkSVM(BaseSVM):
    """Base class of the estimators that solve their problems on landmarks."""

    C: float
    n_landmarks: int
    random_state: Any
    _is_dual = False

    def _solve(self, fit: FitContext) -> Outputs:
        check_parameter(self, "C", self.C, POSITIVE)
        # One seed serves all class pairs, since they are fitted in no fixed order.
        seed = int(check_random_state(fit.random_state).randint(2**31))
        return super()._solve(replace(fit, seed=seed))  # type: ignore[safe-super]

    def _solve_batch(
        self, fit: FitContext, batch: ProblemBatch, settings: Settings, output: int
    ) -> BatchSolution:
        random = np.random.default_rng([fit.seed, output])
        n_landmarks, unit = int(self.n_landmarks), self._typical_value(fit)
        return solve_on_landmarks(fit.engine, batch, settings, n_landmarks, unit, random)

    def _typical_value(self, fit: FitContext) -> float:
        """Return the usual size of the function's values, ignoring a few outlying targets."""
        return 1.0


class LandmarkSVC(_LandmarkSVM, _BaseSVC):
    """Support vector classification on a limited number of landmarks, for many noisy rows.

    Minimises the objective of `SVC`, with the true hinge loss on every row, over the functions
    that some chosen training rows span. Time and memory grow linearly with the rows.

    Parameters that are not listed here are those of `SVC`. So are the other attributes.

    Parameters
    ----------
    n_landmarks : int, default=1000
        The maximum number of rows that the function of each pair of classes may use. Where an exact
        fit needs no more support vectors than that, the model is the exact one.
    C : float, default=1.0
        The penalty for a margin violation. It must be finite.
    tol : float, default=1e-3
        The largest duality gap, as a fraction of the objective, checked in float64.
    cache_size : float, default=200
        Megabytes for the class pairs that are fitted side by side. One pair always runs, in about
        ``56 * n_landmarks**2`` bytes and 300 more for each row.
    max_iter : int, default=-1
        The maximum number of solver steps for each pair of classes; -1 for no limit.
    random_state : int or RandomState, default=None
        Draws the candidates for landmarks, and shuffles the folds for probabilities.
    warm_start : bool, default=False
        Start from the last fit's landmarks and function.

    Attributes
    ----------
    support_, support_vectors_, n_support_, dual_coef_
        The landmarks and their coefficients, laid out as in `SVC`. A coefficient is not bounded by
        C, and may have either sign.
    kkt_violation_ : float
        The relative duality gap, which sums the violations of optimality over the rows. No function
        on the same landmarks has an objective that is lower by more than this fraction.
    """

    def __init__(
        self,
        n_landmarks: int = 1000,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
    ) -> None:
        self.n_landmarks = n_landmarks
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.max_time = max_time

    def _problem(self, rows: np.ndarray, signs: np.ndarray) -> DualProblem:
        return formulations.c_svc(rows, signs)

    def _pairs_at_once(self, fit: FitContext, n_rows: int) -> int:
        each = 8 * N_MATRICES * min(int(self.n_landmarks), n_rows) ** 2
        fitting = max(int(fit.settings.cache_bytes / each), 1)
        return min(super()._pairs_at_once(fit, n_rows), fitting)


class LandmarkSVR(_LandmarkSVM, _BaseSVR):
    """Support vector regression on a limited number of landmarks, for many noisy rows.

    Minimises the objective of `SVR`, with the true epsilon loss on every row, over the functions
    that some chosen training rows span.

    Parameters that are not listed here, and the attributes, are those of `LandmarkSVC`, for a
    single output.

    Parameters
    ----------
    n_landmarks : int, default=1000
        The maximum number of rows that the function may use.
    epsilon : float, default=0.1
        Errors up to this size cost nothing.
    """

    def __init__(
        self,
        n_landmarks: int = 1000,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        random_state: Any = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
    ) -> None:
        self.n_landmarks = n_landmarks
        self.C = C
        self.epsilon = epsilon
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.max_time = max_time

    def _problem(self, rows: np.ndarray, y: np.ndarray) -> DualProblem:
        return formulations.epsilon_svr(rows, y, float(self.epsilon))

    def _typical_value(self, fit: FitContext) -> float:
        y = fit.training.centred_targets()[0]
        return float(np.median(np.abs(y[y != 0]))) if y.any() else 1.0
