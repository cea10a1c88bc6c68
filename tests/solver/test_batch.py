"""A batch's solutions are the driver's, whichever phase finds them."""

import math

import numpy as np
import pytest

from tests.solver.problems import draw, each_grouping, settings
from widemargin.solver import ProblemBatch, Route, Settings, Status, solve, solve_batch

PHASES = {
    "compiled": {"batch_patience": 1e9},
    "handed over": {"batch_patience": -1e9},
    "driver": {"batch_up_to": 0},
}


def folds_and_Cs(case, Cs):
    weights = np.arange(case.engine.n_rows) % 3 != np.arange(3)[:, None]
    return ProblemBatch.of(case.problem, weights.astype(float), np.array(Cs))


@each_grouping
@pytest.mark.parametrize("phase", PHASES)
def test_every_fold_and_C_is_optimal_and_has_the_drivers_decisions(n_groups, phase):
    case = draw(200, n_groups)
    batch, chosen = folds_and_Cs(case, [0.1, 1, 3]), settings(1e-7, **PHASES[phase])
    solution = solve_batch(case.engine, batch, chosen)
    assert (Route.BATCH in solution.routes) == (phase != "driver")
    assert (Route.WHOLE_SET in solution.routes) == (phase != "compiled")
    assert (solution.status == Status.CONVERGED).all()
    for fold, c in np.ndindex(3, 3):
        problem = batch.problem(0, fold, c)
        found = case._replace(problem=problem).violation(solution.coefficients[fold, c])
        assert found - 1e-12 <= solution.violation[fold, c, 0] <= 1e-7
        alone = solve(case.engine, problem, chosen)
        expected = alone.kernel_sums + alone.bias
        np.testing.assert_allclose(solution.decision_values()[fold, c], expected, atol=1e-4)


def test_a_C_that_takes_too_long_is_given_up_with_all_higher_ones():
    case = draw(400, width=2)
    batch = folds_and_Cs(case, [0.01, 1e4, 1e5])
    statuses = solve_batch(case.engine, batch, Settings(max_effort=1e5)).status[..., 0]
    assert (statuses == [Status.CONVERGED, Status.MAX_EFFORT, Status.MAX_EFFORT]).all()


@each_grouping
def test_with_no_time_the_first_fold_is_still_feasible(n_groups):
    case, late = draw(200, n_groups), Settings()
    late.deadline.end = -math.inf
    batch = ProblemBatch.of(case.problem, np.ones((2, case.engine.n_rows)), np.ones(1))
    solution = solve_batch(case.engine, batch, late)
    assert (solution.status == Status.MAX_TIME).all()
    assert case.violation(solution.coefficients[0, 0]) <= solution.violation[0, 0, 0] < math.inf
