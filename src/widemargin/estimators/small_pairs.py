"""The class pairs of a C-SVC that are small enough to be solved together in compiled code."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from widemargin.estimators.base import Fit
from widemargin.estimators.calibration import Folds
from widemargin.estimators.outputs import Outputs
from widemargin.estimators.pairs import pair_batch
from widemargin.solver import CUT_SHORT, Settings


class SmallPairs:
    """Some `pairs`, given each class's rows in `members`, in `tasks` that may run `at_once`.

    The folds for probabilities start from zero, since they share a square and cost only their
    steps. They are a batch of their own, so that asking for them changes no bit of the model.
    """

    def __init__(
        self,
        fit: Fit,
        members: list[np.ndarray],
        pairs: np.ndarray,
        C: float,
        settings: Settings,
        folds: Folds | None,
    ) -> None:
        self.pairs, self.C, self.folds = pairs, C, folds
        self.sign = -1.0 if len(members) == 2 else 1.0  # of a pair's first class
        Cs = np.array([C])
        self.whole = pair_batch(fit.engine, members, pairs, fit.sample.weights[None], Cs, settings)
        self.tasks, self.at_once = [pairs[task] for task in self.whole.tasks], self.whole.at_once
        if folds is not None:
            settings = replace(settings, polish=False, watch=settings.watch.silent())
            self.held_out = pair_batch(fit.engine, members, pairs, folds.training, Cs, settings)

    def solve(self, pairs: np.ndarray) -> tuple[Outputs, np.ndarray | None]:
        """Return the outputs of one task and, if there are folds, its sigmoids."""
        task = self.pairs.searchsorted(pairs)
        whole = self.whole.solve(task)
        outputs = Outputs.of_cells(whole, self.C)
        if self.folds is None:
            return outputs, None
        cells = self.held_out.solve(task)
        decisions, lengths = cells.decisions[:, 0], np.diff(cells.starts)
        for status in CUT_SHORT:  # as in `exact_refit`, the whole solution stands in
            if (cut := cells.statuses[:, :, 0] == status).any():
                outputs.statuses[cut.any(axis=1)] = status
                decisions = np.where(cut.T.repeat(lengths, axis=1), whole.decisions[0], decisions)
        return outputs, self.folds.sigmoids(whole.rows, whole.starts, decisions * self.sign)
