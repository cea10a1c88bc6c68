"""Intervals of predictions, and of scores."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import binomtest

import widemargin as wm
from widemargin.recipe.confidence import confidence_interval, wilson_interval
from widemargin.tables import UnfamiliarInputWarning

FIXED = {"C": 2.0, "gamma": 0.2, "scale": "standard"}


def houses(n_rows, seed):
    """The noise grows with the distance of the second column from zero."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n_rows, 3))
    return X, 1e5 * (np.sin(X[:, 0]) + (0.05 + 0.3 * np.abs(X[:, 1])) * rng.normal(size=n_rows))


@pytest.fixture(scope="module")
def model():
    return wm.AutoSVR(**FIXED).fit(*houses(1000, 0))


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_their_level_in_quiet_and_in_noisy_rows(model, level):
    X, y = houses(4000, 1)
    with warnings.catch_warnings(action="ignore", category=UnfamiliarInputWarning):
        low, high = model.predict_interval(X, level=level).T  # A few of so many rows are unusual.
    covered = (low <= y) & (y <= high)
    is_noisy = np.abs(X[:, 1]) > 1
    assert covered.mean() == pytest.approx(level, abs=0.04)
    assert covered[is_noisy].mean() == pytest.approx(level, abs=0.08)
    assert (high - low)[is_noisy].mean() > 1.6 * (high - low)[~is_noisy].mean()


def test_intervals_are_saved(model, tmp_path):
    wm.save(model, tmp_path / "model")
    X, _ = houses(20, 1)
    assert_array_equal(wm.load(tmp_path / "model").predict_interval(X), model.predict_interval(X))


def test_a_level_that_the_rows_cannot_support_is_refused(model):
    X, y = houses(15, 0)
    with pytest.raises(ValueError, match="needs 99 validated training rows"):
        wm.AutoSVR(**FIXED).fit(X, y).predict_interval(X, level=0.99)
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_interval(X, level=90)


@pytest.mark.parametrize("right", [0, 31, 40])
def test_wilsons_interval_is_scipys(right):
    expected = binomtest(right, 40).proportion_ci(method="wilson")
    assert wilson_interval(right / 40, 40) == pytest.approx(expected)


def test_a_scores_interval_holds_the_truth_for_rows_in_groups():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 5)
    held = []
    for _ in range(200):
        right = (rng.random(60) < 0.7)[groups]
        low, high = confidence_interval(
            "accuracy",
            lambda weights, right=right: np.average(right, weights=weights),
            np.ones(300),
            groups,
        )
        held.append(low <= 0.7 <= high)
    assert 0.9 < np.mean(held) < 1
