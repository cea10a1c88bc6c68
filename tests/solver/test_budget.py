"""The choice of float32 or float64 before a solve."""

from dataclasses import replace

import pytest

from tests.solver.problems import draw, settings
from widemargin.solver import needs_float64


def test_an_ordinary_problem_starts_in_float32_unless_something_forbids_it():
    engine, _, problem = draw(500)
    assert not needs_float64(engine, problem, settings())
    assert needs_float64(engine, problem, settings(float32=False))
    assert needs_float64(engine, problem, settings(polish=True))
    assert needs_float64(engine, problem, settings(), n_Cs=2)


def test_bounds_so_large_that_rounding_swamps_the_gradient_need_float64():
    engine, _, problem = draw(500)
    assert needs_float64(engine, problem.scaled(1e7), settings())


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_gradients_whose_squares_leave_float32s_range_need_float64(factor):
    engine, _, problem = draw(500)
    rescaled = replace(problem.scaled(min(factor, 1)), linear=factor * problem.linear)
    assert needs_float64(engine, rescaled, settings())


def test_only_a_result_that_will_be_checked_may_use_float32_at_a_fine_tolerance():
    engine, _, problem = draw(500)
    assert not needs_float64(engine, problem, settings(tol=1e-7))
    assert needs_float64(engine, problem, settings(tol=1e-7, float64_check_from=1000))
    assert needs_float64(engine, problem, settings(tol=1e-7), pair_size=500)
