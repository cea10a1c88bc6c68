"""Rows that are unlike the training rows as a whole, although each cell is in its range."""

import numpy as np
import pytest
from scipy import sparse

import widemargin as wm
from widemargin.recipe.prediction import UNFAMILIAR
from widemargin.tables import UnfamiliarInputWarning

FIXED = {"C": 8.0, "gamma": 0.005, "scale": "standard"}


def spectra(n_rows, seed):
    rng = np.random.default_rng(seed)
    peaks = np.exp(-np.square((np.arange(60) - np.array([[15], [30], [45]])) / 15))
    amounts = rng.uniform(0, 1, (n_rows, 3))
    return amounts @ peaks + rng.normal(0, 0.003, (n_rows, 60)), amounts[:, 0]


def with_spike(X):
    X = X.copy()
    X[:, 20] += np.where(X[:, 20] < np.median(X[:, 20]), 0.2, -0.2)
    return X


@pytest.fixture(scope="module")
def model():
    return wm.train(*spectra(200, 0), **FIXED)


def test_a_spike_is_found_and_ordinary_rows_are_not(model):
    new = spectra(500, 1)[0]
    assert model.is_unfamiliar(with_spike(new)).all()
    assert model.is_unfamiliar(new).mean() <= 0.02
    assert not model.is_unfamiliar(spectra(200, 0)[0]).any()


def test_predictions_mark_such_rows_and_intervals_warn_of_them(model, tmp_path):
    wm.save(model, tmp_path / "model.wm")
    model, spiked = wm.load(tmp_path / "model.wm"), with_spike(spectra(10, 1)[0])
    assert next(model.predict_batches([spiked]))["note"].to_list() == [UNFAMILIAR] * 10
    with pytest.warns(UnfamiliarInputWarning, match="10 of 10 rows"):
        model.predict_interval(spiked)


def test_an_anomaly_model_raises_an_alarm():
    model, new = wm.AutoOneClassSVM().fit(spectra(300, 0)[0]), spectra(500, 1)[0]
    assert (model.predict(with_spike(new)) == -1).all()
    assert np.mean(model.predict(new) == -1) < 0.04


def fingerprints(family, seed):
    """Each family has ten scaffolds, of which each molecule has most of one's bits."""
    scaffolds = np.random.default_rng(family).random((10, 512)) < 0.08
    rng = np.random.default_rng(seed)
    kept, added = rng.random((300, 512)) < 0.8, rng.random((300, 512)) < 0.01
    return (scaffolds[rng.integers(10, size=300)] & kept | added).astype(float)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_molecules_of_another_family_are_found(form):
    model = wm.train(form(fingerprints(0, 1)), np.arange(300) % 2, C=1, gamma=0.01, scale="none")
    assert model.is_unfamiliar(form(fingerprints(1, 2))).mean() > 0.9
    assert model.is_unfamiliar(form(fingerprints(0, 2))).mean() <= 0.02
