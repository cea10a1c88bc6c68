"""Skipping rows that lie far apart changes a product by no more than rounding."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from widemargin.engines import EngineHeuristics, LocalData
from widemargin.engines.cpu.pruned import PrunedEngine, partition
from widemargin.kernels import RBF
from widemargin.runtime import thread_budget

AS_IF_LARGE = EngineHeuristics(pruned_from=100, leaf_rows=40, smallest_pruned_product=0)


@pytest.fixture
def islands():
    """Rows in twelve categories, along a line that is also much longer than the kernel is wide."""
    random = np.random.default_rng(0)
    return np.c_[random.uniform(0, 4, 2500), np.eye(12)[random.integers(12, size=2500)]]


def test_a_product_skips_most_values_and_loses_none_on_any_threads(islands):
    engine = LocalData(islands).engine(RBF(30), heuristics=AS_IF_LARGE)
    assert isinstance(engine, PrunedEngine)
    assert engine.partition.is_near.mean() < 0.3
    random = np.random.default_rng(1)
    rows, centres = random.integers(2500, size=(2, 900))
    coefficients = random.normal(size=900)
    expected = np.exp(-30 * cdist(islands[rows], islands[centres], "sqeuclidean")) @ coefficients
    results = []
    for n_jobs in 1, 3:
        with thread_budget(n_jobs):
            results.append(engine.matvec(rows, centres, coefficients))
    np.testing.assert_allclose(results[0], expected, atol=1e-12)
    np.testing.assert_array_equal(*results)


def test_a_wide_kernel_is_not_pruned(islands):
    assert partition(islands, 1, 40) is None
    assert not isinstance(LocalData(islands).engine(RBF(1), heuristics=AS_IF_LARGE), PrunedEngine)
