import numpy as np
import pytest

from widemargin.solver.landmarks import linalg

SIZES = pytest.mark.parametrize("size", [1, linalg.BLOCK_ROWS, 2 * linalg.BLOCK_ROWS + 5])


@SIZES
def test_products_match_numpy(size):
    random = np.random.default_rng(0)
    lower, vectors = np.tril(random.normal(size=(size, size))), random.normal(size=(size, 7))
    out, weights, total = np.empty((size, 7)), random.normal(size=7), lower.copy()
    linalg.lower_product(lower, vectors, out)
    np.testing.assert_allclose(out, lower @ vectors, atol=1e-11)
    linalg.add_gram(total, vectors, weights)
    expected = lower + vectors @ np.diag(weights) @ vectors.T
    np.testing.assert_allclose(np.tril(total), np.tril(expected), atol=1e-11)


@SIZES
def test_a_system_is_solved_from_its_lower_triangle(size):
    random = np.random.default_rng(0)
    root, vector = random.normal(size=(size, size + 3)), random.normal(size=size)
    matrix = root @ root.T
    factor = np.tril(matrix)
    assert linalg.cholesky(factor)
    np.testing.assert_allclose(
        linalg.solve_factored(factor, vector), np.linalg.solve(matrix, vector)
    )
    matrix[-1, -1] = 0
    assert not linalg.cholesky(matrix)
