"""Columns go where they are fastest, and no layout changes a value."""

import numpy as np
import pytest
import scipy.sparse as sp

from tests.estimators.family import each_storage
from widemargin.engines import EngineHeuristics
from widemargin.engines.cpu.layout import plan_layout


def planned(X, metric="sqeuclidean", steepness=0.01, **changes):
    return plan_layout(X, metric, metric != "dot", steepness, EngineHeuristics(**changes))


def restored(layout, prepared):
    """Return the matrix that was prepared, in its own columns."""
    dense, indptr, positions, values, _ = prepared.float64
    by_position = sp.csr_array(
        (values, positions, indptr[::2]), (len(dense), len(layout.positions))
    )
    by_position = by_position.toarray()
    by_position[:, : layout.n_dense] = dense
    X = np.zeros((len(dense), layout.width))
    X[:, slice(None) if layout.used is None else layout.used] = by_position[:, layout.positions]
    columns, amounts = layout.origin()
    X[:, columns] += amounts
    return X


def three_kinds():
    """Five full columns, twenty that are a fifth full, and 600 that are nearly empty."""
    random = np.random.default_rng(0)
    density = np.repeat([1, 0.2, 0.005], [5, 20, 600])
    X = random.integers(1, 9, (400, 625)) * (random.random((400, 625)) < density)
    return 1.0 * X[:, random.permutation(625)]


@each_storage
def test_each_column_goes_by_its_density(store):
    X = three_kinds()
    X[0] += 1  # No column is empty.
    layout, prepared = planned(store(X))
    assert (layout.n_dense, layout.first_rare, layout.n_rare) == (5, 25, 600)
    np.testing.assert_array_equal(restored(layout, prepared), X)


@pytest.mark.parametrize(
    ("switch", "expected"), [("sparse_density", (625, 0)), ("rare_density", (5, 0))]
)
def test_a_kind_of_column_can_be_switched_off(switch, expected):
    layout, prepared = planned(three_kinds(), **{switch: 0})
    assert (layout.n_dense, layout.n_rare) == expected
    np.testing.assert_array_equal(restored(layout, prepared), three_kinds())


def test_a_column_that_mostly_holds_one_value_becomes_sparse():
    X = 7 + 1.0 * (np.random.default_rng(0).random((300, 40)) < 0.05)
    assert planned(X)[0].n_dense == 0
    assert planned(X, "dot")[0].n_dense == 40


def test_large_values_are_stored_densely_where_a_distance_would_cancel():
    X = sp.random_array((300, 400), density=0.02, format="csr", random_state=0)
    X = sp.csr_array(X * np.where(np.arange(400) == 7, 1e6, 1))
    assert planned(X, steepness=1e-12)[0].n_dense == 0
    layout = planned(X)[0]
    assert layout.positions_of(np.array([7]))[0] < layout.n_dense


@pytest.mark.parametrize("width", [50, 2**40])
def test_unseen_columns_count_only_in_the_norm(width):
    layout, _ = planned(sp.csr_array(([1.0, 2.0], [3, 20], [0, 1, 2, 2, 2, 2]), (5, width)))
    new = sp.csr_array(([5.0, 3.0, 4.0], [0, 20, width - 1], [0, 3]), (1, width))
    assert (layout.positions_of(new.indices) >= 0).tolist() == [False, True, False]
    assert layout.prepare(new).squared_lengths.tolist() == [50]


@pytest.mark.parametrize("form", [np.asfortranarray, np.float32])
def test_any_order_and_precision_is_read(form):
    X = np.random.default_rng(0).integers(0, 99, (70, 6)) * 1.0
    layout, prepared = planned(form(X))
    np.testing.assert_array_equal(restored(layout, prepared), X)
    np.testing.assert_array_equal(prepared.matrix(False, False).dense, prepared.float64.dense)
    np.testing.assert_array_equal(
        prepared.squared_lengths, np.square(prepared.float64.dense).sum(1)
    )
