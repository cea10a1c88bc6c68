"""Where kernel values are costly, their rows are cached until `cache_size` is used up."""

import pytest

from tests.solver.problems import draw, each_grouping, settings
from widemargin.solver import Route, solve


@each_grouping
@pytest.mark.parametrize("cache_bytes", [1e6, 2e8])
def test_optimal_with_and_without_room_for_every_kernel_row(n_groups, cache_bytes):
    case = draw(1000, n_groups, gamma=0.1, width=700, sparse=True)
    chosen = settings(1e-3, cache_bytes, smallest_working_set=128, whole_set_up_to=128)
    solution = solve(case.engine, case.problem, chosen)
    assert Route.KERNEL_CACHE in solution.routes
    assert (Route.WORKING_SETS in solution.routes) == (cache_bytes == 1e6)
    assert case.violation(solution.coefficients) <= 1e-3
