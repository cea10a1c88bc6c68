"""ν-support vector classification, and the two ways in which a ν can be impossible."""

from __future__ import annotations

from typing import Any

import numpy as np

from widemargin.estimators import diagnosis, formulations
from widemargin.estimators.classifiers import _BaseSVC
from widemargin.estimators.fit import FitContext
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.pairs import class_pairs
from widemargin.solver import CUT_SHORT, DualProblem


class NuSVC(_BaseSVC):
    """ν-support vector classification, a drop-in for `sklearn.svm.NuSVC`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the rows violate the margin, and at least this share support it.

    The other parameters and the attributes are those of `SVC`.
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
        """Refuse a pair whose violation is still as large as its margin when float64 gives out."""
        for k in np.flatnonzero(~(outputs.violations < 1)):
            if outputs.statuses[k] not in CUT_SHORT:
                raise ValueError(
                    f"The margin between {self._name_pair(pairs[k])} is zero at nu={self.nu:g}: "
                    "they overlap more than nu allows, as far as float64 can tell. Raise nu, or "
                    f"use SVC.{diagnosis.blame_kernel(self, fit.engine)}"
                )
