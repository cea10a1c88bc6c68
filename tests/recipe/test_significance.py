"""The permutation test has uniform p-values on noise, and small ones on a signal."""

import numpy as np
import pytest
from scipy.stats import kstest

import widemargin as wm
from widemargin.recipe.dataset import read_dataset
from widemargin.recipe.dependence import Scheme
from widemargin.recipe.options import Options
from widemargin.recipe.significance import permutation_p_value

FIXED = {"C": 1.0, "gamma": 0.002, "scale": "standard"}


def labels(rng):
    return rng.normal(size=(40, 20)), rng.permutation(40) % 3, None, None


def quantities(rng):
    return rng.lognormal(size=(40, 3)), rng.lognormal(size=40), None, None


def groups(rng):
    subject = np.repeat(np.arange(20), rng.integers(1, 6, 20))
    X = rng.normal(size=(20, 5))[subject] + rng.normal(0, 0.2, (len(subject), 5))
    return X, (rng.permutation(20) % 2)[subject], subject, None


def series(rng):
    smooth = [np.convolve(rng.normal(size=89), np.ones(10), "valid") for _ in range(4)]
    return np.transpose(smooth[1:]), smooth[0], None, True


@pytest.mark.parametrize("noise", [labels, quantities, groups, series])
def test_p_values_are_uniform_on_noise(noise):
    found = []
    for seed in range(100):
        X, y, subjects, order = noise(np.random.default_rng(seed))
        dataset = read_dataset(X, y, None, subjects, order, Options(random_state=seed))
        found.append(permutation_p_value(dataset, Scheme.given(dataset), 49))
    assert kstest(found, "uniform").pvalue > 0.001
    assert np.mean(np.array(found) <= 0.1) < 0.18


@pytest.mark.parametrize("signal", ["one of many", "interaction"])
def test_a_signal_gets_the_least_p_value(signal):
    X = np.random.default_rng(0).normal(size=(80, 500 if signal == "one of many" else 3))
    y = X[:, 0] > 0 if signal == "one of many" else X[:, 0] * X[:, 1] > 0
    assert wm.train(X, y, n_permutations=199, **FIXED).summary.p_value == 1 / 200


def test_a_leak_does_not_make_noise_significant():
    X, y, _, _ = labels(np.random.default_rng(0))
    assert wm.train(np.column_stack([X, y]), y, n_permutations=99, **FIXED).summary.p_value > 0.05
    assert wm.train(X, y, **FIXED).summary.p_value is None
