import numpy as np
import pytest

from widemargin.solver.problem import distinct_rows, merge_twins


@pytest.mark.parametrize("given", [[], [4, 0, 7], [4, 4, 0, 7, 7]])
def test_each_variable_finds_its_row_among_the_distinct_ones(given):
    rows = np.array(given, np.intp)
    distinct, row_of_variable = distinct_rows(rows)
    assert distinct.tolist() == list(dict.fromkeys(given))
    np.testing.assert_array_equal(distinct[row_of_variable], rows)


def test_twins_add_up_and_vanish_if_they_cancel():
    rows, weights = merge_twins(np.array([4, 4, 0, 7, 7]), np.array([3.0, -1, 5, 2, -2]))
    assert rows.tolist() == [4, 0]
    assert weights.tolist() == [2, 5]
