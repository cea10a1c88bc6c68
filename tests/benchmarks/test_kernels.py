"""The kernel benchmark compares like with like."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks import kernels

X = np.random.default_rng(0).random((30, 4))


@pytest.mark.parametrize("kernel", kernels.FITTED.values(), ids=kernels.FITTED)
def test_the_peer_gets_the_same_matrix(kernel):
    assert_allclose(kernels.precompute(kernel, X), kernel(X), atol=1e-9)


@pytest.mark.parametrize(("ours", "theirs"), kernels.PAIRWISE.values(), ids=kernels.PAIRWISE)
def test_pairwise_kernels_are_paired_rightly(ours, theirs):
    assert_allclose(ours(X, X[:5]), theirs(X, X[:5]))
