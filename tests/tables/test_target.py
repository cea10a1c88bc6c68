import numpy as np
import pytest
from numpy.testing import assert_array_equal

from widemargin.io import read_data
from widemargin.tables import Target, as_cells

RNG = np.random.default_rng(0)


def infer(values, task=None):
    return Target.infer(as_cells(values, "y"), task)


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (["a", "b", "c"] * 9, "classification"),
        ([0.5, 1.5] * 9, "classification"),
        (list(range(10)) * 9, "classification"),
        (list(range(26)) * 9, "classification"),
        (["1", "2", "3+"] * 9, "classification"),
        (RNG.poisson(10, 3000), "regression"),
        (RNG.integers(0, 10**6, 50), "regression"),
        (["1,5", "2,5", "3,25"] * 9, "regression"),
        ([f"${i},000.50" for i in range(1, 20)], "regression"),
    ],
)
def test_the_task(values, task):
    assert infer(values).task == task


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        (["yes", "Yes ", "yes", "no", "NA"], ["no", "yes"]),
        (["10", "2", "2.0", "2", "10"], ["10", "2"]),
        (["+", "-", "none"], ["+", "-", "none"]),
        (["a", "A", "b"], ["A", "a", "b"]),
        ([True, False], [False, True]),
        ([1.0, float("nan"), -1.0], [-1.0, 1.0]),
    ],
)
def test_the_classes_keep_their_type_and_commonest_spelling(values, classes):
    found = infer(values).classes
    assert found == classes
    assert type(found[0]) is type(classes[0])


def test_later_labels_are_matched_across_spellings_and_new_ones_are_appended():
    positions, labels = infer([1, 0]).read(as_cells(["1.0", "7", "", "0", "7"], "y"))
    assert_array_equal(positions, [1, 2, np.nan, 0, 2])
    assert labels == [0, 1, "7"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["yes", "YES"], "only one class"),
        (["", "NA"], "empty in every row"),
        ([f"name {i}" for i in range(50)], "too many for classes"),
    ],
)
def test_a_useless_target_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        infer(values)


def test_a_stray_cell_in_a_quantity_is_named():
    values = [f"{i}.5" for i in range(30)] + ["high"]
    with pytest.raises(ValueError, match="row 31 has 'high'"):
        infer(values).read(as_cells(values, "y"))


def test_the_classes_of_a_file_are_in_the_order_of_their_numbers(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "1,10\n2,9\n" * 3)
    assert Target.infer(read_data(tmp_path / "t.csv")[1]).classes == ["9", "10"]


def test_a_long_run_of_digits_is_an_ordinary_label():
    labels = ["1" * 200_000 + "x!", "a"]
    assert infer(labels * 2).classes == labels
