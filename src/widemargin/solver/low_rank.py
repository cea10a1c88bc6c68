"""A start from the primal, for a linear kernel on many rows with few features.

As many landmarks as the rank span every function there is, so the fit on landmarks is the exact
problem. Its Newton steps move thousands of variables at once, and a few dozen do at any C.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from widemargin.engines import Engine
from widemargin.runtime import single_threaded_blas
from widemargin.solver.budget import Budget
from widemargin.solver.landmarks.basis import Basis
from widemargin.solver.landmarks.primal import Primal
from widemargin.solver.landmarks.stages import solve_on_basis
from widemargin.solver.landmarks.subsamples import Subsamples, part_of
from widemargin.solver.problem import Problem

HIGHEST_RANK = 150  # a step takes time by its square and its cube
SAMPLED = 4  # rows for each landmark
NOVELTY = 50  # a row within the span keeps a few times the jitter
MOST_STEPS = 100
GAP, USEFUL_GAP = 1e-8, 1e-4  # relative duality gaps: the first leaves SMO little to do


def guess(problem: Problem, budget: Budget) -> np.ndarray | None:
    """Return coefficients near the optimum, or None if the primal does not suit the problem."""
    rank = budget.engine.rank
    if rank > HIGHEST_RANK or problem.fill:
        return None
    heuristics = budget.heuristics
    kept = np.flatnonzero(problem.upper > problem.lower)  # the others are held out
    if len(kept) < max(heuristics.primal_start_from, heuristics.primal_rows_per_rank * rank):
        return None
    part = part_of(problem, kept)
    if not (np.any(part.upper) and np.any(part.lower)):
        return None
    watch = budget.settings.watch.silent()
    settings = replace(budget.settings, tol=GAP, max_steps=MOST_STEPS, watch=watch)
    random = np.random.default_rng(0)
    with single_threaded_blas():
        if (basis := _spanning(budget.engine, part.rows, random)) is None:
            return None
        primal = Primal(basis, float(np.std(part.linear)) or 1.0, settings)
        solve_on_basis(primal, Subsamples(part, random))
        budget.effort += primal.effort
        if primal.gap > USEFUL_GAP or _neglected(primal) > USEFUL_GAP * primal.objective():
            return None
    coefficients = np.zeros(len(problem.rows))
    coefficients[kept] = primal.variables.coefficients()
    return coefficients


def _neglected(primal: Primal) -> float:
    """Return the part of ‖w‖² outside the basis, which loses columns far smaller than others."""
    rows, coefficients = primal.variables.rows, primal.variables.coefficients()
    whole = coefficients @ primal.basis.kernel_sums(rows, rows, coefficients)
    return float(whole - primal.sums[1:] @ primal.sums[1:])


def _spanning(engine: Engine, rows: np.ndarray, random: np.random.Generator) -> Basis | None:
    """Return a basis from a sample, if it spans a random function, and so all the rows.

    If not, some columns are rare. Few variables hold those, and they cut each Newton step short.
    """
    basis = Basis(engine, np.unique(random.choice(rows, SAMPLED * int(engine.rank) + 20)), NOVELTY)
    weights = random.standard_normal(len(rows))
    weights -= weights.mean()
    function = basis.kernel_sums(rows, rows, weights)
    residual = function - basis.values(rows, basis.feature_sums(rows, weights))
    return basis if np.ptp(residual) < 1e-5 * np.ptp(function) else None
