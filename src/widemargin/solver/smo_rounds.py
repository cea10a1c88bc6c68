"""One round of SMO: on the whole active set if that is small, and else on a working set."""

from __future__ import annotations

from widemargin.compiled.batch import WHOLE_SET_AIM
from widemargin.compiled.gram import GramBlock, SmoBuffers, pack, update_gradient
from widemargin.compiled.kkt import KKT
from widemargin.compiled.smo import smo
from widemargin.compiled.state import COEF
from widemargin.solver import cost_model, gram, working_set
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.budget import Budget
from widemargin.solver.gram import KernelCache
from widemargin.solver.problem import Route

# A round ends after this many steps per variable, so that the driver can shrink or choose anew.
_STEPS_PER_VARIABLE = 4
# A round may always take this many steps, which outweighs its overhead in Python.
_MIN_STEPS = 1000
# A working set goes on to this fraction of the target, since the next one will undo some of that.
_WORKING_SET_AIM = 0.5
# A kernel cache grows by this many rows at a time, which keeps its tiles efficient, or by this
# fraction of itself. With more, it would hold many rows that never become support vectors.
_CACHE_GROWTH, _CACHE_GROWTH_FRACTION = 64, 0.15
# A turn of SMO on the cached variables cuts the violation to this fraction.
_CACHE_TURN = 0.25
# The cache does not grow while its own variables have this fraction of the violation, as at the
# start of a fold, when most of the other violators will not stay so.
_CACHE_SUFFICES = 0.7
# Once one variable in this many is free, a Newton step would save the kernel values too.
_SLOW_FREE_RATIO = 3


class SmoRounds:
    """The SMO rounds of one solve. A whole active set's Gram block is kept between them."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.kept_block: GramBlock | None = None
        self.kept_for: tuple[ActiveSet, bool] | None = None  # its active set, and if it is float64

    def round(self, active: ActiveSet, kkt: KKT, target: float, max_effort: float) -> int:
        """Take SMO steps towards `target`, update the gradient, and return how many were taken."""
        budget = self.budget
        effort_before, smo_effort_before = budget.effort, budget.smo_effort
        cache = active.usable_cache
        if cache and (steps := self._on_cache(active, cache, kkt, target, max_effort)):
            budget.routes.add(Route.KERNEL_CACHE)
        elif len(active) <= gram.max_block_size(budget.settings):
            budget.routes.add(Route.WHOLE_SET)
            steps = self._on_whole_set(active, target, max_effort)
        else:
            steps = self._on_working_set(active, kkt, target, max_effort)
        if len(active) < _SLOW_FREE_RATIO * kkt.n_free:
            # All of this round counts towards a Newton step, and not only its SMO steps.
            budget.smo_effort = smo_effort_before + budget.effort - effort_before
        return steps

    def _on_cache(
        self, active: ActiveSet, cache: KernelCache, kkt: KKT, target: float, max_effort: float
    ) -> int:
        """Take turns to cache the worst violators' kernel rows, and to run SMO on all cached."""
        budget = self.budget
        first_step = budget.steps
        while kkt.violation > target and budget.smo_effort <= max_effort:
            chosen = active.subset(cache.variables)
            if chosen.measure().violation < _CACHE_SUFFICES * kkt.violation:
                count = max(_CACHE_GROWTH, int(_CACHE_GROWTH_FRACTION * len(chosen)))
                wanted = working_set.uncached_violators(active, kkt, cache.variables, count)
                if not cache.fits_or_gives_up(len(wanted)):
                    break
                budget.effort += cache.add(wanted)
                chosen = active.subset(cache.variables)
            turn_target = max(_WORKING_SET_AIM * target, _CACHE_TURN * kkt.violation)
            steps, workspace = self._run(cache.gram_block(), chosen, turn_target, max_effort)
            active.state[COEF][cache.variables] = chosen.state[COEF]
            active.update_from_cache(cache, chosen, workspace.changes)
            kkt = active.measure()
            if steps == 0 or budget.limit_reached():
                break
        return budget.steps - first_step

    def _on_whole_set(self, active: ActiveSet, target: float, max_effort: float) -> int:
        budget, float64 = self.budget, self.budget.float64
        if self.kept_block is None or self.kept_for != (active, float64):
            self.kept_block = gram.lazy_block(budget.engine, active.rows, float64)
            self.kept_for = active, float64
            budget.effort += budget.cost(len(active), self.kept_block.n_computed)
        block = self.kept_block
        steps, workspace = self._run(block, active, WHOLE_SET_AIM * target, max_effort)
        update_gradient(block, active.state, workspace, budget.error_bound)
        active.has_moved = True
        return steps

    def _on_working_set(self, active: ActiveSet, kkt: KKT, target: float, max_effort: float) -> int:
        budget = self.budget
        positions, worthwhile = working_set.select(active, kkt)
        chosen = active.subset(positions)
        self.kept_block = None  # the new block takes its memory
        block = gram.complete_block(budget.engine, chosen.rows, budget.float64)
        budget.effort += budget.cost(len(chosen), len(chosen))
        target = max(_WORKING_SET_AIM * target, worthwhile)
        steps, workspace = self._run(block, chosen, target, max_effort)
        active.state[COEF][positions] = chosen.state[COEF]
        active.update_gradient(chosen, workspace.changes)
        return steps

    def _run(
        self, block: GramBlock, chosen: ActiveSet, target: float, max_effort: float
    ) -> tuple[int, SmoBuffers]:
        """Run the compiled SMO, and count its work."""
        budget = self.budget
        step_cost = cost_model.smo_step(len(chosen), budget.float64)
        affordable = min(max_effort, cost_model.MAX_CALL_COST) / step_cost
        max_steps = max(min(_STEPS_PER_VARIABLE * len(chosen), affordable), _MIN_STEPS)
        max_steps = int(min(max_steps, budget.settings.max_steps - budget.steps))
        workspace = gram.smo_buffers(block)
        n_cached = block.n_computed
        if n_cached < len(chosen):
            pack(block)
        n_groups, interval = chosen.problem.n_groups, budget.heuristics.momentum_interval
        steps = smo(block, chosen.state, workspace, n_groups, target, max_steps, interval)
        effort = cost_model.ROUND + steps * step_cost
        budget.steps += steps
        budget.smo_effort += effort
        budget.effort += effort + budget.cost(len(chosen), block.n_computed - n_cached)
        return steps, workspace
