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
