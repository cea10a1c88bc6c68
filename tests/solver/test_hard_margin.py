"""An infinite C on points along a line, where the answer is known."""

import numpy as np
import pytest

from tests.solver.problems import settings
from widemargin.engines import LocalData
from widemargin.estimators.formulations import c_svc
from widemargin.kernels import Linear
from widemargin.solver import solve_hard_margin


def solved(x, signs):
    engine = LocalData(np.array(x)[:, None]).engine(Linear())
    return solve_hard_margin(engine, c_svc(np.arange(len(x)), np.array(signs)), settings(tol=1e-6))


@pytest.mark.parametrize("margin", [0.5, 1e-3])
def test_c_grows_as_far_as_the_margin_needs(margin):
    solution = solved([-1, -margin, margin, 1], [-1.0, -1, 1, 1])
    expected = np.array([0, -1, 1, 0]) / (2 * margin**2)
    np.testing.assert_allclose(solution.coefficients, expected, rtol=1e-5)


def test_classes_that_overlap_have_no_solution():
    assert solved([-1.0, 0, 1], [1.0, -1, 1]) is None
