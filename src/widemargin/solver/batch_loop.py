"""The first phase of a batch: hand its small problems to the compiled loop."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import numpy as np

from widemargin.compiled.batch import ClassBlocks, Limits, Problems, Results, solve_paths
from widemargin.compiled.gram import GramBlock
from widemargin.compiled.state import N_FIELDS
from widemargin.engines import Engine
from widemargin.runtime import checkpoint
from widemargin.solver import cost_model, gram, precision
from widemargin.solver.pair_plan import NO_CLASS_BLOCKS
from widemargin.solver.polish import POLISHED_TOL
from widemargin.solver.problem import BatchSolution, Route, Settings
from widemargin.solver.start.feasible import scattered
from widemargin.solver.stopping import AIM

if TYPE_CHECKING:
    from widemargin.solver.batch import ProblemBatch

# In float32, SMO aims at this share of `tol`. The rest usually covers the rounding, with no check.
_FLOAT32_AIM = 0.65


def run_compiled_loop(
    engine: Engine, batch: ProblemBatch, settings: Settings, solution: BatchSolution
) -> int:
    """Write into `solution` what SMO quickly finds, and return how many paths it went through.

    The loop goes on in float64 once float32 has failed a problem that is too small to check.
    """
    problems = _problems(engine, batch)
    results = Results(*(getattr(solution, name) for name in Results._fields))
    state = np.empty(N_FIELDS * batch.longest)
    float64 = _starts_in_float64(engine, batch, settings)
    routes = {Route.BATCH} if float64 else {Route.BATCH, Route.FLOAT32}
    n_paths = batch.n_problems * len(batch.fold_weights)
    n_begun = 0
    buffers = None
    while n_begun < n_paths and not settings.deadline.expired():
        checkpoint()
        if buffers is None:
            block, stored = _gram_blocks(engine, batch, float64)
            buffers = block, stored, gram.workspace_for(block), state
            if len(stored.pairs):
                routes.add(Route.CLASS_BLOCKS)
        limits = _limits(engine, batch, settings, float64)
        n_begun, too_coarse = solve_paths(problems, n_begun, limits, *buffers, results)
        if too_coarse:
            float64, buffers = True, None
    solution.effort = solution.steps.sum() * cost_model.smo_step(batch.longest, float64)
    solution.routes = frozenset(routes)
    return n_begun


def _starts_in_float64(engine: Engine, batch: ProblemBatch, settings: Settings) -> bool:
    if settings.polish:  # a tiny fit should not pay for the estimate
        return True
    if batch.plan is not None and batch.n_problems > 1:
        return batch.plan.float64
    return precision.needs_float64(engine, batch.problem(0, 0, 0), settings, len(batch.Cs))


def _problems(engine: Engine, batch: ProblemBatch) -> Problems:
    problems, rows = batch.problems, batch.problems.rows
    return Problems(
        starts=batch.starts,
        rows=rows,
        linear=problems.linear,
        bounds=problems.lower + problems.upper,
        row_scales=np.ones(len(rows)) if engine.row_scales is None else engine.row_scales[rows],
        diagonal=engine.diagonal(rows),
        fold_weights=batch.fold_weights,
        Cs=batch.Cs,
        order=scattered(batch.longest) if problems.fill else rows[:0],
        n_groups=problems.n_groups,
        fill=problems.fill,
        unit=problems.unit,
    )


def _gram_blocks(
    engine: Engine, batch: ProblemBatch, float64: bool
) -> tuple[GramBlock, ClassBlocks]:
    if batch.plan is None or batch.n_problems == 1:
        return gram.lazy_block(engine, batch.problems.rows, float64), NO_CLASS_BLOCKS[float64]
    return batch.plan.gram_blocks(batch.pairs, batch.longest, float64)


def _limits(engine: Engine, batch: ProblemBatch, settings: Settings, float64: bool) -> Limits:
    heuristics = settings.heuristics
    return Limits(
        tol=settings.tol,
        aim=AIM if float64 else _FLOAT32_AIM,
        polished_tol=POLISHED_TOL,
        n_polished_folds=settings.polish * (1 if batch.calibrating else len(batch.fold_weights)),
        error_bound=engine.error_bound(float64),
        float64_error_bound=engine.error_bound(True),
        patience=int(heuristics.batch_patience / cost_model.smo_step(batch.longest, float64)),
        max_steps=int(min(settings.max_steps, sys.maxsize)),
        momentum_interval=heuristics.momentum_interval,
        stops_if_coarse=not (float64 or precision.is_worth_checking(batch.longest, settings)),
    )
