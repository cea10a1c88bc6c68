"""A solve that cannot meet the stopping rule ends soon."""

import numpy as np
import pytest

from widemargin.engines import LocalData
from widemargin.estimators.formulations import nu_svc
from widemargin.kernels import RBF
from widemargin.solver import Settings, Status, solve


@pytest.mark.parametrize(("n_rows", "width"), [(40, 1), (300, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_a_margin_of_zero_is_found_in_a_tenth_of_a_second(n_rows, width, seed):
    random = np.random.default_rng(seed)
    engine = LocalData(random.random((n_rows, width))).engine(RBF(0.5))
    problem = nu_svc(np.arange(n_rows), random.choice([-1.0, 1.0], n_rows), nu=0.1)
    solution = solve(engine, problem, Settings(polish=True))
    assert solution.status is Status.ROUNDING
    assert solution.violation > 1
    assert solution.effort < 1e8
