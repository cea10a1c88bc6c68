"""One-versus-one as batches for the solver: a problem for each pair of classes."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from widemargin.engines import Engine
from widemargin.estimators.pairs import class_pairs
from widemargin.solver import Batch, PairPlan, Problem, Settings, needs_float64

# A formulation makes a problem from some rows and the sign of the decision value that each wants.
Formulation = Callable[[np.ndarray, np.ndarray], Problem]


def first_sign(n_classes: int) -> float:
    """Return the sign that speaks for a pair's first class. scikit-learn flips it for two."""
    return -1.0 if n_classes == 2 else 1.0


class PairBatches:
    """Some pairs of classes, to be solved for some folds and Cs as `Batch` describes.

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

    def plan_tasks(self, engine: Engine, settings: Settings) -> int:
        """Gather small pairs into batches, and return how many tasks may run side by side."""
        if len(self.pair_indices) == 1:
            return 1
        # One problem on all the rows stands for every pair, to choose their precision.
        rows = np.concatenate(self.members)
        typical = self.formulation(rows, np.ones(len(rows)))
        typical = typical.scaled(self.Cs[0] * self.fold_weights[0, rows])
        pair_size = 2 * len(rows) / len(self.members)
        float64 = needs_float64(engine, typical, settings, len(self.Cs), pair_size)
        pairs = self.pairs[self.pair_indices]
        self.plan = PairPlan(engine, self.members, pairs, settings, float64, len(self.fold_weights))
        self.tasks = [self.pair_indices[task] for task in self.plan.tasks]
        return self.plan.at_once

    def batch(self, task: np.ndarray) -> Batch:
        """Return the batch of one task. Each pair has the rows of its first class first."""
        pairs = self.pairs.take(task, axis=0)
        parts = [self.members[each] for each in pairs.ravel().tolist()]
        sizes = [len(part) for part in parts]
        sign = first_sign(len(self.members))
        signs = np.array([sign, -sign] * len(task)).repeat(sizes)
        starts = np.array([0, *accumulate(sizes)][::2])
        problems = self.formulation(np.concatenate(parts), signs)
        return Batch(problems, starts, self.fold_weights, self.Cs, self.plan, pairs)
