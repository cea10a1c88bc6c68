"""Which variables stay active."""

import math

from tests.solver.problems import draw
from widemargin.solver import shrinking
from widemargin.solver.driver import Descent
from widemargin.solver.stopping import Goal


def nearly_solved(case, **thresholds):
    variables = case.at_zero(shrinking_from=math.inf)
    kkt = Descent(variables.budget).minimise(variables, Goal(0.01))
    variables.budget.heuristics = case.at_zero(**thresholds).budget.heuristics
    return variables, kkt


def test_a_subset_has_every_violator_and_no_variable_that_is_held_out():
    case = draw(1000, gamma=0.1)
    variables, kkt = nearly_solved(case)
    subset = shrinking.shrink(variables, kkt)
    assert len(subset) < 0.7 * len(variables)
    assert subset.measure().violation == kkt.violation
    assert subset.measure().n_free == kkt.n_free
    assert (case.problem.upper > case.problem.lower)[subset.positions].all()
    assert shrinking.shrink(subset, kkt) is None  # nothing has moved since it was chosen


def test_more_free_variables_than_a_block_holds_keep_company():
    case = draw(1000, gamma=0.5, C=30)
    variables, kkt = nearly_solved(case, largest_block=64)
    assert len(shrinking.shrink(variables, kkt)) == int(1.35 * kkt.n_free) + 1
    assert len(shrinking.shrink(*nearly_solved(case))) < 1.25 * kkt.n_free
