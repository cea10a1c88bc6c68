"""Support vector classification: one problem for each pair of classes."""

from __future__ import annotations

from abc import abstractmethod
from itertools import count
from typing import Any

import numpy as np

from widemargin.estimators import diagnosis, formulations
from widemargin.estimators.base import BaseSVM
from widemargin.estimators.calibration import Folds
from widemargin.estimators.fit import FitContext, FitResult
from widemargin.estimators.formulations import PairBatches
from widemargin.estimators.machine import PairwiseClassifier
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.pairs import class_members, class_pairs
from widemargin.estimators.validation import check_labels, class_weights
from widemargin.runtime import distributed_map
from widemargin.solver import CUT_SHORT, DualProblem, problems_at_once

# On fewer rows, the driver spends so much of its time in Python that threads would slow it down.
_THREADS_FROM = 500


class _BaseSVC(PairwiseClassifier, BaseSVM):
    """Base class of the classifiers, which solve a problem for each pair of classes."""

    C: float
    class_weight: Any
    probability: Any
    random_state: Any
    _one_class_note = ""

    @abstractmethod
    def _problem(self, rows: np.ndarray, signs: np.ndarray) -> DualProblem:
        """Return the formulation, for rows whose decision values should have these signs."""

    def _targets(
        self, y: Any, n_rows: int, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        self.classes_, codes = check_labels(self, y, n_rows)
        self.class_weight_ = class_weights(self.class_weight, self.classes_, codes, weights)
        if self.class_weight is not None:
            weights = self.class_weight_[codes] * (1 if weights is None else weights)
        if weights is not None and not weights.any():
            raise ValueError("class_weight leaves no row with a positive weight.")
        if weights is not None and np.count_nonzero(np.bincount(codes, weights)) < 2:
            raise ValueError(
                "Invalid input - all samples with positive weights belong to the same class, "
                f"but two classes or more are needed{self._one_class_note}."
            )
        return codes, weights

    def _solve(self, fit: FitContext) -> Outputs:
        """Solve the pairs of classes, batch by batch, and fit each one's sigmoid if asked to."""
        members = class_members(fit.training.rows, fit.training.targets, len(self.classes_))
        n_first, n_second = np.array([len(rows) for rows in members])[class_pairs(len(members))]
        # A class with no weight has no rows here. Its pairs are not solved: it loses them all.
        has_both = n_first * n_second > 0
        folds = None
        if self._is_calibrated():
            folds = Folds(fit.training, self.class_weight_, fit.random_state)
        weights = fit.training.weights[None] if folds is None else folds.weights
        batches = PairBatches(self._problem, members, has_both.nonzero()[0], weights, self._Cs())
        solved = self._solve_batches(fit, batches, folds)

        order = batches.tasks
        if not has_both.all():
            absent = (~has_both).nonzero()[0]
            solved.append(Outputs.constants(np.sign(n_first - n_second)[absent].astype(float)))
            order = [*order, absent]
        return Outputs.joined(solved, np.concatenate(order))

    def _solve_batches(
        self, fit: FitContext, batches: PairBatches, folds: Folds | None
    ) -> list[Outputs]:
        """Return the outputs of each task, which may run on any thread or worker."""
        n_pairs = len(batches.pair_indices)
        settings, progress = fit.settings, fit.settings.progress
        largest_pair = sum(sorted(map(len, batches.members))[-2:])
        at_once = self._pairs_at_once(fit, largest_pair) if largest_pair >= _THREADS_FROM else 1
        # A single pair gives the threads to its folds. Several take them, and the progress bar.
        folds_at_once = at_once if n_pairs == 1 else 1
        if n_pairs > 1:
            settings = settings.silent()
            # Landmarks and hard margins skip the compiled loop, so a task is one pair.
            if self._is_dual and batches.Cs[0] < np.inf:
                dual_sum = fit.warm_start.dual_sum if fit.warm_start else None
                at_once = batches.plan_tasks(fit.engine, settings, dual_sum)

        def run(task: np.ndarray) -> Outputs:
            batch, first_pair = batches.batch(task), int(task[0])
            if fit.warm_start:
                fit.warm_start.apply(batch, task, fit.engine)
            batch.calibrating = folds is not None
            batch.folds_at_once = folds_at_once
            solution = self._solve_batch(fit, batch, settings, first_pair)
            outputs = Outputs.of(solution, self._cap())
            if len(batches.members) > 2:
                outputs = outputs._replace(solution=None)
            self._check_outputs(fit, outputs, task)
            if folds is None:
                return outputs
            return outputs._replace(
                statuses=folds.statuses(solution), sigmoids=folds.sigmoids(solution)
            )

        if len(batches.tasks) == 1:
            return [run(batches.tasks[0])]
        finished = count(1)

        def show(*_: object) -> None:
            progress.update(next(finished) / len(batches.tasks), f"{n_pairs} pairs")

        return distributed_map(
            run, batches.tasks, at_once, portable=not fit.engine.remote, progress=show
        )

    def _store(self, fit: FitContext, result: FitResult) -> None:
        super()._store(fit, result)
        sigmoids = result.outputs.sigmoids if self._is_calibrated() else np.empty((0, 2))
        self.probA_, self.probB_ = sigmoids.T.copy()

    def _is_calibrated(self) -> bool:
        return self.probability not in (False, "deprecated")

    def _pairs_at_once(self, fit: FitContext, n_rows: int) -> int:
        """Return how many problems of so many rows fit the cache side by side."""
        return problems_at_once(fit.engine, n_rows, fit.settings)

    def _check_outputs(self, fit: FitContext, outputs: Outputs, pairs: np.ndarray) -> None:
        """Raise if one of these pairs has no model."""

    def _why_no_hard_margin(self, output: int) -> str:
        return f"{self._name_pair(output)} overlap"

    def _name_pair(self, pair: int) -> str:
        first, second = self.classes_[class_pairs(len(self.classes_))[:, pair]].tolist()
        return f"classes {first!r} and {second!r}"

    def _order_support(
        self, support: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        codes = targets[support]
        n_support = np.bincount(codes, minlength=len(self.classes_))
        return support[np.argsort(codes, kind="stable")], n_support

    def _as_n_iter(self, steps: np.ndarray) -> np.ndarray:
        return steps


class SVC(_BaseSVC):
    """C-support vector classification, a drop-in for `sklearn.svm.SVC`.

    Parameters
    ----------
    C : float, default=1.0
        The penalty for a margin violation. ``inf`` asks for a hard margin.
    kernel : {"linear", "poly", "rbf", "sigmoid", "precomputed"}, Kernel or callable, default="rbf"
        A kernel object brings its own parameters. A callable is evaluated in blocks.
    degree : int, default=3
        The degree of the "poly" kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        How fast similarity falls with distance in the "rbf" kernel, and the factor of the dot
        product in "poly" and "sigmoid". "scale" is 1 / (n_features * X.var()), and "auto" is
        1 / n_features.
    coef0 : float, default=0.0
        The constant term of the "poly" and "sigmoid" kernels.
    shrinking : bool, default=True
        Has no effect: the solver shrinks when that pays, and the model is the same.
    probability : bool, default=False
        Also fit Platt's sigmoids, on five folds, for `predict_proba`.
    tol : float, default=1e-3
        The largest violation of optimality, checked in float64.
    cache_size : float, default=200
        Megabytes of kernel values that all threads together may hold.
    class_weight : dict or "balanced", default=None
        A factor on C for each class. "balanced" makes the classes count equally.
    verbose : bool, default=False
        Show a progress bar on standard error.
    max_iter : int, default=-1
        The maximum number of SMO steps for each pair of classes; -1 for no limit.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` has a column for each class, or for each pair of classes.
    break_ties : bool, default=False
        Break tied votes by the decision values, rather than for the first class.
    random_state : int or RandomState, default=None
        Shuffles the folds for probabilities. Nothing else is random.
    n_jobs : int, default=None
        Threads; by default every core that the process may use. It changes no result.
    warm_start : bool, default=False
        Start from the last fit. To update a model, append the new rows to the old ones and fit
        again. The result is the same as without it, to within `tol`.
    max_time : float, default=None
        Seconds after which the fit stops, warns, and keeps the model it has reached. Without
        `warm_start`, it keeps one fitted on a subsample if that predicts better.

    Attributes
    ----------
    classes_, class_weight_ : ndarray of shape (n_classes,)
    support_ : ndarray of shape (n_SV,)
        The positions of the support vectors among the training rows.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
    n_support_ : ndarray of shape (n_classes,)
    dual_coef_ : ndarray or sparse matrix of shape (n_classes - 1, n_SV)
    coef_ : ndarray or sparse matrix of shape (n_pairs, n_features)
        For a linear kernel only.
    intercept_, n_iter_, probA_, probB_ : ndarray of shape (n_pairs,)
    fit_status_ : int
        0 if the fit converged, else 1.
    kkt_violation_ : float
        An upper bound on the float64 violation of optimality, over all pairs.
    margin_ : float, or ndarray of shape (n_pairs,) for more than two classes
        1 / ‖w‖, the distance from the boundary to the margin in the kernel's feature space.
    gamma_ : float
        The number that `gamma` stood for.
    kernel_ : Kernel, callable or "precomputed"
    expansion_ : Expansion
        The fitted function.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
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
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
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


# ---- ν-support vector classification


class NuSVC(_BaseSVC):
    """ν-support vector classification, a drop-in for `sklearn.svm.NuSVC`.

    Parameters that are not listed here, and the attributes, are those of `SVC`.

    Parameters
    ----------
    nu : float, default=0.5
        An upper bound on the fraction of margin errors, and a lower bound on that of support
        vectors.
    """

    _one_class_note = ": with one, any specified nu is infeasible"

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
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
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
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

    def _targets(
        self, y: Any, n_rows: int, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        codes, weights = super()._targets(y, n_rows, weights)
        totals = np.bincount(codes, weights, len(self.classes_))
        first, second = (totals[side] for side in class_pairs(len(totals)))
        smaller = np.minimum(first, second)
        limits = np.divide(2 * smaller, first + second, out=np.ones(len(first)), where=smaller > 0)
        if self.nu > limits.min() * (1 + 1e-12):
            raise ValueError(
                f"The specified nu is infeasible: the weighted sizes of "
                f"{self._name_pair(int(limits.argmin()))} allow nu up to {limits.min():.6g}, "
                f"not {self.nu:g}. Lower nu, or set class_weight='balanced'."
            )
        return codes, weights

    def _problem(self, rows: np.ndarray, signs: np.ndarray) -> DualProblem:
        return formulations.nu_svc(rows, signs, float(self.nu))

    def _check_outputs(self, fit: FitContext, outputs: Outputs, pairs: np.ndarray) -> None:
        """Refuse a pair whose violation is still as large as its margin at the limit of float64."""
        for k in np.flatnonzero(~(outputs.violations < 1)):
            if outputs.statuses[k] not in CUT_SHORT:
                raise ValueError(
                    f"The margin between {self._name_pair(pairs[k])} is zero at nu={self.nu:g}: "
                    "they overlap more than nu allows, as far as float64 can tell. Raise nu, or "
                    f"use SVC.{diagnosis.blame_kernel(self, fit.engine)}"
                )
