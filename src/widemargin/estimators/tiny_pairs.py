"""C-SVC's class pairs when they are many and tiny."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from widemargin.estimators import formulations
from widemargin.estimators.base import Fit
from widemargin.estimators.formulations import Output
from widemargin.estimators.pairs import class_pairs
from widemargin.runtime import parallel_map, spans
from widemargin.solver import Solution
from widemargin.solver.batches import TINY, solve_batch


def solve_tiny_pairs(fit: Fit, members: list[np.ndarray], C: float) -> dict[int, Output]:
    """Return the outputs of the pairs that are tiny and turn out to be easy, by position."""
    settings, sizes = fit.settings, np.array([len(rows) for rows in members])
    if settings.limited or fit.previous is not None or len(members) < 3 or math.inf == C:
        return {}
    sides = np.column_stack(class_pairs(len(members)))
    tiny = np.flatnonzero((sizes[sides].min(axis=1) > 0) & (sizes[sides].sum(axis=1) <= TINY))
    if len(tiny) == 0:
        return {}

    def solve(span: tuple[int, int]) -> dict[int, Output]:
        pairs = tiny[slice(*span)]
        codes = sides[pairs].ravel()
        rows = np.concatenate([members[code] for code in codes.tolist()])
        signs = np.repeat(np.tile([1.0, -1.0], len(pairs)), sizes[codes])
        starts = np.append(0, np.cumsum(sizes[codes])[1::2])
        problem = formulations.c_svc(rows, signs, fit.sample.weights[rows], C)
        if (solved := solve_batch(fit.engine, problem, starts, settings)) is None:
            return {}
        together = Solution(solved[0])
        coefficients, sums = together.coefficients.copy(), signs - together.pulls
        each = zip(pairs.tolist(), pairwise(starts.tolist()), solved[1].tolist(), strict=True)
        return {
            pair: Output(rows[a:b], coefficients[a:b], sums[a:b], level, C, violation, int(steps))
            for pair, (a, b), (level, violation, steps) in each
            if violation < math.inf
        }

    squares = float(np.square(sizes[sides[tiny]].sum(axis=1)).sum())
    cost = squares * (fit.engine.cost(TINY, TINY, True) / TINY**2 + 3)  # 3 ns for SMO's share
    parts = parallel_map(solve, spans(len(tiny), cost), None if fit.engine.concurrent else 1)
    return {pair: output for part in parts for pair, output in part.items()}
