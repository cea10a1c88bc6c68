"""Support vector classification: one problem for each pair of classes."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from widemargin.estimators import calibration, formulations
from widemargin.estimators.base import BaseSVM, Fit, solve_with_penalty
from widemargin.estimators.formulations import Output
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.pairs import class_members, class_pairs, rows_and_signs
from widemargin.estimators.small_pairs import SmallPairs
from widemargin.estimators.validation import check_labels, class_weights
from widemargin.estimators.voting import PairwiseClassifier
from widemargin.runtime import spread_map
from widemargin.solver import SMALL_LONE, Problem, Settings, Solution, largest_small, solves_at_once

ALONE = 1200  # rows of a lone pair: past this, Python counts little, and folds gain from threads
CONTENDING = 500  # rows: `solve` spends so much of a smaller pair in Python that threads slow it


class _BaseSVC(PairwiseClassifier, BaseSVM):
    C: float
    class_weight: Any
    probability: Any
    random_state: Any
    _one_class_note = ""

    @abstractmethod
    def _fit_pair(
        self, fit: Fit, pair: int, rows: np.ndarray, signs: np.ndarray, settings: Settings
    ) -> tuple[Output, calibration.Refit]:
        """Return the function that parts one pair of classes, and a way to refit it."""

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

    def _solve(self, fit: Fit) -> Outputs:
        sample, n_classes = fit.sample, len(self.classes_)
        members = class_members(sample.rows, sample.targets, n_classes)
        sizes = np.array([len(rows) for rows in members])[class_pairs(n_classes)]
        folds = None
        if self._calibrates():
            folds = calibration.Folds(sample, self.class_weight_, self.random_state)
        watch, n_pairs = fit.settings.watch, sizes.shape[1]
        settings = fit.settings if n_classes == 2 else replace(fit.settings, watch=watch.silent())

        together = self._batched(fit, sizes)
        tasks = list((~together).nonzero()[0][:, None])
        largest = sum(sorted(map(len, members))[-2:])
        serial = n_pairs == 1 or (tasks and largest < CONTENDING)
        at_once = 1 if serial else self._pairs_at_once(fit, largest)
        if len(batched := together.nonzero()[0]):
            small = SmallPairs(fit, members, batched, float(self.C), settings, folds)
            tasks += small.tasks
            at_once = min(at_once, small.at_once) if len(batched) > 1 else at_once

        def run(pairs: np.ndarray) -> tuple[Outputs, np.ndarray | None]:
            if together[pairs[0]]:
                return small.solve(pairs)
            return self._solve_alone(fit, members, int(pairs[0]), settings, folds)

        finished = count(1)
        solved = spread_map(
            run,
            tasks,
            at_once,
            portable=fit.engine.portable,
            progress=lambda *_: watch.show(next(finished) / len(tasks), f"{n_pairs} pairs"),
        )
        parts, sigmoids = zip(*solved, strict=True)
        positions = np.concatenate(tasks)
        self.probA_, self.probB_ = np.empty((2, 0))
        if folds is not None:
            self.probA_, self.probB_ = np.concatenate(sigmoids)[positions.argsort()].T.copy()
        return Outputs.joined(parts, positions)

    def _calibrates(self) -> bool:
        return self.probability not in (False, "deprecated")

    def _batched(self, fit: Fit, sizes: np.ndarray) -> np.ndarray:
        """Tell which pairs go into one batch of C-SVC problems, by the sizes of their classes."""
        return np.zeros(sizes.shape[1], bool)

    def _solve_alone(
        self,
        fit: Fit,
        members: list[np.ndarray],
        pair: int,
        settings: Settings,
        folds: calibration.Folds | None,
    ) -> tuple[Outputs, np.ndarray]:
        first, second = class_pairs(len(members))[:, pair]
        sigmoids = np.full((1, 2), np.nan)
        if len(members[first]) == 0 or len(members[second]) == 0:
            output = Output.constant(float(np.sign(len(members[first]) - len(members[second]))))
        else:
            rows, signs = rows_and_signs(members, first, second)
            output, refit = self._fit_pair(fit, pair, rows, signs, settings)
            if folds is not None:
                at_once = self._folds_at_once(fit, len(rows))
                sigmoids = folds.calibrate(rows, signs, output, refit, at_once)
        return Outputs.of(output), sigmoids

    def _pairs_at_once(self, fit: Fit, n_rows: int) -> int:
        return solves_at_once(fit.engine, n_rows, fit.settings)

    def _folds_at_once(self, fit: Fit, n_rows: int) -> int:
        return 1

    def _name_pair(self, pair: int) -> str:
        first, second = (
            self.classes_.tolist()[side[pair]] for side in class_pairs(len(self.classes_))
        )
        return f"classes {first!r} and {second!r}"

    def _order(self, support: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = targets[support]
        return support[np.argsort(codes, kind="stable")], np.bincount(
            codes, minlength=len(self.classes_)
        )

    def _count_steps(self, steps: np.ndarray) -> np.ndarray:
        return steps


class _ExactSVC(_BaseSVC):
    def _folds_at_once(self, fit: Fit, n_rows: int) -> int:
        """With more classes, the pairs already take the threads."""
        alone = len(self.classes_) == 2 and n_rows > ALONE
        return self._pairs_at_once(fit, n_rows) if alone else 1

    @abstractmethod
    def _problem(
        self, rows: np.ndarray, signs: np.ndarray, weights: np.ndarray, cap: float
    ) -> Problem: ...

    @abstractmethod
    def _solve_pair(
        self, fit: Fit, pair: int, rows: np.ndarray, signs: np.ndarray, settings: Settings
    ) -> tuple[Problem, Solution, float]: ...

    def _fit_pair(
        self, fit: Fit, pair: int, rows: np.ndarray, signs: np.ndarray, settings: Settings
    ) -> tuple[Output, calibration.Refit]:
        problem, solution, cap = self._solve_pair(fit, pair, rows, signs, settings)
        return Output.of(problem, solution, cap), calibration.exact_refit(
            fit.engine, lambda weights: self._problem(rows, signs, weights, cap), solution, settings
        )


class SVC(_ExactSVC):
    """C-support vector classification, a drop-in for `sklearn.svm.SVC`.

    Parameters
    ----------
    C : float, default=1.0
        The price of a margin violation. ``inf`` asks for a hard margin.
    kernel : {"linear", "poly", "rbf", "sigmoid", "precomputed"}, Kernel or callable, default="rbf"
        A kernel object brings its own parameters. A callable is evaluated in blocks.
    degree : int, default=3
    gamma : {"scale", "auto"} or float, default="scale"
        "scale" is 1 / (n_features * X.var()), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
    shrinking : bool, default=True
        Has no effect: the solver shrinks when that pays, and the model is the same.
    probability : bool, default=False
        Also fit Platt's sigmoids, on five folds, for `predict_proba`.
    tol : float, default=1e-3
        The largest violation of optimality, checked in float64.
    cache_size : float, default=200
        Megabytes of kernel values that all threads together may hold.
    class_weight : dict or "balanced", default=None
    verbose : bool, default=False
        Show a progress bar on standard error.
    max_iter : int, default=-1
        The most SMO steps for each pair of classes; -1 for no limit.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
    break_ties : bool, default=False
        Break tied votes by the decision values, rather than for the first class.
    random_state : int or RandomState, default=None
        Deals the folds for probabilities. Nothing else is random.
    n_jobs : int, default=None
        Threads; by default every core that the process may use. It changes no result.
    warm_start : bool, default=False
        Start from the last fit's coefficients.
    max_time : float, default=None
        Seconds after which the fit stops, warns, and keeps the model it has reached. Without
        `warm_start`, it keeps one fitted on a subsample if that predicts better.

    Attributes
    ----------
    classes_, class_weight_ : ndarray of shape (n_classes,)
    support_ : ndarray of shape (n_SV,)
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

    def _batched(self, fit: Fit, sizes: np.ndarray) -> np.ndarray:
        cold = fit.previous is None and np.inf > self.C
        most = largest_small(fit.settings)
        if len(self.classes_) == 2:
            most = min(most, ALONE if self._calibrates() else SMALL_LONE)
        first, second = sizes
        return (first * second > 0) & (first + second <= most * cold)

    def _problem(
        self, rows: np.ndarray, signs: np.ndarray, weights: np.ndarray, cap: float
    ) -> Problem:
        return formulations.c_svc(rows, signs, weights, cap)

    def _solve_pair(
        self, fit: Fit, pair: int, rows: np.ndarray, signs: np.ndarray, settings: Settings
    ) -> tuple[Problem, Solution, float]:
        weights = fit.sample.weights[rows]
        impossible = f"{self._name_pair(pair)} overlap" if np.inf == self.C else ""
        return solve_with_penalty(
            lambda C: self._problem(rows, signs, weights, C),
            self.C,
            fit,
            pair,
            settings,
            impossible,
        )
