"""Pairs solved together are the pairs solved one by one."""

import numpy as np
import pytest
import scipy.sparse as sp

import widemargin as wm
from tests.reference import violation


@pytest.mark.parametrize("C", [0.01, 1, 1e4])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("wide", [False, True])
def test_same_model_as_one_by_one(C, kernel, wide):
    random = np.random.default_rng(0)
    y = np.repeat(np.arange(8), [1, 2, 5, 20, 30, 40, 60, 90])
    X = random.normal(size=(len(y), 3)) + random.normal(size=(8, 3))[y]
    if wide:  # the longest rows are in the smallest classes
        words = random.random((len(y), 900)) < np.where(y < 3, 0.4, 0.01)[:, None]
        X = sp.csr_matrix(np.c_[X, words])
    weights = random.uniform(0.5, 2, len(y))
    options = {"C": C, "kernel": kernel, "gamma": 0.2, "decision_function_shape": "ovo"}
    together = wm.SVC(**options).fit(X, y, weights)
    one_by_one = wm.SVC(**options, max_iter=10**9).fit(X, y, weights)
    assert violation(together, X, y, weights) <= together.kkt_violation_ + 1e-9 < 1e-3
    np.testing.assert_allclose(
        together.decision_function(X), one_by_one.decision_function(X), atol=1e-2
    )
    np.testing.assert_allclose(1 / together.margin_, 1 / one_by_one.margin_, rtol=1e-3, atol=1e-3)
