"""One round of SMO: on the whole active set if that is small, and else on a working set."""

from __future__ import annotations

from widemargin.compiled.gram import GramBlock, pack, update_gradient
from widemargin.compiled.kernel_rows import ROWS_AT_ONCE
from widemargin.compiled.kkt import KKT
from widemargin.compiled.smo import smo
from widemargin.compiled.state import COEF
from widemargin.compiled.workspace import Workspace
from widemargin.solver import cost_model, gram, working_set
from widemargin.solver.active_set import ActiveSet
from widemargin.solver.budget import Budget
from widemargin.solver.problem import Route

# A round ends after this many steps for each variable, so that the driver can shrink or choose
# anew.
_STEPS_PER_VARIABLE = 4
# A round may always take this many steps, which hides the Python around it.
_FEWEST_STEPS = 1000
# SMO goes on to this share of the target, since the gradient is then updated with other rounding.
_WHOLE_SET_AIM = 0.9
# A working set goes on to this share of the target, since the next one will undo some of that.
_WORKING_SET_AIM = 0.5
# Once one variable in this many is free, a Newton step would spare the kernel values too.
_CRAWLING = 3


def largest_cached(budget: Budget) -> int:
    """Return the largest active set whose kernel rows are worth keeping, as LIBSVM does."""
    costly = budget.engine.has_rare_features
    return min(budget.engine.max_lazy_rows, budget.heuristics.kernel_cache_up_to) if costly else 0


class SmoRounds:
    """Runs the rounds of one solve, and keeps a whole active set's Gram block for the next."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.kept: tuple[ActiveSet, bool, GramBlock] | None = None
        self.largest_cached = largest_cached(budget)

    def round(self, active: ActiveSet, kkt: KKT, target: float, max_effort: float) -> int:
        """Take SMO steps towards `target`, update the gradient, and return how many were taken."""
        budget = self.budget
        before = budget.effort - budget.smo_effort
        if route := self._whole_set_route(active, kkt):
            budget.routes.add(route)
            steps = self._on_whole_set(active, target, max_effort)
        else:
            steps = 0
        if not route or (steps == 0 and route is not self._whole_set_route(active, kkt)):
            steps = self._on_working_set(active, kkt, target, max_effort)
        if len(active) < _CRAWLING * kkt.n_free:
            budget.smo_effort = budget.effort - before
        return steps

    def _whole_set_route(self, active: ActiveSet, kkt: KKT) -> Route | None:
        """Return the reason to make all of `active` one working set, if there is one."""
        budget, heuristics = self.budget, self.budget.heuristics
        worthwhile = max(heuristics.whole_set_up_to, heuristics.whole_set_per_free * kkt.n_free)
        if len(active) <= min(worthwhile, gram.largest_block(budget.settings, budget.float64)):
            return Route.WHOLE_SET
        if len(active) <= self.largest_cached and not budget.float64:
            return Route.KERNEL_CACHE
        return None

    def _on_whole_set(self, active: ActiveSet, target: float, max_effort: float) -> int:
        budget, float64 = self.budget, self.budget.float64
        if self.kept is None or self.kept[:2] != (active, float64):
            capacity = min(len(active), 2 * gram.largest_block(budget.settings) ** 2 // len(active))
            self.kept = (
                active,
                float64,
                gram.lazy_block(budget.engine, active.rows, float64, capacity),
            )
            budget.effort += budget.cost(len(active), int(self.kept[2].slots[-1]))
        block = self.kept[2]
        steps, workspace = self._run(block, active, _WHOLE_SET_AIM * target, max_effort)
        update_gradient(block, active.state, workspace, budget.engine.error_bound(float64))
        active.has_moved = True
        if len(block.values) < min(len(active), block.slots[-1] + 2 * ROWS_AT_ONCE):
            self.largest_cached = 0  # the cache is full, so working sets take over
        return steps

    def _on_working_set(self, active: ActiveSet, kkt: KKT, target: float, max_effort: float) -> int:
        budget = self.budget
        positions, worthwhile = working_set.select(active, kkt)
        chosen = active.subset(positions)
        self.kept = None  # the new block takes its memory
        block = gram.complete_block(budget.engine, chosen.rows, budget.float64)
        budget.effort += budget.cost(len(chosen), len(chosen))
        target = max(_WORKING_SET_AIM * target, worthwhile)
        steps, workspace = self._run(block, chosen, target, max_effort)
        active.state[COEF][positions] = chosen.state[COEF]
        active.update_gradient(chosen.rows, workspace.changes)
        return steps

    def _run(
        self, block: GramBlock, chosen: ActiveSet, target: float, max_effort: float
    ) -> tuple[int, Workspace]:
        """Run the compiled SMO, and count its work."""
        budget = self.budget
        step_cost = cost_model.smo_step(len(chosen), budget.float64)
        affordable = min(max_effort, cost_model.LONGEST_CALL) / step_cost
        max_steps = max(min(_STEPS_PER_VARIABLE * len(chosen), affordable), _FEWEST_STEPS)
        max_steps = int(min(max_steps, budget.settings.max_steps - budget.steps))
        workspace = gram.workspace_for(block)
        n_cached = int(block.slots[-1])
        if n_cached < len(chosen):
            pack(block)
        n_groups, interval = chosen.problem.n_groups, budget.heuristics.momentum_interval
        steps = smo(block, chosen.state, workspace, n_groups, target, max_steps, interval)
        effort = cost_model.ROUND + steps * step_cost
        budget.steps += steps
        budget.smo_effort += effort
        budget.effort += effort + budget.cost(len(chosen), int(block.slots[-1]) - n_cached)
        return steps, workspace
