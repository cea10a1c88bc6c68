"""Where a solve begins: at feasible coefficients, with their gradient."""

from __future__ import annotations

import numpy as np

from widemargin.solver.active_set import ActiveSet
from widemargin.solver.problem import Route, Solution, Status
from widemargin.solver.start import feasible, primal, subsample
from widemargin.solver.stopping import Minimise


def start(
    variables: ActiveSet, guess: np.ndarray | None, warm: Solution | None, minimise: Minimise
) -> None:
    """Move `variables` from zero to the best start that is at hand."""
    budget = variables.budget
    if warm is not None and warm.status is Status.UNFINISHED:
        feasible.resume(variables, warm)
    elif guess is not None:
        budget.routes.add(Route.WARM_START)
        feasible.near_guess(variables, guess)
    elif primal.start_if_linear(variables):
        return
    elif warm is not None:
        budget.routes.add(Route.WARM_START)
        feasible.near_solution(variables, warm)
    elif (coarse := subsample.draw(variables)) is not None:
        start(coarse, None, None, minimise)
        subsample.start_from(coarse, variables, minimise)
    else:
        feasible.near_zero(variables)
