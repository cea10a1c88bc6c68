"""The five formulations, each as the solver's one problem (see `solver/problem.py`).

Labels are folded into signed coefficients b = y α. The bounds are given for C = 1 and rows of
weight 1; a `ProblemBatch` multiplies them by both. Here n is the sum of the weights.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from widemargin.engines import Engine
from widemargin.estimators.pairs import class_pairs, first_class_sign
from widemargin.solver import (
    BY_MARGIN,
    DualProblem,
    PairPlan,
    ProblemBatch,
    Settings,
    needs_float64,
)


def c_svc(rows: np.ndarray, signs: np.ndarray) -> DualProblem:
    """p = −y;  b in [0, C] or [−C, 0] by class;  Σ b = 0."""
    return DualProblem(rows, -signs, np.minimum(signs, 0), np.maximum(signs, 0))


def nu_svc(rows: np.ndarray, signs: np.ndarray, nu: float) -> DualProblem:
    """p = 0;  b in [0, 1] or [−1, 0];  each class sums to ±νn/2;  rescaled to a margin of 1."""
    bounds = np.minimum(signs, 0), np.maximum(signs, 0)
    return DualProblem(rows, np.zeros(len(rows)), *bounds, n_groups=2, fill=nu, unit=BY_MARGIN)


def one_class(rows: np.ndarray, nu: float, n: float) -> DualProblem:
    """p = 0;  b in [0, 1];  Σ b = νn. Decision values shrink with that sum, and so must `tol`."""
    zeros = np.zeros(len(rows))
    return DualProblem(rows, zeros, zeros, np.ones(len(rows)), fill=nu, unit=min(nu * n, 1.0))


def epsilon_svr(rows: np.ndarray, y: np.ndarray, epsilon: float) -> DualProblem:
    """Two variables a row:  p = ε − y for b in [0, C],  p = −ε − y for b in [−C, 0];  Σ b = 0."""
    linear = _twins(epsilon - y, -epsilon - y, len(y))
    return DualProblem(
        rows.repeat(2), linear, _twins(0, -1, len(y)), _twins(1, 0, len(y)), twins=True
    )


def nu_svr(rows: np.ndarray, y: np.ndarray, nu: float) -> DualProblem:
    """Two variables a row:  p = −y;  b in [0, C] and [−C, 0];  each half sums to ±Cνn/2."""
    bounds = _twins(0, -1, len(y)), _twins(1, 0, len(y))
    return DualProblem(rows.repeat(2), (-y).repeat(2), *bounds, n_groups=2, fill=nu / 2, twins=True)


def _twins(positive: np.ndarray | float, negative: np.ndarray | float, n_rows: int) -> np.ndarray:
    """Interleave the values for each row's positive variable and its negative one."""
    both = np.empty(2 * n_rows)
    both[::2] = positive
    both[1::2] = negative
    return both


# ---- One-versus-one: a problem for each pair of classes

# A formulation makes a problem from some rows and the desired sign of each one's decision value.
Formulation = Callable[[np.ndarray, np.ndarray], DualProblem]


class PairBatches:
    """Some pairs of classes, to be solved for some folds and Cs as `ProblemBatch` describes.

    `members` has the rows of each class, and `pair_indices` picks the pairs among `class_pairs`.

    Attributes
    ----------
    tasks : list of ndarray
        The indices of the pairs in each batch. Until `plan_tasks` is called, each is on its own.
    """

    def __init__(
        self,
        formulation: Formulation,
        members: list[np.ndarray],
        pair_indices: np.ndarray,
        fold_weights: np.ndarray,
        Cs: np.ndarray,
    ) -> None:
        self.formulation = formulation
        self.members = members
        self.pair_indices = pair_indices
        self.fold_weights = fold_weights
        self.Cs = Cs
        self.pairs = class_pairs(len(members)).T
        self.tasks = list(pair_indices[:, None])
        self.plan: PairPlan | None = None

    def plan_tasks(self, engine: Engine, settings: Settings, dual_sum: float | None = None) -> int:
        """Gather small pairs into batches, and return how many tasks may run side by side."""
        if len(self.pair_indices) == 1:
            return 1
        # One problem on all the rows stands for every pair, to choose their precision.
        rows = np.concatenate(self.members)
        typical = self.formulation(rows, np.ones(len(rows)))
        typical = typical.scaled(self.Cs[0] * self.fold_weights[0, rows])
        pair_size = 2 * len(rows) / len(self.members)
        float64 = needs_float64(engine, typical, settings, len(self.Cs), pair_size, dual_sum)
        pairs = self.pairs[self.pair_indices]
        self.plan = PairPlan(engine, self.members, pairs, settings, float64, len(self.fold_weights))
        self.tasks = [self.pair_indices[task] for task in self.plan.tasks]
        return self.plan.at_once

    def batch(self, task: np.ndarray) -> ProblemBatch:
        """Return the batch of one task. Each pair has the rows of its first class first."""
        pairs = self.pairs.take(task, axis=0)
        parts = [self.members[each] for each in pairs.ravel().tolist()]
        sizes = [len(part) for part in parts]
        sign = first_class_sign(len(self.members))
        signs = np.array([sign, -sign] * len(task)).repeat(sizes)
        starts = np.array([0, *accumulate(sizes)][::2])
        problems = self.formulation(np.concatenate(parts), signs)
        return ProblemBatch(
            problems, starts, self.fold_weights, self.Cs, plan=self.plan, pairs=pairs
        )
