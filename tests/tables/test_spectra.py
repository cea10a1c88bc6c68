"""Finding a smooth curve among the columns, and the scalings that filter it."""

import numpy as np
import pytest
from scipy import sparse
from scipy.signal import savgol_filter
from scipy.stats import zscore
from sklearn.datasets import load_breast_cancer, load_digits

import widemargin as wm
from widemargin.tables.spectra import FILTERS, find_curve

N = 90
NOISE = np.random.default_rng(0).normal(size=(N, 60))


def spectra(seed=0):
    """Return spectra with a random offset, slope and factor, and the size of one of their bands."""
    rng, at = np.random.default_rng(seed), np.arange(60)
    bands = np.exp(-np.square((at - np.array([[15], [30], [45]])) / 5))
    amounts = rng.uniform([0, 0.9, 0.9], [0.3, 1.1, 1.1], (N, 3))
    baseline = rng.normal(5, 1, (N, 1)) + rng.normal(0, 0.01, (N, 1)) * at
    X = rng.uniform(0.5, 1.5, (N, 1)) * (amounts @ bands + baseline)
    return X + rng.normal(0, 0.001, X.shape), amounts[:, 0]


def among_others(X):
    return np.column_stack([NOISE[:, :2], X, 100 * NOISE[:, 2]])


def test_a_curve_is_found_among_other_columns_despite_gaps_and_a_noisy_stretch():
    X = spectra()[0]
    X[:, 30:33] += 5 * NOISE[:, :3]
    X[4, 10] = X[7] = np.nan
    assert find_curve(among_others(X)) == range(2, 62)


@pytest.mark.parametrize(
    "X",
    [
        NOISE,
        NOISE + NOISE[:, :1],  # correlated answers to a questionnaire
        (NOISE / 10 + NOISE[:, :1]) * 10.0 ** (np.arange(60) % 3),  # one size in several units
        np.column_stack([spectra()[0][:, :12], NOISE]),  # twelve months
        np.zeros((N, 60)),
        load_digits().data,
        load_breast_cancer().data,
        sparse.csr_array(spectra()[0]),
    ],
)
def test_other_columns_are_no_curve(X):
    assert find_curve(X) is None


@pytest.mark.parametrize("method", FILTERS)
def test_the_filters_agree_with_scipy_and_leave_other_columns_alone(method):
    X, (snv, order) = spectra()[0], FILTERS[method]
    transformer = wm.TableTransformer(scale=method).fit(among_others(X))
    features = transformer.transform(among_others(X))
    expected = zscore(X, axis=1) if snv else X
    expected = savgol_filter(expected, 7, 2, order) if order else expected
    inner = np.r_[0:2, 5:59, 62]  # SciPy treats the three points at each end differently.
    assert np.allclose(features[:, inner], zscore(among_others(expected))[:, inner])
    assert np.allclose(transformer.transform(among_others(X)[5:6]), features[5:6], atol=1e-12)


@pytest.mark.parametrize("X", [NOISE[:, :3], sparse.csr_array(NOISE)])
def test_a_filter_needs_a_dense_curve(X):
    with pytest.raises(ValueError, match="'snv' is for spectra"):
        wm.TableTransformer(scale="snv").fit(X)


def test_training_chooses_a_filter_and_the_model_keeps_it(tmp_path):
    (X, y), (new, truth) = spectra(), spectra(1)
    model, plain = (wm.train(X, y, test=(new, truth), scale=each) for each in ("auto", "standard"))
    assert model.transformer.scale in FILTERS
    assert model.summary.scores.metrics["rmse"] < plain.summary.scores.metrics["rmse"]
    wm.save(model, tmp_path / "model.wm")
    assert (wm.load(tmp_path / "model.wm").predict(new) == model.predict(new)).all()
    model = wm.train(X, y, scale="snv", C=1, gamma=0.01)
    with pytest.raises(ValueError, match="filters its spectra, which a range file cannot"):
        wm.io.write_libsvm_model(model, tmp_path / "m", range_path=tmp_path / "r")
