import numpy as np

from widemargin.solver.landmarks.selection import draw


def test_draws_follow_the_weights_and_never_repeat():
    random, weights = np.random.default_rng(0), np.array([1.0, 0, 3, 6])
    draws = np.array([draw(weights, 2, random) for _ in range(3000)])
    np.testing.assert_allclose(np.bincount(draws[:, 0]) / 3000, weights / 10, atol=0.03)
    assert (draws[:, 0] != draws[:, 1]).all()
    assert sorted(draw(weights, 9, random)) == [0, 2, 3]
