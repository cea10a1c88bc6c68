"""The compiled tiles against SciPy, at every edge of a vector, a tile and a chunk."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from tests.engines.contract import as_coefficients
from widemargin.compiled import parallel
from widemargin.compiled.tiles import TILE_HEIGHT
from widemargin.compiled.vectors import LANES
from widemargin.engines import EngineHeuristics, padded
from widemargin.engines.base import one_output
from widemargin.engines.cpu import tiler as module
from widemargin.engines.cpu.tiler import CHUNK_ROWS, INDEXED_ROWS, STRIP_COLUMNS, KeptCentres, Tiler
from widemargin.kernels.base import CompiledMap
from widemargin.runtime import thread_budget


def chi2(A, B):
    total = A[:, None] + B
    return (np.square(A[:, None] - B) / np.where(total == 0, 1, total)).sum(axis=2)


METRICS = {
    "dot": lambda A, B: A @ B.T,
    "sqeuclidean": lambda A, B: cdist(A, B, "sqeuclidean"),
    "manhattan": lambda A, B: cdist(A, B, "cityblock"),
    "chi2": chi2,
}
DENSITIES = {
    "dense": np.ones(7),
    "frequent": np.repeat([1, 0.1], [2, 30]),
    "rare": np.repeat([1, 0.2, 0.01], [2, 5, 530]),
}
DECAY = CompiledMap.decay(0.3)


def data(columns, n_rows):
    random, density = np.random.default_rng(0), DENSITIES[columns]
    return random.random((n_rows, len(density))) * (random.random((n_rows, len(density))) < density)


def tiler_for(X, metric="sqeuclidean", scalar_map=DECAY, **changes):
    return Tiler(X, metric, scalar_map, False, 0.3, EngineHeuristics(**changes))


def submatrix(tiler, rows, centres, dtype=np.float64):
    out = np.full((len(rows) + 1, padded(len(centres))), np.nan, dtype)
    tiler.write(tiler.training_rows, rows, tiler.training_rows, centres, out)
    assert np.isnan(out[-1]).all()
    lanes = LANES * 4 // out.itemsize  # SMO reads the rest of the last vector too.
    assert np.isfinite(out[:-1, : -(-len(centres) // lanes) * lanes]).all()
    return out[:-1, : len(centres)]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("columns", DENSITIES)
@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-13), (np.float32, 1e-5)])
def test_each_metric_over_each_kind_of_column(metric, columns, dtype, error):
    X = data(columns, 120)
    tiler = tiler_for(X, metric, CompiledMap())
    assert (tiler.layout.sparse, tiler.layout.n_rare > 0) == (columns != "dense", columns == "rare")
    expected = METRICS[metric](X, X)
    for n_rows, n_centres in (
        (1, 1),
        (3, LANES),
        (TILE_HEIGHT, LANES + 1),
        (TILE_HEIGHT + 1, LANES - 1),
    ):
        rows, centres = np.arange(n_rows) + 5, np.arange(n_centres)[::-1].copy()
        found = submatrix(tiler, rows, centres, dtype)
        assert_allclose(found, expected[np.ix_(rows, centres)], atol=error)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("columns", ["dense", "frequent"])
@pytest.mark.parametrize("expanded_from", [0, np.inf])
def test_values_are_symmetric_in_every_bit_as_mirroring_needs(metric, columns, expanded_from):
    rows = np.arange(100)
    tiler = tiler_for(data(columns, 100), metric, expanded_from=expanded_from)
    for dtype in np.float32, np.float64:
        matrix = submatrix(tiler, rows, rows, dtype)
        assert_array_equal(matrix, matrix.T)


@pytest.mark.parametrize("degree", [0, 1, 2, 5])
def test_powers(degree):
    X, rows = data("dense", 20), np.arange(20)
    tiler = tiler_for(X, "dot", CompiledMap.power(0.5, -1, degree))
    assert_allclose(submatrix(tiler, rows, rows), (0.5 * X @ X.T - 1) ** degree, atol=1e-14)


@pytest.mark.parametrize("expanded_from", [0, np.inf])
@pytest.mark.parametrize("columns", DENSITIES)
@pytest.mark.parametrize("density", [1, 0.03])
def test_products_across_chunks_are_the_same_on_any_threads(expanded_from, columns, density):
    n_rows = (INDEXED_ROWS if columns == "rare" else 4 * CHUNK_ROWS) + 3
    X, rows, centres = data(columns, n_rows), np.arange(n_rows), np.arange(9 * TILE_HEIGHT + 1)
    tiler = tiler_for(X, expanded_from=expanded_from)
    assert tiler.expanded == (expanded_from == 0 or columns != "dense")
    shape = len(centres), 1 if density == 1 else 40
    matrix = sp.random_array(shape, density=density, format="csc", random_state=0).sorted_indices()
    results = []
    for n_jobs in 1, 3:
        with thread_budget(n_jobs):
            sides = tiler.training_rows, rows, tiler.training_rows, centres
            results.append(tiler.matmat(*sides, as_coefficients(matrix), True))
    assert_array_equal(*results)
    expected = np.exp(-0.3 * cdist(X, X[centres], "sqeuclidean")) @ matrix
    assert_allclose(results[0], expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_mirrored_matrix_equals_the_computed_one(dtype, monkeypatch):
    X = data("frequent", 2 * STRIP_COLUMNS + 7)
    rows = np.random.default_rng(0).permutation(len(X))
    mirrored, write = [], module.write_submatrix
    monkeypatch.setattr(
        module, "write_submatrix", lambda *call: mirrored.append(len(call[8])) or write(*call)
    )
    computed = submatrix(tiler_for(X, mirrored_from=np.inf), rows, rows, dtype)
    assert_array_equal(submatrix(tiler_for(X, mirrored_from=0), rows, rows, dtype), computed)
    assert mirrored == [0, len(X)]


@pytest.mark.parametrize("columns", DENSITIES)
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_calls_that_are_cut_for_ctrl_c_and_kept_centres_give_the_same_values(
    columns, n_jobs, monkeypatch
):
    X = data(columns, INDEXED_ROWS + 70)
    rows = np.random.default_rng(0).permutation(len(X))
    tiler, weights = tiler_for(X, mirrored_from=0), one_output(np.sin(rows))
    sides = tiler.training_rows, rows, tiler.training_rows, rows
    matrix, sums = submatrix(tiler, rows, rows), tiler.matmat(*sides, weights, True)
    monkeypatch.setattr(parallel, "MAX_TASK_COST", 1e4)
    with thread_budget(n_jobs):
        assert_array_equal(submatrix(tiler, rows, rows), matrix)
        assert_array_equal(tiler.matmat(*sides, weights, True), sums)
        kept, out = (
            KeptCentres(tiler.layout, tiler.training_rows, rows),
            np.empty((200, padded(len(rows)))),
        )
        for part in slice(0, 200), slice(300, 301):
            tiler.write_against(kept, tiler.training_rows, rows[part], out)
            assert_allclose(out[: len(rows[part]), : len(rows)], matrix[part], rtol=1e-13)
