"""Skipping far cells changes a product by no more than rounding."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import widemargin as wm
from tests.reference import violation
from widemargin.engines import LocalData
from widemargin.engines.cpu import pruned as cells
from widemargin.kernels import RBF


@pytest.fixture
def islands(monkeypatch):
    """Rows in twelve categories, along a line that is also much longer than the kernel is wide."""
    for name, value in {"FEWEST_ROWS": 100, "CELL_ROWS": 40, "SMALLEST_PRODUCT": 0}.items():
        monkeypatch.setattr(cells, name, value)
    random = np.random.default_rng(0)
    return np.c_[random.uniform(0, 4, 2500), np.eye(12)[random.integers(12, size=2500)]]


def test_product_skips_most_values_and_loses_none(islands):
    engine, random = LocalData(islands).engine(RBF(30)), np.random.default_rng(1)
    rows, centres = random.integers(2500, size=(2, 900))
    coefficients = random.normal(size=900)
    expected = np.exp(-30 * cdist(islands[rows], islands[centres], "sqeuclidean")) @ coefficients
    np.testing.assert_allclose(
        engine.product(rows, centres, coefficients, True), expected, atol=1e-12
    )
    assert cells.Cells.cut(islands, 30).near.mean() < 0.3
    assert cells.Cells.cut(islands, 1) is None


def test_fit_is_optimal_whatever_the_threads(islands):
    y = np.sin(9 * islands[:, 0] + islands[:, 1:].argmax(axis=1)) > 0
    one, three = (wm.SVC(C=10, gamma=30, n_jobs=n).fit(islands, y) for n in (1, 3))
    assert violation(one, islands, y) <= one.tol
    np.testing.assert_array_equal(one.dual_coef_, three.dual_coef_)
