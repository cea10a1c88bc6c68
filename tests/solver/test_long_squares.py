"""Wide sparse rows are solved as one lazy square, until its lines fill the cache."""

import numpy as np
import pytest
import scipy.sparse as sp

import widemargin as wm
from tests.reference import violation


@pytest.mark.parametrize("cache_size", [5, 200])
@pytest.mark.parametrize("kind", [wm.SVC, wm.SVR])
def test_optimal_with_and_without_room_for_every_line(kind, cache_size):
    random = np.random.default_rng(0)
    X = sp.random_array((2200, 700), density=0.02, format="csr", random_state=random)
    y = X @ random.normal(size=700)
    y = y > 0 if kind is wm.SVC else y
    model = kind(gamma=0.1, cache_size=cache_size).fit(X, y)
    assert len(model.support_) > 1000
    assert violation(model, X, y) <= model.tol
